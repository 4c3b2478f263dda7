"""What an operator is made of. Each protocol has one kind of caller, and an operator has those it needs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import msgspec

from tailrace.allowances import CacheSpace
from tailrace.budget import MemoryBudget
from tailrace.dynamo.images import Side
from tailrace.dynamo.usage import Limits
from tailrace.errors import BadRecord, SetupError, TailraceError
from tailrace.function_thread import FunctionThread
from tailrace.operators.activity import Activity
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.permissions import Policy
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import CascadePlan, ProjectorPlan, ViewPlan
from tailrace.plan.values import Key
from tailrace.settings import Settings
from tailrace.sinks.protocol import Sink
from tailrace.sources.log import Position
from tailrace.state.dead_letters import DeadLetterQueue, DeadLetterRecord
from tailrace.state.fence import Fence
from tailrace.state.lane_context import LaneContext
from tailrace.state.projection_state import Origin, Progress, ProjectionState
from tailrace.state.table import StateTable

T = TypeVar("T")
P = TypeVar("P", ViewPlan, ProjectorPlan, CascadePlan)

ReceiveRows: TypeAlias = Callable[[list[tuple[Key, Any]]], None]

PARTS = "parts"
"""In a `Contribution`, in place of an output's name: what makes a row only with other items' parts."""

Input: TypeAlias = tuple[str, Key]
"""An output's name or `PARTS`, and a key that items contribute to there."""

Combined: TypeAlias = tuple[str, Key, Any]
"""An output's name, one of its rows, and what several items contribute to that together."""


class Unreadable(SetupError):
    """One projection's destination cannot be read back, which need not stop a verify of the others."""


class LetterStays(TailraceError):
    """A dead letter was tried again, and is still needed."""


class Overtaken(LetterStays):
    """A failed change would undo a later one, if that was delivered."""


class Contribution(NamedTuple):
    """What one image gives to each row, by output and then by key. With a fault it is a dead letter."""

    rows: Mapping[str, Mapping[Key, Any]]
    fault: BadRecord | None = None

    @property
    def has_rows(self) -> bool:
        return any(self.rows.values())


class OperatorBatch(Protocol):
    """The effects of a run of one shard's records, gathered in memory and then applied together."""

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds; 0 while there is nothing to apply."""

    def add(self, record: LogRecord, version: int) -> None: ...

    async def apply(self, after: Position, last: Position) -> None:
        """Returns once every effect is durable or a stored dead letter. Safe to repeat.

        A consumer's batch returns sooner, once its calls are in the lane's `CallWindow`.
        """


@runtime_checkable
class FoldingBatch(OperatorBatch, Protocol):
    """A batch in which many records may come to one write."""

    @property
    def writes(self) -> int:
        """How many items it may write: rows, their bookkeeping, and dead letters."""
        ...


class Applier(Protocol):
    """Takes a lane's records."""

    @property
    def flush_seconds(self) -> float:
        """How long a batch may gather."""

    def batch(self, lane: LaneContext) -> OperatorBatch: ...


class Deriver(Protocol):
    """Says what an image contributes, for backfill and verify. It does no I/O."""

    def contribution(self, record: LogRecord, side: Side) -> Contribution: ...


class Subtotals(Protocol):
    """Adds up an output's contributions in memory. A subtotal then stands among a row's contributions."""

    @property
    def weight(self) -> int: ...

    def add(self, key: Key, contribution: Any) -> None: ...

    def add_plain(self, records: Sequence[LogRecord]) -> Sequence[LogRecord]:
        """A short cut: adds those scanned items that give the projection nothing else. Returns the others."""

    def merge(self, key: Key, subtotal: Any) -> None:
        """Adds one that `take` has returned."""

    def take(self) -> dict[Key, Any]:
        """Returns each row's subtotal, and starts afresh."""


class Parts(Protocol):
    """The `PARTS` of all the items of a cut, on disk."""

    def keys_in_order(self) -> AsyncIterator[Key]: ...

    def __contains__(self, key: object) -> bool: ...

    def get(self, key: Key) -> list[Any]:
        """Returns all of a key's values, where there can be only a few."""

    def stream(self, key: Key) -> AsyncIterator[Any]: ...


class Combiner(Protocol):
    """Makes rows of several items' `PARTS`, once every item has contributed."""

    def combine(self, parts: Parts) -> AsyncIterator[Combined]: ...

    def groups_of(self, key: Key, part: Any) -> Sequence[Key]:
        """The groups that a part belongs to. On Ray, `combine` is given only some groups at a time."""


class Locator(Protocol):
    """Recognises an output's rows in a scan of DynamoDB."""

    @property
    def tables(self) -> Sequence[TablePlan]:
        """The tables to scan."""

    def locate(self, table: str, key: Key, raw: msgspec.Raw) -> tuple[Key, Any] | None:
        """The row that this item is part of, and what `Row.found` should hold for it."""

    def origin(self, row: Row) -> Origin | None:
        """Who wrote the row that was found, if it was not this deployment."""

    def disturbed_by(self, record: LogRecord) -> Sequence[Key]:
        """The rows that the record leaves in need of a write, though it contributes nothing to them."""


