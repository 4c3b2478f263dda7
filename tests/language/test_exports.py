"""`tr.export`: a projector with no mapper."""

from decimal import Decimal
from typing import Any

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.app import open_app
from tailrace.compiler.loading import load_plan
from tailrace.plan.definitions import changed_parts, to_store
from tailrace.settings import Settings
from tailrace.testing import Harness
from tests.language.support import holds_every_way, problem_of, table
from tests.support.world import World, until, virtual


class Order(tr.Entity, table=table, pk="ORDER#{id}", sk="ORDER"):
    id: Attr[str] = tr.from_key()
    total: Attr[Decimal] = tr.attr(stored_as="t")
    city: Attr[str | None] = tr.attr(path=("address", "city"))
    lines: Attr[list[dict[str, Any]] | None]
    notes: tr.Derived[int] = tr.derived(lambda: tr.count(Note), key=lambda: {"id": Note.orderId})

    @tr.computed
    def is_large(self) -> bool:
        return self.total > 100


class Note(tr.Entity, table=table, pk="ORDER#{orderId}", sk="NOTE#{id}"):
    orderId: Attr[str]
    id: Attr[str]


class Line(tr.Element, of=Order.lines):
    sku: Attr[str]
    orderId: Attr[str] = tr.inherit(Order.id)


def order(id="1", total=5, **attributes):
    return {"PK": f"ORDER#{id}", "SK": "ORDER", "t": total, **attributes}


@virtual
async def test_it_keeps_the_stored_and_derived_fields_by_their_names():
    orders = tr.export(Order, sink="memory", name="orders", where=~Order.is_large.truthy())

    def change(world):
        world.put(order(address={"city": "Oslo", "zip": "1"}, secret="s"), order("2"), order("3"))
        world.put(Note(orderId="1", id="a"), order("2", 500))
        world.delete(order("3"))

    def check(world):
        wanted = {"id": "1", "total": 5, "city": "Oslo", "lines": None, "notes": 1}
        assert list(world.sinks["orders"].shown.values()) == [wanted]

    await holds_every_way([orders], change, check)


def test_its_columns_have_the_kinds_of_the_fields():
    plan = load_plan([tr.export(Order, sink="sql")])
    columns = {name: kind.name for name, kind in plan.projections["order_sql"].columns.items()}
    assert columns == {"id": "text", "total": "decimal", "city": "text", "lines": "list", "notes": "integer"}


@virtual
async def test_whole_keeps_every_attribute_but_the_bookkeeping():
    orders = tr.export(Order, sink="memory", name="orders", whole=True)
    extras = {"blob": b"\xff", "tags": {"a"}, "_traceId": "t", "lines": "no list, and not read"}

    def change(world):
        world.put(order(), Note(orderId="1", id="a"))
        world.put(order(**extras))

    def check(world):
        assert list(world.sinks["orders"].shown.values()) == [order(**extras, notes=1)]

    await holds_every_way([orders], change, check)


@virtual
async def test_a_whole_item_that_was_rejected_is_redriven_whole():
    world = World([tr.export(Note, sink="memory", name="notes", whole=True)])
    sink = world.sinks["notes"]
    sink.rejects = lambda document: "undeclared" in document
    item = {"PK": "ORDER#1", "SK": "NOTE#a", "undeclared": 1}
    await world.running()
    world.put(item)
    await until(lambda: world.letters("notes"))
    await anyio.sleep(60)
    assert [one.kind for one in (await world.verify())["notes"].differences] == ["rejected"]
    sink.rejects = lambda document: False
    (letter,) = await world.letters("notes")
    assert await world.redrive(letter) == ""
    assert list(sink.shown.values()) == [item]


async def test_whole_items_come_through_the_outbox():
    notes = tr.export(Note, sink="sql", whole=True, source="outbox")
    harness = Harness([notes])
    item = {"PK": "ORDER#1", "SK": "NOTE#a", "orderId": "1", "id": "a", "undeclared": 1}
    await harness.drain()
    harness.put(item)
    await harness.drain()
    assert list(harness.documents(notes).values()) == [item]


