"""What a preview finds."""

from dataclasses import dataclass, field

from tailrace.backfill.mutation.definitions import BuildStatus
from tailrace.backfill.refusals.ownership import RowChanges
from tailrace.errors import SetupError
from tailrace.plan.projections import CascadePlan
from tailrace.rows.examples import Examples
from tailrace.rows.purging import Purge


@dataclass
class RowsPreview:
    """What a rebuild would do to the daemon's part of a view, or to the client's. None is "not looked at"."""

    mutation_members: BuildStatus | None = None  # only of the client's part
    changes: RowChanges | None = None
    leftovers: int = 0  # rows among which it would clear what an earlier definition left
    forgotten: Examples | None = None  # the rows whose retained values a reset would forget
    under_earlier_key: Purge | None = None  # what it would remove there
    refusal: SetupError | None = None


@dataclass(frozen=True)
class Forgotten:
    """The rows of a view whose retained values a reset forgets."""

    view: str
    rows: Examples


@dataclass(frozen=True)
class Load:
    """About how much a rebuild writes for one projection."""

    rows: float
    write_units: float = 0
    doubt: str = ""  # why the sample tells little, if it does


@dataclass(frozen=True)
class ChildrenPreview:
    """The children with no parent that the rebuild of a cascade would find."""

    cascade: CascadePlan
    taken: Examples = field(default_factory=Examples)  # it has seen their parent removed
    orphans: Examples = field(default_factory=Examples)  # the others, if its tables were scanned


@dataclass(frozen=True)
class ProjectionEstimate:
    """What a rebuild would do for one projection."""

    name: str
    load: Load
    previews: list[RowsPreview]
    children: ChildrenPreview | None = None  # only of a cascade


@dataclass(frozen=True)
class ScanEstimate:
    """What it would take to rebuild the projections that share one scan."""

    projections: list[str]
    read_units: float
    seconds: float
    outlasts_stream: bool  # the stream would lose the cut before the rebuild is done


@dataclass(frozen=True)
class Pace:
    """The rates, each by the second, that an estimate of time assumes."""

    items: int
    read_units: float | None  # None if no setting limits them
    write_units: float


@dataclass(frozen=True)
class TableSize:
    """About how many items a table that is scanned holds."""

    table: str
    items: int
    sampled_items: int | None  # None if the sample was the whole table


@dataclass(frozen=True)
class RebuildEstimate:
    """What a whole rebuild would do and cost."""

    tables: list[TableSize]
    projections: list[ProjectionEstimate]
    scans: list[ScanEstimate]
    pace: Pace

    @property
    def read_units(self) -> float:
        return sum(scan.read_units for scan in self.scans)

    @property
    def write_units(self) -> float:
        return sum(projection.load.write_units for projection in self.projections)

    @property
    def seconds(self) -> float:
        return sum(scan.seconds for scan in self.scans)
