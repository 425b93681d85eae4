"""The Django app's configuration."""

from importlib import import_module

from django.apps import AppConfig, apps
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

# Modules that register handlers, checks and receivers on import. The receiver that applies the configuration file comes
# last, so that it runs after the others.
_WIRING = (
    "incoming.export_requests",
    "kafka.msk",
    "capture.trace_context",
    "checks",
    "receivers",
    "verify.receivers",
    "monitoring.receivers",
    "transfer.receivers",
)


class ExchangeConfig(AppConfig):
    name = "exchange"
    verbose_name = _("Kafka exchange")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        if not apps.is_installed("django_q"):
            raise ImproperlyConfigured('"exchange" runs its schedules on django-q2: add "django_q" to INSTALLED_APPS.')
        from exchange.db import routing

        for module in _WIRING:
            import_module(f"exchange.{module}")
        routing.pin_to_primary(self.get_models())
        autodiscover_modules("exchange_handlers")
