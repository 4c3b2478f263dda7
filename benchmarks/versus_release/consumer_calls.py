"""One lane of a consumer of whose calls a few are slow."""

import math
import random

import anyio

import tailrace as tr
from benchmarks.versus_release.stage import TABLE, Stage, main

CALL_SECONDS = 0.010
SLOW_CALL_SECONDS = 1
SLOW_SHARE = 0.01


class Event(tr.Entity, table=tr.Table(TABLE, pk="PK"), pk="EVENT#{id}"):
    """The entity that is followed."""

    id: tr.Attr[int]
    body: tr.Attr[str]


async def measure(records: int, per_second: float | None) -> dict[str, float]:
    """Writes so many items, at a rate or else all at once. The time runs from the first call to the last."""
    chance = random.Random(0)
    slow = set(chance.sample(range(records), round(records * SLOW_SHARE)))
    written_at: dict[int, float] = {}
    began_at: dict[int, float] = {}
    ends = []
    all_ended = anyio.Event()

    @tr.consumer(Event)
    async def notify(change: tr.Change[Event]) -> None:
        assert change.new
        began_at[change.new.id] = anyio.current_time()
        await anyio.sleep(SLOW_CALL_SECONDS if change.new.id in slow else CALL_SECONDS)
        ends.append(anyio.current_time())
        if len(ends) == records:
            all_ended.set()

    def write(number: int) -> None:
        item = {"PK": {"S": f"EVENT#{number}"}, "id": {"N": str(number)}, "body": {"S": "x" * 500}}
        stage.store.put(TABLE, item)
        written_at[number] = anyio.current_time()

    stage = Stage([notify])
    async with stage.working():
        for number in range(records):
            write(number)
            if per_second:
                await anyio.sleep(1 / per_second)
        with anyio.move_on_after(records * SLOW_CALL_SECONDS):
            await all_ended.wait()
    waits = sorted(began_at.get(number, math.inf) - at for number, at in written_at.items())
    return {
        "calls": len(ends),
        "items": len(began_at),
        "seconds": max(ends) - min(began_at.values()),
        "p99": waits[int(records * 0.99)],
    }


if __name__ == "__main__":
    main(measure)
