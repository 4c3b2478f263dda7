"""The items of the models, and live traffic to one row. The release can run this too."""

import random

import anyio

from tailrace.testing.memory import MemoryDynamo

TABLE = "events"
HOT_GROUP = "hot"
AMOUNTS = 10  # different ones in live traffic
WARM_UP_SECONDS = 15

_EVENTS_TO_MEET_A_SHARD = 8

Item = dict[str, dict[str, object]]


def event_key(group: str, serial: int) -> Item:
    return {"PK": {"S": f"GROUP#{group}"}, "SK": {"S": f"EVENT#{serial:08}"}}


def event(group: str, serial: int, amount: int | None) -> Item:
    """Returns an item of about 900 bytes. One with no amount is a dead letter."""
    fields: Item = {"group": {"S": group}, "amount": {"S": "many"} if amount is None else {"N": str(amount)}}
    return (
        event_key(group, serial)
        | fields
        | {"id": {"S": f"{serial:08}"}, "state": {"S": "open"}, "parts": {"L": [{"M": fields}]}}
        | {"notes": {"S": "n" * 750}}
    )


def owner(view: str, group: str) -> Item:
    return {"PK": {"S": f"{view.upper()}#{group}"}, "SK": {"S": "ROW"}, "group": {"S": group}}


class HotTraffic:
    """New events in one group, at random moments."""

    def __init__(self, store: MemoryDynamo) -> None:
        self.events = 0
        self._store = store
        self._chance = random.Random(1)

    def meet_every_shard(self) -> None:
        """Writes enough at once that the row has a watermark of nearly every shard."""
        for _ in range(_EVENTS_TO_MEET_A_SHARD * len(self._store.stream(TABLE).open_shards)):
            self._write()

    async def play(self, per_second: float, seconds: float) -> None:
        for _ in range(round(per_second * seconds)):
            await anyio.sleep(self._chance.expovariate(per_second))
            self._write()

    async def write_units_per_event(self, per_second: float, seconds: float) -> float:
        """Returns all that is spent once the traffic is steady. The meter goes on to hold it."""
        await self.play(per_second, min(WARM_UP_SECONDS, seconds / 4))
        self._store.meter.reset()
        before = self.events
        await self.play(per_second, seconds)
        return sum(self._store.meter.write_units.values()) / (self.events - before)

    def _write(self) -> None:
        self._store.put(TABLE, event(HOT_GROUP, self.events, self._chance.randrange(AMOUNTS)))
        self.events += 1
