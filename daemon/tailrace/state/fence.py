"""The fence: a condition that makes the writes of a superseded lane or load do nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import anyio
import msgspec

from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.errors import ConditionFailed
from tailrace.errors import SetupError, Superseded
from tailrace.state.checkpoints import LaneItem
from tailrace.state.dead_letters import DeadLetterQueue, GuardFailed
from tailrace.state.failures import BatchFailures, RecordFailure
from tailrace.state.generations import read_projection
from tailrace.tasks import monotonic

_FLOOD_EXAMPLES = 3
_NO_VERSION = -1

CONFIRMED_SECONDS = 5
"""How long a lane or a load goes on delivering before it looks whether its generation is still the latest."""

_LOAD_CONFIRMS_EVERY = 1  # second, so that only a slow delivery of rows outlasts `CONFIRMED_SECONDS`


class _ResolvedMark(msgspec.Struct, frozen=True):
    """The part of a lane item that holds the version up to which the lane closes letters."""

    resolved_to: int = msgspec.field(default=_NO_VERSION, name="mended_to")


@dataclass
class Fence:
    """Makes writes and dead letters under a `guard`, which fails once their lane or load is superseded.

    A replay or a frozen worker could file a row's letter after the change that closes it. So a lane notes in
    its item, as `mended_to`, the version up to which it closes letters, and a failure from before that
    version is filed only if the source row is still as it failed.
    """

    guard: Action
    generation: int
    letters: DeadLetterQueue
    lane: LaneItem | None = None  # None in a load, which sees each row once and so closes nothing
    may_pause: bool = True  # or else a flood files every letter
    load_began: float = 0  # by DynamoDB's clock, before any of the load's bookkeeping was written
    _no_letters: bool = False  # as last seen; only this lane files letters for its rows
    _confirmed_at: float = -math.inf  # its maker may have been frozen since it last saw the generation
    _confirming: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def is_confirmed(self) -> bool:
        """Whether it is too soon for a later generation to have delivered anything."""
        return monotonic() - self._confirmed_at < CONFIRMED_SECONDS

    async def confirm(self) -> None:
        """Call before a delivery, which no condition can stop. Raises `Superseded`."""
        every = CONFIRMED_SECONDS if self.lane else _LOAD_CONFIRMS_EVERY
        if monotonic() - self._confirmed_at < every:
            return
        async with self._confirming:
            asked_at = monotonic()
            if asked_at - self._confirmed_at >= every:
                latest = await read_projection(self.letters.table, self.letters.projection)
                if latest.generation != self.generation:
                    raise Superseded("a later rebuild took over")
                self._confirmed_at = asked_at

    async def write(self, writes: Sequence[Action] = ()) -> None:
        """Sends the writes and the guard as one transaction. Raises `Superseded`."""
        dynamo = self.letters.table.dynamo
        try:
            await dynamo.transact([self.guard, *writes])
        except ConditionFailed:
            raise Superseded("a later rebuild took over") from None

    async def file(self, failures: list[RecordFailure]) -> None:
        """Stores failures as dead letters, apart from those whose rows have been resolved since."""
        resolved_to = _NO_VERSION
        while failures:
            self._no_letters = False
            try:
                await self.letters.file(failures, self.generation, self._filing_guard(failures, resolved_to))
                return
            except GuardFailed:
                resolved_to = await self._read_resolved_to()
            failures = [failure for failure in failures if await self._is_current(failure, resolved_to)]

    async def report(self, failures: BatchFailures) -> None:
        """Files the failures, and closes the letters of resolved rows. Raises if a flood pauses the lane."""
        listed = list(failures.by_identity.values())
        if self.may_pause and failures.may_pause:
            try:
                self.letters.watch_for_flood(listed, failures.good_records)
            except SetupError:
                await self.file([_as_example(failure) for failure in listed[:_FLOOD_EXAMPLES]])
                raise
        await self.file(listed)
        if self.lane and failures.resolved_rows:
            await self._close_resolved(self.lane, failures)

    async def _close_resolved(self, lane: LaneItem, failures: BatchFailures) -> None:
        resolved = failures.resolved_rows
        if failures.skips_versions:
            await _raise_resolved_to(lane, max(resolved.values()))
        elif self._no_letters:
            return
        letters = await self.letters.about_rows(resolved)
        self._no_letters = letters is None
        if letters:
            if not failures.skips_versions:
                await _raise_resolved_to(lane, max(resolved.values()))
            await self.letters.close_resolved(letters, self.generation, resolved)

    def _filing_guard(self, failures: list[RecordFailure], checked_to: int) -> Action:
        """Returns a guard that also fails if the lane has closed letters later than one of these failures.

        Failures up to the version `checked_to` have been compared with the table, and do not count.
        """
        versions = [failure.version for failure in failures if failure.kind == "row"]
        if self.lane is None or not versions:
            return self.guard
        not_passed = Expression(
            "attribute_exists(#PK) AND (attribute_not_exists(#mended_to) OR #mended_to <= :version)",
            version=max(min(versions), checked_to),
        )
        return self.lane.check(not_passed)

    async def _read_resolved_to(self) -> int:
        if self.lane:
            mark = await self.lane.table.get(self.lane.key, _ResolvedMark)
            if mark is not None:
                return mark.resolved_to
        raise Superseded("this generation no longer files dead letters")

    async def _is_current(self, failure: RecordFailure, resolved_to: int) -> bool:
        attributes_read = self.letters.attributes_read
        may_be_resolved = failure.kind == "row" and failure.version < resolved_to
        if not may_be_resolved or attributes_read is None:
            return True
        return await attributes_read.is_unchanged(self.letters.table, failure.record)


async def _raise_resolved_to(lane: LaneItem, version: int) -> None:
    change = Expression("SET #mended_to = :version", version=version)
    forward = Expression(
        "attribute_exists(#PK) AND (attribute_not_exists(#mended_to) OR #mended_to < :version)",
        version=version,
    )
    await lane.table.try_update(lane.key, change, forward)


def _as_example(failure: RecordFailure) -> RecordFailure:
    """Returns a row's failure one version lower, so its letter closes if a paused lane's retry passes."""
    if failure.kind != "row":
        return failure
    return replace(failure, version=max(0, failure.version - 1))
