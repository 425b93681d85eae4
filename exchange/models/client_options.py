"""The librdkafka options that a web form or a file may set.

This is an allow-list of tuning options, because other options load code, run a shell, read files or call URLs.
"""

import re
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

_NAME = re.compile(r"[a-zA-Z0-9._-]{1,100}")
_SWITCH = ("true", "false")
_MIB = 2**20


def _from(low: int, high: int) -> range:
    return range(low, high + 1)


ALLOWED: dict[str, range | tuple[str, ...] | re.Pattern[str]] = {
    "broker.address.family": ("any", "v4", "v6"),
    "client.id": _NAME,
    "client.rack": _NAME,
    "connections.max.idle.ms": _from(0, 86_400_000),
    "message.max.bytes": _from(1000, 100 * _MIB),
    "metadata.max.age.ms": _from(1000, 86_400_000),
    "reconnect.backoff.max.ms": _from(100, 60_000),
    "socket.connection.setup.timeout.ms": _from(1000, 300_000),
    "socket.keepalive.enable": _SWITCH,
    "socket.nagle.disable": _SWITCH,
    "socket.receive.buffer.bytes": _from(0, 64 * _MIB),
    "socket.send.buffer.bytes": _from(0, 64 * _MIB),
    # Producers
    "batch.num.messages": _from(1, 1_000_000),
    "batch.size": _from(1, 100 * _MIB),
    "compression.level": _from(-1, 12),
    "compression.type": ("none", "gzip", "snappy", "lz4", "zstd"),
    # It must stay below the shortest time-out that a flow can have.
    "linger.ms": _from(0, 500),
    "queue.buffering.max.kbytes": _from(1024, 2 * _MIB),
    "queue.buffering.max.messages": _from(1, 10_000_000),
    # Consumers
    "fetch.min.bytes": _from(1, 10 * _MIB),
    "fetch.wait.max.ms": _from(0, 5000),
    "group.protocol": ("classic", "consumer"),
    "heartbeat.interval.ms": _from(100, 5000),
    "max.partition.fetch.bytes": _from(1024, 100 * _MIB),
    "partition.assignment.strategy": ("range", "roundrobin", "cooperative-sticky"),
    "queued.max.messages.kbytes": _from(1024, _MIB),
    "queued.min.messages": _from(1, 1_000_000),
    "session.timeout.ms": _from(6000, 300_000),
}

#: The delivery guarantees depend on these, so not even Django's settings may set them. Aliases are listed too.
RESERVED = frozenset(
    {
        "acks",
        "auto.commit.enable",
        "auto.offset.reset",
        "bootstrap.servers",
        "default.topic.config",
        "delivery.report.only.error",
        "delivery.timeout.ms",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.idempotence",
        "group.id",
        "isolation.level",
        "message.timeout.ms",
        "metadata.broker.list",
        "partitioner",
        "request.required.acks",
        "transactional.id",
    }
)

_CLASSIC_ONLY = ("group.protocol.type", "heartbeat.interval.ms", "partition.assignment.strategy", "session.timeout.ms")


def uses_consumer_protocol(config: Mapping[str, Any]) -> bool:
    return str(config.get("group.protocol")).lower() == "consumer"


def without_conflicts(config: dict[str, Any]) -> dict[str, Any]:
    """Drops the classic protocol's options under group.protocol=consumer, where the client refuses them."""
    if not uses_consumer_protocol(config):
        return config
    return {name: value for name, value in config.items() if name not in _CLASSIC_ONLY}


def validate_client_options(options: Any) -> None:
    if not options:
        return
    if not isinstance(options, dict):
        raise ValidationError(_('Write a JSON object, such as {"compression.type": "zstd"}.'))
    if problems := [problem for name, value in options.items() if (problem := _problem(name, value))]:
        raise ValidationError(problems)


def _problem(name: str, value: Any) -> str:
    """What is wrong with one option, or "". It never quotes the value, which may be a misplaced password."""
    if name in RESERVED:
        return _('"%(name)s" cannot be set: the delivery guarantees rest on it.') % {"name": name}
    if name not in ALLOWED:
        text = _('"%(name)s" can be set only in Django\'s settings, in EXCHANGE["KAFKA"]. Allowed here: %(allowed)s.')
        return text % {"name": name, "allowed": ", ".join(sorted(ALLOWED))}
    allowed, written = ALLOWED[name], str(value) if isinstance(value, str | int) else ""
    if isinstance(allowed, range):
        # librdkafka reads a leading zero as octal.
        if not (re.fullmatch(r"0|-?[1-9][0-9]{0,11}", written) and int(written) in allowed):
            text = _('"%(name)s" must be a whole number from %(low)d to %(high)d.')
            return text % {"name": name, "low": allowed[0], "high": allowed[-1]}
    elif isinstance(allowed, tuple):
        # librdkafka ignores the case of every other choice.
        if (written if name == "partition.assignment.strategy" else written.lower()) not in allowed:
            return _('"%(name)s" must be one of: %(allowed)s.') % {"name": name, "allowed": ", ".join(allowed)}
    elif not allowed.fullmatch(written):
        return _('"%(name)s" must be 1 to 100 Latin letters, digits, dots, hyphens or underscores.') % {"name": name}
    return ""
