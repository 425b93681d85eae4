"""Groups our entries in the sidebar and the indexes by the user's job."""

from collections.abc import Iterator
from functools import wraps
from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from exchange import models

_SECTIONS: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "overview": (_("Kafka exchange"), (models.Overview, models.Trace, models.Verification)),
    "outgoing": (
        _("Kafka: outgoing"),
        (
            models.Bus,
            models.Source,
            models.Registration,
            models.LoggedChange,
            models.Event,
            models.ExportRun,
            models.OutgoingMessage,
            models.MessageHash,
        ),
    ),
    "incoming": (_("Kafka: incoming"), (models.Subscription, models.IncomingMessage)),
    "setup": (_("Kafka: set-up"), (models.Cluster, models.Handler, models.Retention, models.Installation)),
}


def group_entries(site: AdminSite) -> None:
    """Wraps the site's own `get_app_list`, so that a host keeps its site, its order of apps and its templates."""
    listed = site.get_app_list
    if hasattr(listed, "has_exchange_sections"):
        return

    @wraps(listed)
    def get_app_list(request: HttpRequest, *args: Any, **kwargs: Any) -> list[Any]:
        return [part for app in listed(request, *args, **kwargs) for part in _split(app, request.path)]

    get_app_list.has_exchange_sections = True  # type: ignore[attr-defined]
    site.get_app_list = get_app_list  # type: ignore[method-assign]


def _split(app: dict[str, Any], path: str) -> Iterator[dict[str, Any]]:
    entries = {entry.get("model"): entry for entry in app["models"]} if app.get("app_label") == "exchange" else {}
    known = {model for _name, members in _SECTIONS.values() for model in members}
    # Another app stays as it is, and so does ours if the host has added entries to it.
    if not entries or not entries.keys() <= known:
        yield app
        return
    for slug, (name, members) in _SECTIONS.items():
        if shown := [entries[model] for model in members if model in entries]:
            # Django highlights each group whose URL is part of the page's URL, so the other groups get a #fragment.
            is_current = any(entry["admin_url"] and path.startswith(entry["admin_url"]) for entry in shown)
            yield app | {"name": name, "models": shown, "app_url": app["app_url"] + ("" if is_current else f"#{slug}")}
