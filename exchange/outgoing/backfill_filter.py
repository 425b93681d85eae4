"""The filter of a partial backfill. Whoever gives one may lack the right to edit the source."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import ForeignObjectRel, QuerySet
from django.utils.translation import gettext as _

from exchange.db.filters import check_filter
from exchange.mapping.document import Document
from exchange.mapping.filters import Filter, Lookup, by_level
from exchange.models import Source
from exchange.operations.hidden import Hidden


def rows_to_send(document: Document, given: Any) -> QuerySet[Any]:
    """Those that match both this filter and the source's own. Raises ValidationError."""
    return _parsed(document, given).apply(document.matching())


def check_backfill_filter(source: Source, given: Any) -> None:
    """Raises ValidationError, keyed "filter". Which objects are sent would tell the value of a hidden field."""
    hidden = Hidden(source)
    parsed = _parsed(hidden.document, given)
    for lookup in parsed.lookups:
        if field := _hidden_field(hidden, lookup):
            text = _('The source masks or excludes "%(name)s" of %(model)s, so a backfill cannot filter by it.')
            raise ValidationError({"filter": text % {"name": field.name, "model": field.model._meta.label}})
    check_filter(parsed)


def _parsed(document: Document, given: Any) -> Filter:
    levels = by_level(given)
    if any(levels):
        raise ValidationError({"filter": _('A backfill picks whole objects. Write "__" instead of a dot.')})
    return Filter(document.model, levels.get("", ()))


def _hidden_field(hidden: Hidden, lookup: Lookup) -> Any:
    prefix, embedded = "", dict(hidden.document.rows())
    for crossed in lookup.relations:
        inside = f"{prefix}{crossed.name}."
        # An excluded relation keeps secret which rows belong together, from whichever side it is crossed.
        is_reverse = isinstance(crossed.field, ForeignObjectRel)
        start, link = (inside, crossed.field.field) if is_reverse else (prefix, crossed.field)
        if inside not in embedded and hidden.hides(start, link):
            return link
        prefix = inside
    return lookup.field if hidden.hides(prefix, lookup.field) else None
