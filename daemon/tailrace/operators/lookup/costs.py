"""What a lookup costs: an entry for each child, a plain write for each copy, and a read for each echo."""

from collections.abc import Mapping

from tailrace.operators.copy.costs import copy_row_bytes
from tailrace.operators.costs import ITEM_BYTES, Units, write_units
from tailrace.operators.entries.costs import (
    MANY,
    describe_events,
    describe_fan_out,
    entry_step,
    fan_out,
    link_bytes,
    read,
    times,
    total,
    transactions_for,
)
from tailrace.operators.samples import SampleValues
from tailrace.plan.joins import Lookup
from tailrace.plan.projections import ViewPlan
from tailrace.settings import Settings

_COPIES_AT_ONCE = 96  # between two moves of the cursor


class LookupCosts:
    """The units of one event for one lookup. In a view they come on top of what its rows cost.

    `child_bytes` is the size of an item with its derived fields. That of a view's row is worked out.
    """

    def __init__(
        self,
        view: ViewPlan,
        lookup: Lookup,
        text_bytes: Mapping[str, int] | None = None,
        child_bytes: int = ITEM_BYTES,
        parent_bytes: int = ITEM_BYTES,
    ) -> None:
        values = SampleValues(text_bytes or {})
        self._is_in_view = view.storage.owns_items
        size = copy_row_bytes(view, values) if self._is_in_view else child_bytes
        self._entry_bytes = link_bytes(view.name, lookup.reference, values)
        self._copy = Units(0, (1 + len(view.rows.indexes)) * write_units(size))
        self._look = read(parent_bytes)

    def child_created(self) -> Units:
        return total(entry_step(self._entry_bytes), self._first_copy)

    def child_repointed(self) -> Units:
        return total(entry_step(self._entry_bytes, entries=2), self._first_copy)

    def child_overwritten(self) -> Units:
        """A put of the item without its copy. In a view it is any other change to the row."""
        return self._look if self._is_in_view else self._first_copy

    def child_deleted(self) -> Units:
        return entry_step(self._entry_bytes)

    def parent_changed(self, children: int) -> Units:
        """A change to what it lends, which its creation and its removal are too."""
        transactions = transactions_for(children, _COPIES_AT_ONCE, self._entry_bytes)
        return total(
            fan_out(children, self._entry_bytes, transactions), times(children, total(self._copy, self._look))
        )

    @property
    def _first_copy(self) -> Units:
        """The parent is read before the write, and again at its echo. A view's row is put with its copy."""
        return total(times(2, self._look), times(not self._is_in_view, self._copy))


def describe_cost(view: ViewPlan, settings: Settings, projections: int) -> list[str]:
    lines = []
    child = "row" if view.storage.owns_items else view.rows.name
    overwritten = "changed" if view.storage.owns_items else "put without the copy"
    for lookup in view.lookups:
        costs = LookupCosts(view, lookup)
        events = {
            f"{child} created": costs.child_created(),
            f"{child} re-pointed": costs.child_repointed(),
            f"{child} {overwritten}": costs.child_overwritten(),
            f"{child} removed": costs.child_deleted(),
        }
        changed = f"{lookup.reference.parent.name} changed"
        own = [
            *describe_events(events),
            describe_fan_out(changed, costs.parent_changed(0), costs.parent_changed(MANY), child),
        ]
        lines += [f"for {', '.join(lookup.attributes)}, {line}" for line in own]
    return lines
