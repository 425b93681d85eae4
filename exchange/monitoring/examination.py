"""The slow checks, which ask Kafka or the database's catalogue. Their results are stored for pages to read."""

from collections import defaultdict
from contextlib import suppress

from django.utils import timezone
from django.utils.translation import gettext as _

from exchange.capture import triggers
from exchange.conf import options
from exchange.errors import ExchangeError, summary
from exchange.flows import copy_guard
from exchange.flows.holds import export_hold
from exchange.handlers import overrides
from exchange.incoming.lag import measure_lag
from exchange.kafka.probe import probe
from exchange.kafka.registry_client import probe_registry
from exchange.kafka.topics import topic_names
from exchange.mapping.topics import default_suffix
from exchange.models import Bus, Cluster, LoggedChange, Subscription
from exchange.monitoring.backlog import capped_count
from exchange.monitoring.check import Check


def examine() -> None:
    """Blocks for some seconds on each cluster that does not answer."""
    buses = list(Bus.objects.filter(enabled=True).select_related("cluster", "handler"))
    for bus in buses:
        examine_triggers(bus)
    for bus in Bus.objects.filter(sends=Bus.Sends.CHANGES):
        started = timezone.now()
        Check("log_size", bus, _excess(bus)).store(started)
    if copy_guard.mismatch():
        return
    users: dict[Cluster, list[Bus | Subscription]] = defaultdict(list)
    flows: list[Bus | Subscription] = [*buses, *Subscription.objects.filter(enabled=True).select_related("cluster")]
    for flow in flows:
        if flow.cluster and not flow.cluster.paused:
            users[flow.cluster].append(flow)
    for cluster, its_flows in users.items():
        _examine_cluster(cluster, its_flows)
        if any(flow.needs_registry for flow in its_flows):
            _examine_registry(cluster)


def examine_triggers(bus: Bus) -> None:
    started = timezone.now()
    Check("triggers", bus, " ".join(trigger_problems(bus))).store(started)


def trigger_problems(bus: Bus) -> list[str]:
    """Each problem once, though several sources may watch the same table."""
    return list(dict.fromkeys(problem.text for problem in triggers.problems(bus)))


def _excess(bus: Bus) -> str:
    limit = options().CHANGE_LOG_LIMIT
    changes = LoggedChange.objects.filter(source__in=list(bus.sources.values_list("pk", flat=True)))
    if capped_count(changes, limit) <= limit:
        return ""
    text = _("More than %(limit)d changes wait, and none of them can be merged.") % {"limit": limit}
    return f"{text} {export_hold(bus)}".strip()


def _examine_cluster(cluster: Cluster, flows: list[Bus | Subscription]) -> None:
    started = timezone.now()
    try:
        probe(cluster)
        topics = topic_names(cluster)
    except ExchangeError as error:
        Check("cluster", cluster, summary(error)).store(started)
        return
    Check("cluster", cluster, "").store(started)
    for flow in flows:
        missing = ", ".join(_missing_topics(flow, topics))
        Check("topic", flow, missing and _("Missing topics: %(topics)s.") % {"topics": missing}).store(started)
        if isinstance(flow, Subscription) and not missing:
            # On an error the previous lag stays, with its time. The receiving check reports the cause.
            with suppress(ExchangeError):
                measure_lag(flow)


def _examine_registry(cluster: Cluster) -> None:
    started, problem = timezone.now(), ""
    try:
        probe_registry(cluster)
    except ExchangeError as error:
        problem = summary(error)
    Check("registry", cluster, problem).store(started)


def _missing_topics(flow: Bus | Subscription, topics: set[str]) -> list[str]:
    prefix = flow.topic.removesuffix("*")
    if prefix == flow.topic:
        return [] if flow.topic in topics else [flow.topic]
    if isinstance(flow, Subscription):
        return [] if any(topic.startswith(prefix) for topic in topics) else [flow.topic]
    # A handler's own suffixes cannot be known ahead. A missing handler is reported by the setup check.
    with suppress(ExchangeError):
        if not overrides(flow.handler_class(), "topic_suffix"):
            return sorted({prefix + default_suffix(source.model) for source in flow.sources.all()} - topics)
    return []
