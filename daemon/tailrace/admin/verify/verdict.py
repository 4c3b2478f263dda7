"""What verify found for one projection."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tailrace.operators.comparison import Difference

SHOWN_DIFFERENCES = 1000


class Problem(Enum):
    """Something other than drift that fails a verify. A repair cannot make it right."""

    REJECTED_ROWS = auto()
    MISPLACED_ROWS = auto()
    MOSTLY_INVALID = auto()  # agreeing with a definition that fits next to nothing proves nothing


@dataclass
class Verdict:
    """How one projection's rows compare with its definition."""

    projection: str
    rows: int = 0  # how many were compared
    counts: dict[str, int] = field(default_factory=lambda: {"missing": 0, "extra": 0, "wrong": 0})
    differences: list[Difference] = field(default_factory=list)  # up to the first `SHOWN_DIFFERENCES`
    valid_sources: int = 0
    invalid_sources: int = 0  # source rows that contribute nothing, and so are dead letters
    misplaced: int = 0  # invalid ones that should hold derived fields, and cannot be found by their sources
    first_fault: str = ""  # why one of the invalid ones is so; a misplaced one, if there is any
    rejected: int = 0  # rows that are absent, since their destination refuses them; each is a dead letter
    orphans: int = 0  # of a cascade: children with no parent, which was never seen to be removed
    listed_orphans: list[Difference] = field(default_factory=list)  # up to as many as `differences`
    equal_but_for_absence: int = 0  # before a first build: rows that lack only what would be 0 or empty
    not_compared: list[str] = field(default_factory=list)  # the parts of rows that were left out
    client_drift: int = 0  # how much of the drift is in what the client keeps
    behind: bool = False  # its lanes had not passed the cut, so rows may only be stale
    skipped: str = ""  # why it was not compared at all
    hung: bool = False  # it was skipped because its code did not return, or its build stood still
    note: str = ""
    unreadable: bool = False  # it was skipped because a table, a log or a sink of its own cannot be read

    @property
    def drift(self) -> int:
        """How many rows are missing, extra or wrong."""
        return sum(self.counts.values())

    def add_differences_of(self, other: "Verdict") -> None:
        """Adds the counts of a comparison of other rows."""
        for kind, count in other.counts.items():
            self.counts[kind] += count
        self.rejected += other.rejected
        self.orphans += other.orphans
        self.equal_but_for_absence += other.equal_but_for_absence
        self.client_drift += other.client_drift

    def problem(self, flood_rows: int) -> Problem | None:
        """Returns the gravest problem, if any. `flood_rows` is the setting of that name."""
        if self.rejected:
            return Problem.REJECTED_ROWS
        if self.misplaced:
            return Problem.MISPLACED_ROWS
        if not self.invalid_sources:
            return None
        if not self.valid_sources or self.invalid_sources - self.valid_sources >= flood_rows:
            return Problem.MOSTLY_INVALID
        return None
