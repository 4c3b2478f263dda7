"""Each change as a message in an SQS queue."""

from tailrace.sinks.descriptor import SinkDescriptor

DESCRIPTOR = SinkDescriptor(
    type_name="sqs",
    factory="tailrace.sinks.sqs.sink:open_sink",
    required_settings=("queue_url",),
    relays=True,
)
