"""Shares: what one source image contributes to each aggregate row that it reaches."""

from bisect import insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal, localcontext
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import msgspec

from tailrace.dynamo.codec import encode
from tailrace.dynamo.elements import source_rows
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.plan.measures import AVERAGE, COUNT, TOTAL
from tailrace.plan.members import Aggregate, Feed, Sum, Top
from tailrace.plan.projections import MAX_ELEMENTS, ViewPlan
from tailrace.plan.values import EXACT, Key, Scalar, Value, Values, after_first_part, digest, sortable
from tailrace.rows.content import projected
from tailrace.rows.keys import rows_for
from tailrace.user_code.failures import as_bad_record, call_pure

# DynamoDB nests 32 levels, and an entry lies a few levels down in its row.
_DEEPEST_ENTRY = 28


class TopEntry(msgspec.Struct, frozen=True, gc=False):
    """One source item as a top holds it."""

    rank: str  # sorts by the order field, then by source key
    values: dict[str, Value]
    indexed: bool = False  # it is kept in the top index

    @property
    def identity(self) -> str:
        """The source key's part of the rank, which stays the same when the entry moves."""
        return after_first_part(self.rank)


Part: TypeAlias = int | Decimal | TopEntry
"""What one item gives to one aggregate: an amount to a sum, or an entry to a top."""


_Order: TypeAlias = tuple[str | None, str]  # a top's `by` and `refill_from`
_Rank: TypeAlias = tuple[str, bool]  # an entry's `rank` and `indexed`


class ValueId(NamedTuple):
    """One value of a distinct count. It is hashed, so it is short, and nothing of a deleted item stays."""

    attribute: str  # the member's
    digest: str


class Share(msgspec.Struct, frozen=True, gc=False):
    """One image's parts in one aggregate row."""

    fields: dict[str, Scalar]  # the row's key fields
    parts: dict[int, Part]  # by the aggregate's place among those given
    elements: tuple[
        tuple[int, TopEntry], ...
    ] = ()  # the entries of its elements, of which a top may get several
    values: Mapping[ValueId, int] = {}  # how often it has each value of a distinct count

    @property
    def all_parts(self) -> Iterable[tuple[int, Part]]:
        """Each part, with its aggregate's place."""
        if self.elements:
            return [*self.parts.items(), *self.elements]
        return self.parts.items()

    def parts_at(self, place: int) -> list[Part]:
        if place in self.parts:
            return [self.parts[place]]
        return [entry for its_place, entry in self.elements if its_place == place]

    def entries_at(self, place: int) -> list[TopEntry]:
        return [part for part in self.parts_at(place) if isinstance(part, TopEntry)]


def shares(view: ViewPlan, aggregates: Sequence[Aggregate], image: Image) -> dict[Key, Share]:
    """Returns the image's share of each row. Raises `BadRecord` if a field that is read fails."""
    found: dict[Key, Share] = {}
    for feed in view.feeds:
        if feed.entity is not image.entity:
            continue
        if view.mutation_aggregates and not any(aggregate.feed is feed for aggregate in aggregates):
            continue  # it feeds only the members of the other mode
        if feed.element:
            of_feed = _shares_of_elements(view, aggregates, feed, image)
        else:
            of_feed = _shares_of_row(view, aggregates, feed, image)
        found = _joined(found, of_feed) if found else of_feed
    return found


def _joined(earlier: dict[Key, Share], later: dict[Key, Share]) -> dict[Key, Share]:
    """Returns the shares of two feeds, with one for each row."""
    found = earlier | later
    for row in earlier.keys() & later.keys():
        one, other = earlier[row], later[row]
        found[row] = Share(
            other.fields,
            one.parts | other.parts,
            one.elements + other.elements,
            {**one.values, **other.values},
        )
    return found


def _shares_of_row(
    view: ViewPlan, aggregates: Sequence[Aggregate], feed: Feed, image: Image
) -> dict[Key, Share]:
    found: dict[Key, Share] = {}
    rows = rows_for(view, feed, image.key, image)
    if not rows:
        return found
    parts, values = parts_of(aggregates, feed, image.key, image)
    if parts or values:
        for row, fields in rows.items():
            found[row] = Share(fields, parts, (), values)
    return found


def _shares_of_elements(
    view: ViewPlan, aggregates: Sequence[Aggregate], feed: Feed, item: Image
) -> dict[Key, Share]:
    """Returns one share of each row for all of the item's elements."""
    rows: dict[Key, _ElementParts] = {}
    for element in source_rows(feed.rows, item):
        for row, share in _shares_of_row(view, aggregates, feed, element).items():
            rows.setdefault(row, _ElementParts(aggregates, share.fields)).add(share)
        if len(rows) > MAX_ELEMENTS:
            raise BadRecord(
                f"the {feed.rows.name} elements of this {feed.entity.name} reach more than {MAX_ELEMENTS:,} "
                "rows, which is the most for one item"
            )
    return {row: parts.share for row, parts in rows.items()}


