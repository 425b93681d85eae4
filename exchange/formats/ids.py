"""Generates the ids of messages, which go into `ce_id`."""

import os
import time
import uuid
from collections.abc import Iterator
from itertools import chain, repeat

_VERSION_AND_VARIANT = 0xF << 76 | 0b11 << 62
# A thousand ids share a start. That is as many as one journal row holds, which then stores only the first id.
_ENDINGS = [f"{index:03x}" for index in range(1000)]


def message_ids() -> Iterator[str]:
    """Endless version 7 UUIDs. A thousand in a row differ only at their end, which is far cheaper than drawing each."""
    return chain.from_iterable(map(_start().__add__, endings) for endings in repeat(_ENDINGS))


def _start() -> str:
    drawn = int.from_bytes((time.time_ns() // 10**6).to_bytes(6) + os.urandom(10))
    return str(uuid.UUID(int=drawn & ~_VERSION_AND_VARIANT | 7 << 76 | 0b10 << 62))[:-3]
