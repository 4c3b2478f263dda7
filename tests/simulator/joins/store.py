"""A store whose overlapping transactions cancel each other, and the faults that go with it."""

import asyncio
import json
import math
from weakref import WeakKeyDictionary

from tailrace.dynamo.sizing import TransactionSize
from tailrace.dynamo.transport import Reply
from tailrace.testing.memory import MemoryDynamo
from tests.simulator.faults import Faults
from tests.simulator.link import error_body

_TRANSACTIONS = ("TransactWriteItems", "TransactGetItems")
_SINGLE_WRITES = ("PutItem", "UpdateItem", "DeleteItem")
_STEPS_ITEMS = ("ENTRY#", "TOMBSTONE#", "CURSOR#")


class ContendedStore(MemoryDynamo):
    """A transaction holds its items, even those that it only checks, until it is answered.

    Meanwhile any other write of one, or transactional read, is refused. One that is cancelled holds the
    rest of its items for as long, so two can cancel each other.
    """

    def __init__(self, clock, *, shards, seed, hold_seconds):
        super().__init__(clock, shards=shards, seed=seed)
        self.conflicts = 0
        self.is_listing_entries = False  # the call in hand is
        self._hold_seconds = hold_seconds
        self._held_until = {}  # by item
        self._answer_at = WeakKeyDictionary()  # by the task that waits

    def handle(self, operation, body, began=math.inf):
        self.is_listing_entries = operation == "Query" and b'"ENTRY#' in body
        if operation not in _TRANSACTIONS and operation not in _SINGLE_WRITES:
            return super().handle(operation, body, began)
        now = self.clock()
        items = _items_in(json.loads(body))
        held = [self._held_until.get(item, 0) > now for item in items]
        self.committing_until = now + self._hold_seconds
        reply = self._conflict(operation, held) if any(held) else super().handle(operation, body, began)
        if operation == "TransactWriteItems":
            free = [item for item, is_held in zip(items, held, strict=True) if not is_held]
            self._held_until |= dict.fromkeys(free, self.committing_until)
            if task := asyncio.current_task():  # a late write has none
                self._answer_at[task] = self.committing_until
        return reply

    async def finish(self, operation):
        """Waits for the caller's own transaction alone."""
        self.committing_until = self._answer_at.pop(asyncio.current_task(), -math.inf)
        await super().finish(operation)

    def _conflict(self, operation, held):
        self.conflicts += 1
        body = error_body("TransactionConflictException")
        if operation in _TRANSACTIONS:
            reasons = [{"Code": "TransactionConflict" if is_held else "None"} for is_held in held]
            body = error_body("TransactionCanceledException", CancellationReasons=reasons)
        return Reply(400, body, float(math.floor(self.clock())))


def _items_in(request):
    actions = [body for action in request.get("TransactItems", ()) for body in action.values()] or [request]
    keys = [action.get("Key") or action["Item"] for action in actions]
    return [
        (action["TableName"], key["PK"]["S"], key["SK"]["S"])
        for action, key in zip(actions, keys, strict=True)
    ]


class FanOutFaults(Faults):
    """An entry, a tombstone or a cursor may also show later than the rest of its transaction."""

    def __init__(self, rng, store):
        super().__init__(rng, store)
        self.account.has_little_capacity &= rng.random() < 0.3  # such a run is several times as long
        self._late_step_rate = rng.choice([0, 0.1, 0.4])
        self._longest_page = rng.choice([1, 2, 2, 100])

    def _commit_delay(self, table, key):
        if not key["PK"]["S"].startswith(_STEPS_ITEMS):
            return super()._commit_delay(table, key)
        if self.calm or self.rng.random() >= self._late_step_rate:
            return 0
        self.counts["entry or cursor committed late"] += 1
        return self.rng.uniform(0, 0.3)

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
