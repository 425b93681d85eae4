"""The one reader of the `EXCHANGE` setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from django.conf import settings


@dataclass(frozen=True)
class Options:
    ENVIRONMENT: str = ""
    ALLOWED_MODELS: Sequence[str] = ("*",)
    ALLOWED_TABLES: Sequence[str] = ()
    KAFKA: Mapping[str, Any] = field(default_factory=dict, repr=False)
    MONITORING_TOKEN: str = field(default="", repr=False)
    SECRET_KEYS: Sequence[str] = field(default=(), repr=False)
    MASK_KEY: str = field(default="", repr=False)
    CONFIGURATION_FILE: str | PathLike[str] | None = None
    READ_ONLY_CONFIGURATION: bool = False
    DOWNLOAD_LIMIT: int = 10_000
    CHANGE_LOG_LIMIT: int = 1_000_000
    WORKER_CONNECTIONS: int = 10
    OPENTELEMETRY: bool | None = None


def options() -> Options:
    return Options(**getattr(settings, "EXCHANGE", {}))
