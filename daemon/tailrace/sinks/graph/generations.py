"""What one projector remembers in the graph, beside what readers see.

A TailraceBuild is a generation. A TailraceEntry is the highest version of one source row in a build, so it
also stands for a deleted row, and for one that is not published yet. Neither has edges.

An entry is pending until readers are shown its element. A vertex's entry has a claim, which names the vertex.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import msgspec

from tailrace.errors import SetupError, Superseded
from tailrace.sinks.columns import Row
from tailrace.sinks.graph.elements import Element
from tailrace.sinks.graph.visible import Elements, Query, VisibleGraph
from tailrace.sinks.naming import is_newer
from tailrace.sinks.protocol import Generation

LAYOUT_VERSION = 1
PAGE_ROWS = 250

# The stored states of a build.
_LOADING = "loading"
_CURRENT = "current"
_RETIRED = "retired"

_BUILDS = """
    MATCH (build:TailraceBuild {projection: $projection})
    RETURN build.epoch AS epoch, build.number AS number, build.state AS state, build.layout AS layout
"""
_ADD_BUILD = """
    MERGE (build:TailraceBuild {name: $name})
    ON CREATE SET build.projection = $projection, build.epoch = $epoch, build.number = $number,
        build.state = 'loading', build.layout = $layout
"""
_SET_STATE = "MATCH (build:TailraceBuild {name: $name}) SET build.state = $state"
_DROP_BUILD = "MATCH (build:TailraceBuild {name: $name}) DELETE build"
_RETURN_ENTRY = "RETURN entry.id AS id, entry.element AS element"
_ENTRIES_BY_KEY = f"UNWIND $keys AS key MATCH (entry:TailraceEntry {{key: key}}) {_RETURN_ENTRY}"
_ENTRIES_BY_CLAIM = f"UNWIND $claims AS claim MATCH (entry:TailraceEntry {{claim: claim}}) {_RETURN_ENTRY}"
_PENDING_ENTRIES = f"MATCH (entry:TailraceEntry {{pending: $build}}) {_RETURN_ENTRY} LIMIT {PAGE_ROWS}"
_ENTRIES_OF_BUILD = f"MATCH (entry:TailraceEntry {{build: $build}}) {_RETURN_ENTRY} LIMIT {PAGE_ROWS}"
_CLEAR_PENDING = "UNWIND $keys AS key MATCH (entry:TailraceEntry {key: key}) REMOVE entry.pending"
_DROP_ENTRIES = "UNWIND $keys AS key MATCH (entry:TailraceEntry {key: key}) DELETE entry"
_PUT_IF_NEWER = """
    UNWIND $rows AS row
    MERGE (entry:TailraceEntry {key: row.key})
    WITH entry, row
    WHERE entry.version IS NULL OR entry.version < row.version
        OR (entry.version = row.version AND row.element IS NULL)
    SET entry = row
    RETURN row.id AS id
"""


class KeysNeeded(Exception):
    """A write would touch vertices whose keys its transaction does not hold."""

    def __init__(self, keys: Set[str]) -> None:
        super().__init__()
        self.keys = keys


def row_keys(projection: str, rows: Sequence[Row]) -> set[str]:
    """Returns the keys that any write of these rows must hold."""
    return {f"{projection}/{row.id}" for row in rows}


def vertex_keys(rows: Sequence[Row]) -> set[str]:
    """Returns the keys of the vertices that these rows name."""
    return {end for row in rows if row.cells for end in _element(row.cells).ends}


async def read_builds(query: Query, projection: str) -> dict[Generation, str]:
    """Returns the state of each of the projector's builds."""
    builds = await query(_BUILDS, projection=projection)
    if any(build["layout"] != LAYOUT_VERSION for build in builds):
        raise SetupError("A newer version of tailrace wrote this graph. Upgrade this one.")
    return {Generation(build["epoch"], build["number"]): build["state"] for build in builds}


