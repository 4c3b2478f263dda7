"""Writers that each send one transaction after another through the outbox."""

from collections.abc import Iterator

import anyio

import tailrace as tr
from benchmarks.versus_release.stage import TABLE, Stage, main
from tailrace.client import Client, Create

SPREAD = 0.5


class Event(tr.Entity, table=tr.Table(TABLE, pk="PK"), pk="EVENT#{id}"):
    """The entity that is written."""

    id: tr.Attr[int]


class Events(tr.View, pk="COUNT", source="outbox"):
    """A view that makes each write go through the outbox."""

    events = tr.count(Event)


async def measure(writers: int, processes: int, rows: int, writes: int) -> dict[str, float]:
    """Each write creates so many rows. A worker then drains the outbox, and deletes what it has passed."""
    stage = Stage([Events], SPREAD)
    await stage.catch_up()
    clients = [stage.client() for _ in range(processes)]
    durations = []
    ends = []  # when each writer found nothing left, and how many writes were done by then

    async def write(client: Client, numbers: Iterator[int]) -> None:
        for number in numbers:
            asked_at = anyio.current_time()
            await client.transact(*(Create(Event(id=number * rows + row)) for row in range(rows)))
            durations.append(anyio.current_time() - asked_at)
        ends.append((anyio.current_time(), len(durations)))

    stage.reset()
    started = anyio.current_time()
    numbers = iter(range(writes))
    async with anyio.create_task_group() as group:
        for writer in range(writers):
            group.start_soon(write, clients[writer % processes], numbers)
    ended, done = ends[0]  # from then on there are fewer writers
    figures = {
        "refused": stage.refused / stage.transactions,
        "units": stage.write_units / writes,
        "done": done,
        "seconds": ended - started,
        "p99": sorted(durations)[int(writes * 0.99)],
    }
    await stage.catch_up()
    view = await clients[0].get(Events, {})
    return figures | {"units_in_all": stage.write_units / writes, "counted": view.events if view else 0}


if __name__ == "__main__":
    main(measure)
