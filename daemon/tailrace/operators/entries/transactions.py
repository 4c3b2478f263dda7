"""Sending writes under a condition that stops a superseded worker: a cursor's move, or a load's guard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from tailrace.dynamo.actions import Action
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ConditionFailed
from tailrace.errors import Superseded
from tailrace.plan.values import Item
from tailrace.state.cursors import Cursor, Place

Refusals: TypeAlias = dict[int, Item | None]
"""What stood where a write's condition failed, by its index. If there are any, nothing was written."""


class CursorMoved(Exception):
    """The cursor was not where this worker left it. It now knows better, and goes on from there."""


class Commit(Protocol):
    """Sends one transaction, which has room for 99 actions."""

    async def send(self, table: str, rows: int, writes: Sequence[Action]) -> Refusals:
        """The writes concern so many rows of the table. Raises `SendFewer` if several are throttled."""


@dataclass(frozen=True)
class CursorCommit:
    """Moves a cursor with the writes. Raises `CursorMoved`."""

    dynamo: Dynamo
    cursor: Cursor
    place: Place
    reached: int = 0

    async def send(self, table: str, rows: int, writes: Sequence[Action]) -> Refusals:
        try:
            await self.dynamo.transact_rows(
                table, rows, [self.cursor.move(self.place, self.reached), *writes]
            )
        except ConditionFailed as failed:
            if 0 in failed.items:
                self.cursor.note_found(failed.items[0])
                raise CursorMoved from None
            return _refusals(failed)
        self.cursor.note_moved(self.place, self.reached)
        return {}


@dataclass(frozen=True)
class GuardedCommit:
    """Sends the writes beside a guard. Raises `Superseded`."""

    dynamo: Dynamo
    guard: Action

    async def send(self, table: str, rows: int, writes: Sequence[Action]) -> Refusals:
        try:
            if writes:
                await self.dynamo.transact_rows(table, rows, [self.guard, *writes])
        except ConditionFailed as failed:
            if 0 in failed.items:
                raise Superseded("a later rebuild took over") from None
            return _refusals(failed)
        return {}


def _refusals(failed: ConditionFailed) -> Refusals:
    return {index - 1: item for index, item in failed.items.items()}
