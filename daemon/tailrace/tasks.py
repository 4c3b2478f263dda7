"""Small pieces of structured concurrency."""

import asyncio
import math
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from itertools import islice
from typing import TypeVar

import anyio
import structlog
from anyio.abc import TaskGroup

from tailrace.errors import SetupError, Transient
from tailrace.telemetry.logs import error_origin
from tailrace.text import without_examples

log = structlog.get_logger()

T = TypeVar("T")


def monotonic() -> float:
    """Returns the event loop's time.

    It is cheaper than `anyio.current_time`, and works in a signal handler.
    """
    return asyncio.get_running_loop().time()


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Opens a task group that raises its first failure as itself, so that callers can tell its kind.

    Later failures are logged.
    """
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as failures:
        first, *later = _flattened(failures)
        for reason in dict.fromkeys(map(_public_reason, later)):
            log.warning("another task failed as well", reason=reason)
        raise first from first.__cause__


def _flattened(failure: BaseException) -> Iterator[BaseException]:
    if isinstance(failure, BaseExceptionGroup):
        for part in failure.exceptions:
            yield from _flattened(part)
    else:
        yield failure


def _public_reason(failure: BaseException) -> str:
    """Only the messages of failures that retry or pause are written to be logged."""
    if isinstance(failure, Transient | SetupError):
        return f"{type(failure).__name__}: {without_examples(str(failure))}"
    return error_origin(failure)


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[object]], limit: int) -> None:
    """Awaits `action` for each item, up to `limit` at once. The first failure cancels the rest."""
    listed = list(items)
    remaining = iter(listed)

    async def work() -> None:
        for item in remaining:
            await action(item)

    tasks = min(limit, len(listed))
    if tasks <= 1:
        await work()
        return
    async with task_group() as group:
        for _ in range(tasks):
            group.start_soon(work)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the items in lists of `size`, of which the last may be shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


async def chunked(items: AsyncIterable[T], size: int) -> AsyncIterator[list[T]]:
    """Does what `batched` does, for an asynchronous iterable."""
    chunk: list[T] = []
    async for item in items:
        chunk.append(item)
        if len(chunk) == size:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


class Signal:
    """Wakes whoever waits now. Check the condition and call `wait` with no await between them.

    Every lane waits on one, so it uses a bare future: an event in a cancel scope takes ten times the memory.
    """

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def send(self) -> None:
        for waiter in self._waiters:
            _wake(waiter)
        self._waiters.clear()

    async def wait(self, seconds: float = math.inf) -> None:
        """Returns at the next `send`, or after this many seconds."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters[waiter] = None
        timer = loop.call_later(max(0, seconds), _wake, waiter) if seconds < math.inf else None
        try:
            await waiter
        finally:
            self._waiters.pop(waiter, None)
            if timer:
                timer.cancel()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
