"""Sending writes that need a guard but not each other, in transactions as large as their table takes."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

import anyio

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.sizing import SendFewer


async def send_first(
    dynamo: Dynamo, table: str, guard: Action, writes: Sequence[Action], turn: anyio.Lock | None = None
) -> int:
    """Sends the guard and as many of the first writes as have room, and returns how many that was.

    Callers that share a `turn` take it while the table throttles, since a refused attempt uses up capacity
    too, and one of them might never get through.
    """
    while True:
        async with turn if turn and dynamo.sizes[table].is_cut_down else nullcontext():
            part = writes[: dynamo.room(table)]
            with suppress(SendFewer):
                await dynamo.transact_rows(table, len(part), [guard, *part])
                return len(part)


async def send_each(
    dynamo: Dynamo, table: str, guard: Action, writes: Sequence[Action], turn: anyio.Lock | None = None
) -> None:
    """Sends all writes but those whose own condition fails. Raises `ConditionFailed` if the guard's does."""
    for remaining in actions.transactions(writes, lambda action: action):
        while remaining:
            try:
                sent = await send_first(dynamo, table, guard, remaining, turn)
                remaining = remaining[sent:]
            except ConditionFailed as failed:
                if 0 in failed.items:
                    raise
                remaining = [write for index, write in enumerate(remaining, 1) if index not in failed.items]
