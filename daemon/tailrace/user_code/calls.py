"""Calling users' async code: in a task of its own, which its caller can leave behind.

A command keeps one event loop for all such code, apart from its own, so that code which blocks stops no view
and no heartbeat. They all share that one, since they may share a client or a lock. The harness and the
client use the loop that they are called on.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import anyio

from tailrace.tasks import chunked
from tailrace.user_code.guarded_tasks import Raised, guard_new_tasks
from tailrace.user_code.patience import Deadline
from tailrace.user_code.watch import FunctionWatch

T = TypeVar("T")

users_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("users_loop", default=None)

_ITEMS_AT_ONCE = 100


class UserTask(Generic[T]):
    """A user's async function, started on the users' loop. `on_end` is called on the starter's."""

    _task: asyncio.Task[T]

    def __init__(
        self, projection: str, function: Callable[[], Awaitable[T]], on_end: Callable[[], None] | None = None
    ) -> None:
        self._home = asyncio.get_running_loop()
        self._loop = users_loop.get() or self._home
        self._on_end = on_end
        self._ended = asyncio.Event()
        self._error: BaseException | None = None
        self._loop.call_soon_threadsafe(self._start, projection, function)

    async def result(self) -> T:
        """Raises `Raised` for any failure. If it is cancelled, it cancels the function and does not wait."""
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if self._error is not None:
            raise Raised(self._error)
        return self._task.result()

    def cancel(self) -> None:
        _call_soon(self._loop, lambda: self._task.cancel())

    def _start(self, projection: str, function: Callable[[], Awaitable[T]]) -> None:
        async def call() -> T:
            return await function()

        users_loop.set(None)  # a client that the function opens stays on the function's loop
        guard_new_tasks(projection)
        self._task = self._loop.create_task(call(), name=projection)
        self._task.add_done_callback(self._note_end)

    def _note_end(self, task: asyncio.Task[T]) -> None:
        if task.cancelled():
            self._error = asyncio.CancelledError()
        else:
            self._error = task.exception()
        _call_soon(self._home, self._tell_starter)

    def _tell_starter(self) -> None:
        self._ended.set()
        if self._on_end:
            self._on_end()


async def call_async(projection: str, function: Callable[[], Awaitable[T]]) -> T:
    """Calls a user's async function. Raises `Raised` for any failure."""
    with FunctionWatch.current().calling(projection):
        return await UserTask(projection, function).result()


async def iterate_async(projection: str, function: Callable[[], AsyncIterator[T]]) -> AsyncIterator[T]:
    """Yields what a user's async generator does. Raises `Raised` for any failure.

    Within `limiting_calls`, it raises `FunctionHung` if the next item does not come.
    """
    home = asyncio.get_running_loop()
    send, receive = anyio.create_memory_object_stream[list[T]]()
    deadline = Deadline(projection)

    async def items() -> AsyncIterator[T]:
        async for item in function():
            deadline.put_off()
            yield item

    async def pass_on() -> None:
        async for chunk in chunked(items(), _ITEMS_AT_ONCE):
            await run_on(home, send.send(chunk))

    async def next_chunk() -> list[T]:
        return await anext(receive, [])

    deadline.restart()
    task = UserTask(projection, pass_on, on_end=send.close)
    with send, receive:
        try:
            while chunk := await deadline.wait(next_chunk()):
                for item in chunk:
                    yield item
                deadline.restart()
        finally:
            task.cancel()
    await task.result()


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Takes a call from the users' code back to tailrace's own loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has closed, so nothing waits there
        loop.call_soon_threadsafe(callback)
