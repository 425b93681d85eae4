"""What the blocked messages of a replica wait for."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass

from exchange.incoming.replica import dependencies
from exchange.models import Subscription

_MESSAGES_READ = 1000


@dataclass(frozen=True)
class Awaited:
    text: str
    #: The message that has waited longest for this row, and when it arrived.
    message_id: int
    since: dt.datetime


def awaited_by(subscription: Subscription) -> list[Awaited]:
    """The rows that blocked messages wait for, oldest first.

    If a row's own message is in the inbox and is blocked too, the row is not the root cause, and is left out.
    """
    # The longer a message has waited, the later it is due.
    blocked = subscription.messages.filter(blocked=True).order_by("-due_at")
    messages = sorted(blocked.values_list("pk", "text", "created_at")[:_MESSAGES_READ])
    graph = dependencies.blockers([pk for pk, _text, _since in messages]) if messages else {}
    by_text = defaultdict(list)
    for pk, text, since in [one for one in messages if not graph[one[0]]] or messages:
        by_text[text].append(Awaited(text, pk, since))
    return [alike[0] for alike in by_text.values()]
