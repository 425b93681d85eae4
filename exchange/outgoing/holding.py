"""Logged changes that stay in the log after their run: set-aside changes, and changes that must be sent again."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Now
from more_itertools import chunked

from exchange import db
from exchange.leases.lease import Lease
from exchange.models import LoggedChange, Source
from exchange.models.outgoing import KEYS_PER_ROW, TransactionId

State = LoggedChange.State


@dataclass(frozen=True)
class Retained:
    """The keys of a bus that still have such changes in the log, by source id. A run keeps this up to date."""

    #: Keys with a set-aside change. Their later changes wait behind it.
    held: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: For each key, the id of its last change, if that was sent while an unconfirmed message could still arrive. The
    #: change is sent again later, so that it ends up last in the topic.
    kept: dict[int, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))


def sources_with_log(bus_id: int) -> QuerySet[Source]:
    # Written this way, it takes one index probe for each source. With EXISTS or an equality, the planner may read the
    # whole log.
    first = LoggedChange.objects.filter(source__gte=OuterRef("pk")).order_by("source_id", "xid").values("source")[:1]
    return Source.objects.filter(pk=Subquery(first), bus_id=bus_id)


def retained_changes(bus_id: int) -> QuerySet[LoggedChange]:
    return LoggedChange.objects.filter(~Q(state=State.WAITING), source__bus_id=bus_id)


def set_aside() -> QuerySet[LoggedChange]:
    """The changes that have failed, without the later changes that wait behind them."""
    return LoggedChange.objects.filter(state=State.HELD, due_at__isnull=False)


def due() -> QuerySet[LoggedChange]:
    return set_aside().filter(due_at__lte=Now())


def resume(lease: Lease, bus_id: int, unconfirmed: Mapping[int, Set[str]]) -> Retained:
    """Release the changes that can be sent now, and return the keys of those that must stay.

    A set-aside change is released when its retry is due. A kept change is released when no unconfirmed message of its
    key can arrive any more.
    """
    retained = Retained()
    with lease.transaction():
        _release_keys(due().filter(source__bus_id=bus_id))
        lapsed = []
        for pk, source_id, key in retained_changes(bus_id).filter(state=State.SENT).values_list("pk", "source", "key"):
            if key in unconfirmed.get(source_id, ()):
                retained.kept[source_id][key] = str(pk)
            else:
                lapsed.append(pk)
        for some in chunked(lapsed, KEYS_PER_ROW):
            _release(LoggedChange.objects.filter(pk__in=some))
        retained.held.update(held_keys(bus_id))
    return retained


def held_keys(bus_id: int) -> dict[int, set[str]]:
    found = defaultdict(set)
    for source_id, key in set_aside().filter(source__bus_id=bus_id).values_list("source", "key"):
        found[source_id].add(key)
    return found


def retry(changes: QuerySet[LoggedChange]) -> int:
    """Have the next run retry the failed ones among these changes, with fresh attempts. Returns how many."""
    return (changes & set_aside()).update(attempts=0, due_at=Now())


def drop(changes: QuerySet[LoggedChange]) -> int:
    """Delete these changes unsent, and let the changes behind them go on. Returns how many were deleted."""
    count = 0
    for ids in chunked(list(changes.values_list("pk", flat=True)), KEYS_PER_ROW):
        with db.database().transaction():
            some = LoggedChange.objects.filter(pk__in=ids)
            failed = list((some & set_aside()).values_list("source", "key"))
            count += some.delete()[0]
            for source_id, key in failed:
                # Only mark a waiting change as due. The lease's holder releases it, or a newer change could overtake
                # it.
                behind = LoggedChange.objects.filter(source=source_id, state=State.HELD, key=key)
                LoggedChange.objects.filter(pk__in=behind.values("pk")[:1]).update(due_at=Now())
    return count


def _release_keys(first: QuerySet[LoggedChange]) -> None:
    keys = defaultdict(list)
    for source_id, key in first.values_list("source", "key"):
        keys[source_id].append(key)
    for source_id, every in keys.items():
        for some in chunked(every, KEYS_PER_ROW):
            _release(LoggedChange.objects.filter(source=source_id, state=State.HELD, key__in=some))


def _release(changes: QuerySet[Any]) -> None:
    changes.update(state=State.WAITING, due_at=None, xid=TransactionId())
