"""What a queue or a webhook is given: each change, through deploys, rebuilds, kills and dead letters."""

import random
from decimal import Decimal
from itertools import groupby

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.dead_letters import find_letters, redrive_letters
from tailrace.tasks import task_group
from tests.scenarios.models import Sale, bad_sale, sale, table
from tests.support.world import DAY, FickleSink, World, until, virtual

QUEUE = {"memory": {"type": "sqs"}}
LOG = {"memory": {"type": "s3"}}


def sales(**options):
    return tr.export(Sale, sink="memory", name="sales", **options)


def world_of(export, sinks=QUEUE, **settings):
    world = World([export], sinks=sinks, **settings)
    world.sinks["sales"].keeps = "changes"
    return world


def sent(world):
    """Returns each change's event and amounts, in the order of first arrival. A repeat must be alike."""
    first = {}
    for one in world.sinks["sales"].changes:
        told = (one.event, one.old and one.old["amount"], one.document and one.document["amount"])
        assert first.setdefault(one.idempotency_key, (told, one.changed_at)) == (told, one.changed_at)
    return [told for told, _ in first.values()]


def held(world):
    """Returns the documents, by id, of a receiver that drops an event whose id it has seen."""
    first = {}
    for one in world.sinks["sales"].changes:
        first.setdefault(one.idempotency_key, one)
    documents = {one.id: one.document for one in first.values()}
    return {id: document for id, document in documents.items() if document is not None}


def amounts(world):
    return sorted(document["amount"] for document in held(world).values())


EVERY_CHANGE = [
    ("created", None, 0),
    ("updated", 0, 1),
    ("updated", 1, 2),
    ("updated", 2, 2),
    ("removed", 2, None),
    ("created", None, 3),
    ("removed", 3, None),
]


@pytest.mark.parametrize("sinks", [QUEUE, LOG], ids=["queue", "log"])
@pytest.mark.parametrize(
    ("options", "followed"),
    [
        ({}, range(7)),
        ({"backfill": False}, range(1, 7)),
        ({"on": "removed"}, [4, 6]),
        ({"on": ("created", "updated")}, [0, 1, 2, 3, 5]),
        ({"ignore_ttl": True}, range(6)),
        ({"on": "updated", "fields": [Sale.amount]}, [1, 2]),
    ],
)
@virtual
async def test_it_gets_the_changes_that_it_follows_with_both_documents(sinks, options, followed):
    world = world_of(sales(**options), sinks)
    world.put(sale(1, 0))
    await anyio.sleep(600)
    await world.rebuild()
    world.put(sale(1, 1), sale(1, 2), sale(1, 2, "elsewhere"))
    world.delete(sale(1))
    world.put(sale(1, 3))
    world.expire(sale(1))
    assert await world.catch_up()
    assert sent(world) == [EVERY_CHANGE[index] for index in followed]


@pytest.mark.parametrize(
    ("sinks", "enters", "leaves"), [(QUEUE, "created", "removed"), (LOG, "updated", "updated")]
)
@virtual
async def test_nothing_is_told_of_a_row_while_the_filter_leaves_it_out(sinks, enters, leaves):
    world = world_of(sales(where=Sale.amount.gt(10)), sinks)
    await world.rebuild()
    world.put(*(sale(1, amount) for amount in (1, 2, 11, 12, 3, 4)))
    world.delete(sale(1))
    assert await world.catch_up()
    assert sent(world) == [(enters, None, 11), ("updated", 11, 12), (leaves, 12, None)]


@pytest.mark.parametrize("sinks", [QUEUE, LOG], ids=["queue", "log"])
@virtual
async def test_a_row_that_has_gone_bad_is_still_seen_to_be_mended_or_removed(sinks):
    world = world_of(sales(where=Sale.shop.eq("s")), sinks)
    await world.rebuild()
    world.put(sale(1, 1), bad_sale(1), sale(1, 2), bad_sale(1), bad_sale(2, shop="left out"))
    world.delete(sale(1), sale(2))
    assert await world.catch_up()
    assert sent(world) == [("created", None, 1), ("updated", None, 2), ("removed", None, None)]
    assert len(await world.letters("sales")) == 2


