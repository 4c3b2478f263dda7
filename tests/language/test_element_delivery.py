"""Projectors and consumers of the maps in a list."""

import random
from collections import Counter
from typing import Any

import pytest

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.images import Side
from tailrace.operators.delivery.mapping import DOCUMENTS, DocumentMapper
from tailrace.operators.delivery.records import change_records
from tailrace.operators.delivery.source_items import SourceItem, as_record
from tailrace.testing import Harness
from tests.language.support import holds_every_way, problem_of, table
from tests.support.world import World, virtual


class Order(tr.Entity, table=table, pk="ORDER#{orderId}", sk="ORDER"):
    orderId: tr.Attr[str]
    day: tr.Attr[str] = tr.attr(default="monday")
    lines: tr.Attr[list[Any] | None] = tr.attr(default=None)


class Line(tr.Element, of=Order.lines):
    sku: tr.Attr[str]
    parts: tr.Attr[list[dict[str, Any]] | None] = tr.attr(default=None)
    day = tr.inherit(Order.day)


class Part(tr.Element, of=Line.parts):
    name: tr.Attr[str]
    sku = tr.inherit(Line.sku)
    day = tr.inherit(Order.day)


@tr.projector(Line, sink="memory", where=Line.sku.ne("hidden"))
def lines(line):
    return {"sku": line.sku, "day": line.day}


@tr.projector(Part, sink="memory")
def parts(part):
    return {"what": f"{part.day} {part.sku} {part.name}"}


def order(name, *skus, **fields):
    return Order(orderId=name, lines=[{"sku": sku} for sku in skus], **fields)


def shown(world):
    documents = world.sinks["lines"].shown
    return {name.removeprefix("ORDER%23"): document["sku"] for name, document in documents.items()}


def consumer(rows=Line, **options):
    async def ignore(change):
        pass

    return tr.consumer(rows, name="c", **options)(ignore)


def told(changes):
    return [(change.event, (change.new or change.old).sku) for change in changes]


@virtual
async def test_each_element_has_a_document():
    def change(world):
        world.put(order("1", "a", "b", "c"), order("2", "a", "hidden", "a"), order("3", "z"))
        world.put(order("1", "c", day="friday"))
        world.delete(order("3"))
        world.put(Order(orderId="4", lines=[{"sku": "kit", "parts": [{"name": "x"}, {"name": "y"}]}]))

    def check(world):
        assert shown(world) == {"1:ORDER:0": "c", "2:ORDER:0": "a", "2:ORDER:2": "a", "4:ORDER:0": "kit"}
        assert world.sinks["lines"].shown["ORDER%231:ORDER:0"]["day"] == "friday"
        assert world.sinks["parts"].shown == {
            "ORDER%234:ORDER:0:0": {"what": "monday kit x"},
            "ORDER%234:ORDER:0:1": {"what": "monday kit y"},
        }

    await holds_every_way([lines, parts], change, check)


@virtual
async def test_verify_finds_each_element_whose_document_is_behind():
    world = World([lines])
    world.put(order("1", "a", "b"), order("2", "a", "b"))
    assert await world.catch_up()
    right = dict(world.sinks["lines"].shown)

    async def documents(generation, ids=None):
        tampered = right | {"ORDER%231:ORDER:1": {"sku": "x", "day": "monday"}, "ORDER%231:ORDER:2": {}}
        del tampered["ORDER%232:ORDER:1"]
        for name, document in tampered.items():
            if ids is None or name in ids:
                yield name, document

    world.sinks["lines"].documents = documents
    found = {(one.kind, one.key["id"]) for one in (await world.drift())["lines"]}
    assert found == {
        ("wrong", "ORDER%231:ORDER:1"),
        ("extra", "ORDER%231:ORDER:2"),
        ("missing", "ORDER%232:ORDER:1"),
    }


