"""What aggregates cost: one write for each row that a batch touches, the top index, refills and shadows."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

from tailrace.budget import MemoryBudget
from tailrace.operators.aggregate.held_effects import ENTRY_WEIGHT, VALUE_WEIGHT
from tailrace.operators.aggregate.hot_rows import BURST, HOT_PER_SECOND, TICK_SECONDS, WRITE_SECONDS
from tailrace.operators.aggregate.row_cache import LARGEST_CACHED_BYTES, cached_weight
from tailrace.operators.aggregate.samples import AggregateSamples
from tailrace.operators.aggregate.top_index import SPARE_ENTRIES
from tailrace.operators.aggregate.write_cost import change_units, hot_write_units
from tailrace.operators.costs import (
    FIRST_WRITES,
    HOT_ROW,
    ITEM_BYTES,
    LIVE,
    MIX,
    TRANSACTION_FACTOR,
    UNSHARED,
    USUAL_CASES,
    WRITES_IN_A_TRANSACTION,
    LaneCosts,
    OrderedWrites,
    Units,
    busiest_source,
    chance_of_any,
    describe_units,
    fan_out,
    ordered_write_units,
    popularity,
    read_units,
    share_that_changes,
    write_units,
)
from tailrace.operators.samples import TEXT_BYTES
from tailrace.operators.view_rows import EFFECT_WEIGHT, ROWS_AT_ONCE
from tailrace.plan.members import Aggregate, Sum, Top
from tailrace.plan.projections import ViewPlan
from tailrace.settings import Settings
from tailrace.state.checkpoint_pace import is_unhurried

_CASES = USUAL_CASES | {"if none share a row": UNSHARED, "for a new row": FIRST_WRITES}
_AGE_ERROR = 0.7  # seconds that a hold loses, since records' times and ticks are both rounded down
_MOST_DELETES = 11  # on one row in one batch; more are too rare to count


class _Rows(NamedTuple):
    """How many rows one batch is expected to meet."""

    touched: float
    uncached: float
    refilled: float


class _Pace(NamedTuple):
    """What decides how often a hot row is written."""

    batches: float  # a second, of all lanes
    seconds: float  # between its writes
    duration: float  # of the traffic, in seconds

    def share_held(self, chance: float) -> float:
        """The part of the time for which a row is hot, if a batch has this chance of wanting it."""
        excess = chance * self.batches - HOT_PER_SECOND
        return max(0, 1 - BURST / excess / self.duration) if excess > 0 else 0

    def batches_to_a_write(self, effects: float) -> float:
        """How many pass between the writes of a hot row, if each batch has so many effects on it."""
        per_second = effects * self.batches
        # If nothing has come by the time that it is due, it is written with the next event.
        return self.batches * (self.seconds + math.exp(-per_second * self.seconds) / per_second)


class AggregateCosts(LaneCosts):
    """The cost of a view's stream aggregates."""

    @property
    def effective_share(self) -> float:
        return max(map(self._share, self._aggregates), default=0)

    @property
    def weight(self) -> float:
        weight = sum(writes.weight for writes in self._index_writes)
        for top in self._tops:
            values = self._samples.entry(top).values.values()
            text_bytes = sum(len(value) for value in values if isinstance(value, str | bytes))
            weight += (self._share(top) - self.traffic.mix["removed"]) * (ENTRY_WEIGHT + text_bytes)
        weight += VALUE_WEIGHT * self._value_steps
        return self._fan_out * (weight + EFFECT_WEIGHT * self.effective_share)

    @property
    def most_events(self) -> float:
        has_few_rows = self.traffic.skew is not None and self.traffic.rows < self.settings.batch_records
        writes_only_rows = not self._index_writes and not self._value_steps
        return math.inf if has_few_rows and writes_only_rows else super().most_events

    def batch(self, events: float) -> Units:
        effects = events * self._fan_out
        if not effects:
            return Units(0, 0)
        size = self._samples.folded
        rows = self._rows_met(effects)
        write = ordered_write_units(effects, self._index_writes)
        write += rows.touched * change_units(self.view, size, self._samples.shown)
        # Each value's count is read, and written in a transaction with its row. No two are taken to be alike.
        counts = effects * self._value_steps
        if counts:
            guards = min(1, rows.touched) * math.ceil((counts + rows.touched) / WRITES_IN_A_TRANSACTION)
            write += TRANSACTION_FACTOR * (counts + guards)
        if self.traffic.new_rows:
            # A row is read, found absent, and created in a transaction under a guard.
            chunks = math.ceil(rows.touched / ROWS_AT_ONCE)
            guards = chunks * math.ceil(min(rows.touched, ROWS_AT_ONCE) / WRITES_IN_A_TRANSACTION)
            marks = rows.touched if self.view.expiry else 0  # each is read, and written with its row
            write += TRANSACTION_FACTOR * (guards + marks)
            if not counts:
                write += (TRANSACTION_FACTOR - 1) * rows.touched * write_units(size)
            return Units(rows.touched + counts + marks, write)
        refill = sum(map(self._refill_units, self._tops))
        return Units(rows.uncached * read_units(size) + rows.refilled * refill + counts, write)

    def _rows_met(self, effects: float) -> _Rows:
        traffic = self.traffic
        effective = self.effective_share
        if traffic.skew is None:
            return _Rows(effects * effective, effects * effective, effects * MIX["removed"])
        cached = 0
        if self._samples.folded <= LARGEST_CACHED_BYTES:
            budget = MemoryBudget.of(self.settings.buffer_megabytes)
            fitting = budget.caches // cached_weight(self._samples.folded)
            cached = min(self.settings.cached_rows, fitting)
        cached = min(cached, traffic.rows)
        return _popular_rows_met(effects, effective, traffic.rows, traffic.skew, cached, self._pace)

    @property
    def _pace(self) -> _Pace | None:
        """None where no row is held."""
        longest = _longest_hold(self.settings)
        if self.traffic.per_second == math.inf or longest <= 0 or not is_unhurried(self.view):
            return None
        traffic = self.traffic
        ticks = hot_write_units(self.view, self._samples.folded, self._samples.shown)
        batches = traffic.shards / self.live_batch_seconds
        return _Pace(batches, min(ticks * TICK_SECONDS, longest), traffic.events / traffic.per_second)

    @cached_property
    def _samples(self) -> AggregateSamples:
        traffic = self.traffic
        return AggregateSamples(self.view, traffic.shards, self.values, full_lists=not traffic.new_rows)

    @cached_property
    def _aggregates(self) -> list[Aggregate]:
        source = busiest_source(self.view)
        return [aggregate for aggregate in self.view.stream_aggregates if aggregate.feed.entity is source]

    @property
    def _tops(self) -> list[Top]:
        return [top for top in self._aggregates if isinstance(top, Top)]

    @property
    def _fan_out(self) -> int:
        return fan_out({aggregate.feed for aggregate in self._aggregates})

    @property
    def _index_writes(self) -> list[OrderedWrites]:
        indexed = [top for top in self._tops if top.refill_from == "index"]
        return [OrderedWrites(self._share(top), self._samples.index_item(top)) for top in indexed]

    @property
    def _value_steps(self) -> float:
        """How many value counts one change touches in one row. An update leaves one value for another."""
        mix = self.traffic.mix
        shares = [self._share(one) for one in self._aggregates if one.attribute in self.view.distincts]
        return sum(share + max(0, share - mix["created"] - mix["removed"]) for share in shares)

    def _share(self, aggregate: Aggregate) -> float:
        if isinstance(aggregate, Sum):
            fields = [aggregate.field]
        else:
            fields = [aggregate.by, *(column.field for column in aggregate.columns)]
        read = {name for name in fields if name}
        return share_that_changes(self.traffic, aggregate.feed, aggregate.follows.events, read)

    def _refill_units(self, top: Top) -> int:
        entries = (top.size or 1) + SPARE_ENTRIES
        if top.refill_from == "partition":
            return read_units(entries * ITEM_BYTES) + 1  # and a look at the index, which is mostly empty
        if top.refill_from == "index":
            return read_units(entries * self._samples.index_item(top))
        return 0


