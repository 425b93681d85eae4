"""Before an edit that affects a topic is saved, the form shows its consequences and offers the remedies."""

import hashlib
import shlex
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext as _

from exchange.admin.shared.superusers import SuperusersOnly
from exchange.edits.consequences import Consequence, Remedy, Weight
from exchange.edits.review import consequences
from exchange.edits.streams import streams
from exchange.errors import ExchangeError
from exchange.flows.holds import export_hold
from exchange.models import Bus, Heartbeat
from exchange.monitoring.backlog import Backlog
from exchange.outgoing.backfill import start_backfill, unfinished
from exchange.outgoing.exporter import export
from exchange.outgoing.requests import request_run
from exchange.verify.verifying import request_stray_removal

# Without a qcluster, "Send first" sends up to this many changes within the request.
_SENT_AT_ONCE = 5000


@dataclass
class Review(Exception):
    """Raised to roll the edit back, and then shown above the form."""

    warnings: list[Consequence]

    @property
    def tokens(self) -> list[str]:
        """A hash of each warning. The form posts them back, so that a confirmation covers only the warnings shown."""
        return [hashlib.sha256(f"{one.source.bus} {one.text}".encode()).hexdigest()[:16] for one in self.warnings]

    @property
    def remedies(self) -> set[Remedy]:
        return {remedy for warning in self.warnings for remedy in warning.remedies}

    @property
    def withdraws(self) -> bool:
        return any(one.source.filter for one in self.warnings if Remedy.BACKFILL in one.remedies)

    def buses(self, remedy: Remedy) -> list[Bus]:
        return list(Bus.objects.filter(pk__in=[one.source.bus_id for one in self.warnings if remedy in one.remedies]))


class Refusal(ExchangeError):
    """The edit would damage a topic."""


class ReviewedEdits(SuperusersOnly):
    def changeform_view(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Refusal as refusal:
            request.exchange_refusal = str(refusal)
        except Review as review:
            self._apply(request, review, Remedy.SEND_FIRST)
            review.warnings = [one.recounted() for one in review.warnings]
            request.exchange_refusal, request.exchange_review = _("Nothing is saved yet."), review
        return super().changeform_view(request, *args, **kwargs)

    def save_model(self, request: Any, *args: Any, **kwargs: Any) -> None:
        request.exchange_streams = streams()
        super().save_model(request, *args, **kwargs)

    def save_related(self, request: Any, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        found = consequences(request.exchange_streams)
        if refusals := [one.text for one in found if one.weight == Weight.REFUSAL]:
            raise Refusal(" ".join(refusals))
        review = Review([one for one in found if one.weight == Weight.WARNING])
        is_confirmed = set(review.tokens) <= set(request.POST.getlist("_reviewed"))
        if not is_confirmed or Remedy.SEND_FIRST in request.POST.getlist("_remedy"):
            raise review
        notes = [one for one in found if one.weight == Weight.NOTE]
        # Only after the commit: the edit may still fail, and must not read the host's tables before it locks them.
        transaction.on_commit(lambda: self._follow_up(request, review, notes))

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if review := getattr(request, "exchange_review", None):
            chosen = request.POST.getlist("_remedy")
            context |= {"review": review, "errors": [], "may_run": self.has_run_permission(request), "chosen": chosen}
        return super().render_change_form(request, context, *args, **kwargs)

    def _follow_up(self, request: HttpRequest, review: Review, notes: list[Consequence]) -> None:
        for note in notes:
            link = self.link(note.source.bus, _("Open the bus."))
            self.message_user(request, format_html("{} {}", note.text, link), messages.WARNING)
        self._apply(request, review, Remedy.BACKFILL)
        self._apply(request, review, Remedy.REMOVE_OLD_KEYS)

    def _send_first(self, request: HttpRequest, bus: Bus) -> None:
        user = request.user.get_username()
        if hold := export_hold(bus):
            text = _('Nothing was sent. %(hold)s Do that in another tab, and press "Send first" again.')
            self.message_user(request, text % {"hold": hold}, messages.WARNING)
        elif Heartbeat.alive(Heartbeat.QCLUSTER):
            text = _("Requested run %(run)s. Save when it has sent the waiting changes.")
            self.report(request, bus, text % {"run": request_run(bus, user)})
        elif not _can_send_here(bus):
            text = _("Nothing was sent: no qcluster is running. Before you save, run exchange_export %(bus)s.")
            self.message_user(request, text % {"bus": shlex.quote(bus.name)}, messages.WARNING)
        elif (run := export(bus, started_by=user)) and not Backlog.of(bus).waiting:
            self.report(request, bus, _("Run %(run)s has sent the waiting changes.") % {"run": run})
        else:
            text = _("Some changes still wait. The bus's last run says why.")
            self.message_user(request, text, messages.WARNING)

    def _apply(self, request: HttpRequest, review: Review, remedy: Remedy) -> None:
        if remedy not in request.POST.getlist("_remedy") or not self.has_run_permission(request):
            return
        user = request.user.get_username()
        for bus in review.buses(remedy):
            try:
                if remedy == Remedy.SEND_FIRST:
                    self._send_first(request, bus)
                elif remedy == Remedy.BACKFILL:
                    start_backfill(bus, user)
                    self.report(request, bus, _("Started a backfill: the next runs send every existing object."))
                    request_run(bus, user)
                else:
                    request_stray_removal(bus, user)
                    self.report(request, bus, _("Requested a verification with repair, which removes the old keys."))
            except ExchangeError as error:
                self.message_user(request, str(error), messages.WARNING)


def _can_send_here(bus: Bus) -> bool:
    """Whether the request itself can export.

    A run must be outside any transaction, and a backfill would make it too long.
    """
    is_short = Backlog.of(bus).waiting <= _SENT_AT_ONCE and not unfinished(bus.pk).exists()
    return is_short and not connection.in_atomic_block
