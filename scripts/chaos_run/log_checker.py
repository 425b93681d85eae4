"""Compares the change log's topic with what an audit trigger has written in the writers' own transactions."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import psycopg

from scripts.chaos_run.site import LOG
from scripts.chaos_run.topics import Message, read


class Change(NamedTuple):
    transaction: int | None
    op: str
    #: The row as JSON, with sorted keys.
    before: str
    after: str

    @classmethod
    def of(cls, transaction: int | None, op: str, before: Any, after: Any) -> "Change":
        return cls(transaction, op, _text(before), _text(after))


@dataclass
class LogVerdict:
    changes: int = 0
    messages: int = 0
    #: Committed changes without a message.
    lost: int = 0
    #: First deliveries of something that was never committed, or of one change under a second id.
    uncommitted: int = 0
    #: Keys whose first deliveries are out of order, or have a `before` that is not the previous `after`.
    broken: int = 0
    #: Repeats that differ from the first delivery of their id.
    altered: int = 0
    #: Keys whose very last message is not their final state.
    stale: int = 0
    #: Messages whose id has been seen before.
    repeats: int = 0

    @property
    def passed(self) -> bool:
        return self.changes > 0 and not (self.lost or self.uncommitted or self.broken or self.altered or self.stale)

    def judge(self, committed: dict[str, list[Change]], rows: dict[str, Any], messages: Iterable[Message]) -> None:
        first: dict[bytes | None, tuple[str, Change | None]] = {}
        delivered, last = defaultdict(list), {}
        for key, value, message_id in messages:
            self.messages += 1
            change = value and Change.of(value["source"]["txId"], value["op"], value["before"], value["after"])
            last[key] = change.after if change else _NO_ROW
            if message_id in first:
                self.repeats += 1
                self.altered += first[message_id] != (key, change)
                continue
            first[message_id] = key, change
            # After a run has lost its lease, the current rows are sent as `r` messages.
            if change and change.op == "r":
                self.uncommitted += all(change.after != one.after for one in committed.get(key, ()))
            elif change:
                delivered[key].append(change)
        for key in {*committed, *rows, *last}:
            self._judge_key(committed.get(key, []), delivered[key])
            self.stale += last.get(key, _NO_ROW) != _text(rows.get(key))

    def _judge_key(self, committed: list[Change], delivered: list[Change]) -> None:
        lost, extra = Counter(committed) - Counter(delivered), Counter(delivered) - Counter(committed)
        self.changes += len(committed)
        self.lost += lost.total()
        self.uncommitted += extra.total()
        is_chain = [one.before for one in delivered] == [_NO_ROW, *(one.after for one in delivered)][:-1]
        self.broken += not is_chain or (delivered != committed and not (lost or extra))


def check(database_url: str, bootstrap_servers: str) -> LogVerdict:
    verdict, committed = LogVerdict(), defaultdict(list)
    with psycopg.connect(database_url) as client:
        for key, *change in client.execute("SELECT key, transaction, op, before, after FROM audit ORDER BY id"):
            committed[key].append(Change.of(*change))
        rows: dict[str, Any] = dict(client.execute("SELECT id::text, to_json(c) FROM shop_customer AS c").fetchall())
    verdict.judge(committed, rows, read(bootstrap_servers, LOG))
    return verdict


def _text(row: Any) -> str:
    return json.dumps(row, sort_keys=True)


_NO_ROW = _text(None)
