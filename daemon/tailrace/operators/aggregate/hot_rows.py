"""Which of a view's rows are hot on this worker, and when each is written next.

Time goes in *ticks*, so that a lane wakes once for all the rows that are due together. A hot row may cost
one write unit a tick.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from zlib import crc32

from tailrace.allowances import CacheSpace
from tailrace.operators.aggregate.held_effects import HeldEffects
from tailrace.plan.values import Key

TICK_SECONDS = 1 / 3
HOT_PER_SECOND = 2.5
"""A row gets hot if it is wanted more often than this: by a batch here, or by another worker's write."""

BURST = 6
"""How many times it may be wanted beyond that rate, and stay cold."""

WRITE_SECONDS = 0.3
"""What a hold leaves of `hot_row_seconds` for the write itself."""

_MOST_HEAT = 12  # so that it cools within seconds
_MOST_ROWS = 4096
_REMEMBERED_SECONDS = 5
_ROW_WEIGHT = 600
_ROUNDING = 1e-6  # of a tick, or a timer that is set for one could fall just before it


class Ticks:
    """One worker's ticks. Each worker's are shifted, so that their writes to a row seldom meet."""

    def __init__(self, worker: str) -> None:
        self._shift = crc32(worker.encode()) / 2**32

    def at(self, time: float) -> int:
        """Returns the last tick up to a time of the monotonic clock."""
        return math.floor(time / TICK_SECONDS - self._shift + _ROUNDING)

    def time_of(self, tick: int) -> float:
        return (tick + self._shift) * TICK_SECONDS


@dataclass(slots=True, eq=False)
class RowHeat:
    """How often one row has been wanted lately, and what waits for its next write."""

    wanted_at: float
    heat: float = 0  # as of then
    revision: int = 0  # after this worker's last write
    next_tick: int = 0  # of its next write, while it is hot
    writing: int = 0  # how many lanes are writing it as a hot row now
    held: dict[int, HeldEffects] = field(default_factory=dict)  # by shard

    @property
    def is_hot(self) -> bool:
        return self.heat > BURST


class HotRows:
    """The rows that were wanted last. To forget one loses nothing, since each lane keeps what it holds."""

    def __init__(self, space: CacheSpace) -> None:
        self._space = space
        self._rows: OrderedDict[Key, RowHeat] = OrderedDict()

    def get(self, key: Key) -> RowHeat | None:
        return self._rows.get(key)

    def held_for(self, key: Key) -> Mapping[int, HeldEffects]:
        """Returns what lanes hold for the row, by shard."""
        row = self._rows.get(key)
        return row.held if row else {}

    def want(self, key: Key, now: float) -> RowHeat:
        """Notes that a batch has effects on the row."""
        row = self._rows.get(key)
        if row is None:
            self._make_room(now)
            row = self._rows[key] = RowHeat(now)
            self._space.admit(self, key, _ROW_WEIGHT)
        else:
            self._rows.move_to_end(key)
            self._space.note_use(self, key)
        cooled = max(0, row.heat - HOT_PER_SECOND * (now - row.wanted_at))
        row.heat = min(cooled + 1, _MOST_HEAT)
        row.wanted_at = now
        return row

    def forget(self, key: Key) -> None:
        self._rows.pop(key, None)
        self._space.discard(self, key)

    def _make_room(self, now: float) -> None:
        while self._rows:
            key, oldest = next(iter(self._rows.items()))
            if len(self._rows) < _MOST_ROWS and now - oldest.wanted_at < _REMEMBERED_SECONDS:
                return
            self.forget(key)
