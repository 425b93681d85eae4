"""The journal, as one entry for each message."""

from typing import Any

import orjson
from django.core.management.color import no_style
from django.db import connection, models
from django.utils.translation import gettext_lazy as _
from more_itertools import chunked

from exchange.models.entries import EntryManager, ViewModel, drop_keys, find_ids_through_rows
from exchange.models.fields import loose_key
from exchange.models.outgoing import JOURNAL_KEY_BYTES, KEYS_PER_ROW, JournalRow, MessageColumns

# Above every id that the first release gave out, so that old links and queued bulk actions keep their meaning.
_FIRST_ID = 10**14


@find_ids_through_rows
class OutgoingMessage(MessageColumns, ViewModel):
    STORED_IN = (JournalRow,)
    SHARED = ("bus", "run", "model", "status", "text", "topic", "created_at")

    #: For a row of the first release, which has no `size`, the row's id. Otherwise it is computed from the row's id and
    #: the message's index.
    id = models.BigIntegerField("ID", primary_key=True, editable=False)
    row_id = models.BigIntegerField(null=True, editable=False, serialize=False)
    bus = loose_key("exchange.Bus", _("bus"), related_name="messages")
    run = loose_key("exchange.ExportRun", _("run"), related_name="messages")

    objects = EntryManager["OutgoingMessage"]()

    class Meta:
        managed = False
        db_table = "exchange_journal_entry"
        verbose_name = _("outgoing message")
        verbose_name_plural = _("outgoing messages")

    def __str__(self) -> str:
        return f"{self.model} {self.key}".strip()

    @classmethod
    def row_ids(cls, pk: int) -> set[int]:
        return {_row_and_index(pk)[0]}

    @classmethod
    def delete_entries(cls, ids: list[Any]) -> int:
        count = 0
        for some in chunked((pk for pk in ids if pk < _FIRST_ID), KEYS_PER_ROW):
            count += JournalRow.objects.filter(pk__in=some, size=None).delete()[0]
        return count + drop_keys(JournalRow, (_row_and_index(pk) for pk in ids if pk >= _FIRST_ID))

    def store(self, *, raw: bool) -> None:
        """A message that shared a stored row moves to a row of its own, and so gets a new id."""
        row = JournalRow(**self._columns())
        if len(self.key.encode()) > JOURNAL_KEY_BYTES:
            row.key, row.keys = "", orjson.dumps([self.key]).decode()
        if self.pk is not None and self.pk < _FIRST_ID:
            row.pk = self.pk
            row.save()
            if raw:  # loaddata would look for the sequence on the view.
                with connection.cursor() as cursor:
                    for statement in connection.ops.sequence_reset_sql(no_style(), [JournalRow]):
                        cursor.execute(statement)
        else:
            if self.pk is not None:
                row_id, index = _row_and_index(self.pk)
                if not index and JournalRow.objects.filter(pk=row_id, size=1).exists():
                    row.pk = row_id
                else:
                    self.delete()
            row.size = 1
            row.save()
            self.pk = _FIRST_ID + row.pk * KEYS_PER_ROW
        self.row_id, self.created_at = row.pk, row.created_at


def _row_and_index(pk: int) -> tuple[int, int]:
    """The id of the message's stored row, and the message's index in that row."""
    return (pk, 0) if pk < _FIRST_ID else divmod(pk - _FIRST_ID, KEYS_PER_ROW)
