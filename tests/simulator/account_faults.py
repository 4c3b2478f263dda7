"""Faults of the account and the network: little capacity, garbled replies, and credentials that expire."""

import random
from collections import defaultdict

from tailrace.dynamo.errors import Declined
from tailrace.testing.memory.garbling import garbled

_GARBLINGS = {"changed": "reply with a wrong CRC32", "cut": "reply cut short"}


class AccountFaults:
    """Each is in about a quarter of the runs, and ends once the faults are calm.

    They have a generator of their own, so that they do not shift the other runs' faults.
    """

    def __init__(self, faults):
        self._faults = faults
        self._store = faults.store
        rng = random.Random(f"account {faults.store.seed}")
        self._rng = rng
        self._garble_rate = rng.choice([0, 0, 0, 0.08])
        self._expiry_rate = rng.choice([0, 0, 0, 0.005])
        self.has_little_capacity = rng.random() < 0.25
        self._provisioned = set()  # the tables' names
        self._expired_until = defaultdict(float)  # by link

    @property
    def can_stop_workers(self):
        """Whether every worker's heartbeat may lapse at once."""
        return bool(self._expiry_rate) or self.has_little_capacity

    def before_call(self, link):
        """Raises what the real transport does while a process has no valid credentials."""
        if self._faults.calm:
            self._lift_capacity()
            return
        if self.has_little_capacity:
            self._provision()
        now = self._store.clock()
        if self._rng.random() < self._expiry_rate:
            self._expired_until[link] = now + self._rng.choice([0.1, 3, 15])  # the last outlasts a lease
            self._faults.counts["expired credentials"] += 1
        if now < self._expired_until[link]:
            raise Declined("got ExpiredTokenException, and the AWS credentials are being renewed")

    def on_its_way_back(self, reply):
        """Returns the reply as it arrives."""
        if self._faults.calm or self._rng.random() >= self._garble_rate:
            return reply
        how = self._rng.choice(list(_GARBLINGS))
        self._faults.counts[_GARBLINGS[how]] += 1
        return garbled(reply, how)

    def count_throttles(self):
        if refused := self._store.capacity.throttles.total():
            self._faults.counts["item or page beyond provisioned capacity"] += refused

    def _provision(self):
        for name in self._store.tables:
            if name not in self._provisioned:
                self._provisioned.add(name)
                read = self._rng.choice([10, 40])
                write = self._rng.choice([3, 8, 20])
                self._store.provision(name, read=read, write=write, burst_seconds=2)

    def _lift_capacity(self):
        for name in self._provisioned:
            self._store.capacity.on_demand(self._store.table(name))
        self._provisioned.clear()
