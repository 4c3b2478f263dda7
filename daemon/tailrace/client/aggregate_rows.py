"""A transaction's write to one aggregate row or owner, guarded against going on from a wrong value.

An *anchor* is a small item in the state table which shows that a row has been started, so that a deleted row
is not taken for a new one. While an owner of derived fields is absent, their values are *parked* in it.
"""

from dataclasses import dataclass, field
from decimal import Decimal

from tailrace.client.errors import NeedsRebuild, NotFound
from tailrace.client.row_changes import AggregateChange, MemberStep
from tailrace.dynamo.actions import Action
from tailrace.dynamo.codec import decode, encode, encode_item
from tailrace.dynamo.edits import Edit
from tailrace.errors import SetupError
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.mutation.rows import MutationRows, order_attribute, outranks
from tailrace.plan.members import Sum, Top
from tailrace.plan.values import EXACT, Item, Key
from tailrace.rows.content import framed
from tailrace.state.anchors import Anchor


class DamagedRow(NeedsRebuild):
    """A row contradicts its sources, unless another writer came between the reads of the two."""

    def __init__(self, rows: MutationRows, evidence: str) -> None:
        name = rows.view.name
        super().__init__(
            f"a row of {name} {evidence}, as after a write or a delete that bypassed the client; "
            f"run `tailrace rebuild {name}`"
        )


@dataclass
class AnchorActions:
    """A transaction's actions on anchors."""

    required: list[Action] = field(default_factory=list)
    precautions: list[Action] = field(default_factory=list)  # no value depends on these being atomic


