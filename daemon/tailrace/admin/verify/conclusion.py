"""Filling in a verdict from a finished audit."""

from collections import Counter

from tailrace.admin.verify.audit import Audit
from tailrace.admin.verify.orphans import Orphans
from tailrace.admin.verify.verdict import SHOWN_DIFFERENCES, Verdict
from tailrace.admin.wording import counted
from tailrace.backfill.multimap import keys_of
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.dynamo.images import images_of
from tailrace.dynamo.weights import value_weight
from tailrace.operators.comparison import Difference
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ViewPlan
from tailrace.rows.owners import misplaced

_PRINTED_COPIES = 3  # a difference is held as values, as JSON, and as the text that is printed
_ROOM_PER_ORPHANS_ROOM = 4  # an orphan is only two keys


class Listing:
    """Keeps the first differences of each verdict, for as long as there is room for their values.

    Orphans have a list and a part of the room to themselves, so that they crowd out no drift.
    """

    def __init__(self, room: int, verdicts: int) -> None:
        self._differences = _Room(room, verdicts)
        self._orphans = _Room(room // _ROOM_PER_ORPHANS_ROOM, verdicts)

    def add(self, verdict: Verdict, difference: Difference) -> None:
        if difference.kind == "orphan":
            self._orphans.add(verdict.projection, verdict.listed_orphans, difference)
        else:
            self._differences.add(verdict.projection, verdict.differences, difference)


class _Room:
    """Some bytes, of which each verdict gets no more than its share."""

    def __init__(self, room: int, verdicts: int) -> None:
        self._room = room
        self._share = room // verdicts
        self._weights: Counter[str] = Counter()  # by projection
        self._total = 0

    def add(self, projection: str, listed: list[Difference], difference: Difference) -> None:
        has_room = self._total < self._room and self._weights[projection] < self._share
        if has_room and len(listed) < SHOWN_DIFFERENCES:
            listed.append(difference)
            weight = _PRINTED_COPIES * value_weight([difference.key, difference.expected, difference.found])
            self._weights[projection] += weight
            self._total += weight


async def conclude(audit: Audit, verdict: Verdict, listing: Listing, orphans: Orphans | None) -> None:
    await _count_sources(audit.staged, verdict)
    await _count_differences(audit, verdict, listing, orphans)
    verdict.rows = audit.rows
    for part, rows in audit.not_compared.items():
        if rows:
            verdict.not_compared.append(f"{part} ({counted(rows, 'row')})")
        else:
            verdict.not_compared.append(f"{part}, if any are missing")
    built = audit.staged.state.phase != "new"
    lanes_drifted = verdict.drift > verdict.client_drift
    verdict.behind = built and (lanes_drifted or verdict.orphans > 0) and not audit.caught_up


async def _count_sources(staged: StagedProjection, verdict: Verdict) -> None:
    verdict.valid_sources = staged.passed
    verdict.invalid_sources = staged.failed
    async for key in keys_of(staged.failures):
        failure = staged.failures.get(key)[0]
        if await _is_misplaced_owner(staged, failure.record):
            verdict.misplaced += 1
            verdict.first_fault = failure.reason
        elif not verdict.first_fault:
            verdict.first_fault = failure.reason


async def _count_differences(
    audit: Audit, verdict: Verdict, listing: Listing, orphans: Orphans | None
) -> None:
    async for output, row, difference in audit.differences():
        if difference.kind == "absent":
            verdict.equal_but_for_absence += 1
            continue
        if difference.kind == "rejected":
            verdict.rejected += 1
        elif difference.kind == "orphan":
            verdict.orphans += 1
            if orphans:
                await orphans.add(verdict.projection, row)
        else:
            verdict.counts[difference.kind] += 1
        listing.add(verdict, difference)
        if output.loader is None:  # the client keeps it
            verdict.client_drift += 1


async def _is_misplaced_owner(staged: StagedProjection, record: LogRecord) -> bool:
    """Whether the item should hold derived fields, and stands where its sources cannot find it."""
    view = staged.projection
    if not isinstance(view, ViewPlan) or view.storage.owns_items:
        return False
    _, owner = images_of(view.rows, record)
    if owner is None or owner.fault:
        return False
    return bool(await staged.operators.thread.run(lambda: misplaced(owner)))
