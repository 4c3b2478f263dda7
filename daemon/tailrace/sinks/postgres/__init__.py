"""Current state as a typed relation in PostgreSQL."""

from tailrace.sinks.descriptor import SinkDescriptor

DESCRIPTOR = SinkDescriptor(
    type_name="postgres",
    factory="tailrace.sinks.postgres.sink:open_sink",
    extra="postgres",
    required_settings=("url",),
)
