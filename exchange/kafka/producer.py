"""A producer that threads share, where each waits for its own acknowledgements."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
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


@dataclass(slots=True, eq=False)
class Record:
    topic: str
    key: bytes | None
    value: bytes | None
    headers: dict[str, Any] | None = None
    #: Its `ce_id`, for the journal.
    message_id: str | None = None
    #: Its delivery report, once Kafka has acknowledged it.
    receipt: Any = None
    #: Why Kafka will never take it.
    refusal: str = ""
    #: Whether it may be in the topic, or may yet get there, though it was not acknowledged.
    in_doubt: bool = False


class Delivery:
    """Some records on their way. Reports can arrive in any thread that polls."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self.handed_over = 0
        self.reported = 0
        self.outage = ""
        self.refused: list[Record] = []

    def report(self, record: Record, error: KafkaError | None, message: Any) -> None:
        if error is None:
            record.receipt = message
            record.in_doubt = False
        elif error.code() in _REFUSALS:
            record.refusal = error.str()
            record.in_doubt = False
            self.refused.append(record)
        else:
            self.outage = error.str()
        self.reported += 1


class Producer:
    """Create it in the process that uses it: a client does not survive a fork."""

    def __init__(
        self, cluster: Cluster, *, timeout: int, linger_ms: int, options: Mapping[str, Any] | None = None
    ) -> None:
        self.cluster = cluster
        self.timeout = timeout
        self._last_error = ""
        self._topics: set[str] = set()
        self._polling = threading.Lock()
        config = {
            "linger.ms": linger_ms,
            **client_config(cluster, options),
            "acks": "all",
            "enable.idempotence": True,
            "delivery.report.only.error": False,
            "partitioner": "murmur2_random",
            "message.timeout.ms": timeout * 1000,
            "error_cb": self._note,
        }
        try:
            self._client = confluent_kafka.Producer(config)
        except KafkaException as error:
            raise KafkaUnavailable(f'The settings of the cluster "{cluster}" are wrong: {_text(error)}') from error

    def require_topic(self, topic: str) -> None:
        """Raise KafkaUnavailable, within the time-out, unless the topic can be reached."""
        if topic in self._topics:
            return
        start = time.monotonic()
        while error := self._topic_error(topic, start + self.timeout):
            if time.monotonic() > start + min(self.timeout, _TOPIC_PATIENCE) - 2 * _POLL:
                raise KafkaUnavailable(
                    f'The topic "{topic}" is not available on the cluster "{self.cluster}": {error.str()}. '
                    "Create it, or correct the bus's topic."
                )
            time.sleep(_POLL)
        if not self._topics:
            # librdkafka asks for its producer id on each answer from a broker that it knows, and else only
            # twice a second. The first answer may have come from the bootstrap connection, which it drops.
            self._topic_error(topic, start + self.timeout)
        self._topics.add(topic)

    def send(self, records: Sequence[Record], deadline: float) -> Delivery:
        """Hand the records over in order, waiting for room in the queue until `deadline` (monotonic)."""
        delivery = Delivery(records)
        try:
            for record in records:
                self._produce(record, delivery, deadline)
        except (KafkaException, KafkaUnavailable) as error:
            delivery.outage = _text(error)
        return delivery

    def wait(self, delivery: Delivery, deadline: float) -> None:
        """Block until every record has its report. Raises KafkaUnavailable unless all are taken or refused."""
        try:
            while delivery.reported < delivery.handed_over:
                # The client reports each message within its time-out, unless it has failed for good.
                if time.monotonic() > deadline + 2 * self.timeout:
                    raise self._unavailable("the client stopped reporting deliveries")
                # One thread polls at a time: another's poll would take our reports and leave us waiting.
                with self._polling:
                    if delivery.reported < delivery.handed_over:
                        self._poll()
        except KafkaException as error:
            delivery.outage = _text(error)
        if delivery.outage:
            raise self._unavailable(delivery.outage)
        if len(delivery.refused) > 1:
            # The broker refuses a whole batch for one record, so each gets its own hearing.
            for record in delivery.refused:
                record.refusal = ""
            for record in delivery.refused:
                self.wait(self.send([record], deadline), deadline)

    def close(self) -> None:
        """Drop what is still queued: whoever handed it over has given it up."""
        with suppress(KafkaException):
            self._client.purge(in_queue=True, in_flight=True, blocking=False)
        with suppress(KafkaException):
            self._client.close()

    def _produce(self, record: Record, delivery: Delivery, deadline: float) -> None:
        report = partial(delivery.report, record)
        while time.monotonic() < deadline:
            # Set first: the report may come, in another thread, before produce() returns.
            record.in_doubt = True
            try:
                # By position, since naming arguments is slow. `callback` and its alias `on_delivery` both have a
                # place, and -1 and 0 leave the partition and the time to the client.
                self._client.produce(record.topic, record.value, record.key, -1, report, report, 0, record.headers)
            except BufferError:
                record.in_doubt = False
                with self._polling:
                    self._poll()
            except KafkaException as error:
                record.in_doubt = False
                if error.args[0].code() not in _REFUSALS:
                    raise
                record.refusal = error.args[0].str()
                return
            else:
                delivery.handed_over += 1
                return
        raise KafkaUnavailable(f"the batch was not handed over within {self.timeout} s")

    def _topic_error(self, topic: str, deadline: float) -> KafkaError | None:
        try:
            metadata = self._client.list_topics(topic, timeout=max(deadline - time.monotonic(), _POLL))
        except KafkaException as error:
            raise self._unavailable(_text(error)) from error
        return metadata.topics[topic].error

    def _poll(self) -> None:
        try:
            self._client.poll(_POLL)
        except KafkaException as error:
            self._last_error = _text(error)  # Only one thread is told what the fatal error was.
            raise

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def _unavailable(self, cause: str) -> KafkaUnavailable:
        with self._polling, suppress(KafkaException):
            self._poll()  # Brings the client's own error, which names the cause.
        detail = f" ({self._last_error})" if self._last_error not in ("", cause) else ""
        return KafkaUnavailable(
            f'The cluster "{self.cluster}" at {self.cluster.bootstrap_servers} failed: {cause}{detail}. '
            "Nothing is lost: check the brokers and the address, and the next run goes on."
        )


def _text(error: Exception) -> str:
    cause = error.args[0]
    return cause.str() if isinstance(cause, KafkaError) else str(cause)
