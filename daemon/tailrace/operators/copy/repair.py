"""Putting right a copy row that something else has changed, from its source item or from the log."""

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.dynamo.images import image_of
from tailrace.operators.copy.rows import CopyRows
from tailrace.operators.lookup.filling import filled
from tailrace.plan.entities import REVISION, STAMP
from tailrace.plan.keys import KEY_BYTES, fits_key
from tailrace.plan.values import Item, Key, same
from tailrace.rows import obstacles
from tailrace.rows.damage import Damage
from tailrace.rows.keys import fields_of_row
from tailrace.rows.repair import RowChanged, RowRepair
from tailrace.rows.stamps import (
    NO_STAMP,
    ROW_FORMAT,
    Stamp,
    bookkeeping,
    generation_of_copy,
    read_stamp,
    revision_of,
    visible,
)
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence
from tailrace.state.projection_state import EVERYTHING


class CopyRepair(RowRepair):
    """Restores copy rows. Each restoring counts itself in the stamp, so that the log shows it as ours."""

    def __init__(self, rows: CopyRows) -> None:
        super().__init__(rows.layout)
        self._rows = rows
        self._copy = rows.copy
        self._epoch = rows.context.table.epoch
        self._dynamo = rows.context.table.dynamo

    async def _right_rows(self, keys: list[Key]) -> dict[Key, Item]:
        """Derives them again, since a copy row's key gives its source's."""
        feed = self._copy.feed
        table = feed.entity.table
        sources: dict[Key, Item] = {}
        for key in keys:
            fields = fields_of_row(self._rows.view, key)
            if fields is None:
                continue
            source = feed.entity.key.render({feed.binding[name]: value for name, value in fields.items()})
            if all(map(fits_key, source, KEY_BYTES)):
                sources[source] = encode_key(table, source)
        items = await reads.get_many(self._dynamo, table, list(sources.values()))
        return await self._rows.context.derive(lambda: self._rows_among(items, set(keys)))

    def _rows_among(self, sources: dict[Key, Item], wanted: set[Key]) -> dict[Key, Item]:
        right: dict[Key, Item] = {}
        for key, item in sources.items():
            rows = self._rows.deriver.derive(image_of(self._copy.feed.entity, key, item)).items
            right |= {row: rows[row] for row in wanted & rows.keys()}
        return right

    async def _repair(
        self, key: Key, damage: Damage, found: Item | None, right: Item | None, fence: Fence, guard: Action
    ) -> RecordFailure | None:
        stamp_before = _stamp_of(damage.before)
        revision = max(revision_of(damage.before), revision_of(found or {}))
        if self._rows.view.remembers and (right or self._copy.outlives_source):
            if _stamp_of(damage.after).restorings > stamp_before.restorings:
                return None  # our own restoring, and its source still stands
            if stamp_before.deleting:
                # tailrace deleted it, so a copy that was restored meanwhile must go too.
                if _is_outdated_restoring(damage, found):
                    writer = self._rows.writer
                    await writer.write([writer.delete(key, revision)], fence, guard)
                return None
            if self._was_written_since(damage, found):
                return None
            right = self._remembered(damage, right)
            if right is None:
                return None
        return await self._restore(key, damage, found, right, revision, guard)

    def _was_written_since(self, damage: Damage, found: Item | None) -> bool:
        """Whether tailrace has written the row again after the damage."""
        if _stamp_of(found).epoch != self._epoch or _is_outdated_restoring(damage, found):
            return False
        return not (damage.after and found and _bookkeeping(found) == _bookkeeping(damage.after))

    def _remembered(self, damage: Damage, from_source: Item | None) -> Item | None:
        """What to put back of a row that may outlive its source."""
        copy = self._copy
        if from_source and copy.is_current:
            return from_source
        if from_source and not copy.outlives_source and "updated" in copy.follows.events:
            # If the item has changed since, that change decides whether it has a row.
            if same(visible(from_source), visible(damage.before)):
                return from_source
            return None
        if not damage.before or (damage.expired and not from_source):
            return None
        build = self._rows.state.build
        if build:
            if build.forgets(EVERYTHING, generation_of_copy(damage.before)):
                return None
            return damage.before
        # Workers of the first release may have written it, and they do not announce what they do.
        if damage.after is None and copy.deletes:
            return None
        if damage.after and STAMP in damage.after and not revision_of(damage.after):
            return None
        return damage.before

    async def _restore(
        self, key: Key, damage: Damage, found: Item | None, right: Item | None, revision: int, guard: Action
    ) -> RecordFailure | None:
        if not self._is_overwritten(damage, found, needed=right is not None):
            if found and not _stamp_of(found).epoch:
                if right:
                    return obstacles.blocked(key, obstacles.FOREIGN_ITEM, revision)
                return None
            if self._agrees(found, right):
                return None
        if right:
            restorings = max(_stamp_of(damage.before).restorings, _stamp_of(found).restorings) + 1
            right = right | bookkeeping(Stamp(ROW_FORMAT, self._epoch, restorings=restorings), revision)
        try:
            await self._replace(key, found, right, guard)
        except ServiceError as error:
            if not error.refuses_item:
                raise
            return obstacles.blocked(key, obstacles.refused(error), revision)
        return None

    async def _replace(self, key: Key, found: Item | None, item: Item | None, guard: Action) -> None:
        layout = self._layout
        table = layout.view.table.name
        unchanged = _as_read(layout.view.key.attributes[0], found)
        if item:
            (item,) = await filled(layout, self._rows.context, [item])
            action = actions.put(table, layout.others_attributes(found or {}) | item, unchanged)
        else:
            action = actions.delete(table, layout.row_key(key), unchanged)
        try:
            await self._dynamo.transact([guard, action])
        except ConditionFailed as failed:
            if 0 in failed.items:
                raise
            raise RowChanged from None


def _stamp_of(item: Item | None) -> Stamp:
    return read_stamp(item or {}) or NO_STAMP


def _is_outdated_restoring(damage: Damage, found: Item | None) -> bool:
    """Whether the row was restored to a state from before the one that the damage hit."""
    return bool(found and _stamp_of(found).restorings and revision_of(found) < revision_of(damage.before))


def _bookkeeping(item: Item) -> tuple[object, object]:
    return item.get(STAMP), item.get(REVISION)


def _as_read(key_attribute: str, found: Item | None) -> Expression:
    """The condition that the row still has the bookkeeping that was read."""
    names = {"key": key_attribute, "stamp": STAMP, "revision": REVISION}
    if found is None:
        return Expression("attribute_not_exists(#key)", names)
    tests = ["attribute_exists(#key)"]
    values = {}
    for placeholder in ("stamp", "revision"):
        if names[placeholder] in found:
            tests.append(f"#{placeholder} = :{placeholder}")
            values[f":{placeholder}"] = found[names[placeholder]]
        else:
            tests.append(f"attribute_not_exists(#{placeholder})")
    condition = Expression(" AND ".join(tests), names)
    condition.values = values
    return condition
