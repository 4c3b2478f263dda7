"""The reads, writes and guards of a projection's item, which take it from one generation to the next."""

from contextlib import suppress

import msgspec

from tailrace import backoff
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode
from tailrace.dynamo.errors import ConditionFailed
from tailrace.errors import Superseded
from tailrace.state.keys import projection_key
from tailrace.state.projection_items import projection_state
from tailrace.state.projection_state import Build, Halt, ProjectionState
from tailrace.state.table import StateTable, storable, to_item


async def read_projection(table: StateTable, name: str) -> ProjectionState:
    item = await reads.get(table.dynamo, table.name, projection_key(name))
    return projection_state(item) if item else ProjectionState(name)


def _same_generation(state: ProjectionState) -> Expression:
    if state.generation:
        return Expression("#generation = :generation", generation=state.generation)
    return Expression("attribute_not_exists(#generation) OR #generation = :generation", generation=0)


def while_loading(table: StateTable, state: ProjectionState) -> Action:
    """Returns the guard under which a rebuild writes."""
    condition = Expression("#generation = :g AND #phase = :loading", g=state.generation, loading="loading")
    return actions.check(table.name, projection_key(state.name), condition)


def while_ready(table: StateTable, state: ProjectionState) -> Action:
    """Returns a guard that fails unless this generation is the latest, and is ready."""
    condition = Expression("#generation = :g AND #phase = :ready", g=state.generation, ready="ready")
    return actions.check(table.name, projection_key(state.name), condition)


def while_latest(table: StateTable, state: ProjectionState) -> Action:
    """Returns a guard that fails once a later generation begins."""
    return actions.check(table.name, projection_key(state.name), _same_generation(state))


def while_unfinished(state: ProjectionState, shard: int) -> Expression:
    """Returns the condition that this generation is ready, and has yet to finish the shard."""
    return Expression(
        "#generation = :g AND #phase = :ready AND #floor <= :shard AND NOT contains(#finished, :shard)",
        g=state.generation,
        ready="ready",
        shard=shard,
    )


async def raise_generation(table: StateTable, previous: ProjectionState, state: ProjectionState) -> None:
    """Replaces `previous` with `state`. Raises `Superseded` if another build came first."""
    # The token tells our own write, with its reply lost, from a rival's.
    token = encode(backoff.token())
    item = to_item({"attempt": token}, state)
    del item["disabled"]  # `disable` may write beside this
    del item["revision_floor"], item["swept_revision"]  # these only ever rise
    del item["finished"]  # it must be a DynamoDB set, which cannot be empty
    if state.finished:
        item["finished"] = encode(state.finished)
    change = actions.assignment(item, remove=["finished"])
    if previous.generation:
        unchanged = Expression(
            "#generation = :g AND #phase = :was", g=previous.generation, was=previous.phase
        )
    else:
        unchanged = _same_generation(previous)
    try:
        await table.dynamo.write(actions.update(table.name, projection_key(state.name), change, unchanged))
    except ConditionFailed as failed:
        stored = failed.items[0] or {}
        if stored.get("attempt") != token:
            raise Superseded(f"another rebuild of {state.name} came first") from None


async def mark_ready(table: StateTable, state: ProjectionState) -> None:
    """Ends a load. Raises `Superseded` if a later generation has begun."""
    change = Expression(
        "SET #phase = :ready, #last_ready = :generation REMOVE #resume, #dropped, #former", ready="ready"
    )
    if not await table.try_update(projection_key(state.name), change, _same_generation(state)):
        raise Superseded(f"a later rebuild of {state.name} took over")


def halt_update(
    table: StateTable, state: ProjectionState, halt: Halt, lost_shard: int | None = None
) -> Action:
    """Returns the write that halts this generation. With `lost_shard`, it fails if that one is finished."""
    change = Expression("SET #halt = :halt, #name = :name", halt=storable(halt), name=state.name)
    if lost_shard is None:
        condition = _same_generation(state)
    else:
        condition = while_unfinished(state, lost_shard)
    return actions.update(table.name, projection_key(state.name), change, condition)


async def store_halt(
    table: StateTable, state: ProjectionState, halt: Halt, lost_shard: int | None = None
) -> None:
    """Halts this generation, unless it has been superseded or has finished `lost_shard`."""
    with suppress(ConditionFailed):
        await table.dynamo.write(halt_update(table, state, halt, lost_shard))


async def set_disabled(table: StateTable, name: str, disabled: bool) -> None:
    change = Expression("SET #disabled = :disabled, #name = :name", disabled=disabled, name=name)
    await table.try_update(projection_key(name), change)


async def update_fields(table: StateTable, state: ProjectionState, **fields: object) -> bool:
    """Sets some of the projection's fields, unless its generation has changed."""
    change = actions.assignment(to_item({}, fields))
    return await table.try_update(projection_key(state.name), change, _same_generation(state))


async def raise_to(table: StateTable, state: ProjectionState, field: str, value: int) -> bool:
    """Raises a field to `value`. Returns False if the generation has changed, or it is that high already."""
    change = Expression("SET #field = :value", {"field": field}, value=value)
    condition = Expression("#generation = :g AND NOT #field >= :value", {"field": field}, g=state.generation)
    return await table.try_update(projection_key(state.name), change, condition)


async def forget(table: StateTable, name: str) -> ProjectionState:
    """Clears a projection's item, and returns what is left.

    That is a raised generation number, which fences old workers, and the footprints of the rows that stay.
    """
    while True:
        previous = await read_projection(table, name)
        footprint = previous.rows
        if footprint and previous.phase != "new":
            footprint = msgspec.structs.replace(footprint, built_from=previous.built_from)
        generation = previous.generation + 1
        state = ProjectionState(
            name,
            generation,
            last_ready=previous.last_ready,
            last_build=Build(generation),
            footprint=footprint,
            former=previous.former,
            abandoned=previous.abandoned,
        )
        try:
            await raise_generation(table, previous, state)
        except Superseded:
            continue
        return state


def as_successor(successor: ProjectionState, dropped: ProjectionState) -> ProjectionState:
    """Returns the state of a new projection that takes over a dropped one's rows, as if it were that one."""
    generation = max(successor.generation, dropped.generation) + 1
    return msgspec.structs.replace(
        successor,
        generation=generation,
        last_ready=dropped.last_ready,
        last_build=Build(generation),
        footprint=dropped.footprint,
        former=dropped.former,
    )


async def take_over_rows(
    table: StateTable, successor: ProjectionState, dropped: ProjectionState
) -> ProjectionState:
    """Hands a dropped projection's rows to a new one, and returns the new one's state."""
    state = as_successor(successor, dropped)
    await raise_generation(table, successor, state)
    await update_fields(table, dropped, footprint=None, former=[])
    return state


async def raise_floor(table: StateTable, name: str) -> ProjectionState:
    """Moves the floor over the finished shards that adjoin it, and returns the latest state."""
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
        except ConditionFailed as failed:
            item = failed.items[0]
            state = projection_state(item) if item else ProjectionState(name)
        else:
            return msgspec.structs.replace(state, floor=floor, finished=state.finished - passed)
    return state
