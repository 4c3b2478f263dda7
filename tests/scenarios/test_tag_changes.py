"""An update of an item's tag removes one entity and creates another, for functions and change logs alike."""

import json

import msgspec
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import NO_IMAGE, Image
from tailrace.errors import BadRecord
from tailrace.operators.delivery.consumer_changes import as_change, followed_changes
from tailrace.operators.delivery.mapping import DocumentMapper
from tailrace.operators.delivery.records import change_records
from tailrace.plan.changes import LogRecord
from tests.scenarios.models import recorder
from tests.support.world import World, virtual

table = tr.Table("orders", pk="PK", sk="SK")


class Order(tr.Entity, table=table, pk="DEAL#{id}", sk="DEAL", tag=("_et", "order")):
    id: Attr[str]
    note: Attr[str]


@tr.projector(Order, sink="memory")
def orders(order: Order) -> dict:
    return {"note": order.note}


def deal(tag, note="n"):
    return {"PK": "DEAL#1", "SK": "DEAL", "id": "1", "note": note, "_et": tag}


@virtual
async def test_a_function_and_a_change_log_see_the_same_events():
    notify, seen = recorder(Order)
    world = World([orders, notify])
    sink = world.sinks["orders"]
    logged = []
    sink.keeps = "changes"

    async def write(batch):
        logged.extend(record.event for record in batch.records)
        return {}

    sink.write = write
    await world.rebuild()
    world.put(deal("quote"), deal("order"), deal("order", "edited"), deal("quote"))
    assert await world.catch_up()
    assert logged == [change.event for change in seen] == ["created", "updated", "removed"]


@virtual
async def test_a_letter_holds_nothing_of_the_other_entity():
    async def refuse(change):
        raise ValueError

    notify, seen = recorder(Order, act=refuse, on="removed")
    world = World([notify])
    await world.rebuild()
    world.put(deal("order"), deal("quote", "private"))
    assert await world.catch_up()
    (letter,) = await world.letters("notify")
    queue = await world.dead_letter_queue("notify")
    assert not (await queue.payload(letter)).new
    assert "raised" in await world.redrive(letter)
    assert [change.event for change in seen] == ["removed", "removed"]


@virtual
async def test_an_item_without_its_tag_is_a_dead_letter_and_is_created_once_it_has_one():
    notify, seen = recorder(Order)
    world = World([orders, notify])
    untagged = {name: value for name, value in deal("order").items() if name != "_et"}
    world.put(untagged)
    assert await world.catch_up()
    letters = [*await world.letters("notify"), *await world.letters("orders")]
    assert ["_et" in letter.reason for letter in letters] == [True, True]
    assert seen == []

    world.put(deal("order"))
    assert await world.catch_up()
    assert [(change.event, change.old) for change in seen] == [("created", None)]
    assert [len(await world.letters(name)) for name in ("notify", "orders")] == [1, 0]


def change_of(entity, old, new):
    """Each side is "good", "faulty", "foreign" or "absent"."""
    key = ("DEAL#1", "DEAL")
    raws = []
    images = []
    for side, note in ((old, "before"), (new, "after")):
        item = encode_item(deal("order", note))
        raw = NO_IMAGE if side == "absent" else msgspec.Raw(json.dumps(item))
        image = None
        if side in ("good", "faulty"):
            image = Image(entity, key, item)
        if side == "faulty":
            image.fault = BadRecord("it lacks _et")
        raws.append(raw)
        images.append(image)
    return LogRecord("1", 1, 0, entity.table.declared, key, *raws, images={entity: tuple(images)})


def called_with(projector, old, new):
    """Returns the event that the function would get, or the reason for its dead letter, or None."""
    record = change_of(projector.entity, old, new)
    changes, fault = followed_changes(projector, record)
    if fault:
        return str(fault)
    (change,) = [as_change(projector, record, rows, "") for rows in changes] or [None]
    assert not change or (change.old is None) == (change.event == "created")
    return change and change.event


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("absent", "faulty", "it lacks _et"),
        ("good", "faulty", "it lacks _et"),
        ("faulty", "faulty", "it lacks _et"),
        ("faulty", "absent", "it lacks _et"),
        ("faulty", "good", "created"),
        ("faulty", "foreign", None),
    ],
)
@virtual
async def test_an_item_at_fault_is_a_dead_letter_until_it_is_created(old, new, outcome):
    plan = World([orders, recorder(Order)[0]]).plan
    assert called_with(plan.projections["notify"], old, new) == outcome

    projector = plan.projections["orders"]
    records, fault, _ = change_records(
        DocumentMapper(projector), change_of(projector.entity, old, new), version=2, idempotency_key=""
    )
    outcomes = [record.event for record in records]
    if fault:
        outcomes.append(str(fault))
    expected = [outcome] if outcome else []
    assert outcomes == expected


@pytest.mark.parametrize(
    ("on", "letters"),
    [
        ("created", [("absent", "faulty")]),
        ("updated", [("good", "faulty"), ("faulty", "faulty")]),
        ("removed", [("good", "faulty"), ("faulty", "absent")]),
    ],
)
@virtual
async def test_a_function_gets_no_letter_for_a_change_that_it_cannot_be_following(on, letters):
    projector = World([recorder(Order, on=on)[0]]).plan.projections["notify"]
    changes = [("absent", "faulty"), ("good", "faulty"), ("faulty", "faulty"), ("faulty", "absent")]
    assert [change for change in changes if called_with(projector, *change)] == letters
