"""What a projection's item holds: its generation, whether that is ready, and which shards it has finished."""

from typing import Any, Literal

import msgspec

from tailrace.plan.definitions import StoredDefinition
from tailrace.sources.log import Position
from tailrace.state.footprints import Footprint, footprint_in

ROW_FORMAT_PART = "row format"
"""A part of the stored definition that the first release cannot match, which keeps its workers off."""


EVERYTHING = "_tr"
"""In `forgotten`: every attribute, and whole rows."""


Origin = Literal["foreign", "lost"]
"""Who wrote a row that is not ours: something else, or tailrace under a state table that is gone."""


class Halt(msgspec.Struct, frozen=True):
    """A stop that outlives the worker that met it.

    A gap needs a rebuild, a void cut or a damaged row gets one unasked, and a refused backfill waits for
    the user.
    """

    kind: Literal["gap", "void", "refused"]
    reason: str
    at: float


class Progress(msgspec.Struct, frozen=True):
    """A place in the whole log."""

    floor: int = 0
    finished: frozenset[int] = frozenset()
    positions: dict[int, Position] = {}

    def has_finished(self, shard: int) -> bool:
        return shard < self.floor or shard in self.finished

    def has_passed(self, shard: int, sequence: int) -> bool:
        return self.has_finished(shard) or sequence <= self.positions.get(shard, Position()).sequence


class Build(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a generation came to be. The first release did not record this."""

    generation: int = 0
    continuous_from: int = 0  # since this generation, the lanes have gone on from each other with no gap
    forgotten: dict[str, int] = {}  # by attribute: rows older than this generation retain nothing for it
    introduced: tuple[str, ...] = ()  # attributes that begin to retain with this generation
    accepts: tuple[Origin, ...] = ()  # whose rows the load may replace
    scans: bool = True  # a function gets the rows that are in the table already
    scans_since: int = 0  # the generation that began to send a queue these rows, which may be this one
    relayed_to: str = ""  # the sink's name, if it passes changes on as events

    def forgets(self, attribute: str, row_generation: int) -> bool:
        """Whether what a row of that generation retains for the attribute is to be dropped."""
        since = max(self.forgotten.get(attribute, 0), self.forgotten.get(EVERYTHING, 0))
        return row_generation < since


class ProjectionState(msgspec.Struct, frozen=True):
    """The contents of a projection's item. The defaults describe one that was never built."""

    name: str
    generation: int = 0
    phase: Literal["new", "loading", "ready"] = "new"
    last_ready: int = 0
    disabled: bool = False
    halt: Halt | None = None
    schema_version: int = 0
    definition: dict[str, str] = {}
    definition_data: dict[str, Any] = {}
    attributes: tuple[str, ...] = ()  # what it has written on rows that others may write too
    dropped: tuple[str, ...] = ()  # those of them that the load is to remove; kept until it is ready
    log: str = ""
    real_tables: dict[str, str] = {}  # by declared name, those that it reads and writes
    source_rules: tuple[str, ...] = ()  # as the module of that name explains
    floor: int = 0  # the lowest shard number that is not finished
    finished: frozenset[int] = frozenset()  # finished shards above the floor
    horizon: float = 0  # the cut holds every record from before this time, or else it is void
    begins: float = 0  # no record that the lanes must read precedes this time
    skip_before: float = 0  # older records are in the scan, or precede a start with no backfill
    voids: int = 0  # how many cuts in a row were void before this one
    carried: tuple[str, ...] = ()  # attributes that a rebuild by the first release carried over whole
    resume: Progress | None = None  # where that generation stood; kept until this one is ready
    backlog_sent_in: int = 0  # the generation whose load has sent a queue the changes up to its cut
    last_build: Build = Build()
    footprint: Footprint | None = None
    former: tuple[Footprint, ...] = ()  # of earlier definitions, whose rows the next load removes
    abandoned: tuple[Footprint, ...] = ()  # of those that were dropped, whose rows stay until a purge
    loss: str = ""  # why what outlives its source may be incomplete
    leftovers: str = ""  # rows of an earlier definition that could not be removed
    revision_floor: int = 0  # new shadows start above this revision
    swept_revision: int = 0  # no removed shadow had a higher one
    shadows_marked: bool = False  # the empty shadows that the first release left have been found

    @property
    def build(self) -> Build | None:
        """How this generation came to be, or None if there is none or the first release built it."""
        if self.generation > 0 and self.last_build.generation == self.generation:
            return self.last_build
        return None

    @property
    def rows(self) -> Footprint | None:
        """Where its rows are, or were when it was dropped."""
        if self.build:
            return self.footprint
        return footprint_in(self.definition)

    @property
    def running(self) -> bool:
        return self.phase == "ready" and not self.disabled and self.halt is None

    @property
    def built_from(self) -> StoredDefinition:
        text = {part: text for part, text in self.definition.items() if part != ROW_FORMAT_PART}
        return StoredDefinition(text, self.definition_data, self.schema_version)

    @property
    def stage(self) -> tuple[int, str]:
        """What a build must find unchanged, or else another has come first."""
        return self.generation, self.phase

    def has_finished(self, shard: int | None) -> bool:
        """Whether the shard is read to its end. None, the parent of a shard that has none, always is."""
        return shard is None or shard < self.floor or shard in self.finished
