"""Dead letters: what they hold, redriving them, and floods."""

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tests.scenarios.models import Listing, Sale, Takings, bad_sale, counted, mirror, sale
from tests.support.world import World, until, virtual


@virtual
async def test_a_views_letter_stays_until_the_row_is_valid_or_gone():
    world = World([Takings, Listing])
    node = await world.running()
    world.put(sale(1), bad_sale(1), bad_sale(2))
    await until(lambda: node.metric("dead_letters", "takings") == 2)
    assert counted(world) == 0
    assert len(world.rows(Listing)) == 2
    assert await world.letters("listing") == []
    assert node.metric("errors_total", "takings", kind="record") == 2
    letters = await world.letters("takings")
    assert {await world.redrive(letter) for letter in letters} == {
        "Sale.amount should be decimal, but is text"
    }

    world.put(sale(1, 5))
    world.delete(sale(2))
    assert [await world.redrive(letter) for letter in letters * 2] == [""] * 4
    await until(lambda: node.metric("dead_letters", "takings") == 0 and counted(world) == 1)
    assert world.get(Takings, shop="s").amount == 5


async def with_a_rejected_document(backfilled=False):
    world = World([mirror])
    sink = world.sinks["mirror"]
    sink.rejects = lambda document: document["amount"] == 13
    if not backfilled:
        await world.rebuild()
    world.put(sale(1, 12), sale(1, 13), sale(2))
    assert await world.catch_up()
    (letter,) = await world.letters("mirror")
    assert list(sink.shown) == ["2"]
    assert "unfit" in await world.redrive(letter)
    sink.rejects = lambda document: False
    return world, sink, letter


@pytest.mark.parametrize("backfilled", [False, True])
@virtual
async def test_a_rejected_document_is_redriven_and_that_is_safe_to_repeat(backfilled):
    world, sink, letter = await with_a_rejected_document(backfilled)
    assert [await world.redrive(letter), await world.redrive(letter)] == ["", ""]
    assert sink.shown["1"] == {"amount": 13}
    assert await world.letters("mirror") == []


@pytest.mark.parametrize("applied_first", [False, True])
@pytest.mark.parametrize("later", [[14], [None], [14, 13], [13, None]])
@virtual
async def test_a_redrive_never_undoes_a_newer_change(later, applied_first):
    world, sink, letter = await with_a_rejected_document()
    for amount in later:
        if amount:
            world.put(sale(1, amount))
        else:
            world.delete(sale(1))
    if applied_first:
        assert await world.catch_up()
    assert await world.redrive(letter) == ""
    assert await world.catch_up()
    document = {"amount": later[-1]} if later[-1] else None
    assert sink.shown.get("1") == document

    world.put(sale(1, 15))
    assert await world.catch_up()
    assert sink.shown["1"] == {"amount": 15}, "nor does it block a later one"


@virtual
async def test_an_old_letter_does_not_hide_a_missing_document_from_verify():
    world, sink, _ = await with_a_rejected_document()
    assert [difference.kind for difference in (await world.verify())["mirror"].differences] == ["rejected"]
    world.put(sale(1, 14))
    assert await world.catch_up()
    for records in sink._records.values():
        del records["1"]
    assert [difference.kind for difference in (await world.drift()).get("mirror", [])] == ["missing"]


@pytest.mark.parametrize("pause", [0, 0.5])
@virtual
async def test_a_flood_in_a_view_that_has_run_well_holds_up_no_other_tenant(pause):
    world = World([Takings, Listing], flood_rows=20)
    node = await world.running()
    for n in range(150):
        world.put(bad_sale(n), sale(f"good{n}", shop="other"))
        world.delete(sale(f"good{n - 1}"))
        await anyio.sleep(pause)
    await anyio.sleep(20)

    assert not node.worker.report().unready
    assert counted(world, "other") == 1
    assert len(await world.letters("takings")) == 150
    await world.rebuild("takings")
    assert counted(world, "other") == 1
    assert len(await world.letters("takings")) == 150

    world.put(*map(sale, range(100)))
    world.delete(*map(sale, range(100, 150)))
    await anyio.sleep(20)
    assert counted(world) == 100
    assert await world.letters("takings") == []


@virtual
async def test_a_flood_of_rejections_pauses_a_projector_and_loses_nothing():
    world = World([mirror], flood_rows=20)
    node = await world.running()
    sink = world.sinks["mirror"]
    sink.rejects = lambda document: True
    world.put(*map(sale, range(50)))
    await until(lambda: node.report("mirror").paused)
    assert len(await world.letters("mirror")) == 3

    sink.rejects = lambda document: False
    await until(lambda: len(sink.shown) == 50 and not node.report("mirror").paused, within=90)
    await anyio.sleep(10)
    assert await world.letters("mirror") == [], "the flood's examples close once the sink takes them"


@virtual
async def test_one_bad_row_never_pauses_however_often_it_is_written():
    @tr.consumer(Sale)
    async def fussy(change):
        raise ValueError

    world = World([Takings, mirror, fussy], flood_rows=5)
    node = await world.running()
    for turn in range(30):
        world.put(*(bad_sale(1, turn=turn, n=n) for n in range(10)))
        await anyio.sleep(1)
        assert not node.worker.report().unready
    assert [len(await world.letters(name)) for name in ("takings", "mirror", "fussy")] == [1, 1, 300]


@virtual
async def test_scattered_bad_rows_among_good_ones_are_no_flood():
    world = World([Takings], flood_rows=5)
    node = await world.running()
    for n in range(20):
        world.put(bad_sale(f"bad{n}"), sale(n), sale(n, 2))
        await anyio.sleep(1)
    assert node.worker.report().unready == []
    assert counted(world) == 20
    assert len(await world.letters("takings")) == 20


@virtual
async def test_bytes_survive_a_view_a_dead_letter_and_a_redrive():
    awkward = b"\x00\xff\x80"

    class Blob(tr.Entity, table=tr.Table("blobs", pk=("PK", "B"), sk="SK"), pk="{id}", sk="BLOB"):
        id: Attr[bytes]
        data: Attr[bytes]

    class ByData(tr.View, pk="{data}", sk="ID#{id}"):
        data = tr.key(Blob.data)
        id = tr.key(Blob.id)

    seen = []

    @tr.consumer(Blob)
    async def fails_once(change):
        seen.append((change.new.id, change.new.data))
        assert len(seen) > 1

    world = World([ByData, fails_once])
    await world.rebuild()
    world.put(Blob(id=awkward, data=awkward))
    assert await world.catch_up()
    (letter,) = await world.letters("fails_once")
    assert await world.redrive(letter) == ""
    assert seen == [(row.id, row.data) for row in world.rows(ByData)] * 2 == [(awkward, awkward)] * 2
    assert await world.drift() == {}


@virtual
async def test_a_rebuild_amid_a_flood_counts_each_repaired_row_once():
    class Ever(tr.View, pk="EVER", sk="EVER"):
        amount = tr.total(Sale.amount, lifetime=True)

    world = World([Ever], flood_rows=20, batch_records=30)
    world.store.quirks.page_size = lambda operation, most: 30
    await world.rebuild()
    world.put(*map(bad_sale, range(60)))
    assert await world.catch_up()
    world.put(*map(sale, range(60)))
    await world.rebuild()
    assert await world.catch_up()
    assert world.get(Ever).amount == 60
