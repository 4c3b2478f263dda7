"""A model of folding a distinct count: a row with watermarks, and a count for each value.

A transaction holds one value here, so a record with two is split. A read of a count may give what it held
before the last transaction, as a read that is torn does.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from tests.protocol.search import Actor, Move


class Rule(Enum):
    ROW_IS_CONDITIONAL = auto()
    COUNT_IS_CONDITIONAL = auto()
    ROW_NOTES_PLACE_IN_RECORD = auto()
    GUARDED_BY_LANE = auto()
    NEGATIVE_COUNT_IS_CONFIRMED = auto()


@dataclass(frozen=True)
class Row:
    revision: int = 0
    shown: int = 0
    watermarks: tuple = (0, 0)  # how many records of each shard it holds
    partway: tuple = (0, 0)  # and how many values of the next


@dataclass(frozen=True)
class Store:
    logs: tuple  # by shard. A record is a tuple of (value, change in its items)
    row: Row = Row()
    counts: tuple = (0, 0)  # by value
    earlier_counts: tuple = (0, 0)
    retired: bool = False  # a rebuild has deleted the lane items
    loaded: bool = False
    false_alarm: bool = False

    def counts_after(self, watermarks, partway):
        counts = [0, 0]
        for log, whole, begun in zip(self.logs, watermarks, partway, strict=False):
            steps = [step for record in log[:whole] for step in record]
            for value, change in [*steps, *(log[whole][:begun] if begun else ())]:
                counts[value] += change
        return tuple(counts)

    @property
    def final_counts(self):
        return self.counts_after(map(len, self.logs), (0, 0))


def _with(values, place, value):
    return (*values[:place], value, *values[place + 1 :])


def _distinct(counts):
    return sum(count > 0 for count in counts)


def fault_in(store):
    if store.false_alarm:
        return "a lane took a stale count for damage"
    if store.retired and not store.loaded:
        return None
    row = store.row
    right = store.final_counts if store.loaded else store.counts_after(row.watermarks, row.partway)
    if store.counts != right or row.shown != _distinct(right):
        return f"the row shows {row.shown} with counts {store.counts}, and they should be {right}"
    return None


def is_drained(store):
    return store.loaded or store.row.watermarks[: len(store.logs)] == tuple(map(len, store.logs))


@dataclass(frozen=True)
class Lane(Actor):
    """Folds a shard from its start. Two on one shard are a replay, or a frozen worker and its successor."""

    shard: int = 0
    step: str = "read_row"
    row: Row | None = None
    count: int = 0

    def read_row(self, store, rules):
        is_done = store.row.watermarks[self.shard] == len(store.logs[self.shard]) or store.loaded
        yield Move("read the row", store, Lane(self.shard, "done" if is_done else "read_count", store.row))

    def read_count(self, store, rules):
        value, _ = self._next_value(store)
        for count in {store.counts[value], store.earlier_counts[value]}:
            yield Move(f"read {count} for value {value}", store, replace(self, step="write", count=count))

    def write(self, store, rules):
        value, change = self._next_value(store)
        again = Lane(self.shard)
        row_stands = store.row.revision == self.row.revision
        count_stands = store.counts[value] == self.count
        count = self.count + change
        if count < 0:
            alarm = (row_stands and count_stands) or Rule.NEGATIVE_COUNT_IS_CONFIRMED not in rules
            yield Move(
                "meet a negative count", replace(store, false_alarm=alarm and not store.retired), again
            )
        elif store.retired and Rule.GUARDED_BY_LANE in rules:
            yield Move("be fenced", store, Lane(self.shard, "done"))
        elif (not row_stands and Rule.ROW_IS_CONDITIONAL in rules) or (
            not count_stands and Rule.COUNT_IS_CONDITIONAL in rules
        ):
            yield Move("conflict", store, again)
        else:
            row = self._advanced(store, rules)
            row = replace(row, revision=row.revision + 1, shown=row.shown + (count > 0) - (self.count > 0))
            counts = _with(store.counts, value, count)
            yield Move("write", replace(store, row=row, counts=counts, earlier_counts=store.counts), again)

    def _record(self, store):
        return store.logs[self.shard][self.row.watermarks[self.shard]]

    def _next_value(self, store):
        return self._record(store)[self.row.partway[self.shard]]

    def _advanced(self, store, rules):
        row = self.row
        done = row.partway[self.shard] + 1
        if done == len(self._record(store)):
            watermarks = _with(row.watermarks, self.shard, row.watermarks[self.shard] + 1)
            return replace(row, watermarks=watermarks, partway=_with(row.partway, self.shard, 0))
        if Rule.ROW_NOTES_PLACE_IN_RECORD in rules:
            return replace(row, partway=_with(row.partway, self.shard, done))
        return row


@dataclass(frozen=True)
class Rebuild(Actor):
    """Loads a cut from the end of the logs: the counts first, and then the row from them."""

    step: str = "retire_lanes"

    def retire_lanes(self, store, rules):
        yield Move("retire the lanes", replace(store, retired=True), Rebuild("load_counts"))

    def load_counts(self, store, rules):
        yield Move("load the counts", replace(store, counts=store.final_counts), Rebuild("load_row"))

    def load_row(self, store, rules):
        row = Row(store.row.revision + 1, _distinct(store.counts))
        yield Move("load the row", replace(store, row=row, loaded=True), Rebuild("done"))
