"""Each change as a request to a webhook."""

from tailrace.sinks.descriptor import SinkDescriptor

DESCRIPTOR = SinkDescriptor(
    type_name="http",
    factory="tailrace.sinks.http.sink:open_sink",
    required_settings=("url",),
    relays=True,
)
