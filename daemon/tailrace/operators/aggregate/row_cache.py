"""The aggregate rows that this worker wrote last, so that the next fold need not read them."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from tailrace.allowances import CacheSpace
from tailrace.operators.aggregate.row_state import RowState
from tailrace.plan.values import Key, pack
from tailrace.tasks import Signal

LARGEST_CACHED_BYTES = 8192
_ROW_WEIGHT = 1000


def cached_weight(size: float) -> int:
    """Returns roughly the memory of a cached row, from the bytes of its write."""
    return _ROW_WEIGHT + int(2 * size)


class _Cached(NamedTuple):
    """A row as this worker wrote it."""

    row: RowState
    contended: bool  # another worker wrote it between our last two writes


class RowCache:
    """The most recently written rows. A stale one costs a failed write, and never causes a wrong one."""

    def __init__(self, capacity: int, space: CacheSpace) -> None:
        self._space = space
        self._capacity = capacity
        self._rows: OrderedDict[Key, _Cached] = OrderedDict()

    def trusted(self, key: Key) -> RowState | None:
        """Returns the row, unless other workers write it too: a read is cheaper than a failed write."""
        cached = self._rows.get(key)
        if cached is None or cached.contended:
            return None
        return cached.row

    def newest(self, key: Key, read: RowState) -> RowState:
        """Returns the row that was read, or the cached one if that is later."""
        cached = self._rows.get(key)
        if cached is not None and cached.row.revision > read.revision:
            return cached.row
        return read

    def remember(self, key: Key, row: RowState, size: int) -> None:
        previous = self._rows.pop(key, None)
        contended = previous is not None and row.revision > previous.row.revision + 1
        self._rows[key] = _Cached(row, contended)
        self._space.admit(self, key, cached_weight(size))
        if len(self._rows) > self._capacity:
            self.forget(next(iter(self._rows)))

    def forget(self, key: Key) -> None:
        self._rows.pop(key, None)
        self._space.discard(self, key)

    def forget_if_ahead(self, key: Key, found: RowState) -> None:
        """Drops a row that has gone back behind our write, as one does that is deleted or overwritten."""
        if self.newest(key, found) is not found:
            self.forget(key)


class RowTurns:
    """Locks on rows, so that this worker's lanes take turns at each instead of conflicting."""

    def __init__(self) -> None:
        self._busy: dict[Key, Signal] = {}

    @asynccontextmanager
    async def at_all(self, keys: Iterable[Key]) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for key in sorted(keys, key=pack):  # in one order, or two lanes could wait for each other
                await held.enter_async_context(self.at(key))
            yield

    @asynccontextmanager
    async def at(self, key: Key) -> AsyncIterator[None]:
        while key in self._busy:
            await self._busy[key].wait()
        self._busy[key] = Signal()
        try:
            yield
        finally:
            self._busy.pop(key).send()
