"""Repairing the selected rows in the generation that runs, and no other row.

A row is quiet if no change to its sources lies after the cut, or after the lanes' checkpoints. Then the cut
gives its right value, whatever it has applied. It is written on condition that it is as it was compared, so a
change that comes later is either applied on top, or makes the write fail. The caller then looks again.
"""

from collections.abc import Sequence
from contextlib import suppress

from tailrace.admin.verify.by_key.aggregate_correction import AggregateCorrection
from tailrace.admin.verify.by_key.backlog import Backlog, NotRepairable, needs_whole_repair, read_backlog
from tailrace.admin.verify.by_key.examination import SelectionAudit
from tailrace.admin.verify.by_key.join_correction import child_unchanged, pair_unchanged
from tailrace.backfill.context import ScanContext
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.operators.aggregate.derive import AGGREGATE_ROWS
from tailrace.operators.aggregate.value_counts import (
    VALUE_COUNTS,
    ValueCount,
    count_in,
    count_item,
)
from tailrace.operators.cascade.derive import CHILDREN
from tailrace.operators.comparison import Row
from tailrace.operators.copy.derive import COPY_ROWS
from tailrace.operators.entries.store import ENTRIES, Entry
from tailrace.operators.lookup.derive import COPIES
from tailrace.operators.lookup.filling import filled
from tailrace.operators.protocols import Output
from tailrace.operators.view_rows import found_item
from tailrace.plan.definitions import changed_parts
from tailrace.plan.entities import REVISION, STAMP, TablePlan
from tailrace.plan.projections import CascadePlan, ProjectorPlan, ViewPlan
from tailrace.plan.values import Item, Key
from tailrace.rows.expiry import time_on
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import (
    NO_STAMP,
    ROW_FORMAT,
    Stamp,
    bookkeeping,
    copy_revision,
    epoch_of,
    read_stamp,
    revision_of,
)
from tailrace.state.fence import Fence
from tailrace.state.generations import while_ready
from tailrace.state.real_tables import replaced_tables

_BEHIND = "it is behind the log; catch up with `tailrace run`, and try again"


async def correct(audit: SelectionAudit, context: ScanContext, adopt: bool) -> str:
    """Writes what it can of the audit's drift. Returns why some of it cannot be repaired by key, if so."""
    try:
        view = _repairable_view(audit, context.logs.id)
    except NotRepairable as error:
        return str(error)
    correction = _Correction(audit, view, await read_backlog(context, audit.selected, view), adopt)
    obstacle = ""
    async for output, row, _ in audit.drift():
        try:
            await correction.write(output, row)
        except NotRepairable as error:
            obstacle = obstacle or str(error)
    return obstacle


def _repairable_view(audit: SelectionAudit, log: str) -> ViewPlan | CascadePlan:
    staged = audit.staged
    view = staged.projection
    if isinstance(view, ProjectorPlan):
        if staged.state.running and not audit.caught_up:
            raise NotRepairable(_BEHIND)
        raise needs_whole_repair(view.name, "a sink takes only versions newer than those it has")
    if not view.streamed:
        raise needs_whole_repair(view.name, "the client keeps its rows")
    if staged.state.phase == "new" or changed_parts(staged.state.built_from, view):
        raise NotRepairable(
            f"it is not built from these models; `tailrace rebuild {view.name}` builds all of it"
        )
    if gap := replaced_tables(view, staged.state):
        raise NotRepairable(str(gap))
    if not staged.state.running or staged.state.log != log:
        raise NotRepairable("it is not running; `tailrace status` says why")
    return view


