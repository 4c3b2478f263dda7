"""When Python's cycle collector runs. Its own rule counts objects, however large they are."""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (50_000, 20, 20)
_LEAST_SECONDS_BETWEEN = 0.5
_REST_FACTOR = 100  # so that collections take a hundredth of the time at most


@contextmanager
def never_collected() -> Iterator[None]:
    """Wraps imports, whose objects last. No collection looks at them, meanwhile, later or at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def relax_garbage_collector() -> None:
    """Makes collections by count rare. A batch makes many objects and few cycles, and start-up's stay."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)


def keep_collecting(seconds: float = _LEAST_SECONDS_BETWEEN) -> None:
    """Collects by time as well, for as long as the running loop lasts.

    A failed call leaves a cycle of a few objects, whose traceback can hold a whole item. Hundreds of those
    would pile up before their count set off a collection.
    """
    asyncio.get_running_loop().call_later(seconds, _collect)


def _collect() -> None:
    started = time.thread_time()
    gc.collect()
    keep_collecting(max(_LEAST_SECONDS_BETWEEN, _REST_FACTOR * (time.thread_time() - started)))
