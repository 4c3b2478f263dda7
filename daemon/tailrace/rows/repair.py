"""Putting right a row that is written whole, a copy row or a sparse one, after something else changed it."""

from abc import ABC, abstractmethod
from contextlib import suppress

import msgspec

from tailrace.dynamo import reads
from tailrace.dynamo.actions import Action
from tailrace.dynamo.errors import ConditionFailed
from tailrace.errors import SetupError
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Item, Key
from tailrace.rows.damage import Damage
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import another_deployment, read_stamp
from tailrace.state.failures import RecordFailure
from tailrace.state.fence import Fence
from tailrace.state.lane_context import LaneContext


class RowChanged(Exception):
    """The row changed between its read and its repair, so it must be read again."""


class RowRepair(ABC):
    """Reads damaged rows and what they should hold, and repairs each. A subclass says how to do both."""

    def __init__(self, layout: RowLayout) -> None:
        self._layout = layout

    async def repair_for_lane(self, lane: LaneContext, damaged: dict[Key, Damage]) -> None:
        """Repairs the rows, and files a dead letter for each that cannot be written."""
        guard = lane.item.guard_before(max(damage.sequence for damage in damaged.values()))
        with suppress(ConditionFailed):  # another worker has passed these records
            await lane.fence.file(await self._repair_all(damaged, lane.fence, guard))

    async def repair_blocked(self, failed: LogRecord, fence: Fence) -> RecordFailure | None:
        """Tries again the row of a dead letter. Raises `ConditionFailed` if the fence's guard fails."""
        damage = Damage(sequence=0, before=msgspec.json.decode(failed.new), after=None, expired=False)
        failures = await self._repair_all({failed.key: damage}, fence, fence.guard)
        return next(iter(failures), None)

    async def _repair_all(
        self, damaged: dict[Key, Damage], fence: Fence, guard: Action
    ) -> list[RecordFailure]:
        """Returns a dead letter for each row that cannot be written."""
        layout = self._layout
        failures = []
        while damaged:
            keys = [layout.row_key(key) for key in damaged]
            found = await reads.get_many(layout.state_table.dynamo, layout.view.table, keys)
            # After the rows, so that a write from a newer source fails our condition.
            right = await self._right_rows(list(damaged))
            again = {}
            for key in await layout.expiry.kept(damaged):
                damage = damaged[key]
                try:
                    failure = await self._repair(key, damage, found.get(key), right.get(key), fence, guard)
                except RowChanged:
                    again[key] = damage
                    continue
                if failure:
                    failures.append(failure)
            damaged = again
        return failures

    @abstractmethod
    async def _right_rows(self, keys: list[Key]) -> dict[Key, Item]:
        """What these rows should hold now. One that should not exist is left out."""

    @abstractmethod
    async def _repair(
        self, key: Key, damage: Damage, found: Item | None, right: Item | None, fence: Fence, guard: Action
    ) -> RecordFailure | None:
        """Repairs one row, or returns its dead letter. May raise `RowChanged`."""

    def _is_overwritten(self, damage: Damage, found: Item | None, needed: bool) -> bool:
        """Whether a copy with no stamp has replaced our row. Any other item there is the application's."""
        layout = self._layout
        stamp = read_stamp(found or {})
        if stamp and stamp.epoch != layout.state_table.epoch:
            raise another_deployment(layout.view.name)
        if not found or stamp or damage.after is None or read_stamp(damage.after):
            return False
        if not layout.others_attributes(found):
            return True
        if needed:
            raise SetupError(
                "an item that tailrace did not write has replaced one of the view's rows, and is left alone; "
                f"move that item, or replace it with `tailrace rebuild {layout.view.name} --adopt`"
            )
        return False

    def _agrees(self, found: Item | None, right: Item | None) -> bool:
        """Returns whether the row shows what it should, whatever attributes others have added."""
        if found is None or right is None:
            return found is right
        return self._layout.same_put(found, right | self._layout.others_attributes(found))
