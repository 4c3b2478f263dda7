"""What a cascade costs."""

from tailrace.plan.projections import CascadePlan
from tailrace.settings import Settings


def describe_cost(plan: CascadePlan, settings: Settings, projections: int) -> list[str]:
    return []
