"""Tunes Python's garbage collector in our own commands."""

import gc

_COLLECTION_THRESHOLD = 200_000


def tune() -> None:
    """Makes collections rare. Call it only in a process of our own, never in the host's.

    Reference counting frees our batches anyway. By default the collector would walk all of Django's objects every few
    batches, which took 40% of an export's time.
    """
    gc.freeze()
    if threshold := gc.get_threshold()[0]:
        gc.set_threshold(max(threshold, _COLLECTION_THRESHOLD))
