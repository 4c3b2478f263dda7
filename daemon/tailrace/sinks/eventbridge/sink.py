"""The EventBridge sink. An entry's detail is the whole CloudEvent."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import pydantic

from tailrace.errors import SetupError, UsageError
from tailrace.sinks.eventbridge import numbers
from tailrace.sinks.events.addresses import Address, bus_address
from tailrace.sinks.events.aws import AwsChannel, AwsSettings
from tailrace.sinks.events.channel import Description, Failure
from tailrace.sinks.events.envelope import Envelope, Event
from tailrace.sinks.events.sink import EventSink
from tailrace.sinks.protocol import Destination, Sink
from tailrace.sinks.settings import read_settings

_MOST_BYTES = 999_999  # "less than 1 MB", whichever megabyte is meant
_TIME_BYTES = 14  # what EventBridge counts for an entry's time
_LONGEST_SOURCE = 256


class Settings(AwsSettings):
    """The EventBridge sink's settings."""

    bus: str

    @pydantic.field_validator("bus")
    @classmethod
    def _names_a_bus(cls, name_or_arn: str) -> str:
        bus_address(name_or_arn)
        return name_or_arn

    @property
    def address(self) -> Address:
        return bus_address(self.bus)


class Bus(AwsChannel):
    """One classic event bus."""

    service = "events"
    kind = "bus"
    setting = "BUS"
    ordered = False
    drops_when_missing = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._bus = settings.bus
        self._refusals = 0  # tells apart two buses that were made in the same second

    async def describe(self) -> Description:
        try:
            reply = await self.ask("describe_event_bus", Name=self._bus)
        except SetupError:
            self._refusals += 1
            raise
        if "Name" not in reply and "Arn" not in reply:
            raise self.garbled()
        return Description(_MOST_BYTES, incarnation=(reply.get("CreationTime"), self._refusals))

    def size(self, event: Event) -> int:
        return len(event.body) + len(event.source) + len(event.type) + _TIME_BYTES

    async def send(self, events: Sequence[Event]) -> Sequence[Failure | None]:
        reply = await self.call("put_events", Entries=[self._entry(event) for event in events])
        results = reply.get("Entries", [])
        if len(results) != len(events):  # they are matched by position
            raise self.garbled()
        return [self._outcome(result) for result in results]

    def _entry(self, event: Event) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "EventBusName": self._bus,
            "Source": event.source,
            "DetailType": event.type,
            "Detail": event.body,
        }
        if event.time:
            entry["Time"] = event.time
        return entry

    def _outcome(self, result: Any) -> Failure | None:
        if result.get("ErrorCode"):
            return self.entry_failure(result["ErrorCode"])
        return None if result.get("EventId") else self.garbled()


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(Settings, destination)
    envelope = Envelope(destination, numbers.dumps)
    if len(envelope.source) > _LONGEST_SOURCE:
        raise UsageError(
            f"Sink {destination.sink}: EventBridge takes a source of {_LONGEST_SOURCE} characters at most, "
            f"and {envelope.source} is longer. Shorten the name of the projection or of the state table."
        )
    async with aclosing(Bus(settings)) as bus:
        yield EventSink(bus, envelope, settings)
