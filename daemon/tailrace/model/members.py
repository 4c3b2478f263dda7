"""The members of a view: its key fields, and what it keeps.

Each public function returns a `Member`. Its class says what it lowers to, and its attributes hold all else
that the compiler needs, so the compiler knows no member by name. A new aggregate is one more function here
that returns a `SumMember` or a `FirstMember`, and its export in `tailrace/__init__.py`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

from tailrace.model.fields import Field, Predicate
from tailrace.model.functions import FirstSeen, calling_module
from tailrace.model.rows import Descriptor, Row
from tailrace.model.typos import note_created
from tailrace.plan.changes import Event
from tailrace.plan.entities import DECIMAL, INTEGER, NUMBERS, SCALARS, Kind
from tailrace.plan.measures import AVERAGE, COUNT, DISTINCT, TOTAL, Measure
from tailrace.plan.members import Mode
from tailrace.plan.values import Scalar, Value, Values

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R", bound=Row)
K = TypeVar("K", str, int, Decimal, bytes)
N = TypeVar("N", int, Decimal)
Text = TypeVar("Text", bound=str | None)

Order: TypeAlias = Field[Any, Scalar | None]


class EventOptions(TypedDict, total=False):
    """The options that say which changes count. Unless all do, the result is no function of the table."""

    on: Event | Sequence[Event]
    lifetime: bool  # short for on=("created", "updated")
    ignore_ttl: bool


class MemberOptions(EventOptions, total=False):
    """The options that every aggregate takes."""

    where: Predicate[Any]
    mode: Mode
    stored_as: str


@dataclass(eq=False, repr=False)
class Member(Descriptor[T_co]):
    """A declared field of a view. What the user gave is held unchecked, for the compiler."""

    verb: str  # the name of the function that declares it, for messages
    subject: Any  # what it is about: a field, an entity, an item class or a value
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        note_created(self)

    def __repr__(self) -> str:
        shown = [getattr(argument, "__name__", None) or repr(argument) for argument in self._arguments()]
        return f"tr.{self.verb}({', '.join(shown)})"

    def _arguments(self) -> Sequence[object]:
        return [self.subject]

    def attribute(self, name: str) -> Any:
        """Returns the attribute that stores a member of this name."""
        stored_as = self.options.get("stored_as")
        return name if stored_as is None else stored_as

    def read(self, values: Values) -> Value:
        return self.from_stored(values[self.name])

    def from_stored(self, value: Value) -> Value:
        """Returns a stored value as the user's code sees it."""
        return value


class KeyMember(Member[T_co]):
    """A field of the view's key. Its subject is a tuple, with a field or an `each` for each source."""

    @property
    def sources(self) -> Sequence[object]:
        return tuple(self.subject)

    def _arguments(self) -> Sequence[object]:
        return self.sources


class EachMember(KeyMember[T_co]):
    """A field of the view's key that takes each element of its subject, a list or set field, in turn."""

    @property
    def sources(self) -> Sequence[object]:
        return [self]

    def _arguments(self) -> Sequence[object]:
        return [self.subject]


class ConstantMember(Member[T_co]):
    """A value, its subject, that stands on every row."""

    def absent(self, row: Row) -> Value:
        return self.subject


@dataclass(eq=False, repr=False)
class ExpiresMember(Member[T_co]):
    """The time until which a row is kept. Its subject is a function of key fields."""

    declared_in: str  # the module

    def __post_init__(self) -> None:
        super().__post_init__()
        self.function = self.subject
        self.first_seen: FirstSeen = {}


class Accepts(NamedTuple):
    """The kinds of field that a member takes."""

    kinds: Collection[str]
    otherwise: str  # completes the error "Post.body is text, which ..."


@dataclass(eq=False, repr=False, kw_only=True)
class SumMember(Member[T_co]):
    """A member that lowers to a `Sum`: each source item adds an amount."""

    measure: Measure
    accepts: Accepts | None  # None if the subject is no field, but an entity whose items each add 1
    kind: Kind | None = None  # of the sum, if it is not the field's own
    empty: Value = 0  # its value with no source items
    streamed_only: str = ""  # why the client cannot keep it, if it cannot

    def absent(self, row: Row) -> Value:
        return self.empty


@dataclass(eq=False, repr=False, kw_only=True)
class TopMember(Member[T_co]):
    """A member that lowers to a `Top`: it holds the source items that come first by `by`, then by key."""

    by: Any = None
    descending: bool = True


@dataclass(eq=False, repr=False, kw_only=True)
class ListMember(TopMember[T_co]):
    """A list of the first `size` source items. Its subject is the `Item` class of the entries."""

    size: Any

    def from_stored(self, value: Value) -> Value:
        entries = []
        for entry in value or ():
            if isinstance(entry, Mapping):
                entry = self.subject._tr_from_map(entry)
            entries.append(entry)
        return entries


