"""A worker's memory, as its projections and lanes hold it."""

from collections.abc import Callable

import structlog

from tailrace.allowances import Allowance, Claim, Pool
from tailrace.app import App
from tailrace.budget import MEGABYTE, MemoryBudget
from tailrace.engine.inbox import weight_of_records
from tailrace.engine.shelf import PageShelf
from tailrace.plan.changes import LogRecord
from tailrace.tasks import task_group

log = structlog.get_logger()

_OVER_BUDGET = (
    "the projections and their lanes alone take more memory than TAILRACE_BUFFER_MEGABYTES; "
    "raise that and the memory limit, or add workers, so that each reads fewer shards"
)
MOST_FOR_A_PAGE = 2 * MEGABYTE  # of effects that a lane takes at a time
_LEAST_FOR_A_PAGE = 16 << 10
_SLIVER_OF_A_BATCH = 64 << 10  # a few hundred effects
_SLIVER_OF_A_WRITE = 24 << 10  # one row, with its call


class WorkerMemory:
    """What all of a worker's readers and lanes draw on."""

    def __init__(self, app: App, projections: int) -> None:
        self.budget = app.budget
        self.lanes = 0
        self.shelf = PageShelf(self.budget.pages)
        self.batches = Pool(self.budget.batches, projections, _SLIVER_OF_A_BATCH)
        self.writes = Pool(self.budget.writes, projections, _SLIVER_OF_A_WRITE)
        self._app = app
        self._has_warned = False

    def fit(self, lanes: int) -> None:
        """Divides what so many lanes leave of the budget."""
        if lanes == self.lanes:
            return
        self.lanes = lanes
        megabytes = self._app.settings.buffer_megabytes
        projections = len(self._app.plan.projections)
        self.budget = MemoryBudget.of(megabytes, projections, lanes)
        if self.budget.overhead > megabytes * MEGABYTE and not self._has_warned:
            self._has_warned = True
            log.warning(
                _OVER_BUDGET, projections=projections, lanes=lanes, megabytes=self.budget.overhead // MEGABYTE
            )
        self.shelf.resize(self.budget.pages)
        self.batches.resize(self.budget.batches)
        self.writes.resize(self.budget.writes)
        self._app.cache_space.resize(self.budget.caches)

    async def watch(self) -> None:
        async with task_group() as group:
            group.start_soon(self.batches.watch)
            await self.writes.watch()


class ProjectionMemory:
    """One projection's allowances."""

    def __init__(self, worker: WorkerMemory) -> None:
        self.worker = worker
        self.batches = Allowance(worker.batches)
        self.writes = Allowance(worker.writes)
        # For each lane that lets a batch gather, what wakes it to apply that sooner.
        self.gathering: dict[LaneMemory, Callable[[], None]] = {}


class LaneMemory:
    """What one lane holds of its projection's allowance, and what it has reserved for its next page."""

    def __init__(
        self, projection: ProjectionMemory, wake_lane: Callable[[], None], wake_reader: Callable[[], None]
    ) -> None:
        self._projection = projection
        self._allowance = projection.batches
        self._wake_lane = wake_lane
        self._held = Claim(self._allowance)
        self._reserved = Claim(self._allowance, on_grant=wake_reader)
        self._page_weight = _LEAST_FOR_A_PAGE  # a guess at the next page's effects, from the last
        self._first_weight = 1  # of the record that it will take next, where that is known

    @property
    def batch_bytes(self) -> int:
        worker = self._projection.worker
        return worker.budget.batch_bytes(worker.lanes)

    @property
    def held(self) -> int:
        return self._held.size

    @property
    def room(self) -> int:
        """The bytes of effects that it may take now."""
        return min(MOST_FOR_A_PAGE, self._reserved.size + self._allowance.free)

    @property
    def is_tight(self) -> bool:
        """Whether its room may be too little to be worth a batch."""
        return self.room < min(MOST_FOR_A_PAGE, self._allowance.pool.full_grant)

    @property
    def is_waiting(self) -> bool:
        return self._reserved.is_waiting

    @property
    def is_needed(self) -> bool:
        """Whether some lane of the projection waits for memory, so that no batch should go on gathering."""
        return self._allowance.is_short

    def make_room(self, records: list[LogRecord]) -> bool:
        """Returns whether it may take these records now. If not, it waits in the queue for their room."""
        weight = min(weight_of_records(records), MOST_FOR_A_PAGE)
        enough = min(weight, self._allowance.pool.full_grant)
        if self.room >= enough:
            return True
        if self._reserved.size and 2 * self._page_weight >= enough:
            return True  # it asked for about as much, and this is what there is
        self._reserved.release()
        self._page_weight = weight
        self._first_weight = weight_of_records(records[:1])
        self.reserve()
        return not self.is_waiting

    def reserve(self) -> None:
        """Asks for room for a page that is known to be waiting, so that it is not read in vain."""
        self._reserved.ask(self._page_weight, least=self._first_weight)
        if self.is_waiting:
            gathering = self._projection.gathering
            while gathering:
                _, wake = gathering.popitem()
                wake()

    def took_page(self, weight: int, whole: bool) -> None:
        """Counts the effects of a page in place of the reservation."""
        self._held.resize(self._held.size + weight)
        self._reserved.release()
        self._first_weight = 1
        guess = weight if whole else 2 * weight
        self._page_weight = min(max(guess, _LEAST_FOR_A_PAGE), MOST_FOR_A_PAGE)

    def hold(self, weight: int) -> None:
        self._held.resize(weight)

    def set_gathering(self, gathering: bool) -> None:
        if gathering:
            self._projection.gathering[self] = self._wake_lane
        else:
            self._projection.gathering.pop(self, None)

    def release(self) -> None:
        self.set_gathering(False)
        self._reserved.release()
        self._held.release()
