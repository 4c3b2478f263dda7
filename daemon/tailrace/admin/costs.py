"""What a deployment costs in DynamoDB's units: each projection by its operators, and an idle worker."""

from typing import NamedTuple

from tailrace.app import sink_is_off
from tailrace.operators.aggregate.costs import AggregateCosts
from tailrace.operators.catalog import operator_types
from tailrace.operators.copy.costs import CopyCosts
from tailrace.operators.costs import MIX, Traffic, Units, read_units
from tailrace.plan.projections import Plan, Projection, ViewPlan
from tailrace.settings import Settings
from tailrace.state.leases import BEATS_PER_LEASE

_HOUR = 3600
_FLEET_BYTES_PER_PROJECTION = 600


class IdleHour(NamedTuple):
    """What an hour with no writes takes."""

    polls_per_shard: float
    checkpoints_per_shard: float
    per_worker: Units


def running_projections(plan: Plan, settings: Settings) -> int:
    """Returns how many projections a worker runs lanes for."""
    streamed = [projection for projection in plan.projections.values() if projection.streamed]
    return len([projection for projection in streamed if not sink_is_off(projection, settings)])


def predict(view: ViewPlan, settings: Settings, traffic: Traffic, projections: int = 1) -> Units:
    """Returns the units that a view's lanes spend on each event, on a worker with so many projections.

    What fans out has no such mean. `JoinCosts`, `LookupCosts` and `CascadeCosts` give each kind of event.
    """
    if view.has_entries:
        raise ValueError(f"what {view.name} costs depends on its fan-outs; use JoinCosts or LookupCosts")
    model = CopyCosts if view.copy else AggregateCosts
    return model(view, settings, traffic).per_event(projections)


def idle_hour(settings: Settings, projections: int = 1, tables: int = 1) -> IdleHour:
    """Returns what an hour with no writes takes, on a worker with so many projections and tables."""
    heartbeats = _HOUR * BEATS_PER_LEASE / settings.lease_seconds
    reads_per_heartbeat = read_units(_FLEET_BYTES_PER_PROJECTION * (projections + 1))
    shard_listings = tables * _HOUR / settings.lease_seconds  # each reads the shard registry's counter
    return IdleHour(
        polls_per_shard=_HOUR / max(settings.poll_seconds, settings.idle_poll_seconds),
        checkpoints_per_shard=projections,
        per_worker=Units(read=heartbeats * reads_per_heartbeat + shard_listings, write=heartbeats),
    )


def describe_cost(projection: Projection, settings: Settings, projections: int) -> list[str]:
    """Returns the lines in which a projection's operators state its cost, on a worker with so many."""
    lines = []
    for operator in operator_types(projection):
        lines += operator.describe_cost(projection, settings, projections)
    return lines


def describe_idle(plan: Plan, settings: Settings) -> list[str]:
    """Returns the lines that hold for the whole deployment: what the costs assume, and the idle cost."""
    hour = idle_hour(settings, running_projections(plan, settings), len(plan.source_tables))
    worker = hour.per_worker
    mix = ", ".join(f"{share:.0%} {event}" for event, share in MIX.items())
    return [
        f"costs assume items of 1 KB, {mix}, full lists and one worker",
        f"idle, each hour: {hour.polls_per_shard:,.0f} polls per shard; "
        f"{worker.write:,.0f} write and {worker.read:,.0f} read units per worker",
    ]