class _Correction:
    """The writes that follow one audit."""

    def __init__(
        self, audit: SelectionAudit, view: ViewPlan | CascadePlan, backlog: Backlog, adopt: bool
    ) -> None:
        context = audit.selected.context
        self._view = view
        self._staged = audit.selected
        self._backlog = backlog
        self._adopt = adopt
        self._caught_up = audit.caught_up
        self._table = context.table
        self._state = backlog.state
        self._fence = Fence(
            while_ready(self._table, self._state), self._state.generation, context.dead_letters
        )
        if isinstance(view, ViewPlan) and view.stream_aggregates:
            self._aggregates = AggregateCorrection(view, context, backlog, self._fence)

    async def write(self, output: Output, row: Row) -> None:
        """Leaves a busy copy row to the lanes, which write it whole, and busy bookkeeping for later."""
        if output.loader is None:
            raise needs_whole_repair(self._view.name, "the client keeps some of what differs")
        inputs = [(output.name, row.key), *(await output.made_from(row) if output.made_from else ())]
        is_busy = row.changed_later or any((name, *key) in self._backlog.changes for name, key in inputs)
        if is_busy and not self._caught_up and not output.internal:
            raise NotRepairable(_BEHIND)
        view = self._view
        if isinstance(view, ViewPlan) and output.name == AGGREGATE_ROWS:
            await self._write_aggregate(view, row, is_busy)
        elif is_busy:
            return
        elif isinstance(view, ViewPlan) and output.name == COPY_ROWS:
            await self._write_copy(view, row)
        elif output.name in (COPIES, CHILDREN):
            await output.loader.load([row], self._fence)  # which looks at the parent again, as a lane does
        elif output.name == ENTRIES:
            await self._write_entry(row)
        else:
            await self._write_bookkeeping(output, row)

    async def _write_aggregate(self, view: ViewPlan, row: Row, is_busy: bool) -> None:
        published = found_item(row)
        if view.storage.holds_watermarks:
            self._require_ours(published, stamped=not self._aggregates.as_compared(row).foreign)
        elif view.storage.owns_items:
            self._require_ours(published, stamped=epoch_of(published or {}) is not None)
        if is_busy:
            await self._aggregates.adjust_busy(row)
        else:
            await self._aggregates.replace_quiet(row, self._adopt)

    async def _write_copy(self, view: ViewPlan, row: Row) -> None:
        found = found_item(row)
        self._require_ours(found, stamped=epoch_of(found or {}) is not None)
        right: Item | None = await row.only_contribution()
        checks = []
        if right and view.join:
            checks = pair_unchanged(self._staged, view, right)  # the row brings its own stamp and revision
        elif right:
            (right,) = await filled(RowLayout(view, self._table), self._staged.context, [right])
            # As a restoring, which the lanes know for tailrace's own write, and check against the source.
            restorings = (read_stamp(found or {}) or NO_STAMP).restorings + 1
            revision = revision_of(found or {}) or copy_revision(self._state.generation, version=0)
            right = right | bookkeeping(Stamp(ROW_FORMAT, self._table.epoch, restorings=restorings), revision)
        await self._replace(view.table, row.key, found, right, (STAMP, REVISION), checks)

    async def _write_entry(self, row: Row) -> None:
        entry: Entry = await row.only_contribution()
        check = child_unchanged(self._view, entry)
        await self._replace(
            self._table.schema, row.key, found_item(row), entry.item, tuple(entry.item), [check]
        )

    async def _write_bookkeeping(self, output: Output, row: Row) -> None:
        table = self._table.schema
        found = found_item(row)
        right: Item | None = None
        if output.name == VALUE_COUNTS:
            items, expires = 0, time_on(found)
            async for occurrences in row.expected():
                items, expires = items + occurrences.times, occurrences.expires
            count = ValueCount(items, count_in(found).retained)
            if count.exists:
                right = count_item(encode_key(table, row.key), count, expires)
        else:
            right = await row.only_contribution()
        await self._replace(table, row.key, found, right, tuple({**(found or {}), **(right or {})}))

    async def _replace(
        self,
        table: TablePlan,
        key: Key,
        found: Item | None,
        right: Item | None,
        compared: tuple[str, ...],
        checks: Sequence[Action] = (),
    ) -> None:
        unchanged = _as_found(found or {}, (table.key[0].name, *compared))
        if right:
            write = actions.put(table.name, right, unchanged)
        else:
            write = actions.delete(table.name, encode_key(table, key), unchanged)
        try:
            with suppress(ConditionFailed):  # the next look finds what has happened
                await self._table.dynamo.transact([self._fence.guard, *checks, write])
        except ServiceError as error:
            if not error.refuses_item:
                raise
            raise NotRepairable("DynamoDB refuses a row; see to its size and its index keys") from None

    def _require_ours(self, found: Item | None, stamped: bool) -> None:
        if found is None:
            return
        if epoch_of(found) not in (None, self._table.epoch):
            raise needs_whole_repair(self._view.name, "a row was written under another state table")
        if not stamped and not self._adopt:
            raise NotRepairable("something else wrote a row; add --adopt to replace it")


def _as_found(found: Item, attributes: tuple[str, ...]) -> Expression:
    """Returns the condition that an item still has these attributes as they were, or still lacks them."""
    names = {f"a{place}": name for place, name in enumerate(dict.fromkeys(attributes))}
    tests = [
        f"#{short} = :{short}" if name in found else f"attribute_not_exists(#{short})"
        for short, name in names.items()
    ]
    condition = Expression(" AND ".join(tests), names)
    condition.values = {f":{short}": found[name] for short, name in names.items() if name in found}
    return condition
