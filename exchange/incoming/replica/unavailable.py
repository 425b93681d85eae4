"""A column that Debezium could not read keeps its stored value. These checks refuse a message if that is unsafe."""

from collections.abc import Iterable

from django.utils.translation import gettext_noop

from exchange.handlers import PermanentError
from exchange.incoming.overtaking import overtaken
from exchange.incoming.replica.change import Edit, RowChange
from exchange.incoming.replica.merging import Merged
from exchange.models import IncomingMessage, Subscription


def require_rows(edits: Iterable[Edit]) -> None:
    """Refuse a partial row that does not exist yet: it would get the field's default. Call it after `match`."""
    for edit in edits:
        if edit.change.unavailable and not edit.rows[0].exists:
            raise PermanentError(
                gettext_noop(
                    "Debezium did not send %(fields)s of %(model)s, and there is no row here that has it. "
                    "Correct the message, or have the row sent again. "
                    "REPLICA IDENTITY FULL on the source table prevents this."
                )
                % _unsent(edit.change)
            )


def require_no_dead_letters(subscription: Subscription, merged: Iterable[Merged]) -> None:
    """Refuse a partial row if an earlier dead letter of its key may hold the missing value.

    Once this message was applied, the dead letter would be cancelled as outdated, and the value lost.
    """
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
            gettext_noop(
                "Debezium did not send %(fields)s of %(model)s, which an earlier dead letter of this key may hold. "
                "Requeue or discard that one, and then requeue this."
            )
            % _unsent(earlier[pk].edit.change)
        )


def _unsent(change: RowChange) -> dict[str, str]:
    return {"fields": ", ".join(sorted(change.unavailable)), "model": change.target.table.model._meta.label}
