"""A subscription's consumer. It reads its group's offsets and, once it has joined the group, the messages."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from django.utils.translation import gettext_noop

from exchange.db import connections
from exchange.errors import KafkaUnavailable
from exchange.kafka.builtin import is_builtin
from exchange.kafka.config import client_config
from exchange.kafka.oauth import explained
from exchange.models import Subscription
from exchange.models.client_options import uses_consumer_protocol, without_conflicts

_POLL = 0.02
_IDLE_POLL = 0.5
_BATCH_BYTES = 16 * 2**20
# The client limits a fetch only by count, so the bytes are added up after every this many messages.
_TAKEN_TOGETHER = 32
# The client decompresses a whole answer at once, which can make it thousands of times larger. A broker always sends
# at least one of the producer's batches, whatever its size. message.max.bytes limits only what is produced, but the
# client refuses one above fetch.max.bytes.
_SMALL_FETCHES = dict.fromkeys(("fetch.max.bytes", "message.max.bytes"), 16 * 2**10)
# Under group.protocol=consumer the brokers set the session's time-out. This is their default, and two heartbeats.
_BROKERS_SESSION = 55
_REGROUPING = 5
# The topic id that brokers before 2.8 give, which have no such ids.
_NO_TOPIC_ID = "A" * 22
# The group has given the partitions to another member, which reads them from the last commit.
_REBALANCED = {
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.STALE_MEMBER_EPOCH,
    KafkaError.FENCED_MEMBER_EPOCH,
    KafkaError._ASSIGNMENT_LOST,
    KafkaError._MAX_POLL_EXCEEDED,
}


class Partition(NamedTuple):
    topic: str
    number: int


class Received(NamedTuple):
    topic: str
    partition: int
    offset: int
    #: Milliseconds since the epoch, or -1.
    timestamp: int
    key: bytes | None
    value: bytes | None
    #: None where a name is not UTF-8: the client cannot hand such headers over.
    headers: list[tuple[str, bytes | None]] | None


Offsets = dict[Partition, int]


class GroupConsumer:
    """A consumer in the subscription's group. It commits only when told to. Its methods raise KafkaUnavailable."""

    def __init__(self, subscription: Subscription) -> None:
        assert subscription.cluster
        self.subscription = subscription
        self._last_error = ""
        self._topic_ids: dict[str, str] = {}
        self._uncommitted: Offsets = {}
        given = self._given = client_config(subscription.cluster, subscription.kafka_options)
        config: dict[str, Any] = {
            # A killed member's partitions pass to the others after this time.
            "session.timeout.ms": 7000,
            "heartbeat.interval.ms": 1000,
            # How soon `prefix*` finds a new topic.
            "topic.metadata.refresh.interval.ms": 10_000,
            # By default a full local queue stops fetching for a whole second.
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 16_384,
            # An idle fetch holds up every other request on its connection for this long.
            "fetch.wait.max.ms": 200,
            **given,
            **({} if given.keys() & {"max.partition.fetch.bytes", "fetch.max.bytes"} else _SMALL_FETCHES),
            "group.id": subscription.group_id,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            # Whatever `start` says: a new partition, or a topic that was made again, must be read whole.
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            # A partition may end in a transaction's marker, which is never handed over.
            "enable.partition.eof": True,
            "error_cb": self._note,
        }
        is_new = uses_consumer_protocol(config)
        self._is_incremental = is_new or "cooperative" in config.get("partition.assignment.strategy", "")
        with self._failing():
            self._client = Consumer(without_conflicts(config))
        #: The time for a killed member to be dropped, and for the group to form again.
        self.takeover_seconds = _REGROUPING + (
            _BROKERS_SESSION if is_new else int(config["session.timeout.ms"]) // 1000
        )

    def close(self) -> None:
        # AdminClient has no close(). Left to the garbage collector, it would go on asking for OAuth tokens.
        vars(self).pop("_admin", None)
        with suppress(KafkaException):
            self._client.close()

    def partitions(self, *, missing_ok: bool = False) -> list[Partition]:
        pattern = self.subscription.topic
        prefix = pattern.removesuffix("*")
        with self._failing():
            topics = self._client.list_topics(pattern if prefix == pattern else None, self.subscription.timeout).topics
        if prefix == pattern and (error := topics[pattern].error):
            if missing_ok and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return []
            raise KafkaUnavailable(
                gettext_noop(
                    'The topic "%(pattern)s" is not available on the cluster "%(cluster)s": %(error)s. Create '
                    "it, or correct the subscription's topic."
                )
                % {"pattern": pattern, "cluster": self.subscription.cluster, "error": error.str()}
            )
        return sorted(Partition(n, p) for n, topic in topics.items() if n.startswith(prefix) for p in topic.partitions)

    def beginnings(self, partitions: list[Partition]) -> Offsets:
        return self.offsets_at(partitions, OFFSET_BEGINNING)

    def ends(self, partitions: list[Partition]) -> Offsets:
        return self.offsets_at(partitions, OFFSET_END)

    def offsets_at(self, partitions: list[Partition], milliseconds: int) -> Offsets:
        """The first offset at or after that time, for the partitions that have one."""
        return self._ask(self._client.offsets_for_times, [TopicPartition(*p, milliseconds) for p in partitions])

    def committed(self, partitions: list[Partition]) -> Offsets:
        return self._ask(self._client.committed, [TopicPartition(*p) for p in partitions])

    def join(self, starts: Callable[[list[Partition]], Mapping[Partition, int]]) -> None:
        """Join the group. At each assignment, `starts` gives the offsets that override the group's committed ones."""

        def assign(client: Consumer, assigned: list[TopicPartition]) -> None:
            offsets = starts([Partition(one.topic, one.partition) for one in assigned])
            for one in assigned:
                one.offset = offsets.get(Partition(one.topic, one.partition), one.offset)
            (client.incremental_assign if self._is_incremental else client.assign)(assigned)

        self.recreated({partition.topic for partition in self.partitions()})
        topic = self.subscription.topic
        pattern = "^" + topic[:-1].replace(".", "[.]") + ".*" if topic.endswith("*") else topic
        with self._failing():
            self._client.subscribe([pattern], on_assign=assign)

    def fetch(self, limit: int) -> tuple[list[Received], Offsets]:
        """Some messages, and the offsets to commit once they are stored. Waits half a second at most."""
        received: list[Received] = []
        reached, size = {}, 0
        for messages in self._consume(limit):
            for message in messages:
                if (error := message.error()) is None:
                    received.append(one := _received(message))
                    reached[one.topic, one.partition] = one.offset + 1
                    size += _size(one)
                elif error.code() == KafkaError._PARTITION_EOF:
                    reached[message.topic(), message.partition()] = message.offset()
                elif not self._is_harmless(error):
                    raise self._unavailable(error.str())
            if size >= _BATCH_BYTES:
                break
        return received, self._still_to_commit() | {Partition(*where): offset for where, offset in reached.items()}

    def recreated(self, topics: Iterable[str] | None = None) -> set[str]:
        """Which of these topics, or of all seen so far, have been deleted and made again since they were first seen.

        The client would go on at its old offset in the new topic, and miss whatever lies before.
        """
        names = list(self._topic_ids if topics is None else topics)
        if not names or not self._describes_topics:
            return set()
        with self._failing():
            answers = self._admin.describe_topics(TopicCollection(names), request_timeout=self.subscription.timeout)
            ids = {name: str(answer.result().topic_id) for name, answer in answers.items()}
        return {name for name, topic_id in ids.items() if self._topic_ids.setdefault(name, topic_id) != topic_id}

    def topic_ids(self, topics: set[str]) -> dict[str, str]:
        """Each topic's id as it was first seen. Empty if the cluster has no topic ids."""
        self.recreated(topics - self._topic_ids.keys())
        return {
            name: topic_id for name, topic_id in self._topic_ids.items() if name in topics and topic_id != _NO_TOPIC_ID
        }

    def commit(self, offsets: Offsets) -> bool:
        """Commit the offsets. Returns False if a rebalance prevented it."""
        with self._failing():
            try:
                self._client.commit(offsets=[TopicPartition(*p, o) for p, o in offsets.items()], asynchronous=False)
            except KafkaException as error:
                if error.args[0].code() not in _REBALANCED:
                    raise
                self._uncommitted = offsets
                return False
        return True

    def _still_to_commit(self) -> Offsets:
        """The offsets whose commit a rebalance prevented, for the partitions that this member has kept.

        The member reads on from where it was, so nothing else would commit them.
        """
        offsets, self._uncommitted = self._uncommitted, {}
        if not (offsets and self._is_incremental):
            return {}
        with self._failing():
            kept = {Partition(one.topic, one.partition) for one in self._client.assignment()}
        return {partition: offset for partition, offset in offsets.items() if partition in kept}

    @cached_property
    def _describes_topics(self) -> bool:
        with self._failing():
            return not is_builtin(self._client.list_topics(timeout=self.subscription.timeout))

    @cached_property
    def _admin(self) -> AdminClient:
        assert self.subscription.cluster
        return AdminClient(client_config(self.subscription.cluster))

    def _consume(self, limit: int) -> Iterator[list[Any]]:
        """Yield up to `limit` messages in chunks: wait long for the first message, then only briefly for more."""
        count, wait, patience = 1, _IDLE_POLL, _POLL
        while count:
            started = monotonic()
            with self._failing():
                messages = self._client.consume(count, wait)
            if wait != _IDLE_POLL:
                patience -= monotonic() - started
            yield messages
            if len(messages) < count:
                return
            limit -= count
            count, wait = min(limit, _TAKEN_TOGETHER), max(patience, 0)

    def _is_harmless(self, error: KafkaError) -> bool:
        no_match_yet = error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART and self.subscription.topic.endswith("*")
        return no_match_yet or error.code() in _REBALANCED

    def _ask(self, request: Callable[..., list[TopicPartition]], partitions: list[TopicPartition]) -> Offsets:
        with self._failing():
            answers = request(partitions, timeout=self.subscription.timeout) if partitions else []
        if error := next((answer.error for answer in answers if answer.error), None):
            raise self._unavailable(error.str())
        return {Partition(a.topic, a.partition): a.offset for a in answers if a.offset >= 0}

    @contextmanager
    def _failing(self) -> Iterator[None]:
        connections.release()  # Kafka may keep us waiting.
        try:
            yield
        except KafkaException as error:
            if hasattr(self, "_client"):
                with suppress(KafkaException):
                    self._client.poll(0)  # Brings the connection's own error, which names the cause.
            raise self._unavailable(error.args[0].str()) from error

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = explained(error, self._given)

    def _unavailable(self, cause: str) -> KafkaUnavailable:
        detail = f" ({self._last_error})" if self._last_error else ""
        return KafkaUnavailable(
            gettext_noop(
                'Cannot read "%(topic)s" from the cluster "%(cluster)s": %(cause)s. Nothing is lost: check '
                "the brokers and the address."
            )
            % {"topic": self.subscription.topic, "cluster": self.subscription.cluster, "cause": f"{cause}{detail}"}
        )


def headers_of(message: Any) -> list[tuple[str, bytes | None]] | None:
    try:
        # For a name that is not UTF-8, the client sets an exception but still returns. A plain call, once the
        # interpreter has specialised it, skips the check for that, and the exception would surface somewhere else.
        return operator.call(message.headers) or []
    except SystemError:
        return None


def _size(message: Received) -> int:
    size = len(message.key or b"") + len(message.value or b"")
    for _name, data in message.headers or ():
        size += len(data or b"")
    return size


def _received(message: Any) -> Received:
    return Received(
        message.topic(),
        message.partition(),
        message.offset(),
        message.timestamp()[1],
        message.key(),
        message.value(),
        headers_of(message),
    )
