"""Buses: the list, and the page where one is set up, watched and run."""

from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _

from exchange import db
from exchange.admin.outgoing.auto_now import sent_auto_now_fields
from exchange.admin.outgoing.bus_backfill import BackfillForm
from exchange.admin.outgoing.bus_form import FIELDSETS, BusForm
from exchange.admin.outgoing.bus_preview import preview_context
from exchange.admin.outgoing.bus_status import BusStatus
from exchange.admin.outgoing.first_export import FirstExport
from exchange.admin.outgoing.source import SourceInline
from exchange.admin.outgoing.source_editor import SourceEditor
from exchange.admin.shared import display
from exchange.admin.shared.base import EXPORT
from exchange.admin.shared.review import Refusal, ReviewedEdits
from exchange.admin.shared.subpage import subpage
from exchange.admin.shared.transfer import ConfigurationTransfer
from exchange.admin.shared.viewer import Viewer
from exchange.capture import triggers
from exchange.capture.editing import edit
from exchange.errors import ExchangeError, FlowHeld, TableUnavailable
from exchange.models import Bus, Cluster, Source
from exchange.monitoring.backlog import Backlog
from exchange.monitoring.examination import examine_triggers, trigger_problems
from exchange.outgoing.backfill import start_backfill, unfinished
from exchange.outgoing.requests import notice_dead_runs, request_run
from exchange.transfer.writing import cell_text

_CHANGE = "exchange.change_bus"