@dataclass(eq=False, repr=False, kw_only=True)
class FirstMember(TopMember[T_co]):
    """One field, its subject, of the source item that comes first. It is absent while there is none."""

    preview: Any = None  # how many characters to keep, if not all
    # A snapshot shares one `Top` with the other snapshots of the same item. An extreme has a `Top` of its
    # own, and is refused in mutation mode, where nothing could find the next value after a removal.
    is_extreme: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class CopyMember(FirstMember[T_co]):
    """A field that lowers to a column of a copy row or of a list's entry, and elsewhere to a snapshot."""

    # The compiler sets this on an item's int field, which a stored map holds as a Decimal.
    reads_as_int: bool = False

    def from_stored(self, value: Value) -> Value:
        if self.reads_as_int and isinstance(value, Decimal):
            return int(value)
        return value


def key(*fields: Field[Any, K | None] | Member[K], stored_as: str | None = None) -> Member[K]:
    """A field of the view's key, given by one field of each source. A row without it is left out."""
    return KeyMember("key", fields, {"stored_as": stored_as})


def each(field: Field[Any, Collection[K | None] | None], *, stored_as: str | None = None) -> Member[K]:
    """A key field that takes each element of a list or set in turn, and skips nulls."""
    return EachMember("each", field, {"stored_as": stored_as})


def constant(value: T, *, stored_as: str | None = None) -> Member[T]:
    """The same value on every row, such as a type attribute."""
    return ConstantMember("constant", value, {"stored_as": stored_as})


def expires(function: Callable[..., float | Decimal], *, stored_as: str | None = None) -> Member[int]:
    """The epoch seconds from which the row is no longer kept, for the table's TTL.

    The function is pure, and its parameters name key fields of the view: `lambda day: ...`.
    """
    return ExpiresMember("expires", function, {"stored_as": stored_as}, calling_module())


def copy(field: Field[Any, T], *, stored_as: str | None = None) -> Member[T]:
    """The source's value."""
    return CopyMember("copy", field, {"stored_as": stored_as})


def preview(field: Field[Any, Text], length: int, *, stored_as: str | None = None) -> Member[Text]:
    """The first `length` characters of the source's text."""
    return CopyMember("preview", field, {"stored_as": stored_as}, preview=length)


def latest(
    field: Field[Any, T],
    *,
    by: Order | None = None,
    preview: int | None = None,
    **options: Unpack[MemberOptions],
) -> Member[T | None]:
    """The value from the source row that is highest by `by`, then by key."""
    return FirstMember("latest", field, options, by=by, preview=preview)


def count(source: type[Row], **options: Unpack[MemberOptions]) -> Member[int]:
    """The number of source rows."""
    return SumMember("count", source, options, measure=COUNT, accepts=None)


def total(field: Field[Any, N | None], **options: Unpack[MemberOptions]) -> Member[N]:
    """The exact sum of a field over the source rows."""
    numbers = Accepts(NUMBERS, otherwise="cannot be summed; use an int or Decimal field")
    return SumMember("total", field, options, measure=TOTAL, accepts=numbers)


def average(
    field: Field[Any, int | Decimal | None], **options: Unpack[MemberOptions]
) -> Member[Decimal | None]:
    """The mean of a field over the source rows that have it, rounded half to even at 38 digits."""
    return SumMember(
        "average",
        field,
        options,
        measure=AVERAGE,
        accepts=Accepts(NUMBERS, otherwise="has no average; use an int or Decimal field"),
        kind=DECIMAL,
        empty=None,
        streamed_only="a write can add but not divide, so keep a tr.total and a tr.count",
    )


def distinct(field: Field[Any, Scalar | None], **options: Unpack[MemberOptions]) -> Member[int]:
    """The exact number of different values that a field has among the source rows."""
    single_values = Accepts(
        (*SCALARS, "boolean", "any"),
        otherwise="is no single value; use text, a number, bytes or a bool, or a field of a tr.Element",
    )
    return SumMember(
        "distinct",
        field,
        options,
        measure=DISTINCT,
        accepts=single_values,
        kind=INTEGER,
        streamed_only="a write cannot tell whether its value is new, so keep a row for each value",
    )


def maximum(field: Field[Any, K | None], **options: Unpack[MemberOptions]) -> Member[K | None]:
    """The highest value of a field among the source rows."""
    return FirstMember("maximum", field, options, by=field, is_extreme=True)


def minimum(field: Field[Any, K | None], **options: Unpack[MemberOptions]) -> Member[K | None]:
    """The lowest value of a field among the source rows."""
    return FirstMember("minimum", field, options, by=field, descending=False, is_extreme=True)


def top(
    n: int | None,
    item: type[R],
    *,
    by: Order | None = None,
    descending: bool = True,
    **options: Unpack[MemberOptions],
) -> Member[list[R]]:
    """The first `n` source rows by `by`, then by key. In mutation mode `n` is None: no bound."""
    return ListMember("top", item, options, size=n, by=by, descending=descending)
