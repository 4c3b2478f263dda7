"""What a consumer must get, and what it may."""

from collections import Counter
from functools import reduce
from operator import and_
from typing import NamedTuple

from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.oracle.functions import expected_changes
from tests.model_simulator.oracle.history import Write, table_after
from tests.model_simulator.specs import SERIAL
from tests.model_simulator.values import literal, same, visible


class _Owed(NamedTuple):
    """Calls that must come."""

    changes: set  # any of which will do
    from_backfill: bool | None  # None for either
    calls: int = 1


class Deliveries:
    """The changes that a consumer may get, and those that it is owed."""

    def __init__(self, commits):
        self._commits = commits  # of the store, since tailrace's own writes are changes too
        self._read_to = 0
        self._log_changes = {}  # those that it may get from the log, each with the writes that give it
        self._backfill_changes = {}  # and from a backfill, until the next check
        self._owed = []
        self._idempotency_keys = {}

    def begin(self, models, consumer, began_at):
        """Expects a first backfill, which began when there were `began_at` commits."""
        self._read_to = began_at
        self.backfill(models, consumer, began_at)
        required = consumer.backfill and not models.derived_read(consumer)
        self.follow(models, consumer, from_backfill=None, required=required)

    def backfill(self, models, consumer, began_at):
        """Expects the items that a backfill can have scanned."""
        if not consumer.backfill:
            return
        standing = table_after(_to_items(self._commits[:began_at]))
        scannable = {place: [item] for place, item in standing.items()}
        for write in _to_items(self._commits[began_at:]):
            scannable.setdefault(write.place, [None]).append(write.new)
        for place, items in scannable.items():
            writes = [Write(place, None, item) for item in items]
            expected = [_expect(models, consumer, write, self._backfill_changes) for write in writes]
            if all(expected) and len({item[SERIAL] for item in items}) == 1:
                self._owed.append(_Owed(set().union(*expected), True))
                self._owe(reduce(and_, expected), from_backfill=True)

    def follow(self, models, consumer, from_backfill=False, required=True):
        """Expects the writes since the last look."""
        for write in _to_items(self._commits[self._read_to :]):
            owed = _expect(models, consumer, write, self._log_changes)
            if required:
                self._owe(owed, from_backfill)
        self._read_to = len(self._commits)

    def _owe(self, counts, from_backfill):
        self._owed += [_Owed({change}, from_backfill, calls) for change, calls in counts.items()]

    def skip(self):
        """Passes over the writes since the last look, which are lost in a gap."""
        self._read_to = len(self._commits)

    def check(self, name, delivered):
        """Checks what the consumer has got since the last check."""
        for delivery in delivered:
            change = delivery.change
            writes = (self._backfill_changes if delivery.backfill else self._log_changes).get(change)
            if not writes:
                origin = "a backfill" if delivery.backfill else "the log"
                raise Failure(Kind.WRONG_DELIVERY, name, f"it got {change} from {origin}")
            if delivery.raw and not any(_are_raw_images(delivery, write) for write in writes):
                raise Failure(
                    Kind.WRONG_DELIVERY, name, f"{change} has the images {literal(list(delivery.raw))}"
                )
            if not delivery.backfill:
                used = self._idempotency_keys.setdefault(change, set())
                used.add(delivery.idempotency_key)
                if len(used) > len(writes):
                    raise Failure(Kind.WRONG_DELIVERY, name, f"it got {change} under two idempotency keys")
        for changes, from_backfill, calls in self._owed:
            fitting = [
                got for got in delivered if got.change in changes and from_backfill in (None, got.backfill)
            ]
            if len({got.idempotency_key for got in fitting}) < calls:
                raise Failure(Kind.WRONG_DELIVERY, name, f"it lacks one of {calls} calls with {min(changes)}")
        self._owed.clear()
        self._backfill_changes.clear()


def _to_items(commits):
    """Returns the writes to the application's items."""
    return [write for write in commits if SERIAL in (write.old or write.new)]


def _expect(models, consumer, write, allowed):
    """Allows the changes that a write may give, and returns those that it must, with their numbers."""
    changes = expected_changes(models, consumer, write)
    for change, _ in changes:
        allowed.setdefault(change, []).append(write)
    return Counter(change for change, must in changes if must)


def _are_raw_images(delivery, write):
    """Whether each raw image is the whole item. Where that is someone else's, it may be left out."""
    _, *marks = delivery.change
    return all(
        same(raw, item and visible(item)) or (raw is None and mark is None)
        for raw, item, mark in zip(delivery.raw, (write.old, write.new), marks, strict=True)
    )
