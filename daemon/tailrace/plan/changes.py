"""What every log is made of: shards and records, and the changes that a consumer sees."""

from dataclasses import InitVar, dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec

from tailrace.errors import BadRecord, UsageError
from tailrace.plan.values import Key, Scalar, Value

Event = Literal["created", "updated", "removed"]
SourceName = Literal["streams", "outbox"]
EVENTS: tuple[Event, ...] = ("created", "updated", "removed")
E_co = TypeVar("E_co", covariant=True)

_ORDINAL_BITS = 34
_ORDINAL_MASK = (1 << _ORDINAL_BITS) - 1


class LogRecord(msgspec.Struct, gc=False):
    """One change to one item. Images stay JSON until a projection needs them."""

    token: str  # the sequence number as the log spelled it
    sequence: int
    created: float
    table: str  # the declared name of the item's table; empty in a dead letter about a derived row
    key: Key
    old: msgspec.Raw  # empty where there is no image
    new: msgspec.Raw
    expired: bool = False  # deleted by TTL
    # Why a malformed outbox row could not be read. `new` is then the row itself.
    fault: BadRecord | None = None
    partial: bool = False  # the images may lack attributes, as those of an outbox row or a dead letter do
    images: dict[Any, Any] = {}  # decoded images by entity, shared by the lanes of one reader

    @property
    def event(self) -> Event:
        if not self.new:
            return "removed"
        if self.old:
            return "updated"
        return "created"


@dataclass(frozen=True)
class Shard:
    """One ordered part of a log, which continues its parent."""

    id: str
    parent: str | None = None
    closed: bool = False


def version_of(shard: int, ordinal: int) -> int:
    """Returns 63 bits that order the changes to an item.

    A version is even, so that a redrive fits before the next change.
    """
    return ((shard << _ORDINAL_BITS) | ordinal) << 1


def ordinal_of(version: int) -> int:
    """Returns the ordinal that `version_of` was given."""
    return (version >> 1) & _ORDINAL_MASK


class RawItem(Protocol):
    """The item that a change is about, apart from any model."""

    @property
    def key(self) -> dict[str, Scalar]: ...

    @property
    def old(self) -> dict[str, Value] | None: ...

    @property
    def new(self) -> dict[str, Value] | None: ...


@dataclass(frozen=True)
class Change(Generic[E_co]):
    """One change to one row, as a consumer receives it. A backfill delivers each row as `created`."""

    event: Event
    old: E_co | None
    new: E_co | None
    idempotency_key: str
    expired: bool = False
    backfill: bool = False
    raw: InitVar[RawItem | None] = None  # no field, so that `repr` and `asdict` show only what is declared

    def __post_init__(self, raw: RawItem | None) -> None:
        object.__setattr__(self, "raw", raw)

    @property
    def key(self) -> dict[str, Scalar]:
        """The item's primary key, by attribute."""
        return self._item.key

    @property
    def raw_old(self) -> dict[str, Value] | None:
        """Every attribute that the item had, declared or not."""
        return self._item.old

    @property
    def raw_new(self) -> dict[str, Value] | None:
        """Every attribute that the item has, declared or not."""
        return self._item.new

    @property
    def _item(self) -> RawItem:
        item: RawItem | None = vars(self)["raw"]
        if item is None:
            raise UsageError("this change was made by hand, and has no item; get one from the Harness")
        return item
