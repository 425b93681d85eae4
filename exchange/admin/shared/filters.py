"""List filters whose choices come from the configuration, never from the large table itself."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from exchange.errors import storable
from exchange.models import Bus, ExportRun, Source, Subscription


class IdFilter(admin.SimpleListFilter):
    def has_output(self) -> bool:
        # Django does not apply a filter without choices, and a link may name a row that is gone.
        return super().has_output() or self.value() is not None

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        if value is None:
            return queryset
        try:
            pk = int(value)
        except ValueError as error:
            raise IncorrectLookupParameters(error) from None
        # SQLite refuses to compare with a longer number.
        return self.narrow(queryset, pk) if pk.bit_length() < 64 else queryset.none()

    def narrow(self, queryset: QuerySet[Any], pk: int) -> QuerySet[Any]:
        return queryset.filter(**{f"{self.parameter_name}_id": pk})


class BusFilter(IdFilter):
    title = _("bus")
    parameter_name = "bus"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, str]]:
        return list(Bus.objects.values_list("pk", "name"))


class BusOfSourceFilter(BusFilter):
    def narrow(self, queryset: QuerySet[Any], pk: int) -> QuerySet[Any]:
        return queryset.filter(source__in=list(Source.objects.filter(bus_id=pk).values_list("pk", flat=True)))


class BusOfRunFilter(BusFilter):
    """Filters through the bus's runs. The journal has no index by bus, which would slow every export."""

    def narrow(self, queryset: QuerySet[Any], pk: int) -> QuerySet[Any]:
        return queryset.filter(run__in=ExportRun.objects.filter(bus_id=pk))


class SubscriptionFilter(IdFilter):
    title = _("subscription")
    parameter_name = "subscription"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, str]]:
        return list(Subscription.objects.values_list("pk", "name"))


class SourceFilter(IdFilter):
    title = _("source")
    parameter_name = "source"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, str]]:
        sources = Source.objects.select_related("bus").order_by("bus__name", "order", "pk")
        return [(source.pk, f"{source.bus}: {source}") for source in sources]


class RunFilter(IdFilter):
    """Shown only when a run's page has linked here."""

    title = _("run")
    parameter_name = "run"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, str]]:
        return [(self.value(), f"#{self.value()}")] if self.value() else []


class ModelFilter(admin.SimpleListFilter):
    title = _("model")
    parameter_name = "model"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, str]]:
        return [(label, label) for label in sorted(set(Source.objects.values_list("model", flat=True)))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(model=storable(model)) if (model := self.value()) else queryset
