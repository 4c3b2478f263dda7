"""The SNS sink."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

import pydantic

from tailrace.sinks.events.addresses import Address, topic_address
from tailrace.sinks.events.aws import AwsSettings, MessageChannel
from tailrace.sinks.events.channel import Description, Failure
from tailrace.sinks.events.envelope import Envelope, Event
from tailrace.sinks.events.sink import EventSink
from tailrace.sinks.protocol import Destination, Sink
from tailrace.sinks.settings import read_settings

_USUAL_LIMIT = 256 << 10  # a topic shows its limit only if that has been set


class Settings(AwsSettings):
    """The SNS sink's settings."""

    topic_arn: str

    @pydantic.field_validator("topic_arn")
    @classmethod
    def _names_a_topic(cls, arn: str) -> str:
        topic_address(arn)
        return arn

    @property
    def address(self) -> Address:
        return topic_address(self.topic_arn)


class Topic(MessageChannel):
    """One topic, standard or FIFO."""

    service = "sns"
    kind = "topic"
    setting = "TOPIC_ARN"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._arn = settings.topic_arn

    async def describe(self) -> Description:
        reply = await self.ask("get_topic_attributes", TopicArn=self._arn)
        if "Attributes" not in reply:
            raise self.garbled()
        return Description(int(reply["Attributes"].get("MaximumMessageSize", _USUAL_LIMIT)))

    async def send(self, events: Sequence[Event]) -> Sequence[Failure | None]:
        entries = self.entries(events, "Message")
        reply = await self.call("publish_batch", TopicArn=self._arn, PublishBatchRequestEntries=entries)
        return self.outcomes(events, reply)


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(Settings, destination)
    async with aclosing(Topic(settings)) as topic:
        yield EventSink(topic, Envelope(destination), settings)
