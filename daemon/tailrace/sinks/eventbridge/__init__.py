"""Each change as an event on an EventBridge bus."""

from tailrace.sinks.descriptor import SinkDescriptor

DESCRIPTOR = SinkDescriptor(
    type_name="eventbridge",
    factory="tailrace.sinks.eventbridge.sink:open_sink",
    required_settings=("bus",),
    relays=True,
)