def test_elements_and_views_can_be_exported():
    class Totals(tr.View, pk="TOTALS", sk="TOTALS"):
        total = tr.total(Order.total)

    lines, totals = tr.export(Line, sink="sql"), tr.export(Totals, sink="sql")
    harness = Harness([lines, totals])
    harness.put(order(lines=[{"sku": "a", "undeclared": 1}, {"sku": "b"}]), order("2", 2))
    assert list(harness.documents(lines).values()) == [{"sku": sku, "orderId": "1"} for sku in "ab"]
    assert list(harness.documents(totals).values()) == [{"total": 7}]


def test_a_field_at_fault_is_a_letter_that_names_it():
    orders = tr.export(Order, sink="sql")
    harness = Harness([orders])
    harness.put(order(total="many"), order("2"))
    assert [letter.reason.split()[0] for letter in harness.dead_letters(orders)] == ["Order.total"]
    assert len(harness.documents(orders)) == 1


def test_the_harness_lists_the_changes_of_a_queue():
    notes = tr.export(Note, sink="jobs")
    with pytest.raises(tr.UsageError, match="They have: jobs"):
        Harness([notes], queues=["job"])
    harness = Harness([notes], queues=["jobs"])
    harness.put(Note(orderId="1", id="a"))
    harness.delete(Note(orderId="1", id="a"))
    fields = {"orderId": "1", "id": "a"}
    seen = [(one.event, one.old, one.document) for one in harness.changes(notes)]
    assert seen == [("created", None, fields), ("removed", fields, None)]
    with pytest.raises(tr.UsageError, match="queues="):
        Harness([notes]).changes(notes)


def test_the_definition_changes_with_what_is_sent():
    def exported(whole=False, **annotations):
        body = {"__annotations__": {"id": Attr[str], **annotations}}
        thing = type("Thing", (tr.Entity,), body, table=table, pk="T#{id}", sk="T")
        return load_plan([tr.export(thing, sink="sql", whole=whole)]).projections["thing_sql"]

    def differ(one, other):
        return bool(changed_parts(to_store(one), other))

    assert not differ(exported(a=Attr[str], b=Attr[int]), exported(b=Attr[int], a=Attr[str]))
    assert differ(exported(), exported(a=Attr[str]))
    assert differ(exported(a=Attr[str]), exported(a=Attr[str | None]))
    assert differ(exported(), exported(whole=True))
    assert not differ(exported(whole=True), exported(whole=True, a=Attr[str]))


@pytest.mark.parametrize(
    ("entity", "options", "words"),
    [
        (Line, {"whole": True}, "export Order, or leave whole= out"),
        (Order, {"whole": "yes"}, "whole="),
        (Order, {"hole": True}, "whole"),
        (Order, {"fields": [Note.id]}, "from another entity"),
        (Order, {"sink": "My Queue"}, "cannot be its sink"),
        (Order, {"source": "outbox"}, "derived field Order.notes"),
        ("Order", {}, "is not an entity"),
    ],
)
def test_a_mistake_is_named(entity, options, words):
    assert words in problem_of(tr.export(entity, **{"sink": "sql"} | options), Note)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ('tr.export(Thing, sink="sql")', r"line 6: tr.export\(Thing\) has no name of its own"),
        ('things = tr.export(Thing, sink="sql"),', "no comma after it"),
        ('@tr.export(Thing, sink="sql")\ndef things(thing): ...', "takes no mapper"),
    ],
)
def test_an_export_that_would_never_run_is_refused(tmp_path, statement, words):
    path = tmp_path / "models.py"
    path.write_text(
        'import tailrace as tr\ntable = tr.Table("things", pk="PK")\n'
        f'class Thing(tr.Entity, table=table, pk="{{id}}"):\n    id: tr.Attr[str]\n\n{statement}\n'
    )
    with pytest.raises(tr.ModelError, match=words):
        load_plan(path)


@pytest.mark.parametrize(
    "options", [{"on": "created"}, {"fields": Note.id}, {"ignore_ttl": True}, {"backfill": False}]
)
async def test_a_sink_that_keeps_state_refuses_to_miss_changes(options):
    plan = load_plan([tr.export(Note, sink="search", **options)])
    settings = Settings(sinks={"search": {"url": "http://127.0.0.1:1"}})
    with pytest.raises(tr.UsageError, match=r"needs every change.* off note_search"):
        async with open_app(plan, settings, transport=None):
            pass
