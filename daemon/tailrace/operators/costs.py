"""The model of traffic behind each operator's cost, in DynamoDB's read and write units."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from tailrace.budget import MemoryBudget
from tailrace.dynamo.actions import TRANSACTION_ACTIONS
from tailrace.operators.samples import ELEMENTS, SampleValues
from tailrace.plan.entities import EntityPlan
from tailrace.plan.members import Feed
from tailrace.plan.projections import ViewPlan
from tailrace.settings import Settings
from tailrace.state.checkpoint_pace import RECORDS_WORTH_A_CHECKPOINT, is_unhurried, seconds_between_turns

MIX = {"created": 0.8, "updated": 0.1, "removed": 0.1}
ITEM_BYTES = 1000
TRANSACTION_FACTOR = 2  # a transactional write costs twice a plain one
WRITES_IN_A_TRANSACTION = TRANSACTION_ACTIONS - 1  # beside a cursor or a guard

_ONLY_CREATES = {"created": 1.0, "updated": 0.0, "removed": 0.0}
_PAGE_RECORDS = 800  # of 1 KB items, in a page of 1 MB
_CHECKPOINT_UNITS = 1
# What a batch reckons for an ordered write: a base, and its item as JSON inside an action.
_WRITE_BASE_WEIGHT = 600
_JSON_FACTOR = 1.3


@dataclass(frozen=True)
class Traffic:
    """Changes to one entity. An update changes every field but the keys; a delete hits a top's entry."""

    per_second: float = math.inf  # infinite for a backlog
    events: int = 20_000
    rows: int = 1000
    skew: float | None = 1.1  # Zipf's exponent, or None if no two events share a row
    shards: int = 1
    new_rows: bool = False  # every event creates an item, and is the first to its row
    text_bytes: Mapping[str, int] = field(default_factory=dict)

    @property
    def mix(self) -> Mapping[str, float]:
        """The share of each kind of event."""
        return _ONLY_CREATES if self.new_rows else MIX


BACKLOG = Traffic()
LIVE = Traffic(per_second=200)
UNSHARED = Traffic(skew=None)
HOT_ROW = Traffic(per_second=50, rows=1, shards=64)
FIRST_WRITES = Traffic(skew=None, new_rows=True)

USUAL_CASES = {f"on a backlog of {BACKLOG.events:,}": BACKLOG, f"at {LIVE.per_second:g}/s": LIVE}


class Units(NamedTuple):
    """Read and write capacity units."""

    read: float
    write: float


class OrderedWrites(NamedTuple):
    """One kind of item that is written behind the lane's cursor."""

    share: float  # of events that cause one
    size: int
    indexes: int = 0  # that it is written to as well

    @property
    def weight(self) -> float:
        return self.share * (_WRITE_BASE_WEIGHT + _JSON_FACTOR * self.size)


def write_units(size: float) -> int:
    return max(1, math.ceil(size / 1024))


def read_units(size: float) -> int:
    return max(1, math.ceil(size / 4096))


def busiest_source(view: ViewPlan) -> EntityPlan:
    """The entity whose changes a prediction is for: one that has many items to a row, if there is one."""
    return min(view.feeds, key=lambda feed: feed.one_to_one).entity


def fan_out(feeds: Collection[Feed]) -> int:
    """How many rows one item reaches."""
    return sum(ELEMENTS if feed.each or feed.element else 1 for feed in feeds)


def share_that_changes(traffic: Traffic, feed: Feed, events: Collection[str], fields: set[str]) -> float:
    """The share of all events that change something which follows `events` and reads `fields`."""
    followed = set(events)
    if not feed.element and fields <= {*feed.entity.key.fields, *feed.binding.values()}:
        followed.discard("updated")
    return sum(share for event, share in traffic.mix.items() if event in followed)