class BusAdmin(SourceEditor, ConfigurationTransfer, FirstExport, ReviewedEdits):
    accusative = pgettext_lazy("after a verb", "bus")
    form = BusForm
    fieldsets = FIELDSETS
    inlines = (SourceInline,)
    list_display = ("name", "state", "destination", "kind", "watched", "waiting", "last_run")
    search_fields = ("name", "topic", "sources__model")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.fragment("status", "admin/exchange/bus/status.html", self._status),
            # A POST, because it runs the handler's code.
            self.fragment(
                "preview",
                "admin/exchange/bus/preview.html",
                lambda request, bus: preview_context(bus, request.POST),
                shows_bodies=True,
                method="POST",
            ),
            self.button("export", self.export_now, EXPORT),
            self._route("backfill", self.backfill_view),
            self.button("cancel_backfill", self.cancel_backfill, EXPORT),
            self.button("mend", self.repair_triggers, _CHANGE),
            self.button("exclude_auto_now", self.exclude_auto_now, _CHANGE),
            *super().get_urls(),
        ]

    # The list

    def get_queryset(self, request: HttpRequest) -> QuerySet[Bus]:
        return super().get_queryset(request).select_related("cluster").prefetch_related("sources")

    def get_list_display(self, request: HttpRequest) -> Any:
        return (*self.list_display, *(["export_button"] if self.has_run_permission(request) else []))

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        notice_dead_runs()
        return super().changelist_view(request, extra_context)

    @admin.display(description=_("state"))
    def state(self, bus: Bus) -> str:
        return BusStatus(bus).badge

    @admin.display(description=_("topic"), ordering="topic")
    def destination(self, bus: Bus) -> str:
        return format_html('{}<div class="quiet">{}</div>', display.code(bus.topic), bus.cluster)

    @admin.display(description=_("sends"), ordering="sends")
    def kind(self, bus: Bus) -> str:
        return gettext("Every change") if bus.sends_changes else gettext("Latest state")

    @admin.display(description=_("models"))
    def watched(self, bus: Bus) -> str:
        labels = [source.model for source in bus.sources.all()]
        if len(labels) <= 2:
            return ", ".join(labels)
        text = gettext("%(first)s and %(count)d more") % {"first": labels[0], "count": len(labels) - 1}
        return format_html('<span title="{}">{}</span>', ", ".join(labels), text)

    @admin.display(description=_("waiting"))
    def waiting(self, bus: Bus) -> str:
        backlog = Backlog.of(bus)
        if not backlog.queue:
            return display.number(0)
        queue = self.url(backlog.queue.model, "changelist")
        return format_html('<a href="{}?bus={}">{}</a>', queue, bus.pk, display.capped(backlog.waiting))

    @admin.display(description=_("last run"))
    def last_run(self, bus: Bus) -> str | None:
        if not (runs := BusStatus(bus).runs):
            return None
        run = runs[0].run
        status = self.link(run, display.status_badge(run))
        return format_html('{}<div class="quiet">{}</div>', status, display.timestamp(run.created_at))

    @admin.display(description="")
    def export_button(self, bus: Bus) -> str:
        return display.row_button(self.url(bus, "export", bus.pk), _("Export now"))

    # The page

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        clusters = Cluster.objects.all()[:2]
        only: dict[str, Any] = {"cluster": clusters[0].pk} if len(clusters) == 1 else {}
        return only | super().get_changeform_initial_data(request)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if context["original"] is not None:
            # The form has written its input into `original`, even where it is invalid.
            bus = self.get_queryset(request).get(pk=context["original"].pk)
            context |= self._status(request, bus)
            context |= {"trigger_problems": trigger_problems(bus), "auto_now": _auto_now_by_source(bus)}
        return super().render_change_form(request, context, *args, **kwargs)

    def _status(self, request: HttpRequest, bus: Bus) -> dict[str, Any]:
        notice_dead_runs()
        return {"status": BusStatus(bus)}

    def save_model(self, request: HttpRequest, obj: Bus, form: Any, change: bool) -> None:
        """Does nothing. `save_related` saves the bus with its sources, since a new `sends` may need new sources."""

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        try:
            with edit():
                super().save_model(request, form.instance, form, change)
                super().save_related(request, form, formsets, change)
        except ValidationError as error:  # Raised for a source that the form has not validated.
            raise Refusal(" ".join(error.messages)) from None
        bus = form.instance
        if not change and bus.sources.exists() and not self.sends_existing_rows(request):
            text = gettext("Changes are sent from now on. The topic gets the existing objects only by a backfill.")
            self.message_user(request, text, messages.INFO)
        # After "Save and continue editing", the bus's page shows this warning itself.
        if "_continue" not in request.POST and (auto_now := _auto_now_by_source(bus)):
            text = gettext("No repeat can be cancelled while %(fields)s is exported: every save changes it.")
            remedy = self.link(bus, gettext("Open the bus to exclude it."))
            warning = format_html("{} {}", text % {"fields": _listed(auto_now)}, remedy)
            self.message_user(request, warning, messages.WARNING)

    # Buttons

    def export_now(self, request: HttpRequest, bus: Bus) -> HttpResponse:
        run = request_run(bus, request.user.get_username())
        self.report(request, bus, gettext("Requested run %(run)s.") % {"run": run})
        return HttpResponseRedirect(self.url(bus, "change", bus.pk))

    def backfill_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not self.has_run_permission(request):
            raise PermissionDenied
        bus = self._object(request, object_id)
        form = BackfillForm(bus, request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                may_edit = self.has_change_permission(request, bus)
                start_backfill(bus, request.user.get_username(), may_edit=may_edit, **form.cleaned_data)
            except (ValidationError, ExchangeError) as error:
                form.add_error(None, error if isinstance(error, ValidationError) else str(error))
            else:
                self.report(request, bus, form.describe())
                try:
                    request_run(bus, request.user.get_username())
                except FlowHeld as error:
                    self.message_user(request, str(error), messages.WARNING)
                return HttpResponseRedirect(self.url(bus, "change", bus.pk))
        context = {"original": bus, "form": form, "is_under_way": unfinished(bus.pk).exists()}
        return subpage(self, request, "bus/backfill.html", gettext("Backfill"), **context)

    def cancel_backfill(self, request: HttpRequest, bus: Bus) -> None:
        """Cancels a partial backfill. Its filter cannot be edited, so this is the way out if it no longer fits."""
        pk = request.POST.get("backfill")
        for backfill in unfinished(bus.pk).exclude(filter={}):
            if str(backfill.pk) == pk:
                backfill.delete()
                text = gettext("Cancelled the backfill of the objects that match %(filter)s.")
                self.report(request, bus, text % {"filter": cell_text(backfill.filter)})

    def repair_triggers(self, request: HttpRequest, bus: Bus) -> None:
        if repaired := triggers.repair(bus):
            text = gettext(
                "Repaired the triggers of %(models)s. Changes made while they were not working may not have "
                "been registered. Verify the bus to find them, or send every object with a backfill."
            )
            self.report(request, bus, text % {"models": ", ".join(sorted({str(p.source) for p in repaired}))})
        else:
            self.message_user(request, gettext("No trigger was changed."), messages.WARNING)
        # Otherwise the bus would show as failing until the next periodic check.
        examine_triggers(bus)

    def exclude_auto_now(self, request: HttpRequest, bus: Bus) -> None:
        Viewer.of(request).check_unbarred(bus)
        if not (auto_now := _auto_now_by_source(bus)):
            return
        try:
            with edit():
                for source, names in auto_now:
                    source.exclude = [*source.exclude, *names]
                    source.clean()
                    source.save()
        except ValidationError as error:
            self.message_user(request, " ".join(error.messages), messages.ERROR)
        else:
            self.report(request, bus, gettext("Excluded %(fields)s.") % {"fields": _listed(auto_now)})

    # Deleting

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            with db.triggers().atomic():
                return super().delete_view(request, *args, **kwargs)
        except TableUnavailable as error:
            return self._not_deleted(request, error)

    def response_action(self, request: HttpRequest, queryset: QuerySet[Bus], **options: Any) -> Any:
        try:
            # Django's "Delete selected" writes the history first, and outside a transaction.
            with db.triggers().atomic():
                return super().response_action(request, queryset, **options)
        except TableUnavailable as error:
            return self._not_deleted(request, error)

    def _not_deleted(self, request: HttpRequest, error: TableUnavailable) -> HttpResponse:
        self.message_user(request, gettext("Nothing was deleted. %(cause)s") % {"cause": error}, messages.ERROR)
        return HttpResponseRedirect(request.get_full_path())


def _auto_now_by_source(bus: Bus) -> list[tuple[Source, list[str]]]:
    sources = Source.objects.filter(bus=bus)
    return [(source, names) for source in sources if (names := sent_auto_now_fields(bus, source))]


def _listed(auto_now: list[tuple[Source, list[str]]]) -> str:
    return ", ".join(f"{source}.{name}" for source, names in auto_now for name in names)
