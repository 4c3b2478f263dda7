"""Taking turns at DescribeStream, which allows 10 calls a second to all of a stream's readers together.

The state table hands out 4 turns a second, to all processes. A process's idea of the time may be a second
slow, so at worst two seconds' turns fall into one. That leaves 2 calls for the worker that lists the whole
stream again and again, which needs no turns for as long as it is the only one to do so.

AWS does not say whether the rate is for a stream or an account, so all of a deployment's streams share it.
"""

import math
from decimal import Decimal

import anyio

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.state.keys import LISTING_TURN_KEY
from tailrace.state.table import StateTable
from tailrace.tasks import monotonic

_SOLE_LISTER_SECONDS = 0.5  # between its calls

_TURN_SECONDS = 0.25
_LONGEST_QUEUE_SECONDS = 120  # a longer one is more likely to come from a wrong time than from 480 processes


class ListingTurns:
    """One process's turns. It holds one place in the queue at a time."""

    def __init__(self) -> None:
        self._lock = anyio.Lock()
        self._last_at = -math.inf
        self._sole_lister = anyio.Lock(fast_acquire=True)

    async def take_as_sole_lister(self) -> None:
        async with self._sole_lister:
            await anyio.sleep(_SOLE_LISTER_SECONDS)

    async def take(self, table: StateTable | None) -> None:
        """Returns when this process may make one call. With no state table, it only keeps its own pace."""
        async with self._lock:
            await anyio.sleep(max(0, self._last_at + _TURN_SECONDS - monotonic()))
            if table:
                turn = await _reserve(table)
                await anyio.sleep(max(0, turn - table.now()))
            self._last_at = monotonic()


async def _reserve(table: StateTable) -> float:
    """Returns the time of the next free turn, and takes it. A repeated write only wastes one."""
    now = table.now()
    begin = Expression("SET #free_at = :after", after=_milliseconds(now + _TURN_SECONDS))
    no_queue = Expression(
        "NOT #free_at BETWEEN :now AND :latest",
        now=_milliseconds(now) + 1,
        latest=_milliseconds(now + _LONGEST_QUEUE_SECONDS),
    )
    if await table.try_update(LISTING_TURN_KEY, begin, no_queue):
        return now
    join = Expression("ADD #free_at :turn", turn=_milliseconds(_TURN_SECONDS))
    request = actions.update(table.name, LISTING_TURN_KEY, join)["Update"]
    response = await table.dynamo.call("UpdateItem", request | {"ReturnValues": "ALL_NEW"})
    free_at = Decimal(response["Attributes"]["free_at"]["N"])
    return float(free_at) / 1000 - _TURN_SECONDS


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
