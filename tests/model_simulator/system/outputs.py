"""What projectors and consumers have been given."""

from typing import NamedTuple

from tailrace.testing.memory_sink import MemorySink
from tests.model_simulator.oracle.functions import mark_of


class Delivery(NamedTuple):
    """One call of a consumer."""

    change: tuple  # the event, and the marks of the old and the new image
    backfill: bool
    idempotency_key: str
    raw: tuple | None  # the raw images, if it reads them


class _Sink(MemorySink):
    """A sink that can lose a document."""

    def lose(self, place):
        """Removes a document. Returns whether there was one."""
        names = sorted(self.shown)
        if names:
            del self._records[self._published][names[place % len(names)]]
        return bool(names)


class Outputs:
    """The sinks and the consumers' deliveries, which outlast each deploy."""

    def __init__(self):
        self.sinks = {}  # by the projector's name
        self._deliveries = []  # a list from each models file

    def attach(self, plan, module):
        """Gives each new projector of a models file a sink, and listens to its consumer."""
        self._deliveries.append(getattr(module, "DELIVERED", []))
        for name, projection in plan.projections.items():
            if getattr(projection, "sink", None):
                self.sinks.setdefault(name, _Sink())

    def documents(self, name):
        return list(self.sinks[name].shown.values())

    def lose_document(self, name, place):
        return self.sinks[name].lose(place)

    def take_deliveries(self):
        """Returns what consumers have got since the last call."""
        taken = []
        for deliveries in self._deliveries:
            for event, old, new, *rest in deliveries:
                taken.append(Delivery((event, mark_of(old), mark_of(new)), *rest))
            deliveries.clear()
        return taken
