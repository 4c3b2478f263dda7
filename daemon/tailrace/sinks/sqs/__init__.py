"""Each change as a message in an SQS queue."""

from collections.abc import Mapping

from tailrace.permissions import Policy
from tailrace.sinks.descriptor import SinkDescriptor
from tailrace.sinks.events.addresses import allow_at, queue_address


def _grant_daemon(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    queue = queue_address(settings["queue_url"]).or_in(settings.get("region"))
    allow_at(policy, queue, "sqs", queue.name, "GetQueueAttributes", "SendMessage")
    return []


DESCRIPTOR = SinkDescriptor(
    type_name="sqs",
    factory="tailrace.sinks.sqs.sink:open_sink",
    required_settings=("queue_url",),
    relays=True,
    grant_daemon=_grant_daemon,
)
