"""The pages that a worker has in memory: those being read, and those kept for lanes that had no room."""

from collections import defaultdict
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import anyio

from tailrace.allowances import CacheSpace
from tailrace.budget import MEGABYTE
from tailrace.engine.routing import PageIndex
from tailrace.plan.changes import SourceName
from tailrace.sources.log import Page
from tailrace.turns import turn_at

_MOST_READS = 32


@dataclass(eq=False)
class KeptPage:
    """A page of which some lane has yet to take a record."""

    page: Page
    index: PageIndex
    after: int  # the sequence number that it follows
    read_at: float

    def has_more_for(self, sequence: int) -> bool:
        return self.after <= sequence < self.page.last_sequence(self.after)


class _ReadTurns:
    """How many reads of one source may be in flight, and how many of those may bring a full page."""

    def __init__(self, size: int) -> None:
        self.reads = anyio.CapacityLimiter(_MOST_READS)
        self.full_reads = anyio.CapacityLimiter(_full_reads_in(size))


class PageShelf:
    """Holds a worker's readers to one budget: half for a source's reads in flight, and half for kept pages.

    When it is full, the page that has gone unused for longest is dropped, and its lanes read it again.
    """

    def __init__(self, size: int) -> None:
        # Decoded images take several times a page's size, so one page at a time has them.
        self.decoding = anyio.Lock(fast_acquire=True)
        self.kept = CacheSpace(size // 2)
        self._size = size
        # A read that hangs keeps its turn. So each source has its own, since either may be down.
        self._turns: defaultdict[SourceName, _ReadTurns] = defaultdict(lambda: _ReadTurns(self._size // 2))

    def resize(self, size: int) -> None:
        self._size = size
        self.kept.resize(size // 2)
        for turns in self._turns.values():
            turns.full_reads.total_tokens = _full_reads_in(size // 2)

    def reading(self, source: SourceName, likely_full: bool) -> AbstractAsyncContextManager[None]:
        """Waits for a turn to read a page. A poll at a shard's head brings little, and needs no room."""
        turns = self._turns[source]
        if likely_full:
            return turn_at(turns.full_reads, turns.reads)
        return turn_at(turns.reads)


def _full_reads_in(size: int) -> int:
    return max(2, size // MEGABYTE)
