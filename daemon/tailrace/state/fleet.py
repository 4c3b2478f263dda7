"""The whole deployment in one read: projections, workers, logs and stored results."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import TypeAlias

import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.sources.log_ids import logs_in
from tailrace.state.heartbeat_items import heartbeat_item
from tailrace.state.keys import FLEET, FleetItem, heartbeat_key, results_key, split_fleet_key
from tailrace.state.leases import BuildProgress, Heartbeat
from tailrace.state.numbering import RegistryHead
from tailrace.state.projection_items import projection_state
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import Meta, NoStateTable, StateTable, from_item, storable, to_item

_IN_FLEET = Expression("#PK = :partition", partition=FLEET)
_REMEMBERED_TABLES = 8  # a client may use several


class Results(msgspec.Struct, frozen=True):
    """The figures that commands store for workers to export as metrics."""

    rebuild_seconds: float = 0
    drift_rows: int = 0
    verified_at: float = 0
    letter_changes: int = 0  # tells workers when to count dead letters again
    tallied_letter_changes: int = 0  # those of them that also moved a tally
    search_candidates: int = 0
    search_rejected: int = 0


@dataclass
class Fleet:
    """The contents of the FLEET partition."""

    now: float = 0  # when the read began
    epoch: str = ""
    projections: dict[str, ProjectionState] = field(default_factory=dict)
    workers: dict[str, Heartbeat] = field(default_factory=dict)
    logs: dict[str, RegistryHead] = field(default_factory=dict)
    results: dict[str, Results] = field(default_factory=dict)

    def state(self, name: str) -> ProjectionState:
        return self.projections.get(name) or ProjectionState(name)

    @property
    def live(self) -> list[Heartbeat]:
        """The heartbeats that have not expired."""
        return [beat for beat in self.workers.values() if beat.expires > self.now]

    def logs_read_by(self, beat: Heartbeat) -> set[str]:
        """Returns the logs that a worker's projections follow, and any other in which it claims shards."""
        followed = {self.projections[name].log for name in beat.projection_health if name in self.projections}
        return {log for log_id in followed if log_id for log in logs_in(log_id)}.union(beat.claims)

    @property
    def first_release_logs(self) -> dict[str, str]:
        """The log of each projection that the first release built, which knew one table."""
        states = self.projections.values()
        return {state.name: state.log for state in states if state.log and state.build is None}

    def builds(self, name: str) -> dict[str, BuildProgress]:
        """Returns the running builds of this projection, by worker."""
        builds = {}
        for beat in self.live:
            for build in beat.builds:
                if name in build.projections:
                    builds[beat.worker] = build
        return builds


_Decoded: TypeAlias = tuple[str, ProjectionState | Heartbeat | RegistryHead | Results | Meta | None]
"""An item's name and its record. It has none if a later release added its kind."""

_SHAPES: dict[str, type[Heartbeat | RegistryHead | Results | Meta]] = {
    FleetItem.META: Meta,
    FleetItem.WORKER: Heartbeat,
    FleetItem.RESULTS: Results,
    FleetItem.LOG: RegistryHead,
}


@dataclass
class _LastRead:
    """What one table's items decoded to, by a digest of their JSON. Most are the same at the next read."""

    items: dict[bytes, _Decoded] = field(default_factory=dict)


@lru_cache(maxsize=_REMEMBERED_TABLES)
def _last_read_of(table: str) -> _LastRead:
    return _LastRead()


async def read_fleet(table: StateTable) -> Fleet:
    """Reads the FLEET partition. Its records are shared with other reads, so they must not be changed.

    It is no snapshot: each item is as it was at some moment of the read. To order two items, read twice.
    """
    # Taken first, so that a slow read never makes a heartbeat look older than it was.
    fleet = Fleet(now=table.now())
    last_read = _last_read_of(table.name)
    items = {}
    try:
        async for json in reads.query_raw(table.dynamo, table.name, _IN_FLEET):
            digest = sha256(json).digest()
            items[digest] = last_read.items.get(digest) or _decode(json)
    except ServiceError as error:
        if error.code == "ResourceNotFoundException":
            raise NoStateTable(table.name) from None
        raise
    last_read.items = items
    for name, record in items.values():
        if isinstance(record, ProjectionState):
            fleet.projections[name] = record
        elif isinstance(record, Heartbeat):
            fleet.workers[name] = record
        elif isinstance(record, RegistryHead):
            fleet.logs[record.log] = record
        elif isinstance(record, Results):
            fleet.results[name] = record
        elif isinstance(record, Meta):
            fleet.epoch = record.epoch
    return fleet


def _decode(json: msgspec.Raw) -> _Decoded:
    item = msgspec.json.decode(json)
    kind, name = split_fleet_key(item["SK"]["S"])
    if kind == FleetItem.PROJECTION:
        return name, projection_state(item)
    if kind in _SHAPES:
        return name, from_item(item, _SHAPES[kind])
    return name, None


async def store_results(table: StateTable, name: str, **results: float) -> None:
    """Sets some fields of a projection's `Results`."""
    await table.try_update(results_key(name), actions.assignment(to_item({}, results)))


async def add_results(table: StateTable, name: str, **amounts: int) -> None:
    """Adds to some counters of a projection's `Results`."""
    additions = ", ".join(f"#{counter} :{counter}" for counter in amounts)
    await table.try_update(results_key(name), Expression(f"ADD {additions}", None, **amounts))


async def write_heartbeat(table: StateTable, beat: Heartbeat) -> None:
    await table.dynamo.write(actions.put(table.name, heartbeat_item(beat)))


async def remove_heartbeat(table: StateTable, worker: str, unless_after: float | None = None) -> None:
    """Deletes a worker's heartbeat, unless it was written after the given time."""
    stale = None
    if unless_after is not None:
        stale = Expression("#at <= :at", at=storable(unless_after))
    with suppress(ConditionFailed):
        await table.dynamo.write(actions.delete(table.name, heartbeat_key(worker), stale))
