"""Whether a build may replace the rows that stand where its own belong."""

from tailrace.plan.comparison import Origin
from tailrace.plan.definitions import changed_parts, shared_attributes
from tailrace.plan.failures import SetupError
from tailrace.plan.projections import Plan, Projection, ViewPlan
from tailrace.state.fleet import Fleet
from tailrace.state.generations import ProjectionState


def takes_new_ground(projection: Projection, state: ProjectionState) -> bool:
    """Whether it would write rows or attributes that it has not written before."""
    moved = "key" in changed_parts(state.built_from, projection)
    return state.phase == "new" or moved or not set(shared_attributes(projection)) <= set(state.attributes)


def require_unclaimed_rows(projection: Projection, plan: Plan, fleet: Fleet) -> None:
    """Two projections on one row would take each other's watermarks for their own."""
    if not isinstance(projection, ViewPlan):
        return
    for other in fleet.projections.values():
        if other.name not in plan.projections and "key" not in changed_parts(other.built_from, projection):
            raise SetupError(
                f"its rows belong to {other.name}, which these models lack. If it was only renamed, give it "
                f'name="{other.name}". To replace {other.name}, run `tailrace disable {other.name}` and '
                f"`tailrace drop {other.name}`"
            )


def objection(name: str, origins: dict[Origin, int], accepted: frozenset[Origin]) -> str:
    if "lost" in origins and "lost" not in accepted:
        return (
            f"{origins['lost']:,} rows were written under another state table, as after losing it or "
            "cloning the table. Nothing was changed. Run `tailrace rebuild` to replace them"
        )
    if "foreign" in origins and "foreign" not in accepted:
        return (
            f"{origins['foreign']:,} rows hold derived data that tailrace did not write. Nothing was "
            f"changed. Compare them with `tailrace verify {name}`, stop their writer, then take "
            "them over with `tailrace run --adopt`"
        )
    return ""
