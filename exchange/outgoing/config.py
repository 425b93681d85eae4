"""A bus's settings, read once and used until the database says that they have changed."""

from dataclasses import dataclass
from typing import Any, Self

from django.core.exceptions import ValidationError

from exchange import db
from exchange.errors import ExchangeError
from exchange.flows.holds import require_free
from exchange.mapping.document import Document
from exchange.mapping.parents import parents_first
from exchange.mapping.routes import Routes
from exchange.mapping.tables.finding import TableVersions
from exchange.mapping.tables.models import is_table
from exchange.models import Bus, Source
from exchange.outgoing.headers import ce_source


@dataclass(frozen=True)
class Config:
    bus: Bus
    ce_source: str
    sources: list[tuple[Source, Document]]
    #: Why a source cannot be used, by source id. A broken source stops the bus only once it has changes to send.
    broken: dict[int, str]
    version: list[list[Any]]
    #: The versions of the watched tables that have no model. Their columns can change while a worker runs.
    tables: TableVersions

    @classmethod
    def read(cls, bus_id: int) -> Self:
        """Raises FlowHeld, Bus.DoesNotExist, and ExchangeError for sources that do not suit the bus."""
        # Read before the settings, so that an edit in between is noticed.
        version = db.database().query(*db.outbox().version(bus_id))
        with db.database().transaction():
            bus = Bus.objects.select_related("cluster", "handler").get(pk=bus_id)
            require_free(bus)
            stored, source_header = parents_first(bus.sources.all()), ce_source(bus)
        sources, broken = [], {}
        for source in stored:
            try:
                sources.append((source, source.usable_document()))
            except ExchangeError as error:
                broken[source.pk] = str(error)
        try:
            bus.check_sources(source for source, _ in sources)
        except ValidationError as error:
            raise ExchangeError(" ".join(error.messages)) from None
        on_tables = (document for _, document in sources if is_table(document.model))
        routes = (route for document in on_tables for route in Routes(document, has_handler=False).used)
        return cls(
            bus, source_header, sources, broken, version, TableVersions(route.fields[0].model for route in routes)
        )

    @property
    def source_ids(self) -> list[int]:
        return [*(source.pk for source, _ in self.sources), *self.broken]
