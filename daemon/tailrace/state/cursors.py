"""The cursors of a lane whose records take several steps each. Every write of a step moves one.

The lane item lists the cursors that exist, and goes only after them. So a worker that was frozen finds its
cursor moved or gone, and writes nothing.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import decode_key, encode_item
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.guarded import send_first
from tailrace.errors import Superseded
from tailrace.plan.values import Item, Key, pack
from tailrace.state.checkpoints import LaneItem
from tailrace.state.entry_keys import cursor_key
from tailrace.state.table import ABSENT

CURSORS = 128
"""To a lane: enough for 1,000 records a second of five transactions each.

Stored cursors stand for the keys that `cursor_of` gives them, so neither may change.
"""


def cursor_of(key: Key) -> int:
    return crc32(pack(key)) % CURSORS


class Place(NamedTuple):
    """What is to be done next: a record, one of its steps, and in a fan-out the entries after this one."""

    sequence: int = 0
    step: int = 0
    after: str = ""

    def __str__(self) -> str:
        return f"{self.sequence}:{self.step}:{self.after}"


_START = Place()


@dataclass
class Cursor:
    """One cursor, as this worker last knew it."""

    table: str
    key: Item
    place: Place = _START
    reached: int = 0  # how many entries the fan-out in hand has passed
    is_confirmed: bool = True  # the transaction that moved it here has been answered, and so shows whole
    is_gone: bool = False

    def move(self, place: Place, reached: int) -> Action:
        """Returns the write that moves it, if it is still where it was."""
        change = Expression("SET #at = :at, #reached = :reached", at=str(place), reached=reached)
        return actions.update(self.table, self.key, change, Expression("#at = :was", was=str(self.place)))

    def note_moved(self, place: Place, reached: int) -> None:
        self.place = place
        self.reached = reached
        self.is_confirmed = True

    def note_found(self, item: Item | None) -> None:
        """Takes over what another worker stored, or this one with its reply lost."""
        if item is None:
            self.is_gone = True
            return
        sequence, step, after = item["at"]["S"].split(":")
        self.place = Place(int(sequence), int(step), after)
        self.reached = int(item["reached"]["N"])
        self.is_confirmed = False


class LaneCursors:
    """The cursors that one lane has needed so far."""

    def __init__(self, lane: LaneItem) -> None:
        self.are_sealed = False  # the lane has applied its whole shard, or is being retired
        self._lane = lane
        self._table = lane.table
        self._known: dict[int, Cursor] = {}

    def __getitem__(self, number: int) -> Cursor:
        return self._known[number]

    async def open(self, numbers: Collection[int]) -> None:
        """Reads these cursors or creates them, unless `are_sealed` turns out true. Raises `Superseded`."""
        table = self._table
        wanted = {
            number: Cursor(table.name, cursor_key(self._lane.key, number))
            for number in numbers
            if number not in self._known or self._known[number].is_gone
        }
        while wanted and not self.are_sealed:
            found = await reads.get_many(table.dynamo, table.schema, [one.key for one in wanted.values()])
            for number, cursor in list(wanted.items()):
                if item := found.get(decode_key(table.schema, cursor.key)):
                    cursor.note_found(item)
                    self._known[number] = wanted.pop(number)
            for number in await self._create(wanted):
                self._known[number] = wanted.pop(number)

    async def _create(self, cursors: dict[int, Cursor]) -> list[int]:
        """Returns those that it created. It is none if another worker has just made one of them."""
        if not cursors:
            return []
        table = self._table
        start = encode_item({"at": str(_START), "reached": 0})
        creations = [actions.put(table.name, start | cursor.key, ABSENT) for cursor in cursors.values()]
        try:
            created = await send_first(table.dynamo, table.name, self._lane.listing_of(cursors), creations)
        except ConditionFailed as failed:
            if 0 in failed.items and failed.items[0] is None:
                raise Superseded("the lane item is gone") from None
            self.are_sealed = 0 in failed.items
            return []
        return list(cursors)[:created]
