"""The benchmark's own error."""


class BenchmarkError(Exception):
    """A contender failed, or its result is wrong. No figure is kept."""
