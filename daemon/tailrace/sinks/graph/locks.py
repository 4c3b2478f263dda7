"""Keeps apart the transactions that touch the same row or vertex, and lets the others run side by side.

MERGE makes duplicates when two transactions race, unless a server has a constraint against it, and what does
not exist yet cannot be locked. So a graph has a fixed set of TailraceLock vertices, and a writer:

1. posts on one of them the keys that it will touch, and commits that;
2. reads what the others have posted;
3. begins its transaction by writing its own lock, and each whose keys overlap its own.

Of two writers that overlap, the later to post sees the other, so both write one lock, and the server makes
one wait or fail. Whoever posts on a lock takes it over, so a crash blocks nobody. A transaction that changes
a build writes every lock, so it overlaps every writer: none can add to a build after that has been retired.
"""

import zlib
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from tailrace import backoff
from tailrace.errors import TailraceError
from tailrace.sinks.graph.connection import Connection
from tailrace.sinks.graph.visible import Query

T = TypeVar("T")

LOCKS = 128

_ADD = "UNWIND $numbers AS number CREATE (:TailraceLock {number: number, turn: 0})"
_POST = """
    MATCH (lock:TailraceLock {number: $number}) SET lock.owner = $owner, lock.keys = $keys
    RETURN lock.number AS number
"""
_POSTED = "MATCH (lock:TailraceLock) WHERE lock.keys <> '' RETURN lock.number AS number, lock.keys AS keys"
_IN_ORDER = "WITH lock ORDER BY lock.number SET lock.turn = lock.turn + 1"  # against deadlocks
_TAKE_ALL = f"MATCH (lock:TailraceLock) {_IN_ORDER} RETURN lock.number AS number"
_EMPTY = "SET lock.owner = '', lock.keys = ''"
# Others see the posts until the transaction commits. The rivals' go too, since they may have died.
_TAKE_AND_CLEAR = f"""
    MATCH (lock:TailraceLock) WHERE lock.number IN $numbers {_IN_ORDER}
    WITH lock, lock.owner AS owner {_EMPTY}
    RETURN owner
"""
_CLEAR = f"MATCH (lock:TailraceLock) WHERE lock.number IN $numbers {_EMPTY}"
_CLEAR_ALL = f"MATCH (lock:TailraceLock) WHERE lock.keys <> '' {_EMPTY}"
_TOUCH_NONE = "MATCH (lock:TailraceLock {number: -1}) SET lock.turn = 0 DELETE lock"


class LockLost(Exception):
    """Another writer took over the lock before the transaction began."""


async def clear_posts(query: Query) -> None:
    """Removes what dead writers have posted. A live one that has not begun yet only posts again."""
    await query(_CLEAR_ALL)


async def try_writing(query: Query) -> None:
    """Runs a statement that changes nothing, but needs a writer and the rights to write and delete."""
    await query(_TOUCH_NONE)


class Locks:
    """Runs one transaction at a time on a connection, under the locks that it needs."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._number = backoff.chance.randrange(LOCKS)

    async def alone(self, work: Callable[[Query], Awaitable[T]]) -> T:
        """Runs the work while no other transaction of tailrace's can write to the graph."""
        while True:
            async with self.connection.transaction() as query:
                present = {lock["number"] for lock in await query(_TAKE_ALL)}
                missing = [number for number in range(LOCKS) if number not in present]
                if not missing:
                    return await work(query)
                # A race makes two of each, which is harmless: later transactions write both.
                await query(_ADD, numbers=missing)

    async def holding(self, keys: Iterable[str], work: Callable[[Query], Awaitable[T]]) -> T:
        """Runs the work while no other transaction has any of these keys. Raises `LockLost`."""
        hashes = {f"{zlib.crc32(key.encode()):08x}" for key in keys}  # a collision only makes one wait
        owner = backoff.token() + backoff.token()
        numbers = sorted({self._number, *await self._post(owner, hashes)})
        try:
            async with self.connection.transaction() as query:
                taken = await query(_TAKE_AND_CLEAR, numbers=numbers)
                if not any(lock["owner"] == owner for lock in taken):
                    raise LockLost
                return await work(query)
        except TailraceError:  # such as `Superseded`, after which no retry would clear the post
            await self.connection.commit(_CLEAR, numbers=numbers)
            raise

    def move(self) -> None:
        """Picks another lock to post on, as after a conflict, so that writers who chose one drift apart."""
        self._number = backoff.chance.randrange(LOCKS)

    async def _post(self, owner: str, hashes: set[str]) -> set[int]:
        """Posts the keys' hashes, and returns the numbers of the locks that then have any of them."""
        keys = " ".join(hashes)
        while not await self.connection.commit(_POST, number=self._number, owner=owner, keys=keys):
            await self.alone(clear_posts)  # which first adds the locks that are missing
        posted = await self.connection.read(_POSTED)
        return {lock["number"] for lock in posted if not hashes.isdisjoint(lock["keys"].split())}