@pytest.mark.parametrize("sinks", [QUEUE, LOG], ids=["queue", "log"])
@pytest.mark.parametrize("key", [None, Sale.id])
@virtual
async def test_cleaning_up_rows_that_the_filter_could_not_judge_is_no_failure(sinks, key):
    world = world_of(sales(where=Sale.amount.gt(10), key=key), sinks)
    world.put(*(sale(n, 20) for n in range(200)), *(bad_sale(f"b{n}") for n in range(120)))
    await anyio.sleep(600)
    assert await world.catch_up()
    letters = await world.letters("sales")
    world.put(*(sale(f"b{n}", 1) for n in range(110)))
    world.delete(*(sale(f"b{n}") for n in range(110, 120)))
    assert await world.catch_up()
    assert await world.letters("sales") == letters
    removals = [one for one in world.sinks["sales"].changes if one.document is None]
    assert len({one.id for one in removals}) == 120, "any of them may have been sent before it went bad"


@virtual
async def test_a_row_whose_key_field_has_gone_bad_is_removed_under_the_id_that_it_had():
    world = world_of(sales(key=Sale.id))
    await world.rebuild()
    world.put(sale(1), sale(2), bad_sale(1, amount=1) | {"id": "2"})
    world.delete(sale(1))
    assert await world.catch_up()
    assert list(held(world)) == ["2"]


@pytest.mark.parametrize(("sinks", "options"), [(QUEUE, {}), (LOG, {"backfill": False})])
@virtual
async def test_a_new_definition_misses_no_change_and_sends_no_row_again(sinks, options):
    world = world_of(sales(**options), sinks)
    await world.rebuild()
    world.put(sale(1, 1))
    assert await world.catch_up()
    world.put(sale(2, 2), sale(2, 3))
    world.delete(sale(2))
    await anyio.sleep(600)
    world.use([sales(schema_version=2, where=Sale.amount.gt(0), **options)])
    assert await world.catch_up()
    assert sent(world) == [
        ("created", None, 1),
        ("created", None, 2),
        ("updated", 2, 3),
        ("removed", 3, None),
    ]


@virtual
async def test_only_a_rebuild_that_names_it_sends_the_rows_again():
    world = world_of(sales())
    world.put(sale(1, 1), bad_sale(2))
    assert await world.catch_up()
    await world.rebuild()
    assert len(world.sinks["sales"].changes) == 1
    await world.rebuild("sales")
    assert sent(world) == [("created", None, 1)] * 2
    assert len(await world.letters("sales")) == 1


@virtual
async def test_a_rebuild_repairs_a_row_that_went_back_to_an_earlier_value_in_a_gap():
    world = world_of(sales())
    world.put(sale(1, 1))
    await anyio.sleep(600)
    assert await world.catch_up()
    world.put(sale(1, 2))
    assert await world.catch_up()
    world.put(sale(1, 1))
    await anyio.sleep(2 * DAY)
    assert not await world.catch_up()
    await world.rebuild("sales")
    assert amounts(world) == [1]


@pytest.mark.parametrize("is_interrupted", [False, True])
@virtual
async def test_the_rows_of_a_new_definition_are_new_events(is_interrupted):
    class Slim(tr.Entity, table=table, pk="SALE#{id}", sk="SALE"):
        id: Attr[str]

    world = world_of(tr.export(Slim, sink="memory", name="sales"))
    world.put(bad_sale(1, amount=7))
    await anyio.sleep(600)
    if is_interrupted:
        await interrupt_the_load(world)
    else:
        assert await world.catch_up()
    world.use([sales(schema_version=2)])
    await world.rebuild("sales")
    assert amounts(world) == [7]


async def interrupt_the_load(world):
    """Kills a worker once it has sent the rows, and before its generation is ready."""
    sink = world.sinks["sales"]
    publish = sink.publish
    sink.publish = lambda generation: anyio.sleep_forever()
    worker = world.start("interrupted")
    await until(lambda: sink.changes)
    worker.kill()
    sink.publish = publish


@virtual
async def test_after_an_interrupted_load_the_changes_since_go_before_the_rows():
    world = world_of(sales())
    world.put(sale("same", 9), sale("changed", 1), sale("gone", 5))
    await anyio.sleep(600)
    await interrupt_the_load(world)
    world.put(sale("changed", 2))
    world.stream.rollover(world.stream.open_shards[0])
    world.put(sale("changed", 3))
    world.delete(sale("gone"))
    await anyio.sleep(600)
    assert await world.catch_up()
    world.put(sale("changed", 4))
    assert await world.catch_up()
    assert sent(world)[3:] == [
        ("updated", 1, 2),
        ("updated", 2, 3),
        ("removed", 5, None),
        ("created", None, 3),
        ("updated", 3, 4),
    ]
    assert len(world.sinks["sales"].changes) == 3 + 5 + 1, "only the unchanged row came twice"


