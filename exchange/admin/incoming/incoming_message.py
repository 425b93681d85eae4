"""The inbox: every received message, its history, and what can be decided about it."""

from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.incoming.incoming_message_correction import CorrectionForm
from exchange.admin.incoming.incoming_message_decisions import DECISIONS, Decision
from exchange.admin.incoming.subscription import IMPORT
from exchange.admin.shared import bodies, display
from exchange.admin.shared.filters import SubscriptionFilter
from exchange.admin.shared.large_table import LargeTableAdmin
from exchange.admin.shared.subpage import subpage
from exchange.admin.shared.viewer import Viewer
from exchange.errors import ExchangeError
from exchange.flows.holds import processing_hold
from exchange.incoming import decisions
from exchange.incoming.decoded import inbox_key
from exchange.incoming.holding import holders_of
from exchange.incoming.inbox import key_text, unpack_headers
from exchange.models import Attempt, IncomingMessage
from exchange.monitoring.lookup import find_incoming
from exchange.operations.privileged import REASON

Status = IncomingMessage.Status

_LARGE = ("raw_key", "raw_value", "corrected_key", "corrected_value", "raw_headers", "text")
_HISTORY_SHOWN = 50


def _action(decision: Decision) -> Any:
    @admin.action(description=decision.action, permissions=["decide"])
    def act(screen: LargeTableAdmin, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        # Filtered by status first, so that the confirmation counts only the messages that will change.
        fitting, by = selection.filter(status__in=decision.statuses), request.user.get_username()
        if decision.restores and fitting.filter(subscription__in=Viewer.of(request).barred_subscriptions).exists():
            screen.message_user(request, REASON, messages.ERROR)
            return None
        if not fitting.exists():
            screen.message_user(request, decision.not_done, messages.WARNING)
            return None
        return screen.act_on(
            request, fitting, lambda rows: decision.make(rows, by), decision.outcome, warning=decision.warning
        )

    act.__name__ = decision.name
    return act


def _keeps_decision(message: IncomingMessage, history: list[Attempt]) -> bool:
    """Whether the message got its correction or discard from an earlier delivery, and not from a person."""
    if any(line.by for line in history):
        return False
    corrected = Q(corrected_key__isnull=False) | Q(corrected_value__isnull=False)
    return IncomingMessage.objects.filter(corrected | Q(status=Status.DISCARDED), pk=message.pk).exists()


def _key(message: IncomingMessage, stored: str) -> str:
    return inbox_key(getattr(message, "subscription", None), stored)


class IncomingMessageAdmin(LargeTableAdmin):
    introduction = _("What each subscription has received, and what became of it. Newest first.")
    list_display = ("key_or_id", "outcome", "result", "subscription_link", "received")
    list_filter = ("status", SubscriptionFilter)
    search_help_text = _("A message's whole key, or its id.")
    actions = (*map(_action, DECISIONS), "correct_selected")
    readonly_fields = (
        *("whole_key", "original_key", "position", "sent"),
        *("header_list", "body", "original_body", "corrected_body"),
    )

    def get_urls(self) -> list[URLPattern]:
        return [
            self.fragment("status", "admin/exchange/incomingmessage/status.html", self._status),
            *(self.button(decision.name, partial(self.decide, decision), IMPORT) for decision in DECISIONS),
            self._route("correct", self.correct_view),
            *super().get_urls(),
        ]

    def has_decide_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(IMPORT)

    def has_correct_permission(self, request: HttpRequest, message: IncomingMessage | None = None) -> bool:
        viewer = Viewer.of(request)
        may_read = self.has_view_permission(request) and viewer.sees_bodies(message)
        return may_read and self.has_decide_permission(request) and not viewer.is_barred_from(message)

    # The list

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # Not a join: a message can outlive its subscription until the purge.
        rows = super().get_queryset(request).prefetch_related("subscription__cluster")
        return rows.defer(*_LARGE).annotate(text_start=Left("text", 500))

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return find_incoming(rows, term)

    @admin.action(description=_("Correct and requeue the selected message"), permissions=["correct"])
    def correct_selected(self, request: HttpRequest, selection: QuerySet[Any]) -> HttpResponse | None:
        if len(chosen := selection.values_list("pk", flat=True)[:2]) == 1:
            return HttpResponseRedirect(self.url(IncomingMessage, "correct", chosen[0]))
        self.message_user(request, gettext("Select one message: each needs a value of its own."), messages.WARNING)
        return None

    @admin.display(description=_("key or id"))
    def key_or_id(self, obj: IncomingMessage) -> str:
        return display.code(_key(obj, obj.key)) if obj.key else display.code(obj.message_id, 14)

    @admin.display(description=_("status"))
    def outcome(self, obj: IncomingMessage) -> str:
        return display.status_badge(obj)

    @admin.display(description=_("result"))
    def result(self, obj: Any) -> str:
        if obj.status == Status.DISCARDED:
            return gettext("By %(name)s.") % {"name": obj.text_start}
        return display.headline(obj.text_start, 120) if obj.text_start else self.position(obj)

    @admin.display(description=_("position"))
    def position(self, obj: IncomingMessage) -> str:
        return display.position(obj) or gettext("Local queue")

    @admin.display(description=_("subscription"))
    def subscription_link(self, obj: IncomingMessage) -> str:
        return self.link(getattr(obj, "subscription", None))

    @admin.display(description=_("received"))
    def received(self, obj: IncomingMessage) -> str:
        return display.timestamp(obj.created_at)

    # The page

    def get_object(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if message := super().get_object(request, *args, **kwargs):
            # The page's title shows this key too. The message is never saved here.
            message.key = _key(message, message.key)
        return message

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = ["whole_key", "message_id", "position", "sent"]
        if obj and obj.corrected_key is not None:
            fields.insert(1, "original_key")
        if obj and Viewer.of(request).sees_bodies(obj):
            values = ["body"] if obj.corrected_value is None else ["corrected_body", "original_body"]
            fields += ["header_list", *values]
        return [(_("Message"), {"fields": fields})]

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        context |= self._status(request, context["original"]) | {"title": gettext("Incoming message")}
        return super().render_change_form(request, context, *args, **kwargs)

    def _status(self, request: HttpRequest, message: IncomingMessage) -> dict[str, Any]:
        subscription = getattr(message, "subscription", None)
        history = list(message.history.order_by("-pk")[: _HISTORY_SHOWN + 1])
        viewer = Viewer.of(request)
        for line in history:
            viewer.withhold_causes(line)
        possible = [
            d for d in DECISIONS if message.status in d.statuses and not (d.restores and viewer.is_barred_from(message))
        ]
        return {
            "incoming": message,
            "subscription_link": self.subscription_link(message),
            "hold": subscription and message.status in IncomingMessage.WAITING and processing_hold(subscription),
            "holder": subscription and holders_of(message).defer(*_LARGE).first(),
            "keeps_decision": _keeps_decision(message, history),
            "history": [(line, display.tone(line.status)) for line in history[:_HISTORY_SHOWN]],
            "history_is_cut": len(history) > _HISTORY_SHOWN,
            "decisions": [
                (d, self.url(message, d.name, message.pk)) for d in possible if self.has_decide_permission(request)
            ],
            "correctable": message.status in decisions.FAILED and self.has_correct_permission(request, message),
        }

    @admin.display(description=_("key"))
    def whole_key(self, obj: IncomingMessage) -> str:
        return format_html('<code class="exchange-code">{}</code>', obj.key) if obj.key else bodies.inline(obj.raw_key)

    @admin.display(description=_("original key"))
    def original_key(self, obj: IncomingMessage) -> str:
        if obj.raw_key and hasattr(obj, "subscription"):
            text = _key(obj, key_text(obj.subscription, bytes(obj.raw_key)))
            return format_html('<code class="exchange-code">{}</code>', text)
        return bodies.inline(obj.raw_key)

    @admin.display(description=_("sent"))
    def sent(self, obj: IncomingMessage) -> str:
        return display.timestamp(obj.timestamp)

    @admin.display(description=_("headers"))
    def header_list(self, obj: IncomingMessage) -> str:
        texts = unpack_headers(obj.raw_headers).items()
        return bodies.headers((name, text and text.encode(errors="surrogateescape")) for name, text in texts)

    @admin.display(description=_("body"))
    def body(self, obj: IncomingMessage) -> str:
        return bodies.value_of(getattr(obj, "subscription", None), obj.raw_value)

    @admin.display(description=_("original body"))
    def original_body(self, obj: IncomingMessage) -> str:
        return self.body(obj)

    @admin.display(description=_("corrected body"))
    def corrected_body(self, obj: IncomingMessage) -> str:
        return bodies.value_of(getattr(obj, "subscription", None), obj.corrected_value)

    # Deciding

    @transaction.atomic
    def decide(self, decision: Decision, request: HttpRequest, message: IncomingMessage) -> None:
        if decision.restores:
            Viewer.of(request).check_unbarred(message)
        if decision.make(IncomingMessage.objects.filter(pk=message.pk), request.user.get_username()):
            self.report(request, message, decision.done(1) % {"count": 1})
        else:
            self.message_user(request, decision.not_done, messages.WARNING)

    def correct_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not self.has_correct_permission(request):
            raise PermissionDenied
        message = self._object(request, object_id)
        if not self.has_correct_permission(request, message):
            raise PermissionDenied
        if not hasattr(message, "subscription"):
            raise Http404
        page = HttpResponseRedirect(self.url(message, "change", message.pk))
        if message.status not in decisions.FAILED:
            text = gettext("Only a message that has failed or was discarded can be corrected.")
            self.message_user(request, text, messages.WARNING)
            return page
        form = CorrectionForm(message, request)
        if form.is_valid():
            try:
                with transaction.atomic():
                    decisions.correct(message, form.new_value, request.user.get_username(), key=form.new_key)
                    self.report(request, message, gettext("Corrected and requeued the message."))
            except ExchangeError as error:
                form.add_error(None, str(error))
            else:
                return page
        title = gettext("Correct and requeue")
        return subpage(self, request, "incomingmessage/correct.html", title, original=message, form=form)
