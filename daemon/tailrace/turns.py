"""Taking turns at a kind of call, without letting the calls that keep failing use up the turns."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import anyio


class _Turn:
    """One task's place in each of some limiters."""

    def __init__(self, limiters: Sequence[anyio.CapacityLimiter]) -> None:
        self.task = anyio.get_current_task().id
        self._limiters = limiters
        self._held: list[anyio.CapacityLimiter] = []

    async def take(self) -> None:
        for limiter in self._limiters:
            try:
                limiter.acquire_nowait()  # which costs no pass of the event loop
            except anyio.WouldBlock:
                await limiter.acquire()
            self._held.append(limiter)

    def give_up(self) -> None:
        while self._held:
            self._held.pop().release()


_current: ContextVar[_Turn | None] = ContextVar("turn", default=None)
_on_pause: ContextVar[Callable[[], None]] = ContextVar("before_standing_aside", default=lambda: None)


@asynccontextmanager
async def turn_at(*limiters: anyio.CapacityLimiter) -> AsyncIterator[None]:
    """Holds a token of each limiter, except while this task waits to retry a call.

    So take any lock that is held across a call `without_turn`. Otherwise its holder could queue for a turn,
    while those that have the turns wait for the lock.
    """
    turn = _Turn(limiters)
    token = _current.set(turn)
    try:
        await turn.take()
        yield
    finally:
        turn.give_up()
        _current.reset(token)


@asynccontextmanager
async def without_turn() -> AsyncIterator[None]:
    """Gives up this task's turn, if it has one, and queues for it again afterwards."""
    turn = _current.get()
    if turn is None or turn.task != anyio.get_current_task().id:
        yield
        return
    turn.give_up()
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)
    await turn.take()


@contextmanager
def before_standing_aside(give_up: Callable[[], None]) -> Iterator[None]:
    """Has `stand_aside` call a function first. That is for a turn which is not taken again afterwards."""
    token = _on_pause.set(give_up)
    try:
        yield
    finally:
        _on_pause.reset(token)


async def stand_aside(seconds: float) -> None:
    """Sleeps before a retry, and lets another task have the turn meanwhile."""
    _on_pause.get()()
    async with without_turn():
        await anyio.sleep(seconds)
