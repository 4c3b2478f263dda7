"""A row as a backfill or a verify sees it, and how it differs from what it should be."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tailrace.plan.values import Key, Value, Values, same

_ABSENT = object()


class LaterChange(NamedTuple):
    """A change after the cut, as it touches one row: what its old and its new image contribute."""

    shard: int
    sequence: int
    old: Any
    new: Any


async def no_values() -> AsyncIterator[Any]:
    values: tuple[Any, ...] = ()
    for value in values:
        yield value


@dataclass(frozen=True)
class Row:
    """All that is known of one row. Only the operator that made the values knows what they are."""

    key: Key
    expected: Callable[[], AsyncIterator[Any]]  # contributions as of the cut; there may be millions
    found: Sequence[Any]
    changed_later: bool = False
    later: Callable[[], AsyncIterator[LaterChange]] = no_values  # a busy row may have millions too
    caught_up: bool = False  # the lanes had passed the cut when the row was read
    was_rejected: bool = False  # at verify's first look
    past: Callable[[], AsyncIterator[Any]] = no_values  # what the log holds of it, if a load asked

    async def only_contribution(self) -> Any:
        """The contribution of a row that has one source item, or None."""
        return await last_of(self.expected())

    async def states(self) -> AsyncIterator[Any]:
        """Yields that contribution as of the cut, and after each later change."""
        yield await self.only_contribution()
        async for change in self.later():
            yield change.new


async def last_of(values: AsyncIterator[Any]) -> Any:
    last = None
    async for value in values:
        last = value
    return last


class Coverage(NamedTuple):
    """How much of one row a comparison covers."""

    counted: bool  # it counts among the rows that verify says it compared
    left_out: Sequence[str] = ()  # the parts that cannot be compared, in words


@dataclass(frozen=True)
class Difference:
    """How one row differs from its definition.

    Three kinds are not drift. A `rejected` row is refused by its destination, and has a dead letter.
    An `absent` one is equal, except that another writer leaves out what is 0 or empty.
    An `orphan` is a cascade's child that has no parent, and whose parent was never seen to be removed.
    """

    kind: Literal["missing", "extra", "wrong", "rejected", "absent", "orphan"]
    key: Values
    expected: Values | None
    found: Values | None


def difference(key: Values, expected: Values | None, found: Values | None) -> Difference | None:
    """Returns None if the two are equal. A wrong row shows only the attributes that differ."""
    if expected is None and found is None:
        return None
    if expected is None:
        return Difference("extra", key, None, found)
    if found is None:
        return Difference("missing", key, expected, None)
    differing = []
    for name in {**expected, **found}:
        if not same(expected.get(name, _ABSENT), found.get(name, _ABSENT)):
            differing.append(name)
    if not differing:
        return None

    def differing_part(values: Values) -> dict[str, Value]:
        return {name: values[name] for name in differing if name in values}

    return Difference("wrong", key, differing_part(expected), differing_part(found))


async def difference_from_all(
    key: Values, states: AsyncIterator[Values | None], found: Values | None
) -> Difference | None:
    """The difference from the last state, unless the row matches any: under traffic each was right once."""
    last = None
    matched = False
    async for state in states:
        last = difference(key, state, found)
        matched = matched or last is None
    return None if matched else last
