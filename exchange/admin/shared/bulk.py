"""Actions on many rows: confirmed with the real count, recorded, and left to django-q2 when large."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.contrib.auth import get_user_model
from django.contrib.messages.storage.base import BaseStorage
from django.core.exceptions import BadRequest, ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import resolve
from django.utils import translation
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from exchange.admin.shared import display
from exchange.admin.shared.subpage import subpage
from exchange.admin.shared.viewer import Viewer
from exchange.errors import ExchangeError, summary
from exchange.flows.schedules import queue_task
from exchange.models import Heartbeat
from exchange.models.entries import ViewModel, newest

#: A larger selection goes to a worker, which handles this many rows in each transaction.
ROWS_AT_ONCE = 5000
#: The confirmation form posts the id of the newest row that it counted, so that later rows are left alone.
UP_TO = "_up_to"
_NAMED = 20


class Replay(HttpRequest):
    """A confirmed request that a worker repeats.

    Only the request is queued, so an action may be any function, even a closure.
    """


@dataclass
class BulkAction:
    screen: admin.ModelAdmin
    request: HttpRequest
    selection: QuerySet[Any]
    act: Callable[[QuerySet[Any]], int]
    outcome: Callable[[int], str]
    warning: str

    def respond(self) -> HttpResponse | None:
        self.selection = self.selection.prefetch_related(None).order_by()
        if "action" not in self.request.POST:  # Pressed on one object's page, which needs no confirmation.
            self._perform()
        elif UP_TO in self.request.POST:
            self._confirmed()
        else:
            return self._confirmation()
        return None

    def _confirmed(self) -> None:
        try:
            self.selection = _up_to(self.selection, self.request.POST[UP_TO])
        except (ValueError, ValidationError):
            raise BadRequest("The confirmation is damaged. Choose the action again.") from None
        if isinstance(self.request, Replay):
            self._perform_in_steps()
        elif self.selection[ROWS_AT_ONCE:].exists():
            self._queue()
        else:
            self._perform()

    @property
    def _title(self) -> str:
        return str(dict(self.screen.get_action_choices(self.request))[self.request.POST["action"]])

    def _confirmation(self) -> HttpResponse | None:
        last = next(iter(newest(self.selection, 1).values_list(_row_id(self.selection), flat=True)), None)
        if last is None:
            self.screen.message_user(self.request, _("The selected rows are gone."), messages.WARNING)
            return None
        count = _up_to(self.selection, last).count()
        posted = [(name, value) for name, values in self.request.POST.lists() for value in values]
        context: dict[str, Any] = {
            "count": count,
            "names": self._names(),
            "warning": self.warning,
            "in_background": count > ROWS_AT_ONCE,
            "fields": [*(pair for pair in posted if pair[0] != "csrfmiddlewaretoken"), (UP_TO, str(last))],
        }
        return subpage(self.screen, self.request, "confirm_action.html", self._title, **context)

    def _perform(self) -> None:
        names = self._names()
        try:
            with transaction.atomic():
                count = self.act(self.selection)
                self._record(text := self._result(count), names)
        except ExchangeError as error:
            self.screen.message_user(self.request, str(error), messages.ERROR)
        else:
            self.screen.message_user(self.request, text, messages.SUCCESS if count else messages.WARNING)

    def _queue(self) -> None:
        request = self.request
        text = _("Started in the background: %(action)s. Rows: %(count)s.")
        self._record(text := text % {"action": self._title, "count": display.number(self.selection.count())}, [])
        form = request.POST.copy()
        form.pop("csrfmiddlewaretoken", None)
        address = (getattr(request, "urlconf", None), request.path_info, request.GET.urlencode())
        arguments = (*address, form.urlencode(), request.user.pk, translation.get_language())
        transaction.on_commit(lambda: queue_task("exchange.admin.bulk.replay", *arguments))
        self.screen.message_user(request, text + " " + _("The result will be on the overview."), messages.SUCCESS)
        if not Heartbeat.alive(Heartbeat.QCLUSTER):
            waits = _("No worker is running, so it has to wait. Start one with: manage.py qcluster")
            self.screen.message_user(request, waits, messages.WARNING)

    def _perform_in_steps(self) -> None:
        names, count = self._names(), 0
        try:
            for rows in _steps(self.selection):
                with transaction.atomic():
                    count += self.act(rows)
        except BaseException as error:  # django-q2's time-out is a SystemExit.
            text = _("Stopped part-way: %(action)s. Done: %(count)s. %(cause)s")
            self._record(text % {"action": self._title, "count": display.number(count), "cause": summary(error)}, [])
            raise
        self._record(self._result(count), names)

    def _result(self, count: int) -> str:
        return self.outcome(count) % {"count": display.number(count)}

    def _names(self) -> list[str]:
        names = []
        for row in newest(self.selection, _NAMED + 1):
            Viewer.of(self.request).withhold_causes(row)
            names.append(Truncator(str(row)).chars(60))
        return [*names[:_NAMED], "…"] if len(names) > _NAMED else names

    def _record(self, text: str, names: list[str]) -> None:
        _record(self.screen, self.request.user, text, f" ({', '.join(names)})" if names else "")


def replay(urlconf: str | None, path: str, query: str, form: str, user_pk: Any, language: str) -> None:
    """The django-q2 task that runs a confirmed action. It checks the user's current permissions again."""
    request = Replay()
    request.method, request.path, request.path_info = "POST", path, path
    request.GET, request.POST = QueryDict(query), QueryDict(form)
    request.user = get_user_model()._default_manager.get(pk=user_pk)
    request._messages = BaseStorage(request)  # type: ignore[attr-defined]
    request.resolver_match = resolve(path, urlconf)
    screen = request.resolver_match.func.model_admin  # type: ignore[attr-defined]
    with translation.override(language):
        if request.POST["action"] in screen.get_actions(request):
            screen.response_action(request, screen.get_changelist_instance(request).get_queryset(request))
        else:
            _record(screen, request.user, _("A background action was dropped: its user has lost the permission."))


def _record(screen: admin.ModelAdmin, user: Any, text: str, details: str = "") -> None:
    """Writes one entry to the admin's history, however many rows the action covered."""
    LogEntry.objects.create(
        user_id=user.pk,
        content_type=get_content_type_for_model(screen.model),
        object_repr=text[:200],
        action_flag=CHANGE,
        change_message=text + details,
    )


def _steps(selection: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    rest, row_id = selection, _row_id(selection)
    while ids := list(rest.order_by(row_id).values_list(row_id, flat=True)[:ROWS_AT_ONCE]):
        yield _up_to(rest, ids[-1])
        rest = selection.filter(**{f"{row_id}__gt": ids[-1]})


def _row_id(selection: QuerySet[Any]) -> str:
    """The id column to page by. A view's entries use their stored row's id, which is indexed and needs no unpacking."""
    return "row_id" if issubclass(selection.model, ViewModel) else "pk"


def _up_to(selection: QuerySet[Any], row_id: Any) -> QuerySet[Any]:
    return selection.filter(**{f"{_row_id(selection)}__lte": row_id})
