"""Shows the editor a source's schemas, and whether the registry would accept them. Nothing is registered."""

from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from exchange.errors import SchemaError, storable, summary
from exchange.formats import jsontext, kinds
from exchange.formats.schemas.registry import MemoryRegistry
from exchange.formats.schemas.serdes import SchemaSerde
from exchange.formats.schemas.types import Type
from exchange.mapping import schemas
from exchange.mapping.document import Document
from exchange.models import Bus, Source
from exchange.outgoing.subjects import subjects


def schemas_context(bus: Bus, source: Source) -> dict[str, Any]:
    if not (kinds.has_schema(bus.key_serde) or kinds.has_schema(bus.value_serde)):
        return {}
    try:
        bus.check_serdes(getattr(bus, "cluster", None))
        Bus._meta.get_field("topic").clean(bus.topic, bus)
    except ValidationError as error:
        return {"outage": _("The schemas need other settings of the bus: %(cause)s") % {"cause": error.messages[0]}}
    shown, outage = [], ""
    try:
        for subject in subjects(bus, [source]):
            asks = subject.serde.needs_registry and subject.is_known
            line: dict[str, Any] = {"subject": subject}
            line |= {"schema": type(subject.serde)().schema(subject.kind, subject.name).encode()}
            try:
                if asks and not outage:
                    line |= {"schema": subject.schema().encode(), "refusal": subject.refusal(), "has_verdict": True}
            except SchemaError as error:
                outage = str(error)
            shown.append(line)
    except Exception as error:  # The handler's hooks may raise anything.
        outage = summary(error)
    return {"schemas": shown, "outage": storable(outage)}


def as_sent(bus: Bus, document: Document, key: str, value: bytes) -> tuple[str | bytes, bytes]:
    """Encodes the built-in key and value with the bus's serdes, and returns registry formats decoded to JSON.

    Raises ExchangeError.
    """
    shown: str | bytes = key
    if kinds.has_schema(bus.key_serde):
        shown = _through(bus.key_serde, schemas.key_type(document), jsontext.dumps(schemas.key_record(document, key)))
    if kinds.has_schema(bus.value_serde):
        value = _through(bus.value_serde, schemas.value_type(document, in_envelope=bus.sends_changes), value)
    return shown, value


def _through(name: str, kind: Type, data: bytes) -> bytes:
    serde = kinds.instance(name, MemoryRegistry())
    assert isinstance(serde, SchemaSerde)
    written = serde.writer(kind, "preview").rewrite(data)
    return jsontext.dumps(serde.deserialize(written)) if serde.needs_registry else written
