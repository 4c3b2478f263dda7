"""Whether the client may write an item: every mutation member that follows it must be built, and known.

The state table's record of a view says whether it is built. Where there is none, or the build met no items,
the client inspects the table itself.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import anyio
import structlog

from tailrace.client.errors import NeedsRebuild
from tailrace.client.inspection import Inspection, Problem, inspect
from tailrace.client.row_changes import owner_comes_or_goes
from tailrace.client.seen_rows import Seen, SeenRows
from tailrace.client.state_snapshot import GRANT_POLICY, StateSnapshot
from tailrace.client.writes import ItemChange
from tailrace.dynamo.errors import ServiceError
from tailrace.dynamo.images import image_of
from tailrace.errors import SetupError
from tailrace.operators.mutation.rows import MutationRows
from tailrace.plan.values import Key
from tailrace.state.mutation_records import BUILT, CHECKING, MutationRecord, mark_unchecked, mark_used
from tailrace.state.real_tables import changes_since
from tailrace.state.table import StateTable
from tailrace.tasks import monotonic

log = structlog.get_logger()

_SECONDS_BETWEEN_INSPECTIONS = 60


class _LastInspection(NamedTuple):
    """A view's latest inspection, and the circumstances in which it was made."""

    inspection: Inspection
    ended_at: float
    built: bool


