"""Where a shard's lanes stand, kept so that the reader need not ask thousands of them at each change."""

from collections import Counter
from collections.abc import Collection

from tailrace.engine.lane import Lane
from tailrace.sources.log import Position


class LanePlaces:
    """The open lanes by the sequence number that each has read to.

    It must be told of a lane that has moved, or that may have room again. One that has lost its room is
    found out when it is next looked at.
    """

    def __init__(self) -> None:
        self._changed: dict[Lane, None] = {}
        self._sequence_of: dict[Lane, int] = {}
        self._lanes_at: Counter[int] = Counter()
        self._ready_at: dict[int, dict[Lane, None]] = {}

    def note(self, lane: Lane) -> None:
        self._changed[lane] = None

    def remove(self, lane: Lane) -> None:
        self._changed.pop(lane, None)
        sequence = self._sequence_of.pop(lane, None)
        if sequence is None:
            return
        self._not_ready(lane, sequence)
        self._lanes_at[sequence] -= 1
        if not self._lanes_at[sequence]:
            del self._lanes_at[sequence]

    def sequences(self) -> Collection[int]:
        """Returns those at which any lane stands."""
        self._catch_up()
        return self._lanes_at.keys()

    def ready_positions(self) -> dict[int, Position]:
        """Returns those of the lanes that have room, by sequence number."""
        self._catch_up()
        positions = {}
        for sequence, lanes in list(self._ready_at.items()):
            while lanes and sequence not in positions:
                lane = next(reversed(lanes))
                if lane.has_room and lane.read:
                    positions[sequence] = lane.read
                else:
                    self._not_ready(lane, sequence)
        return positions

    def ready_lanes(self, first: int, last: int) -> list[Lane]:
        """Returns the lanes that have room, and stand at these sequence numbers or between them."""
        sequences = [sequence for sequence in self.ready_positions() if first <= sequence <= last]
        return [lane for sequence in sequences for lane in self._ready_at[sequence] if lane.has_room]

    def _catch_up(self) -> None:
        for lane in list(self._changed):
            self.remove(lane)
            if lane.read is None:
                continue
            sequence = lane.read.sequence
            self._sequence_of[lane] = sequence
            self._lanes_at[sequence] += 1
            if lane.has_room:
                self._ready_at.setdefault(sequence, {})[lane] = None

    def _not_ready(self, lane: Lane, sequence: int) -> None:
        lanes = self._ready_at.get(sequence, {})
        lanes.pop(lane, None)
        if not lanes:
            self._ready_at.pop(sequence, None)
