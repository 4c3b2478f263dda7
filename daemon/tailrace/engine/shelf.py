"""The pages that a worker has in memory: those being read, and those kept for lanes that had no room."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

import anyio

from tailrace.allowances import CacheSpace
from tailrace.budget import MEGABYTE
from tailrace.engine.routing import PageIndex
from tailrace.plan.changes import SourceName
from tailrace.sources.log import Page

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
        self.reads = anyio.Semaphore(_MOST_READS)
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
        # A read that is being retried keeps its turn. So each source has its own, since either may be down.
        self._turns: defaultdict[SourceName, _ReadTurns] = defaultdict(lambda: _ReadTurns(self._size // 2))

    def resize(self, size: int) -> None:
        self._size = size
        self.kept.resize(size // 2)
        for turns in self._turns.values():
            turns.full_reads.total_tokens = _full_reads_in(size // 2)

    @asynccontextmanager
    async def reading(self, source: SourceName, likely_full: bool) -> AsyncIterator[None]:
        """Waits for a turn to read a page. A poll at a shard's head brings little, and needs no room."""
        turns = self._turns[source]
        async with turns.full_reads if likely_full else nullcontext(), turns.reads:
            yield


def _full_reads_in(size: int) -> int:
    return max(2, size // MEGABYTE)
