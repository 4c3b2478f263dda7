"""Which faults a run has, and when they strike."""

import asyncio
import math
import random
from collections import Counter
from contextvars import Context

from tests.simulator.account_faults import AccountFaults

_RATES = {  # the highest chance of each fault, wherever it can strike
    "throttle": 0.08,
    "server error": 0.03,
    "conflict": 0.1,
    "slow call": 0.02,
    "lost reply": 0.08,
    "late duplicate": 0.05,
    "crash": 0.01,
    "freeze": 0.02,
    "empty page": 0.3,
    "empty last page": 0.5,
    "expired iterator": 0.05,
    "short page": 0.7,
}


def _may_commit_late(key):
    """Whether this is a registry entry or an outbox row, each of which a head item announces."""
    return key.get("SK", {}).get("S", "").isdigit() and key["PK"]["S"].startswith(("SHARDS#", "OUTBOX#"))


class Faults:
    """The faults of one run. It has only some kinds, so that rare ones are not drowned out."""

    def __init__(self, rng, store):
        self.rng = rng
        self.store = store
        self.rates = {kind: rate * rng.choice([0, 0.3, 1]) for kind, rate in _RATES.items()}
        self.counts = Counter()
        self.calm = False  # no fault strikes while it is set
        self.slow_refills = False
        self.crashes_after_shadows = False  # a mortal process dies as soon as it has written one
        self.frozen = []  # every process that was ever frozen
        self.late_writes = []  # each lands when it is called
        self.trace = 0  # a checksum of every request and its time
        self.calls = 0
        self._no_empty_page_until = Counter()  # by shard
        # Torn reads have a generator of their own, so that they do not shift a seed's other faults.
        self._tearing = random.Random(f"tearing {store.seed}")
        self._miss_rate = self._tearing.choice([0, 0.5, 0.5])
        self._slow_commit_rate = self._tearing.choice([0, 0, 0.3])
        self.account = AccountFaults(self)
        quirks = store.quirks
        quirks.page_size = self._page_size
        quirks.empty_page = self._empty_page
        quirks.empty_last_page = lambda _: self.strikes("empty last page")
        quirks.expire_iterator = lambda _: self.strikes("expired iterator")
        quirks.staleness = lambda _: 5.0
        quirks.missed_write = self._misses_write
        quirks.commit_delay = self._commit_delay

    def strikes(self, kind):
        """Draws whether a fault happens now, and counts it if so."""
        if self.calm or self.rng.random() >= self.rates[kind]:
            return False
        self.counts[kind] += 1
        return True

    def _page_size(self, _, most):
        if self.strikes("short page"):
            return self.rng.randint(1, 4)
        return most

    def _misses_write(self, table):
        if self.calm or self._tearing.random() >= self._miss_rate:
            return False
        self.counts["write hidden from a read under way"] += 1
        return True

    def _commit_delay(self, table, key):
        if self.calm or not _may_commit_late(key):
            return 0
        if self._tearing.random() >= self._slow_commit_rate:
            return 0
        self.counts["item committed late"] += 1
        return self._tearing.uniform(0, 0.5)

    def _empty_page(self, shard):
        """Whether a page comes back empty. Never so many in a row that a reader may presume the head."""
        now = self.store.clock()
        if now > self._no_empty_page_until[shard] and self.strikes("empty page"):
            self._no_empty_page_until[shard] = now + 10
            return True
        return False

    def freeze(self, process):
        """Freezes a process for a moment, for longer than a lease, or until everything else is over."""
        process.freeze()
        self.frozen.append(process)
        seconds = self.rng.choice([0.3, 2, 8, math.inf])
        if seconds < math.inf:
            asyncio.get_running_loop().call_later(seconds, process.thaw, context=Context())

    def wake_everything(self):
        """Thaws every frozen process, and lands every write that is still on its way."""
        for process in self.frozen:
            process.thaw()
        while self.late_writes:
            self.late_writes.pop(self.rng.randrange(len(self.late_writes)))()
