"""A join's two fan-outs: spreading an item's half over the other side's, and sweeping its rows away."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.dynamo import actions
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Action
from tailrace.dynamo.errors import ServiceError
from tailrace.operators.entries.steps import FanOut, SendSingly, StepInHand
from tailrace.operators.entries.store import Entry
from tailrace.operators.entries.transactions import Commit, Refusals
from tailrace.operators.join.halves import Half
from tailrace.operators.join.pairs import JoinRows, Pair
from tailrace.operators.view_rows import fetch_items
from tailrace.plan.values import Item, Key
from tailrace.rows import obstacles
from tailrace.rows.stamps import another_deployment, epoch_of


class _Match(NamedTuple):
    """An item of the other side, and the pair that it makes."""

    other: Half
    pair: Pair


@dataclass(frozen=True, kw_only=True)
class Spread(FanOut):
    """Writes the row of each pair, on condition that the other item's entry is unchanged.

    Where that fails it gives way: the other item has changed since, so its lane will come to this pair.
    """

    rows: JoinRows
    own: Half
    is_update: bool  # the pairs may have rows already

    most_at_once = (TRANSACTION_ACTIONS - 1) // 2

    async def reach(self, hand: StepInHand, entries: Sequence[Entry], commit: Commit) -> bool:
        rows = self.rows
        others = [half for half in map(rows.opposite(self.own).of_entry, entries) if not half.is_leaving]
        pairs = await rows.pairs(self.own, others)
        await hand.lane.fence.file(
            [rows.letter(pair.name, pair.key, pair.fault) for pair in pairs if pair.fault]
        )
        # An update does even the pairs that it does not alter: their other lane may have given way to it.
        matches = [
            _Match(other, pair)
            for other, pair in zip(others, pairs, strict=True)
            if pair.has_key and (pair.row or self.is_update)
        ]
        while True:
            kept = set(await rows.layout.expiry.kept(match.pair.key for match in matches))
            matches = [match for match in matches if match.pair.key in kept]
            try:
                refusals = await self._send(hand, matches, commit)
            except ServiceError as error:
                if not error.refuses_item or not any(match.pair.row for match in matches):
                    raise
                if len(entries) > 1:
                    raise SendSingly from None
                ((other, pair),) = matches
                await hand.lane.fence.file([rows.letter(pair.name, pair.key, obstacles.refused(error))])
                matches = [_Match(other, pair._replace(row=None))]  # or its row would be stale
                continue
            if not refusals:
                return True
            matches = await self._remaining(hand, matches, refusals)

    async def _send(self, hand: StepInHand, matches: list[_Match], commit: Commit) -> Refusals:
        """Sends two actions for each match: the check of its entry, and then the write of its row."""
        standing = await self._standing([match.pair.key for match in matches if match.pair.row])
        writes = []
        for other, pair in matches:
            writes += [self.rows.unchanged(other), self._write(pair, pair.key in standing)]
        async with hand.store.turn_at(self.partition):
            return await commit.send(self.table.name, len(matches), writes)

    async def _standing(self, keys: list[Key]) -> set[Key]:
        """Returns which of an expiring view's rows exist. A late put must not bring one back after TTL."""
        rows = self.rows
        if not rows.view.expiry:
            return set()
        found = await fetch_items(rows.context, rows.view.table, keys)
        return {key for key, item in found.items() if epoch_of(item) == rows.context.table.epoch}

    def _write(self, pair: Pair, must_stand: bool) -> Action:
        layout = self.rows.layout
        if pair.row is None:
            return self.rows.deletion(pair)
        return actions.put(
            self.table.name, pair.row, layout.still_there if must_stand else layout.ours_or_absent
        )

    async def _remaining(self, hand: StepInHand, matches: list[_Match], refusals: Refusals) -> list[_Match]:
        """Returns the matches to send again. A row that another item is in the way of gets a letter."""
        remaining = []
        letters = []
        for place, (other, pair) in enumerate(matches):
            in_the_way = refusals.get(2 * place + 1)
            if 2 * place in refusals:
                continue
            if in_the_way is None:
                remaining.append(_Match(other, pair))
                continue
            _require_not_anothers(self.rows, in_the_way)
            if pair.row:
                letters.append(self.rows.letter(pair.name, pair.key, obstacles.FOREIGN_ITEM))
        await hand.lane.fence.file(letters)
        return remaining


@dataclass(frozen=True, kw_only=True)
class Sweep(FanOut):
    """Deletes the row of each pair, with leaving entries too: their own sweep may be yet to come to it."""

    rows: JoinRows
    own: Half

    most_at_once = TRANSACTION_ACTIONS - 1

    async def reach(self, hand: StepInHand, entries: Sequence[Entry], commit: Commit) -> bool:
        rows = self.rows
        others = list(map(rows.opposite(self.own).of_entry, entries))
        pairs = [pair for pair in rows.bare_pairs(self.own, others) if pair.has_key]
        kept = set(await rows.layout.expiry.kept(pair.key for pair in pairs))
        pairs = [pair for pair in pairs if pair.key in kept]
        while refusals := await commit.send(self.table.name, len(pairs), list(map(rows.deletion, pairs))):
            for in_the_way in refusals.values():
                _require_not_anothers(rows, in_the_way or {})
            pairs = [pair for place, pair in enumerate(pairs) if place not in refusals]
        return True


def _require_not_anothers(rows: JoinRows, item: Item) -> None:
    if epoch_of(item) not in (None, rows.context.table.epoch):
        raise another_deployment(rows.view.name)
