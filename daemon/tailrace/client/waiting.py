"""Reading your own write: waiting until a projection's checkpoints have passed it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

import anyio

from tailrace import backoff
from tailrace.client.errors import StillBehind
from tailrace.dynamo.calls import Dynamo
from tailrace.errors import UsageError
from tailrace.plan.projections import Projection
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.generations import read_projection
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import StateTable, find_state

_LONGEST_BACKOFF_STEP = 3
_POSITION_TEXT = re.compile(r"1\.([\w:]{0,40})((?:\.\d{1,4}-\d{1,20}){0,100})", re.ASCII)


@dataclass(frozen=True)
class Position:
    """Where a write stands in the outbox; empty if the models use none. Its `str` fits a URL or a cookie."""

    outbox: str = ""
    numbers: Mapping[int, int] = field(default_factory=dict)  # by bucket

    def __str__(self) -> str:
        numbers = [f"{bucket}-{number}" for bucket, number in self.numbers.items()]
        return ".".join(["1", self.outbox, *numbers])


class _NotPassed(Exception):
    """The projection has yet to pass the position. The message says what is known of why."""


async def wait_for(
    dynamo: Dynamo, state_table: str, projection: Projection, position: Position | str, timeout: float
) -> None:
    """Returns once the projection has passed the position, or raises `StillBehind`."""
    if not isinstance(position, Position):
        position = _parse_position(str(position))
    if not projection.streamed:
        return
    if not position.outbox:
        raise _follows_streams_error(projection)
    reason = "the state table did not answer"
    with anyio.move_on_after(timeout):
        table = None
        for attempt in count():
            try:
                table = table or await find_state(dynamo, state_table)
                await _require_passed(table, projection, position)
                return
            except _NotPassed as not_passed:
                reason = str(not_passed)
            await anyio.sleep(backoff.delay(min(attempt, _LONGEST_BACKOFF_STEP)))
    raise StillBehind(f"{projection.name} had not passed the write after {timeout:g} s: {reason}")


def _parse_position(text: str) -> Position:
    match = _POSITION_TEXT.fullmatch(text)
    if not match:
        raise UsageError("that is not a position; pass what a write returned, or its str() unchanged")
    outbox, numbers = match.groups()
    pairs = re.findall(r"(\d+)-(\d+)", numbers)
    return Position(outbox, {int(bucket): int(number) for bucket, number in pairs})


async def _require_passed(table: StateTable | None, projection: Projection, position: Position) -> None:
    """`table` is None until a worker has opened the state table."""
    state = await read_projection(table, projection.name) if table else ProjectionState(projection.name)
    # The daemon's settings may give it the outbox where the client's do not.
    if projection.source != "outbox" and state.log != position.outbox:
        raise _follows_streams_error(projection)
    if table is None or state.phase != "ready":
        raise _NotPassed("it is not built yet")
    if state.log != position.outbox:
        raise _NotPassed("it follows another log than the write went to")
    checkpoints = await read_checkpoints(table, state)
    reached = {bucket: checkpoint.position.sequence for bucket, checkpoint in checkpoints.items()}
    if all(number <= reached.get(bucket, 0) for bucket, number in position.numbers.items()):
        return
    if state.disabled:
        raise _NotPassed("it is disabled")
    if state.halt:
        raise _NotPassed(state.halt.reason)
    raise _NotPassed("see `tailrace status`")


def _follows_streams_error(projection: Projection) -> UsageError:
    fix = 'give it source="outbox", and wait for a position from these models'
    if {"lookup", "cascade"}.intersection(projection.operators):
        fix = "a lookup or a cascade can follow nothing else, so read the parent itself"
    return UsageError(f"a write has no position in Streams, which {projection.name} follows; {fix}")
