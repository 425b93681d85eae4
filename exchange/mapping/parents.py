"""Which of a bus's models refer to which, and so have to be sent later."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

from exchange.mapping.watchable import find_model


class _Ordered(Protocol):
    @property
    def model(self) -> Any: ...

    @property
    def order(self) -> Any: ...


S = TypeVar("S", bound=_Ordered)


def ancestors(labels: Iterable[str]) -> dict[str, set[str]]:
    """For each model, the others that its relations lead to. A cycle is cut at a relation that may be empty."""
    found: dict[str, set[str]] = {label: set() for label in sorted(labels)}
    models: dict[str, Any] = {}
    for label in found:
        if model := find_model(label):
            models[label] = model._meta
    links = [
        (field.null or field.many_to_many, child, parent)
        for child, meta in models.items()
        for field in (*meta.concrete_fields, *meta.many_to_many)
        for parent in models
        if field.is_relation and field.related_model._meta.concrete_model is models[parent].concrete_model
    ]
    for _is_optional, child, parent in sorted(links):
        if child != parent and child not in found[parent]:
            for label, above in found.items():
                if label == child or child in above:
                    above.update({parent}, found[parent])
    return found


def parents_first(sources: Iterable[S]) -> list[S]:
    """Sort the sources by `order`, and within one order put each model after the models that it refers to."""
    listed = list(sources)
    above = ancestors(source.model for source in listed)
    return sorted(listed, key=lambda source: (source.order, len(above[source.model])))
