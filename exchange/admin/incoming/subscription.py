"""Subscriptions: the list, and the page where one is set up, watched, run and rewound."""

import copy
from contextlib import suppress
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _

from exchange.admin.incoming.subscription_form import FIELDSETS, SubscriptionForm
from exchange.admin.incoming.subscription_rewind import RewindForm
from exchange.admin.incoming.subscription_status import SubscriptionStatus
from exchange.admin.shared import display
from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.subpage import subpage
from exchange.admin.shared.transfer import ConfigurationTransfer
from exchange.admin.shared.viewer import Viewer
from exchange.errors import ExchangeError, FlowHeld, KafkaUnavailable
from exchange.incoming.lag import measure_lag
from exchange.incoming.requests import request_import
from exchange.incoming.rewinding import WouldSkip, rewind
from exchange.incoming.starting import start_warnings
from exchange.models import Cluster, IncomingMessage, Subscription
from exchange.transfer.importing import Action, PlannedRow

IMPORT = "exchange.import_subscription"
REWIND = "exchange.rewind_subscription"

#: Seconds for which a page waits for an answer from Kafka.
PAGE_TIMEOUT = 10


class SubscriptionAdmin(ConfigurationTransfer, ExchangeAdmin):
    accusative = pgettext_lazy("after a verb", "subscription")
    form = SubscriptionForm
    fieldsets = FIELDSETS
    list_display = ("name", "state", "origin", "waiting", "dead_letters", "lag")
    list_per_page = 50
    search_fields = ("name", "topic", "handler__name")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.fragment("status", "admin/exchange/subscription/status.html", self._status),
            self.button("import_now", self.import_now, IMPORT),
            self.button("measure_lag", self.measure_lag, IMPORT),
            self._route("rewind", self.rewind_view),
            *super().get_urls(),
        ]

    # The list

    def get_queryset(self, request: HttpRequest) -> QuerySet[Subscription]:
        return super().get_queryset(request).select_related("cluster")

    def get_list_display(self, request: HttpRequest) -> Any:
        return (*self.list_display, "import_button") if request.user.has_perm(IMPORT) else self.list_display

    @admin.display(description=_("state"))
    def state(self, subscription: Subscription) -> str:
        return _status_of(subscription).badge

    @admin.display(description=_("topic"), ordering="topic")
    def origin(self, subscription: Subscription) -> str:
        if subscription.is_local:
            return gettext("Local queue")
        return format_html('{}<div class="quiet">{}</div>', display.code(subscription.topic), subscription.cluster)

    @admin.display(description=_("waiting"))
    def waiting(self, subscription: Subscription) -> str:
        count = _status_of(subscription).report.backlog.waiting
        return self._count(subscription, count, f"status__in={','.join(IncomingMessage.WAITING)}")

    @admin.display(description=_("dead letters"))
    def dead_letters(self, subscription: Subscription) -> str:
        return self._count(
            subscription, _status_of(subscription).report.backlog.dead, "status__exact=dead", "exchange-alarm"
        )

    @admin.display(description=_("lag"))
    def lag(self, subscription: Subscription) -> str | None:
        report = _status_of(subscription).report
        if report.lag_at is None:
            return None
        lag = _("Unknown") if report.lag is None else display.number(report.lag)
        return format_html('{}<div class="quiet">{}</div>', lag, display.ago(report.lag_at))

    @admin.display(description="")
    def import_button(self, subscription: Subscription) -> str:
        return display.row_button(self.url(subscription, "import_now", subscription.pk), _("Import now"))

    def _count(self, subscription: Subscription, count: int, query: str, style: str = "") -> str:
        if not count:
            return display.number(0)
        rows = f"{self.url(IncomingMessage, 'changelist')}?subscription={subscription.pk}&{query}"
        return format_html('<a class="{}" href="{}">{}</a>', style, rows, display.capped(count))

    # The page

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        initial: dict[str, Any] = super().get_changeform_initial_data(request)
        if len(clusters := Cluster.objects.values_list("pk", flat=True)[:2]) == 1:
            initial.setdefault("cluster", clusters[0])
        return initial

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        # After a failed save the errors come first, and `original` holds what was typed.
        if context["original"] is not None and not context["errors"]:
            context |= self._status(request, context["original"])
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        self._warn_of_late_start(request, obj)

    def _record(self, request: HttpRequest, planned: PlannedRow, file_name: str) -> None:
        super()._record(request, planned, file_name)
        if planned.action != Action.KEEP:
            self._warn_of_late_start(request, planned.instance)

    def _warn_of_late_start(self, request: HttpRequest, subscription: Subscription) -> None:
        def warn() -> None:
            for warning in start_warnings(Subscription.objects.filter(pk=subscription.pk)):
                self.message_user(request, warning, messages.WARNING)

        transaction.on_commit(warn)  # Runs after the on-commit callback that asks Kafka where the subscription starts.

    def _status(self, request: HttpRequest, subscription: Subscription) -> dict[str, Any]:
        return {"status": SubscriptionStatus(subscription)}

    def import_now(self, request: HttpRequest, subscription: Subscription) -> HttpResponse:
        if refusal := SubscriptionStatus(subscription).refusal:
            raise FlowHeld(refusal)
        request_import(subscription)
        self.report(request, subscription, gettext("Requested an import."))
        return self._to_page(subscription)

    def measure_lag(self, request: HttpRequest, subscription: Subscription) -> None:
        measure_lag(_with_page_timeout(subscription))

    def rewind_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not (request.user.has_perm(REWIND) and self.has_view_permission(request)):
            raise PermissionDenied
        subscription = self._object(request, object_id)
        if Viewer.of(request).is_barred_from(subscription):
            raise PermissionDenied
        form = RewindForm(subscription, request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                count = rewind(_with_page_timeout(subscription), form.target, may_skip=form.may_skip, **form.scope)
            except WouldSkip as refusal:
                form.ask_to_skip(refusal.count)
            except ExchangeError as error:
                form.add_error(None, str(error))
            else:
                ahead = gettext("Messages from there on: about %(count)s.") % {"count": display.number(count)}
                if form.may_skip:
                    ahead += " " + gettext("Skipped: at most %(count)s.") % {"count": display.number(form.may_skip)}
                self.report(request, subscription, f"{form.describe(subscription)} {ahead}")
                with suppress(KafkaUnavailable):
                    self.measure_lag(request, subscription)
                return self._to_page(subscription)
        context = {"original": subscription, "form": form, **self._status(request, subscription)}
        return subpage(self, request, "subscription/rewind.html", gettext("Rewind"), **context)

    def _to_page(self, subscription: Subscription) -> HttpResponse:
        return HttpResponseRedirect(self.url(subscription, "change", subscription.pk))


def _status_of(subscription: Subscription) -> SubscriptionStatus:
    """Cached on the subscription, so that the columns of its row in the list share their counts."""
    status: SubscriptionStatus = vars(subscription).setdefault("_status", SubscriptionStatus(subscription))
    return status


def _with_page_timeout(subscription: Subscription) -> Subscription:
    unsaved = copy.copy(subscription)
    unsaved.timeout = min(subscription.timeout, PAGE_TIMEOUT)
    return unsaved
