"""Sharing a part of the memory budget among projections, so that a stuck one cannot starve the others."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Protocol

import anyio

from tailrace.tasks import Signal

_FEW_PROJECTIONS = 32  # up to which an own part is no sliver, however small the pool
_FULL_GRANTS = 8  # in the common half, where own parts are slivers
# A queue is stuck after a second. That is counted in looks, since a busy loop can spend one on a single look.
_LOOK_SECONDS = 0.25
_LOOKS_UNTIL_STUCK = 4
_PROJECTIONS_FOR_A_LOOK = 100  # a false alarm costs each a small batch, so thousands wait longer


class Pool:
    """Some bytes. Half are divided evenly among the projections, and half go to whichever asks first.

    With hundreds of projections each one's own part is under `sliver`, and a batch of that size would fold
    little. Then a claim waits for a full grant, and settles for less only while stuck ones hold the rest.
    """

    def __init__(self, size: int, projections: int, sliver: int = 0) -> None:
        self.own_bytes = 0
        self.common_bytes = 0  # those that are free
        self.full_grant = 0  # what a claim waits for, if it wants as much
        self.holders: dict[Allowance, None] = {}  # the allowances that have bytes
        self.short: OrderedDict[Allowance, None] = OrderedDict()  # those that have claims waiting
        self._projections = max(1, projections)
        self._sliver = sliver
        self._half = 0
        self._turns_given = 0
        # The common bytes of each allowance that has released nothing since the queue stopped moving.
        self._stuck: dict[Allowance, int] = {}
        self._stuck_bytes = 0
        self._has_queue = Signal()
        self.resize(size)

    @property
    def least_grant(self) -> int:
        """What a claim settles for now."""
        return self.own_bytes // 2 if self._stuck else self.full_grant

    def resize(self, size: int) -> None:
        """Takes nothing back: what is held beyond the new size is made up for as it is released."""
        self._half = size // 2
        self.own_bytes = max(1, self._half // self._projections)
        if self._projections <= _FEW_PROJECTIONS or self.own_bytes >= self._sliver:
            self.full_grant = self.own_bytes // 2
        else:
            self.full_grant = self._half // _FULL_GRANTS
        self.common_bytes = self._half - sum(holder.beyond_own for holder in self.holders)
        self._grant_all()

    async def watch(self) -> None:
        """Notices when the queue has stopped moving. Only a pool with slivers needs this to run."""
        while True:
            while not self.short:
                await self._has_queue.wait()
            if not await self._moves():
                self._stuck = {holder: holder.beyond_own for holder in self.holders if holder.beyond_own}
                self._stuck_bytes = sum(self._stuck.values())
                self._grant_all()

    def join_queue(self, allowance: "Allowance") -> None:
        self.short[allowance] = None
        self._has_queue.send()

    def note_release(self, allowance: "Allowance") -> None:
        if allowance in self._stuck:
            self._stuck_bytes -= self._stuck.pop(allowance)
            if self._half - self._stuck_bytes >= self.full_grant:
                self._stuck.clear()
        self._hand_out()

    async def _moves(self) -> bool:
        """Returns whether the queue gets a grant, or comes nearer to one, before it counts as stuck."""
        turns_given = self._turns_given
        common_bytes = self.common_bytes
        for _ in range(max(_LOOKS_UNTIL_STUCK, self._projections // _PROJECTIONS_FOR_A_LOOK)):
            await anyio.sleep(_LOOK_SECONDS)
            if not self.short or self._turns_given > turns_given:
                return True
        return self.common_bytes >= common_bytes + self.full_grant

    def _hand_out(self) -> None:
        """Gives the common bytes to the projections that wait, each in its turn."""
        while self.short:
            allowance = next(iter(self.short))
            if not allowance.grant_next():
                return
            self._turns_given += 1
            if allowance in self.short:
                self.short.move_to_end(allowance)

    def _grant_all(self) -> None:
        self._hand_out()
        for allowance in list(self.short):
            allowance.grant_what_fits()


class _Request(NamedTuple):
    """The bytes that a claim waits for."""

    wanted: int
    least: int  # what it will use in any case, such as one record


class Allowance:
    """One projection's part of a pool. Its claims are granted in the order in which they were made."""

    __slots__ = ("_queue", "pool", "used")

    def __init__(self, pool: Pool) -> None:
        self.used = 0
        self.pool = pool
        self._queue: OrderedDict[Claim, _Request] = OrderedDict()

    @property
    def free(self) -> int:
        """The bytes that can be had without waiting."""
        return 0 if self._queue else self._available()

    @property
    def beyond_own(self) -> int:
        """What it holds of the common half."""
        return max(0, self.used - self.pool.own_bytes)

    @property
    def is_short(self) -> bool:
        return bool(self._queue)

    @asynccontextmanager
    async def reserve(self, wanted: int, least: int = 1) -> AsyncIterator["Claim"]:
        """Waits for a turn, and holds the bytes meanwhile. The claim may have fewer than were wanted."""
        granted = Signal()
        claim = Claim(self, on_grant=granted.send)
        try:
            claim.ask(wanted, least)
            while claim.is_waiting:
                await granted.wait()
            yield claim
        finally:
            claim.release()

    def is_queued(self, claim: "Claim") -> bool:
        return claim in self._queue

    def enqueue(self, claim: "Claim", wanted: int, least: int) -> None:
        self._queue[claim] = _Request(wanted, least)
        self.grant_what_fits()
        if self._queue:
            self.pool.join_queue(self)

    def dequeue(self, claim: "Claim") -> None:
        self._queue.pop(claim, None)
        if not self._queue:
            self.pool.short.pop(self, None)

    def charge(self, size: int) -> None:
        """Counts bytes as used, or with a negative size as free again."""
        pool = self.pool
        before = self.beyond_own
        self.used += size
        pool.common_bytes -= self.beyond_own - before
        if self.used:
            pool.holders[self] = None
        else:
            del pool.holders[self]
        if size < 0:
            pool.note_release(self)
            self.grant_what_fits()

    def grant_next(self) -> bool:
        """Grants the oldest claim, and returns whether there were the bytes for it."""
        claim, (wanted, least) = next(iter(self._queue.items()))
        available = self._available()
        if not available or available < min(wanted, self.pool.least_grant):
            return False
        self.dequeue(claim)
        # What it takes beyond the pool counts at once, or each claim behind it would do the same.
        claim.resize(max(least, min(wanted, available)))
        claim.on_grant()
        return True

    def grant_what_fits(self) -> None:
        """Passes the pool's queue, whose first claim wants more than is free."""
        while self._queue and self.grant_next():
            pass

    def _available(self) -> int:
        pool = self.pool
        return max(0, pool.own_bytes - self.used) + max(0, pool.common_bytes)


