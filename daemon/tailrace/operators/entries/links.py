"""Links: which parent a child points to, and what must be unchanged for it to point there still."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import msgspec

from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import decode, encode, encode_item
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.operators.entries.store import Entry
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Item, Key, Value, digest, pack, unpack
from tailrace.state.entry_keys import entries_partition

Path: TypeAlias = tuple[str, ...]
"""An attribute, and the keys that lead through its maps."""

Test: TypeAlias = tuple[Path, Item | None]
"""A path and the value that it must have. None is for none."""

_LONGEST_TESTS = 600  # that an entry holds. Of longer ones it has a digest, and the child is read again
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
        content: dict[str, Value] = {"child": pack(self.child).decode()}
        if len(tests) <= _LONGEST_TESTS:
            content["tests"] = tests
        else:
            content |= {"digest": digest(tests), "length": len(tests)}
        return Entry(
            children_partition(projection, self.parent, scope), digest(*self.child), encode_item(content)
        )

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


def child_in(entry: Entry) -> Key:
    return unpack(entry.content["child"]["S"].encode())


def link_in(entry: Entry, parent: Key | None = None) -> Link | None:
    """Returns None if the entry has only a digest of its tests."""
    tests = entry.content.get("tests")
    return Link(child_in(entry), parent, _decode_tests(tests["S"])) if tests else None


def tests_length(entry: Entry) -> int:
    """Returns the length of the tests that the entry has only a digest of, or 0."""
    return int(entry.content.get("length", {"N": "0"})["N"])


def spelled(path: Path, label: str, names: dict[str, str]) -> str:
    """Returns a path as placeholders that begin with the label, and adds those to `names`."""
    steps = {f"{label}_{depth}": step for depth, step in enumerate(path)}
    names |= steps
    return ".".join(f"#{placeholder}" for placeholder in steps)


def link_of(child: Image, parent_of: Callable[[Image], Key | None]) -> Link:
    """Returns the link of a child with no `fault`. If `parent_of` fails, it has no parent."""
    traced = _TracedImage(child.entity, child.key, child.item)
    traced.fields_read = set()
    parent = None
    with suppress(BadRecord):  # it is a dead letter
        parent = parent_of(traced)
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
