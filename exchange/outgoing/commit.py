"""Plans the database writes that follow Kafka's answer to a batch. They are committed in one transaction."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange import db
from exchange.db.compiled import Statement
from exchange.errors import ExchangeError, MessageError, summary
from exchange.models import Bus, QueueRow
from exchange.models.outgoing import KEYS_PER_ROW
from exchange.outgoing import retries, trace_contexts
from exchange.outgoing.batch import Entry, KeyBatch, MessageStatus
from exchange.outgoing.history import EarlierRuns
from exchange.plugins.changes import SourceView

_QUOTED_KEY = 500


@dataclass
class Commit:
    statements: list[Statement]
    #: The part of the batch that stays in the queue.
    rest: KeyBatch
    #: The entries that have a final status, and so go into the journal.
    decided: list[Entry]
    set_aside: list[Entry]
    #: Why the run has to stop.
    failure: ExchangeError | None


def judge(entries: Iterable[Entry]) -> list[str]:
    """Set each entry's status from its delivery reports. It stays empty if Kafka has not answered.

    Returns the keys of unconfirmed objects: they do not count as exported, but may have a message in the topic.
    """
    unconfirmed = []
    for entry in entries:
        tombstones = entry.tombstones
        if entry.partition is not None and (not tombstones or all(t.partition is not None for t in tombstones)):
            entry.status = MessageStatus.EXPORTED
            continue
        records = (*tombstones, entry)
        if refused := next((record for record in records if record.refusal), None):
            size = len(refused.key or b"") + len(refused.value or b"")
            entry.error = MessageError(
                gettext_noop("Kafka refused the message of %(size)s bytes: %(refusal)s")
                % {"size": size, "refusal": refused.refusal}
            )
            entry.end(MessageStatus.FAILED, str(entry.error))
        if any(record.unconfirmed for record in records):
            unconfirmed.append(entry.object_key)
    return unconfirmed


def plan(bus: Bus, history: EarlierRuns, source: SourceView, batch: KeyBatch, entries: list[Entry]) -> Commit:
    """Plan the batch's commit. `entries` may cover only the first of the batch's keys."""
    # These are usually few, which keeps the passes below short.
    others = [entry for entry in entries if entry.status != MessageStatus.EXPORTED]
    failed = [entry for entry in others if entry.status == MessageStatus.FAILED]
    decided = [entry for entry in entries if entry.status] if others else entries
    may_set_aside, statements = history.breaker.count(batch, entries) if bus.sets_aside else (False, [])
    staying = ("",) if may_set_aside else ("", MessageStatus.FAILED)
    left = [entry.object_key for entry in others if entry.status in staying] + batch.keys[len(entries) :]
    rest, queue_edits = _shrink(source.pk, batch, left)
    statements += queue_edits
    if history.has_set_aside or bus.sets_aside:  # A newer change takes the place of a retry.
        statements.append(db.outbox().drop_set_aside(source.pk, [entry.object_key for entry in decided]))
    if failed and may_set_aside:
        return Commit(statements + retries.set_aside(bus, source.pk, batch, failed), rest, decided, failed, None)
    return Commit(statements, rest, decided, [], failure_of(bus, source, failed[0]) if failed else None)


def _shrink(source_id: int, batch: KeyBatch, left: list[str]) -> tuple[KeyBatch, list[Statement]]:
    """Put the unsent keys back into the batch's oldest queue rows, so that they keep their position in the queue."""
    outbox, parts = db.outbox(), list(chunked(left, KEYS_PER_ROW))
    kept, dropped = batch.rows[: len(parts)], batch.rows[len(parts) :]
    statements = [
        outbox.store_row(
            source_id,
            row,
            keys,
            via=QueueRow.EXACT,
            forced=batch.forced,
            attempts=batch.attempts,
            age_of=row,
            traces=trace_contexts.packed(batch.traces, keys),
        )
        for row, keys in zip(kept, parts, strict=True)
    ]
    if dropped:
        statements.append(outbox.drop_rows(dropped))
    return KeyBatch(left, kept, batch.forced, batch.attempts, batch.traces, batch.written_ms), statements


def failure_of(bus: Bus, source: SourceView, first: Entry, *, of_log: bool = False) -> ExchangeError:
    """The error that stops the run: the first failed object, its cause, and what to do about it."""
    assert first.error
    cause = f"{source.model._meta.label} {first.object_key[:_QUOTED_KEY]}: {summary(first.error)}"
    if bus.sets_aside:
        remedy = gettext_noop("%(count)s objects failed in a row, so the run stopped. Check the handler.")
        remedy %= {"count": bus.failure_streak}
    elif of_log:
        remedy = gettext_noop(
            "The change stays in the log. Remove the cause, delete the change, or let the bus set failures aside."
        )
    else:
        remedy = gettext_noop(
            "The object stays registered. Correct it or the handler, or let the bus set failures aside."
        )
    failure = ExchangeError(f"{cause}\n{remedy}")
    failure.__cause__ = first.error
    return failure