class Claim:
    """The bytes that one holder has of an allowance, or its place in the queue for them."""

    __slots__ = ("_allowance", "on_grant", "size")

    def __init__(self, allowance: Allowance, on_grant: Callable[[], None] = lambda: None) -> None:
        self.size = 0
        self.on_grant = on_grant
        self._allowance = allowance

    @property
    def is_waiting(self) -> bool:
        return self._allowance.is_queued(self)

    def ask(self, wanted: int, least: int = 1) -> None:
        """Joins the queue, unless it has bytes or a place already. It may be granted at once."""
        if not self.size and not self.is_waiting:
            self._allowance.enqueue(self, max(least, wanted), least)

    def resize(self, size: int) -> None:
        """Records what the holder really has, even if that is more than was granted."""
        change = size - self.size
        self.size = size
        if change:
            self._allowance.charge(change)

    def release(self) -> None:
        self._allowance.dequeue(self)
        self.resize(0)


class Cache(Protocol):
    """What keeps entries in a `CacheSpace`."""

    def forget(self, key: Any) -> None:
        """Drops the entry, and discards it from the space."""


class CacheSpace:
    """The bytes that several caches share. When they run out, the oldest entry of any goes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._used = 0
        self._weights: OrderedDict[tuple[Cache, Hashable], int] = OrderedDict()

    def admit(self, cache: Cache, key: Hashable, weight: int) -> None:
        """Makes room for an entry, which stays even if it alone is too large."""
        self.discard(cache, key)
        self._evict_down_to(self._size - weight)
        self._weights[cache, key] = weight
        self._used += weight

    def note_use(self, cache: Cache, key: Hashable) -> None:
        if (cache, key) in self._weights:
            self._weights.move_to_end((cache, key))

    def discard(self, cache: Cache, key: Hashable) -> None:
        self._used -= self._weights.pop((cache, key), 0)

    def resize(self, size: int) -> None:
        """Takes effect with the next entry."""
        self._size = size

    def _evict_down_to(self, size: int) -> None:
        while self._weights and self._used > size:
            owner, oldest = next(iter(self._weights))
            owner.forget(oldest)
