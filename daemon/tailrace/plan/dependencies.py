"""Which projections read what others keep, and so in which order they are built and become current."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TypeAlias, TypeVar

from tailrace.plan.entities import EntityPlan, FieldOf

T = TypeVar("T")

WHOLE = ""
"""In place of a field's name: a view's rows, or all that a projector keeps."""

Part: TypeAlias = tuple[str, str]
"""A projection's name, and one of its derived fields or its `WHOLE`."""

Inputs: TypeAlias = dict[str, set[FieldOf]]
"""The views and derived fields that are read for each derived field of a projection, or for its `WHOLE`."""


def inputs_among(sources: Iterable[EntityPlan], fields: Iterable[FieldOf]) -> set[FieldOf]:
    """Returns those of the sources that are views, and the derived fields behind the given ones."""
    found = {FieldOf(source, WHOLE) for source in sources if source.view}
    for rows, name in fields:
        found.update(FieldOf(rows, derived) for derived in rows.derived_behind([name]))
    return found


class Dependencies:
    """The order among projections, by name. The compiler has made sure that no field depends on itself."""

    def __init__(self, inputs: Mapping[str, Inputs], writers: Mapping[EntityPlan, str]) -> None:
        self.parts: dict[Part, set[Part]] = {}  # what each reads
        self._read: dict[str, set[str]] = {}
        for name, parts in inputs.items():
            self._read[name] = set()
            for part, fields in parts.items():
                self.parts[name, part] = {(writers[rows], field) for rows, field in fields}
                self._read[name].update(writers[rows] for rows, _ in fields)

    def reads(self, name: str) -> list[str]:
        """Returns the projections whose rows or fields it reads, which may include itself."""
        return sorted(self._read[name])

    def built_before(self, name: str) -> list[str]:
        """Returns those that it reads, but for any that depend on it too: those follow from the stream."""
        return self._built_before[name]

    def depth(self, name: str) -> int:
        """Returns how many builds come before its own, one after the other."""
        return self._depths[name]

    @cached_property
    def _built_before(self) -> dict[str, list[str]]:
        return {
            name: [read for read in self.reads(name) if not reaches(self._read, read, name)]
            for name in self._read
        }

    @cached_property
    def _depths(self) -> dict[str, int]:
        return _depths(self._built_before)


def reaches(edges: Mapping[T, set[T]], start: T, goal: T) -> bool:
    seen = {start}
    waiting = [start]
    while waiting and goal not in seen:
        unseen = edges.get(waiting.pop(), set()) - seen
        seen |= unseen
        waiting += unseen
    return goal in seen


def _depths(before: Mapping[T, Iterable[T]]) -> dict[T, int]:
    depths: dict[T, int] = {}
    for node in TopologicalSorter(before).static_order():
        depths[node] = max((depths[earlier] + 1 for earlier in before.get(node, ())), default=0)
    return depths
