"""A thread whose event loop keeps an async client open, and makes other threads' calls on it.

anyio's `BlockingPortal` does much the same, but waits for ever in a forked child, which has no such thread.
"""

import asyncio
import ctypes
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from tailrace.client.connection import Client, Opener
from tailrace.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")

_GRACE_SECONDS = 5  # for the calls that are under way at a close
_PAUSE_SECONDS = 2  # that a fork waits for a loop to finish its step


class Closed(UsageError):
    """A call came after the client was closed."""

    def __init__(self) -> None:
        super().__init__("the client is closed; call it inside its `with`, or connect again")


class CutOff(Closed):
    """A call was under way when the client was closed, and did not finish in time."""


class LoopThread:
    """One process's async client. It is a daemon thread, so an open client never delays the exit."""

    def __init__(self, opener: Opener) -> None:
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_ThreadForEachJob())
        self._client: Future[Client] = Future()
        self._ended: Future[None] = Future()
        self._closing = False
        self._stop = asyncio.Event()
        self._awaited: set[Future[Any]] = set()  # the outcomes that callers wait for
        self._tasks: dict[Future[Any], asyncio.Task[None]] = {}  # by outcome; only the loop uses it
        self._main = self._loop.create_task(self._serve(opener))
        self._thread = threading.Thread(target=self._run, name="tailrace-client", daemon=True)
        try:
            self._thread.start()
            self._client.result()
        except BaseException:  # the failure to open, or Ctrl-C
            self._soon(self._main.cancel)
            raise

    def call(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Returns what `work` does, or raises what it raises. It sees the caller's context variables."""
        if self._is_current:
            raise UsageError(
                "the function of an update cannot call the client, which is waiting for it; "
                "read what it needs before the update"
            )
        outcome: Future[T] = Future()
        self._awaited.add(outcome)  # before the check, so that either this or the thread's end refuses it
        try:
            if self._closing or sys.is_finalizing():
                raise Closed
            self._soon(self._start, work, outcome)
            return outcome.result()
        finally:
            self._awaited.discard(outcome)
            if not outcome.done():  # Ctrl-C, or another signal's exception
                self._soon(self._cancel, outcome)

    def close(self, *, wait: bool) -> None:
        self._closing = True
        self._soon(self._stop.set)
        if wait and not self._is_current and not sys.is_finalizing():
            self._thread.join()
            self._ended.result()

    def pause_until(self, resumed: threading.Event) -> None:
        """Returns once the loop stands between two steps, where it holds no lock."""
        paused = threading.Event()

        def stand_still() -> None:
            paused.set()
            resumed.wait(2 * _PAUSE_SECONDS)

        if self._pid == os.getpid() and not self._is_current:
            self._soon(stand_still)
            paused.wait(_PAUSE_SECONDS)

    @property
    def _is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def _soon(self, callback: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop has closed, and `_run` answers whoever waits
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _run(self) -> None:
        _running.add(self)
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.get_loop().run_until_complete(self._main)
            self._ended.set_result(None)
        except BaseException as error:
            (self._ended if self._client.done() else self._client).set_exception(error)
        finally:
            self._closing = True
            _running.discard(self)
            for outcome in self._awaited.copy():
                if not outcome.done():
                    outcome.set_exception(Closed())

    async def _serve(self, opener: Opener) -> None:
        async with opener() as client:
            self._client.set_result(client)
            await self._stop.wait()
            if self._tasks:
                _, unfinished = await asyncio.wait(self._tasks.values(), timeout=_GRACE_SECONDS)
                for task in unfinished:
                    task.cancel()
                await asyncio.gather(*unfinished, return_exceptions=True)

    def _start(self, work: Callable[[Client], Awaitable[T]], outcome: Future[T]) -> None:
        async def run() -> None:
            try:
                outcome.set_result(await work(self._client.result()))
            except asyncio.CancelledError as error:
                outcome.set_exception(CutOff() if self._closing else error)
            except BaseException as error:  # even SystemExit is the caller's, and must not end the loop
                outcome.set_exception(error)

        if self._stop.is_set():
            outcome.set_exception(Closed())
            return
        self._tasks[outcome] = self._loop.create_task(run())
        self._tasks[outcome].add_done_callback(lambda _: self._tasks.pop(outcome))

    def _cancel(self, outcome: Future[Any]) -> None:
        if task := self._tasks.get(outcome):
            task.cancel()


class _ThreadForEachJob(ThreadPoolExecutor):
    """Runs the loop's blocking jobs, such as DNS lookups.

    A pool refuses jobs once the main thread has ended, while other threads may still call the client.
    """

    def submit(self, job: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> Future[T]:
        outcome: Future[T] = Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job(*arguments, **keywords))
                except BaseException as error:
                    outcome.set_exception(error)

        threading.Thread(target=run, name="tailrace-client-job", daemon=True).start()
        return outcome


_running: set[LoopThread] = set()
_forks: dict[int, threading.Event] = {}  # by forking thread: set when its fork is over


def _before_fork() -> None:
    """Pauses the loops. A lock that one held, such as an import's, would stay held in the child."""
    resumed = _forks[threading.get_ident()] = threading.Event()
    for thread in _running.copy():
        thread.pause_until(resumed)


def _after_fork_in_parent() -> None:
    _forks.pop(threading.get_ident()).set()


def _after_fork_in_child() -> None:
    """Keeps the parent's connections from ever being collected, even at exit.

    Their finalizers would end its TLS sessions, and take its sockets out of the epoll that both share.
    """
    for thread in _running:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(thread))
    _running.clear()
    _forks.clear()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
