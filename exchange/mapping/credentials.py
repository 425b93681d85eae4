"""Which of the host's tables decide who may log in, what they may do, and what code runs."""

from functools import cache

from django.apps import apps
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import Permission, PermissionsMixin
from django.db.models import Model

from exchange.mapping.fields import AnyField

# By app label. Whoever reads one of their rows may be able to log in with it.
_HOLD_TOKENS = {"authtoken", "django_q", "knox", "mfa", "oauth2_provider", "otp_static", "otp_totp", "socialaccount"}
_GRANT_RIGHTS = {"account", "admin", "auth", "contenttypes", "django_celery_beat", "guardian", *_HOLD_TOKENS}


def grants_rights(model: type[Model]) -> bool:
    """Whether a write to it can. By table, so that neither a proxy nor an unmanaged twin gets round the rule."""
    return any(part._meta.db_table in _tables() for part in (model, *model._meta.get_parent_list()))


def is_credential(field: AnyField) -> bool:
    app = _tables().get(field.model._meta.db_table)
    return app is not None and (field.column == "password" or app in _HOLD_TOKENS)


@cache
def _tables() -> dict[str, str]:
    """With their apps' labels."""
    models = [model for model in apps.get_models() if _is_about_rights(model)]
    # A user's groups and permissions are among these.
    models += [link.remote_field.through for model in models for link in model._meta.many_to_many]  # type: ignore[misc]
    return {model._meta.db_table: model._meta.app_label for model in models if not model._meta.proxy}


def _is_about_rights(model: type[Model]) -> bool:
    return (
        model._meta.app_label in _GRANT_RIGHTS
        or issubclass(model, AbstractBaseUser | PermissionsMixin)
        or any(field.related_model is Permission for field in (*model._meta.fields, *model._meta.many_to_many))
    )
