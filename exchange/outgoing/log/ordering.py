"""Restores the true order of changes that were logged out of order.

A trigger fires at the end of its statement. If one of the host's triggers or functions has changed the row again by
then, that later change is logged first. Each change stores the row's version before and after it, so the changes can be
chained.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from exchange.db.change_log import RowVersions


def corrections(versions: Iterable[RowVersions]) -> dict[str, str]:
    """Map each misplaced change's id to the id of the change that must be sent in its position."""
    found: dict[str, str] = {}
    for _, group in groupby(versions, attrgetter("transaction_id", "key")):
        logged = list(group)
        found |= {one.id: due.id for one, due in zip(logged, in_turn(logged), strict=True) if one is not due}
    return found


def in_turn(logged: list[RowVersions]) -> list[RowVersions]:
    """Sort one transaction's changes of one key.

    Where a link is missing, as after a muted write, the log's order stays.
    """
    following = _links(logged)
    indexes = {change.id: index for index, change in enumerate(logged)}
    linked = {change.id for change in following.values()}
    rows = []
    for change in logged:
        if change.id not in linked:
            rows.append(life := [change])
            while life[-1].id in following:
                life.append(following[life[-1].id])
    # Several rows can have the key one after another. The row that existed before the transaction had it first.
    rows.sort(key=lambda life: (life[0].op == "c" or life[0].old is not None, min(indexes[one.id] for one in life)))
    ordered = [change for life in rows for change in life]
    return ordered if len(ordered) == len(logged) else logged  # A rewrite of the table can make links go in a circle.


def _links(logged: list[RowVersions]) -> dict[str, RowVersions]:
    """Map each change's id to the next change of the same row, by matching row versions."""
    following: dict[str, RowVersions] = {}
    written: dict[str, RowVersions] = {}
    awaited: dict[str, RowVersions] = {}
    for change in logged:
        if change.old == "":  # A truncate: new rows reuse the same physical locations, and so the same versions.
            written, awaited = {}, {}
        elif change.old in written:
            following[written.pop(change.old).id] = change
        elif change.old:
            awaited[change.old] = change
        if change.new and change.may_be_late and change.new in awaited:
            following[change.id] = awaited.pop(change.new)
        elif change.new:
            written[change.new] = change
    return following
