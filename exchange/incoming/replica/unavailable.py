"""A value that Debezium could not read is left as the row has it. That is right only if the row has it."""

from collections.abc import Iterable

from exchange.handlers import PermanentError
from exchange.incoming.overtaking import overtaken
from exchange.incoming.replica.change import Edit, RowChange
from exchange.incoming.replica.merging import Merged
from exchange.models import IncomingMessage, Subscription


def require_rows(edits: Iterable[Edit]) -> None:
    """For edits that are matched. A new row would get its field's default."""
    for edit in edits:
        if edit.change.unavailable and not edit.rows[0].exists:
            raise PermanentError(
                f"{_lack(edit.change)}, and there is no row here that has it. Correct the message, or have the row "
                "sent again. REPLICA IDENTITY FULL on the source table prevents this."
            )


def require_no_dead_letters(subscription: Subscription, merged: Iterable[Merged]) -> None:
    """A dead letter may hold the value, and would be cancelled as old once this message had passed it."""
    lacking = {one.kept[0].stored.lane: one for one in merged if one.edit.change.unavailable}
    if not lacking:
        return
    keys = {one.kept[0].stored.key for one in lacking.values()}
    dead = subscription.messages.filter(status=IncomingMessage.Status.DEAD, key__in=keys, lane__isnull=False)
    earlier = {
        pk: lacking[lane]
        for pk, lane in dead.values_list("pk", "lane")
        if lane in lacking and pk < lacking[lane].kept[0].stored.pk
    }
    for pk in sorted(earlier.keys() - overtaken(list(earlier))):
        raise PermanentError(
            f"{_lack(earlier[pk].edit.change)}, which an earlier dead letter of this key may hold. "
            "Requeue or discard that one, and then requeue this."
        )


def _lack(change: RowChange) -> str:
    return f"Debezium did not send {', '.join(sorted(change.unavailable))} of {change.target.table.model._meta.label}"
