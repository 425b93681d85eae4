"""What the user who reads a page may see of messages: their bodies, and error texts that can quote them."""

import re
from functools import cache, cached_property
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _

from exchange.errors import Privileged
from exchange.incoming import batch, overtaking, register
from exchange.incoming.replica.batch import REPLACED
from exchange.incoming.replica.envelopes import NO_ROW
from exchange.mapping.masks import REDACTED
from exchange.models import Attempt, Bus, IncomingMessage, LoggedChange, OutgoingMessage, Registration, Subscription
from exchange.operations.privileged import REASON, carrying_credentials, privileged
from exchange.outgoing.hidden import hides_keys

BODIES = "exchange.view_bodies"

_OWN_WORDS = {batch.DECLINED, batch.REPEATS_WAITING, overtaking.ALREADY_PROCESSED, register.OLDER, REPLACED, NO_ROW}
# Matches a prefix such as "KeyError: " or "shop.Product 7: ". The text after it may quote a message.
_FOREIGN = re.compile(r"(\w+|\w+\.\w+ .*?): ")


class Viewer:
    def __init__(self, user: Any) -> None:
        self._user = user
        self._hides_keys = cache(hides_keys)

    @classmethod
    def of(cls, request: HttpRequest) -> "Viewer":
        viewer: Viewer = vars(request).setdefault("exchange_viewer", cls(request.user))
        return viewer

    def is_barred_from(self, row: Any) -> bool:
        """Whether the row is, or belongs to, configuration that only superusers may edit, and this user is not one."""
        return _owner(row) in self._barred

    def check_unbarred(self, row: Any) -> None:
        """Raises Privileged."""
        if self.is_barred_from(row):
            raise Privileged(REASON)

    @property
    def barred_subscriptions(self) -> list[Subscription]:
        return [one for one in self._barred if isinstance(one, Subscription)]

    def sees_bodies(self, row: Any) -> bool:
        return bool(self._user.has_perm(BODIES)) and _owner(row) not in self._unreadable

    def cause(self, row: Any, text: str) -> str:
        """The row's error or log text. A user who may not see bodies gets only the part that cannot quote a message."""
        if not text or self.sees_bodies(row):
            return text
        line = text.partition("\n")[0]
        start = _FOREIGN.match(line)
        match row:
            case OutgoingMessage() if row.status != OutgoingMessage.Status.FAILED:
                return text
            case IncomingMessage() if row.status == IncomingMessage.Status.DISCARDED or text in _OWN_WORDS:
                return text
            case Attempt() if row.by:
                return text
            case OutgoingMessage() | IncomingMessage() | Attempt():
                return _withheld(start[0] if start and start[1].isidentifier() else "")
        return _withheld(start[0]) if start else line

    def withhold_causes(self, row: Any) -> None:
        """Overwrites what the user may not see: the row's loaded error texts, and a queued value that its source hides.

        The row must not be saved afterwards.
        """
        if isinstance(row, Registration) and self._hides_keys(row.source_id, row.via):
            row.key = REDACTED
        for name in vars(row).keys() & {"text", "text_start", "error", "error_start"}:
            setattr(row, name, self.cause(row, getattr(row, name)))

    @cached_property
    def _barred(self) -> set[Any]:
        return set() if self._user.is_superuser else privileged()

    @cached_property
    def _unreadable(self) -> set[Any]:
        return set() if self._user.is_superuser else carrying_credentials()


def _withheld(start: str) -> str:
    return start + _("The cause can quote a message, and you may not see this flow's messages.")


def _owner(row: Any) -> Any:
    if isinstance(row, Attempt):
        row = row.message
    if isinstance(row, LoggedChange):
        row = getattr(row, "source", row)
    if pk := getattr(row, "subscription_id", None):
        return Subscription(pk=pk)
    return Bus(pk=pk) if (pk := getattr(row, "bus_id", None)) else row
