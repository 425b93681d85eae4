from django.db import models
from django.utils.translation import gettext_lazy as _

from exchange.models.fields import loose_key


class Dependency(models.Model):
    """A row of a replica that a blocked message waits for, or is going to write. Void once it is not blocked."""

    message = loose_key("exchange.IncomingMessage", _("message"), db_index=True)
    #: A hash of the row's table and key.
    resource = models.BigIntegerField()
    is_awaited = models.BooleanField()

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=("resource", "is_awaited"), name="exchange_dependency_resource"),)

    def __str__(self) -> str:
        return str(self.resource)
