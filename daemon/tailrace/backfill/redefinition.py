"""What a new definition of a view does to the rows and the retained values of the last one."""

from dataclasses import dataclass
from enum import Enum

import msgspec

from tailrace.plan.definition_text import EXPIRY_PART, part_name
from tailrace.plan.definitions import changed_parts, changes_kind
from tailrace.plan.members import attributes_of
from tailrace.plan.projections import ViewPlan
from tailrace.sources.log_ids import logs_in, table_in
from tailrace.state.footprints import Footprint, footprint_of
from tailrace.state.projection_state import ProjectionState


class RebuildCause(Enum):
    """Why a change cannot be accepted without a build. The values are for the log."""

    OTHER_ROWS = "its rows get another key, table or kind, so it is rebuilt"
    NEW_MEMBER = "a new member would take back items that it never counted, so it is rebuilt"
    OTHER_KIND = "a member gets another kind, size, direction or events, so it is rebuilt"
    OTHER_RETENTION = "it begins or ceases to keep what has left the table, so it is rebuilt"
    ENTRIES = "the entries of a join, a lookup or a cascade hold what its definition gave, so it is rebuilt"
    OTHER_EXPIRY = "its rows may expire at other times, so it is rebuilt"


@dataclass(frozen=True)
class Redefinition:
    """How a view's definition differs from the one that was last built."""

    view: ViewPlan
    before: Footprint | None = None  # None if nothing is known to have been built
    changed: bool = False
    moved: bool = False  # its rows get another key or table
    restructured: bool = False  # its rows are of another kind, as when aggregate rows become sparse
    continued: frozenset[str] = frozenset()  # the attributes that mean what they did
    reinterprets_rows: bool = False  # copy rows that outlived their source would change meaning, or go
    changes_kind: bool = False  # some member does, as when a maximum becomes a minimum
    changes_expiry: bool = False

    @property
    def discarded(self) -> list[str]:
        """The attributes whose retained values it has no use for."""
        if self.before is None:
            return []
        return [name for name in self.before.retaining if name not in self.continued]

    @property
    def introduced(self) -> list[str]:
        """The attributes that begin to retain."""
        retaining = [aggregate.attribute for aggregate in self.view.retaining]
        return [name for name in retaining if name not in self.continued]

    @property
    def rebuild_cause(self) -> RebuildCause | None:
        """Why it cannot be accepted: only a build looks at whose rows it takes, and what they retain."""
        before = self.before
        if before is None:
            return None
        if self.moved or self.restructured:
            return RebuildCause.OTHER_ROWS
        if before.has_entries or self.view.has_entries:
            return RebuildCause.ENTRIES
        if not set(attributes_of(self.view.stream_aggregates)).issubset(before.attributes):
            return RebuildCause.NEW_MEMBER
        if self.changes_kind:
            return RebuildCause.OTHER_KIND
        if self.changes_expiry:
            return RebuildCause.OTHER_EXPIRY
        after = footprint_of(self.view)
        if before.retaining != after.retaining or before.keeps_rows != after.keeps_rows:
            return RebuildCause.OTHER_RETENTION
        return None


def _with_home(before: Footprint, view: ViewPlan, state: ProjectionState) -> Footprint:
    """Returns a footprint of the first release with its table, where the view still reads that."""
    if before.table or before.home:
        return before
    streamed = table_in(state.log)
    # The outbox does not say which table it was, so the rows are taken to stay where they are.
    homes = [table for table in view.tables if table.name == (streamed or view.table.name)]
    return msgspec.structs.replace(before, home=homes[0].declared) if homes else before


def _reads_other_streams(view: ViewPlan, state: ProjectionState) -> bool:
    """Whether it gains or loses a table. Shards then get other numbers, and old watermarks mean nothing."""
    streamed = set(map(table_in, logs_in(state.log)))
    read = {declared for declared, real in state.real_tables.items() if real in streamed}
    return len(read) > 1 and view.source == "streams" and read != {table.declared for table in view.tables}


def redefinition(view: ViewPlan, state: ProjectionState) -> Redefinition:
    """Compares a view with what its stored state was built from."""
    before = state.rows
    if before is None:
        return Redefinition(view)
    built_from = before.built_from or state.built_from
    changes = changed_parts(built_from, view)
    after = footprint_of(view)
    if state.build is None and "key" not in changes:
        # It was read from the first release's text, in which a key's own words can mislead.
        before = msgspec.structs.replace(
            before, key=after.key, table=after.table, home=after.home, tag=after.tag
        )
    before = _with_home(before, view, state)
    moved = not before.same_rows(after)
    if moved and state.phase == "new":
        return Redefinition(view)  # a dropped projection's rows stay
    restructured = before.storage != view.storage
    unchanged = []
    if not moved and not restructured and not _reads_other_streams(view, state):
        unchanged = [member for member in view.stream_aggregates if part_name(member) not in changes]
    # Old rows may lack a new attribute, or keep a dropped one, and still mean what they did.
    kept_columns = {f"attribute {name}" for name in set(before.attributes) & set(view.written_attributes)}
    changes_meaning = "rows" in changes or not kept_columns.isdisjoint(changes)
    return Redefinition(
        view,
        before=msgspec.structs.replace(before, built_from=None),
        changed=bool(changes),
        moved=moved,
        restructured=restructured,
        continued=frozenset(attributes_of(unchanged)),
        reinterprets_rows=before.keeps_rows and (moved or view.copy is None or changes_meaning),
        changes_kind=changes_kind(built_from, view),
        changes_expiry=EXPIRY_PART in changes,
    )
