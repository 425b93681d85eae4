"""Parses and checks the filter of a partial backfill, whose author may lack the right to edit the source."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import ForeignKey, ForeignObjectRel, QuerySet
from django.utils.translation import gettext as _

from exchange.db.filters import check_filter
from exchange.mapping.document import Document
from exchange.mapping.embeds import Links
from exchange.mapping.filters import Filter, Lookup, by_level
from exchange.models import Backfill, Source
from exchange.outgoing.hidden import Hidden


def rows_to_send(document: Document, given: Any) -> QuerySet[Any]:
    """The rows that match both the given filter and the source's own. Raises ValidationError."""
    return _parsed(document, given).apply(document.matching())


def filter_fault(backfill: Backfill) -> str:
    """Why this process cannot go on with a stored filter, as during a deploy. Empty if it can."""
    if backfill.filter and not backfill.exhausted:
        try:
            _parsed(backfill.source.document(), backfill.filter)
        except ValidationError as error:
            return " ".join(error.messages)
    return ""


def check_backfill_filter(source: Source, given: Any, *, may_edit: bool) -> None:
    """Refuse a filter on a hidden field: which objects it sends would reveal the field's values.

    Raises ValidationError, keyed "filter".
    """
    hidden = Hidden(source)
    parsed = _parsed(hidden.document, given)
    for lookup in parsed.lookups:
        if field := _hidden_field(hidden, lookup):
            text = _('The source masks or excludes "%(name)s" of %(model)s, so a backfill cannot filter by it.')
            raise ValidationError({"filter": text % {"name": field.name, "model": field.model._meta.label}})
        if not (may_edit or _is_open(hidden.document, lookup)):
            text = _(
                'The source neither sends nor filters by "%(name)s" of %(model)s in this way. '
                "To filter a backfill by it, you need the right to change the bus."
            )
            names = {"name": lookup.field.name, "model": lookup.field.model._meta.label}
            raise ValidationError({"filter": text % names})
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
        # Excluding a relation hides which rows belong together, so it may not be crossed from either side.
        is_reverse = isinstance(crossed.field, ForeignObjectRel)
        start, link = (inside, crossed.field.field) if is_reverse else (prefix, crossed.field)
        if inside not in embedded and hidden.hides(start, link):
            return link
        prefix = inside
    return lookup.field if hidden.hides(prefix, lookup.field) else None


def _is_open(document: Document, lookup: Lookup) -> bool:
    """Whether the lookup reads an id, or a field that the source itself sends or filters by."""
    names, field = [crossed.name for crossed in lookup.relations], lookup.field
    if any(
        ([crossed.name for crossed in own.relations], own.field) == (names, field) for own in document.filter.lookups
    ):
        return True
    row = document.row
    for name in names:
        embed = next((embed for embed in row.embeds if embed.name == name), None)
        # If the source filters this embedded list, the lookup would also see the rows that the list leaves out.
        if embed is None or embed.filter:
            return False
        if embed.row is None:
            return isinstance(embed, Links) and field == embed.far
        row = embed.row
    target = field.target_field if isinstance(field, ForeignKey) else field
    is_id = target.primary_key or (not names and field in document.key.fields)
    return is_id or field in row.fields
