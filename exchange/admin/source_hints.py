"""What the form says about a source: the names that its model offers, and fields that defeat `idempotent`."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict

from exchange.admin.widgets import NamesField
from exchange.errors import ExchangeError
from exchange.handlers import overrides
from exchange.mapping.watchable import refusal, watchable_model
from exchange.models import Bus, Handler, Source


def hints(typed: QueryDict) -> dict[str, Any]:
    """For a source as it now stands in the form, which may be half filled in."""
    lists = {setting: NamesField().to_python(typed.get(setting)) for setting in Source.NAME_LISTS}
    source = Source(model=typed.get("model", ""), **lists)
    try:
        names = offered_names(source)
    except ValidationError:
        return {"names": {}, "auto_now": []}
    bus = Bus(idempotent=typed.get("idempotent") == "true")
    with suppress(ValueError, Handler.DoesNotExist):
        bus.handler = Handler.objects.get(pk=typed.get("handler", ""))
    return {"names": names, "auto_now": defeating_fields(bus, source)}


def offered_names(source: Source) -> dict[str, list[str]]:
    meta = watchable_model(source.model)._meta
    columns = [field.name for field in meta.concrete_fields]
    fields = columns + [field.name for field in meta.many_to_many]
    children = _embeddable({r.get_accessor_name(): r for r in meta.related_objects if not r.many_to_many})
    related = _embeddable({field.name: field for field in meta.concrete_fields if field.is_relation})
    nested = [
        f"{name}.{field.name}"
        for name, model in (children | related).items()
        if name in source.children or name in source.related
        for field in model._meta.concrete_fields
    ]
    return {
        "key_fields": columns,
        "fields": fields,
        "exclude": fields + nested,
        "children": list(children),
        "related": list(related),
    }


def defeating_fields(bus: Bus, source: Source) -> list[str]:
    """The exported `auto_now` fields that keep this bus from ever finding a repeat."""
    try:
        # What a handler puts into a value of its own cannot be told from here.
        if not bus.idempotent or overrides(bus.handler_class(), "message_value"):
            return []
        return source.document().auto_now_fields()
    except (ExchangeError, ValidationError):
        return []  # Saving reports these.


def _embeddable(relations: dict[Any, Any]) -> dict[str, Any]:
    return {name: r.related_model for name, r in relations.items() if not refusal(r.related_model)}
