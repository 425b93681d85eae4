"""The schemas that a bus's next run would use, and whether the registry accepts them. Nothing is registered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from exchange.formats.schemas.serdes import SchemaSerde
from exchange.formats.schemas.types import Type
from exchange.handlers import overrides
from exchange.mapping.topics import with_suffix
from exchange.models import Bus, Source
from exchange.outgoing.hooks import new_handler, source_view
from exchange.outgoing.serializing import Serializer, subject_of, type_of
from exchange.plugins.changes import Change, SourceView


@dataclass(frozen=True)
class Subject:
    """One registry subject of a source. Its methods may raise SchemaError."""

    source: SourceView
    #: "key" or "value".
    part: str
    name: str
    serde: SchemaSerde
    kind: Type

    @property
    def is_known(self) -> bool:
        """False if the handler picks each message's topic, so that the subject's name still contains a *."""
        return "*" not in self.name

    def schema(self) -> str:
        return (self.serde if self.is_known else type(self.serde)()).schema(self.kind, self.name)

    def refusal(self) -> str:
        return self.serde.refusal(self.kind, self.name) if self.is_known else ""

    def news(self) -> str:
        return self.serde.news(self.kind, self.name) if self.is_known else ""


def subjects(bus: Bus, sources: Iterable[Source] | None = None) -> Iterator[Subject]:
    """The subjects of these sources, which need not be saved, or of all the bus's sources. Raises ExchangeError."""
    handler = new_handler(bus, {})
    typed = {part: one for part, one in Serializer(handler).serdes.items() if isinstance(one, SchemaSerde)}
    for source in (bus.sources.all() if sources is None else sources) if typed else ():
        view, topic = source_view(source, source.usable_document()), bus.topic
        if bus.has_suffix and not overrides(type(handler), "topic_suffix"):
            topic = with_suffix(topic, handler.topic_suffix(Change(view, None, [], {}, "")))
        for part, serde in typed.items():
            kind = type_of(handler, view, part, in_envelope=bus.sends_changes)
            yield Subject(view, part, subject_of(bus, topic, part, kind), serde, kind)
