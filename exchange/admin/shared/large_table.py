"""Read-only lists of tables with millions of rows: nothing here counts, sorts or scans a whole one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import PAGE_VAR, SEARCH_VAR, ChangeList
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared import display
from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.bulk import BulkAction
from exchange.admin.shared.transfer import ListExport
from exchange.admin.shared.viewer import Viewer
from exchange.models.entries import ViewModel, newest
from exchange.monitoring import backlog
from exchange.monitoring.lookup import find_by_key

# A search counts this many pages ahead. That makes over 200 rows, so Django does not offer to "Show all".
_PAGES_AHEAD = 4


class CappedPaginator(Paginator):
    object_list: QuerySet[Any]
    cap: int

    @cached_property
    def _seen(self) -> int:
        return backlog.capped_count(self.object_list, self.cap)

    @cached_property
    def count(self) -> int:
        return min(self._seen, self.cap)

    def page(self, number: int | str) -> Page:
        number = self.validate_number(number)
        rows = newest(self.object_list, min(number * self.per_page, self.count))
        return Page(rows[(number - 1) * self.per_page :], number, self)

    @property
    def capped(self) -> bool:
        return self._seen > self.cap

    @property
    def goes_on(self) -> bool:
        """Whether counting stopped early, so that opening a later page finds more rows."""
        return self.capped and self.cap < backlog.COUNT_CAP


class NewestFirst(ChangeList):
    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        return ["-pk"]

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        for row in self.result_list:
            Viewer.of(request).withhold_causes(row)
        if not (self.query or self.get_filters_params()):
            self.full_result_count = self.result_count  # Otherwise the search box would offer to "Show all".


class LargeTableAdmin(ListExport, ExchangeAdmin):
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()
    list_per_page = 50
    search_fields = ("key",)
    search_help_text = _('An object\'s whole key, such as 42, or [7,"A"] for several fields.')
    #: A sentence above the list that says what it holds.
    introduction: Any = ""

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return NewestFirst

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        if row := super().get_object(request, object_id, from_field):
            Viewer.of(request).withhold_causes(row)
        return row

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Paginator:
        paginator = CappedPaginator(queryset, per_page, *args, **kwargs)
        paginator.cap = backlog.COUNT_CAP
        if issubclass(self.model, ViewModel) and request.GET.get(SEARCH_VAR, "").strip():
            # Counting a match unpacks a stored row of up to a thousand keys, so only a few pages are counted.
            page = request.GET.get(PAGE_VAR, "")
            pages = max(int(page[:9]) if page.isdecimal() else 1, 1) + _PAGES_AHEAD
            paginator.cap = min(paginator.cap, pages * per_page)
        return paginator

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        return self.search(queryset, search_term) if search_term.strip() else queryset, False

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return find_by_key(rows, term)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        context = {"title": capfirst(self.opts.verbose_name_plural), "introduction": self.introduction}
        return super().changelist_view(request, context | (extra_context or {}))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def act_on(
        self,
        request: HttpRequest,
        selection: QuerySet[Any],
        act: Callable[[QuerySet[Any]], int],
        outcome: Callable[[int], str],
        *,
        warning: str = "",
    ) -> HttpResponse | None:
        """Runs an admin action, which must return the result: the first response is a confirmation page with `warning`.

        `act` runs in a transaction, once for each part of a large selection. `outcome` words the count that `act`
        returns, and may hold `%(count)s`. From one object's button, the action runs without a confirmation.
        """
        return BulkAction(self, request, selection, act, outcome, warning).respond()

    @admin.display(description=_("key"))
    def short_key(self, obj: Any) -> str:
        return display.code(obj.key or "—")
