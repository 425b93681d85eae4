"""What the form of a new bus offers to do once it is saved: create its topics, and send the existing rows."""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _

from exchange.admin.setup.cluster_topics import CREATE_TOPIC, BusTopic, bus_topics
from exchange.admin.shared.base import ExchangeAdmin
from exchange.errors import ExchangeError
from exchange.flows import copy_guard
from exchange.kafka import topics
from exchange.models import Bus
from exchange.outgoing.backfill import start_backfill
from exchange.outgoing.requests import request_run


class FirstExport(ExchangeAdmin):
    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if not change:
            # Only after the commit: the save may still fail, and must not hold locks on the host's tables while Kafka
            # answers.
            transaction.on_commit(lambda: self._start(request, form.instance))

    def sends_existing_rows(self, request: HttpRequest) -> bool:
        return "_send_existing" in request.POST and self.has_run_permission(request)

    def _start(self, request: HttpRequest, bus: Bus) -> None:
        if "_create_topics" in request.POST and request.user.has_perm(CREATE_TOPIC):
            try:
                self._create_topics(request, bus)
            except ExchangeError as error:
                text = _("The bus is saved, but its topics may be missing. %(cause)s") % {"cause": error}
                link = format_html('<a href="{}">{}</a>', self.url(bus.cluster, "topics", bus.cluster_id), _("Topics"))
                self.message_user(request, format_html("{} {}", text, link), messages.WARNING)
        if self.sends_existing_rows(request) and bus.sources.exists():
            try:
                start_backfill(bus, request.user.get_username())
                self.report(request, bus, _("Started a backfill: the next runs send every existing object."))
                request_run(bus, request.user.get_username())
            except ExchangeError as error:
                self.message_user(request, str(error), messages.WARNING)

    def _create_topics(self, request: HttpRequest, bus: Bus) -> None:
        if mismatch := copy_guard.mismatch():
            raise ExchangeError(mismatch)
        if not (wanted := bus_topics(bus)):
            raise ExchangeError(_("The topics' names are known only once a message is sent."))
        existing = topics.topic_names(bus.cluster)
        for topic in wanted:
            if topic.name not in existing:
                topics.create_topic(bus.cluster, topic.name, compacted=topic.compacted)
                self.report(request, bus.cluster, _('Created the topic "%(name)s".') % {"name": topic.name})
        policies = topics.cleanup_policies(bus.cluster, existing & {topic.name for topic in wanted})
        for topic in wanted:
            if topic.name in policies and topic.compacted != ("compact" in policies[topic.name]):
                self.message_user(request, _wrong_policy(topic), messages.WARNING)


def _wrong_policy(topic: BusTopic) -> str:
    if topic.compacted:
        text = _(
            'The topic "%(name)s" exists already, and is not compacted. Kafka will delete its old messages, so a new '
            "consumer may not get every object. To keep them, set its cleanup.policy to compact."
        )
    else:
        text = _(
            'The topic "%(name)s" exists already, and is compacted. Kafka will keep only the last message of each '
            "key, and refuse messages without a key. To keep them all, set its cleanup.policy to delete."
        )
    return text % {"name": topic.name}
