"""The changes that wait on a bus which sends every one."""

from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from exchange.models.fields import loose_key
from exchange.models.outgoing import TransactionId, queue_id, writer_id, writer_trace


class LoggedChange(models.Model):
    """One row's insert, update or delete, as its trigger stored it. A changed key is a delete and an insert."""

    class Op(models.TextChoices):
        CREATE = "c", pgettext_lazy("of a row", "Insert")
        UPDATE = "u", pgettext_lazy("of a row", "Update")
        DELETE = "d", pgettext_lazy("of a row", "Delete")
        TRUNCATE = "t", _("Truncate")
        #: A row that a TRUNCATE removed. It gets a tombstone, and no other message.
        TRUNCATED = "x", _("Removed by a truncate")

    class State(models.TextChoices):
        WAITING = "", _("Waiting")
        #: This change has failed, or an earlier change of its key has.
        HELD = "h", _("Set aside")
        #: An earlier message of its key may still arrive late, so this one will be sent once more.
        SENT = "s", _("Sent, and kept to be sent again")

    #: On PostgreSQL the id begins with the WAL position, so ids put a key's changes in order. It is also the message's
    #: `ce_id`. Further messages for the same change differ in the last digit.
    id = models.UUIDField(primary_key=True, default=queue_id, editable=False)
    source = loose_key("exchange.Source", _("source"), related_name="logged_changes")
    key = models.TextField(_("key"))
    op = models.CharField(_("operation"), max_length=1, choices=Op)
    #: The row before and after, as JSON with the names that `mapping.logged` defines. Masks are not applied yet.
    old_row = models.TextField(null=True, editable=False)  # noqa: DJ001
    new_row = models.TextField(null=True, editable=False)  # noqa: DJ001
    #: Identifies the form in which the trigger wrote the rows. If it equals the document's layout, they can be sent
    #: unchanged.
    layout = models.IntegerField(db_default=0, editable=False)
    #: JSON from `change_context()`, or empty.
    context = models.TextField(db_default="", editable=False)
    trace_context = writer_trace()
    created_at = models.DateTimeField(_("time"), db_default=Now())
    transaction_id = models.BigIntegerField(_("transaction"), db_default=TransactionId(), editable=False)
    #: The writer's transaction id. A held change gets a new one when it is released, so that a poll sees it again.
    xid = writer_id()
    #: This table's OID when the row was written. Another OID shows a restored dump, whose WAL positions are another
    #: server's.
    origin = models.BigIntegerField(db_default=0, editable=False)
    #: The physical locations of the row's two versions. The old one is null unless this transaction may have written
    #: it.
    old_version = models.TextField(null=True, editable=False)  # noqa: DJ001
    new_version = models.TextField(null=True, editable=False)  # noqa: DJ001
    #: Whether a later change of its key may have been logged first: see `outgoing.log.ordering`.
    may_be_late = models.BooleanField(db_default=False, editable=False)
    state = models.CharField(_("state"), max_length=1, choices=State, db_default=State.WAITING, blank=True)
    # Not a positive field, whose CHECK constraint would be parsed at each insert.
    attempts = models.SmallIntegerField(_("failed attempts"), db_default=0)
    #: Set only on the first held change of each key.
    due_at = models.DateTimeField(_("next attempt"), null=True, blank=True)

    class Meta:
        db_table = "exchange_change"
        default_permissions = ("view", "delete")
        verbose_name = _("logged change")
        verbose_name_plural = _("logged changes")
        indexes = (
            models.Index(fields=("source", "xid"), name="exchange_change_source"),
            models.Index(
                fields=("source", "state", "due_at"), condition=~models.Q(state=""), name="exchange_change_left"
            ),
        )

    def __str__(self) -> str:
        return f"{self.get_op_display()} {self.key}"
