"""Import and export of files, for list screens."""

import json
from collections import Counter
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from django.contrib import messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.auth import get_permission_codename
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header
from django.utils.text import Truncator, slugify
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from tablib import Dataset

from exchange.admin.shared import display
from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.read_only import ReadOnlyConfiguration, read_only
from exchange.admin.shared.subpage import subpage
from exchange.admin.shared.superusers import SuperusersOnly
from exchange.admin.shared.upload import KeysForm, UploadForm
from exchange.admin.shared.viewer import Viewer
from exchange.capture.registering import register_keys
from exchange.conf import options
from exchange.errors import ExchangeError
from exchange.models import Registration, Source
from exchange.operations.privileged import privileged
from exchange.transfer.importing import Action, PlannedRow, failed, import_rows
from exchange.transfer.keys import read_keys
from exchange.transfer.lists import COLUMNS, list_table
from exchange.transfer.reading import ExpectedColumns, read_rows
from exchange.transfer.resources import RESOURCES
from exchange.transfer.writing import FORMATS, cell_text

_MOST_ROWS = 1000


class FileScreen(ExchangeAdmin):
    """Adds "Export file" and "Import file" to whatever template the list has."""

    def table(self, request: HttpRequest, rows: QuerySet[Any]) -> Dataset:
        raise NotImplementedError

    def import_view(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def has_import_permission(self, request: HttpRequest) -> bool:
        raise NotImplementedError

    def file_tools(self, request: HttpRequest) -> dict[str, Any]:
        return {"formats": list(FORMATS), "importable": self.has_import_permission(request)}

    def get_urls(self) -> list[URLPattern]:
        def route(address: str, name: str, view: Callable[..., HttpResponse]) -> URLPattern:
            return path(address, self.admin_site.admin_view(view), name=f"exchange_{self.opts.model_name}_{name}")

        return [
            route("export.<slug:extension>", "export_file", self.export_view),
            route("import/", "import_file", self.import_view),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        response: Any = super().changelist_view(request, extra_context)
        # An admin action's response also comes through here: a redirect, or a page that is not the list.
        if "action_form" in (getattr(response, "context_data", None) or ()):
            own = response.resolve_template(response.template_name)
            response.context_data |= {"own_template": own, "files": self.file_tools(request)}
            response.template_name = "admin/exchange/transfer/change_list.html"
        return response

    def export_view(self, request: HttpRequest, extension: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if extension not in self.file_tools(request)["formats"]:
            raise Http404
        try:
            content = FORMATS[extension].write(self.table(request, self.get_changelist_instance(request).queryset))
        except IncorrectLookupParameters:
            return self._to_list(request.GET.urlencode())
        except ExchangeError as error:
            self.message_user(request, str(error), messages.ERROR)
            return self._to_list(request.GET.urlencode())
        name = f"{slugify(str(self.opts.verbose_name_plural), allow_unicode=True)}.{extension}"
        headers = {"Content-Disposition": content_disposition_header(True, name)}
        return HttpResponse(content, FORMATS[extension].content_type, headers=headers)

    def _upload(
        self, request: HttpRequest, form_class: type[UploadForm], page: str, title: str, work: Callable[..., Any]
    ) -> HttpResponse:
        """`work` returns what the preview shows, or None once it has stored the file's rows."""
        if not self.has_import_permission(request):
            raise PermissionDenied
        form = form_class(request.POST, request.FILES) if request.method == "POST" else form_class()
        context: dict[str, Any] | None = {"form": form}
        if form.is_valid():
            try:
                with transaction.atomic():
                    context = work(request, form)
            except ExchangeError as error:
                form.add_error("import_file", str(error))
        if context is None:
            return self._to_list()
        return subpage(self, request, f"transfer/{page}.html", title, upload=form, **context)

    def _to_list(self, query: str = "") -> HttpResponse:
        return HttpResponseRedirect(self.url(self.model, "changelist") + (query and f"?{query}"))


class ConfigurationTransfer(FileScreen, ReadOnlyConfiguration, SuperusersOnly):
    """Export and import for the configuration's lists. A file's rows are matched to stored objects by name."""

    def table(self, request: HttpRequest, rows: QuerySet[Any]) -> Dataset:
        return RESOURCES[self.model]().export(rows)

    def may_import(self, request: HttpRequest, action: Action) -> bool:
        return request.user.has_perm(f"exchange.{get_permission_codename(action, self.opts)}")

    def has_import_permission(self, request: HttpRequest) -> bool:
        allowed = self.may_import(request, Action.ADD) or self.may_import(request, Action.CHANGE)
        return allowed and self.has_view_permission(request) and not read_only()

    def import_view(self, request: HttpRequest) -> HttpResponse:
        title = _("Import %(kinds)s") % {"kinds": self.opts.verbose_name_plural}
        return self._upload(request, UploadForm, "configuration", title, self._import)

    def _import(self, request: HttpRequest, form: UploadForm) -> dict[str, Any] | None:
        resource = RESOURCES[self.model]()
        rows = read_rows(
            form.name, form.content, ExpectedColumns(resource.get_import_id_fields(), list(resource.fields))
        )
        if len(rows) > _MOST_ROWS:
            raise ExchangeError(_("The file has more than %(most)d rows. Split it.") % {"most": _MOST_ROWS})
        with transaction.atomic():
            plan = import_rows(
                {self.model: rows},
                preview=not form.confirmed,
                may=lambda action: self.may_import(request, action),
                barred=set if request.user.is_superuser else privileged,
            )
            if faulty := failed(plan):
                return {"form": UploadForm(), "faulty": faulty}
            previewed, form.previewed = form.previewed, _digest(plan)
            if is_outdated := form.confirmed and previewed not in ("", form.previewed):
                transaction.set_rollback(True)
        if is_outdated:
            text = _("Nothing was imported: someone has edited these rows since the preview. Here is a new one.")
            self.message_user(request, text, messages.WARNING)
            form.confirmed = False
            return self._import(request, form)
        counts = Counter(planned.action for planned in plan)
        summary = _("New: %(add)d. Changed: %(change)d. Unchanged: %(keep)d.") % counts
        if not form.confirmed:
            shown = [(planned, _differences(planned)) for planned in plan]
            return {"outcomes": shown, "summary": summary, "idle": counts[Action.KEEP] == len(plan)}
        self.message_user(request, _("The file was imported.") + " " + summary, messages.SUCCESS)
        for planned in plan:
            self._record(request, planned, form.name)
        return None

    def _record(self, request: HttpRequest, planned: PlannedRow, file_name: str) -> None:
        for note in planned.notes:
            self.message_user(request, note, messages.WARNING)
        if planned.action == Action.KEEP:
            return
        said = _('Imported "%(name)s" from %(file)s: %(columns)s.')
        text = said % {"name": planned.name, "file": file_name, "columns": ", ".join(planned.changes)}
        if isinstance(planned.instance, Source):
            self.log_change(request, planned.instance.bus, text)
        else:
            log = self.log_addition if planned.action == Action.ADD else self.log_change
            log(request, planned.instance, " ".join([text, *planned.notes]))


class ListExport(FileScreen):
    """Exports a large table with the list's current filter. The registrations' list can also import a file of keys."""

    def table(self, request: HttpRequest, rows: QuerySet[Any]) -> Dataset:
        return list_table(rows, Viewer.of(request).withhold_causes)

    def file_tools(self, request: HttpRequest) -> dict[str, Any]:
        tools = super().file_tools(request) | {"limit": options().DOWNLOAD_LIMIT}
        return tools if self.model in COLUMNS else tools | {"formats": []}

    def has_import_permission(self, request: HttpRequest) -> bool:
        return self.model is Registration and self.has_run_permission(request)

    def import_view(self, request: HttpRequest) -> HttpResponse:
        return self._upload(request, KeysForm, "keys", _("Register objects by key"), self._register)

    def _register(self, request: HttpRequest, form: KeysForm) -> dict[str, Any] | None:
        source = form.cleaned_data["source"]
        found = read_keys(source, form.name, form.content)
        if not form.confirmed:
            return {"source": source, "found": found}
        left_out = set(found.absent)
        if "with_deletions" in request.POST:
            Viewer.of(request).check_unbarred(source)
            left_out.clear()
        count = register_keys(source.pk, [key for key in found.keys if key not in left_out])
        if left_out:
            text = _("Keys that have no object were left out: %(count)s.") % {"count": display.number(len(left_out))}
            self.message_user(request, text, messages.WARNING)
        text = ngettext(
            'Registered %(count)s object of %(model)s for export on "%(bus)s".',
            'Registered %(count)s objects of %(model)s for export on "%(bus)s".',
            count,
        )
        self.report(request, source.bus, text % {"count": display.number(count), "model": source, "bus": source.bus})
        return None


def _digest(plan: list[PlannedRow]) -> str:
    changes = [(planned.action, planned.changes) for planned in plan]
    return sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()


def _differences(planned: PlannedRow) -> list[tuple[str, str, str]]:
    return [
        (column, *(Truncator(cell_text(value)).chars(300) for value in values))  # type: ignore[misc]
        for column, values in planned.changes.items()
    ]
