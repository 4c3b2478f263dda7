"""An asyncio loop in virtual time, on which a run repeats exactly and groups of tasks act as processes.

Time moves only when nothing can run. There are no sockets, threads or signals.
"""

import asyncio
import heapq
import inspect
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from threading import get_ident
from typing import Any, ClassVar, Self, TypeVar
from unittest.mock import patch

from anyio._backends import _asyncio as anyio_backend

from tailrace.function_thread import FunctionThread

T = TypeVar("T")

EPOCH = 1_800_000_000.0
_MAX_TURNS_PER_INSTANT = 2_000_000
_MAX_UNWINDING_TURNS = 10_000
_MAX_TASKS_REPORTED = 40
_SPARE_TIMERS = 1024  # how far the heap of timers may grow before the cancelled ones are dropped
_current: ContextVar["Process | None"] = ContextVar("process", default=None)


def spend(seconds: float) -> None:
    """Stands for slow code in a user's function. Outside a `FunctionThread` it holds up the whole loop."""
    loop: Any = asyncio.get_running_loop()
    loop.now += seconds


class Stalled(RuntimeError):
    """The run cannot finish: every task waits for ever, some task spins, or the time limit has passed."""


# anyio keeps tasks and scopes in sets and cancels them in the sets' order, which by default follows their
# addresses. Hashed by serial number, they come out in the same order every time.
class _Task(asyncio.Task[Any]):
    """A task that is hashed by its serial number."""

    serial: int

    def __hash__(self) -> int:
        return self.serial


class _CancelScope(anyio_backend.CancelScope):
    """A cancel scope that is hashed by its serial number."""

    serials: ClassVar["itertools.count[int]"]
    serial: int

    def __new__(cls, **options: Any) -> Self:
        scope = object.__new__(cls)
        scope.serial = next(cls.serials)
        return scope

    def __hash__(self) -> int:
        return self.serial


class _Loop(asyncio.BaseEventLoop):
    """A loop whose clock jumps to the next timer, and that holds back a frozen process's callbacks."""

    _ready: deque[asyncio.Handle]
    _thread_id: int | None  # set while it runs

    def __init__(self, time_limit: float) -> None:
        super().__init__()
        self.set_debug(False)
        self.set_task_factory(self._new_task)
        self.now = 0.0
        self.tasks: dict[asyncio.Task[Any], Process | None] = {}
        self.processes: list[Process] = []
        self.errors: list[BaseException] = []
        self._time_limit = time_limit
        self._serials = itertools.count()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []  # a heap, by time and then serial
        self._compact_at = _SPARE_TIMERS
        self._turns_left = _MAX_TURNS_PER_INSTANT
        self._unwinding = False

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        if when != math.inf:
            heapq.heappush(self._timers, (when, next(self._serials), timer))
        if len(self._timers) > self._compact_at:
            self._timers[:] = sorted(entry for entry in self._timers if not entry[2].cancelled())
            self._compact_at = _SPARE_TIMERS + 2 * len(self._timers)
        return timer

    def run_in_executor(self, executor: Any, function: Any, *args: Any) -> Any:  # type: ignore[override]
        """Makes a `FunctionThread`'s call at once, and gives its result after the time that it has spent."""
        if not isinstance(executor, FunctionThread):
            raise RuntimeError("threads cannot run in virtual time; call the function directly")
        began = self.now
        outcome = self.create_future()
        try:
            settle = partial(outcome.set_result, function(*args))
        except Exception as error:
            settle = partial(outcome.set_exception, error)
        ends_at = self.now
        self.now = began
        self.call_at(ends_at, lambda: outcome.cancelled() or settle())
        return outcome

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._unwinding:
            self.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def _write_to_self(self) -> None:
        """There is no selector to wake."""

    def _new_task(self, loop: Any, coroutine: Any, /, **options: Any) -> asyncio.Task[Any]:
        task = _Task.__new__(_Task)
        task.serial = next(self._serials)
        _Task.__init__(task, coroutine, loop=self, **options)
        self.tasks[task] = _current.get()
        task.add_done_callback(self.tasks.pop)
        return task

    def _run_once(self) -> None:
        ready = self._ready
        if self._unwinding:
            self._cancel_all()
        elif not ready:
            self._advance()
        self._turns_left -= 1
        if self._turns_left < 0:
            raise self._stalled("livelock: tasks keep running without letting time pass")
        while self._timers and self._timers[0][0] <= self.now:
            ready.append(heapq.heappop(self._timers)[2])
        for _ in range(len(ready)):
            handle: Any = ready.popleft()
            if handle._cancelled:
                continue
            process = handle._context.get(_current)
            if process is None or process._running or self._unwinding:
                handle._run()
            else:
                process._held.append(handle)

    def _advance(self) -> None:
        """Moves the clock on to the next timer."""
        while self._timers and self._timers[0][2].cancelled():
            heapq.heappop(self._timers)
        if not self._timers:
            raise self._stalled("deadlock: every task waits and no timer is set")
        when = self._timers[0][0]
        if when > self._time_limit:
            raise self._stalled(f"the time limit of {self._time_limit} s has passed")
        if when > self.now:
            self.now = when
            self._turns_left = _MAX_TURNS_PER_INSTANT

    def _stalled(self, cause: str) -> Stalled:
        """Returns an error that says where each live task is waiting."""
        lines = [
            f"  {process or 'main'}: {_call_chain(task)}"
            for task, process in self.tasks.items()
            if not task.done() and (process is None or process.alive)
        ]
        return Stalled("\n".join([f"{cause}, at {self.now} s", *lines[:_MAX_TASKS_REPORTED]]))

    def _cancel_all(self) -> None:
        for task in self.tasks:
            _close_unstarted_coroutine(task)
            task.cancel()
        if not self.tasks:
            self.stop()

    def unwind(self) -> None:
        """Unwinds the tasks that are left. Each is cancelled at every await, even a shielded one."""
        self._unwinding = True
        self._turns_left = _MAX_UNWINDING_TURNS
        for process in self.processes:
            self._ready.extend(process._held)
            process._held.clear()
        self.run_forever()
        self._timers.clear()


