"""Default pools of threads by projection, so that one whose blocking calls fill a pool holds up no other.

asyncio and anyio each keep one pool for a whole event loop, and asyncio's also looks up host names.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import anyio.to_thread

from tailrace.user_code.guarded_tasks import current_projection

T = TypeVar("T")

# asyncio's own size is at most this. On a small host it is less than the calls that one lane has in flight.
_THREADS = 32


async def split_thread_pools() -> None:
    """Gives each projection on this loop an asyncio pool of its own."""
    asyncio.get_running_loop().set_default_executor(_Executors())
    # anyio's pool cannot be divided, so it gets no limit. A projection's concurrency bounds its share.
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf


class _Executors(ThreadPoolExecutor):
    """Passes each call to the caller's own executor. asyncio takes only this class as a default."""

    def __init__(self) -> None:
        super().__init__()
        self._by_projection: defaultdict[str, ThreadPoolExecutor] = defaultdict(
            lambda: ThreadPoolExecutor(_THREADS)
        )

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._by_projection[current_projection()].submit(function, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for executor in self._by_projection.values():
            executor.shutdown(wait, cancel_futures=cancel_futures)
