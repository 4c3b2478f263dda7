"""Folding one lane's effects into aggregate rows or their shadows, with those that other lanes hold."""

from dataclasses import replace
from typing import NamedTuple

from tailrace.dynamo.actions import Action
from tailrace.errors import Damaged, SetupError, Superseded
from tailrace.operators.aggregate.folding import Effect, Writer, fold
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.shadows import KnownFloor, learn_floor
from tailrace.operators.aggregate.shares import ValueId
from tailrace.operators.aggregate.store import Joint
from tailrace.operators.aggregate.value_folds import Piece, next_piece, together
from tailrace.plan.measures import COUNT
from tailrace.plan.members import Sum, Top
from tailrace.plan.values import Key, Values
from tailrace.rows import obstacles
from tailrace.rows.stamps import another_deployment
from tailrace.state.lane_context import LaneContext


class _Run(NamedTuple):
    """One lane's effects on one row."""

    writer: Writer
    effects: list[Effect]


class LaneFolds:
    """The folds of one batch. `effects` and `fields` are by row."""

    def __init__(
        self,
        rows: AggregateRows,
        lane: LaneContext,
        effects: dict[Key, list[Effect]],
        fields: dict[Key, Values],
    ) -> None:
        state = rows.state
        self._rows = rows
        self._lane = lane
        self._shard = lane.item.shard
        self._effects = effects
        self._fields = fields
        self._aggregates = rows.view.stream_aggregates
        self._counts = [
            total.attribute for total in self._aggregates if isinstance(total, Sum) and total.measure is COUNT
        ]
        self._writer = Writer(
            rows.context.table.epoch, state.generation, self._shard, lane.floor, state.carried
        )

    async def prepare(self) -> None:
        """Learns the revision floor, where the rows need that and the lane has yet to."""
        if self._needs_floor and self._shard not in self._rows.known_floors:
            await self._learn_floor()

    @property
    def _needs_floor(self) -> bool:
        return self._rows.layout.shadowed or self._rows.view.expiry is not None

    async def apply(self, keys: list[Key]) -> dict[Key, RowState]:
        """Folds these rows, and returns each as it then stood."""
        if not self._rows.view.distincts:
            return await self._apply(keys)
        # These rows go many to a transaction, which would conflict with another lane's for any one of them.
        async with self._rows.transaction_turns.at_all(keys):
            return await self._apply(keys)

    async def _apply(self, keys: list[Key]) -> dict[Key, RowState]:
        lane_item = self._lane.item
        if not self._needs_floor:
            return await self._fold_all(keys, lane_item.guard)
        known = self._rows.known_floors.get(self._shard) or await self._learn_floor()
        while True:
            try:
                return await self._fold_all(keys, lane_item.guard_knowing(known.revision))
            except Superseded:
                # The guard also fails when a sweep has raised the revision floor.
                latest = await self._learn_floor()
                if latest.revision == known.revision:
                    raise
                known = latest

    async def _fold_all(self, keys: list[Key], guard: Action) -> dict[Key, RowState]:
        store = self._rows.store
        return await store.change(await store.recall(keys), self._fields, self._fold, guard)

    async def _fold(self, key: Key, row: RowState) -> RowState | Joint | None:
        rows = self._rows
        if row.foreign:
            if rows.view.retaining:
                raise SetupError(obstacles.FOREIGN_ITEM)  # a rebuild could not make up for the effects
            return None
        self._require_ours(row)
        effects = self._effects[key]
        revision_floor = 0
        if rows.layout.shadowed:
            known = rows.known_floors.get(self._shard)
            if known is None or row.birth > known.revision:
                known = await self._learn_floor()
            effects = _beyond_checkpoint(effects, known)
            revision_floor = known.revision
        start = row if row.revision else rows.new_row(revision_floor)
        runs = [_Run(self._writer, effects), *self._held_by_others(key, row)]
        if not rows.view.distincts:
            return await self._folded(key, start, [(writer, Piece(its, [])) for writer, its in runs])
        pieces = self._next_pieces(runs, start)
        folded = await self._folded(key, start, pieces)
        if folded is None:
            return None
        return await rows.value_folds.joined(key, row, folded, together([piece for _, piece in pieces]))

    def _held_by_others(self, key: Key, row: RowState) -> list[_Run]:
        """Returns what other lanes hold for the row, as far as that needs no guard or read of their own."""
        rows = self._rows
        if not row.revision:
            return []  # each lane creates a row only under its own guard
        floor = max(row.floor, self._writer.floor)
        runs = []
        for shard, held in rows.hot_rows.held_for(key).items():
            if shard < floor or shard == self._shard:
                continue
            effects = held.effects
            if rows.layout.shadowed:
                known = rows.known_floors.get(shard)
                if known is None or row.birth > known.revision:
                    continue
                effects = _beyond_checkpoint(effects, known)
            runs.append(_Run(self._writer._replace(shard=shard), effects))
        return runs

    def _next_pieces(self, runs: list[_Run], row: RowState) -> list[tuple[Writer, Piece]]:
        """Returns as much of the runs as one transaction holds the value counts of."""
        room = self._rows.value_folds.room
        pieces: list[tuple[Writer, Piece]] = []
        values: set[ValueId] = set()
        for writer, effects in runs:
            piece = next_piece(effects, row, writer.shard, max(1, room - len(values)))
            values.update(step.value for step in piece.values)
            if pieces and (len(values) > room or piece.partway):
                last_writer, last = pieces.pop()
                return [*pieces, (last_writer, last._replace(is_last=False))]
            pieces.append((writer, piece))
            if not piece.is_last:
                break
        return pieces

    async def _folded(self, key: Key, row: RowState, pieces: list[tuple[Writer, Piece]]) -> RowState | None:
        """Returns the row with each piece folded in, as one revision, or None if it has them all."""
        folded_row = row
        to_refill: dict[Top, None] = {}
        for writer, piece in pieces:
            folded = fold(self._aggregates, folded_row, writer, piece.effects, piece.partway)
            if folded is not None:
                folded_row = folded.row
                to_refill |= dict.fromkeys(folded.to_refill)
        if folded_row is row:
            return None
        if folded_row.revision > row.revision + 1:
            folded_row = replace(folded_row, revision=row.revision + 1)  # or it would look contended
        if any(folded_row.sums[name] < 0 for name in self._counts):
            raise Damaged("a count would fall below zero, so something else has changed a derived row")
        if to_refill:
            return await self._rows.refiller.refilled(key, self._fields[key], folded_row, list(to_refill))
        return folded_row

    async def _learn_floor(self) -> KnownFloor:
        floors = self._rows.known_floors
        finished_shards = [shard for shard in floors if shard < self._lane.floor]
        for shard in finished_shards:
            del floors[shard]
        known = await learn_floor(self._lane.item)
        floors[self._shard] = known
        return known

    def _require_ours(self, row: RowState) -> None:
        """Raises unless the row is new, or this deployment wrote it in this generation."""
        writer = self._writer
        if not row.epoch:
            return
        if row.epoch != writer.epoch:
            raise another_deployment(self._rows.state.name)
        if row.generation > writer.generation or writer.shard < row.floor:
            raise Superseded("the row has moved on from this lane")
        if row.generation < writer.generation or not row.revision:
            raise Damaged("something else has put an old copy over a derived row")


def _beyond_checkpoint(effects: list[Effect], known: KnownFloor) -> list[Effect]:
    """Drops those that a shadow's watermarks would have stopped, had a sweep not taken it."""
    return [effect for effect in effects if effect.sequence > known.checkpoint]
