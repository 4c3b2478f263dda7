"""Giving up on users' code that does not return, so that a build or a verify comes to an end.

A lane sets no limit: it holds up nothing but its own projection.
"""

import asyncio
import math
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tailrace.errors import TailraceError

T = TypeVar("T")

_SECONDS_WHILE_OTHERS_WAIT = 60
_SECONDS_ALONE = 900

_limit: ContextVar[float] = ContextVar("limit_of_a_call", default=math.inf)
_deadline: ContextVar["Deadline | None"] = ContextVar("deadline_of_calls", default=None)


class FunctionHung(TailraceError):
    """One projection's code was given up on. Its call may run on, so what it had derived is of no use."""

    def __init__(self, projection: str, seconds: float) -> None:
        super().__init__(
            f"a call of its computed fields, mapper or sink has not returned for {seconds:.0f} s"
        )
        self.projection = projection


@contextmanager
def limiting_calls(*, others_wait: bool) -> Iterator[None]:
    """Sets the limit for this task, and for the tasks that it starts."""
    token = _limit.set(_SECONDS_WHILE_OTHERS_WAIT if others_wait else _SECONDS_ALONE)
    try:
        yield
    finally:
        _limit.reset(token)


class Deadline:
    """When to give up on a run of one projection's calls. Slow ones go on, since each puts it off."""

    def __init__(self, projection: str) -> None:
        self._projection = projection
        self._at = -math.inf

    def restart(self) -> None:
        """Call it on the event loop, before the work begins."""
        self._clock = asyncio.get_running_loop().time
        self._seconds = _limit.get()
        self._at = self._clock() + self._seconds

    def put_off(self) -> None:
        """Any thread may call it. A deadline that has passed stays so."""
        now = self._clock()
        if now < self._at:
            self._at = now + self._seconds

    def cover_calls(self) -> None:
        """Has `note_call` put it off, in the current context."""
        if self._seconds < math.inf:
            _deadline.set(self)

    async def wait(self, work: Awaitable[T]) -> T:
        """Returns the work's result, or cancels it and raises `FunctionHung`."""
        if self._seconds == math.inf:
            return await work
        future = asyncio.ensure_future(work)
        try:
            while not future.done():
                if self._clock() >= self._at:
                    raise FunctionHung(self._projection, self._seconds)
                await asyncio.wait([future], timeout=self._at - self._clock())
            return future.result()
        finally:
            future.cancel()


def note_call() -> None:
    """Tells whoever waits that a user's function is being called, and so that the last one returned."""
    if deadline := _deadline.get():
        deadline.put_off()
