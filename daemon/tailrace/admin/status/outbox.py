"""The exact lag of those that follow the outbox, and which of them keep its rows from being deleted."""

from dataclasses import dataclass

from tailrace.admin.status.report import ProjectionStatus, Status
from tailrace.app import App
from tailrace.runtime.trimming import followers, last_passed_rows, may_need_rows
from tailrace.sources.outbox import Outbox
from tailrace.state.fleet import Fleet


@dataclass(frozen=True)
class _Follower:
    """How far one projection has read the outbox. Rows are given by number, and all is by bucket."""

    name: str
    last_read: list[int]
    heads: list[int]
    lags: dict[int, float]  # the age of the first unread row, where there is one
    is_furthest: bool  # no other projection has read further in any bucket

    @property
    def lag_seconds(self) -> float:
        return max(self.lags.values(), default=0)

    @property
    def has_unread(self) -> bool:
        return bool(_first_unread(self.last_read, self.heads))


async def add_outbox_lag(app: App, fleet: Fleet, outbox: Outbox, status: Status) -> None:
    """Replaces the heartbeats' estimates of lag, and names whoever keeps rows from being deleted."""
    table = await app.state()
    reached = {state.name: await last_passed_rows(table, state, outbox) for state in followers(fleet, outbox)}
    stored_heads = await outbox.heads(range(outbox.buckets))
    heads = [stored_heads[bucket].number for bucket in range(outbox.buckets)]
    furthest = [max(numbers) for numbers in zip(*reached.values(), strict=True)]
    for name, last_read in reached.items():
        written_at = await outbox.times(_first_unread(last_read, heads))
        clock = outbox.dynamo.clock
        lags = {bucket: round(clock.now() - moment, 1) for bucket, moment in written_at.items()}
        follower = _Follower(name, last_read, heads, lags, is_furthest=last_read == furthest)
        _add_follower(app, fleet, follower, status)
    for projection in status.projections:
        if projection.build and may_need_rows(projection.build, fleet, outbox):
            projection.holds_outbox = True


def _first_unread(last_read: list[int], heads: list[int]) -> dict[int, int]:
    return {bucket: number + 1 for bucket, number in enumerate(last_read) if number < heads[bucket]}


def _add_follower(app: App, fleet: Fleet, follower: _Follower, status: Status) -> None:
    name = follower.name
    listed = status.find(name)
    if listed:
        stopped = listed.state not in ("running", "retrying", "no worker")
    else:
        stopped = not _is_run_by_a_worker(fleet, name)
    loading = fleet.state(name).phase == "loading"
    trailing = follower.lag_seconds > app.settings.lease_seconds and not follower.is_furthest
    holds_outbox = loading or trailing or (stopped and follower.has_unread)

    if listed:
        listed.holds_outbox = holds_outbox
        _set_lag(listed, follower)
    elif holds_outbox and name not in app.plan.projections:
        reason = f"it is not in these models; if it is gone for good, run `tailrace drop {name}`"
        status.projections.append(
            ProjectionStatus(
                name, "off", "outbox", reason=reason, lag_seconds=follower.lag_seconds, holds_outbox=True
            )
        )


def _set_lag(projection: ProjectionStatus, follower: _Follower) -> None:
    projection.lag_seconds = follower.lag_seconds
    for bucket, shard in enumerate(projection.shards):
        shard.head = follower.heads[bucket]
        shard.checkpoint = follower.last_read[bucket]
        shard.log_position = str(shard.checkpoint)
        shard.lag_seconds = follower.lags.get(bucket, 0)
        shard.lag_records = shard.head - shard.checkpoint


def _is_run_by_a_worker(fleet: Fleet, name: str) -> bool:
    """Whether some live worker runs it. That worker's models may be other than ours."""
    return fleet.state(name).running and any(name in beat.projection_health for beat in fleet.live)