class _ElementParts:
    """What one item's elements give one row: their amounts added up, and the entries that could show."""

    def __init__(self, aggregates: Sequence[Aggregate], fields: dict[str, Scalar]) -> None:
        self._aggregates = aggregates
        self._fields = fields
        self._amounts: dict[int, Decimal] = {}
        self._entries: dict[int, list[TopEntry]] = {}
        self._values: Counter[ValueId] = Counter()

    def add(self, share: Share) -> None:
        self._values.update(share.values)
        for place, part in share.parts.items():
            top = self._aggregates[place]
            if isinstance(part, TopEntry) and isinstance(top, Top):
                entries = self._entries.setdefault(place, [])
                insort(entries, part, key=attrgetter("rank"))
                if len(entries) > (top.size or 1):
                    del entries[0 if top.descending else -1]
            elif not isinstance(part, TopEntry):
                self._amounts[place] = EXACT.add(self._amounts.get(place, 0), part)

    @property
    def share(self) -> Share:
        entries = [(place, entry) for place, of_top in self._entries.items() for entry in of_top]
        return Share(self._fields, dict(self._amounts), tuple(entries), dict(self._values))


def parts_of(
    aggregates: Sequence[Aggregate], feed: Feed, key: Key, image: Values
) -> tuple[dict[int, Part], dict[ValueId, int]]:
    parts: dict[int, Part] = {}
    values = {}
    ranks: dict[_Order, _Rank] = {}
    for place, aggregate in enumerate(aggregates):
        if aggregate.feed is not feed:
            continue
        if aggregate.where is not None and not aggregate.where.holds(image):
            continue
        if isinstance(aggregate, Top):
            if entry := _entry(aggregate, key, image, ranks):
                parts[place] = entry
        elif aggregate.field is None:
            parts[place] = 1
        elif (value := image[aggregate.field]) is None:
            continue
        elif aggregate.measure is TOTAL or aggregate.measure is AVERAGE:
            parts[place] = value  # it came from DynamoDB, so it needs no check
        elif aggregate.measure is COUNT:
            parts[place] = 1
        elif aggregate.is_distinct:
            values[_value_id(aggregate, value)] = 1
        else:
            parts[place] = _measured(aggregate, value)
    return parts, values


def _value_id(distinct: Sum, value: Value) -> ValueId:
    """1 and 1.0 are one value; "1" and True are others."""
    if isinstance(value, bool):
        return ValueId(distinct.attribute, digest("boolean", int(value)))
    if not isinstance(value, (str, int, Decimal, bytes)):
        raise BadRecord(
            f"{distinct.feed.rows.name}.{distinct.field} is a {type(value).__name__}, and a distinct count "
            "takes text, a number, bytes or a bool"
        )
    return ValueId(distinct.attribute, digest(value))


def _measured(total: Sum, value: Value) -> int | Decimal:
    subject = f"the {total.measure.name} of {total.feed.rows.name}.{total.field}"
    with localcontext(EXACT):
        amount = call_pure(subject, total.measure.amount, value)
    try:
        # Sums stay exact only over numbers of DynamoDB's own range and precision.
        is_number = "N" in encode(amount)
    except BadRecord as error:
        raise BadRecord(f"{subject} is unusable: {error}") from None
    except Exception as error:
        raise as_bad_record(subject, error) from None
    if not is_number:
        raise BadRecord(f"{subject} is a {type(amount).__name__}, and not a number")
    return amount


def _entry(top: Top, key: Key, image: Values, ranks: dict[_Order, _Rank]) -> TopEntry | None:
    """Returns None for an item that lacks the order field. Tops of one order share its rank in `ranks`."""
    order = image[top.by] if top.by else ""
    if order is None:
        return None
    values = projected(top.columns, image)
    for value in values.values():
        if isinstance(value, (list, dict)) and _depth(value) > _DEEPEST_ENTRY:
            raise BadRecord(f"a member of {top.attribute} is nested more than {_DEEPEST_ENTRY} levels deep")
    known = ranks.get((top.by, top.refill_from))
    if known is None:
        if top.refill_from == "partition":
            indexed = not _sorts_by_rank(top, key, order, image)
        else:
            indexed = top.refill_from == "index"
        known = ranks[top.by, top.refill_from] = (sortable(order, *key), indexed)
    rank, indexed = known
    return TopEntry(rank, values, indexed)


def _depth(value: Value) -> int:
    if isinstance(value, dict):
        return 1 + max(map(_depth, value.values()), default=0)
    if isinstance(value, list):
        return 1 + max(map(_depth, value), default=0)
    return 0


def _sorts_by_rank(top: Top, key: Key, order: Scalar, image: Values) -> bool:
    """Returns whether a Query of the source's partition meets this item where its rank says."""
    partition, sort = top.feed.entity.key.templates
    if partition.render(image) != key[0]:
        return False
    sort_key = key[1]
    if not isinstance(sort_key, str):
        return sort_key == order
    slot = sort.slots[0]
    text = slot.text(order)
    if slot.width and (len(text) != slot.width or text.startswith("-")):
        return False  # padding puts in order only the numbers that fit, and no negative one
    if sort.parts[-1] is slot and len(sort.slots) == 1:
        return sort_key == sort.prefix + text
    delimiter = sort.literals[1][:1]
    # A character below the delimiter would sort this text before a shorter one that it starts with.
    in_order = bool(slot.width) or min(text or "~") > delimiter
    return in_order and sort_key.startswith(sort.prefix + text + delimiter)