@virtual
async def test_an_item_is_one_dead_letter_until_all_of_its_documents_are_written():
    world = World([lines])
    assert await world.catch_up()
    world.sinks["lines"].rejects = lambda document: document["sku"] == "unfit"
    world.put(order("1", "unfit", "a", "unfit"), order("2", "a"))
    world.put(Order(orderId="2", lines=[{"sku": "a"}, {}]))
    assert await world.catch_up()
    world.put(order("1", "unfit", "b", "unfit"))
    assert await world.catch_up()
    assert shown(world) == {"1:ORDER:1": "b"}
    letters = {letter.reason: letter for letter in await world.letters("lines")}
    assert set(letters) == {"the sink rejected it: unfit", "Line.sku is required, but is missing"}
    assert await world.drift() == {}

    world.sinks["lines"].rejects = lambda document: False
    assert await world.redrive(letters["the sink rejected it: unfit"]) == ""
    world.put(order("2", "a"))
    assert await world.catch_up()
    assert sorted(shown(world).values()) == ["a", "b", "unfit", "unfit"]
    assert await world.letters("lines") == []


def record_of(old, new):
    def image(skus):
        maps = ",".join(f'{{"M":{{"sku":{{"S":"{sku}"}}}}}}' for sku in skus)
        item = f'{{"orderId":{{"S":"1"}},"lines":{{"L":[{maps}]}}}}'
        return as_record(SourceItem("things", ("ORDER#1", "ORDER"), item.encode()))

    record = image(new)
    record.old = image(old).new
    return record


def test_a_log_of_changes_gets_only_the_places_that_changed_each_under_a_key_of_its_own():
    mapper = DocumentMapper(load_plan([lines]).projections["lines"])
    shorter = change_records(mapper, record_of("abc", "ax"), 2, "key").records
    assert [(record.id[-1], record.event) for record in shorter] == [("1", "updated"), ("2", "removed")]
    assert len({record.idempotency_key for record in shorter}) == 2
    longer = change_records(mapper, record_of("a", "ab"), 2, "key").records
    assert [(record.id[-1], record.event) for record in longer] == [("1", "created")]


def test_a_backfill_keeps_one_copy_of_an_item_however_many_elements_it_has():
    mapper = DocumentMapper(load_plan([lines]).projections["lines"])
    sources = mapper.contribution(record_of("", "a" * 1000), Side.NEW).rows[DOCUMENTS].values()
    assert Counter(source.item is not None for source in sources) == {True: 1, False: 999}
    assert "more than 1,000 Line elements" in str(
        mapper.contribution(record_of("", "a" * 1001), Side.NEW).fault
    )


def test_a_consumer_is_told_which_maps_come_and_go():
    watching = consumer()
    harness = Harness([watching])
    steps = [
        (order("1", "a", "b", "a"), [("created", "a"), ("created", "b"), ("created", "a")]),
        (order("1", "b", "a", "a"), []),
        (order("1", "a", "c"), [("removed", "b"), ("removed", "a"), ("created", "c")]),
        (order("1", "c", "d", day="friday"), [("removed", "a"), ("updated", "c"), ("created", "d")]),
    ]
    expected = []
    for item, changes in steps:
        harness.put(item)
        expected += changes
        assert told(harness.calls(watching)) == expected
    harness.delete(order("1"))
    calls = harness.calls(watching)
    assert told(calls[len(expected) :]) == [("removed", "c"), ("removed", "d")]
    assert calls[0].key == {"PK": "ORDER#1", "SK": "ORDER"}
    assert len({change.idempotency_key for change in calls}) == len(calls)
    harness.replay()
    assert [change.idempotency_key for change in harness.calls(watching)[-2:]] == [
        change.idempotency_key for change in calls[-2:]
    ]


def test_the_changes_of_any_history_add_up_to_the_last_list():
    chance = random.Random(1)
    watching = consumer()
    harness = Harness([watching])
    for _ in range(100):
        last = order("1", *chance.choices("abc", k=chance.randrange(5)), day=chance.choice("xy"))
        harness.put(last)
    held = Counter()
    for change in harness.calls(watching):
        if change.old:
            held[change.old.sku, change.old.day] -= 1
        if change.new:
            held[change.new.sku, change.new.day] += 1
        assert min(held.values()) >= 0
    assert +held == Counter((line["sku"], last.day) for line in last.lines)


