"""The history of the objects that a trace has found on buses that send changes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _

from exchange.admin.outgoing.waiting import state_badge
from exchange.admin.shared import display
from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.viewer import Viewer
from exchange.models import Bus, LoggedChange, OutgoingMessage
from exchange.monitoring.history import Revision, sent_revisions, waiting_revision

#: A change, a link to its row, and a badge that says whether it is sent.
Line = tuple[Revision, str, str]


def histories(
    screen: ExchangeAdmin, request: HttpRequest, rows: Sequence[Any]
) -> dict[tuple[Bus, str, str], list[Line]]:
    """By bus, model and key, oldest first. It has only the flows whose message bodies the user may see."""
    readable = [row for row in rows if _is_change(row) and Viewer.of(request).sees_bodies(row)]
    found = defaultdict(list)
    for revision in sent_revisions(row for row in readable if isinstance(row, OutgoingMessage)):
        sent: Any = revision.row
        line = (revision, screen.link(sent, _title(revision)), display.status_badge(sent))
        found[sent.bus, sent.model, sent.key].append(line)
    for row in readable:
        if isinstance(row, LoggedChange) and row.state != LoggedChange.State.SENT:
            revision = waiting_revision(row)
            line = (revision, screen.link(row, row.get_op_display()), state_badge(row))
            found[row.source.bus, row.source.model, row.key].append(line)
    return dict(found)


def _is_change(row: Any) -> bool:
    # A row can outlive its flow until the purge, hence getattr.
    if not isinstance(row, OutgoingMessage):
        return isinstance(row, LoggedChange) and hasattr(row, "source")
    bus = getattr(row, "bus", None)
    return bool(bus and bus.sends_changes and row.offset is not None and not row.model.startswith("event:"))


def _title(revision: Revision) -> str:
    titles = {**dict(LoggedChange.Op.choices), "r": _("Sent as it was")}
    return str(titles.get(revision.op, _("Message")))
