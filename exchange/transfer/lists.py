"""Queues, the journal, hashes and runs as tables. Message bodies and headers are never among the columns."""

from collections.abc import Callable
from typing import Any

from django.db.models import Model, QuerySet
from django.utils.translation import gettext as _
from import_export.fields import Field
from import_export.resources import Resource
from tablib import Dataset

from exchange.conf import options
from exchange.errors import ExchangeError
from exchange.incoming.decoded import inbox_key
from exchange.models import Event, ExportRun, IncomingMessage, LoggedChange, MessageHash, OutgoingMessage, Registration
from exchange.transfer.cells import Cell

#: Each model's columns, separated by spaces. A column is an attribute's name, or `name=attribute`.
COLUMNS: dict[type[Model], str] = {
    Registration: "bus=source__bus__name model=source__model key via forced attempts due_at created_at",
    LoggedChange: "id bus=source__bus__name model=source__model key op attempts due_at created_at",
    Event: "id bus=bus__name message_id type topic_suffix key=key_text attempts due_at created_at",
    OutgoingMessage: "id bus=bus__name run=run_id model key status text topic partition offset message_id created_at",
    IncomingMessage: (
        "id subscription=subscription__name message_id topic partition offset key status text attempts "
        "timestamp created_at due_at finished_at"
    ),
    MessageHash: (
        "bus=source__bus__name model=source__model subscription=subscription__name key digest=digest__hex created_at"
    ),
    ExportRun: (
        "id bus=bus__name status started_by cancelled_by created_at started_at finished_at "
        "total exported cancelled skipped failed error"
    ),
}
# Fields that can be large and appear in no column, so they are not loaded.
_UNREAD = {"value", "headers", "raw_key", "raw_value", "raw_headers", "corrected_key", "corrected_value", "log"}


class ListResource(Resource):  # type: ignore[misc]
    def __init__(self, model: type[Model]) -> None:
        super().__init__()
        for column in COLUMNS[model].split():
            name, _equals, attribute = column.partition("=")
            self.fields[name] = Field(attribute=attribute or name, column_name=name, widget=Cell(None))

    def export_resource(self, instance: Model, *_args: Any, **_options: Any) -> list[Any]:
        # The library sorts the fields anew for each row, which takes longer than all the rest.
        return [field.export(instance) for field in self.fields.values()]


def list_table(rows: QuerySet[Any], prepare: Callable[[Any], None]) -> Dataset:
    """Raises ExchangeError above EXCHANGE["DOWNLOAD_LIMIT"] rows, without counting any further."""
    limit = options().DOWNLOAD_LIMIT
    if rows.order_by().values("pk")[: limit + 1].count() > limit:
        text = _("A file holds up to %(limit)d rows, and this list has more. Filter or search it first.")
        raise ExchangeError(text % {"limit": limit})
    resource = ListResource(rows.model)
    names = {field.name for field in rows.model._meta.fields}
    related = {field.attribute.rpartition("__")[0] for field in resource.fields.values()} - {"", "digest"}
    # Not joins: a row can outlive its bus or source until the purge.
    rows = rows.select_related(None).prefetch_related(None).prefetch_related(*related)
    loaded = list(rows.defer(None).defer(*names & _UNREAD)[:limit])
    for row in loaded:
        prepare(row)
        if isinstance(row, IncomingMessage | MessageHash):
            row.key = inbox_key(getattr(row, "subscription", None), row.key)
    return resource.export(loaded)
