"""Which models a bus may watch."""

from fnmatch import fnmatchcase

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.conf import options


def watchable_models() -> list[type[Model]]:
    return sorted((model for model in apps.get_models() if not refusal(model)), key=lambda m: m._meta.label)


def watchable_model(label: str) -> type[Model]:
    try:
        model = apps.get_model(label)
    except (LookupError, ValueError):
        message = _('There is no model "%(label)s". Write it as app.Model.') % {"label": label}
        raise ValidationError({"model": message}) from None
    if reason := refusal(model):
        raise ValidationError({"model": reason})
    return model


def refusal(model: type[Model]) -> str:
    """Why the model's rows may not be exported, or nothing."""
    names = {"model": model._meta.label, "database": router.db_for_write(model)}
    # By table, so that neither a proxy nor an unmanaged twin gets round the rule.
    private = {own._meta.db_table for own in apps.get_app_config("exchange").get_models(include_auto_created=True)}
    if model._meta.db_table in private:
        return _("%(model)s is one of kafkabus's own tables: exporting it would never end.") % names
    if model._meta.db_table == "django_session" or _is_session(model):
        return _("%(model)s holds login sessions: whoever read them could act as your users.") % names
    if not any(fnmatchcase(model._meta.label_lower, allowed.lower()) for allowed in options().ALLOWED_MODELS):
        return _('%(model)s is not in the setting EXCHANGE["ALLOWED_MODELS"].') % names
    if names["database"] != DEFAULT_DB_ALIAS:
        return (
            _(
                '%(model)s is routed to the database "%(database)s". A change and its registration must '
                "commit together, so only models of the default database can be watched."
            )
            % names
        )
    return ""


def _is_session(model: type[Model]) -> bool:
    return any(base.__module__ == "django.contrib.sessions.base_session" for base in model.__mro__)
