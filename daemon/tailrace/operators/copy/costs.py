"""What copy rows cost: a transactional write for each change, and reads after a delete."""

from functools import cached_property

from tailrace.dynamo.codec import encode_item, item_size
from tailrace.operators.copy.derive import copy_of
from tailrace.operators.costs import (
    MIX,
    USUAL_CASES,
    WRITES_IN_A_TRANSACTION,
    LaneCosts,
    OrderedWrites,
    Units,
    chance_of_any,
    describe_units,
    fan_out,
    ordered_write_units,
    popularity,
    read_units,
    share_that_changes,
)
from tailrace.operators.samples import TEXT_BYTES, SampleValues, unconnected_state_table
from tailrace.plan.joins import PARENT_KEYS
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import pack
from tailrace.rows.content import framed
from tailrace.rows.layout import RowLayout
from tailrace.settings import Settings


def copy_row_bytes(view: ViewPlan, values: SampleValues) -> int:
    copy = copy_of(view)
    layout = RowLayout(view, unconnected_state_table())
    fields = values.key_fields(copy.feed)
    content = values.columns(copy.feed.rows, copy.columns)
    parent_keys = {}
    for lookup in view.lookups:
        parent = lookup.reference.parent
        content |= values.columns(parent, lookup.columns)
        parent_keys[lookup.name] = pack(parent.key.render(values.image(parent))).decode()
    if parent_keys:
        content[PARENT_KEYS] = parent_keys
    row = encode_item(framed(view, fields, content))
    return item_size(row | layout.row_key(view.key.render(fields)) | layout.stamp)


class CopyCosts(LaneCosts):
    """The cost of a view with copy rows."""

    @property
    def effective_share(self) -> float:
        copy = copy_of(self.view)
        events = [event for event in copy.follows.events if not (copy.history and event == "removed")]
        fields = {column.field for column in copy.columns}
        fields.update(name for lookup in self.view.lookups for name in lookup.reference.via)
        return share_that_changes(self.traffic, copy.feed, events, fields)

    @property
    def weight(self) -> float:
        return fan_out(self.view.feeds) * self._writes.weight

    def batch(self, events: float) -> Units:
        effects = events * fan_out(self.view.feeds)
        reads = self._reads_after_deletes(effects)
        if self.view.expiry:
            reads += (
                effects * self.effective_share * read_units(self._writes.size)
            )  # to see that a row stands
        return Units(reads, ordered_write_units(effects, [self._writes]))

    @cached_property
    def _writes(self) -> OrderedWrites:
        return OrderedWrites(
            self.effective_share, copy_row_bytes(self.view, self.values), len(self.view.indexes)
        )

    def _reads_after_deletes(self, effects: float) -> float:
        """The stream does not say who deleted a row, so the worker reads the row and its source again."""
        copy = copy_of(self.view)
        traffic = self.traffic
        if (
            not effects
            or not copy.deletes
            or "removed" not in copy.follows.events
            or self.view.in_other_table
        ):
            return 0
        deletes = effects * traffic.mix["removed"]
        if traffic.skew is not None:
            # A row that comes and goes within one transaction never shows on the stream.
            creates = min(effects, WRITES_IN_A_TRANSACTION) * MIX["created"]
            rows_created = sum(
                chance_of_any(creates * share) for share in popularity(traffic.rows, traffic.skew)
            )
            deletes *= rows_created / creates
        return 2 * deletes


def describe_cost(view: ViewPlan, settings: Settings, projections: int) -> list[str]:
    costs = {
        case: CopyCosts(view, settings, traffic).per_event(projections)
        for case, traffic in USUAL_CASES.items()
    }
    size = copy_row_bytes(view, SampleValues())
    return [
        *describe_units(view, costs),
        f"assuming {TEXT_BYTES}-byte texts, so a row of about {size:,} bytes",
    ]
