"""The sink that passes each change on through a channel, at least once."""

from collections.abc import Mapping
from typing import Literal

import anyio
import pydantic

from tailrace.errors import Transient
from tailrace.sinks.events.channel import Channel, Description, Descriptions
from tailrace.sinks.events.delivery import Delivery, Route
from tailrace.sinks.events.envelope import Envelope
from tailrace.sinks.events.lines import Unfinished, lines_of, rejections
from tailrace.sinks.protocol import Batch, Generation
from tailrace.sinks.settings import FlushSeconds


class EventSettings(pydantic.BaseModel):
    """The settings that every such sink has."""

    concurrency: int = pydantic.Field(16, ge=1, le=256)
    flush_seconds: FlushSeconds = 0


class EventSink:
    """A `Sink` that has no generations, and takes nothing back."""

    keeps: Literal["changes"] = "changes"

    def __init__(self, channel: Channel, envelope: Envelope, settings: EventSettings) -> None:
        self.flush_seconds = settings.flush_seconds
        self._channel = channel
        self._descriptions = Descriptions(channel)
        slots = anyio.Semaphore(settings.concurrency)
        self._route = Route(channel, envelope, self._descriptions, settings.concurrency, slots)
        self._unfinished = Unfinished()

    async def check(self) -> None:
        await self._channel.check()

    async def create(self, generation: Generation) -> None:
        """Does nothing, since all generations go to the one destination."""

    async def publish(self, generation: Generation) -> None:
        """Does nothing, since an event is seen as soon as it is sent."""

    async def write(self, batch: Batch) -> Mapping[int, str]:
        described = await self._descriptions.latest()
        scope = (batch.generation, described.incarnation)
        lines = lines_of(batch.records, self._channel.ordered)
        self._unfinished.resume(scope, lines)
        try:
            await Delivery(self._route, lines, described.most_bytes).run()
            if self._channel.drops_when_missing:
                await self._require_still_there(described)
        except BaseException:
            self._unfinished.keep(scope, lines)
            raise
        return rejections(lines)

    async def _require_still_there(self, before: Description) -> None:
        """Raises unless the destination has existed from before the first event until after the last."""
        after = await self._descriptions.fresh()
        if after.incarnation != before.incarnation:
            raise Transient(f"Events are sent again, since {self._channel.name} was deleted and made anew.")
