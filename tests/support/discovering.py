"""Runs `discover` over tables in the in-memory store, and holds its output to what it promises."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from tailrace.admin.discover.discovery import discover_models
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode_key, encode_item
from tailrace.dynamo.images import image_of
from tailrace.dynamo.tables import table_specification
from tailrace.plan.entities import IndexKey, KeyAttribute, TablePlan
from tailrace.plan.projections import Plan
from tailrace.plan.recognition import misfit
from tailrace.testing.memory import MemoryDynamo

HOSTILE_NAMES = [
    *("class", "None", "match", "tr", "str", "int", "list", "Attr", "Any", "Decimal", "self", "mro", "_"),
    *("__init__", "__class__", "__slots__", "__typename2", "_Thing__x", "_trace", "class_", "type"),
    *(
        "a b",
        "a-b",
        "a.b",
        "a_b",
        "1st",
        "{x}",
        "é",
        "e\u0301",
        "\ufb01le",
        "file",
        "\u540d\u524d",
        "\u212a",
        "K",
    ),
    *('say "hi"', "it's", '"""', "back\\", "line\nbreak", "cr\rlf", "nul\0", "\u2028", "\u202e", "\x1b[2J"),
    *("# type: ignore", "x\nraise SystemExit", '"); raise SystemExit #'),
]


def table_of(name="app", key=("PK", "SK"), **indexes):
    """Returns a table. A key attribute is a name, or a name and a type."""

    def attributes(names):
        return tuple(KeyAttribute(name) if isinstance(name, str) else KeyAttribute(*name) for name in names)

    keys = {name: IndexKey(attributes(parts[:1]), attributes(parts[1:])) for name, parts in indexes.items()}
    return TablePlan(name, attributes(key), keys)


def store_with(*tables):
    """Returns a store with these pairs of a table and its items."""
    store = MemoryDynamo(time.time)
    for table, items in tables:
        store.call("CreateTable", **table_specification(table, stream=True))
        for item in items:
            store.put(table.name, encode_item(item))
    return store


def discover(transport, *names, **options):
    return anyio.run(lambda: discover_models(Dynamo(transport), names, **options)).source


def compiled(source):
    with TemporaryDirectory() as folder:
        path = Path(folder, "models.py")
        path.write_bytes(source.encode())
        plan = load_plan(path)
        sys.path.remove(str(path.resolve().parent))
    return plan


@dataclass
class Found:
    """The output for one table, and the entity that took each of its items."""

    source: str
    plan: Plan
    owners: list[str | None]

    @property
    def keys(self):
        return {name: str(entity.key) for name, entity in self.plan.entities.items()}

    @property
    def comments(self):
        lines = [line.strip() for line in self.source.split("\n")]
        return " ".join(line[2:] for line in lines if line.startswith("# "))


def discovered(items, table=None, **options):
    """Discovers one table, and requires that none of its items is a dead letter."""
    table = table or table_of()
    store = store_with((table, items))
    source = discover(store, table.name, **options)
    try:
        plan = compiled(source)
        assert plan.tables == (table,)
        return Found(source, plan, [_owner(plan, table, item) for item in store.items(table.name)])
    except BaseException as error:
        error.add_note(source)
        raise


def _owner(plan, table, item):
    """Returns the entity that takes an item, once every field is read and gives the item's keys back."""
    key = decode_key(table, item)
    owners = []
    for entity in plan.entities.values():
        image = image_of(entity, key, item)
        if image is None:
            tag = item.get(entity.tag[0], {}).get("S") if entity.tag else None
            assert misfit(entity, key, tag) is None
            continue
        values = {name: image[name] for name in entity.fields}
        assert entity.key.render(values) == key
        for shape in entity.indexes.values():
            if all(attribute in item for attribute in shape.attributes):
                assert encode_item(dict(zip(shape.attributes, shape.render(values), strict=True))) == {
                    attribute: item[attribute] for attribute in shape.attributes
                }
        owners.append(entity.name)
    assert len(owners) == 1 or (not owners and "_tr" in item)
    return owners[0] if owners else None