def _close_unstarted_coroutine(task: asyncio.Task[Any]) -> None:
    """Closes the coroutine inside a wrapper of anyio's that will never start, or it would warn of that."""
    wrapper: Any = task.get_coro()
    if not inspect.iscoroutine(wrapper) or inspect.getcoroutinestate(wrapper) != inspect.CORO_CREATED:
        return
    for argument in inspect.getcoroutinelocals(wrapper).values():
        inner = getattr(argument, "_coro", None)
        if inspect.iscoroutine(inner):
            inner.close()


def _call_chain(task: asyncio.Task[Any]) -> str:
    """Returns the functions and lines at which a task waits, outermost first."""
    calls = []
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        calls.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
        coroutine = coroutine.cr_await
    return " > ".join(calls)


def _running_loop() -> _Loop:
    loop = asyncio.get_running_loop()
    if not isinstance(loop, _Loop):
        raise RuntimeError("this needs virtual time; start the coroutine with virtual_time.run")
    return loop


class Process:
    """A task that runs `function(*args)` and, with all its descendants, can be frozen or killed.

    A process that freezes or kills itself runs on until its next await.
    """

    def __init__(
        self, name: str, function: Callable[..., Coroutine[Any, Any, object]], *args: object
    ) -> None:
        self.name = name
        self.error: BaseException | None = None
        self._loop = _running_loop()
        self._running = True
        self._held: list[asyncio.Handle] = []  # the callbacks that fell due while it was not running
        self._ended = asyncio.Event()
        self._error_seen = False
        self._context = copy_context()
        self._context.run(_current.set, self)
        self._loop.processes.append(self)
        self._context.run(self._start, function, args)

    def __repr__(self) -> str:
        return f"{self.name} (frozen)" if self.frozen else self.name

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    @property
    def frozen(self) -> bool:
        return self.alive and not self._running

    def freeze(self) -> None:
        """Stops the process, as SIGSTOP does. Timers that fall due meanwhile fire on thawing."""
        self._running = False

    def thaw(self) -> None:
        if self.frozen:
            self._running = True
            self._loop._ready.extendleft(reversed(self._held))
            self._held.clear()

    def kill(self) -> None:
        """Ends the process, as SIGKILL does.

        Not even its `finally` blocks run until the whole run is over, and then they pass no await.
        """
        self._running = False
        self._ended.set()

    def signal(self, handler: Callable[[], object]) -> None:
        """Runs a function inside the process once it is not frozen. Use it to cancel the process's scopes."""
        self._loop.call_soon(handler, context=self._context)

    async def wait(self) -> None:
        """Returns once the process has ended or been killed, or raises what it raised."""
        await self._ended.wait()
        if self.error:
            self._error_seen = True
            raise self.error

    def _start(self, function: Callable[..., Coroutine[Any, Any, object]], args: tuple[object, ...]) -> None:
        task = self._loop.create_task(function(*args), name=self.name)
        task.add_done_callback(self._exit)

    def _exit(self, task: asyncio.Task[Any]) -> None:
        error = None if task.cancelled() else task.exception()
        if self.alive:
            self.error = error
            self.kill()


@contextmanager
def _found_quickly(loop: _Loop) -> Iterator[None]:
    """Has asyncio and anyio find the running loop without the system call that Python 3.11 makes for it."""
    find = asyncio.get_running_loop

    def get_running_loop() -> asyncio.AbstractEventLoop:
        return loop if loop._thread_id == get_ident() else find()

    with ExitStack() as patches:
        for module in (asyncio, asyncio.events, anyio_backend):
            patches.enter_context(patch.object(module, "get_running_loop", get_running_loop))
        yield


def current_process() -> Process | None:
    return _current.get()


def wall_clock(start: float = EPOCH) -> Callable[[], float]:
    """Returns a clock in epoch seconds that read `start` when this run began. It outlives the run."""
    loop = _running_loop()
    return lambda: start + loop.now


def run(function: Callable[..., Awaitable[T]], *args: object, time_limit: float = math.inf) -> T:
    """Runs `function(*args)` from time 0, then kills whatever it left running.

    An error that nobody saw, in a callback or in a process never waited for, is raised from here.
    """
    loop = _Loop(time_limit)
    _CancelScope.serials = itertools.count()

    async def main() -> T:
        return await function(*args)

    with patch.object(anyio_backend, "CancelScope", _CancelScope), _found_quickly(loop):
        try:
            return loop.run_until_complete(main())
        finally:
            unseen = [each.error for each in loop.processes if each.error and not each._error_seen]
            try:
                loop.unwind()
            finally:
                loop.close()
            errors = unseen + loop.errors
            if errors:
                raise errors[0]
