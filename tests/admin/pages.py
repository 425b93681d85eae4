"""Addresses, form data and visible text of the admin's pages."""

import html
from urllib.parse import urlencode

from django.contrib.admin.models import LogEntry
from django.urls import reverse
from django.utils.html import strip_tags


def url(model, view="changelist"):
    """Of a model's page, or of an object's."""
    args = [] if isinstance(model, type) else [model.pk]
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args)


def text(response):
    assert response.status_code == 200
    return " ".join(html.unescape(strip_tags(response.content.decode())).split())


def press(client, obj, button, **data):
    return text(client.post(url(obj, button), data, follow=True))


def act(client, action, *rows, **data):
    """Choose the action, and confirm it if asked to."""
    response = choose(client, action, *rows, **data)
    return text(confirm(client, response) if "fields" in response.context else response)


def choose(client, action, *rows, query="", **data):
    data |= {"action": action, "index": 0, "_selected_action": [row.pk for row in rows]}
    return client.post(url(type(rows[0])) + query, data, follow=True)


def confirm(client, question):
    form = urlencode(question.context["fields"])
    return client.post(question.wsgi_request.get_full_path(), form, "application/x-www-form-urlencoded", follow=True)


def history():
    return [entry.get_change_message() for entry in LogEntry.objects.order_by("pk")]


def bus_form(cluster, *sources, **fields):
    """What a browser posts. Sources that have an `id` are stored ones, and come first."""
    data = {
        "name": "groups",
        "cluster": cluster.pk,
        "topic": "groups",
        "enabled": "on",
        "key_serde": "string",
        "value_serde": "json",
        "on_error": "stop",
        "max_attempts": 5,
        "retry_delay": 10,
        "retry_factor": 4,
        "failure_streak": 50,
        "threads": 1,
        "helpers": 0,
        "timeout": 30,
        "time_limit": 50,
        "max_age": 10,
        "batch_interval": 0,
        "idle_timeout": 300,
        "sources-TOTAL_FORMS": len(sources),
        "sources-INITIAL_FORMS": sum("id" in source for source in sources),
    }
    for index, source in enumerate(sources):
        source = {"order": 1, "batch_size": 250} | source  # noqa: PLW2901
        data |= {f"sources-{index}-{name}": value for name, value in source.items()}
    return data | fields
