"""Which projections need to look at a record of the log, or at an item of a scan.

Each view's rows stand in the table, and their writes come back on the stream. If every projection looked at
everything, the work would grow with the square of the number of views.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias, TypeVar

from tailrace.dynamo.images import tags_of
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.keys import KeyShape
from tailrace.plan.projections import Projection, ViewPlan

T = TypeVar("T")

_MALFORMED = "malformed"  # the group of records that have no key, which concern everyone
_NO_TEXT = ("", "")
_sequence_of = attrgetter("sequence")
_created_of = attrgetter("created")


class _Ends(NamedTuple):
    """A table, and the text with which the two parts of a key begin and end, as all of one shape do."""

    table: str

    partition_start: str
    partition_end: str
    sort_start: str
    sort_end: str


_ByLengths: TypeAlias = dict[tuple[int, ...], dict[tuple[str, ...], _Ends]]
"""Shapes by the lengths of their last three ends, and then by those ends."""

_NO_SHAPES: _ByLengths = {}


class _TableShapes:
    """The ends of the keys that matter in one table."""

    def __init__(self) -> None:
        self.start_lengths: set[int] = set()  # of the partition keys' starts
        self.by_start: dict[str, _ByLengths] = {}  # by that start
        self.by_type_attribute: defaultdict[str, set[_Ends]] = defaultdict(set)  # of the tagged entities

    def add(self, ends: _Ends) -> None:
        self.start_lengths.add(len(ends.partition_start))
        rest = ends[2:]
        self.by_start.setdefault(ends.partition_start, {}).setdefault(tuple(map(len, rest)), {})[rest] = ends


class PageIndex(NamedTuple):
    """One page's records by their places in it, in groups that each concern the same projections."""

    places: dict[Hashable, list[int]]
    groups: dict[str, set[Hashable]]  # by projection
    oldest: float  # when the earliest of the records was written

    def places_for(self, projection: str, first: int) -> list[int]:
        """Returns the places, from `first` on, of all records that may matter to the projection."""
        found: set[int] = set()
        for group in self.groups[projection]:
            found.update(self.places.get(group, ()))
        places = sorted(found)
        return places[bisect_left(places, first) :]


class Router:
    """Sorts records by table, the ends of their keys and type attribute. It errs towards showing one."""

    def __init__(self, projections: Iterable[Projection], *, rows_only: bool = False) -> None:
        """With `rows_only`, a record concerns a projection only if it may be one of its rows."""
        self._groups: dict[str, set[Hashable]] = {}  # by projection
        self._tables: defaultdict[str, _TableShapes] = defaultdict(_TableShapes)  # by declared name
        self._concerned: defaultdict[Hashable, set[int]] = defaultdict(set)  # by group
        for place, projection in enumerate(projections):
            self._groups[projection.name] = self._add(projection, () if rows_only else projection.entities)
            for group in self._groups[projection.name]:
                self._concerned[group].add(place)

    def index(self, records: list[LogRecord]) -> PageIndex:
        places: defaultdict[Hashable, list[int]] = defaultdict(list)
        for place, record in enumerate(records):
            for group in self._groups_of(record):
                places[group].append(place)
        oldest = min(map(_created_of, records), default=math.inf)
        return PageIndex(places, self._groups, oldest)

    def concerned(self, record: LogRecord) -> set[int]:
        """Returns the places, among the given projections, of those for which it may be a source or a row."""
        places: set[int] = set()
        for group in self._groups_of(record):
            places.update(self._concerned.get(group, ()))
        return places

    def places_in(self, index: PageIndex) -> list[tuple[int, list[int]]]:
        """Returns each concerned projection's place, with its records' places. The index may be wider."""
        records: defaultdict[int, set[int]] = defaultdict(set)
        for group, places in index.places.items():
            for projection in self._concerned.get(group, ()):
                records[projection].update(places)
        return [(projection, sorted(records[projection])) for projection in sorted(records)]

    def _add(self, projection: Projection, entities: Sequence[EntityPlan]) -> set[Hashable]:
        groups: set[Hashable] = {_MALFORMED}
        watched = [_ends_of(entity.table, entity.key) for entity in entities]
        if isinstance(projection, ViewPlan):
            watched.append(_ends_of(projection.table, projection.key))  # its own rows, for damage
        for ends in watched:
            self._tables[ends.table].add(ends)
            groups.add(ends)
        for entity in entities:
            if entity.tag:
                # An item with the entity's tag and another key is a dead letter.
                ends = _ends_of(entity.table, entity.key)
                self._tables[ends.table].by_type_attribute[entity.tag[0]].add(ends)
                groups.update((ends.table, entity.tag[0], value) for value in entity.tag_values)
        return groups

    def _groups_of(self, record: LogRecord) -> list[Hashable]:
        if record.fault:
            return [_MALFORMED]
        table = record.table
        shapes = self._tables.get(table)
        if shapes is None:
            return []
        key = record.key
        partition = key[0] if isinstance(key[0], str) else ""
        sort = key[1] if len(key) > 1 and isinstance(key[1], str) else ""
        groups: list[Hashable] = []
        for length in shapes.start_lengths:
            for lengths, known in shapes.by_start.get(partition[:length], _NO_SHAPES).items():
                partition_end, sort_start, sort_end = lengths
                rest = (
                    partition[-partition_end:] if partition_end else "",
                    sort[:sort_start],
                    sort[-sort_end:] if sort_end else "",
                )
                if group := known.get(rest):
                    groups.append(group)
        for attribute, of_entities in shapes.by_type_attribute.items():
            if not of_entities.issubset(groups):
                groups += [(table, attribute, value) for value in tags_of(attribute, record) if value]
        return groups


def by_place(routed: Iterable[tuple[T, Iterable[int]]]) -> list[tuple[int, list[T]]]:
    """Turns things with their places into places with their things, both in order."""
    things: dict[int, list[T]] = defaultdict(list)
    for thing, places in routed:
        for place in places:
            things[place].append(thing)
    return sorted(things.items())


def place_after(records: list[LogRecord], sequence: int) -> int:
    """Returns the place of the first record that follows this sequence number."""
    return bisect_right(records, sequence, key=_sequence_of)


def _ends_of(table: TablePlan, shape: KeyShape) -> _Ends:
    parts = [_NO_TEXT, _NO_TEXT]
    for place, template in enumerate(shape.templates):
        if template.type == "S":
            parts[place] = (template.literals[0], template.literals[-1])
    partition, sort = parts
    return _Ends(table.declared, *partition, *sort)
