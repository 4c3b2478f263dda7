"""How long each event takes to show in one aggregate row, by the row's watermarks."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping

from benchmarks.kinds.events import TABLE
from tailrace.plan.values import Item
from tailrace.rows.stamps import read_stamp, revision_of
from tailrace.state.registry import ShardEntry
from tailrace.testing.memory import MemoryDynamo


class Staleness:
    """Watches the writes to a store that has only the one row, from now on."""

    def __init__(self, store: MemoryDynamo) -> None:
        self._store = store
        self._began = store.clock()
        self._watermarks: dict[int, dict[str, str]] = {}  # of the row or its shadow, by revision
        self._shown: dict[int, list[tuple[int, float]]] = defaultdict(list)  # by shard: watermarks, and when
        store.on_write = self._written

    def _written(self, table: str, old: Item | None, new: Item | None) -> None:
        if new is None or not (revision := revision_of(new)):
            return
        stamp = read_stamp(new["row"]["M"] if "row" in new else new)
        if stamp and stamp.watermarks:
            self._watermarks[revision] = stamp.watermarks
        if table == TABLE:
            for shard, watermark in self._watermarks.get(revision, {}).items():
                self._shown[int(shard)].append((int(watermark), self._store.clock()))

    def worst(self, registered: Mapping[int, ShardEntry]) -> float:
        """Returns the longest time from an event's write until the row showed it."""
        records = {shard.id: shard.records for shard in self._store.stream(TABLE).shards()}
        worst = 0.0
        for number, shard in registered.items():
            shown = self._shown[number]
            for record in records[shard.id]:
                if b"EVENT#" in record.keys and record.written >= self._began:
                    _, shown_at = shown[bisect_left(shown, (record.sequence,))]
                    worst = max(worst, shown_at - record.written)
        return worst
