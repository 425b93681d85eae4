"""Keeps a restored copy of the database from sending and receiving as if it were the original."""

import uuid

from django.db import transaction
from django.utils.translation import gettext as _

from exchange.conf import options
from exchange.models import Installation, MessageHash, Subscription
from exchange.models.subscription import new_group_id


def mismatch(installation: Installation | None = None) -> str:
    """Why this database must not exchange messages in this environment, or "" if it may.

    A database that has no environment's name yet adopts the current one.
    """
    remembered, here = (installation or Installation.get()).environment, options().ENVIRONMENT
    if not remembered and here:
        Installation.objects.filter(environment="").update(environment=here)
        return mismatch()
    if remembered == here:
        return ""
    return _(
        'This database belongs to the environment "%(remembered)s", but EXCHANGE["ENVIRONMENT"] is "%(here)s". '
        "It exchanges nothing until you claim it as moved or as a copy, in the admin or with exchange_claim."
    ) % {"remembered": remembered, "here": here}


@transaction.atomic
def claim(*, as_copy: bool) -> None:
    installation = Installation.get()
    installation.environment = options().ENVIRONMENT
    if as_copy:
        installation.uid = uuid.uuid4()
        for pk in Subscription.objects.values_list("pk", flat=True):
            Subscription.objects.filter(pk=pk).update(group_id=new_group_id())
    installation.save()
    # The topics may have changed since the dump, so the hashes no longer show what was last sent.
    MessageHash.objects.all().delete()