class GenerationStore:
    """One generation's build and entries, within one transaction. Only `write` may run beside another."""

    def __init__(self, query: Query, projection: str, generation: Generation) -> None:
        self._query = query
        self._projection = projection
        self._generation = generation
        self._build = self._build_name(generation)
        self._visible = VisibleGraph(query, projection)

    async def create(self) -> None:
        builds = await read_builds(self._query, self._projection)
        if self._newer_is_current(builds):
            return
        await self._query(
            _ADD_BUILD,
            name=self._build,
            projection=self._projection,
            layout=LAYOUT_VERSION,
            epoch=self._generation.epoch,
            number=self._generation.number,
        )

    async def write(self, rows: Sequence[Row], held: Set[str]) -> None:
        """Stores the rows that outrank their entries, and shows them if this build is published.

        A row's one cell, `element`, is an `Element` as JSON. `held` has the `row_keys` at least.
        """
        builds = await read_builds(self._query, self._projection)
        published = self._require_state(builds) == _CURRENT
        entries = {row.id: self._entry(row, published) for row in rows}
        if not published:
            await self._query(_PUT_IF_NEWER, rows=list(entries.values()))
            return
        before = await self._query(_ENTRIES_BY_KEY, keys=_keys(self._build, [row.id for row in rows]))
        touched = vertex_keys(rows) | _ends(before)
        if not touched <= held:
            raise KeysNeeded(touched)
        stored = await self._query(_PUT_IF_NEWER, rows=list(entries.values()))
        changed = {entry["id"] for entry in stored}
        old = _elements(entry for entry in before if entry["id"] in changed)
        new = _elements(entries[row_id] for row_id in sorted(changed))
        await self._show_changes(old, new)

    async def stored_vertex_keys(self, ids: Sequence[str]) -> set[str]:
        """Returns the keys of the vertices that these rows' entries name now."""
        return _ends(await self._query(_ENTRIES_BY_KEY, keys=_keys(self._build, ids)))

    async def publish(self, max_rows: int) -> bool:
        """Shows this build, then removes what is left of the others.

        Returns False if it stopped after `max_rows` entries, and must be called again.
        """
        builds = await read_builds(self._query, self._projection)
        if self._require_state(builds) == _LOADING:
            await self._make_current(builds)
        handled = 0
        while entries := await self._query(_PENDING_ENTRIES, build=self._build):
            await self._show_pending(entries)
            handled += len(entries)
            if handled >= max_rows:
                return False
        retired = [self._build_name(generation) for generation, state in builds.items() if state == _RETIRED]
        for build in retired:
            while entries := await self._query(_ENTRIES_OF_BUILD, build=build):
                await self._visible.remove(build, _elements(entries))
                await self._query(_DROP_ENTRIES, keys=_keys(build, [entry["id"] for entry in entries]))
                handled += len(entries)
                if handled >= max_rows:
                    return False
            await self._query(_DROP_BUILD, name=build)
        return True

    def _require_state(self, builds: Mapping[Generation, str]) -> str:
        """Returns whether this build is loading or current, and raises if it is neither."""
        state = builds.get(self._generation)
        if state == _RETIRED or self._newer_is_current(builds):
            raise Superseded("A newer generation has been published.")
        if state is None:
            raise SetupError(
                f"The graph has no build {self._build}. Run `tailrace rebuild` for this projector."
            )
        return state

    def _newer_is_current(self, builds: Mapping[Generation, str]) -> bool:
        return any(is_newer(other, self._generation) and state == _CURRENT for other, state in builds.items())

    async def _make_current(self, builds: dict[Generation, str]) -> None:
        """Marks this build current and all but newer ones retired, in the graph and in `builds`."""
        for generation in builds:
            if is_newer(generation, self._generation):
                continue
            state = _CURRENT if generation == self._generation else _RETIRED
            await self._query(_SET_STATE, name=self._build_name(generation), state=state)
            builds[generation] = state

    async def _show_changes(self, old: Elements, new: Elements) -> None:
        """Replaces the old elements of some source rows with their new ones."""
        vacated = {row_id: one for row_id, one in old.items() if not _same_place(one, new.get(row_id))}
        vertices = await self._owners([*vacated.values(), *new.values()])
        still_owned = {vertex.ends for vertex in vertices.values()}
        gone = {row_id: one for row_id, one in vacated.items() if one.ends not in still_owned}
        await self._visible.remove(self._build, gone)
        await self._visible.upsert(self._build, vertices | _edges(new))

    async def _show_pending(self, entries: Sequence[Mapping[str, Any]]) -> None:
        elements = _elements(entries)
        vertices = await self._owners(elements.values())
        await self._visible.upsert(self._build, vertices | _edges(elements))
        await self._query(_CLEAR_PENDING, keys=_keys(self._build, [entry["id"] for entry in entries]))

    async def _owners(self, elements: Iterable[Element]) -> dict[str, Element]:
        """Returns the rows that own the vertices among these elements now.

        When a name changes hands two rows claim it, and the one whose id sorts first wins.
        """
        vertices = sorted({element.ends[0] for element in elements if not element.is_edge})
        if not vertices:
            return {}
        claimants = _elements(await self._query(_ENTRIES_BY_CLAIM, claims=_keys(self._build, vertices)))
        # In descending order, so that a lower id overwrites a higher one.
        winners = {claimants[row_id].ends: row_id for row_id in sorted(claimants, reverse=True)}
        return {row_id: claimants[row_id] for row_id in winners.values()}

    def _entry(self, row: Row, published: bool) -> dict[str, Any]:
        """Returns the properties of the row's TailraceEntry."""
        entry: dict[str, Any] = {"build": self._build, "id": row.id, "version": row.version}
        if row.cells:
            entry.update(row.cells)
            element = _element(entry)
            if not element.is_edge:
                entry["claim"] = f"{self._build}/{element.ends[0]}"
            if not published:
                entry["pending"] = self._build
        entry["key"] = f"{self._build}/{row.id}"
        return entry

    def _build_name(self, generation: Generation) -> str:
        return f"{self._projection}/{generation.label}"


def _keys(build: str, names: Iterable[str]) -> list[str]:
    """Returns the keys of entries, given their ids, or their claims, given their vertices' keys."""
    return [f"{build}/{name}" for name in names]


def _element(entry: Mapping[str, Any]) -> Element:
    return msgspec.json.decode(entry["element"], type=Element)


def _elements(entries: Iterable[Mapping[str, Any]]) -> dict[str, Element]:
    """Returns the elements of the entries that are not deletions, by id."""
    return {entry["id"]: _element(entry) for entry in entries if entry.get("element")}


def _ends(entries: Iterable[Mapping[str, Any]]) -> set[str]:
    return {end for element in _elements(entries).values() for end in element.ends}


def _edges(elements: Elements) -> dict[str, Element]:
    return {row_id: element for row_id, element in elements.items() if element.is_edge}


def _same_place(old: Element, new: Element | None) -> bool:
    return new is not None and old.label == new.label and old.ends == new.ends