def ordered_write_units(effects: float, kinds: Collection[OrderedWrites]) -> float:
    """The units for these writes and for the moves of the cursor."""
    writes = 0.0
    units = 0.0
    for kind in kinds:
        writes += effects * kind.share
        units += effects * kind.share * write_units(kind.size) * (TRANSACTION_FACTOR + kind.indexes)
    transactions = chance_of_any(writes) * math.ceil(writes / WRITES_IN_A_TRANSACTION)
    return units + TRANSACTION_FACTOR * transactions


@lru_cache(maxsize=8)
def popularity(rows: int, skew: float) -> list[float]:
    """Each row's share of the events, by Zipf's law."""
    weights = [rank**-skew for rank in range(1, rows + 1)]
    total = sum(weights)
    return [weight / total for weight in weights]


def chance_of_any(expected: float) -> float:
    """That a Poisson count with this mean is not 0."""
    return 1 - math.exp(-expected)


class LaneCosts(ABC):
    """What one operator's lanes spend under some traffic. A subclass says what a batch holds and costs."""

    def __init__(self, view: ViewPlan, settings: Settings, traffic: Traffic) -> None:
        self.view = view
        self.settings = settings
        self.traffic = traffic
        self.values = SampleValues(traffic.text_bytes)

    @property
    @abstractmethod
    def effective_share(self) -> float:
        """The share of events that have an effect."""

    @property
    @abstractmethod
    def weight(self) -> float:
        """The bytes that a batch reckons for each event."""

    @abstractmethod
    def batch(self, events: float) -> Units:
        """What applying a batch of so many events takes."""

    @property
    def most_events(self) -> float:
        """How many events fill a batch by `batch_records`."""
        return self.settings.batch_records / (self.effective_share or 1)

    def per_event(self, projections: int = 1) -> Units:
        """Checkpoints included, on one worker that runs so many projections."""
        if self.traffic.per_second < math.inf:
            return self._live()
        return self._on_a_backlog(projections)

    @property
    def live_batch_seconds(self) -> float:
        """How long a batch gathers while the lane keeps up."""
        settings = self.settings
        return max(1, math.ceil(settings.flush_seconds / settings.poll_seconds)) * settings.poll_seconds

    def _live(self) -> Units:
        settings = self.settings
        rate = self.traffic.per_second / self.traffic.shards
        events = rate * self.live_batch_seconds
        read, write = self.batch(events)
        between_checkpoints = rate * max(self.live_batch_seconds, settings.checkpoint_seconds)
        if is_unhurried(self.view):
            in_a_turn = rate * seconds_between_turns(settings, self.traffic.shards)
            between_checkpoints = max(between_checkpoints, min(in_a_turn, RECORDS_WORTH_A_CHECKPOINT))
        checkpoints = chance_of_any(between_checkpoints) / between_checkpoints
        return Units(read / events, write / events + checkpoints)

    def _on_a_backlog(self, projections: int) -> Units:
        settings = self.settings
        events = self.traffic.events / self.traffic.shards
        lanes = max(1, projections) * self.traffic.shards
        room = MemoryBudget.of(settings.buffer_megabytes, projections, lanes).batch_bytes(lanes)
        limit = min(room / max(1, self.weight), self.most_events)
        size = limit + _PAGE_RECORDS / 2  # a batch grows by whole pages
        full_batches, rest = divmod(events, size)
        full = self.batch(size)
        last = self.batch(rest)
        read = full_batches * full.read + last.read
        write = full_batches * (full.write + _CHECKPOINT_UNITS) + last.write + _CHECKPOINT_UNITS
        return Units(read / events, write / events)


def describe_units(view: ViewPlan, costs: Mapping[str, Units]) -> list[str]:
    """The lines of `check` for the units per event in each case."""
    source = busiest_source(view).name
    writes = ", ".join(f"{units.write:.2f} {case}" for case, units in costs.items())
    lines = [f"write units per {source} event: {writes}"]
    if any(units.read for units in costs.values()):
        reads = ", ".join(f"{units.read:.2f} {case}" for case, units in costs.items())
        lines.append(f"read units per {source} event: {reads}")
    if any(feed.element for feed in view.feeds):
        lines.append(f"assuming {ELEMENTS} elements in each item, each with a row of its own")
    return lines
