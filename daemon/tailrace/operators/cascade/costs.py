"""What a cascade costs: an entry for each child, a tombstone for each removal, and the deletes."""

from collections.abc import Mapping

from tailrace.operators.cascade.purge import CHILDREN_AT_ONCE
from tailrace.operators.costs import ITEM_BYTES, Units
from tailrace.operators.entries.costs import (
    MANY,
    describe_events,
    describe_fan_out,
    entry_step,
    fan_out,
    in_transaction,
    link_bytes,
    read,
    times,
    total,
    transactions_for,
)
from tailrace.operators.samples import SampleValues
from tailrace.plan.projections import CascadePlan
from tailrace.settings import Settings

_SMALL = 0  # the size of a tombstone, or of a parent that is absent: one unit either way


class CascadeCosts:
    """The units of one event. What other projections spend on a deleted child is theirs."""

    def __init__(
        self, cascade: CascadePlan, text_bytes: Mapping[str, int] | None = None, child_bytes: int = ITEM_BYTES
    ) -> None:
        values = SampleValues(text_bytes or {})
        tested = (*cascade.child.key.fields, *(cascade.where.fields if cascade.where else ()))
        self._entry_bytes = link_bytes(cascade.name, cascade.reference, values, tested)
        self._purge = in_transaction(child_bytes, len(cascade.child.indexes))

    def child_created(self) -> Units:
        return total(entry_step(self._entry_bytes), read(_SMALL))

    def child_repointed(self) -> Units:
        return total(entry_step(self._entry_bytes, entries=2), read(_SMALL))

    def child_deleted(self) -> Units:
        return entry_step(self._entry_bytes)

    def child_purged(self) -> Units:
        """The cascade's own write to it, and the `child_deleted` when that comes back on the stream."""
        return total(self._purge, self.child_deleted())

    def parent_created(self) -> Units:
        return read(_SMALL)  # for a tombstone of its last life

    def parent_removed(self, children: int) -> Units:
        transactions = transactions_for(children, CHILDREN_AT_ONCE, self._entry_bytes)
        return total(
            entry_step(_SMALL),
            fan_out(children, self._entry_bytes, transactions),
            times(transactions, total(read(_SMALL), in_transaction(_SMALL))),  # that the parent is absent
            times(children, self.child_purged()),
        )


def describe_cost(cascade: CascadePlan, settings: Settings, projections: int) -> list[str]:
    costs = CascadeCosts(cascade)
    child = cascade.child.name
    events = {
        f"{child} created": costs.child_created(),
        f"{child} re-pointed": costs.child_repointed(),
        f"{child} removed": costs.child_deleted(),
    }
    if {*cascade.reference.via} <= {*cascade.child.key.fields}:
        del events[f"{child} re-pointed"]
    if cascade.parent is not cascade.child:
        events[f"{cascade.parent.name} created"] = costs.parent_created()
    removed = f"{cascade.parent.name} removed" + (" as a parent" if cascade.parent is cascade.child else "")
    return [
        *describe_events(events),
        describe_fan_out(removed, costs.parent_removed(0), costs.parent_removed(MANY), child),
    ]
