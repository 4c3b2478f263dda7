"""A guard around each task of a user's call, and around the tasks that those start.

asyncio lets `SystemExit` and `KeyboardInterrupt` from any task end the whole loop, and `GeneratorExit` from
an awaited task closes the one that waits. The guard turns them into an ordinary exception.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, NamedTuple

from tailrace.user_code.failures import is_ctrl_c
from tailrace.user_code.watch import FunctionWatch


class Raised(Exception):
    """What a user's code raised, as an exception that does no harm on its way up."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(type(error).__name__)
        self.error = error


class _Owner(NamedTuple):
    """Whose code a task runs."""

    projection: str
    watch: FunctionWatch


_owner: ContextVar[_Owner | None] = ContextVar("task_owner", default=None)


def current_projection() -> str:
    """Returns the projection whose code is running, or nothing outside any."""
    owner = _owner.get()
    return owner.projection if owner else ""


def guard_new_tasks(projection: str) -> None:
    """Guards the tasks that are started from the current context. The loop's other tasks stay as they are."""
    _owner.set(_Owner(projection, FunctionWatch.current()))
    loop = asyncio.get_running_loop()
    factory = loop.get_task_factory()
    if not isinstance(factory, _GuardingFactory):
        loop.set_task_factory(_GuardingFactory(factory))


class _GuardingFactory:
    """A task factory that wraps the one which the loop had."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        owner = _owner.get()
        if owner and asyncio.iscoroutine(coroutine):
            coroutine = _Guarded(coroutine, owner, loop.time)
        if self._inner:
            return self._inner(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)


class _Guarded(Coroutine[Any, Any, Any]):
    """A task's coroutine, whose steps are timed and cannot end the loop."""

    def __init__(self, coroutine: Any, owner: _Owner, clock: Callable[[], float]) -> None:
        self._coroutine = coroutine
        self._owner = owner
        self._clock = clock

    def send(self, value: Any, /) -> Any:
        return self._step(self._coroutine.send, value)

    def throw(self, *exception: Any) -> Any:
        return self._step(self._coroutine.throw, *exception)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        raise TypeError("await the task, and not its coroutine")

    def __getattr__(self, name: str) -> Any:
        """anyio and debuggers look at a coroutine's state."""
        return getattr(self._coroutine, name)

    def _step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        watch = self._owner.watch
        watch.step_began(self._owner.projection, self._clock())
        try:
            return resume(*arguments)
        except (SystemExit, KeyboardInterrupt, GeneratorExit) as error:
            if is_ctrl_c(error):
                raise
            raise Raised(error) from None
        finally:
            watch.step_ended(self._clock())
