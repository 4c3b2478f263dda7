"""Folding one lane's effects into aggregate rows or their shadows."""

from tailrace.dynamo.actions import Action
from tailrace.errors import Damaged, SetupError, Superseded
from tailrace.operators.aggregate.folding import Effect, Writer, fold
from tailrace.operators.aggregate.row_state import Partway, RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.shadows import KnownFloor, learn_floor
from tailrace.operators.aggregate.store import Joint
from tailrace.operators.aggregate.value_folds import next_piece
from tailrace.plan.measures import COUNT
from tailrace.plan.members import Sum
from tailrace.plan.values import Key, Values
from tailrace.rows import obstacles
from tailrace.rows.stamps import another_deployment
from tailrace.state.lane_context import LaneContext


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

    async def apply(self, keys: list[Key]) -> dict[Key, RowState]:
        """Folds these rows, and returns each as it then stood."""
        if not self._rows.view.distincts:
            return await self._apply(keys)
        # These rows go many to a transaction, which would conflict with another lane's for any one of them.
        async with self._rows.transaction_turns.at_all(keys):
            return await self._apply(keys)

    async def _apply(self, keys: list[Key]) -> dict[Key, RowState]:
        lane_item = self._lane.item
        if not self._rows.layout.shadowed and not self._rows.view.expiry:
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
            # A shadow that was swept has lost the watermarks that would have stopped these.
            effects = [effect for effect in effects if effect.sequence > known.checkpoint]
            revision_floor = known.revision
        start = row if row.revision else rows.new_row(revision_floor)
        if not rows.view.distincts:
            return await self._folded(key, start, effects)
        piece = next_piece(effects, start, self._shard, rows.value_folds.room)
        folded = await self._folded(key, start, piece.effects, piece.partway)
        if folded is None:
            return None
        return await rows.value_folds.joined(key, row, folded, piece)

    async def _folded(
        self, key: Key, row: RowState, effects: list[Effect], partway: Partway | None = None
    ) -> RowState | None:
        rows = self._rows
        folded = fold(self._aggregates, row, self._writer, effects, partway)
        if folded is None:
            return None
        if any(folded.row.sums[name] < 0 for name in self._counts):
            raise Damaged("a count would fall below zero, so something else has changed a derived row")
        if folded.to_refill:
            return await rows.refiller.refilled(key, self._fields[key], folded.row, folded.to_refill)
        return folded.row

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
