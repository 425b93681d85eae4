"""Which of the host's tables decide who may log in, what they may do, and what code runs."""

from functools import cache

from django.apps import apps
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import Permission, PermissionsMixin
from django.db.models import CharField, ForeignKey, Model

from exchange.mapping.fields import AnyField, stored_as
from exchange.mapping.tables.models import bare_name, is_table

# Apps are named by label, or by module where a host may well have its own app with the same label. The rows of the apps
# in this first set may let their reader log in.
_HOLD_TOKENS = {
    *("allauth.mfa", "authtoken", "django_q", "knox", "oauth2_provider", "otp_email", "otp_hotp", "otp_static"),
    *("otp_totp", "social_django", "socialaccount", "token_blacklist"),
}
_RUN_CODE = {"background_task", "django_apscheduler", "django_celery_beat", "django_tasks_database"}
_GRANT_RIGHTS = {"admin", "allauth.account", "auth", "contenttypes", "guardian", *_RUN_CODE, *_HOLD_TOKENS}


def grants_rights(model: type[Model]) -> bool:
    """Whether a write to the model can grant rights. It goes by table, so that no proxy or unmanaged copy gets past."""
    if is_table(model) and _is_about_rights(model):
        return True
    return any(bare_name(part) in _tables() for part in _with_parents(model))


def is_password(field: AnyField) -> bool:
    return (field.name.lower() if is_table(field.model) else field.name) == "password"


def is_credential(field: AnyField) -> bool:
    """Whether the field holds a password or a token. A foreign key to a token holds that token too."""
    is_copy = (
        isinstance(field, ForeignKey) and isinstance(stored_as(field), CharField) and is_credential(field.target_field)
    )
    # The purpose of a table without a model is unknown, so any column called "password" counts.
    is_unknown = is_table(field.model) and is_password(field)
    return is_copy or is_unknown or field.column in _tables().get(bare_name(field.model), ())


def is_secret(field: AnyField) -> bool:
    return is_password(field) or is_credential(field)


@cache
def _tables() -> dict[str, set[str]]:
    """The tables that can grant rights, each with its columns that hold credentials."""
    # Parent models count too: a user's parent may hold the e-mail address for password resets.
    models = [part for model in apps.get_models() if _is_about_rights(model) for part in _with_parents(model)]
    # The many-to-many tables include a user's groups and permissions.
    models += [link.remote_field.through for model in models for link in model._meta.many_to_many]  # type: ignore[misc]
    tables: dict[str, set[str]] = {}
    for model in models:
        secret = (f for f in model._meta.concrete_fields if f.name == "password" or _is_in(model, _HOLD_TOKENS))
        tables.setdefault(bare_name(model), set()).update(str(field.column) for field in secret)
    return tables


def _is_about_rights(model: type[Model]) -> bool:
    fields = (*model._meta.fields, *model._meta.many_to_many)
    return (
        _is_in(model, _GRANT_RIGHTS)
        or issubclass(model, AbstractBaseUser | PermissionsMixin)
        or any(field.related_model is Permission for field in fields)
        # A history or an archive of users.
        or {"password", "last_login"} <= {field.name for field in fields}
    )


def _is_in(model: type[Model], names: set[str]) -> bool:
    return model._meta.app_label in names or model.__module__.partition(".models")[0] in names


def _with_parents(model: type[Model]) -> list[type[Model]]:
    return [model, *model._meta.get_parent_list()]
