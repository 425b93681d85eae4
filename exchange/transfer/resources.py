"""The five kinds of configuration as django-import-export resources. A file holds every editable field except secrets.

Pauses and uids are not editable, and so are left out.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _
from import_export.fields import Field
from import_export.resources import ModelResource

from exchange.mapping.tolerance import tolerating
from exchange.models import Bus, Cluster, Handler, Source, Subscription
from exchange.models.secrets import Secret, SecretField
from exchange.models.subscription import GROUP_PREFIX
from exchange.transfer.cells import cell_for
from exchange.transfer.reading import is_empty


def _exported_fields(model: type[Model], *leading: str) -> list[str]:
    fields = [*model._meta.fields, *model._meta.many_to_many]
    names = [f.name for f in fields if f.editable and not f.primary_key and not isinstance(f, SecretField)]
    return [*leading, *(name for name in names if name not in leading)]


def tolerated(fault: str) -> str:
    return _("Warning: a file may have this, but the form would refuse it. %(fault)s") % {"fault": fault}


class ConfigurationResource(ModelResource):  # type: ignore[misc]
    """Imports one row at a time. Afterwards `before` has that object's old values, and `notes` its warnings."""

    class Meta:
        import_id_fields: tuple[str, ...] = ("name",)
        clean_model_instances = True
        skip_unchanged = True
        skip_html_diff = True
        store_instance = True

    @classmethod
    def field_from_django_field(cls, field_name: str, django_field: Any, readonly: bool) -> Field:
        return Field(attribute=field_name, column_name=field_name, widget=cell_for(django_field))

    def values(self, instance: Model) -> dict[str, Any]:
        return dict(zip(self.get_export_headers(), self.export_resource(instance), strict=True))

    def flows(self, instance: Any) -> Iterable[Bus | Subscription]:
        """The flows that a change of this object could break."""
        return ()

    def before_import_row(self, row: dict[str, Any], **kwargs: Any) -> None:
        self.before: dict[str, Any] = {}
        self.notes: list[str] = []
        # Cells are validated first: the library treats a ValueError in a row lookup or a many-to-many as an internal
        # error.
        errors = {}
        for name, field in self.fields.items():
            try:
                if name in row:
                    field.clean(row)
            except ValueError as error:
                errors[name] = str(error)
        if errors:
            raise ValidationError(errors)

    def after_init_instance(self, instance: Model, new: bool, row: dict[str, Any], **kwargs: Any) -> None:
        self.before = self.values(instance)

    def validate_instance(self, instance: Any, *args: Any, **kwargs: Any) -> None:
        with tolerating() as faults:
            self.check(instance, *args, **kwargs)
        self.notes += map(tolerated, faults)

    def check(self, instance: Any, *args: Any, **kwargs: Any) -> None:
        super().validate_instance(instance, *args, **kwargs)

    def skip_row(self, instance: Model, *args: Any, **kwargs: Any) -> bool:
        return instance.pk is not None and super().skip_row(instance, *args, **kwargs)


class ClusterResource(ConfigurationResource):
    class Meta:
        model = Cluster
        fields = _exported_fields(Cluster)

    def validate_instance(self, instance: Cluster, *args: Any, **kwargs: Any) -> None:
        # A file cannot supply the secret again, so it is dropped rather than sent to the new address.
        for name in instance.stale_secrets():
            setattr(instance, name, Secret())
            text = _("The address or the security changes, so the stored %(secret)s is dropped.")
            self.notes.append(text % {"secret": getattr(Cluster, name).field.verbose_name})
        super().validate_instance(instance, *args, **kwargs)

    def after_import_row(self, row: dict[str, Any], row_result: Any, **kwargs: Any) -> None:
        if problem := row_result.instance.secret_problem():
            self.notes.append(problem)


class HandlerResource(ConfigurationResource):
    class Meta:
        model = Handler
        fields = _exported_fields(Handler)

    def flows(self, instance: Handler) -> Iterable[Bus | Subscription]:
        return [*instance.buses.all(), *instance.subscriptions.all()]


class BusResource(ConfigurationResource):
    class Meta:
        model = Bus
        fields = _exported_fields(Bus, "name", "cluster", "topic", "handler")

    def flows(self, instance: Bus) -> Iterable[Bus]:
        return Bus.objects.filter(pk=instance.pk)

    def before_import_row(self, row: dict[str, Any], **kwargs: Any) -> None:
        # Consumers would get another format, so an empty cell keeps the present one.
        for name in ("sends", "subject_strategy"):
            if is_empty(row.get(name)):
                row.pop(name, None)
        super().before_import_row(row, **kwargs)


class SourceResource(ConfigurationResource):
    class Meta:
        model = Source
        fields = _exported_fields(Source)
        import_id_fields = ("bus", "model")

    def get_queryset(self) -> Any:
        return Source.objects.select_related("bus").order_by("bus__name", "order", "pk")

    def flows(self, instance: Source) -> Iterable[Bus]:
        return Bus.objects.filter(pk=instance.bus_id)

    def before_import_row(self, row: dict[str, Any], **kwargs: Any) -> None:
        super().before_import_row(row, **kwargs)
        # "shop.product" must find the stored "shop.Product". Validation explains an unknown model.
        with suppress(LookupError, ValueError):
            row["model"] = apps.get_model(self.fields["model"].clean(row))._meta.label

    def check(self, instance: Source, *args: Any, **kwargs: Any) -> None:
        # Whether a bus's sources suit it is checked once all rows are in.
        instance.full_clean(exclude=["bus"])

    def save_instance(self, instance: Source, is_create: bool, row: dict[str, Any], **kwargs: Any) -> None:
        # A preview bypasses the signals, because installing a trigger locks the host's table even if it is rolled back.
        if not kwargs["dry_run"]:
            super().save_instance(instance, is_create, row, **kwargs)
        elif is_create:
            Source.objects.bulk_create([instance])
        else:
            Source.objects.bulk_update([instance], list(self.fields))


class SubscriptionResource(ConfigurationResource):
    class Meta:
        model = Subscription
        fields = _exported_fields(Subscription, "name", "cluster", "topic", "handler")

    def flows(self, instance: Subscription) -> Iterable[Subscription]:
        return Subscription.objects.filter(pk=instance.pk)

    def dehydrate_group_id(self, instance: Subscription) -> str:
        # Two environments in one group would each get half of the messages.
        return "" if instance.group_id.startswith(GROUP_PREFIX) else instance.group_id

    def before_import_row(self, row: dict[str, Any], **kwargs: Any) -> None:
        # A new group would read the topic again, so an empty cell keeps the present one.
        if is_empty(row.get("group_id")):
            row.pop("group_id", None)
        super().before_import_row(row, **kwargs)


#: In the order of import: each model comes after the models that it refers to.
RESOURCES: dict[type[Model], type[ConfigurationResource]] = {
    Cluster: ClusterResource,
    Handler: HandlerResource,
    Bus: BusResource,
    Source: SourceResource,
    Subscription: SubscriptionResource,
}
