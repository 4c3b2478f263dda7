"""The shard registry: numbers a log's shards in order, parents first."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.errors import ConditionFailed
from tailrace.plan.changes import Shard
from tailrace.sources.absence import gone_shards
from tailrace.sources.log import Log
from tailrace.sources.shard_ages import may_be_expiring
from tailrace.state import lineage
from tailrace.state.generations import halt_update
from tailrace.state.keys import (
    FLEET,
    PROJECTION_PREFIX,
)
from tailrace.state.numbering import COUNT_A_PRUNING, Numbering, Origin, RegistryHead
from tailrace.state.projection_state import Halt, ProjectionState
from tailrace.state.shard_tree import ShardEntry as ShardEntry
from tailrace.state.table import PRESENT, StateTable, from_item, storable
from tailrace.tasks import monotonic

_UNLISTED_SECONDS = 30
_NO_OPEN_SHARD = "the stream lists no open shard; try again later"


class Listing(NamedTuple):
    """The shards that a log listed."""

    shards: list[Shard]
    lacks: str = ""  # what must still be listed before they can all be read, for a message


class ShardRegistry(Numbering):
    """The numbered shards of one log, with the listings that extend them and the writes that prune them."""

    def __init__(self, table: StateTable, log_id: str) -> None:
        super().__init__(table, log_id)
        self._unlisted_since: dict[str, float] = {}  # by the id of a parent that listings lack

    def origin(self, entry: ShardEntry) -> Origin:
        return Origin(self.head.log, entry.number, entry.id)

    def number_of(self, log_id: str, number: int) -> int | None:
        return number if log_id == self.head.log else None

    async def discover(self, log: Log, parent: str | None = None) -> Listing:
        """Lists a log's shards, or only the children of `parent`, and registers the new ones.

        It reads the counter, lists, and then registers on condition that the counter is unchanged.
        """
        await self.catch_up()
        await self._remove_duplicates()
        # Taken before listing, so that a shard pruned meanwhile is not mistaken for a new one.
        known_before = self.tree.numbers
        shards = await log.shards(parent)
        listed = {shard.id: shard for shard in shards}
        while True:
            known = ChainMap(self.tree.numbers, known_before)
            now = self.table.now()
            new = lineage.new_shards(listed, known, now)
            unlisted = [] if parent else lineage.unlisted_parents(new, listed, known)
            # What came before an expiring shard has expired, so nothing is to be read before it.
            expiring = [Shard(name, closed=True) for name in unlisted if may_be_expiring(name, now)]
            late = lineage.ancestors_of_known(listed, known)
            entries = lineage.numbered([*expiring, *new], known, self.head.count, late)
            if entries:
                await self._register_all(entries)
            elif not unlisted:
                return Listing(shards, "" if any(not shard.closed for shard in shards) else _NO_OPEN_SHARD)
            elif not await self._register_unlisted(log, unlisted, listed):
                return Listing(shards, f"the stream does not list the parent {unlisted[0]}; try again later")

    async def mark_ended(self, number: int, complete_to: float) -> None:
        change = Expression("SET #ended_at = :at", at=storable(complete_to))
        await self.table.try_update(self._key(number), change, Expression("#ended_at < :at"))

    async def ended_at(self, number: int | None) -> float:
        if number is None or not self.is_stored:
            return 0
        entry = await self.table.get(self._key(number), ShardEntry)
        return entry.ended_at if entry else 0

    async def revise(self, dead_ends: Collection[int], forgotten: Collection[int]) -> None:
        """Marks the shards whose children have expired, and removes the entries of others."""
        if not dead_ends and not forgotten:
            return
        for number in dead_ends:
            await self._mark(number, dead_end=True)
        if forgotten:
            await self._forget(forgotten)
        await self.catch_up()

    async def take_back(self, number: int) -> None:
        """Removes the mark of a dead end."""
        await self._mark(number, dead_end=False)
        await self.catch_up()

    async def _mark(self, number: int, *, dead_end: bool) -> None:
        table = self.table
        mark = Expression("SET #dead_end = :value", value=dead_end)
        marking = actions.update(table.name, self._key(number), mark, PRESENT)
        pruned = actions.update(table.name, self._head_key, COUNT_A_PRUNING)
        with suppress(ConditionFailed):
            await table.dynamo.transact([marking, pruned])

    async def _register_all(self, entries: list[ShardEntry]) -> None:
        """Registers entries in their order, until another worker has registered something else."""
        first = entries[0].number
        while self.head.count < first + len(entries):
            done = self.head.count - first
            batch = entries[done : done + self.table.dynamo.room(self.table.name)]
            count = batch[0].number
            await self._register(RegistryHead(self.head.log, count + len(batch)), count, batch)
            await self.catch_up()
            registered = entries[done : self.head.count - first]
            if any(self.tree.numbers.get(entry.id) != entry.number for entry in registered):
                return

    async def _register_unlisted(self, log: Log, unlisted: list[str], listed: Mapping[str, Shard]) -> bool:
        """Registers the oldest of the parents that listings lack, or returns False if it is too early.

        Only a listing names a shard's own parent, so one is waited for first.
        """
        now = monotonic()
        self._unlisted_since = {name: self._unlisted_since.get(name, now) for name in unlisted}
        name = unlisted[0]
        if now - self._unlisted_since[name] < _UNLISTED_SECONDS:
            return False
        count = self.head.count
        closed = []
        for entry in lineage.without_sure_child(self.tree, before=name):
            if entry.id not in listed and not await self._has_closed(log, entry):
                return False  # it may be the parent, or it may be open; a lane will find out
            if entry.id not in listed or listed[entry.id].closed:
                closed.append(entry)
        if self.head.count == count:
            await self._register_all([lineage.stand_in(self.tree, name, closed, count)])
        return True

    async def _has_closed(self, log: Log, entry: ShardEntry) -> bool:
        """Whether something other than a listing shows that the shard is closed."""
        if entry.number in self.parents or await self.ended_at(entry.number):
            return True
        return bool(await gone_shards(log, [entry.id]))

    async def _remove_duplicates(self) -> None:
        """Removes a shard's second number. The first release could register one twice, and read it twice."""
        table = self.table
        for second, first in list(self.tree.duplicates.items()):
            await self._halt_readers(second)
            reparent = Expression("SET #parent = :first", first=first)
            # In memory, the children of either number have the first as their parent.
            children = [entry for entry in self.shards.values() if entry.parent == first]
            for child in children:
                await table.try_update(self._key(child.number), reparent, PRESENT)
            pruned = actions.update(table.name, self._head_key, COUNT_A_PRUNING)
            await table.dynamo.transact([actions.delete(table.name, self._key(second)), pruned])
            await self.catch_up()

    async def _halt_readers(self, duplicate: int) -> None:
        """Halts this log's projections while the entry exists. A later generation never reads it."""
        table = self.table
        exists = actions.check(table.name, self._key(duplicate), PRESENT)
        states = [from_item(item, ProjectionState) async for item in table.query(FLEET, PROJECTION_PREFIX)]
        for state in states:
            if state.log == self.head.log:
                reason = (
                    "gap: a shard was registered twice, so its changes may have been applied twice. "
                    f"Run `tailrace rebuild {state.name}`"
                )
                halt = Halt("gap", reason, table.now())
                with suppress(ConditionFailed):
                    await table.dynamo.transact([exists, halt_update(table, state, halt)])
