"""Attributes that the projections read, and that no sampled item or element has."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from itertools import chain, islice
from typing import TypeAlias

from tailrace.admin.check.field_reads import fields_read, named_fields, rows_read
from tailrace.admin.check.findings import Findings
from tailrace.admin.wording import counted
from tailrace.dynamo.elements import source_rows
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.projections import MAX_ELEMENTS, Projection, ProjectorPlan
from tailrace.plan.values import Item

# Items may name their attributes by ids, of which a sample could hold millions.
_MAX_UNDECLARED_NAMES = 2000
_MIN_SIMILARITY = 0.8  # of a name that is offered as the one that was meant
_PATH_STEP = re.compile(r"[^.\[\]]+")
_WORD_SEPARATOR = re.compile(r"(?<=[^\W_])[_ -]")  # a leading `_` tells names apart

_Place: TypeAlias = tuple[str, ...]
"""An attribute, and the keys that lead from it through maps."""


class MissingAttributes:
    """The check, over the sampled items and their elements, for attributes that are read but never there."""

    def __init__(self, projections: Sequence[Projection]) -> None:
        self._by_item: dict[EntityPlan, list[_RowAttributes]] = {}
        for rows in dict.fromkeys(rows for projection in projections for rows in rows_read(projection)):
            if not rows.item.view:
                self._by_item.setdefault(rows.item, []).append(_RowAttributes(rows, projections))

    def add(self, image: Image) -> None:
        for attributes in self._by_item.get(image.entity, ()):
            with suppress(BadRecord):  # a list that cannot be read is reported as a dead letter
                for row in islice(source_rows(attributes.rows, image), MAX_ELEMENTS):
                    attributes.add(row)

    def report(self, findings: Findings) -> None:
        for attributes in chain.from_iterable(self._by_item.values()):
            attributes.report(findings)


class _RowAttributes:
    """The stored fields of an entity or an element that no row has shown yet, and their near misses."""

    def __init__(self, rows: EntityPlan, projections: Sequence[Projection]) -> None:
        self.rows = rows
        self._projectors: list[ProjectorPlan] = []
        self._named_fields: set[str] = set()
        for projection in projections:
            self._named_fields |= named_fields(projection, rows)
            if isinstance(projection, ProjectorPlan) and projection.rows is rows:
                self._projectors.append(projection)
        self._fields_read: set[str] = set()
        self._count = 0
        stored = [field for field in rows.fields.values() if field.attribute and not field.derived]
        self._unseen = {field.name: _place(field) for field in stored}
        self._declared: set[_Place] = {(name,) for name in rows.attributes}
        self._declared.update(
            place[: end + 1] for place in self._unseen.values() for end in range(len(place))
        )
        # By the place of each map in which an unseen field's way ended, the names that nothing declares.
        self._undeclared: defaultdict[_Place, set[str]] = defaultdict(set)
        self._paths: set[str] = set()  # unseen fields whose attribute's name leads into a map or a list
        self._maps: dict[str, _Place] = {}  # unseen field -> a place, one map deeper, that has a value

    def add(self, image: Image) -> None:
        self._count += 1
        item = image.item
        for name, place in list(self._unseen.items()):
            depth, entries = _deepest_map(item, place)
            if depth == len(place) - 1 and place[-1] in entries:
                del self._unseen[name]
            else:
                self._note_near_misses(name, place, depth, entries)
        if self._unseen:
            self._fields_read |= fields_read(image, self._named_fields, self._projectors)

    def _note_near_misses(self, name: str, place: _Place, depth: int, entries: Item) -> None:
        outer = place[:depth]
        undeclared = self._undeclared[outer]
        if len(undeclared) < _MAX_UNDECLARED_NAMES:
            undeclared.update(entry for entry in entries if (*outer, entry) not in self._declared)
        if len(place) > 1:
            return
        if _has_path(entries, place[0]):
            self._paths.add(name)
        for entry, value in entries.items():
            if place[0] in value.get("M", ()):
                self._maps.setdefault(name, (entry, place[0]))

    def report(self, findings: Findings) -> None:
        for name, place in self._unseen.items():
            if name in self._fields_read:
                self._report_missing(name, place, findings)

    def _report_missing(self, name: str, place: _Place, findings: Findings) -> None:
        """Reports an attribute that no row has, with its likeliest cause."""
        rows = self.rows
        noun = "element" if rows.element_of else "item"
        subject = (
            f"{rows.name}.{name} reads the {'path' if len(place) > 1 else 'attribute'} {'.'.join(place)}, "
            f"which no sampled {noun} has ({counted(self._count, noun)} of {rows.name})"
        )
        if name in self._paths:
            steps = _PATH_STEP.findall(place[0])
            findings.add_problem(
                f"{subject}, but the map or list {steps[0]} does: an attribute's name is never a path; "
                f"{_how_to_read_inside(steps)}"
            )
        elif respelled := self._near_miss(place, _respellings):
            findings.add_problem(f"{subject}, but some have {'.'.join(respelled)}; write {_attr(respelled)}")
        elif inner := self._maps.get(name):
            findings.add_warning(
                f"{subject}, but the map {inner[0]} does; if that is meant, write {_attr(inner)}"
            )
        elif not rows.element_of and name in rows.key.fields:
            findings.add_warning(f"{subject}; if only the key holds it, write tr.from_key()")
        elif close := self._near_miss(place, partial(get_close_matches, n=1, cutoff=_MIN_SIMILARITY)):
            findings.add_warning(f"{subject}; did you mean {_attr(close)}?")
        else:
            findings.add_warning(f"{subject}; unless it is only rare, compare its name with an {noun}'s")

    def _near_miss(self, place: _Place, alike: Callable[[str, list[str]], list[str]]) -> _Place | None:
        """Returns the place with one step changed to a name like it that the rows have there."""
        for depth, step in reversed(list(enumerate(place))):
            if names := alike(step, sorted(self._undeclared.get(place[:depth], ()))):
                return (*place[:depth], names[0], *place[depth + 1 :])
        return None


def _place(field: FieldPlan) -> _Place:
    return (field.attribute or field.name, *field.path)


def _deepest_map(item: Item, place: _Place) -> tuple[int, Item]:
    """Returns the last map on the way to a place, which may be the item, with the steps that lead to it."""
    for depth, step in enumerate(place[:-1]):
        if "M" not in item.get(step, ()):
            return depth, item
        item = item[step]["M"]
    return len(place) - 1, item


def _has_path(item: Item, path: str) -> bool:
    """Returns whether a name like `address.city` or `lines[0]`, as a document path, leads to a value."""
    steps = _PATH_STEP.findall(path)
    if len(steps) < 2:
        return False
    value: Item = {"M": item}
    for step in steps:
        if step in value.get("M", ()):
            value = value["M"][step]
        elif step.isdecimal() and int(step) < len(value.get("L", ())):
            value = value["L"][int(step)]
        else:
            return False
    return True


def _respellings(name: str, others: list[str]) -> list[str]:
    return [other for other in others if _normalized(other) == _normalized(name)]


def _normalized(name: str) -> str:
    """Returns what `customerId`, `CustomerID` and `customer_id` have in common."""
    return _WORD_SEPARATOR.sub("", name).casefold()


def _attr(place: Sequence[str]) -> str:
    """Returns the declaration of a field that is stored at this place."""
    quoted = ", ".join(json.dumps(step, ensure_ascii=False) for step in place)
    return f"tr.attr(path=({quoted}))" if len(place) > 1 else f"tr.attr({quoted})"


def _how_to_read_inside(steps: list[str]) -> str:
    if not any(step.isdecimal() for step in steps):
        return f"write {_attr(steps)}"
    return f"declare {steps[0]} as a field, and read it in a @tr.computed field or with a tr.Element"
