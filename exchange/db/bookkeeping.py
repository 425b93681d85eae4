"""What every run writes to its row and its doubts. In SQL, since the ORM would build each anew for every run."""

_RUN = "UPDATE exchange_exportrun SET {} WHERE id = %s"
_RUNNING = f"{_RUN} AND status = 'running'"

REOPEN = _RUN.format("status = 'running', finished_at = NULL") + " AND status = 'finished' AND cancelled_by = ''"
SELECT = _RUN.format("total = total + %s")
# It changes nothing, but locks the row.
FENCE = _RUNNING.format("total = total") + " AND cancelled_by = ''"
COUNT = _RUNNING.format(
    "exported = exported + %s, cancelled = cancelled + %s, skipped = skipped + %s, failed = failed + %s"
)
FINISH = _RUNNING.format("status = 'finished', finished_at = %s")
DROP_DOUBT = "DELETE FROM exchange_doubt WHERE id = %s"
