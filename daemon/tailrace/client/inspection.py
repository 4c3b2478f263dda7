"""The client's own check of a view's mutation members against the table, where no build has checked them."""

from dataclasses import dataclass, field

from tailrace.dynamo import reads
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode, decode_key, encode, encode_key, item_size
from tailrace.dynamo.edits import Assigned
from tailrace.operators.aggregate.folding import Tally
from tailrace.operators.aggregate.shares import Share
from tailrace.operators.mutation.right_values import copy_row_is_right, member_corrections
from tailrace.operators.mutation.rows import MutationRows
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Item, Key
from tailrace.tasks import monotonic

_WHOLE_TABLE_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Problem:
    """Why an inspection did not find the members right."""

    reason: str
    conclusive: bool  # they are known to be wrong, and not merely unchecked


@dataclass(frozen=True)
class Inspection:
    """The result of checking one view."""

    problem: Problem | None = None
    absent_owners: frozenset[Key] = frozenset()  # they are gone, though items count towards them
    rows_in_use: frozenset[Key] = frozenset()  # aggregate rows that hold their members
    whole_table: bool = False  # it has seen every item


async def inspect(dynamo: Dynamo, rows: MutationRows) -> Inspection:
    """Checks a view's rows against its sources' tables, or against the start of a large one.

    A scan is no snapshot, so a row counts as wrong only if two scans find it wrong in the same way.
    """
    sample = await _take_sample(dynamo, rows)
    if not sample.whole_table and not sample.has_sources:
        return Inspection(Problem("the table is too large for the client to look through", conclusive=False))
    first = sample.differences()
    if first:
        sample = await _take_sample(dynamo, rows)
        second = sample.differences()
        wrong = [key for key, difference in first.items() if second.get(key) == difference]
        if wrong:
            reason = f"at least {len(wrong):,} of its rows do not hold what the table gives"
            return Inspection(Problem(reason, conclusive=True))
    return Inspection(
        absent_owners=sample.absent_owners, rows_in_use=sample.rows_in_use, whole_table=sample.whole_table
    )


@dataclass
class _Sample:
    """What one scan found. Of a large table it takes the start, which shows what rows must at least hold."""

    rows: MutationRows
    whole_table: bool = False
    tallies: dict[Key, Tally] = field(default_factory=dict)  # what the sources give aggregate rows
    copies: dict[Key, Item] = field(default_factory=dict)  # the copy rows that the sources give
    stored: dict[Key, Item] = field(default_factory=dict)  # a whole copy row, or another's member values

    @property
    def has_sources(self) -> bool:
        return bool(self.tallies or self.copies)

    @property
    def absent_owners(self) -> frozenset[Key]:
        if not self.rows.is_embedded:
            return frozenset()
        return frozenset(self.tallies.keys() - self.stored.keys())

    @property
    def rows_in_use(self) -> frozenset[Key]:
        if not self.rows.accumulates:
            return frozenset()
        return frozenset(key for key, values in self.stored.items() if not self.rows.lacks_members(values))

    def add(self, table: TablePlan, key: Key, item: Item) -> bool:
        """Takes in a scanned item, which may be a source, a row, both or neither. Says if it is a source."""
        contributions = self.rows.contributions(table.declared, key, item)
        for row_key, contribution in contributions.items():
            if isinstance(contribution, Share):
                self.tallies.setdefault(row_key, Tally(self.rows.members)).add(contribution)
            else:
                self.copies[row_key] = contribution
        view = self.rows.view
        if view.table == table and view.key.fits(key):
            self._add_if_row(key, item)
        return bool(contributions)

    async def read_remaining_rows(self, dynamo: Dynamo) -> None:
        """Reads the sources' rows that the scan did not reach."""
        table = self.rows.view.table
        keys = [encode_key(table, key) for key in (*self.tallies, *self.copies) if key not in self.stored]
        items = await reads.get_many(dynamo, table, keys)
        for key, item in items.items():
            self._add_if_row(key, item)

    def _add_if_row(self, key: Key, item: Item) -> None:
        if not self.rows.is_row(key, item):
            return
        if self.rows.view.copy:
            self.stored[key] = item
        else:
            self.stored[key] = self.rows.member_values(item)

    def differences(self) -> dict[Key, object]:
        """Returns each row that is wrong, with what it holds and what it should."""
        if self.rows.view.copy:
            return self._copy_differences()
        return self._aggregate_differences()

    def _copy_differences(self) -> dict[Key, object]:
        keys = set(self.copies)
        if self.whole_table:
            keys.update(self.stored)
        differences: dict[Key, object] = {}
        for key in keys:
            stored = self.stored.get(key)
            expected = self.copies.get(key)
            if not copy_row_is_right(self.rows, stored, expected, restart=not self.stored):
                differences[key] = (stored, expected)
        return differences

    def _aggregate_differences(self) -> dict[Key, object]:
        rows = self.rows
        in_use: set[str] = set()
        for values in self.stored.values():
            in_use.update(values)
        unstarted = [member.attribute for member in rows.members if in_use.isdisjoint(member.attributes)]
        differences: dict[Key, object] = {}
        for key in (self.tallies.keys() | self.stored.keys()) - self.absent_owners:
            values = self.stored.get(key, {})
            tally = self.tallies.get(key) or Tally(rows.members)
            corrections = member_corrections(rows, values, tally, restart=unstarted, lost=False)
            if self._is_surely_wrong(values, corrections):
                differences[key] = (values, corrections)
        return differences

    def _is_surely_wrong(self, values: Item, corrections: Assigned) -> bool:
        """Returns whether the row is wrong whatever the rest of the table holds."""
        for name, right in corrections.items():
            if name in values:
                if self.whole_table:
                    return True
            elif right and decode(right):  # a sum of 0 may as well be absent
                return True
        # The corrections have the counts of the items that were met, and more items only add to those.
        for name in self.rows.counts:
            at_least = corrections.get(name) or encode(0)
            if "N" in values.get(name, {}) and decode(values[name]) < decode(at_least):
                return True
        return False


async def _take_sample(dynamo: Dynamo, rows: MutationRows) -> _Sample:
    sample = _Sample(rows)
    deadline = monotonic() + dynamo.patience
    ends_reached = [await _scan(dynamo, table, sample, deadline) for table in rows.definition.tables]
    sample.whole_table = all(ends_reached)
    await sample.read_remaining_rows(dynamo)
    return sample


async def _scan(dynamo: Dynamo, table: TablePlan, sample: _Sample, deadline: float) -> bool:
    """Scans a small table whole, which it returns True for, and a large one until it meets a source."""
    request: dict[str, object] = {"TableName": table.name, "ConsistentRead": True}
    size = 0
    met_source = False
    while True:
        page = await dynamo.call("Scan", request)
        for item in page["Items"]:
            met_source |= sample.add(table, decode_key(table, item), item)
            size += item_size(item)
        if not page.get("LastEvaluatedKey"):
            return True
        if size > _WHOLE_TABLE_BYTES and (met_source or monotonic() > deadline):
            return False
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"]
