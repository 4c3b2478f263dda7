"""One write: requests side by side, with at most one event of each line in flight.

No service promises that a failed entry holds back those behind it, so an event goes only once the one
before it in its line is settled.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from tailrace import backoff
from tailrace.errors import BadRecord, SetupError, Transient
from tailrace.sinks.events.channel import Channel, Descriptions, Failure
from tailrace.sinks.events.envelope import Envelope, Event
from tailrace.sinks.events.lines import Line
from tailrace.tasks import task_group

# Of one event in one write. The runtime's retries slow down even while a write gains ground, so leaving every
# failure to them would let a destination that fails now and then hold up a busy item.
_TRIES = 3


@dataclass(frozen=True)
class Route:
    """What all the writes of one sink share."""

    channel: Channel
    envelope: Envelope
    descriptions: Descriptions
    concurrency: int
    slots: anyio.Semaphore  # one for each request in flight


class Delivery:
    """Sends what is left of some lines. A line that fails holds up no other."""

    def __init__(self, route: Route, lines: Sequence[Line], most_bytes: float) -> None:
        self._route = route
        self._channel = route.channel
        self._lines = lines
        # Those that failed before go last, or enough of them would look like an outage at every retry.
        waiting = [line for line in lines if not line.is_done]
        self._ready = deque(sorted(waiting, key=lambda line: line.failures))
        self._most_bytes = most_bytes
        self._limit_is_fresh = False
        self._failure: Transient | SetupError | None = None
        self._fruitless_requests = 0  # in a row

    async def run(self) -> None:
        """Returns once every line is done. It raises only after the requests in flight are answered."""
        async with task_group() as group:
            for _ in range(min(self._route.concurrency, len(self._ready))):
                group.start_soon(self._work)
        if self._failure and not all(line.is_done for line in self._lines):
            raise self._failure

    @property
    def _may_go_on(self) -> bool:
        is_outage = self._fruitless_requests >= self._route.concurrency + _TRIES
        return not is_outage and not isinstance(self._failure, SetupError)

    async def _work(self) -> None:
        while self._ready and self._may_go_on:
            async with self._route.slots:
                lines, events = self._next_request()
                if not lines:
                    return
                failures = await self._send(events)
            failed = self._settle(lines, failures)
            again = [line for line in failed if line.tries < _TRIES]
            if again and self._may_go_on:
                await anyio.sleep(backoff.delay(max(line.tries for line in again)))
                self._ready.extend(again)

    def _next_request(self) -> tuple[list[Line], list[Event]]:
        """Takes as many lines as one request has room for. An event that is too large goes by itself."""
        lines: list[Line] = []
        events: list[Event] = []
        size = 0
        while self._ready and self._may_go_on and len(events) < self._channel.events_per_request:
            line = self._ready.popleft()
            try:
                event = self._route.envelope.event(line.next)
            except BadRecord as error:
                self._advance(line, str(error))
                continue
            size += self._channel.size(event)
            if events and size > self._most_bytes:
                self._ready.appendleft(line)
                break
            lines.append(line)
            events.append(event)
        return lines, events

    async def _send(self, events: Sequence[Event]) -> Sequence[Failure | None]:
        try:
            await self._require_room(events[0])
            return await self._channel.send(events)
        except (Transient, SetupError) as failure:
            return [failure] * len(events)
        except BadRecord as refusal:
            if len(events) == 1:
                return [refusal]
        # The refusal does not say which event is at fault, if any: the limit may have been lowered.
        half = len(events) // 2
        return [*await self._send(events[:half]), *await self._send(events[half:])]

    async def _require_room(self, event: Event) -> None:
        size = self._channel.size(event)
        if size > self._most_bytes and not self._limit_is_fresh:  # it may have been raised for a redrive
            self._most_bytes = (await self._route.descriptions.fresh()).most_bytes
            self._limit_is_fresh = True
        if size > self._most_bytes:
            raise BadRecord(
                f"The event is too large: it has {size:,} bytes, and {self._channel.name} takes "
                f"{self._most_bytes:,}. Send fewer fields, or raise that limit if you can."
            )

    def _settle(self, lines: Sequence[Line], failures: Sequence[Failure | None]) -> list[Line]:
        """Notes what became of a request, and returns the lines whose event is still due."""
        failed = []
        for line, failure in zip(lines, failures, strict=True):
            if failure is None:
                self._advance(line, None)
            elif isinstance(failure, BadRecord):
                self._advance(line, str(failure))
            else:
                line.failures += 1
                line.tries += 1
                failed.append(line)
                if not isinstance(self._failure, SetupError):
                    self._failure = failure
        if len(failed) == len(lines):
            self._fruitless_requests += 1
        else:
            self._fruitless_requests = 0
        return failed

    def _advance(self, line: Line, rejection: str | None) -> None:
        line.settle(rejection)
        if not line.is_done:
            self._ready.appendleft(line)  # a long line decides how long the write takes, so it goes on
