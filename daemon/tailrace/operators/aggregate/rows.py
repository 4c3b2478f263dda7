"""One generation of a view's aggregate rows, and what depends on where readers find them."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from enum import Enum, auto
from itertools import islice
from typing import Protocol

from tailrace.operators.aggregate.derive import AggregateDeriver
from tailrace.operators.aggregate.hot_rows import HotRows
from tailrace.operators.aggregate.layout import layout_of
from tailrace.operators.aggregate.locate import AggregateLocator
from tailrace.operators.aggregate.refill import Refiller
from tailrace.operators.aggregate.row_cache import RowTurns
from tailrace.operators.aggregate.row_state import (
    NOTHING_RETAINED,
    RowState,
    is_out_of_range,
    retaining_nothing,
)
from tailrace.operators.aggregate.shadows import KnownFloor
from tailrace.operators.aggregate.store import FoldStore
from tailrace.operators.aggregate.top_index import TopIndex
from tailrace.operators.aggregate.value_folds import ValueFolds
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import ROWS_AT_ONCE
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import Top
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Values
from tailrace.rows import obstacles
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import RecordFailure
from tailrace.state.lane_context import LaneContext

NEVER_PUBLISHED = -1

_ROW_WEIGHT = 2000
_CALL_WEIGHT = 12_000  # of a write in flight, with its task
_IN_HAND_FACTOR = 5


class Shown(Enum):
    """What readers see of a row."""

    WHOLE = auto()
    SUMS = auto()  # DynamoDB refuses the rest
    NOTHING = auto()  # it refuses even those
    FOREIGN = auto()  # someone else's item stands in its place
    OVERTAKEN = auto()  # the shadow has moved on, and whoever moved it publishes it


class RowWatcher(Protocol):
    """Finds in one batch's records what others did to the view's rows, and puts it right."""

    def see(self, record: LogRecord, is_source: bool) -> int:
        """Returns roughly the bytes that it keeps of the record."""

    async def before_folds(self) -> None: ...

    async def after_folds(self) -> None: ...


class AggregateRows(ABC):
    """What the parts of the aggregate operator share. A subclass says how the rows reach their readers."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self.view = view
        self.context = context
        self.state = context.state
        self.layout = layout_of(view, context.table, context.state.dropped)
        self.deriver = AggregateDeriver(self.layout)
        self.store = FoldStore(self.layout, context.settings, context.cache_space)
        self.top_index = TopIndex(self.layout, context)
        self.refiller = Refiller(self.layout, context, self.deriver)
        self.value_folds = ValueFolds(self.layout, self.store)
        self.hot_rows = HotRows(context.cache_space)
        self.transaction_turns = RowTurns()
        self.known_floors: dict[int, KnownFloor] = {}  # by shard

    def new_row(self, revision_floor: int = 0) -> RowState:
        """What a fold starts from where there is no row yet."""
        view = self.view
        # A generation of the first release goes on with one number for both parts.
        retained = retaining_nothing(view.retaining) if self.state.build else NOTHING_RETAINED
        item_count = 0 if view.needs_item_count else None
        return RowState(
            revision=revision_floor,
            birth=revision_floor,
            tops={top.attribute: [] for top in view.stream_aggregates if isinstance(top, Top)},
            item_count=item_count,
            retained=retained,
        )

    async def in_groups(
        self,
        keys: Collection[Key],
        lane: LaneContext,
        action: Callable[[list[Key]], Awaitable[None]],
        growth: int = 0,
    ) -> None:
        """Awaits `action` for each group of the rows, which is as large as the lane has memory for.

        `growth` is how many bytes a row may gain.
        """
        remaining = iter(keys)
        left = len(keys)
        while left:
            row_weight = weight_in_hand(self.store.largest_row + growth)
            calls_weight = _CALL_WEIGHT * min(left, self.context.settings.row_concurrency)
            wanted = calls_weight + row_weight * min(left, ROWS_AT_ONCE)
            async with lane.memory.reserve(wanted, least=_CALL_WEIGHT + row_weight) as claim:
                beside_all_calls = (claim.size - calls_weight) // row_weight
                with_a_call_each = claim.size // (_CALL_WEIGHT + row_weight)
                group = list(islice(remaining, max(beside_all_calls, with_a_call_each)))
                await action(group)
            left -= len(group)

    def goes_on_from(self, row: RowState) -> bool:
        """Returns whether an earlier generation's row has watermarks in the log that the new lanes read."""
        state = self.state
        ours = row.epoch == self.context.table.epoch
        return ours and state.last_build.continuous_from <= row.generation < state.generation

    def locator(self) -> AggregateLocator:
        return AggregateLocator(self.layout, self.context)

    def published_revision(self, key: Key, item: Item) -> int:
        """The revision on an item that can outlast the row's shadow, and that a load must rise above."""
        return NEVER_PUBLISHED

    @abstractmethod
    async def publish(
        self, rows: Mapping[Key, RowState], fields: Mapping[Key, Values], adopted: Collection[Key] = ()
    ) -> list[RecordFailure]:
        """Shows folded rows to readers, and returns a dead letter for each that they cannot see whole."""

    @abstractmethod
    def watcher(self, lane: LaneContext) -> RowWatcher: ...

    @abstractmethod
    async def unblock(self, letter: DeadLetterRecord, failed: LogRecord) -> None:
        """Tries again a row that could not be written at all. Raises `LetterStays` if it still cannot."""


def weight_in_hand(row_bytes: int) -> int:
    """Returns roughly the memory of a row that is being folded: as read, as decoded, and as it is sent."""
    return _ROW_WEIGHT + _IN_HAND_FACTOR * row_bytes


def failure_of(view: ViewPlan, key: Key, row: RowState, shown: Shown) -> RecordFailure | None:
    """The dead letter of a row that readers do not see whole."""
    if shown is Shown.FOREIGN:
        return obstacles.blocked(key, obstacles.FOREIGN_ITEM, row.revision)
    if shown is Shown.NOTHING:
        reason = obstacles.NO_ROOM
    elif shown is Shown.SUMS and row.retained.overflowed:
        reason = obstacles.OVERFLOWED
    elif shown is Shown.SUMS:
        reason = obstacles.WITHOUT_LISTS
    elif any(is_out_of_range(row.total(name)) for name in view.shown_sums):
        reason = obstacles.OUT_OF_RANGE
    else:
        return None
    return obstacles.incomplete(key, reason, row.revision)
