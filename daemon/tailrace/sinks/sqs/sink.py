"""The SQS sink."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

import pydantic

from tailrace.sinks.endpoint import Url
from tailrace.sinks.events.addresses import Address, queue_address
from tailrace.sinks.events.aws import AwsSettings, MessageChannel
from tailrace.sinks.events.channel import Description, Failure
from tailrace.sinks.events.envelope import Envelope, Event
from tailrace.sinks.events.sink import EventSink
from tailrace.sinks.protocol import Destination, Sink
from tailrace.sinks.settings import read_settings

_USUAL_LIMIT = 1 << 20


class Settings(AwsSettings):
    """The SQS sink's settings."""

    queue_url: Url

    @pydantic.field_validator("queue_url", mode="before")
    @classmethod
    def _names_a_queue(cls, url: str) -> str:
        queue_address(url)
        return url

    @property
    def address(self) -> Address:
        return queue_address(self.queue_url)


class Queue(MessageChannel):
    """One queue, standard or FIFO."""

    service = "sqs"
    kind = "queue"
    setting = "QUEUE_URL"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._url = settings.queue_url

    async def describe(self) -> Description:
        reply = await self.ask("get_queue_attributes", QueueUrl=self._url, AttributeNames=["All"])
        if "Attributes" not in reply:
            raise self.garbled()
        return Description(int(reply["Attributes"].get("MaximumMessageSize", _USUAL_LIMIT)))

    async def send(self, events: Sequence[Event]) -> Sequence[Failure | None]:
        entries = self.entries(events, "MessageBody")
        return self.outcomes(
            events, await self.call("send_message_batch", QueueUrl=self._url, Entries=entries)
        )


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(Settings, destination)
    async with aclosing(Queue(settings)) as queue:
        yield EventSink(queue, Envelope(destination), settings)
