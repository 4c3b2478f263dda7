"""The client's reads. All are strongly consistent, but for those through an index."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

from tailrace.client.errors import InvalidWrite
from tailrace.client.indexes import IndexReader
from tailrace.client.items import Fields, key_of, pick_fields
from tailrace.client.listing import Listing, Page
from tailrace.client.ranges import Between, FieldRange
from tailrace.compiler.problems import suggest
from tailrace.dynamo import reads
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.images import image_of
from tailrace.errors import UsageError
from tailrace.model.lookup import relation_of, rows_of, values_of
from tailrace.model.relations import Children, Edge, Refs, Relation, Versioned
from tailrace.model.rows import Row
from tailrace.plan.entities import EntityPlan
from tailrace.plan.projections import Plan
from tailrace.plan.relations import ChildrenPlan, Direction, EdgePlan, RefsPlan, VersionedPlan
from tailrace.plan.values import Key, Values

A = TypeVar("A", bound=Row)
B = TypeVar("B", bound=Row)
P = TypeVar("P")

_LIMIT = 100
_MAX_LIMIT = 1000


class Reader:
    """The half of `Client` that reads."""

    def __init__(self, plan: Plan, dynamo: Dynamo) -> None:
        self._plan = plan
        self._dynamo = dynamo
        self._indexes: dict[tuple[EntityPlan, str], IndexReader] = {}

    async def get(self, model: type[A], key: Fields) -> A | None:
        """Returns one row of an entity or a view, by the fields of its key."""
        rows = rows_of(self._plan, model)
        table = rows.table
        address = key_of(rows, key)
        item = await reads.get(self._dynamo, table.name, encode_key(table, address))
        if not item:
            return None
        image = image_of(rows, address, item)
        if image is None:
            return None
        return cast(A, rows.instantiate(image))

    async def children(
        self, relation: Children[A, B], parent: Fields, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[B]:
        """Returns a page of the parent's children, in the relation's order and within its limits."""
        plan = self._relation(relation, ChildrenPlan)
        values = pick_fields(plan.parent, dict.fromkeys(plan.binding.values()), parent)
        known = {theirs: values[ours] for theirs, ours in plan.binding.items()}
        listing = Listing(plan.child.table, plan.child, known, descending=plan.descending)
        if limit is None:
            limit = plan.limit
        return await listing.page(self._dynamo, limit, plan.max_limit, cursor)

    async def refs(self, relation: Refs[A, B], owner: A) -> list[B]:
        """Returns the rows that the owner's list names, in its order, without those that are gone."""
        plan = self._relation(relation, RefsPlan)
        if not isinstance(owner, relation.field.owner):
            raise UsageError(f"{plan.name} starts from a {plan.owner.name}; get that row first")
        table = plan.target.table
        keys = _referenced_keys(plan, values_of(owner))
        wanted = [encode_key(table, key) for key in dict.fromkeys(keys)]
        items = await reads.get_many(self._dynamo, table, wanted)
        images = [image_of(plan.target, key, items[key]) for key in keys if key in items]
        return [plan.target.instantiate(image) for image in images if image is not None]

    async def edges_from(
        self, relation: Edge[A], start: Fields, *, limit: int = _LIMIT, cursor: str | None = None
    ) -> Page[A]:
        """Returns a page of the edge rows that lead from `start`."""
        forward = self._relation(relation, EdgePlan).forward
        return await self._follow(forward, pick_fields(forward.rows, forward.near, start), limit, cursor)

    async def edges_to(
        self, relation: Edge[A], end: Fields, *, limit: int = _LIMIT, cursor: str | None = None
    ) -> Page[Any]:
        """Returns a page of the edge rows that lead to `end`, through an index or from the inverse view."""
        plan = self._relation(relation, EdgePlan)
        if plan.inverse is None:
            raise UsageError(f"{plan.name} has no inverse; give it inverse=, an index or a view")
        values = pick_fields(plan.forward.rows, plan.forward.far, end)
        known = {near: values[far] for near, far in zip(plan.inverse.near, plan.forward.far, strict=True)}
        return await self._follow(plan.inverse, known, limit, cursor)

    async def history(
        self, relation: Versioned[A, B], key: Fields, *, limit: int = _LIMIT, cursor: str | None = None
    ) -> Page[B]:
        """Returns a page of versions, highest key first, by the key of the latest row."""
        plan = self._relation(relation, VersionedPlan)
        values = pick_fields(plan.latest, plan.binding.values(), key)
        known = {theirs: values[ours] for theirs, ours in plan.binding.items()}
        listing = Listing(plan.history.table, plan.history, known, descending=True)
        return await listing.page(self._dynamo, limit, _MAX_LIMIT, cursor)

    async def query(
        self,
        model: type[A],
        start: Mapping[str, Any],
        *,
        index: str | None = None,
        between: Between | None = None,
        descending: bool = False,
        limit: int = _LIMIT,
        cursor: str | None = None,
    ) -> Page[A]:
        """Returns a page of rows, by the partition key's fields and any leading ones of the sort key.

        The key is the table's, or that of one of the model's indexes. `between` is a range, ends included,
        of the next field of the sort key. Rows come in the order of their keys.
        """
        rows = rows_of(self._plan, model)
        key = rows.key
        if index is not None:
            if index not in rows.indexes:
                raise UsageError(
                    f"{rows.name} has no templates for index {index}; {suggest(index, rows.indexes)}"
                )
            key = rows.indexes[index]
        leading_fields = key.fields[: max(len(key.partition_fields), len(start))]
        known = pick_fields(rows, leading_fields, start)
        within = None if between is None else FieldRange.of(rows, key, known, between)
        listing = Listing(rows.table, rows, known, self._index(rows, index), descending, within)
        return await listing.page(self._dynamo, limit, _MAX_LIMIT, cursor)

    async def _follow(self, direction: Direction, known: Values, limit: int, cursor: str | None) -> Page[Any]:
        rows = direction.rows
        listing = Listing(rows.table, rows, known, self._index(rows, direction.index))
        return await listing.page(self._dynamo, limit, _MAX_LIMIT, cursor)

    def _index(self, rows: EntityPlan, name: str | None) -> IndexReader | None:
        if name is None:
            return None
        if (rows, name) not in self._indexes:
            self._indexes[rows, name] = IndexReader(self._dynamo, rows.table, name, rows)
        return self._indexes[rows, name]

    def _relation(self, relation: Relation, kind: type[P]) -> P:
        plan = relation_of(self._plan, relation)
        if not isinstance(plan, kind):
            raise UsageError(f"{plan.name} is another kind of relation; use the read that matches it")
        return plan


def _referenced_keys(plan: RefsPlan, owner: Values) -> list[Key]:
    """Returns the key that each element of the owner's list names. A set is taken in sorted order."""
    elements = owner[plan.field] or ()
    if isinstance(elements, set):
        elements = sorted(elements)
    from_owner = {theirs: owner[ours] for theirs, ours in plan.from_owner.items()}
    keys = []
    for element in elements:
        if element is None:
            continue
        fields = dict(from_owner)
        for name, map_key in plan.from_element.items():
            fields[name] = element if map_key is None else element.get(map_key)
        with suppress(InvalidWrite):  # no row has such a key
            keys.append(key_of(plan.target, fields))
    return keys
