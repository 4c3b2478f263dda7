"""What a join costs."""

from tailrace.plan.projections import ViewPlan
from tailrace.settings import Settings


def describe_cost(plan: ViewPlan, settings: Settings, projections: int) -> list[str]:
    return []
