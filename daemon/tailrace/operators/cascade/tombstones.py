"""Tombstones: the parents that a cascade has seen removed. A child that comes late is told by them."""

from collections.abc import Iterable
from contextlib import suppress

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.errors import ConditionFailed
from tailrace.operators.entries.store import Entry, EntryStore, entry_in
from tailrace.plan.meaning import removals_followed
from tailrace.plan.projections import CascadePlan
from tailrace.plan.values import Key, digest
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.entry_keys import tombstone_key, tombstone_partitions
from tailrace.state.keys import state_key
from tailrace.state.numbering import Numbering
from tailrace.state.projection_state import ProjectionState
from tailrace.tasks import chunked, for_each

TOMBSTONE_SECONDS = 24 * 3600
"""A child that is written within so long of its parent's removal goes too."""

_DELETES_AT_ONCE = 8
_SWEPT_AT_ONCE = 200


class Tombstones:
    """Those that count for one generation. A rebuild keeps them, but not over a new table or a new parent."""

    def __init__(self, cascade: CascadePlan, state: ProjectionState, store: EntryStore) -> None:
        self._name = cascade.name
        self._scope = (state.log, removals_followed(cascade))
        self._store = store

    def key(self, parent: Key) -> Key:
        return tombstone_key(self._name, digest(*self._scope, *parent))

    def entry(self, parent: Key, removed_at: float) -> Entry:
        partition, sort = map(str, self.key(parent))
        return Entry(partition, sort, encode_item({"at": int(removed_at)}))

    async def among(self, parents: Iterable[Key]) -> set[Key]:
        """Returns the parents that have one."""
        if not self._store.table.epoch:
            return set()  # verify may precede a state table
        keys = {parent: self.key(parent) for parent in parents}
        found = await self._store.read(list(keys.values()))
        return {parent for parent, key in keys.items() if key in found}


async def sweep_tombstones(registry: Numbering, state: ProjectionState) -> None:
    """Deletes each tombstone for which every lane has passed the last child that it must stand for."""
    table = registry.table
    removed_before = int(await _read_up_to(registry, state)) - TOMBSTONE_SECONDS - 1
    if removed_before <= 0:
        return
    is_spent = Expression("#at < :before", before=removed_before)

    async def delete(entry: Entry) -> None:
        with suppress(ConditionFailed):  # its parent has come back, and gone again
            await table.dynamo.write(
                actions.delete(table.name, state_key(entry.partition, entry.sort), is_spent)
            )

    for partition in tombstone_partitions(state.name):
        spent = (
            entry_in(item) async for item in table.query(partition) if int(item["at"]["N"]) < removed_before
        )
        async for entries in chunked(spent, _SWEPT_AT_ONCE):
            await for_each(entries, delete, _DELETES_AT_ONCE)


async def _read_up_to(registry: Numbering, state: ProjectionState) -> float:
    """Returns a time that no unread record precedes, even in a shard that is not opened or listed yet."""
    await registry.catch_up()
    checkpoints = await read_checkpoints(registry.table, state)
    times = [checkpoint.position.complete_to for checkpoint in checkpoints.values()]
    parents = [shard.parent for shard in registry.due(state) if shard.number not in checkpoints]
    parents += [number for number in registry.childless() if state.has_finished(number)]
    times += [await registry.ended_at(parent) for parent in parents]
    return min(times, default=0)
