"""What a change to an item does to its elements. They have no key, so each is known by its content.

What is at fault counts as absent, before a change as after it, so the changes always add up to the list.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

import msgspec

from tailrace.dynamo.codec import encode
from tailrace.dynamo.elements import inherited_values
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.operators.delivery.source_items import rows_in
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Value, digest


class RowChange(NamedTuple):
    """An item or an element, before and after."""

    old: Image | None
    new: Image | None


class RowChanges(NamedTuple):
    """What one record does to a consumer's rows."""

    changes: list[RowChange]
    fault: BadRecord | None = None  # why the record is a dead letter too


class _Matches(NamedTuple):
    """Old and new elements, set against each other."""

    pairs: list[RowChange]
    only_old: list[Image]
    only_new: list[Image]


def element_changes(projector: ProjectorPlan, old: Image | None, new: Image | None) -> RowChanges:
    """Returns the removals, the updates of inherited fields, and the creations. Moving a map is no change."""
    before, _ = _sound_elements(projector, old)
    after, fault = _sound_elements(projector, new)
    changed = _match(before, after, _WholeContent())
    updated, removed, created = _match(changed.only_old, changed.only_new, _own_content)
    changes = [
        *(RowChange(row, None) for row in removed),
        *updated,
        *(RowChange(None, row) for row in created),
    ]
    return RowChanges(changes, fault)


def _sound_elements(projector: ProjectorPlan, item: Image | None) -> tuple[list[Image], BadRecord | None]:
    """Returns the elements that the filters can read, and the first fault."""
    if item is None:
        return [], None
    try:
        item.require_usable()
        elements = rows_in(projector, item)
    except BadRecord as error:
        return [], error
    sound = []
    fault = None
    for element in elements:
        try:
            if projector.where:
                projector.where.holds(element)
            for name in projector.watched:
                element[name]
        except BadRecord as error:
            fault = fault or error
        else:
            sound.append(element)
    return sound, fault


def _match(before: list[Image], after: list[Image], content: Callable[[Image], Hashable]) -> _Matches:
    """Pairs elements of equal content, in the order of their lists."""
    waiting: defaultdict[Hashable, deque[Image]] = defaultdict(deque)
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
    return _digest(element.item)


class _WholeContent:
    """Gives an element's content with what it inherits. A value that many share is digested once."""

    def __init__(self) -> None:
        self._digests: dict[int, tuple[Value, str]] = {}  # by id; holding the value keeps that unique

    def __call__(self, element: Image) -> Hashable:
        inherited = [(name, self._digest_of(value)) for name, value in inherited_values(element).items()]
        return _own_content(element), *inherited

    def _digest_of(self, value: Value) -> str:
        if id(value) not in self._digests:
            # DynamoDB has no form for an empty set, which a default or a computed field may be.
            self._digests[id(value)] = value, _digest([] if value == set() else encode(value))
        return self._digests[id(value)][1]


def _digest(wire: object) -> str:
    return digest(msgspec.json.encode(wire, order="sorted"))
