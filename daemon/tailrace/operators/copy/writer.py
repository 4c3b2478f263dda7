"""Writing copy rows, never over an item that is someone else's."""

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.dynamo.guarded import send_first
from tailrace.operators.lookup.filling import filled
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.entities import REVISION
from tailrace.plan.values import Item, Key
from tailrace.rows import obstacles
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import ROW_FORMAT, Stamp, another_deployment, bookkeeping, epoch_of
from tailrace.rows.writes import RowWrite, RowWriter
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence


class CopyWriter(RowWriter):
    """Gives each row a revision, and files a dead letter for one that cannot be written."""

    def __init__(self, layout: RowLayout, context: OperatorContext) -> None:
        super().__init__(layout.state_table.dynamo, layout.view.table, layout.ours_or_absent)
        self._layout = layout
        self._context = context
        self._view = layout.view
        # Where a row can outlive its source, the log must tell our deletes from those of others.
        self.announces_deletes = layout.view.remembers and layout.watched

    def put(self, key: Key, item: Item, revision: int, order: str = "", adopt: bool = False) -> RowWrite:
        return super().put(key, item | {REVISION: {"N": str(revision)}}, revision, order, adopt)

    async def write(
        self, writes: list[RowWrite], fence: Fence, guard: Action, commit: Action | None = None
    ) -> None:
        if self.announces_deletes:
            await self._announce([write for write in writes if write.deletes], guard)
        if self._view.expiry:
            writes = await self._unexpired(writes)
        if self._view.lookups:
            writes = await self._with_lookups(writes)
        await super().write(writes, fence, guard, commit)

    async def _with_lookups(self, writes: list[RowWrite]) -> list[RowWrite]:
        puts = [write for write in writes if not write.deletes]
        items = await filled(self._layout, self._context, [write.item for write in puts])
        return [*map(RowWrite.with_item, puts, items), *(write for write in writes if write.deletes)]

    async def _unexpired(self, writes: list[RowWrite]) -> list[RowWrite]:
        """Returns the writes of rows that are kept. The put of one that stands needs it to stand still."""
        layout = self._layout
        puts = [write.key for write in writes if not write.deletes]
        addresses = [layout.row_key(key) for key in await layout.expiry.kept(puts)]
        found = await reads.get_many(self._dynamo, self.table, addresses)
        standing = {key for key, item in found.items() if epoch_of(item) == layout.state_table.epoch}
        kept = set(await layout.expiry.kept(write.key for write in writes))
        return [
            write.on_condition(self.table, layout.still_there) if write.key in standing else write
            for write in writes
            if write.key in kept
        ]

    async def _on_blocked(
        self, blocked: list[tuple[RowWrite, Item | None]], fence: Fence, guard: Action
    ) -> None:
        if vanished := [write for write, item in blocked if item is None and self._view.expiry]:
            await self.write([self.put(one.key, one.item, one.revision) for one in vanished], fence, guard)
            blocked = [(write, item) for write, item in blocked if item is not None]
        if any(epoch_of(item or {}) for _, item in blocked):
            raise another_deployment(self._view.name)
        failures = []
        for write, _ in blocked:
            # A delete takes the row out of the letter that holds it, which then closes.
            if not write.deletes or await self._is_held_by_a_letter(write.key, fence):
                failures.append(self._letter(write, obstacles.FOREIGN_ITEM))
        await fence.file(failures)

    async def _is_held_by_a_letter(self, key: Key, fence: Fence) -> bool:
        return self._view.remembers and await fence.letters.about("blocked", key) is not None

    async def _on_refused(self, write: RowWrite, error: ServiceError, fence: Fence, guard: Action) -> None:
        await fence.file([self._letter(write, obstacles.refused(error))])
        if self._view.copy is None or self._view.copy.deletes:
            await self.write([self.delete(write.key, write.revision)], fence, guard)  # or it would be stale

    def _letter(self, write: RowWrite, reason: str) -> RecordFailure:
        if self._view.remembers and not write.deletes:
            return obstacles.blocked(write.key, reason, write.revision, write.item)  # its only copy
        return obstacles.blocked(write.key, reason, write.revision)

    async def _announce(self, deletes: list[RowWrite], guard: Action) -> None:
        """Marks each row that is to be deleted, so that the mark is in the old image of its removal."""
        while True:
            try:
                for marks in actions.transactions(await self._marks(deletes), lambda action: action):
                    while marks:
                        sent = await send_first(self._dynamo, self.table.name, guard, marks)
                        del marks[:sent]
                return
            except ConditionFailed as failed:
                if 0 in failed.items:
                    raise
            except ServiceError as error:
                if not error.refuses_item or not any(write.last for write in deletes):
                    raise
                deletes = [write._replace(last=None) for write in deletes]

    async def _marks(self, deletes: list[RowWrite]) -> list[Action]:
        layout = self._layout
        epoch = layout.state_table.epoch
        found = await reads.get_many(self._dynamo, self.table, [layout.row_key(one.key) for one in deletes])
        kept = set(await layout.expiry.kept(write.key for write in deletes))
        marks = []
        for write in deletes:
            # A row that someone has just deleted may be restored yet, and the mark undoes that.
            item = found.get(write.key, write.last)
            if item and epoch_of(item) == epoch and write.key in kept:
                may_expire = self._view.expiry and write.key in found
                condition = layout.still_there if may_expire else self._condition
                marked = item | bookkeeping(Stamp(ROW_FORMAT, epoch, deleting=True), write.revision)
                marks.append(actions.put(self.table.name, marked, condition))
        return marks