def test_filters_are_about_the_element():
    watching = consumer(on="removed", where=Line.sku.ne("b"))
    harness = Harness([watching])
    harness.put(order("1", "a", "b", "c"), order("1", "c"))
    assert told(harness.calls(watching)) == [("removed", "a")]


@virtual
async def test_a_failing_call_holds_up_no_other_element_and_a_redrive_repeats_them_all():
    calls = []
    failures = {"a": ValueError("no"), "b": tr.Transient("later")}

    @tr.consumer(Line)
    async def ship(change):
        calls.append((change.new.sku, change.idempotency_key))
        if change.new.sku in failures:
            raise failures.pop(change.new.sku)

    world = World([ship])
    assert await world.catch_up()
    world.put(order("1", "a", "b", "c"))
    assert await world.catch_up()
    assert [sku for sku, _ in calls] == ["a", "b", "b", "c"]
    (letter,) = await world.letters("ship")
    assert await world.redrive(letter) == ""
    assert calls[4:] == list(dict.fromkeys(calls[:4]))


def test_a_list_with_something_else_than_a_map_is_a_dead_letter():
    watching = consumer(on="removed")
    harness = Harness([watching])
    harness.put(Order(orderId="1", lines=[{"sku": "a"}, "b"]))
    (letter,) = harness.dead_letters()
    assert "no map" in letter.reason


@pytest.mark.parametrize(
    ("declared", "advice"),
    [
        (consumer(fields=[Line.sku]), "leave Line.sku out of fields="),
        (tr.projector(Line, sink="memory", key=Line.sku, name="p")(lines.function), "leave key= out"),
    ],
)
def test_what_an_element_cannot_have_is_refused(declared, advice):
    assert advice in problem_of(declared)


def test_the_changes_add_up_across_a_version_that_is_at_fault():
    watching = consumer()
    harness = Harness([watching])
    harness.put(order("1", "a", "b"), Order(orderId="1", lines=[{"sku": "a"}, None]), order("1", "a"))
    events = [("created", "a"), ("created", "b"), ("removed", "a"), ("removed", "b"), ("created", "a")]
    assert told(harness.calls(watching)) == events
    assert len(harness.dead_letters()) == 1

    mapper = DocumentMapper(load_plan([lines]).projections["lines"])
    spoiled = record_of("ab", "a" * 1001)
    records, fault, _ = change_records(mapper, spoiled, 2, "key")
    assert fault
    assert [(record.event, record.document) for record in records] == [("removed", None)] * 2


def test_an_element_that_the_filter_cannot_read_holds_up_no_other():
    watching = consumer(where=Line.sku.ne("hidden"))
    harness = Harness([watching])
    harness.put(order("1", "a"), order("1", "a", 2, "c"), order("1", "2", "c"))
    events = [("created", "a"), ("created", "c"), ("removed", "a"), ("created", "2")]
    assert told(harness.calls(watching)) == events
    assert len(harness.dead_letters()) == 1


def test_no_call_sees_what_another_has_done_to_its_change():
    seen = []

    @tr.consumer(Line)
    async def take(change):
        seen.append(change.raw_new.pop("orderId"))

    harness = Harness([take])
    harness.put(order("1", "a", "b"))
    assert (harness.dead_letters(), seen) == ([], ["1", "1"])


def test_an_element_has_no_items_and_inherits_only_when_told_to():
    with pytest.raises(tr.UsageError, match="read the entity that holds it"):
        Harness([lines]).rows(Line)

    class Forgetful(tr.Element, of=Order.lines):
        day = Order.day

    assert "day = tr.inherit(Order.day)" in problem_of(consumer(Forgetful))
