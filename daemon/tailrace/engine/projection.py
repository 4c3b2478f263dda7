"""What all the lanes of one projection share within a worker."""

from dataclasses import dataclass, field

from tailrace.app import App
from tailrace.dynamo.usage import Usage
from tailrace.engine.functions import FunctionRunner
from tailrace.engine.memory import ProjectionMemory, WorkerMemory
from tailrace.plan.projections import Projection
from tailrace.state.checkpoint_pace import is_unhurried
from tailrace.state.followed_logs import FollowedLogs
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import StateTable


@dataclass
class Counters:
    """A projection's running totals for the metrics. They outlive generations."""

    usage: Usage = field(default_factory=Usage)
    records: int = 0
    bad_records: int = 0
    setup_errors: int = 0


class ProjectionRuntime:
    """One generation of a projection, open for its lanes."""

    def __init__(
        self,
        app: App,
        projection: Projection,
        *,
        state: ProjectionState,
        table: StateTable,
        logs: FollowedLogs,
        counters: Counters,
        memory: WorkerMemory,
        functions: FunctionRunner | None,
    ) -> None:
        self.name = projection.name
        self.is_unhurried = is_unhurried(projection)
        self.state = state  # kept up to date by the worker, within the generation
        self.table = table.counted_in(counters.usage)
        self.logs = logs
        self.registry = logs.registry
        self.counters = counters
        self.memory = ProjectionMemory(memory)
        self.functions = functions  # None if its records are derived as they are read
        self.dead_letters = app.dead_letters(projection.name, self.table)
        self.appliers = app.operators(projection, state, self.table).appliers

    @property
    def slow_function_seconds(self) -> float:
        """How long its computed fields and mapper take for a record. It is 0 unless that is slow."""
        return self.functions.slow_seconds if self.functions else 0

    @property
    def flush_seconds(self) -> float:
        return max(applier.flush_seconds for applier in self.appliers)
