"""What a replica's blocked messages wait for."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from exchange.models.fields import loose_key


class Dependency(models.Model):
    """A replica's row that a blocked message waits for, or will write. It counts only while the message is blocked."""

    message = loose_key("exchange.IncomingMessage", _("message"), db_index=True)
    #: A hash of the row's table and key.
    resource = models.BigIntegerField()
    is_awaited = models.BooleanField()

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=("resource", "is_awaited"), name="exchange_dependency_resource"),)

    def __str__(self) -> str:
        return str(self.resource)
