"""The projection item: its generation, whether that is ready, and which shards it has finished."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.calls import Action, Refused
from tailrace.dynamo.codec import encode, encode_item
from tailrace.plan import backoff
from tailrace.plan.definitions import StoredDefinition, shared_attributes, to_store
from tailrace.plan.failures import Superseded
from tailrace.plan.log import Position
from tailrace.plan.projections import Projection
from tailrace.plan.values import Item
from tailrace.state.table import FLEET, StateTable, from_item, state_key, storable, to_item


class Halt(msgspec.Struct, frozen=True):
    """A stop that outlives the worker that met it.

    A gap needs a rebuild, a void cut gets one unasked, and a refused backfill waits for the user.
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


class ProjectionState(msgspec.Struct, frozen=True):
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
    floor: int = 0  # the lowest shard number that is not finished
    finished: frozenset[int] = frozenset()  # finished shards above the floor
    horizon: float = 0  # the cut holds every record from before this time, or else it is void
    begins: float = 0  # no record that the lanes must read precedes this time
    skip_before: float = 0  # older records are in the scan, or precede a start with no backfill
    voids: int = 0  # how many cuts in a row were void before this one
    carried: tuple[str, ...] = ()  # attributes that go on from the last generation, not from the cut
    resume: Progress | None = None  # where that generation stood; kept until this one is ready

    @property
    def running(self) -> bool:
        return self.phase == "ready" and not self.disabled and self.halt is None

    @property
    def built_from(self) -> StoredDefinition:
        return StoredDefinition(self.definition, self.definition_data, self.schema_version)

    @property
    def stage(self) -> tuple[int, str]:
        """What a build must find unchanged, or else another has come first."""
        return self.generation, self.phase

    def has_finished(self, shard: int | None) -> bool:
        return shard is None or shard < self.floor or shard in self.finished


def projection_key(name: str) -> Item:
    return state_key(FLEET, f"PROJECTION#{name}")


async def read_projection(table: StateTable, name: str) -> ProjectionState:
    return await table.get(projection_key(name), ProjectionState) or ProjectionState(name)


def _unchanged(state: ProjectionState) -> Expression:
    same = "#generation = :generation"
    return Expression(
        same if state.generation else f"attribute_not_exists(#generation) OR {same}",
        generation=state.generation,
    )


def while_loading(table: StateTable, state: ProjectionState) -> Action:
    """The guard under which a rebuild writes."""
    condition = Expression("#generation = :g AND #phase = :loading", g=state.generation, loading="loading")
    return actions.check(table.name, projection_key(state.name), condition)


def while_unfinished(state: ProjectionState, shard: int) -> Expression:
    return Expression(
        "#generation = :g AND #phase = :ready AND #floor <= :shard AND NOT contains(#finished, :shard)",
        g=state.generation,
        ready="ready",
        shard=shard,
    )


async def raise_generation(table: StateTable, previous: ProjectionState, state: ProjectionState) -> None:
    # The token tells our own write, with its reply lost, from a rival's.
    item = to_item({"attempt": encode(backoff.token())}, state)
    # `disable` may write beside this, and the finished set must be a DynamoDB set, which cannot be empty.
    del item["disabled"], item["finished"]
    if state.finished:
        item["finished"] = encode(state.finished)
    change = actions.assignment(item, remove=["finished"])
    same_stage = Expression("#generation = :g AND #phase = :was", g=previous.generation, was=previous.phase)
    condition = same_stage if previous.generation else _unchanged(previous)
    try:
        await table.dynamo.write(actions.update(table.name, projection_key(state.name), change, condition))
    except Refused as refused:
        if (refused.items[0] or {}).get("attempt") != item["attempt"]:
            raise Superseded(f"another rebuild of {state.name} came first") from None


async def mark_ready(table: StateTable, state: ProjectionState) -> None:
    change = Expression(
        "SET #phase = :ready, #last_ready = :generation REMOVE #resume, #dropped", ready="ready"
    )
    if not await table.attempt(projection_key(state.name), change, _unchanged(state)):
        raise Superseded(f"a later rebuild of {state.name} took over")


def halting(table: StateTable, state: ProjectionState, halt: Halt, lost_shard: int | None = None) -> Action:
    change = Expression("SET #halt = :halt, #name = :name", halt=storable(halt), name=state.name)
    condition = _unchanged(state) if lost_shard is None else while_unfinished(state, lost_shard)
    return actions.update(table.name, projection_key(state.name), change, condition)


async def store_halt(
    table: StateTable, state: ProjectionState, halt: Halt, lost_shard: int | None = None
) -> None:
    with suppress(Refused):
        await table.dynamo.write(halting(table, state, halt, lost_shard))


async def set_disabled(table: StateTable, name: str, disabled: bool) -> None:
    change = Expression("SET #disabled = :disabled, #name = :name", disabled=disabled, name=name)
    await table.attempt(projection_key(name), change)


async def accept_definition(table: StateTable, state: ProjectionState, projection: Projection) -> None:
    stored = to_store(projection)
    accepted = {
        "schema_version": projection.schema_version,
        "definition": stored.text,
        "definition_data": stored.data,
        "attributes": sorted({*state.attributes, *shared_attributes(projection)}),
    }
    change = actions.assignment(encode_item(accepted))
    await table.attempt(projection_key(state.name), change, _unchanged(state))


async def forget(table: StateTable, name: str) -> ProjectionState:
    """Leaves only a raised generation number, which fences old workers and must never restart."""
    while True:
        previous = await read_projection(table, name)
        state = ProjectionState(name, previous.generation + 1, last_ready=previous.last_ready)
        try:
            await raise_generation(table, previous, state)
        except Superseded:
            continue
        return state


async def raise_floor(table: StateTable, name: str) -> ProjectionState:
    """Moves the floor over the finished shards that adjoin it."""
    state = await read_projection(table, name)
    while state.floor in state.finished:
        floor = state.floor
        while floor in state.finished:
            floor += 1
        passed = frozenset(range(state.floor, floor))
        change = Expression("SET #floor = :floor DELETE #finished :passed", floor=floor, passed=passed)
        condition = Expression(
            "#generation = :g AND #floor = :before", g=state.generation, before=state.floor
        )
        try:
            await table.dynamo.write(actions.update(table.name, projection_key(name), change, condition))
        except Refused as refused:
            item = refused.items[0]
            state = from_item(item, ProjectionState) if item else ProjectionState(name)
        else:
            return msgspec.structs.replace(state, floor=floor, finished=state.finished - passed)
    return state
