"""The released endpoint `bus/hints/`: the names that a model offers for each of a source's lists."""

from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict

from exchange.admin.outgoing.auto_now import sent_auto_now_fields
from exchange.admin.outgoing.source_preview import unsaved_bus
from exchange.admin.shared.widgets import NamesField
from exchange.errors import storable
from exchange.mapping.relations import relations
from exchange.mapping.watchable import refusal, watchable_model
from exchange.models import Source


def hints(typed: QueryDict) -> dict[str, Any]:
    lists = {setting: NamesField().to_python(typed.get(setting)) for setting in Source.NAME_LISTS}
    source = Source(model=storable(typed.get("model", "")), **lists)
    try:
        model = watchable_model(source.model)
    except ValidationError:
        return {"names": {}, "auto_now": []}
    columns = [field.name for field in model._meta.concrete_fields]
    fields = columns + [field.name for field in model._meta.many_to_many]
    usable = [one for one in relations(model).values() if not refusal(one.model)]
    embedded = [one for one in usable if one.name in (*source.children, *source.related)]
    names = {
        "key_fields": columns,
        "fields": fields,
        "exclude": fields + [f"{one.name}.{f.name}" for one in embedded for f in one.model._meta.concrete_fields],
        "children": [one.name for one in usable if one.name not in columns],
        "related": [one.name for one in usable if not one.is_many],
    }
    return {"names": names, "auto_now": sent_auto_now_fields(unsaved_bus(typed), source)}
