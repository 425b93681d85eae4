"""Plans the commit of a batch of logged changes. A change counts as sent only after its key's earlier changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange import db
from exchange.db.change_log import Changes
from exchange.db.compiled import Statement
from exchange.errors import ExchangeError
from exchange.models import Bus, LoggedChange, QueueRow
from exchange.models.outgoing import KEYS_PER_ROW, queue_id
from exchange.outgoing.batch import Entry, KeyBatch, MessageStatus
from exchange.outgoing.commit import Commit, failure_of
from exchange.outgoing.history import EarlierRuns
from exchange.outgoing.log.encoder import change_id
from exchange.outgoing.retries import next_attempt
from exchange.plugins.changes import SourceView

State = LoggedChange.State


@dataclass
class _Verdicts:
    #: The ids of the changes that are sent or skipped.
    done: list[str]
    #: The entries of those changes.
    decided: list[Entry]
    #: The first failed entry of each key.
    failed: list[Entry] = field(default_factory=list)
    #: An entry for each change that waits behind a failed or unanswered change of its key.
    behind: list[Entry] = field(default_factory=list)
    #: Whether Kafka has not answered for some change that is not behind another.
    is_incomplete: bool = False


def sendable(entries: list[Entry], held: set[str], *, stops_at_failure: bool) -> list[Entry]:
    """The entries that have a message to send, except those behind a failed change of the same key."""
    if not (held or any(entry.status for entry in entries)):
        return entries
    blocked, found = set(held), []
    for entry in entries:
        if entry.object_key in blocked:
            continue
        if entry.status == MessageStatus.FAILED:
            if stops_at_failure:
                break
            blocked.add(entry.object_key)
        elif not entry.status:
            found.append(entry)
    return found


def plan(bus: Bus, history: EarlierRuns, source: SourceView, logged: Changes, entries: list[Entry]) -> Commit:
    """Plan the batch's commit, and note in `history` which keys are held or kept from now on."""
    held = history.retained.held[source.pk]
    verdicts = _verdicts(logged, entries, held)
    decided, statements = verdicts.decided + verdicts.failed, _finish(bus, history, source, logged, verdicts)
    attempts = dict(zip(logged.ids, map(int, logged.attempts), strict=True)) if verdicts.failed else {}
    may_set_aside = False
    if bus.sets_aside:
        batch = KeyBatch([], [], attempts=min((attempts[change_id(entry)] for entry in verdicts.failed), default=0))
        may_set_aside, counting = history.breaker.count(batch, entries)
        statements += counting
    failure: ExchangeError | None = None
    if verdicts.failed and not may_set_aside:
        failure = failure_of(bus, source, verdicts.failed[0], of_log=True)
    set_aside = [] if failure else verdicts.failed
    # This happens if a handler has given two objects one message key, and Kafka has refused the first message.
    if set_aside and verdicts.is_incomplete:
        failure = ExchangeError(
            gettext_noop(
                "Some changes were not sent, because an earlier message with the same key was set aside. "
                "The next run goes on."
            )
        )
    for entry in set_aside:
        made = attempts[change_id(entry)] + 1
        statements.append(
            db.log().set_state(change_id(entry), entry.object_key, State.HELD, made, next_attempt(bus, made))
        )
        held.add(entry.object_key)
    behind = (entry for entry in verdicts.behind if entry.object_key in held)
    statements += [db.log().set_state(change_id(entry), entry.object_key, State.HELD, 0, None) for entry in behind]
    return Commit(statements, KeyBatch([], []), decided, set_aside, failure)


def _verdicts(logged: Changes, entries: list[Entry], held: set[str]) -> _Verdicts:
    if all(entry.status == MessageStatus.EXPORTED for entry in entries):
        return _Verdicts(list(logged.ids), entries)
    verdicts, blocked = _Verdicts([], []), set(held)
    for one, group in groupby(entries, change_id):
        some = list(group)
        if some[0].object_key in blocked:
            verdicts.behind.append(some[0])
        elif all(entry.status in (MessageStatus.EXPORTED, MessageStatus.SKIPPED) for entry in some):
            verdicts.done.append(one)
            verdicts.decided += some
        else:
            blocked.add(some[0].object_key)
            failed = [entry for entry in some if entry.status == MessageStatus.FAILED]
            verdicts.failed += failed[:1]
            verdicts.is_incomplete |= not failed
    return verdicts


def _finish(
    bus: Bus, history: EarlierRuns, source: SourceView, logged: Changes, verdicts: _Verdicts
) -> list[Statement]:
    """The statements that remove finished changes from the log, and update what is stored about their keys."""
    outbox, done, statements = db.outbox(), verdicts.done, []
    unconfirmed, kept = history.unconfirmed.get(source.pk, set()), history.retained.kept[source.pk]
    has_more_to_do = unconfirmed or source.document.filter or history.repeats.any_stored or not bus.sends_changes
    sent = (entry for entry in verdicts.decided if entry.status == MessageStatus.EXPORTED and entry.key is not None)
    last = {entry.object_key: entry for entry in sent} if has_more_to_do else {}
    # An unconfirmed message of these keys may still land after this one. So keep the change, to send it again later.
    if keeping := {key: change_id(entry) for key, entry in last.items() if key in unconfirmed}:
        done = list({*done, *filter(None, map(kept.get, keeping))} - {*keeping.values()})
        statements += [db.log().set_state(one, key, State.SENT, 0, None) for key, one in keeping.items()]
        kept |= keeping
    if source.document.filter:
        statements += outbox.drop_matches(source.pk, [key for key, entry in last.items() if entry.deleted])
    if history.repeats.any_stored:
        statements.append(outbox.drop_hashes(source.pk, list(last)))
    if not bus.sends_changes:
        statements += _registering(source.pk, (key for key, entry in last.items() if not entry.deleted))
    return [*statements, db.log().drop_batch(source.pk, logged) if done == logged.ids else db.log().drop(done)]


def _registering(source_id: int, keys: Iterable[str]) -> list[Statement]:
    """Register these objects: the bus was switched to sending state, so each key must end with a state message."""
    rows = {queue_id().hex: some for some in chunked(keys, KEYS_PER_ROW)}
    return [
        db.outbox().store_row(source_id, row, some, via=QueueRow.EXACT, forced=False, attempts=0, age_of=row)
        for row, some in rows.items()
    ]
