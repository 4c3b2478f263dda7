"""Loading a join's rows from a cut, and the dead letters of the pairs that can have none."""

from collections.abc import Sequence

from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.copy.writer import CopyWriter
from tailrace.operators.join.pairs import JoinRows, Pair, pair_named_on
from tailrace.operators.view_rows import named_key
from tailrace.plan.values import Item, Key
from tailrace.rows.stamps import revision_of
from tailrace.rows.writes import RowWrite
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence


class JoinWriter(CopyWriter):
    """A join's row brings its own revision, and its dead letter names its pair."""

    def __init__(self, rows: JoinRows) -> None:
        super().__init__(rows.layout, rows.context)
        self._rows = rows

    def put(self, key: Key, item: Item, revision: int, order: str = "", adopt: bool = False) -> RowWrite:
        return super().put(key, item, revision_of(item), order, adopt)

    def _letter(self, write: RowWrite, reason: str) -> RecordFailure:
        return self._rows.letter(pair_named_on(write.item), write.key, reason)


class UnwritablePairs:
    """The pairs whose row would be too big, or have no usable key. Each contribution is a `Pair`."""

    def __init__(self, rows: JoinRows) -> None:
        self._rows = rows

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        pairs: list[Pair] = [await row.only_contribution() for row in rows]
        await fence.file([self._rows.letter(pair.name, pair.key, pair.fault) for pair in pairs])

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, None]]:
        return []

    async def compare(self, row: Row) -> Difference:
        return Difference("rejected", named_key(self._rows.view.table, row.key), None, None)

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=False)
