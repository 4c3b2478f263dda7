"""The tombstones as an output, so that a load does not act on one whose parent has come back meanwhile.

The lanes would drop it first, but a load runs ahead of them.
"""

from collections.abc import Iterator, Sequence

from tailrace.operators.cascade.family import Family
from tailrace.operators.comparison import Coverage, Row, last_of
from tailrace.operators.expiring import write_each
from tailrace.operators.protocols import LogPlaces, Output, PastNeeded
from tailrace.operators.view_rows import BookkeepingLocator
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Key
from tailrace.state.entry_keys import tombstones_prefix
from tailrace.state.fence import Fence


def tombstones_output(family: Family) -> Output:
    returns = _Returns(family)
    locator = BookkeepingLocator(family.context, tombstones_prefix(family.cascade.name))
    return Output("tombstones", locator, loader=returns, past_reader=returns, comparer=returns, internal=True)


class _Returns:
    """A tombstone has a past if its parent was created since the old lanes' place."""

    only_found_rows = True

    def __init__(self, family: Family) -> None:
        self._family = family

    def needs(self, row: Row) -> PastNeeded:
        return PastNeeded.SINCE_OLD_LANES

    def entries(self, shard: int, record: LogRecord, places: LogPlaces) -> Iterator[tuple[Key, bool]]:
        if self._family.is_return(record):
            yield self._family.tombstones.key(record.key), True

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        """The new lanes replay any removal that followed, and so write its tombstone again."""
        spent = [row.key for row in rows if await last_of(row.past())]
        await write_each(fence, list(map(self._family.store.delete, spent)))

    # No cut shows which tombstones there should be.

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, None]]:
        return []

    async def compare(self, row: Row) -> None:
        return None

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=False)