class Readiness:
    """Refuses the writes that would leave a mutation member wrong. A client has one."""

    def __init__(self, state: StateTable, views: Sequence[MutationRows]) -> None:
        self._state = state
        self._views = {rows.view.name: rows for rows in views}
        self._matching: dict[str, MutationRecord] = {}  # the last record that had our definition
        self._marked: dict[str, str] = {}  # the write token of the record that was last marked as used
        self._inspecting = anyio.Lock()
        self._inspections: dict[str, _LastInspection] = {}
        self._seen_rows = SeenRows()

    async def require(self, snapshot: StateSnapshot, changed: Sequence[ItemChange]) -> None:
        """Raises a `SetupError` unless each view that these changes reach is built for our models."""
        for name, record in snapshot.records.items():
            if name in self._views and self._has_our_definition(record):
                continue
            if any(_reaches_recorded_view(record, change) for change in changed):
                raise self._other_definition_error(record)
        for rows in self._views.values():
            if any(_reaches_view(rows, change) for change in changed):
                await self._require_built(rows, snapshot)

    def note_row_in_use(self, rows: MutationRows, key: Key) -> None:
        """Remembers that a row was read with its members."""
        if rows.view.name in self._inspections:
            self._seen_rows.note(rows.view.name, key, Seen.READ)

    async def has_lost_members(self, rows: MutationRows, key: Key, *, starting: bool) -> bool:
        """Returns whether a row with neither members nor an anchor once had members.

        Only after a build is such a row surely new. `starting` says that this write gives it members.
        """
        name = rows.view.name
        last = self._inspections.get(name)
        if last is None:
            return False
        inspection = last.inspection
        seen = self._seen_rows.get(name, key)
        if seen is None and key in inspection.rows_in_use:
            seen = Seen.READ
        if seen is Seen.READ and not rows.is_embedded:
            return True  # no client deletes such a row
        if inspection.whole_table:
            # Other clients start rows too.
            max_age = _SECONDS_BETWEEN_INSPECTIONS if seen is None else 0
            inspection = await self._inspect(rows, built=last.built, since=monotonic() - max_age)
            if inspection.problem:
                raise _not_built_error(name, inspection.problem)
        if starting:
            self._seen_rows.note(name, key, Seen.STARTED)
        else:
            self._seen_rows.forget(name, key)
        return key in inspection.absent_owners

    def _has_our_definition(self, record: MutationRecord) -> bool:
        if self._matching.get(record.name) == record:
            return True
        if changes_since(record, self._views[record.name].definition):
            return False
        self._matching[record.name] = record
        return True

    def _other_definition_error(self, record: MutationRecord) -> NeedsRebuild:
        name = record.name
        if name not in self._views:
            return NeedsRebuild(
                f"the mutation members of {name} follow this item, and these models lack them, so the write "
                f"would leave them wrong; deploy models that have them, or run `tailrace drop {name}`"
            )
        definition = self._views[name].definition
        if definition.schema_version < record.schema_version:
            return NeedsRebuild(
                f"these models have {name} at schema version {definition.schema_version}, but its mutation "
                f"members are built for version {record.schema_version}; deploy the newer models"
            )
        changes = "; ".join(changes_since(record, definition).values())
        return NeedsRebuild(
            f"the mutation members of {name} are built for another definition ({changes}); "
            f"run `tailrace rebuild {name}` with these models, or deploy the others"
        )

    async def _require_built(self, rows: MutationRows, snapshot: StateSnapshot) -> None:
        name = rows.view.name
        if snapshot.state_table == "denied":
            raise SetupError(
                f"the client may not read {self._state.name}, which says whether the mutation members of "
                f"{name} are built; {GRANT_POLICY}"
            )
        record = snapshot.records.get(name)
        if record is None:
            if rows.event_sums:
                raise NeedsRebuild(
                    f"the mutation members of {name} have not been built, and the table cannot vouch for "
                    f"{', '.join(rows.event_sums)}; run `tailrace rebuild {name}`"
                )
            await self._require_right_rows(rows)
        elif not self._has_our_definition(record):
            raise self._other_definition_error(record)
        elif record.phase == CHECKING:
            await self._require_right_rows(rows)
        elif record.phase != BUILT:
            raise NeedsRebuild(
                f"the mutation members of {name} are being built; try again when that is done, "
                f"or if it has stopped, run `tailrace rebuild {name}`"
            )
        elif record.unused:
            await self._check_first_use(rows, record)
        else:
            self._inspections.pop(name, None)

    async def _require_right_rows(self, rows: MutationRows) -> None:
        """Inspects a view that no build has finished."""
        inspection = await self._inspect(rows, built=False)
        if inspection.problem:
            raise _not_built_error(rows.view.name, inspection.problem)

    async def _check_first_use(self, rows: MutationRows, record: MutationRecord) -> None:
        """Inspects a view whose build found no items, since some may have been loaded after it."""
        inspection = await self._inspect(rows, built=True)
        if inspection.problem and inspection.problem.conclusive:
            raise _not_built_error(record.name, inspection.problem)
        if self._marked.get(record.name) == record.turn:
            return
        self._marked[record.name] = record.turn
        with suppress(ServiceError):  # other clients then look for themselves
            if inspection.absent_owners or inspection.rows_in_use:
                await mark_unchecked(self._state, record)
            else:
                await mark_used(self._state, record)

    async def _inspect(self, rows: MutationRows, *, built: bool, since: float = -math.inf) -> Inspection:
        """Returns an inspection that ended after `since`.

        The last one serves, unless a build has ended meanwhile, or it found a problem a while ago.
        """
        name = rows.view.name
        async with self._inspecting:
            last = self._inspections.get(name)
            if last and last.built == built and last.ended_at > since:
                recent = monotonic() - last.ended_at < _SECONDS_BETWEEN_INSPECTIONS
                if recent or not last.inspection.problem:
                    return last.inspection
            inspection = await self._inspect_if_allowed(rows)
            inconclusive = inspection.problem is not None and not inspection.problem.conclusive
            if inconclusive and last and not last.inspection.problem:
                inspection = replace(last.inspection, whole_table=False)  # nothing speaks against it
            if not inspection.whole_table and not inspection.problem:
                log.warning(
                    "no build vouches for these mutation members, and the client could check only a part",
                    projection=name,
                    fix=f"run `tailrace rebuild {name}`",
                )
            self._inspections[name] = _LastInspection(inspection, monotonic(), built)
            return inspection

    async def _inspect_if_allowed(self, rows: MutationRows) -> Inspection:
        try:
            return await inspect(self._state.dynamo, rows)
        except ServiceError as error:
            if error.code != "AccessDeniedException":
                raise
            return Inspection(Problem("the client may not scan the table to check them", conclusive=False))


def _not_built_error(name: str, problem: Problem) -> NeedsRebuild:
    return NeedsRebuild(
        f"the mutation members of {name} have not been built, and {problem.reason}; "
        f"run `tailrace rebuild {name}`"
    )


def _reaches_view(rows: MutationRows, change: ItemChange) -> bool:
    """Returns whether the item is one of the view's sources, or an owner that comes or goes."""
    versions = change.versions
    for source in rows.sources_in(change.table.declared):
        if any(image_of(source, change.key, item) is not None for item in versions):
            return True
    return owner_comes_or_goes(rows, change)


def _reaches_recorded_view(record: MutationRecord, change: ItemChange) -> bool:
    """Returns the same as `_reaches_view`, for a view as it was built."""
    versions = change.versions
    table = change.table.declared
    for source in record.sources:
        if source.table in ("", table) and any(source.matches(change.key, item) for item in versions):
            return True
    footprint = record.footprint
    if not footprint.is_embedded or (footprint.table or footprint.home) not in ("", table):
        return False
    owners = [item for item in versions if footprint.key.matches(change.key, item)]
    return len(owners) == 1
