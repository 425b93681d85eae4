from django.contrib import admin
from django.contrib.auth.models import Group
from django.test import RequestFactory

from exchange.admin import register_on
from exchange.models import Subscription
from tests.admin.pages import text, url

NAMES = ["Kafka exchange", "Kafka: outgoing", "Kafka: incoming", "Kafka: set-up"]


def groups(apps):
    return {str(app["name"]): [str(m["name"]) for m in app["models"]] for app in apps if app["app_label"] == "exchange"}


def test_the_indexes_and_the_sidebar_group_every_entry(admin_client):
    for page, key in (("/admin/", "app_list"), ("/admin/exchange/", "app_list"), (url(Group), "available_apps")):
        found = groups(admin_client.get(page).context[key])
        assert list(found) == NAMES
        assert found["Kafka exchange"][:2] == ["Overview", "Trace"]
    assert text(admin_client.get("/admin/exchange/")).count("Kafka: outgoing") == 1  # Not in the breadcrumbs.


def test_only_the_page_s_own_section_is_highlighted(admin_client):
    assert admin_client.get(url(Subscription)).content.count(b"current-app") == 1


def test_a_section_without_permitted_entries_is_hidden(staff):
    apps = staff("view_cluster", view=False).get("/admin/").context["app_list"]
    assert groups(apps) == {"Kafka: set-up": ["Clusters"]}


def test_a_custom_site_keeps_its_own_order_and_other_sites_are_untouched(admin_user):
    class Site(admin.AdminSite):
        def get_app_list(self, request, app_label=None):
            return super().get_app_list(request, app_label)[::-1]

    site, request = Site(), RequestFactory().get("/")
    request.user = admin_user
    site.register(Group)
    register_on(site)
    register_on(site)

    assert [str(app["name"]) for app in site.get_app_list(request)] == [*NAMES, "Authentication and Authorization"]
    assert "get_app_list" not in vars(Site())
