"""Writes as many of a batch's edits as the database's constraints allow."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import DataError, IntegrityError, transaction
from django.utils.translation import gettext_noop

from exchange import db
from exchange.handlers import PermanentError
from exchange.incoming.replica.change import Edit, Resource
from exchange.incoming.replica.deleting import delete
from exchange.incoming.replica.matching import match
from exchange.incoming.replica.plan import Need, Plan
from exchange.incoming.replica.schema import ReplicaSchema
from exchange.incoming.replica.unavailable import require_rows
from exchange.incoming.replica.vacating import vacate
from exchange.incoming.replica.writing import Conflict, write

# A row that is left out keeps its old values, which can block another row in the next round. After this many rounds the
# write fails, and the caller halves the batch.
_ROUNDS = 20


def apply(schema: ReplicaSchema, edits: Sequence[Edit], on_conflict: Callable[[], None]) -> dict[Edit, list[Need]]:
    """Write the edits that can be written, and return the unmet needs of the others.

    `on_conflict` is called as soon as any edit cannot be written, and may raise. Raises PermanentError, and
    IntegrityError if no single edit can be blamed.
    """

    known: dict[Edit, Need] = {}

    def attempt(*, with_unique_keys: bool, afresh: bool = False) -> Plan:
        with transaction.atomic():
            match(edits)
            require_rows(edits)
            plan = Plan(schema, edits, known, with_unique_keys=with_unique_keys)
            if plan.unmet():
                on_conflict()
            _write(schema, plan, afresh=afresh)
            db.database().check_constraints()
            return plan

    try:
        try:
            return attempt(with_unique_keys=False).unmet()
        except IntegrityError as error:
            on_conflict()
            if not db.database().is_conflict(error):
                raise
        with suppress(IntegrityError):
            return attempt(with_unique_keys=True).unmet()
        for _ in range(_ROUNDS):
            try:
                return attempt(with_unique_keys=True, afresh=True).unmet()
            except Conflict as conflict:
                causes = conflict.causes
                known |= {
                    edit: _conflict_need(edit, causes[row]) for edit in edits for row in edit.rows if row in causes
                }
        raise IntegrityError(next(iter(causes.values())))
    except DataError as error:
        raise PermanentError(gettext_noop("The database refuses a value: %(error)s") % {"error": error}) from None
    except IntegrityError as error:
        if db.database().is_invalid_row(error):
            raise PermanentError(gettext_noop("The database refuses a value: %(error)s") % {"error": error}) from None
        if len(edits) > 1 or not db.database().is_conflict(error):
            raise
        return {edits[0]: [_conflict_need(edits[0], str(error))]}  # A deferred constraint failed.


def _conflict_need(edit: Edit, error: str) -> Need:
    tables = {Resource.any_row(part) for row in edit.rows for part in row.table.parts}
    reason = gettext_noop("Waits for another row to make way (%(error)s).") % {"error": error.splitlines()[0]}
    return Need(reason, tuple(tables))


def _write(schema: ReplicaSchema, plan: Plan, *, afresh: bool) -> None:
    left_out = {need.row for needs in plan.unmet().values() for need in needs}
    rows = {
        table: [row for edit, row in some if edit not in plan.blocked and row not in left_out]
        for table, some in plan.rows.items()
    }
    # A row that one owner gives up and another takes is moved, so that it keeps its local columns and dependents.
    deletes = {
        table: [
            pk
            for pk, edit in some.items()
            if edit not in plan.blocked and not plan.is_written(Resource(table.parts[-1], pk))
        ]
        for table, some in sorted(plan.deletes.items(), key=lambda item: schema.rank(item[0].parts[-1]), reverse=True)
    }
    # Deleting first frees a row's unique values. That is possible only if foreign keys to it are deferred.
    early = {table for table in deletes if all(schema.constraints(part).defers_referrers for part in table.parts)}
    for table in (table for table in deletes if table in early):
        delete(schema, table, deletes[table])
    for number, (table, pk, key, taker) in enumerate(() if afresh else plan.displaced):
        if taker not in plan.blocked:
            vacate(table, pk, plan.rewritten(table, pk, key), number)
    for table in sorted(rows, key=lambda t: (any(row.owner for row in rows[t]), schema.rank(t.parts[-1]))):
        if rows[table]:
            write(schema, table, rows[table], afresh=afresh)
    for table in (table for table in deletes if table not in early):
        delete(schema, table, deletes[table])
