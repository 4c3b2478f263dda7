"""Each change as a message to an SNS topic."""

from collections.abc import Mapping

from tailrace.permissions import Policy
from tailrace.sinks.descriptor import SinkDescriptor
from tailrace.sinks.events.addresses import allow_at, topic_address


def _grant_daemon(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    topic = topic_address(settings["topic_arn"])
    allow_at(policy, topic, "sns", topic.name, "GetTopicAttributes", "Publish")
    return []


DESCRIPTOR = SinkDescriptor(
    type_name="sns",
    factory="tailrace.sinks.sns.sink:open_sink",
    required_settings=("topic_arn",),
    relays=True,
    grant_daemon=_grant_daemon,
)
