"""A store whose overlapping transactions cancel each other, and the faults that go with it."""

import asyncio
import json
import math
import re
from weakref import WeakKeyDictionary

from tailrace.dynamo.sizing import TransactionSize
from tailrace.dynamo.transport import Reply
from tailrace.testing.memory import MemoryDynamo
from tests.simulator.faults import Faults
from tests.simulator.link import error_body

_TRANSACTIONS = ("TransactWriteItems", "TransactGetItems")
_SINGLE_WRITES = ("PutItem", "UpdateItem", "DeleteItem")
_GETS = ("GetItem", "BatchGetItem")
_PARENT = re.compile(rb'"S":"((?:USER|ZONE|POST|NODE)#\w+)"')
_CLOCK_STEP = 1e-6  # more than a float loses in a time since the epoch
_STEPS_ITEMS = ("ENTRY#", "TOMBSTONE#", "CURSOR#", "TIMELINE#", "SHELF#", "PEERS#")


class ContendedStore(MemoryDynamo):
    """A transaction holds each of its items for a while, even one that it only checks.

    Meanwhile any other write of that item, or transactional read, is refused. One that is cancelled holds
    the rest of its items too, so two can cancel each other.
    """

    def __init__(self, clock, *, shards, seed, hold_seconds):
        super().__init__(clock, shards=shards, seed=seed)
        self.conflicts = 0
        self.is_listing_entries = False  # the call in hand is
        # Of the parent's key that a worker has just read, or None for entries: how long the answer takes.
        self.on_look = lambda key: 0
        self._hold_seconds = hold_seconds
        self._held_until = {}  # by item
        self._answer_at = WeakKeyDictionary()  # by the task that waits

    def handle(self, operation, body, began=math.inf):
        self.is_listing_entries = operation == "Query" and b'"ENTRY#' in body
        if operation in _TRANSACTIONS or operation in _SINGLE_WRITES:
            return self._contend(operation, body, began)
        reply = super().handle(operation, body, began)
        if self.is_listing_entries:
            self._answer_no_sooner(self.clock() + self.on_look(None))
        elif operation in _GETS and (parent := _PARENT.search(body)):
            self._answer_no_sooner(self.clock() + self.on_look(parent[1].decode()))
        return reply

    async def finish(self, operation):
        """Waits for the caller's own call alone."""
        if (seconds := self._answer_at.pop(asyncio.current_task(), 0) - self.clock()) > 0:
            await asyncio.sleep(seconds + _CLOCK_STEP)

    def _contend(self, operation, body, began):
        now = self.clock()
        items = _items_in(json.loads(body))
        held = [self._held_until.get(item, 0) > now for item in items]
        self.committing_until = now + self._hold_seconds
        if operation == "TransactWriteItems":
            free = [item for item, is_held in zip(items, held, strict=True) if not is_held]
            self._held_until |= dict.fromkeys(free, self.committing_until)
        reply = self._conflict(operation, held) if any(held) else super().handle(operation, body, began)
        if operation == "TransactWriteItems":
            self._answer_no_sooner(self.committing_until)
        return reply

    def _commit_time(self, change, old):
        shows_at = super()._commit_time(change, old)
        item = _item_at(change.table.name, change.key)
        self._held_until[item] = max(self._held_until[item], shows_at)
        return shows_at

    def _answer_no_sooner(self, time):
        if task := asyncio.current_task():  # a late write has none
            self._answer_at[task] = time

    def _conflict(self, operation, held):
        self.conflicts += 1
        body = error_body("TransactionConflictException")
        if operation in _TRANSACTIONS:
            reasons = [{"Code": "TransactionConflict" if is_held else "None"} for is_held in held]
            body = error_body("TransactionCanceledException", CancellationReasons=reasons)
        return Reply(400, body, float(math.floor(self.clock())))


def _items_in(request):
    actions = [body for action in request.get("TransactItems", ()) for body in action.values()] or [request]
    return [_item_at(action["TableName"], action.get("Key") or action["Item"]) for action in actions]


def _item_at(table, key):
    return table, key["PK"]["S"], key["SK"]["S"]


class FanOutFaults(Faults):
    """An entry, a tombstone, a cursor or a pair may also show later than the rest of its transaction."""

    def __init__(self, rng, store):
        super().__init__(rng, store)
        self.account.has_little_capacity &= rng.random() < 0.3  # such a run is several times as long
        self.late_items = _STEPS_ITEMS  # the starts of their keys
        self.late_step_rate = rng.choice([0, 0.1, 0.4])
        self._longest_page = rng.choice([1, 2, 2, 100])

    def _commit_delay(self, table, key):
        if not key["PK"]["S"].startswith(self.late_items):
            return super()._commit_delay(table, key)
        if self.calm or self.rng.random() >= self.late_step_rate:
            return 0
        self.counts["item of a step committed late"] += 1
        return self.rng.uniform(0, 0.6)

    def _page_size(self, operation, most):
        if self.store.is_listing_entries:
            return self._longest_page
        return super()._page_size(operation, most)


class SmallTransactions(TransactionSize):
    """It never grows past a few rows, so a fan-out over a few entries takes several transactions."""

    def __init__(self, most):
        self._most = most
        super().__init__()

    @property
    def rows(self):
        return min(self._rows, self._most)

    @rows.setter
    def rows(self, rows):
        self._rows = rows
