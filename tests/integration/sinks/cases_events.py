"""The sinks that relay events: SQS, SNS and EventBridge on the emulator, and a webhook on loopback."""

import base64
import functools
import json
from decimal import Decimal

import boto3
from standardwebhooks import Webhook

from tailrace.cli.emulator import emulator
from tests.integration.sinks.events_stand_in import unpaced_descriptions
from tests.support.services import shared
from tests.support.sinks import RelayCase, as_json
from tests.support.webhooks import receiver

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, or so").decode()


@functools.cache
def client(service, url):
    return boto3.client(service, endpoint_url=url)


class OnEmulator(RelayCase):
    """A destination that is a queue of its own, or feeds one. Set `url` to put a proxy in the sink's way."""

    async def start(self):
        self.url = self.emulator_url = shared(emulator)
        self.sqs = self.client("sqs")
        self.resource = self.projection + (".fifo" if self.ordered else "")
        attributes = {"FifoQueue": "true"} if self.ordered else {}
        self.queue_url = self.sqs.create_queue(QueueName=self.resource, Attributes=attributes)["QueueUrl"]
        self.queue_arn = f"arn:aws:sqs:us-east-1:000000000000:{self.resource}"
        self._messages = []

    def client(self, service):
        self.cleanup.callback(client(service, self.emulator_url).close)
        return client(service, self.emulator_url)

    def messages(self):
        """Empties the queue, and returns every message that it has ever given."""
        asked = {"QueueUrl": self.queue_url, "MaxNumberOfMessages": 10, "AttributeNames": ["All"]}
        while page := self.sqs.receive_message(**asked).get("Messages"):
            self._messages += page
            handles = [{"Id": str(n), "ReceiptHandle": one["ReceiptHandle"]} for n, one in enumerate(page)]
            self.sqs.delete_message_batch(QueueUrl=self.queue_url, Entries=handles)
        return self._messages

    async def received(self):
        return [message["Body"] for message in self.messages()]


class Sqs(OnEmulator):
    name = "sqs"
    ordered = False

    def settings(self):
        return {"type": "sqs", "queue_url": self.queue_url, "endpoint_url": self.url}


class SqsFifo(Sqs):
    name = "sqs-fifo"
    ordered = True


class Sns(OnEmulator):
    name = "sns"
    ordered = False

    async def start(self):
        await super().start()
        self.sns = self.client("sns")
        attributes = {"FifoTopic": "true"} if self.ordered else {}
        self.topic_arn = self.sns.create_topic(Name=self.resource, Attributes=attributes)["TopicArn"]
        raw = {"RawMessageDelivery": "true"}
        self.sns.subscribe(TopicArn=self.topic_arn, Protocol="sqs", Endpoint=self.queue_arn, Attributes=raw)

    def settings(self):
        return {"type": "sns", "topic_arn": self.topic_arn, "endpoint_url": self.url}


class SnsFifo(Sns):
    name = "sns-fifo"
    ordered = True


class EventBridge(OnEmulator):
    name = "eventbridge"
    ordered = False

    async def start(self):
        await super().start()
        self.cleanup.enter_context(unpaced_descriptions())
        self.bridge = self.client("events")
        self.create_bus()

    def create_bus(self):
        self.bridge.create_event_bus(Name=self.resource)
        pattern = json.dumps({"source": [{"prefix": "tailrace/"}]})
        self.bridge.put_rule(Name="all", EventBusName=self.resource, EventPattern=pattern)
        targets = [{"Id": "queue", "Arn": self.queue_arn}]
        self.bridge.put_targets(Rule="all", EventBusName=self.resource, Targets=targets)

    def delete_bus(self):
        self.bridge.remove_targets(Rule="all", EventBusName=self.resource, Ids=["queue"])
        self.bridge.delete_rule(Name="all", EventBusName=self.resource)
        self.bridge.delete_event_bus(Name=self.resource)

    def settings(self):
        return {"bus": self.resource, "endpoint_url": self.url}

    async def received(self):
        """The emulator has read each fraction as a double, as this does."""
        details = []
        for message in self.messages():
            entry = json.loads(message["Body"])
            detail = entry["detail"]
            assert (entry["source"], entry["detail-type"]) == (detail["source"], detail["type"])
            details.append(json.dumps(detail))
        return details

    def form(self, document):
        return _long_numbers_as_text(as_json(document))


def _long_numbers_as_text(value):
    if isinstance(value, dict):
        return {name: _long_numbers_as_text(field) for name, field in value.items()}
    if isinstance(value, list):
        return [_long_numbers_as_text(element) for element in value]
    if isinstance(value, int | Decimal):
        if value == int(value):
            return value if -(2**63) <= value < 2**63 else str(int(value))
        return value if len(value.as_tuple().digits) <= 15 else f"{value:f}"
    return value


class Http(RelayCase):
    """A receiver that checks each signature."""

    name = "http"

    async def start(self):
        self.receiver = self.cleanup.enter_context(receiver())
        self.url = self.receiver.url

    def settings(self):
        return {"url": f"{self.url}/hooks/", "secret": SECRET}

    async def received(self):
        taken = list(self.receiver.taken)
        for request in taken:
            event = Webhook(SECRET).verify(request.body, request.headers)
            assert request.headers["webhook-id"] == event["id"]
            assert request.headers["content-type"] == "application/cloudevents+json"
        return [request.body.decode() for request in taken]


CASES = [Sqs, SqsFifo, Sns, SnsFifo, EventBridge, Http]
