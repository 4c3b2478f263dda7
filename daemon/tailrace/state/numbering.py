"""Numbered shards, as a projection knows them: those of one log, or of several streams together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Expression
from tailrace.dynamo.committed import get_committed
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.sizing import SendFewer
from tailrace.plan.values import Item
from tailrace.sources.log_ids import logs_in
from tailrace.state.keys import registry_head_key, shard_sort_key, shards_partition, state_key
from tailrace.state.projection_state import ProjectionState
from tailrace.state.shard_tree import ShardEntry, ShardTree
from tailrace.state.table import StateTable, from_item, to_item
from tailrace.tasks import batched

COUNT_A_PRUNING = Expression("ADD #prunings :one", one=1)


class RegistryHead(msgspec.Struct, frozen=True):
    """The counters that tell a reader whether a registry has changed."""

    log: str
    count: int = 0  # how many numbers have been given out
    prunings: int = 0  # how often entries have been removed or marked
    taken: tuple[int, ...] = ()  # of a joint registry: how many of each stream's numbers it has taken in


class Origin(NamedTuple):
    """A shard as its own log knows it. Leases and readers go by this."""

    log: str
    number: int
    shard_id: str


class Numbering(ABC):
    """Shards in order, parents first: a copy in memory, and the writes that extend the stored ones."""

    def __init__(self, table: StateTable, log_id: str) -> None:
        self.table = table
        self.head = RegistryHead(log_id)
        self.tree = ShardTree()  # it grows in place, and is replaced after a pruning
        self._partition = shards_partition(log_id)
        self._head_key = registry_head_key(log_id)
        self._lock = anyio.Lock()

    @abstractmethod
    def origin(self, entry: ShardEntry) -> Origin:
        """Returns where one of its shards is read."""

    @abstractmethod
    def number_of(self, log_id: str, number: int) -> int | None:
        """Returns its own number for a shard of some log, or None if it has none."""

    @abstractmethod
    async def mark_ended(self, number: int, complete_to: float) -> None:
        """Raises the time that no record of this shard's children precedes."""

    @abstractmethod
    async def ended_at(self, number: int | None) -> float:
        """Reads the time that `mark_ended` stored. It is 0 if there is none, or no such shard."""

    def numbers_of(self, shards_in: Callable[[str], Iterable[int]]) -> set[int]:
        """Returns its own numbers for the shards that a function gives for each log, such as claims."""
        logs = logs_in(self.head.log)
        numbers = (self.number_of(log, number) for log in logs for number in shards_in(log))
        return {number for number in numbers if number is not None}

    @property
    def is_stored(self) -> bool:
        """A verify that runs before there is a state table numbers shards in memory alone."""
        return bool(self.table.epoch)

    @property
    def shards(self) -> Mapping[int, ShardEntry]:
        return self.tree.shards

    @property
    def parents(self) -> Container[int]:
        """The shards that have a child."""
        return self.tree.children

    def due(self, state: ProjectionState) -> list[ShardEntry]:
        """Returns the shards that a projection may read now: unfinished, with their parents finished."""
        return self.tree.due(state)

    def first_lost(self, state: ProjectionState) -> int | None:
        """Returns a shard that was pruned before the projection had finished it, if there is one."""
        return self.tree.first_lost(state, self.head.count)

    def childless(self) -> list[int]:
        """Returns the shards that are open, or whose children are still to be listed."""
        return sorted(self.tree.childless)

    async def catch_up(self, head: RegistryHead | None = None) -> None:
        """Brings the copy in memory up to `head`, which is read if it is not given."""
        if not self.is_stored:
            return
        if head is None:
            head = await self.table.get(self._head_key, RegistryHead) or self.head
        if head.count <= self.head.count and head.prunings <= self.head.prunings:
            return
        async with self._lock:
            was_pruned = head.prunings > self.head.prunings
            # Only the head says how many there are. A Query may show any part of a later registration.
            count = max(head.count, self.head.count)
            first = 0 if was_pruned else self.head.count
            found = await self._read_entries(range(first, count))
            found |= await self._read_still_committing(range(self.head.count, count), found)
            if was_pruned:
                self.tree = ShardTree()
            self.tree.add(found.values())
            furthest = head if head.count == count else self.head
            self.head = msgspec.structs.replace(furthest, prunings=max(head.prunings, self.head.prunings))

    async def _register(self, after: RegistryHead, count: int, entries: list[ShardEntry]) -> None:
        """Stores the entries, unless another worker has moved the counter from `count`, or fewer must go."""
        table = self.table
        if not self.is_stored:
            self.tree.add(entries)
            self.head = after
            return
        counters: dict[str, object] = {"count": after.count, "log": after.log}
        if after.taken:
            counters["taken"] = after.taken
        if count:
            unchanged = Expression("#count = :count", count=count)
        else:
            unchanged = Expression("attribute_not_exists(#count)")
        change = actions.assignment(to_item({}, counters))
        counting = actions.update(table.name, self._head_key, change, unchanged)
        puts = [actions.put(table.name, to_item(self._key(entry.number), entry)) for entry in entries]
        with suppress(ConditionFailed, SendFewer):
            await table.dynamo.transact_rows(table.name, after.count - count, [counting, *puts])

    async def _forget(self, numbers: Collection[int]) -> None:
        await self.table.remove([self._key(number) for number in sorted(numbers)])
        await self.table.try_update(self._head_key, COUNT_A_PRUNING)

    async def _read_entries(self, numbers: range) -> dict[int, ShardEntry]:
        if not numbers:
            return {}
        keys = Expression(
            "#PK = :partition AND #SK BETWEEN :first AND :last",
            partition=self._partition,
            first=shard_sort_key(numbers[0]),
            last=shard_sort_key(numbers[-1]),
        )
        items = reads.query(self.table.dynamo, self.table.name, keys)
        entries = [from_item(item, ShardEntry) async for item in items]
        return {entry.number: entry for entry in entries}

    async def _read_still_committing(
        self, numbers: range, found: dict[int, ShardEntry]
    ) -> dict[int, ShardEntry]:
        """Returns the entries that a Query missed because their transaction had not finished.

        Any other entry that the head counts and the Query lacks was pruned. The unfinished ones are the
        newest, so the search ends at the first batch that has none.
        """
        missing = (number for number in reversed(numbers) if number not in found)
        late: list[ShardEntry] = []
        for batch in batched(missing, TRANSACTION_ACTIONS):
            keys = [self._key(number) for number in batch]
            items = await get_committed(self.table.dynamo, self.table.name, keys)
            if not items:
                break
            late += [from_item(item, ShardEntry) for item in items]
        return {entry.number: entry for entry in late}

    def _key(self, number: int) -> Item:
        return state_key(self._partition, shard_sort_key(number))
