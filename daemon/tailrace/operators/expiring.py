"""What a load, verify and a redrive do about rows that have expired: they leave them to TTL."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action
from tailrace.dynamo.codec import encode
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.guarded import send_each
from tailrace.errors import Superseded
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.protocols import Comparer, Loader, Operator, Output, Redriver
from tailrace.operators.view_rows import found_item
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Key
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import epoch_of
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.fence import Fence

BeforeLoad: TypeAlias = Callable[[Sequence[Row], Fence], Awaitable[None]]


def with_expiry(operator: Operator, layout: RowLayout, before_load: BeforeLoad | None = None) -> Operator:
    """Returns the operator of a view's rows, made to skip those that have expired.

    `before_load` is given each chunk of rows, the expired ones too.
    """
    if layout.view.expiry is None:
        return operator

    async def has_expired(row: Row) -> bool:
        return layout.expiry.has_passed(await layout.expiry.time(row.key))

    def expiring(output: Output) -> Output:
        assert output.loader
        assert output.comparer
        loader = _Loader(output.loader, layout, before_load)
        return replace(
            output, loader=loader, comparer=_Comparer(output.comparer, layout), has_expired=has_expired
        )

    assert operator.redriver
    outputs = [output if output.internal else expiring(output) for output in operator.outputs]
    return replace(operator, outputs=outputs, redriver=_Redriver(operator.redriver, layout))


@dataclass(frozen=True)
class _Loader:
    """Gives an expired row nothing but its time, which it lacks if that is new to the definition."""

    loader: Loader
    layout: RowLayout
    before_load: BeforeLoad | None

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        layout = self.layout
        assert layout.view.expiry
        attribute = layout.view.expiry.attribute
        if self.before_load:
            await self.before_load(rows, fence)
        times = await layout.expiry.times(row.key for row in rows)
        kept = []
        updates = []
        for row in rows:
            found = found_item(row) or {}
            time = encode(times[row.key])
            if not layout.expiry.has_passed(times[row.key]):
                kept.append(row)
            elif found.get(attribute) != time and epoch_of(found) == layout.state_table.epoch:
                change = actions.assignment({attribute: time})
                updates.append(
                    actions.update(
                        layout.view.table.name, layout.row_key(row.key), change, layout.still_there
                    )
                )
        await write_each(fence, updates)
        await self.loader.load(kept, fence)


@dataclass(frozen=True)
class _Comparer:
    """Finds no difference in an expired row, whether it stands or not."""

    comparer: Comparer
    layout: RowLayout

    async def fetch(self, keys: Sequence[Key]) -> Sequence[tuple[Key, Any]]:
        return await self.comparer.fetch(keys)

    async def compare(self, row: Row) -> Difference | None:
        return None if await self._is_left_alone(row) else await self.comparer.compare(row)

    async def coverage(self, row: Row) -> Coverage:
        return (
            Coverage(counted=False) if await self._is_left_alone(row) else await self.comparer.coverage(row)
        )

    async def _is_left_alone(self, row: Row) -> bool:
        return self.layout.expiry.is_near(await self.layout.expiry.time(row.key))


@dataclass(frozen=True)
class _Redriver:
    """Lets the dead letter of an expired row close."""

    redriver: Redriver
    layout: RowLayout

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        if await self.layout.expiry.kept([failed.key]):
            await self.redriver.redrive(letter, failed, current, force)


async def write_each(fence: Fence, writes: Sequence[Action]) -> None:
    """Sends writes to one table under the fence, but for those whose own condition fails."""
    if not writes:
        return
    try:
        await send_each(fence.letters.table.dynamo, actions.table_of(writes[0]), fence.guard, writes)
    except ConditionFailed:
        raise Superseded("a later rebuild took over") from None
