"""What a projection's operators have done in this process, and are doing, for the metrics and the status."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class FanOutProgress:
    """One fan-out that has outlasted its first page."""

    reached: int  # the entries that it has passed, under earlier workers too


@dataclass
class Activity:
    """The totals outlive generations."""

    fanned_out: int = 0  # entries that fan-outs have passed
    children_deleted: int = 0
    children_cleared: int = 0
    fan_outs: list[FanOutProgress] = field(default_factory=list)
