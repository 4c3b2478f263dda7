"""From two halves to their row, and from a row back to the entries that it was made of."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import encode, encode_item
from tailrace.errors import BadRecord
from tailrace.operators.entries.store import Entry, EntryStore
from tailrace.operators.join.halves import DIGEST, Content, Half, Halves
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.entities import REVISION, STAMP
from tailrace.plan.joins import Join, SideName
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, digest
from tailrace.rows import obstacles
from tailrace.rows.content import framed
from tailrace.rows.expiry import with_time
from tailrace.rows.layout import RowLayout, require_storable
from tailrace.rows.stamps import ROW_FORMAT
from tailrace.state.failures import RecordFailure

_REVISION_DIGITS = 12


class Pair(NamedTuple):
    """Two items with one join value."""

    name: str  # its row's stamp holds it: digests of the join value, of the left key and of the right
    key: Key
    row: Item | None = None  # None if the predicate fails, or there is a fault
    fault: str = ""  # why it can have no row
    has_key: bool = True  # or else the key is part of the fault, and only tells its dead letter from others


def join_of(view: ViewPlan) -> Join:
    assert view.join, f"{view.name} is no join"
    return view.join


def pair_named_on(row: Item) -> str:
    """Returns the name of the pair that a row is stamped with, or nothing."""
    name: str = row.get(STAMP, {}).get("M", {}).get("j", {}).get("S", "")
    return name


class JoinRows:
    """One generation of a join's rows: what the parts of the operator share."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self.view = view
        self.join = join_of(view)
        self.context = context
        self.layout = RowLayout(view, context.table)
        self.store = EntryStore(context)
        self.halves: dict[SideName, Halves] = {
            side.name: Halves(self.layout, side) for side in self.join.sides
        }

    def opposite(self, half: Half) -> Halves:
        return self.halves["right" if half.side == "left" else "left"]

    def bare_pairs(self, own: Half, others: Sequence[Half]) -> list[Pair]:
        """Returns the pairs with their keys, and no rows."""
        return [self._bare_pair(own, other) for other in others]

    async def pairs(self, own: Half, others: Sequence[Half]) -> list[Pair]:
        def make() -> list[Pair]:
            content = self.halves[own.side].content(own)
            return [self._pair(own, content, other) for other in others]

        # An entry holds what computed fields gave, so only an expiry is left to call.
        return await self.context.derive(make) if self.view.expiry else make()

    def entry_keys(self, name: str) -> list[Key]:
        """Returns the keys of a pair's left and right entry, or none if that is no pair's name."""
        join_value, *sorts = name.split(":")
        if len(sorts) != len(self.halves) or not all(sorts):
            return []
        return [
            (side.partition(join_value), sort) for side, sort in zip(self.halves.values(), sorts, strict=True)
        ]

    def unchanged(self, half: Half) -> Action:
        """Returns the check that an entry is as it was read."""
        condition = Expression(
            "#digest = :digest", {"digest": DIGEST}, digest=half.entry.content[DIGEST]["S"]
        )
        return actions.check(self.store.table.name, self.store.address(half.entry.key), condition)

    def deletion(self, pair: Pair) -> Action:
        """Returns the delete of this pair's row. The pair of another join value may have its key by now."""
        condition = Expression(
            "attribute_not_exists(#key) OR (#stamp.#e = :epoch AND #stamp.#j = :pair)",
            {"key": self.view.key.attributes[0], "stamp": STAMP},
            epoch=self.context.table.epoch,
            pair=pair.name,
        )
        return actions.delete(self.view.table.name, self.layout.row_key(pair.key), condition)

    def letter(self, name: str, key: Key, reason: str) -> RecordFailure:
        """Returns the letter of a pair's row. Any lane may file it, so only time can order two."""
        return obstacles.blocked(
            key, reason, obstacles.version_at(self.context.table.now()), self._stamp(name)
        )

    def _bare_pair(self, own: Half, other: Half) -> Pair:
        left, right = _in_order(own, other)
        name = f"{left.join_value}:{left.entry.sort}:{right.entry.sort}"
        fields = left.key_fields | right.key_fields
        try:
            return Pair(name, self.view.key.render_checked(fields))
        except BadRecord as fault:
            return Pair(name, self.view.key.render(fields), fault=str(fault), has_key=False)

    def _pair(self, own: Half, ours: Content, other: Half) -> Pair:
        pair = self._bare_pair(own, other)
        theirs = self.halves[other.side].content(other)
        if self.join.where and not self.join.where.holds(ours.compared | theirs.compared):
            return pair._replace(fault="")
        if pair.fault:
            return pair
        try:
            fields = with_time(own.key_fields | other.key_fields, self.layout.expiry.compute(pair.key))
            values = framed(self.view, fields, ours.columns | theirs.columns)
            self.layout.require_indexable(values)
            row = encode_item(values) | self.layout.row_key(pair.key) | self._stamp(pair.name)
            row[REVISION] = encode(revision_for(*(half.entry for half in _in_order(own, other))))
            require_storable(row)
        except BadRecord as fault:
            return pair._replace(fault=str(fault))
        return pair._replace(row=row)

    def _stamp(self, name: str) -> Item:
        return {STAMP: encode({"v": ROW_FORMAT, "e": self.context.table.epoch, "j": name})}


def revision_for(left: Entry, right: Entry) -> int:
    """Two lanes write a row, so its revision cannot rise. It tells which entries the row was made of."""
    both = digest(left.content[DIGEST]["S"], right.content[DIGEST]["S"])
    return int(both[:_REVISION_DIGITS], 16)


def _in_order(own: Half, other: Half) -> tuple[Half, Half]:
    return (own, other) if own.side == "left" else (other, own)