class Lister(Protocol):
    """Lists an output's rows where they are not in DynamoDB."""

    async def list_rows(self, receive: ReceiveRows) -> None:
        """Passes on each row at least once."""


class Loader(Protocol):
    """Writes a backfill's rows, a chunk at a time."""

    async def load(self, rows: Sequence[Row], fence: Fence) -> None: ...


class Delivery(NamedTuple):
    """One change, or one scanned item, on its way out of DynamoDB."""

    record: LogRecord
    version: int
    idempotency_key: str


class Sender(Protocol):
    """Hands changes over for good, from outside a lane."""

    async def send(self, deliveries: Sequence[Delivery], fence: Fence) -> None:
        """Sends those that the projector follows, in order for each item."""
        ...


class PastNeeded(IntEnum):
    """How much of the log a load needs, to tell what a row that it takes over has retained."""

    NOTHING = 0
    SINCE_OLD_LANES = 1
    WHOLE_LOG = 2


class LogPlaces(NamedTuple):
    """The places in the log by which a load tells what has been counted."""

    cut: Progress
    new_lanes: Progress  # where the new generation starts
    old_lanes: Progress | None  # how far the last one had come, if this one goes on from it


class PastReader(Protocol):
    """Fills `Row.past` before a load, for rows that hold more than the table gives."""

    def needs(self, row: Row) -> PastNeeded: ...

    @property
    def only_found_rows(self) -> bool:
        """Whether the entries of a row that was not found are of no use."""

    def entries(self, shard: int, record: LogRecord, places: LogPlaces) -> Iterable[tuple[Key, Any]]: ...


class Comparer(Protocol):
    """Compares an output's rows with what they should hold, for verify."""

    async def fetch(self, keys: Sequence[Key]) -> Sequence[tuple[Key, Any]]:
        """Reads these rows again, and returns what `Row.found` should hold for each."""

    async def compare(self, row: Row) -> Difference | None: ...

    async def coverage(self, row: Row) -> Coverage: ...


class Redriver(Protocol):
    """Tries a dead letter again. A view's letter about a source item needs no write, and never comes here."""

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        """Raises `LetterStays` unless the letter may close. `current` holds the source item as it is now."""


@dataclass(frozen=True)
class Output:
    """One kind of row that an operator keeps, such as a view's rows or a sink's documents."""

    name: str
    locator: Locator | None = None
    lister: Lister | None = None
    loader: Loader | None = None  # None if the client writes these rows
    before_load: Callable[[], Awaitable[None]] | None = None
    after_load: Callable[[], Awaitable[None]] | None = None
    rows_at_once: int | None = None  # the most in one chunk of a load, if not that of a view
    contributions_held: int = 1  # how many of one row's are in memory while it is worked out
    subtotals: Callable[[bool], Subtotals] | None = None  # given whether a verify is to compare them
    past_reader: PastReader | None = None
    sender: Sender | None = None  # only if no later generation can replace what it has sent
    comparer: Comparer | None = None  # None if the rows cannot be read back
    internal: bool = False  # bookkeeping in the state table, which no reader sees
    blind_spots: Sequence[str] = ()  # what can be missing with no comparison able to tell
    has_expired: Callable[[Row], Awaitable[bool]] | None = None  # such a row is no longer kept
    # What a row is combined from. Verify passes it by if any of that has changed since the cut.
    made_from: Callable[[Row], Awaitable[Sequence[Input]]] | None = None


@dataclass(frozen=True)
class Operator:
    """One operator of one generation of a projection."""

    deriver: Deriver
    outputs: Sequence[Output]  # in the order in which they are loaded
    applier: Applier | None = None
    redriver: Redriver | None = None
    combiner: Combiner | None = None


@dataclass(frozen=True)
class OperatorContext:
    """What an operator is opened with. Its calls go through `table.dynamo`, which may count or limit them."""

    settings: Settings
    table: StateTable
    state: ProjectionState
    dead_letters: DeadLetterQueue
    budget: MemoryBudget
    cache_space: CacheSpace
    thread: FunctionThread
    activity: Activity
    fan_out_limits: Limits  # shared by all the lanes of a process
    sink: Sink | None = None

    async def derive(self, work: Callable[[], T]) -> T:
        """Does work that reads source items, off the event loop if it may run a computed field."""
        return await self.thread.run(work)


@dataclass(frozen=True)
class OperatorType(Generic[P]):
    """All that the rest of tailrace knows of one kind of operator."""

    open: Callable[[P, OperatorContext], Operator]
    describe_cost: Callable[[P, Settings, int], list[str]]  # given how many projections a worker runs
    grant_worker: Callable[[Policy, P], None]
    grant_client: Callable[[Policy, P, str], None] | None = None  # beyond reading; given the state table
