"""Deleting a removed parent's children, or clearing their reference.

The transaction that does so checks that the parent is absent, and that each child still points to it.
"""

from collections.abc import Sequence

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Action, Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.sizing import SendFewer
from tailrace.operators.entries.links import Link, spelled
from tailrace.operators.entries.store import EntryStore
from tailrace.operators.entries.transactions import Commit, GuardedCommit
from tailrace.plan.projections import CascadePlan
from tailrace.plan.values import Key, digest

CHILDREN_AT_ONCE = TRANSACTION_ACTIONS - 2  # beside the cursor and the parent


class Purge:
    """Its callers must know that the parent was removed, or have been told to delete its orphans."""

    def __init__(self, cascade: CascadePlan, store: EntryStore) -> None:
        self._cascade = cascade
        self._store = store
        self._dynamo = store.table.dynamo

    async def of_few(self, parent: Key, children: Sequence[Link], commit: Commit) -> int | None:
        """Sends one transaction, and returns how many children it took. It is None if the parent exists."""
        table = self._cascade.parent.table
        address = encode_key(table, parent)
        # A check would make the application's writes to a living parent conflict, and a read does not.
        if await reads.get(self._dynamo, table.name, address):
            return None
        is_absent = Expression("attribute_not_exists(#key)", {"key": table.key[0].name})
        check = actions.check(table.name, address, is_absent)
        writes = list(map(self._write, children))
        async with self._store.turn_at(digest(*parent)):
            while refusals := await commit.send(
                self._cascade.child.table.name, len(writes), [check, *writes]
            ):
                if 0 in refusals:
                    return None
                writes = [write for index, write in enumerate(writes, 1) if index not in refusals]
        if self._cascade.cleared:
            self._store.activity.children_cleared += len(writes)
        else:
            self._store.activity.children_deleted += len(writes)
        return len(writes)

    async def of_all(self, children: Sequence[Link], guard: Action) -> int:
        """Takes children of any parents, outside a lane. Returns how many it took, or raises `Superseded`."""
        families: dict[Key, list[Link]] = {}
        for child in children:
            if child.parent:
                families.setdefault(child.parent, []).append(child)
        return sum([await self._of_family(parent, family, guard) for parent, family in families.items()])

    async def _of_family(self, parent: Key, waiting: list[Link], guard: Action) -> int:
        total = 0
        while waiting:
            room = min(CHILDREN_AT_ONCE, self._dynamo.room(self._cascade.child.table.name))
            few = next(actions.transactions(waiting[:room], self._write))
            try:
                taken = await self.of_few(parent, few, GuardedCommit(self._dynamo, guard))
            except SendFewer:
                continue
            if taken is None:
                break
            total += taken
            waiting = waiting[len(few) :]
        return total

    def _write(self, child: Link) -> Action:
        table = self._cascade.child.table
        address = encode_key(table, child.child)
        if not self._cascade.cleared:
            return actions.delete(table.name, address, child.unchanged(table))
        names: dict[str, str] = {}
        paths = [spelled(path, f"c{number}", names) for number, path in enumerate(self._cascade.cleared)]
        change = Expression(f"REMOVE {', '.join(paths)}", names)
        return actions.update(table.name, address, change, child.unchanged(table))
