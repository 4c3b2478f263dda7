"""Queueing a process's writes to each outbox bucket, where all but one of those that overlap are refused.

A turn only saves conflicts. The condition on the bucket's head keeps the order, so a write that has lost its
turn may go on, and so may writers in other processes.
"""

import asyncio
import os
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tailrace.errors import Transient
from tailrace.tasks import Signal, monotonic
from tailrace.turns import before_standing_aside

STUCK_SECONDS = 1
"""How long a bucket may stand still while a write waits for it."""

# A write that waits for another of its buckets need not keep this one idle.
_MOST_OVERTAKINGS = 16  # of the first in a queue, which would otherwise never find many buckets free at once
_CANDIDATES = 16  # how far down a queue a free bucket is offered


class Bucket(NamedTuple):
    """One bucket of one outbox."""

    outbox: str
    number: int


@dataclass(eq=False)
class _Queue:
    """The write that has a bucket, and those that wait for it, oldest first."""

    bucket: Bucket
    holder: "_Ticket | None" = None
    waiting: OrderedDict["_Ticket", None] = field(default_factory=OrderedDict)
    turns: int = 0  # that have begun
    overtakings: int = 0  # of the one that is first now

    @property
    def first(self) -> "_Ticket | None":
        return next(iter(self.waiting), None)

    def admits(self, ticket: "_Ticket") -> bool:
        return self.holder is None and (ticket is self.first or self.overtakings < _MOST_OVERTAKINGS)

    def remove(self, ticket: "_Ticket") -> None:
        if ticket is self.first:
            self.overtakings = 0
        self.waiting.pop(ticket, None)


class _Ticket:
    """One write's place in the queue of each of its buckets. Any thread may start it."""

    def __init__(self, queues: list[_Queue]) -> None:
        self.queues = queues
        self.has_started = False
        self.started = Signal()
        self._loop = asyncio.get_running_loop()

    def start_if_admitted(self) -> None:
        """Takes all of its buckets or none, so that no two writes can wait for each other."""
        if self.has_started or not all(queue.admits(self) for queue in self.queues):
            return
        self.has_started = True
        for queue in self.queues:
            queue.overtakings += 1
            queue.remove(self)
            queue.holder = self
            queue.turns += 1
        with suppress(RuntimeError):  # its loop has closed, and the next write will find it stuck
            self._loop.call_soon_threadsafe(self.started.send)


class BucketQueues:
    """The queues of the buckets that are in use. Clients on any threads and event loops may share them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()  # the collector may end an abandoned write while this is held
        self._queues: dict[Bucket, _Queue] = {}

    def join(self, buckets: Collection[Bucket]) -> _Ticket:
        with self._lock:
            ticket = _Ticket([self._queues.setdefault(bucket, _Queue(bucket)) for bucket in buckets])
            for queue in ticket.queues:
                queue.waiting[ticket] = None
            ticket.start_if_admitted()
        return ticket

    async def wait(self, ticket: _Ticket, deadline: float) -> None:
        """Returns once the write has its buckets, or at the deadline."""
        patience = deadline - monotonic()
        # Or writes with little patience would all fail, for as long as one is stuck.
        stuck_seconds = STUCK_SECONDS if patience > STUCK_SECONDS else patience / 2
        while not ticket.has_started and (remaining := deadline - monotonic()) > 0:
            turns = {queue: queue.turns for queue in ticket.queues}
            await ticket.started.wait(min(stuck_seconds, remaining))
            if remaining >= stuck_seconds:
                self._take_over(ticket, turns)

    def leave(self, ticket: _Ticket) -> None:
        with self._lock:
            for queue in ticket.queues:
                queue.remove(ticket)
                if queue.holder is ticket:
                    queue.holder = None
            for queue in ticket.queues:
                _offer(queue)
                if not (queue.holder or queue.waiting) and self._queues.get(queue.bucket) is queue:
                    del self._queues[queue.bucket]

    def _take_over(self, ticket: _Ticket, earlier_turns: dict[_Queue, int]) -> None:
        """Frees the buckets that have stood still.

        That falls to a write that waits, and it goes first: the others may be on a loop that is blocked.
        """
        with self._lock:
            if ticket.has_started:
                return
            stuck = [queue for queue in ticket.queues if queue.turns == earlier_turns[queue]]
            for queue in stuck:
                queue.holder = None
                queue.overtakings = 0
            ticket.start_if_admitted()
            for queue in stuck:
                _offer(queue)


def _offer(queue: _Queue) -> None:
    for ticket in list(islice(queue.waiting, _CANDIDATES)):
        if queue.holder is None:
            ticket.start_if_admitted()


PROCESS_QUEUES = BucketQueues()
if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=PROCESS_QUEUES.reset)  # the parent's writes never end there


class BucketTurn:
    """One attempt's turn at its buckets, from reading their heads until its transaction is answered."""

    def __init__(self, queues: BucketQueues, deadline: float) -> None:
        self.waited = 0.0  # seconds
        self._queues = queues
        self._deadline = deadline
        self._ticket: _Ticket | None = None

    @contextmanager
    def attempting(self) -> Iterator[None]:
        """Ends the turn with the block, or sooner if the write must pause before a retry."""
        try:
            with before_standing_aside(self._give_up):
                yield
        finally:
            self._give_up()

    async def take(self, buckets: Collection[Bucket]) -> None:
        """Waits for these buckets, unless it has them. Raises `Transient` at the deadline."""
        if self._ticket and {queue.bucket for queue in self._ticket.queues} == set(buckets):
            return
        self._give_up()
        asked_at = monotonic()
        ticket = self._ticket = self._queues.join(buckets)
        await self._queues.wait(ticket, self._deadline)
        self.waited += monotonic() - asked_at
        if not ticket.has_started:
            raise Transient(
                "this process's other writes to the same outbox bucket were still ahead; "
                "make fewer at once, or give the outbox more buckets"
            )

    def _give_up(self) -> None:
        if self._ticket:
            self._queues.leave(self._ticket)
            self._ticket = None
