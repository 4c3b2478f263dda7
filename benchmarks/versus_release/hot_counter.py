"""The hot row of `benchmarks.kinds`, as a count and a sum in models that the release can load."""

from decimal import Decimal

import anyio

import tailrace as tr
from benchmarks.kinds.events import HOT_GROUP, TABLE, HotTraffic
from benchmarks.versus_release.stage import Stage, main

_CATCHING_UP_SECONDS = 10


class Event(tr.Entity, table=tr.Table(TABLE, pk="PK", sk="SK"), pk="GROUP#{group}", sk="EVENT#{id}"):
    group: tr.Attr[str]
    id: tr.Attr[str]
    amount: tr.Attr[Decimal]


class Sum(tr.View, pk="SUM#{group}", sk="ROW"):
    group = tr.key(Event.group)
    events = tr.count(Event)
    amount = tr.total(Event.amount)


async def measure(shards: int, per_second: float, seconds: float) -> dict[str, float]:
    stage = Stage([Sum], shards=shards)
    await stage.catch_up()
    traffic = HotTraffic(stage.store)
    async with stage.working():
        traffic.meet_every_shard()
        await anyio.sleep(_CATCHING_UP_SECONDS)
        units = await traffic.write_units_per_event(per_second, seconds)
        await anyio.sleep(_CATCHING_UP_SECONDS)
    row = stage.store.get(TABLE, {"PK": {"S": f"SUM#{HOT_GROUP}"}, "SK": {"S": "ROW"}})
    return {"units": units, "uncounted": traffic.events - int(row["events"]["N"])}


if __name__ == "__main__":
    main(measure)
