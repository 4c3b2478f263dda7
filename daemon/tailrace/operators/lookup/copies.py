"""Writing a copy onto a child."""

from collections.abc import Sequence
from contextlib import suppress

from tailrace.dynamo import actions
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.operators.entries.links import Link
from tailrace.operators.entries.store import EntryStore
from tailrace.operators.lookup.children import Child, Children
from tailrace.operators.lookup.parents import lent_now
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.joins import Lookup
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item
from tailrace.rows import obstacles
from tailrace.rows.layout import RowLayout
from tailrace.state.failures import RecordFailure
from tailrace.tasks import for_each


class Copies:
    """One generation of a view's lookups: what the parts of the operator share."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self.view = view
        self.context = context
        self.layout = RowLayout(view, context.table)
        self.children = Children(self.layout)
        self.store = EntryStore(context)

    async def check(self, lookup: Lookup, children: Sequence[Child]) -> list[RecordFailure]:
        """Reads these children's parents, and copies where they differ. Returns the dead letters."""
        lent = await lent_now(self.context, lookup, (child.link.parent for child in children))
        changes = [(child.link, child.copy, lent[child.link.parent]) for child in children]
        return await self.replace(self.context.table.dynamo, lookup, changes)

    async def replace(
        self, dynamo: Dynamo, lookup: Lookup, changes: Sequence[tuple[Link, Item, Item]]
    ) -> list[RecordFailure]:
        """Gives each child that holds the first copy the second. Returns the dead letters."""
        letters = []

        async def replace_one(change: tuple[Link, Item, Item]) -> None:
            link, old, new = change
            try:
                await self._write(dynamo, lookup, link, old, new)
            except ServiceError as error:
                if not error.refuses_item:
                    raise
                version = obstacles.version_at(self.context.table.now())
                letters.append(obstacles.incomplete(link.child, obstacles.NO_ROOM_FOR_COPY, version))
                await self._write(dynamo, lookup, link, old, {})  # or it would be stale

        await for_each(changes, replace_one, self.context.settings.write_concurrency)
        return letters

    async def _write(self, dynamo: Dynamo, lookup: Lookup, link: Link, old: Item, new: Item) -> None:
        """If the child has moved or holds another copy, the record of that change sees to it."""
        if old == new or not await self.layout.expiry.kept([link.child]):
            return
        table = self.view.table
        condition = link.unchanged(table, [((name,), old.get(name)) for name in lookup.attributes])
        change = actions.assignment(new, remove=lookup.attributes)
        with suppress(ConditionFailed):
            await dynamo.write(actions.update(table.name, self.layout.row_key(link.child), change, condition))
