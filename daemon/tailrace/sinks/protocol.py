"""What a sink implements. Public, through `tailrace.sinks`.

A sink raises `Transient` for what a retry can fix and `SetupError` for what needs a person. Any call may
be repeated, run beside other calls, or arrive late from a worker that was frozen. So a sink that keeps state
remembers the version of each deletion, and never shows a generation again once a newer one is published. A
write to such a generation may raise `Superseded`.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from tailrace.plan.changes import Event
from tailrace.plan.entities import Kind
from tailrace.plan.values import Scalar, Value

Document: TypeAlias = Mapping[str, Value]


@dataclass(frozen=True)
class Generation:
    """One build of a projection. Numbers compare only within an epoch, the life of one state table."""

    epoch: str
    number: int

    @property
    def label(self) -> str:
        """Its name in an index, table or prefix: lower-case letters, digits and underscores."""
        return f"g{self.number}_{self.epoch}"


@dataclass(frozen=True)
class Record:
    """One change to one source row, with the document that the mapper made of it."""

    id: str  # names one source row; ASCII, at most 256 bytes
    key: Mapping[str, Scalar]  # that row's primary key, by attribute; empty for a public sink
    version: int  # orders the records of one id within a generation; 0 from a backfill, odd from a redrive
    document: Document | None  # None: the row is gone, or no longer belongs in the sink
    event: Event = "created"
    idempotency_key: str = ""  # the same whenever this change is delivered
    expired: bool = False
    # Only for a sink that keeps changes and is not public:
    old: Document | None = None  # the document before the change, if the row had one
    changed_at: float | None = None  # in epoch seconds, as the log gives it; None from a backfill


@dataclass(frozen=True)
class Checkpoint:
    """The part of one shard that a batch covers: versions above `after`, up to and including `last`."""

    shard: int
    after: int
    last: int
    log_position: str  # the sequence number at `last`


@dataclass(frozen=True)
class Batch:
    """Records to write, in order. Batches of one shard overlap after a crash, with other boundaries."""

    generation: Generation
    records: Sequence[Record]
    checkpoint: Checkpoint | None = None  # None from a backfill or a redrive


class Receipts(Protocol):
    """A store in the state table for small facts that a sink must remember."""

    async def put(self, generation: Generation, name: str, receipt: Document) -> bool:
        """Stores the receipt unless one of that name exists, and returns whether it did."""
        ...

    async def last(self, generation: Generation, prefix: str) -> Document | None:
        """Returns the receipt whose name sorts last among those that start with `prefix`."""
        ...

    async def put_intent(self, name: str, intent: Document) -> None:
        """Records work that is about to begin, so that a worker of any generation can clean up after it."""
        ...

    async def intents(self, prefix: str = "") -> Mapping[str, Document]:
        """Returns the intents whose names start with `prefix`, by name."""
        ...

    async def remove_intent(self, name: str) -> None:
        """Removes the intent, if it is there."""
        ...


@dataclass(frozen=True)
class Destination:
    """What a sink is opened for: one projector."""

    projection: str
    schema_version: int
    sink: str  # its name in the settings
    settings: Mapping[str, str] = field(repr=False)  # by lower-case key
    receipts: Receipts
    columns: Mapping[str, Kind] = field(default_factory=dict)  # empty if the mapper returns a plain dict
    options: Mapping[str, Value] = field(default_factory=dict)  # from the projector's declaration
    state_table: str = ""  # its name, which tells one deployment from another
    key_fields: tuple[str, ...] = ()  # the entity's fields that readers look an item up by
    key_attributes: Mapping[str, str] = field(default_factory=dict)  # of a record's key, in order: S, N or B


class Sink(Protocol):
    """A place outside DynamoDB that keeps one projector's documents.

    One whose readers may be anyone also has `public = True`. Its records then say nothing of the item
    but the document: ids and idempotency keys are keyed hashes.
    """

    @property
    def keeps(self) -> Literal["state", "changes"]:
        """Whether it keeps the highest version of each id, or every record.

        A batch for a sink that keeps state holds each id once.
        """
        ...

    @property
    def flush_seconds(self) -> float:
        """How long records may gather before a write."""
        ...

    async def check(self) -> None:
        """Raises unless the service can be reached and used. Changes nothing."""
        ...

    async def create(self, generation: Generation) -> None:
        """Makes an empty place for a generation, out of readers' sight."""
        ...

    async def write(self, batch: Batch) -> Mapping[int, str]:
        """Returns once the batch is durable, with a reason for each rejected record, by its index."""
        ...

    async def publish(self, generation: Generation) -> None:
        """Shows readers this generation, unless they already see a newer one of its epoch."""
        ...


@runtime_checkable
class Verifiable(Protocol):
    """A sink that `tailrace verify` can compare with the table."""

    def stored_form(self, document: Document) -> Document:
        """Returns the document as `documents` would give it back. May raise `BadRecord`."""
        ...

    def documents(
        self, generation: Generation, ids: Sequence[str] | None = None
    ) -> AsyncIterator[tuple[str, Document]]:
        """Yields the live documents by id, all or only these, including every write that has returned."""
        ...


SinkFactory: TypeAlias = Callable[[Destination], AbstractAsyncContextManager[Sink]]
"""Checks the settings (raising `UsageError`) and opens the sink, without needing the service to be up."""