def as_consumer(told):
    @tr.consumer(Sale, name="sales")
    async def note(change):
        row = change.new or change.old
        told.append((change.idempotency_key, row.id, change.new and change.new.amount))

    return note


@pytest.mark.parametrize("receiver", ["queue", "consumer"])
@pytest.mark.parametrize("seed", range(3))
@virtual
async def test_a_rebuild_beside_a_worker_never_sends_a_row_after_a_later_change(receiver, seed):
    told = []
    # The longer these are, the later an old lane hears that it has been replaced.
    slow = {"checkpoint_seconds": 1 + 20 * seed, "lease_seconds": 10 + 25 * seed}
    world = world_of(sales(), **slow) if receiver == "queue" else World([as_consumer(told)], **slow)
    chance = random.Random(seed)
    await world.running()

    async def write():
        for amount in range(1, 1500):
            if chance.random() < 0.2:
                world.delete(sale(chance.randrange(40)))
            else:
                world.put(sale(chance.randrange(40), amount))
            if amount % 400 == 0:
                world.stream.rollover(world.stream.open_shards[0])
            await anyio.sleep(0.05)

    async with task_group() as group:
        group.start_soon(write)
        await anyio.sleep(20 + 7 * seed)
        await world.rebuild("sales")
    await anyio.sleep(90)

    if receiver == "queue":
        changes = world.sinks["sales"].changes
        told = [(one.idempotency_key, one.id, one.document and one.document["amount"]) for one in changes]
    first = {}
    for key, *change in told:
        first.setdefault(key, change)
    by_row = {}
    for id, amount in first.values():
        by_row.setdefault(id, []).append(amount)
    for history in by_row.values():
        values = [amount for amount, _ in groupby(history) if amount]  # a row may repeat its last change
        assert values == sorted(set(values))
    final = sorted(history[-1] for history in by_row.values() if history[-1])
    assert final == sorted(row.amount for row in world.rows(Sale))


@pytest.mark.parametrize("before", [{"memory": {"type": "postgres"}}, QUEUE], ids=["state", "another queue"])
@virtual
async def test_a_queue_that_takes_another_sinks_place_gets_the_rows(before):
    world = World([sales()], sinks=before)
    world.put(sale(1, 1), bad_sale(2))
    await anyio.sleep(600)
    assert await world.catch_up()
    world.settings["sinks"] = {"other": {"type": "sqs"}}
    world.use([tr.export(Sale, sink="other", name="sales", schema_version=2)])
    world.sinks["sales"] = FickleSink("changes")
    assert await world.catch_up()
    assert sent(world) == [("created", None, 1)]
    assert len(await world.letters("sales")) == 1


@virtual
async def test_a_backfills_letter_outlives_a_new_definition_that_mends_it():
    class Loose(tr.Entity, table=table, pk="SALE#{id}", sk="SALE"):
        id: Attr[str]
        amount: Attr[object]

    world = world_of(sales())
    world.put(bad_sale(1), sale(2))
    assert await world.catch_up()
    world.use([tr.export(Loose, sink="memory", name="sales", schema_version=2)])
    assert await world.catch_up()
    (letter,) = await world.letters("sales")
    assert await world.redrive(letter) == ""
    assert sent(world) == [("created", None, 1), ("created", None, "many")]
    assert all(one.idempotency_key for one in world.sinks["sales"].changes)


@virtual
async def test_a_redrive_sends_the_same_event_and_undoes_no_later_one_unless_forced():
    world = world_of(sales())
    sink = world.sinks["sales"]
    offered = []
    write = sink.write

    async def noting(batch):
        offered.extend((one.idempotency_key, one.event, one.old, one.changed_at) for one in batch.records)
        return await write(batch)

    sink.write = noting
    sink.rejects = lambda document: document["amount"] == 9
    await world.rebuild()
    world.put(sale(1, 1), sale(1, 9), sale(2, 9), sale(2, 2))
    assert await world.catch_up()
    sink.rejects = lambda document: False
    last, overtaken = sorted(await world.letters("sales"), key=lambda letter: letter.key)
    assert await world.redrive(last) == ""
    assert "--force" in await world.redrive(overtaken)
    assert await world.redrive(overtaken, force=True) == ""
    assert offered[4:] == offered[1:3]
    assert all(changed_at for *_, changed_at in offered)


