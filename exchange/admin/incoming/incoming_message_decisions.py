"""What a person can decide about incoming messages: each is an action on the list and a button on a page."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from exchange.incoming import decisions
from exchange.models import IncomingMessage


@dataclass(frozen=True)
class Decision:
    make: Callable[[QuerySet[IncomingMessage], str], int]
    statuses: Collection[str]
    button: Any
    action: Any
    #: Returns the success message for a count above zero, with `%(count)s` still to be filled in.
    done: Callable[[int], str]
    not_done: Any
    warning: Any = ""
    #: Whether it can restore an old state of a row, such as permissions that have since been revoked.
    restores: bool = False

    @property
    def name(self) -> str:
        return self.make.__name__

    def outcome(self, count: int) -> str:
        return self.done(count) if count else str(self.not_done)


DECISIONS = (
    Decision(
        decisions.requeue,
        decisions.FAILED,
        _("Requeue"),
        _("Requeue selected messages"),
        lambda count: ngettext("Requeued %(count)s message.", "Requeued %(count)s messages.", count),
        _("Nothing was requeued: that is only for messages that have failed or were discarded."),
    ),
    Decision(
        decisions.process_again,
        decisions.DONE,
        _("Process again"),
        _("Process selected messages again"),
        lambda count: ngettext(
            "%(count)s message will be processed again.", "%(count)s messages will be processed again.", count
        ),
        _("Nothing will be processed again: that is only for processed and cancelled messages."),
        _("The handler runs again, so its effects are repeated, and an old state can overwrite a newer one."),
        restores=True,
    ),
    Decision(
        decisions.discard,
        decisions.OPEN,
        _("Discard"),
        _("Discard selected messages"),
        lambda count: ngettext("Discarded %(count)s message.", "Discarded %(count)s messages.", count),
        _("Nothing was discarded: that is only for new and failed messages."),
        _("A discarded message is not processed. It can be requeued until retention removes it."),
    ),
)
