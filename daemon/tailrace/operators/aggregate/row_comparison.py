"""How an item differs from what a row's aggregates should show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailrace.operators.aggregate.row_state import RowState, content
from tailrace.operators.comparison import Difference, difference
from tailrace.operators.view_rows import named_key, without
from tailrace.plan.entities import STAMP, TOO_BIG
from tailrace.plan.members import PRESENCE, Aggregate, Sum
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.plan.values import Item, Key, Value, Values
from tailrace.rows.content import framed
from tailrace.rows.expiry import with_time
from tailrace.rows.keys import fields_as_shown
from tailrace.rows.stamps import visible
from tailrace.state.projection_state import ProjectionState


def derivable(aggregate: Aggregate) -> bool:
    """Whether the table alone gives its value."""
    return not aggregate.follows.retains and (isinstance(aggregate, Sum) or aggregate.size is not None)


def comparable(aggregate: Aggregate, row: RowState) -> bool:
    """Returns whether its right value is known: from the table alone, or with the row's retained part."""
    return derivable(aggregate) or row.retained.has(aggregate.attribute)


@dataclass(frozen=True)
class RowComparison:
    """What these aggregates should show in one row, with the key fields, constants and index keys."""

    view: ViewPlan
    state: ProjectionState
    aggregates: Sequence[Aggregate]
    key: Key
    right: RowState
    has_sources: bool
    expires: int | None = None

    def with_published(self, found: Item | None) -> Difference | None:
        """Compares the item that readers see, which an embedded or a sparse row may rightly lack."""
        if self.view.storage is Storage.EMBEDDED and found is None:
            return None
        presence = [aggregate for aggregate in self.aggregates if aggregate.attribute == PRESENCE]
        if not presence:
            return self.with_item(found)
        if not all(comparable(aggregate, self.right) for aggregate in presence):
            if found or self.has_sources:
                return self.with_item(found)
            return None
        if self.right.present:
            return self.with_item(found, whole=True)
        if found:
            return Difference("extra", self._named_key, None, visible(found))
        return None

    def with_item(self, found: Item | None, whole: bool = False) -> Difference | None:
        """Unless `whole`, attributes that the view does not write are no difference."""
        view = self.view
        checked = [aggregate for aggregate in self.aggregates if comparable(aggregate, self.right)]
        right = replace(self.right, too_big=TOO_BIG in (found or {}))
        values = without(content(checked, right), [PRESENCE])
        fields = with_time(fields_as_shown(view, self.key, found), self.expires)
        expected = without(framed(view, fields, values), view.key.attributes)
        is_empty = not (any(values.values()) or whole or self.has_sources)
        if found is None:
            if is_empty or (view.storage.has_shadows and right.blank):
                return None
            return self._missing(expected, values)
        if self._is_someone_elses(found, checked, is_empty):
            if is_empty:
                return Difference("extra", self._named_key, None, visible(found))
            return Difference("wrong", self._named_key, expected, visible(found))
        shown = self._compared_part(found, checked, whole)
        rightly_absent = self._may_lack(found, is_empty, values).difference(shown)
        wrong = difference(self._named_key, without(expected, rightly_absent), shown)
        if wrong is None:
            return None
        lacks_only_zeros = not wrong.found and all(map(_is_zero, (wrong.expected or {}).values()))
        if lacks_only_zeros and self._may_omit_zeros(found):
            return replace(wrong, kind="absent")
        if is_empty and view.storage is Storage.AGGREGATE:
            return replace(wrong, kind="extra")
        return wrong

    @property
    def _named_key(self) -> Values:
        return named_key(self.view.table, self.key)

    def _is_someone_elses(self, found: Item, checked: Sequence[Aggregate], is_empty: bool) -> bool:
        view = self.view
        may_lack_stamp = bool(view.mutation_aggregates) or view.storage is Storage.EMBEDDED
        if STAMP in found or may_lack_stamp:
            return False
        if self.state.phase != "new":
            return True
        # Before the first build it may be an old handler's row.
        if not is_empty or view.storage is not Storage.AGGREGATE:
            return False
        shown = without(found, view.key.attributes)
        return all(shown.keys().isdisjoint(aggregate.attributes) for aggregate in checked)

    def _missing(self, expected: Values, values: Values) -> Difference:
        only_zeros = all(map(_is_zero, values.values()))
        if only_zeros and self.state.phase == "new" and self.view.storage is not Storage.SPARSE:
            return Difference("absent", self._named_key, expected, None)
        return Difference("missing", self._named_key, expected, None)

    def _compared_part(self, found: Item, checked: Sequence[Aggregate], whole: bool) -> Values:
        view = self.view
        names = {*view.key_attributes.values(), *view.constants}
        if view.expiry and self.expires:
            names.add(view.expiry.attribute)
        for aggregate in checked:
            names.update(aggregate.attributes)
        for index in view.indexes:
            if names.issuperset(index.fields):
                names.update(index.attributes)
        names.discard(PRESENCE)
        shown = without(visible(found), view.key.attributes)
        if whole:
            return without(shown, set(view.written_attributes) - names)
        return {name: value for name, value in shown.items() if name in names}

    def _may_lack(self, found: Item, is_empty: bool, values: Values) -> set[str]:
        """The attributes beside the aggregates' own that this row's writer may rightly have left out."""
        view = self.view
        frame = set(view.written_attributes).difference(values)
        if TOO_BIG in found and view.storage is Storage.EMBEDDED:
            return set(view.written_attributes)
        if TOO_BIG in found:
            return frame
        if is_empty and (STAMP not in found or self.state.build is None):
            return frame
        if STAMP not in found and not view.mutation_aggregates:
            return set(view.key_attributes.values())
        return set()

    def _may_omit_zeros(self, found: Item) -> bool:
        return STAMP not in found or any(aggregate.mode == "mutation" for aggregate in self.aggregates)


def _is_zero(value: Value) -> bool:
    return value == [] or (value == 0 and not isinstance(value, bool))
