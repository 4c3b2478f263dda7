"""Default pools of threads by projection, so that one whose blocking calls fill a pool holds up no other.

asyncio and anyio each keep one pool for a whole event loop, and asyncio's also looks up host names.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import anyio
import anyio.to_thread
from anyio._backends import _asyncio as anyio_backend

from tailrace.user_code.guarded_tasks import current_projection

T = TypeVar("T")


async def split_thread_pools() -> None:
    """Gives each projection on this loop pools of its own, of the usual sizes."""
    asyncio.get_running_loop().set_default_executor(_Executors())
    # anyio has no public way to replace its limiter. Should this name go, its pool is shared again.
    if variable := getattr(anyio_backend, "_default_thread_limiter", None):
        variable.set(_Limiters(anyio.to_thread.current_default_thread_limiter().total_tokens))


class _Executors(ThreadPoolExecutor):
    """Passes each call to the caller's own executor. asyncio takes only this class as a default."""

    def __init__(self) -> None:
        super().__init__()
        self._by_projection: defaultdict[str, ThreadPoolExecutor] = defaultdict(ThreadPoolExecutor)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._by_projection[current_projection()].submit(function, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for executor in self._by_projection.values():
            executor.shutdown(wait, cancel_futures=cancel_futures)


class _Limiters:
    """Stands for the caller's own `anyio.CapacityLimiter`."""

    def __init__(self, threads: float) -> None:
        self._by_projection = defaultdict[str, anyio.CapacityLimiter](lambda: anyio.CapacityLimiter(threads))

    @property
    def _own(self) -> anyio.CapacityLimiter:
        return self._by_projection[current_projection()]

    @property
    def total_tokens(self) -> float:
        return self._own.total_tokens

    @total_tokens.setter
    def total_tokens(self, threads: float) -> None:
        self._own.total_tokens = threads

    async def __aenter__(self) -> None:
        await self._own.acquire()

    async def __aexit__(self, *failure: object) -> None:
        self._own.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)