@dataclass
class AggregateWrite:
    """The change to one row, with what was read of that row."""

    rows: MutationRows
    key: Key
    change: AggregateChange
    stored: Item | None  # the row or the owner before the transaction, if there was one
    owner_absent: bool  # after the transaction
    anchor: Anchor | None = None  # read if `needs_anchor`, where there is a state table
    lost: bool = False  # it had members, though it has no anchor

    @property
    def lacks_members(self) -> bool:
        return self.rows.lacks_members(self.rows.member_values(self.stored))

    @property
    def needs_anchor(self) -> bool:
        if self.owner_absent:
            return True
        return self.lacks_members and (self.rows.is_embedded or self.rows.accumulates)

    @property
    def seems_new(self) -> bool:
        """Whether neither the row nor an anchor shows that it has been started."""
        return not self.owner_absent and self.needs_anchor and not self._is_anchored

    @property
    def _is_anchored(self) -> bool:
        return self.anchor is not None and self.anchor.exists

    def apply(self, edit: Edit, anchors: AnchorActions) -> None:
        """Adds the change to the row's edit and to the anchors' actions, or raises `DamagedRow`."""
        rows = self.rows
        anchor = self.anchor
        values = rows.member_values(self.stored)
        if any("N" not in values[name] for name in rows.sums if name in values):
            raise DamagedRow(rows, "holds something other than a number in a count or a total")
        if self.owner_absent:
            self._park(edit, values, anchors)
        elif anchor and anchor.parked is not None and not values:
            # The owner is back, and gets its values again.
            edit.sets |= self._after_steps(anchor.parked)
            rows.expect_members(edit, self.stored, rows.attributes)
            rows.note_write(edit)
            if rows.accumulates:
                anchors.required.append(anchor.unpark())
            else:
                anchors.required.append(anchor.remove())
        elif self.lacks_members and (self.lost or self._is_anchored):
            raise DamagedRow(rows, "has lost its mutation members")
        elif self.change.steps:
            self._update_row(edit, values)
            if anchor and rows.accumulates:
                anchors.precautions.append(anchor.start())
        elif anchor:
            anchors.precautions.append(anchor.check())

    def _update_row(self, edit: Edit, values: Item) -> None:
        """Adds the steps, on condition that the row keeps its members and no count goes below zero."""
        rows = self.rows
        for step in self.change.steps:
            attribute = step.member.attribute
            if step.counted and isinstance(step.member, Sum) and attribute not in values:
                raise DamagedRow(rows, f"lacks {attribute}, though an item counts towards it")
        self._add_steps(edit, values)
        rows.note_write(edit)
        edit.sets |= encode_item(framed(rows.view, self.change.fields, {}))
        if values:
            # One attribute shows that the row has not been deleted meanwhile.
            stored_sums = [name for name in rows.sums if name in values]
            candidates = stored_sums or list(values)
            edit.present.add(candidates[0])
        for name in rows.counts:
            if edit.amounts[name] < 0:
                edit.at_least[name] = -edit.amounts[name]

    def _park(self, edit: Edit, values: Item, anchors: AnchorActions) -> None:
        """Keeps the values in the anchor, so that an owner that is created again gets them back."""
        rows = self.rows
        anchor = self.anchor
        owner = rows.view.rows.name
        if self.change.gains_source:
            raise NotFound(
                f"the {owner} that keeps a mutation field of this row does not exist; "
                "create it first, or in the same transaction"
            )
        if self.stored is not None:
            rows.expect_members(edit, self.stored, rows.attributes)
        if not values and anchor and anchor.parked:
            values = anchor.parked
        if not values:
            if anchor is None or anchor.exists or not self.change.steps:
                return
            # Members that only add up events hold nothing until an anchor says otherwise.
            if not all(member.follows.tallies_events for member in rows.members):
                # Nothing knows the values. An anchor that holds none makes sure that nothing starts from 0.
                anchors.precautions.append(anchor.start())
                return
        values = self._after_steps(values)
        if rows.show_no_sources(values):
            if anchor and anchor.parked is not None:
                anchors.required.append(anchor.remove())
            elif anchor and anchor.exists:
                anchors.precautions.append(anchor.remove())
        elif anchor:
            anchors.required.append(anchor.park(values))
        elif self.stored is not None:
            raise SetupError(
                f"items may still count towards the mutation fields of this {owner}, and "
                "there is no state table to keep their values while it is gone; run `tailrace init`"
            )

    def _after_steps(self, values: Item) -> Item:
        """Returns what the steps make of values that are not on a row."""
        if not self.change.steps:
            return values
        edit = self.rows.new_edit(self.key)
        self._add_steps(edit, values)
        return edit.applied_to(values)

    def _add_steps(self, edit: Edit, values: Item) -> None:
        for name in self.rows.sums:
            edit.amounts.setdefault(name, Decimal(0))
        for step in self.change.steps:
            _add_step(edit, step, values)
        for name in self.rows.counts:
            count = decode(values.get(name, encode(0)))
            if count < 0 or count + edit.amounts[name] < 0:
                raise DamagedRow(self.rows, f"would have a negative count in {name}")


def _add_step(edit: Edit, step: MemberStep, values: Item) -> None:
    member = step.member
    name = member.attribute
    if isinstance(member, Sum):
        assert isinstance(step.part, int | Decimal)
        edit.amounts[name] = EXACT.add(edit.amounts[name], step.part)
        return
    entry = step.part if isinstance(step.part, TopEntry) else None
    if not member.is_list:
        _set_latest(edit, member, entry, values)
    elif entry is not None and member.descending:
        edit.prepended.setdefault(name, []).insert(0, entry.values)
    elif entry is not None:
        edit.appended.setdefault(name, []).append(entry.values)


def _set_latest(edit: Edit, member: Top, entry: TopEntry | None, values: Item) -> None:
    """Replaces a `latest` with the entry, or clears it. One with `by` gives way only to an entry as high."""
    order = order_attribute(member)
    if order:
        current_rank = edit.sets.get(order) or values.get(order)
        if entry is None or outranks(current_rank, encode(entry.values[order])):
            return
        edit.expect(values, [order])
    edit.sets |= dict.fromkeys(member.attributes)
    if entry is not None:
        edit.sets |= encode_item(entry.values)
