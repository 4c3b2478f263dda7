"""Each change as a message to an SNS topic."""

from tailrace.sinks.descriptor import SinkDescriptor

DESCRIPTOR = SinkDescriptor(
    type_name="sns",
    factory="tailrace.sinks.sns.sink:open_sink",
    required_settings=("topic_arn",),
    relays=True,
)
