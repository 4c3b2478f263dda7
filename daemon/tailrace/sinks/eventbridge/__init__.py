"""Each change as an event on an EventBridge bus."""

from collections.abc import Mapping

from tailrace.permissions import Policy
from tailrace.sinks.descriptor import SinkDescriptor
from tailrace.sinks.events.addresses import allow_at, bus_address


def _grant_daemon(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    bus = bus_address(settings["bus"]).or_in(settings.get("region"))
    allow_at(policy, bus, "events", f"event-bus/{bus.name}", "DescribeEventBus", "PutEvents")
    return []


DESCRIPTOR = SinkDescriptor(
    type_name="eventbridge",
    factory="tailrace.sinks.eventbridge.sink:open_sink",
    required_settings=("bus",),
    relays=True,
    grant_daemon=_grant_daemon,
)
