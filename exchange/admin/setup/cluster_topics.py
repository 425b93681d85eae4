"""A cluster's topics: the list, and the form for a new one."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.subpage import subpage
from exchange.errors import ExchangeError, KafkaUnavailable
from exchange.formats import kinds
from exchange.handlers import overrides
from exchange.kafka import topics
from exchange.mapping.topics import default_suffix, validate_topic
from exchange.models import Bus, Cluster

CREATE_TOPIC = "exchange.create_topic"
_PER_PAGE = 100


class TopicForm(forms.Form):
    name = forms.CharField(
        label=_("Name"), validators=[validate_topic], widget=forms.TextInput({"class": "vTextField"})
    )
    partitions = forms.IntegerField(
        label=_("Partitions"),
        required=False,
        min_value=1,
        max_value=1000,
        help_text=_(
            "Empty: the brokers' default. Adding partitions later moves keys between them, which breaks the order "
            "of a key's messages."
        ),
    )
    replicas = forms.IntegerField(
        label=_("Replicas"), required=False, min_value=1, max_value=100, help_text=_("Empty: the brokers' default.")
    )
    compacted = forms.BooleanField(
        label=_("Compacted"),
        required=False,
        help_text=_(
            "Kafka keeps each key's last message for good, so a new consumer gets every object. "
            "Right for a bus's objects; wrong for events and change logs, where each message counts."
        ),
    )

    def clean_name(self) -> str:
        if self.cleaned_data["name"].endswith("*"):
            raise forms.ValidationError(_("Write one topic's whole name, without *."))
        return self.cleaned_data["name"]


@dataclass(frozen=True)
class BusTopic:
    name: str
    bus: Bus
    #: Whether the topic should be compacted: it gets keyed states, of which only the last one matters.
    compacted: bool


class ClusterTopics(ExchangeAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self._route("topics", self.topics_view),
            self._route("new_topic", self.new_topic_view),
            *super().get_urls(),
        ]

    def topics_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        cluster = self._object(request, object_id)
        try:
            context = _listing(cluster, request.GET.get("q", "").strip(), request.GET.get("p"))
        except KafkaUnavailable as error:
            context = {"failure": error}
        title = gettext('Topics of "%s"') % cluster
        return subpage(self, request, "cluster/topics.html", title, original=cluster, **context)

    def new_topic_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not request.user.has_perm(CREATE_TOPIC):
            raise PermissionDenied
        cluster = self._object(request, object_id)
        name = request.GET.get("name", "")
        wanted = _wanted_topics(cluster).get(name)
        initial = {"name": name, "compacted": wanted and wanted.compacted}
        form = TopicForm(request.POST if request.method == "POST" else None, initial=initial)
        if form.is_valid():
            try:
                has_settings = topics.create_topic(cluster, **form.cleaned_data)
            except KafkaUnavailable as error:
                form.add_error(None, str(error))
            else:
                self.report(request, cluster, gettext('Created the topic "%(name)s".') % form.cleaned_data)
                if not has_settings:
                    text = gettext("The built-in broker compacts nothing, and picks the number of partitions itself.")
                    self.message_user(request, text, messages.WARNING)
                return HttpResponseRedirect(self.url(cluster, "topics", cluster.pk))
        title = gettext('New topic on "%s"') % cluster
        return subpage(self, request, "cluster/new_topic.html", title, original=cluster, form=form)


def _listing(cluster: Cluster, search: str, number: str | None) -> dict[str, Any]:
    existing, wanted = topics.list_topics(cluster), _wanted_topics(cluster)
    found = [topic for topic in existing if search.lower() in topic.name.lower()]
    shown = Paginator(found, _PER_PAGE).get_page(number)
    policies = topics.cleanup_policies(cluster, [topic.name for topic in shown])
    return {
        "search": search,
        "page": shown,
        "rows": [(topic, policies.get(topic.name), wanted.get(topic.name)) for topic in shown],
        "missing": [wanted[name] for name in sorted(wanted.keys() - {topic.name for topic in existing})],
    }


def _wanted_topics(cluster: Cluster) -> dict[str, BusTopic]:
    buses = cluster.buses.select_related("handler").prefetch_related("sources")
    return {topic.name: topic for bus in buses for topic in bus_topics(bus)}


def bus_topics(bus: Bus) -> list[BusTopic]:
    compacted = bool(bus.sources.all()) and not kinds.is_null(bus.key_serde) and not bus.sends_changes
    return [BusTopic(name, bus, compacted) for name in dict.fromkeys(_known_topics(bus))]


def _known_topics(bus: Bus) -> list[str]:
    """The topics that can be named in advance. A handler's suffixes and events' suffixes are known only at sending."""
    if not bus.has_suffix:
        return [bus.topic]
    try:
        if overrides(bus.handler_class(), "topic_suffix"):
            return []
    except ExchangeError:
        return []
    return [bus.topic.removesuffix("*") + default_suffix(source.model) for source in bus.sources.all()]
