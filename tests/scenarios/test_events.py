"""What a queue or a webhook is given: each change, through deploys, rebuilds, kills and dead letters."""

from decimal import Decimal

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tests.scenarios.models import Sale, bad_sale, sale, table
from tests.support.world import World, until, virtual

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


@virtual
async def test_a_removal_that_the_filter_cannot_judge_is_a_letter():
    world = world_of(sales(where=Sale.amount.gt(0), on="removed"))
    await world.rebuild()
    world.put(bad_sale(1))
    world.delete(sale(1))
    assert await world.catch_up()
    assert sent(world) == []
    assert len(await world.letters("sales")) == 1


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
async def test_only_a_rebuild_that_names_it_sends_the_rows_again_under_their_ids():
    world = world_of(sales())
    world.put(sale(1, 1))
    assert await world.catch_up()
    await world.rebuild()
    assert len(world.sinks["sales"].changes) == 1
    await world.rebuild("sales")
    assert len(world.sinks["sales"].changes) == 2
    assert sent(world) == [("created", None, 1)]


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
