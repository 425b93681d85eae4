"""What waits for export, as one entry for each key of the queue and each object that is set aside."""

import uuid
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _
from more_itertools import chunked

from exchange.models.entries import EntryManager, ViewModel, drop_keys, find_ids_through_rows
from exchange.models.fields import loose_key
from exchange.models.outgoing import KEYS_PER_ROW, QueueRow, RegistrationColumns, RetryRow, registration_id


@find_ids_through_rows
class Registration(RegistrationColumns, ViewModel):
    STORED_IN = (QueueRow, RetryRow)
    SHARED = ("source", "via", "forced", "attempts", "created_at")

    #: A RetryRow's id, or a QueueRow's with the key's index in its last two bytes.
    id = models.UUIDField(primary_key=True, default=registration_id, editable=False)
    row_id = models.UUIDField(null=True, editable=False, serialize=False)
    source = loose_key("exchange.Source", _("source"), related_name="registrations")
    key = models.TextField(_("key"))
    due_at = models.DateTimeField(_("next attempt"), null=True, blank=True)

    objects = EntryManager["Registration"]()

    class Meta:
        managed = False
        db_table = "exchange_queue_entry"
        verbose_name = _("registration")
        verbose_name_plural = _("registrations")

    def __str__(self) -> str:
        return self.key

    @classmethod
    def row_ids(cls, pk: uuid.UUID) -> set[uuid.UUID]:
        return {pk, _row_and_index(pk)[0]}

    @classmethod
    def delete_entries(cls, ids: list[Any]) -> int:
        count = 0
        for some in chunked(ids, KEYS_PER_ROW):
            count += RetryRow.objects.filter(pk__in=some).delete()[0]
        return count + drop_keys(QueueRow, map(_row_and_index, ids))

    def store(self, *, raw: bool) -> None:
        drop_keys(QueueRow, [_row_and_index(self.pk)])
        row = RetryRow(pk=self.pk, **self._columns())
        row._state.adding = False  # Otherwise Django inserts without trying an update, as the id has a default.
        row.save()
        self.row_id, self.created_at = row.pk, row.created_at


def _row_and_index(pk: uuid.UUID) -> tuple[uuid.UUID, int]:
    """The id of the QueueRow that would hold this registration, and the key's index in that row."""
    index = pk.int & 0xFFFF
    return uuid.UUID(int=pk.int - index), index
