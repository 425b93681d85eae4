"""The ready-made groups of permissions."""

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, Permission

from exchange.monitoring.receivers import make_groups

pytestmark = pytest.mark.django_db


def granted(role):
    return set(Group.objects.get(name=f"Exchange {role}").permissions.values_list("codename", flat=True))


def test_each_role_adds_to_the_one_before():
    viewer, operator, administrator = map(granted, ("viewer", "operator", "administrator"))

    assert viewer < operator < administrator
    assert all(codename.startswith("view_") for codename in viewer)
    assert {"view_overview", "view_bus", "view_incomingmessage"} <= viewer
    assert {"view_bodies", "export_bus", "import_subscription", "pause_flows"} <= operator - viewer
    assert {"change_bus", "change_cluster", "rewind_subscription", "delete_event"} <= administrator - operator


def test_no_role_reaches_beyond_the_app():
    assert set(Permission.objects.exclude(group=None).values_list("content_type__app_label")) == {("exchange",)}


def test_migrating_again_restores_what_is_missing_and_keeps_what_was_added():
    before = granted("viewer")
    Permission.objects.filter(codename="view_bus").delete()
    Group.objects.get(name="Exchange viewer").permissions.add(Permission.objects.get(codename="view_user"))

    make_groups(apps.get_app_config("exchange"), "default")

    assert granted("viewer") == before | {"view_user"}
