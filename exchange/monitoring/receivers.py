"""Makes the ready groups after `migrate`, and removes them with the app's tables."""

from typing import Any

from django.apps import AppConfig
from django.apps import apps as installed_apps
from django.contrib.auth.management import create_permissions
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Q
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from exchange.capture.history import Plan
from exchange.capture.migrating import uninstalls

_VIEWING = Q(codename__startswith="view_")
_OPERATING = Q(codename__in=("export_bus", "import_subscription", "pause_flows", "delete_messagehash"))
# Only this app's permissions: whoever may edit one of django-q2's schedules may run any function.
# The names have a prefix, or the members of a host's own "administrator" would gain all this.
GROUPS = {
    "Exchange viewer": _VIEWING & ~Q(codename="view_bodies"),
    "Exchange operator": _VIEWING | _OPERATING,
    "Exchange administrator": Q(),
}


@receiver(post_migrate)
def make_groups(sender: AppConfig, using: str, apps: Any = installed_apps, **_: Any) -> None:
    """Adds what a group lacks, and leaves what the host has added."""
    if sender.label != "exchange" or using != DEFAULT_DB_ALIAS:
        return
    try:
        apps.get_model("exchange", "Overview")
        group, permission = apps.get_model("auth", "Group"), apps.get_model("auth", "Permission")
    except LookupError:  # Not migrated so far.
        return
    if not router.allow_migrate_model(using, group):
        return
    # Django's own receiver comes later if "exchange" precedes "django.contrib.auth".
    create_permissions(sender, verbosity=0, using=using, apps=apps)
    ours = permission.objects.using(using).filter(content_type__app_label="exchange")
    for name, wanted in GROUPS.items():
        group.objects.using(using).get_or_create(name=name)[0].permissions.add(*ours.filter(wanted))


@receiver(post_migrate)
def remove_groups(sender: AppConfig, using: str, plan: Plan = (), apps: Any = installed_apps, **_: Any) -> None:
    """A group to which the host has given permissions of its own stays."""
    if sender.label != "exchange" or using != DEFAULT_DB_ALIAS or not uninstalls(plan):
        return
    try:
        group = apps.get_model("auth", "Group")
    except LookupError:
        return
    if router.allow_migrate_model(using, group):
        for ready in group.objects.using(using).filter(name__in=GROUPS):
            if not ready.permissions.exclude(content_type__app_label="exchange").exists():
                ready.delete()
