"""A histogram of the time from a change's commit until Kafka has acknowledged its message."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Self

#: The buckets' upper bounds in seconds. Stored counts go by position, so a change here needs a migration.
BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 21600, 86400)


@dataclass
class Delays:
    #: Messages in each bucket. The last count is of those beyond the highest bound.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    #: The sum over all messages.
    seconds: float = 0

    @classmethod
    def load(cls, stored: dict[str, Any] | None) -> Self:
        return cls(**stored or {})

    def __add__(self, other: "Delays") -> "Delays":
        return Delays([a + b for a, b in zip(self.counts, other.counts, strict=True)], self.seconds + other.seconds)

    def observe(self, seconds: float, messages: int) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += messages
        self.seconds += seconds * messages

    def quantile(self, share: float) -> float | None:
        """Interpolated within its bucket, as Prometheus does. Beyond the last bound, it is that bound."""
        if not (rank := share * sum(self.counts)):
            return None
        cumulative = list(accumulate(self.counts))
        if (index := bisect_left(cumulative, rank)) == len(BOUNDS):
            return BOUNDS[-1]
        lower = BOUNDS[index - 1] if index else 0
        return BOUNDS[index] - (BOUNDS[index] - lower) * (cumulative[index] - rank) / self.counts[index]

    def buckets(self) -> list[tuple[str, float]]:
        """Each upper bound with its cumulative count, as Prometheus takes them."""
        return list(zip([*(str(float(bound)) for bound in BOUNDS), "+Inf"], accumulate(self.counts), strict=True))
