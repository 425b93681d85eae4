"""A producer that several threads can share. Each thread waits only for the acknowledgements of its own records."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException
from django.utils.translation import gettext_noop

from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
from exchange.kafka.oauth import explained
from exchange.kafka.topics import size_limits
from exchange.models import Cluster

# The broker has looked at the message and will never take it.
_REFUSALS = {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError._INVALID_DIFFERENT_RECORD,
}
# A topic that the broker creates on demand shows up within this time.
_TOPIC_PATIENCE = 3.0
_POLL = 0.05
_BY_KEY = -1
#: librdkafka's default for `message.max.bytes` and `batch.size`.
DEFAULT_BYTES = 1_000_000
_RECORD_OVERHEAD = 36
_TOO_LARGE = KafkaError(KafkaError.MSG_SIZE_TOO_LARGE).str()
# With these options a failed request is fatal, and no later request is in flight. Messages have no time-out of their
# own, because a later message could then overtake one that timed out.
_ORDERED = {"enable.gapless.guarantee": True, "max.in.flight.requests.per.connection": 1, "message.timeout.ms": 0}


def partition_of(key: bytes, partitions: int) -> int:
    """The partition that a Producer writes this key to."""
    return confluent_kafka.murmur2(key, partitions)


class SharedHeaders(dict[str, Any]):
    """Headers that all records of a batch share, with `ce_id` set just before each record is produced.

    A copy for each record would cost a tenth of an export's time.
    """


@dataclass(slots=True, eq=False)
class Record:
    topic: str
    key: bytes | None
    value: bytes | None
    headers: dict[str, Any] | None = None
    #: Its `ce_id`, for the journal.
    message_id: str | None = None
    #: These three are set when Kafka acknowledges the record. `milliseconds` is filled in only if it is None.
    partition: int | None = None
    offset: int = 0
    milliseconds: int | None = None
    #: Why Kafka will never take it.
    refusal: str = ""
    #: Whether it may be in the topic, or may yet get there, though it was not acknowledged.
    unconfirmed: bool = False

    def own_headers(self) -> dict[str, Any]:
        """The record's headers as they are sent, with its own `ce_id`."""
        headers = self.headers or {}
        return headers | {"ce_id": self.message_id} if type(headers) is SharedHeaders else headers

    def size(self) -> int:
        """The record's size as librdkafka counts it against `message.max.bytes`."""
        texts = (text or b"" for header in self.own_headers().items() for text in header)
        lengths = (len(text.encode() if isinstance(text, str) else text) for text in texts)
        # Each length is written before its text, doubled, in seven bits a byte.
        headers = sum(length + length.bit_length() // 7 + 1 for length in lengths)
        return _RECORD_OVERHEAD + len(self.key or b"") + len(self.value or b"") + headers


class RecordRefused(Exception):
    """The broker refused a record of an ordered producer.

    Nothing was written after it; the producer must be replaced.
    """


class _Delivery:
    """The delivery reports of one `send` call. They can arrive in any thread that polls."""

    def __init__(self) -> None:
        self.handed_over = 0
        self.reported = 0
        self.outage = ""
        self.refused: list[Record] = []

    def report(self, record: Record, error: KafkaError | None, message: Any) -> None:
        if error is None:
            # The message itself is not kept: it holds a copy of the value and the headers.
            record.partition, record.offset = message.partition(), message.offset()
            if record.milliseconds is None:
                record.milliseconds = message.timestamp()[1]
            record.unconfirmed = False
        elif error.code() in _REFUSALS:
            record.refusal = error.str()
            record.unconfirmed = False
            self.refused.append(record)
        else:
            self.outage = error.str()
        self.reported += 1


class Producer:
    """Create it in the process that uses it: a client does not survive a fork.

    An `ordered` one never writes a record unless the earlier ones of its key are written. It serves one thread.
    """

    def __init__(
        self, cluster: Cluster, *, timeout: int, options: Mapping[str, Any] | None = None, ordered: bool = False
    ) -> None:
        self.cluster = cluster
        self.timeout = timeout
        self._ordered = ordered
        self._last_error = ""
        self._topics: set[str] = set()
        self._polling = threading.Lock()
        config = {
            "linger.ms": 5,
            "compression.type": "lz4",
            **client_config(cluster, options),
            "acks": "all",
            "enable.idempotence": True,
            "delivery.report.only.error": False,
            "partitioner": "murmur2_random",
            "message.timeout.ms": timeout * 1000,
            "error_cb": self._note,
            **(_ORDERED if ordered else {}),
        }
        largest = int(config.get("message.max.bytes", DEFAULT_BYTES))
        if "queue.buffering.max.kbytes" in config:
            # A message that is larger than the queue would wait for room for ever.
            config["queue.buffering.max.kbytes"] = max(int(config["queue.buffering.max.kbytes"]), largest // 1024 + 1)
        self._config = config
        self._batch_bytes = min(int(config.get("batch.size", DEFAULT_BYTES)), largest)
        #: Clients whose batches were too large. Other threads may still have records in them.
        self._replaced: list[confluent_kafka.Producer] = []
        self._client = self._connect()

    def require_topic(self, topic: str) -> None:
        """Raise KafkaUnavailable, within the time-out, unless the topic can be reached."""
        if topic in self._topics:
            return
        start = time.monotonic()
        while error := self._topic_error(topic, start + self.timeout):
            if time.monotonic() > start + min(self.timeout, _TOPIC_PATIENCE) - 2 * _POLL:
                raise KafkaUnavailable(
                    gettext_noop(
                        'The topic "%(topic)s" is not available on the cluster "%(cluster)s": %(error)s. Create it,'
                        " or correct the bus's topic."
                    )
                    % {"topic": topic, "cluster": self.cluster, "error": error.str()}
                )
            time.sleep(_POLL)
        if not self._topics:
            # librdkafka asks for its producer id after each answer from a known broker, and otherwise only twice a
            # second. The first answer may have come from the bootstrap connection, which does not count, so ask again.
            self._topic_error(topic, start + self.timeout)
        self._topics.add(topic)

    def send(
        self,
        records: Sequence[Record],
        deadline: float,
        on_handed_over: Callable[[], None] | None = None,
        *,
        partition: int = _BY_KEY,
    ) -> None:
        """Block until each record is acknowledged or refused. Otherwise raises KafkaUnavailable or RecordRefused.

        Nothing is handed to the client after `deadline` (monotonic). A caller whose other threads go on producing gives
        `on_handed_over`. Without it, the records are flushed at once instead of waiting for linger.ms.
        """
        for replaced in self._replaced:
            with self._polling:  # Records that were handed over earlier must be sent first.
                replaced.flush(max(deadline - time.monotonic(), 0))
        delivery, batch_bytes, client = _Delivery(), self._batch_bytes, self._client
        try:
            self._hand_over(client, records, delivery, deadline, partition)
        except (KafkaException, KafkaUnavailable) as error:
            delivery.outage = _text(error)
        if on_handed_over:
            on_handed_over()
        self._wait(delivery, deadline, client.poll if on_handed_over else client.flush)
        if self._ordered and (delivery.refused or "gap-less" in self._last_error + delivery.outage):
            for record in delivery.refused:
                record.refusal = ""
            raise RecordRefused
        if delivery.outage:
            raise self._unavailable(delivery.outage)
        if len(delivery.refused) > 1:
            self._send_refused(
                records,
                set(delivery.refused),
                batch_bytes,
                partial(self.send, deadline=deadline, on_handed_over=on_handed_over, partition=partition),
            )

    def close(self) -> None:
        """Close the clients and drop any queued records. Their senders have stopped waiting for them."""
        for client in (*self._replaced, self._client):
            with suppress(KafkaException):
                client.purge(in_queue=True, in_flight=True, blocking=False)
            with suppress(KafkaException):
                client.close()

    def _connect(self) -> confluent_kafka.Producer:
        try:
            return confluent_kafka.Producer(self._config | {"batch.size": self._batch_bytes})
        except KafkaException as error:
            text = gettext_noop('The settings of the cluster "%(cluster)s" are wrong: %(error)s') % {
                "cluster": self.cluster,
                "error": _text(error),
            }
            raise KafkaUnavailable(text) from error

    def _send_refused(
        self, sent: Sequence[Record], refused: set[Record], batch_bytes: int, send: Callable[[list[Record]], None]
    ) -> None:
        """Resend refused records in smaller batches or one by one.

        The broker refuses a whole Kafka batch, for its size or for a single record in it.
        """
        records = [record for record in sent if record in refused]
        sizes = sorted(record.size() for record in records if record.refusal == _TOO_LARGE)
        for record in records:
            record.refusal = ""
        if len(sizes) > 1 and sizes[0] + sizes[1] <= batch_bytes:
            topics = {record.topic for record in records}
            self._shrink_batches(topics, batch_bytes, sum(sizes))
            for topic in topics:
                self.require_topic(topic)
            send(records)
        else:
            for record in records:
                send([record])

    def _shrink_batches(self, topics: set[str], refused_at: int, refused_bytes: int) -> None:
        # A tenth is left for data that compression makes longer.
        fitting = min((limit * 9 // 10 for limit in size_limits(self.cluster, topics)), default=refused_at)
        with self._polling:
            if self._batch_bytes == refused_at:  # Otherwise another thread has just done it.
                # Without the ACL to ask for the limit, batches shrink until they pass.
                self._batch_bytes = fitting if fitting < refused_at else min(refused_bytes, refused_at) // 3
                client = self._connect()
                self._replaced.append(self._client)
                self._client, self._topics = client, set()

    def _hand_over(
        self,
        client: confluent_kafka.Producer,
        records: Sequence[Record],
        delivery: _Delivery,
        deadline: float,
        partition: int,
    ) -> None:
        produce, report, now = client.produce, delivery.report, time.monotonic
        held: set[tuple[str, bytes | None]] = set()
        for record in records:
            if held and (record.topic, record.key) in held:
                continue
            callback = MethodType(report, record)  # As partial() would, with fewer allocations.
            if type(headers := record.headers) is SharedHeaders:
                headers["ce_id"] = record.message_id
            while True:
                if now() > deadline:
                    raise KafkaUnavailable(
                        gettext_noop("the batch was not handed over within %(seconds)s s") % {"seconds": self.timeout}
                    )
                # Set first: the report may come, in another thread, before produce() returns.
                record.unconfirmed = True
                try:
                    # Positional arguments are faster. `callback` and its alias `on_delivery` each take a position, and
                    # the timestamp 0 lets the client set the time.
                    produce(record.topic, record.value, record.key, partition, callback, callback, 0, headers)
                except BufferError:
                    record.unconfirmed = False
                    with self._polling:
                        self._poll(client.poll)
                    continue
                except KafkaException as error:
                    record.unconfirmed = False
                    if error.args[0].code() not in _REFUSALS:
                        raise
                    record.refusal = error.args[0].str()
                    if self._ordered and record.key is not None:
                        held.add((record.topic, record.key))
                else:
                    delivery.handed_over += 1
                break

    def _wait(self, delivery: _Delivery, deadline: float, serve: Callable[[float], object]) -> None:
        # The client reports each message within its time-out, unless it has failed for good or has none.
        give_up = deadline if self._ordered else deadline + 2 * self.timeout
        try:
            while delivery.reported < delivery.handed_over:
                if time.monotonic() > give_up:
                    raise self._unavailable(gettext_noop("the delivery timed out"))
                # One thread polls at a time: another's poll would take our reports and leave us waiting.
                with self._polling:
                    if delivery.reported < delivery.handed_over:
                        self._poll(serve)
        except KafkaException as error:
            delivery.outage = _text(error)

    def _topic_error(self, topic: str, deadline: float) -> KafkaError | None:
        try:
            metadata = self._client.list_topics(topic, timeout=max(deadline - time.monotonic(), _POLL))
        except KafkaException as error:
            raise self._unavailable(_text(error)) from error
        return metadata.topics[topic].error

    def _poll(self, serve: Callable[[float], object]) -> None:
        try:
            serve(_POLL)
        except KafkaException as error:
            self._last_error = _text(error)  # Only one thread is told what the fatal error was.
            raise

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = explained(error, self._config)

    def _unavailable(self, cause: str) -> KafkaUnavailable:
        with self._polling, suppress(KafkaException):
            self._poll(self._client.poll)  # Brings the client's own error, which names the cause.
        detail = f" ({self._last_error})" if self._last_error not in ("", cause) else ""
        return KafkaUnavailable(
            gettext_noop(
                'The cluster "%(cluster)s" at %(address)s failed: %(cause)s. Nothing is lost: check the '
                "brokers and the address, and the next run goes on."
            )
            % {"cluster": self.cluster, "address": self.cluster.bootstrap_servers, "cause": f"{cause}{detail}"}
        )


def _text(error: Exception) -> str:
    cause = error.args[0]
    return cause.str() if isinstance(cause, KafkaError) else str(cause)
