"""Which values a source keeps out of its messages, so that no page or filter gives them away."""

from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import ForeignKey

from exchange.capture.registering import key_of_via
from exchange.mapping.names import by_name, split
from exchange.models import Registration, Source


class Hidden:
    """Tells which fields a source hides. Raises ValidationError.

    It compares fields and not paths, since another path can lead to the same row.
    """

    def __init__(self, source: Source) -> None:
        self.document = source.document()
        self._rows = dict(self.document.rows())
        self._masked = {_origin(field) for field in self._fields(source.mask)}
        self._excluded = set(self._fields(source.exclude))

    def hides(self, prefix: str, field: Any) -> bool:
        """Whether the field is masked or excluded by name somewhere, and not sent in the clear under this prefix."""
        row = self._rows.get(prefix)
        is_sent = row and (field in row.fields and field not in row.hidden)
        if is_sent or (not prefix and field in self.document.key.fields):
            return False
        return field in self._excluded or _origin(field) in self._masked

    def _fields(self, paths: Iterable[str]) -> list[Any]:
        metas = ((self._rows[prefix].model._meta, name) for prefix, name in map(split, paths) if prefix in self._rows)
        return [field for meta, name in metas if (field := by_name(*meta.fields, *meta.many_to_many).get(name))]


def hides_keys(source_id: int, via: str) -> bool:
    """Whether registrations with this `via` contain a hidden value, such as a foreign key to a masked column."""
    if via in (Registration.EXACT, Registration.UNPARSED, Registration.EVERYTHING, Registration.WITHDRAWN):
        return False
    if (source := Source.objects.filter(pk=source_id).first()) is None:
        return True  # The source is deleted, and its rows have not been purged yet.
    if not (source.mask or source.exclude):
        return False
    try:
        hidden = Hidden(source)
    except ValidationError:
        return True
    key = key_of_via(hidden.document.model, via)
    return key is None or any(hidden.hides("", field) for field in key.fields)


def _origin(field: Any) -> Any:
    """The field that a value comes from: a foreign key holds the value of its target field."""
    return _origin(field.target_field) if isinstance(field, ForeignKey) and field.target_field != field else field
