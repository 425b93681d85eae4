"""Lists whose rows belong to a source."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared.large_table import LargeTableAdmin


class PerSourceAdmin(LargeTableAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # Not a join: a row can outlive its source until the purge.
        return super().get_queryset(request).prefetch_related("source__bus")

    @admin.display(description=_("bus"))
    def bus_link(self, obj: Any) -> str:
        source = getattr(obj, "source", None)
        return self.link(source.bus if source else None)

    @admin.display(description=_("model"))
    def source_model(self, obj: Any) -> str | None:
        source = getattr(obj, "source", None)
        return source.model if source else None