async def redrive_all(world):
    """Returns whether each letter closed, in the log's order."""
    app = world.app()
    async with find_letters(app) as letters:
        return [outcome.error is None async for outcome in redrive_letters(app, letters)]


@virtual
async def test_an_items_letters_are_redriven_in_order_back_to_the_last_change_that_was_delivered():
    world = world_of(sales())
    sink = world.sinks["sales"]
    await world.rebuild()
    sink.rejects = lambda document: document["amount"] != 2
    world.put(*(sale(1, amount) for amount in range(1, 6)), sale(2, 7), sale(2, 8), sale(2, 2))
    assert await world.catch_up()
    sink.rejects = lambda document: False
    assert await redrive_all(world) == [False, True, True, True, False, False]
    assert [new for *_, new in sent(world)] == [2, 2, 3, 4, 5]


@virtual
async def test_a_letter_from_an_earlier_log_does_not_outrank_the_new_ones_rows():
    world = world_of(sales(ignore_ttl=True), LOG)
    sink = world.sinks["sales"]
    await world.rebuild()
    sink.rejects = lambda document: document["amount"] == 9
    world.put(sale(1, 9), sale(1, 2))
    assert await world.catch_up()
    await anyio.sleep(600)
    sink.rejects = lambda document: False
    await world.rebuild()
    assert await redrive_all(world) == [False]


@virtual
async def test_a_worker_that_is_killed_again_and_again_gets_through_a_slow_backlog():
    world = world_of(sales(), lease_seconds=2, checkpoint_seconds=1)
    sink = world.sinks["sales"]
    write = sink.write

    async def slowly(batch):
        await anyio.sleep(len(batch.records) / 25)
        return await write(batch)

    sink.write = slowly
    await world.rebuild()
    world.put(*(sale(n % 7, n) for n in range(1000)))
    for life in range(4):
        worker = world.start(f"w{life}")
        await anyio.sleep(29)
        worker.kill()
    assert [new for *_, new in sent(world)] == list(range(1000))


class Basket(tr.Entity, table=table, pk="BASKET#{id}", sk="BASKET"):
    id: Attr[str]
    lines: Attr[list[dict[str, object]]]
    size: tr.Derived[int] = tr.derived(lambda: tr.count(Sale), key=lambda: {"id": Sale.shop})


class Line(tr.Element, of=Basket.lines):
    amount: Attr[Decimal]
    note: Attr[str | None]


@virtual
async def test_elements_are_chosen_one_by_one():
    world = world_of(
        tr.export(Line, sink="memory", name="sales", on=("updated", "removed"), fields=Line.amount)
    )
    await world.rebuild()
    world.put(Basket(id="s", lines=[{"amount": 1}, {"amount": 2}, {"amount": 3}]))
    world.put(Basket(id="s", lines=[{"amount": 1, "note": "n"}, {"amount": 4}]))
    assert await world.catch_up()
    assert sent(world) == [("updated", 2, 4), ("removed", 3, None)]


@virtual
async def test_a_redrive_brings_back_every_element_that_a_bad_list_took_away():
    class Loose(tr.Element, of=Basket.lines):
        amount: Attr[object]

    world = world_of(tr.export(Line, sink="memory", name="sales"))
    await world.rebuild()
    world.put(Basket(id="s", lines=[{"amount": 1}, {"amount": 2}]))
    world.put(Basket(id="s", lines=[{"amount": 1}, {"amount": "many"}]))
    assert await world.catch_up()
    assert held(world) == {}
    world.use([tr.export(Loose, sink="memory", name="sales", schema_version=2)])
    assert await world.catch_up()
    assert await redrive_all(world) == [True]
    assert [document["amount"] for document in held(world).values()] == [1, "many"]


@pytest.mark.parametrize("whole", [False, True])
@virtual
async def test_a_derived_fields_change_is_an_event_and_bookkeeping_is_none(whole):
    world = world_of(tr.export(Basket, sink="memory", name="sales", whole=whole))
    await world.running()
    changes = world.sinks["sales"].changes
    for item in (Basket(id="s", lines=[]), sale(1), sale(2)):
        world.put(item)
        await anyio.sleep(20)
    await world.rebuild("basket")
    await anyio.sleep(20)
    await until(lambda: changes[-1].document["size"] == 2)
    assert all(one.old != one.document for one in changes)
    assert [one.old for one in changes[1:]] == [one.document for one in changes[:-1]]
