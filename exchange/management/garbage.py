import gc

_SELDOM = 200_000


def tune() -> None:
    """Only for a process of our own. Its batches outlive the young generations, and die by reference counting.

    The collector would walk all of Django's objects every few batches, which took 40% of an export's time.
    """
    gc.freeze()
    if threshold := gc.get_threshold()[0]:
        gc.set_threshold(max(threshold, _SELDOM))
