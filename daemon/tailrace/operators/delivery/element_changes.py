"""What a change to an item does to its elements. They have no key, so each is known by its content."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.elements import inherited_values
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.operators.delivery.source_items import rows_in
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import digest


class RowChange(NamedTuple):
    """An item or an element, before and after."""

    old: Image | None
    new: Image | None


class _Matches(NamedTuple):
    """Old and new elements, set against each other."""

    pairs: list[RowChange]
    only_old: list[Image]
    only_new: list[Image]


def element_changes(projector: ProjectorPlan, old: Image | None, new: Image | None) -> list[RowChange]:
    """Returns the removals, the updates of inherited fields, and the creations. Moving a map is no change."""
    after = [] if new is None else rows_in(projector, new)
    try:
        before = [] if old is None else rows_in(projector, old)
    except BadRecord:
        if new is None:
            raise
        before = []  # that version was a dead letter, so its elements have not been delivered
    changed = _match(before, after, _with_inherited)
    updated, removed, created = _match(changed.only_old, changed.only_new, _own_content)
    return [*(RowChange(row, None) for row in removed), *updated, *(RowChange(None, row) for row in created)]


def _match(before: list[Image], after: list[Image], content: Callable[[Image], str]) -> _Matches:
    """Pairs elements of equal content, in the order of their lists."""
    waiting: defaultdict[str, deque[Image]] = defaultdict(deque)
    for row in before:
        waiting[content(row)].append(row)
    pairs = []
    only_new = []
    for row in after:
        if equals := waiting.get(content(row)):
            pairs.append(RowChange(equals.popleft(), row))
        else:
            only_new.append(row)
    only_old = sorted((row for rows in waiting.values() for row in rows), key=lambda row: row.key)
    return _Matches(pairs, only_old, only_new)


def _own_content(element: Image) -> str:
    return digest(msgspec.json.encode(element.item, order="sorted"))


def _with_inherited(element: Image) -> str:
    # DynamoDB has no form for an empty set, which a default or a computed field may be.
    inherited = {name: value for name, value in inherited_values(element).items() if value != set()}
    return digest(msgspec.json.encode([element.item, encode_item(inherited)], order="sorted"))
