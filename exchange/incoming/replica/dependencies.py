"""Blocked messages: what each waits for, who wakes it, and which of them wait for one another."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import orjson
from django.db.models import DurationField, F, Q, QuerySet, Value
from django.db.models.functions import Greatest, Least, Now
from more_itertools import chunked

from exchange import db
from exchange.db.base import execute
from exchange.errors import storable
from exchange.incoming.replica.change import Resource
from exchange.models import Dependency, IncomingMessage

#: Messages that wait for one another are written in one transaction, and held in memory for it.
LARGEST_CYCLE = 20_000
# Blocked messages are also retried on a timer, because a row that the host writes itself wakes nobody.
_SHORTEST_PAUSE, _LONGEST_PAUSE = dt.timedelta(minutes=1), dt.timedelta(hours=1)
_AT_ONCE = 2000


class Wait(NamedTuple):
    """Why a message is blocked, the resources that it waits for, and those that it will write."""

    text: str
    awaited: Collection[Resource]
    provided: Collection[Resource]


def any_recorded() -> bool:
    return Dependency.objects.exists()


def block(waits: Mapping[int, Wait]) -> None:
    """Mark messages as blocked. `waits` is by message id. Being blocked costs no attempt."""
    forget(waits)
    rows = []
    for pk, wait in waits.items():
        rows += [(pk, resource.digest, True) for resource in wait.awaited]
        rows += [(pk, resource.digest, False) for resource in wait.provided]
    db.database().insert(Dependency, ("message", "resource", "is_awaited"), rows)
    age = Now() - F("created_at")
    pause = Least(Greatest(age, Value(_SHORTEST_PAUSE)), Value(_LONGEST_PAUSE), output_field=DurationField())
    blocked = {"status": IncomingMessage.Status.RETRYING, "blocked": True, "suspect": False, "due_at": Now() + pause}
    IncomingMessage.objects.filter(pk__any=list(waits)).update(**blocked)
    texts = orjson.dumps([(pk, storable(wait.text)) for pk, wait in waits.items()]).decode()
    execute(db.database().SET_MESSAGE_TEXTS, [texts])


def forget(ids: Collection[int]) -> None:
    Dependency.objects.filter(message__any=list(ids)).delete()


def providers(resources: Iterable[Resource]) -> set[int]:
    """The ids of the unfinished messages that were blocked before they could write one of these resources."""
    found = Dependency.objects.filter(resource__probed=[resource.digest for resource in resources], is_awaited=False)
    return _among(found, status__in=IncomingMessage.WAITING)


def is_awaited(resources: Iterable[Resource]) -> bool:
    return bool(_awaiting([resource.digest for resource in resources]))


def wake(resources: Iterable[Resource]) -> None:
    """Unblock the messages that wait for these resources.

    Messages that wait for the woken ones are unblocked too, up to a limit, or a chain would take a batch for each link.
    """
    digests, count = [resource.digest for resource in resources], 0
    while count < _AT_ONCE and (ids := _awaiting(digests)):
        for some in chunked(sorted(ids), _AT_ONCE):
            _unblock(IncomingMessage.objects.filter(pk__any=some))
        count += len(ids)
        provided = Dependency.objects.filter(message__probed=list(ids)[:_AT_ONCE], is_awaited=False)
        digests = list(provided.values_list("resource", flat=True))


def overdue() -> QuerySet[IncomingMessage]:
    return IncomingMessage.objects.filter(Q(due_at=None) | Q(due_at__lte=Now()), blocked=True)


def look_again(messages: QuerySet[IncomingMessage]) -> None:
    """Unblock up to _AT_ONCE of these messages, so that they are tried again."""
    ids = messages.filter(blocked=True).select_for_update(skip_locked=True).values_list("pk", flat=True)[:_AT_ONCE]
    _unblock(IncomingMessage.objects.filter(pk__any=list(ids)))


def blockers(ids: Collection[int]) -> dict[int, set[int]]:
    """For each of these messages, the other blocked ones that would write what it waits for."""
    awaited = _pairs(Dependency.objects.filter(message__probed=list(ids), is_awaited=True))
    provided = Dependency.objects.filter(resource__probed=list({digest for _, digest in awaited}), is_awaited=False)
    by_resource, blocked = defaultdict(set), _among(provided, blocked=True)
    for pk, digest in _pairs(provided):
        if pk in blocked:
            by_resource[digest].add(pk)
    graph: dict[int, set[int]] = {pk: set() for pk in ids}
    for pk, digest in awaited:
        graph[pk] |= by_resource[digest] - {pk}
    return graph


def around_cycles(start: Collection[int]) -> set[int]:
    """All blocked messages that these wait for, directly or not, if there is a cycle among them. Otherwise empty."""
    graph: dict[int, set[int]] = {}
    level = set(start)
    while level and len(graph) < LARGEST_CYCLE:
        found = blockers(level)
        graph |= found
        level = set().union(*found.values()) - graph.keys()
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return set(graph)
    return set()


def _awaiting(digests: list[int]) -> set[int]:
    return _among(Dependency.objects.filter(resource__probed=digests, is_awaited=True), blocked=True)


def _among(dependencies: QuerySet[Dependency], **conditions: Any) -> set[int]:
    """The ids of the dependencies' messages that meet the conditions.

    It takes two queries, since these tables' statistics are never current and a join could scan a whole table.
    """
    ids = list(set(dependencies.values_list("message", flat=True)))
    return set(IncomingMessage.objects.filter(pk__probed=ids, **conditions).values_list("pk", flat=True))


def _pairs(dependencies: QuerySet[Dependency]) -> list[tuple[int, int]]:
    return list(dependencies.values_list("message", "resource"))  # type: ignore[arg-type]


def _unblock(messages: QuerySet[IncomingMessage]) -> None:
    messages.filter(blocked=True).update(blocked=False, due_at=None)
