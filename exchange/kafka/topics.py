"""A cluster's topics. Everything here blocks for seconds at most, and raises KafkaUnavailable with the cause."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType, TopicMetadata
from confluent_kafka.cimpl import NewTopic
from django.utils.translation import gettext as _

from exchange.errors import KafkaUnavailable
from exchange.kafka.builtin import is_builtin
from exchange.kafka.config import client_config
from exchange.kafka.probe import TIMEOUT, cluster_metadata
from exchange.models import Cluster

_POLICY = "cleanup.policy"
_BROKERS_DEFAULT = -1


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    replicas: int


def topic_names(cluster: Cluster, timeout: float = TIMEOUT) -> set[str]:
    """The topics that the cluster's user may see, without Kafka's internal ones."""
    return {topic.name for topic in list_topics(cluster, timeout)}


def list_topics(cluster: Cluster, timeout: float = TIMEOUT) -> list[Topic]:
    found = cluster_metadata(cluster, time.monotonic() + timeout).topics
    return [_topic(name, found[name]) for name in sorted(found) if not name.startswith("__")]


def cleanup_policies(cluster: Cluster, names: Iterable[str]) -> dict[str, str]:
    """Each topic's cleanup.policy, such as "compact". A topic whose settings cannot be read is left out."""
    return _setting(cluster, names, _POLICY)


def size_limits(cluster: Cluster, names: Iterable[str]) -> list[int]:
    """The largest batch that each topic takes, in bytes, as far as the broker tells."""
    return [int(limit) for limit in _setting(cluster, names, "max.message.bytes").values()]


def create_topic(
    cluster: Cluster, name: str, *, compacted: bool, partitions: int | None = None, replicas: int | None = None
) -> bool:
    """Create a topic. Without `partitions` or `replicas`, the brokers' defaults apply.

    Returns False on the built-in broker, which ignores these settings.
    """
    # Asked first because it names the cause of a failed connection, where the request below only times out.
    if name in topic_names(cluster):
        raise KafkaUnavailable(_('The topic "%(name)s" exists already.') % {"name": name})
    if _is_builtin(cluster):
        with Producer(client_config(cluster)) as producer:
            producer.list_topics(name, TIMEOUT)
        return False
    topic = NewTopic(
        name,
        partitions or _BROKERS_DEFAULT,
        replicas or _BROKERS_DEFAULT,
        config={_POLICY: "compact" if compacted else "delete"},
    )
    admin = AdminClient(client_config(cluster))
    answers = admin.create_topics([topic], operation_timeout=TIMEOUT, request_timeout=2 * TIMEOUT)
    if failure := answers[name].exception():
        error = failure.args[0]
        if error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED):
            text = _('The cluster\'s user may not create "%(name)s". Ask whoever runs Kafka. (%(detail)s)')
        else:
            text = _('Kafka did not create "%(name)s": %(detail)s')
        raise KafkaUnavailable(text % {"name": name, "detail": error.str()})
    return True


def _is_builtin(cluster: Cluster) -> bool:
    return is_builtin(cluster_metadata(cluster, time.monotonic() + TIMEOUT))


def _setting(cluster: Cluster, names: Iterable[str], setting: str) -> dict[str, str]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    if not resources or _is_builtin(cluster):
        return {}
    admin = AdminClient(client_config(cluster))
    return {
        resource.name: answer.result()[setting].value
        for resource, answer in admin.describe_configs(resources, request_timeout=TIMEOUT).items()
        if not answer.exception() and setting in answer.result()
    }


def _topic(name: str, metadata: TopicMetadata) -> Topic:
    partitions = metadata.partitions.values()
    return Topic(name, len(partitions), min((len(partition.replicas) for partition in partitions), default=0))
