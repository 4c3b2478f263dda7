"""What a queue, a topic, a bus or a webhook must tell and do, to be a sink."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import anyio

from tailrace.errors import BadRecord, SetupError, Transient
from tailrace.sinks.events.envelope import Event
from tailrace.tasks import monotonic

# A bus is described after each write, out of a small quota that the account's deploys need too.
_SECONDS_BETWEEN_DESCRIPTIONS = 0.1

Failure: TypeAlias = BadRecord | Transient | SetupError
"""Why an event was not taken. Only `BadRecord` is the event's own fault."""


class Description(NamedTuple):
    """What a destination says of itself."""

    most_bytes: float  # of one event, and of all the events of a request
    incarnation: Hashable = None  # differs once the destination has been deleted and made again


class Channel(ABC):
    """The way to one destination. Its methods raise `Transient` or `SetupError`, and never retry."""

    name: str  # for messages, as in "the queue orders"
    ordered: bool  # whether it keeps the order in which an item's events arrive
    events_per_request: int
    drops_when_missing = False  # whether it takes events although the destination does not exist

    @abstractmethod
    async def describe(self) -> Description: ...

    @abstractmethod
    async def send(self, events: Sequence[Event]) -> Sequence[Failure | None]:
        """Makes one request, and returns None for each event that was taken, or else why it was not.

        Raises `BadRecord` if the whole request is refused for what it holds.
        """

    async def check(self) -> None:
        """Raises unless the destination can be reached. Sends no event."""
        await self.describe()

    def size(self, event: Event) -> int:
        """Returns the bytes that an event counts for."""
        return len(event.body)


class Descriptions:
    """A channel's latest description. Writes that ask for a new one at the same time share one call."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._latest: Description | None = None
        self._calls_begun = 0
        self._next_call = 0.0  # the earliest time for it
        self._calling = anyio.Lock()

    async def latest(self) -> Description:
        return self._latest or await self.fresh()

    async def fresh(self) -> Description:
        """Returns the answer to a call that began after this one."""
        begun_before = self._calls_begun
        async with self._calling:
            if self._latest is None or self._calls_begun == begun_before:
                await anyio.sleep(max(0, self._next_call - monotonic()))
                self._next_call = monotonic() + _SECONDS_BETWEEN_DESCRIPTIONS
                self._calls_begun += 1
                self._latest = None  # so that no write starts from it if the call fails
                self._latest = await self._channel.describe()
            return self._latest
