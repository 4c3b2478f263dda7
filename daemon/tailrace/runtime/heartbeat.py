"""A worker's heartbeat: what it says of each projection, and when it is written."""

import heapq
import math
from collections.abc import Collection, Mapping

from tailrace.engine.lane import Lane
from tailrace.errors import SetupError
from tailrace.operators.activity import Activity
from tailrace.state.fan_out_reports import LISTED_FAN_OUTS, FanOutReport
from tailrace.state.fleet import write_heartbeat
from tailrace.state.leases import LISTED_LAGGING_SHARDS, Heartbeat, ProjectionHealth
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import StateTable
from tailrace.tasks import monotonic

_MAX_REASON_LENGTH = 1000
_MIN_LISTED_LAG_SECONDS = 1


class HeartbeatWriter:
    """Writes a heartbeat at each interval, and at once when its claims or its builds have changed."""

    def __init__(self, table: StateTable, interval: float) -> None:
        self.due_at = -math.inf  # by `monotonic`
        self._table = table
        self._interval = interval
        self._written_claims: object = None
        self._written_builds: object = None

    async def write_if_due(self, beat: Heartbeat) -> bool:
        """Returns whether its claims differ from those last written, and so await a confirming read."""
        now = monotonic()
        claims = _claims_of(beat)
        builds = [build.projections for build in beat.builds]
        claims_changed = claims != self._written_claims
        if claims_changed or builds != self._written_builds or now >= self.due_at:
            await write_heartbeat(self._table, beat)
            self._written_claims = claims
            self._written_builds = builds
            self.due_at = now + self._interval
        return claims_changed


def _claims_of(beat: Heartbeat) -> object:
    """Returns the parts of a heartbeat that the worker acts on once it has read them back."""
    builds = [build.projections for build in beat.builds if build.phase == "claiming"]
    return beat.claims, builds, beat.leaving


def projection_health(
    state: ProjectionState,
    pause: SetupError | None,
    claimed: Collection[int | None],
    lanes: Mapping[int, Lane],
) -> ProjectionHealth:
    """Returns how a projection fares on the shards that this worker claims.

    `lanes` are by the projection's shard numbers. So is `claimed`, with None for a shard that has none yet.
    """
    unfinished = [number for number in claimed if number is not None and not state.has_finished(number)]
    current_to = 0.0
    if unfinished and None not in claimed and all(number in lanes for number in unfinished):
        current_to = min(lanes[number].applied.complete_to for number in unfinished)
    reason = str(pause) if pause else ""
    return ProjectionHealth(
        generation=state.generation,
        paused=reason[:_MAX_REASON_LENGTH],
        current_to=int(current_to),
        lagging_shards=_laggards(lanes),
    )


def fan_out_report(activity: Activity) -> FanOutReport:
    return FanOutReport(
        under_way=len(activity.fan_outs),
        reached=tuple(heapq.nlargest(LISTED_FAN_OUTS, (one.reached for one in activity.fan_outs))),
        children_taken=activity.children_deleted + activity.children_cleared,
    )


def _laggards(lanes: Mapping[int, Lane]) -> dict[int, tuple[float, int]]:
    """Returns the worst shards' lag, in seconds and in records."""
    lags = [(round(lane.lag_seconds, 1), lane.lag_records, number) for number, lane in lanes.items()]
    worst = sorted(lags, reverse=True)[:LISTED_LAGGING_SHARDS]
    return {
        number: (seconds, records) for seconds, records, number in worst if seconds >= _MIN_LISTED_LAG_SECONDS
    }
