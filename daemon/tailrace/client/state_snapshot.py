"""What the state table tells a writer: whether an outbox is in use, and which mutation members are built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import anyio
import structlog

from tailrace.dynamo.errors import ServiceError
from tailrace.errors import UsageError
from tailrace.plan.entities import setting_name
from tailrace.plan.projections import Plan
from tailrace.settings import Settings
from tailrace.sources.outbox import Outbox, find_outbox
from tailrace.sources.outbox_attributes import outbox_readers
from tailrace.state.fleet import read_fleet
from tailrace.state.mutation_records import NOTICE_SECONDS, MutationRecord, read_records
from tailrace.state.table import StateTable
from tailrace.tasks import monotonic

log = structlog.get_logger()

GRANT_POLICY = "grant the policy that `tailrace iam --client` prints"

_SECONDS_BETWEEN_DENIALS = 60
_SECONDS_BETWEEN_FLEET_READS = 60

_Access = Literal["present", "missing", "denied"]


@dataclass(frozen=True)
class StateSnapshot:
    """One reading of the state table."""

    state_table: _Access
    uses_outbox: bool
    records: Mapping[str, MutationRecord] = field(default_factory=dict)

    def agrees_with(self, other: "StateSnapshot") -> bool:
        """Returns whether a write would be prepared in the same way, however far a build has come."""
        return self is other or self._what_writes_use() == other._what_writes_use()

    def outdates(self, earlier: "StateSnapshot") -> bool:
        """Returns whether a view or the outbox would miss a write that was prepared by the earlier one."""
        if self.uses_outbox and not earlier.uses_outbox:
            return True
        known = [(name, record.built_from) for name, record in earlier.records.items()]
        return any((name, record.built_from) not in known for name, record in self.records.items())

    def _what_writes_use(self) -> object:
        records = {
            name: (record.phase, record.built_from, record.real_tables)
            for name, record in self.records.items()
        }
        return self.state_table, self.uses_outbox, records


class SnapshotCache:
    """Reads the state table at most once a second, and only while there are writes.

    Whoever changes what it reads then waits for longer than that, before relying on the clients.
    """

    def __init__(self, plan: Plan, settings: Settings, table: StateTable) -> None:
        self._plan = plan
        self._settings = settings
        self._table = table
        self._declares_outbox = bool(outbox_readers(plan))
        self._reading = anyio.Lock()
        self._snapshot: StateSnapshot | None = None
        self._read_at = -math.inf  # when the reading began
        self._outbox_followed_until = -math.inf

    async def current(self, since: float = -math.inf) -> StateSnapshot:
        """Returns a fresh snapshot, from a reading that began no earlier than `since`."""
        wanted_at = monotonic()
        if self._snapshot and self._is_fresh(wanted_at, since):
            return self._snapshot
        async with self._reading:
            if self._snapshot is None or not self._is_fresh(wanted_at, since):
                read_at = monotonic()
                self._snapshot = await self._read()
                self._read_at = read_at
            return self._snapshot

    def _is_fresh(self, wanted_at: float, since: float) -> bool:
        lifetime = NOTICE_SECONDS
        if self._last_found("denied"):
            lifetime = _SECONDS_BETWEEN_DENIALS
        return self._read_at >= since and wanted_at - self._read_at < lifetime

    def _last_found(self, access: _Access) -> bool:
        return self._snapshot is not None and self._snapshot.state_table == access

    async def _read(self) -> StateSnapshot:
        try:
            records = await read_records(self._table)
            uses_outbox = self._declares_outbox or await self._outbox_is_followed()
            return StateSnapshot("present", uses_outbox, records)
        except ServiceError as error:
            if error.code == "ResourceNotFoundException":
                self._require_no_other_tables()
                return StateSnapshot("missing", uses_outbox=self._declares_outbox)
            if error.code != "AccessDeniedException":
                raise
            if self._last_found("present"):
                raise  # it would forget what it has learnt
        if not self._last_found("denied"):
            log.warning(
                "the client may not read the state table, so it would not notice a move to the outbox",
                table=self._table.name,
                fix=GRANT_POLICY,
            )
        return StateSnapshot("denied", uses_outbox=self._declares_outbox)

    def _require_no_other_tables(self) -> None:
        """Having found no state table, refuses to go on without one if it was sought under a guessed name."""
        others = self._settings.tables.keys() - {setting_name(table.declared) for table in self._plan.tables}
        if others and not self._settings.state_table:
            raise UsageError(
                f"there is no state table {self._table.name}, and TAILRACE_TABLES__{min(others)} shows that "
                "these models are only a part; name the deployment's state table in TAILRACE_STATE_TABLE"
            ) from None

    async def _outbox_is_followed(self) -> bool:
        outbox = await find_outbox(self._table.dynamo, self._table.name, self._plan)
        if outbox is None:
            return False
        if monotonic() >= self._outbox_followed_until and await self._has_readers(outbox):
            self._outbox_followed_until = monotonic() + _SECONDS_BETWEEN_FLEET_READS
        return monotonic() < self._outbox_followed_until

    async def _has_readers(self, outbox: Outbox) -> bool:
        """Returns whether a projection follows the outbox, or a build runs that may be about to.

        An outbox stays after its last projection has left it.
        """
        fleet = await read_fleet(self._table)
        followed = any(state.log == outbox.id for state in fleet.projections.values())
        return followed or any(beat.builds for beat in fleet.live)
