"""Telling which projection's code blocks its event loop, does not return, or is slow over each record."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tailrace.tasks import monotonic

T = TypeVar("T")

_LONG_CALL_SECONDS = 5
_SLOW_RECORD_SECONDS = 0.005  # a lane then passes under 200 a second
_TELLING_SECONDS = 1  # of deriving, before its pace means anything
_RECENT_PAGE_SECONDS = 3
_LONG_STEP_SECONDS = 0.01  # a shorter run between two awaits is ordinary work
_BLOCKING_SECONDS = 1  # in one step, or in the long steps of a window
_WINDOW_SECONDS = 30
_ADVICE = "run blocking code in a thread"


class _Step(NamedTuple):
    """A run of one projection's code between two awaits."""

    projection: str
    started: float
    seconds: float = 0  # once it has ended


@dataclass(eq=False)
class Pace:
    """How far a lane or a build has come in deriving one page. The projection's thread counts."""

    clock: Callable[[], float]  # the event loop's, for use on that thread
    started: float
    record_started: float = math.inf
    records: int = 0  # that it has begun
    ended: float = math.inf

    def counting(self, records: Iterable[T]) -> Iterator[T]:
        for record in records:
            self.records += 1
            self.record_started = self.clock()
            yield record


class FunctionWatch:
    """The users' code that runs in one worker. Steps are noted from the users' thread."""

    def __init__(self) -> None:
        self._open_calls: dict[str, dict[object, float]] = {}  # when each began, by projection
        self._open_paces: dict[str, list[Pace]] = {}
        self._ended_paces: dict[str, deque[Pace]] = {}  # oldest first
        self._step: _Step | None = None
        self._long_steps: dict[str, deque[_Step]] = {}

    @staticmethod
    def current() -> "FunctionWatch":
        """Returns the watch that covers this task, or else a new one."""
        return _current.get() or FunctionWatch()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Covers the calls of this task, and of the tasks that it starts."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def calling(self, projection: str) -> Iterator[None]:
        calls = self._open_calls.setdefault(projection, {})
        call = object()
        calls[call] = monotonic()
        try:
            yield
        finally:
            del calls[call]

    @contextmanager
    def deriving(self, projection: str) -> Iterator[Pace]:
        """Times the computed fields and the mapper over one page."""
        pace = Pace(asyncio.get_running_loop().time, started=monotonic())
        open_paces = self._open_paces.setdefault(projection, [])
        open_paces.append(pace)
        try:
            yield pace
        finally:
            pace.ended = monotonic()
            open_paces.remove(pace)
            self._lately_ended(projection, pace.ended).append(pace)

    def step_began(self, projection: str, now: float) -> None:
        self._step = _Step(projection, now)

    def step_ended(self, now: float) -> None:
        step = self._step
        self._step = None
        if step is None or now - step.started < _LONG_STEP_SECONDS:
            return
        steps = self._long_steps.setdefault(step.projection, deque())
        while steps and _is_old(steps[0], now):
            steps.popleft()
        steps.append(step._replace(seconds=now - step.started))

    def slowness(self, projection: str) -> str:
        """Returns how the projection's code holds it up, or nothing if it does not."""
        if seconds := self.slow_record_seconds(projection):
            return _describe_pace(seconds)
        return self._slow_calls(projection, monotonic())

    def slow_record_seconds(self, projection: str) -> float:
        """Returns how long deriving a record takes, or has taken so far. It is 0 unless that is slow."""
        now = monotonic()
        open_paces = self._open_paces.get(projection, [])
        running_for = max((now - pace.record_started for pace in open_paces), default=0)
        if running_for >= _TELLING_SECONDS:
            return running_for
        paces = [*self._lately_ended(projection, now), *open_paces]
        seconds = sum(min(pace.ended, now) - pace.started for pace in paces)
        records = max(1, sum(pace.records for pace in paces))
        if seconds < _TELLING_SECONDS or seconds / records < _SLOW_RECORD_SECONDS:
            return 0
        return seconds / records

    def _lately_ended(self, projection: str, now: float) -> deque[Pace]:
        paces = self._ended_paces.setdefault(projection, deque())
        while paces and now - paces[0].ended >= _RECENT_PAGE_SECONDS:
            paces.popleft()
        return paces

    def _slow_calls(self, projection: str, now: float) -> str:
        step = self._step
        calls = self._open_calls.get(projection, {})
        if step and now - step.started >= _BLOCKING_SECONDS:
            if step.projection == projection:
                return f"its code has blocked the event loop for {now - step.started:.0f} s; {_ADVICE}"
            if calls:
                return f"it waits for {step.projection}, whose code blocks the event loop that they share"
        steps = self._long_steps.get(projection, deque()).copy()
        blocked = sum(one.seconds for one in steps if not _is_old(one, now))
        if blocked >= _BLOCKING_SECONDS:
            return f"its code has lately blocked the event loop for {blocked:.0f} s in all; {_ADVICE}"
        waited = now - min(calls.values(), default=now)
        if waited >= _LONG_CALL_SECONDS:
            return f"a call has not returned for {waited:.0f} s"
        return ""


_current: ContextVar[FunctionWatch | None] = ContextVar("function_watch", default=None)


def _describe_pace(seconds: float) -> str:
    """Returns words for functions that take so long over each record."""
    if seconds < 1:
        return f"its computed fields or mapper take {seconds * 1000:.0f} ms for a record"
    return f"its computed fields or mapper take {seconds:.0f} s or more for a record"


def _is_old(step: _Step, now: float) -> bool:
    return now - (step.started + step.seconds) > _WINDOW_SECONDS
