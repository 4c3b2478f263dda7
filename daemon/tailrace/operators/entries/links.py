"""Links: which parent a child points to, and what must be unchanged for it to point there still."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import msgspec

from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import decode, encode, encode_item
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.operators.entries.store import Entry
from tailrace.plan.entities import TablePlan
from tailrace.plan.joins import Reference
from tailrace.plan.predicates import Condition
from tailrace.plan.values import Item, Key, Value, digest, pack, unpack
from tailrace.rows.references import parent_key
from tailrace.state.entry_keys import entries_partition

Path: TypeAlias = tuple[str, ...]
"""An attribute, and the keys that lead through its maps."""

Test: TypeAlias = tuple[Path, Item | None]
"""A path and the value that it must have. None is for none."""

_decode_tests = msgspec.json.Decoder(tuple[Test, ...]).decode


class Link(NamedTuple):
    """One child, as of one of its images."""

    child: Key
    parent: Key | None
    tests: tuple[Test, ...]  # on all that its parent's key was read from

    def entry(self, projection: str, scope: str = "") -> Entry | None:
        """Returns its entry, if it has a parent. `scope` tells a projection's references apart."""
        if self.parent is None:
            return None
        tests = msgspec.json.encode(self.tests, order="sorted").decode()
        content = encode_item({"child": pack(self.child).decode(), "tests": tests})
        return Entry(children_partition(projection, self.parent, scope), digest(*self.child), content)

    def unchanged(self, table: TablePlan, further: Iterable[Test] = ()) -> Expression:
        """Returns the condition that the child exists, still points there, and passes further tests."""
        names = {"key": table.key[0].name}
        values = {}
        parts = ["attribute_exists(#key)"]
        for number, (path, wire) in enumerate([*self.tests, *further]):
            place = spelled(path, f"t{number}", names)
            if wire is None:
                parts.append(f"attribute_not_exists({place})")
            else:
                parts.append(f"{place}=:t{number}")
                values[f":t{number}"] = wire
        condition = Expression(" AND ".join(parts), names)
        condition.values = values
        return condition


def children_partition(projection: str, parent: Key, scope: str = "") -> str:
    return entries_partition(projection, digest(scope, *parent), "child")


def link_in(entry: Entry, parent: Key) -> Link:
    content = entry.content
    return Link(unpack(content["child"]["S"].encode()), parent, _decode_tests(content["tests"]["S"]))


def spelled(path: Path, label: str, names: dict[str, str]) -> str:
    """Returns a path as placeholders that begin with the label, and adds those to `names`."""
    steps = {f"{label}_{depth}": step for depth, step in enumerate(path)}
    names |= steps
    return ".".join(f"#{placeholder}" for placeholder in steps)


def link_of(reference: Reference, child: Image, where: Condition | None = None) -> Link:
    """Returns the link of a child with no `fault`. If a field fails, or `where` does, it has no parent."""
    traced = _TracedImage(child.entity, child.key, child.item)
    traced.fields_read = set()
    parent = None
    with suppress(BadRecord):  # it is a dead letter
        if where is None or where.holds(traced):
            parent = parent_key(reference, traced)
    entity = child.entity
    fields = [entity.fields[name] for name in traced.fields_read]
    paths = {(field.attribute, *field.path) for field in fields if field.attribute}
    if entity.tag:
        paths.add((entity.tag[0],))
    can_change = sorted(path for path in paths if path[0] not in entity.key.attributes)
    return Link(child.key, parent, tuple((path, value_at(child.item, path)) for path in can_change))


def value_at(item: Item, path: Path) -> Item | None:
    """Returns the value in its one spelling, since a stream and a scan may order a set differently."""
    wire: Item | None = {"M": item}
    for step in path:
        wire = (wire or {}).get("M", {}).get(step)
    return encode(decode(wire)) if wire else None


class _TracedImage(Image):
    """Notes each field that is read, also by a computed one. A pure function depends on no others."""

    __slots__ = ("fields_read",)
    fields_read: set[str]

    def __missing__(self, name: str) -> Value:
        self.fields_read.add(name)
        return super().__missing__(name)

    def private_copy(self) -> Image:
        copy = _TracedImage(self.entity, self.key, self.item)
        copy.fields_read = self.fields_read
        return copy