def _longest_hold(settings: Settings) -> float:
    """Returns the seconds for which a hot row can be held. At 0 or less, it is as stale as any other."""
    return settings.hot_row_seconds - WRITE_SECONDS - _AGE_ERROR - settings.flush_seconds


@lru_cache(maxsize=256)  # it takes a pass over the rows, and is the same for most views
def _popular_rows_met(
    effects: float, effective: float, rows: int, skew: float, cached: int, pace: _Pace | None
) -> _Rows:
    writes = []
    refills = 0.0
    for share in popularity(rows, skew):
        expected = effects * share
        chance = chance_of_any(expected * effective)
        shrinks = _chance_of_shrinking(expected)
        if pace and (held := pace.share_held(chance)):
            batches = pace.batches_to_a_write(expected * effective)
            if batches * chance > 1:
                chance += held * (1 / batches - chance)
                shrinks += held * (_chance_of_shrinking(expected * batches) / batches - shrinks)
        writes.append(chance)
        refills += shrinks
    return _Rows(sum(writes), sum(writes[cached:]), refills)


def _chance_of_shrinking(events: float) -> float:
    """That a row which expects so many events in a batch meets more deletes than creates."""
    deletes = events * MIX["removed"]
    creates = events * MIX["created"]
    # Both counts are Poisson: each step gives the chance of exactly `count` from that of one fewer.
    of_deletes = math.exp(-deletes)
    of_creates = math.exp(-creates)
    of_fewer_creates = 0.0
    chance = 0.0
    for count in range(1, _MOST_DELETES + 1):
        of_fewer_creates += of_creates
        of_deletes *= deletes / count
        of_creates *= creates / count
        chance += of_deletes * of_fewer_creates
    return chance


def describe_cost(view: ViewPlan, settings: Settings, projections: int) -> list[str]:
    costs = {
        case: AggregateCosts(view, settings, traffic).per_event(projections)
        for case, traffic in _CASES.items()
    }
    samples = AggregateSamples(view)
    size = max(samples.shown, samples.folded)
    assumption = (
        f"assuming {TEXT_BYTES}-byte texts, so a row of about {size:,} bytes, "
        f"{LIVE.rows:,} rows of Zipf popularity, one shard"
    )
    return [*describe_units(view, costs), assumption, *_describe_hot_row(view, settings)]


def _describe_hot_row(view: ViewPlan, settings: Settings) -> list[str]:
    if not is_unhurried(view):
        return []
    units = AggregateCosts(view, settings, HOT_ROW).per_event().write
    traffic = f"{HOT_ROW.per_second:g}/s through {HOT_ROW.shards} shards"
    line = f"a hot row, at {traffic}: {units:.2f} write units per event"
    if _longest_hold(settings) > 0:
        line += f", and up to {settings.hot_row_seconds:g} s stale"
    return [line]
