"""Running computed fields and mappers off the event loop, so that a slow one holds up nothing else."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from typing import Any, TypeVar

from tailrace.plan.projections import Projection
from tailrace.user_code.patience import Deadline

T = TypeVar("T")


class FunctionThread(Executor):
    """Makes one projection's calls, one at a time.

    The thread lives only while it has work, and is a daemon: a call that never returns cannot keep the
    process from exiting, as it would in a `ThreadPoolExecutor`.
    """

    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._deadline = Deadline(projection.name)
        self._lock = threading.Lock()
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._running = False

    async def run(self, function: Callable[[], T]) -> T:
        """Returns what the function does. If this is cancelled, a call that has begun runs on unheeded.

        For a projection with no computed field or mapper, it is a plain call on the event loop. Within
        `limiting_calls`, it raises `FunctionHung` if one of those does not return.
        """
        if not self._projection.calls_functions:
            return function()
        self._deadline.restart()
        context = copy_context()
        context.run(self._deadline.cover_calls)
        result = asyncio.get_running_loop().run_in_executor(self, context.run, function)
        return await self._deadline.wait(result)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._queue.append((future, lambda: function(*args, **kwargs)))
            if not self._running:
                threading.Thread(target=self._work, name="tailrace-functions", daemon=True).start()
                self._running = True
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._running = False
                    return
                future, call = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
