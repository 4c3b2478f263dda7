"""Mutation members whose definition changes."""

from contextlib import suppress

import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.client import Delete, NeedsRebuild
from tests.scenarios.mutation_helpers import (
    CROP_ROW,
    TREE_KEY,
    anchors,
    build_errors,
    tree,
    world_with_apples,
)
from tests.support.clients import ClientWorld
from tests.support.orchard import crop, models, on_trees, orchard
from tests.support.world import virtual


@virtual
async def test_a_changed_definition_is_refused_until_it_is_built_and_then_the_old_one_is():
    old = models()
    new = models(unit="ounces")
    world, old_client = await world_with_apples(old)
    world.use([new.Crop])
    with pytest.raises(NeedsRebuild, match=r"another definition.*weight"):
        await world.client().delete(new.Apple, {"id": "0"})
    assert not await world.catch_up()
    await world.rebuild()
    await world.client().delete(new.Apple, {"id": "0"})
    with pytest.raises(NeedsRebuild, match="another definition"):
        await old_client.delete(old.Apple, {"id": "1"})
    assert crop(world) == (4, 4)


@virtual
async def test_a_worker_builds_a_higher_version_under_the_old_clients_writes_and_never_goes_back():
    old = models()
    new = models(unit="ounces", schema_version=2)
    world, old_client = await world_with_apples(old)
    world.use([new.Crop])
    world.start()
    written = 5
    with suppress(NeedsRebuild):
        while written < 500:
            await old_client.create(old.Apple(id=str(written)))
            written += 1
    assert await world.catch_up()
    assert 5 < written < 500
    assert crop(world) == (written, written)
    world.use([old.Crop])
    assert "deploy the newer models" in await build_errors(world)


@virtual
async def test_a_client_whose_models_lack_a_member_is_refused_until_that_is_dropped():
    schema = models()
    world, _ = await world_with_apples(schema)
    world.use([schema.Apple, schema.Tree])
    client = world.client()
    await client.create(schema.Tree(tree="t"))
    with pytest.raises(NeedsRebuild, match="tailrace drop crop"):
        await client.delete(schema.Apple, {"id": "0"})
    await drop(world.app(), "crop")
    await client.delete(schema.Apple, {"id": "0"})
    assert not anchors(world)


@virtual
async def test_a_new_key_or_attribute_leaves_nothing_of_the_old_one():
    old = models()
    renamed = models(stored_as="mass")
    moved = models(sk="NEW")
    world, _ = await world_with_apples(old, old.Crop, old.OnTree, count=1)
    world.use([renamed.Crop, renamed.OnTree])
    assert not await build_errors(world)
    assert set(world.raw_row("CROP#t", "CROP")) == {*CROP_ROW, "apples", "mass"}
    world.use([moved.Crop, moved.OnTree])
    assert not await build_errors(world)
    assert sorted(row["SK"] for row in world.raw()) == ["APPLE", "NEW", "NEW#0"]
    assert len(anchors(world)) == 1


@pytest.mark.parametrize(
    "change", [{"unit": "ounces"}, {"stored_as": "mass"}, {"sk": "NEW"}, {"lifetime": False}]
)
@virtual
async def test_a_lifetime_value_is_neither_lost_nor_reinterpreted_without_reset(change):
    old = models(lifetime=True)
    new = models(**{"lifetime": True, "schema_version": 2} | change)
    world, client = await world_with_apples(old)
    await client.delete(old.Apple, {"id": "0"})
    world.use([new.Crop])
    before = world.raw()
    assert "--reset" in await build_errors(world)
    assert not await world.catch_up()
    assert world.raw() == before
    assert not await build_errors(world, reset=True)
    assert [row.apples for row in world.rows(new.Crop)] == [4]


@virtual
async def test_an_accepted_change_keeps_the_rows_as_they_are():
    old = models(lifetime=True)
    new = models(lifetime=True, unit="ounces", schema_version=2)
    world, _ = await world_with_apples(old)
    world.use([new.Crop])
    assert await world.catch_up(accept=["crop"])
    await world.client().create(new.Apple(id="new"))
    assert crop(world) == (6, 51)


@virtual
async def test_a_view_that_moves_to_stream_mode_takes_only_the_new_clients():
    old = models()
    new = models(mode="stream", schema_version=2)
    world, old_client = await world_with_apples(old)
    world.use([new.Crop])
    assert await world.catch_up(adopt=True)
    with pytest.raises(NeedsRebuild, match="deploy the newer models"):
        await old_client.create(old.Apple(id="old"))
    await world.client().create(new.Apple(id="new"))
    assert await world.catch_up()
    assert crop(world) == (6, 60)
    assert anchors(world) == []


@virtual
async def test_a_view_that_leaves_stream_mode_is_built_once_the_old_workers_have_gone():
    old = models(mode="stream", source="outbox")
    new = models(source="outbox", schema_version=2)
    world, _ = await world_with_apples(old)
    worker = await world.running()
    world.use([new.Crop])
    assert "stop them first" in await build_errors(world)
    await worker.stop()
    assert await world.catch_up()
    await world.client().create(new.Apple(id="new"))
    assert await world.catch_up()
    assert crop(world) == (6, 60)
    assert world.outbox_rows() == []


@virtual
async def test_a_view_that_moves_to_another_table_leaves_no_row_in_the_first():
    old = models(table=tr.Table("reports", pk="PK", sk="SK"))
    new = models()
    world, _ = await world_with_apples(old)
    world.use([new.Crop])
    assert not await build_errors(world)
    assert crop(world) == (5, 50)
    assert world.raw("reports") == []


@virtual
async def test_reset_removes_history_rows():
    schema = models(history=False)
    history = models(lifetime=True)
    world, client = await world_with_apples(history, history.OnTree, count=2)
    await client.delete(history.Apple, {"id": "0"})
    assert not await build_errors(world)
    assert len(on_trees(world)) == 2
    world.use([schema.OnTree])
    assert "--reset" in await build_errors(world)
    world.use([history.OnTree])
    assert not await build_errors(world, reset=True)
    assert on_trees(world) == [("t", "1", 10)]


@virtual
async def test_a_count_of_removals_that_the_first_release_took_downwards_is_turned_round():
    schema = models(on="removed")
    world = ClientWorld([schema.Crop])
    world.put(schema.Apple(id="0"), CROP_ROW | {"apples": -3, "weight": 0})
    with pytest.raises(NeedsRebuild):
        await world.client().delete(schema.Apple, {"id": "0"})
    assert await world.catch_up()
    await world.client().delete(schema.Apple, {"id": "0"})
    assert crop(world) == (4, 10)


@pytest.mark.parametrize(
    ("on", "stored", "flag", "right"),
    [
        ("removed", (-3, -30), "reset", (1, 10)),
        ("removed", (3, 30), "adopt", (4, 40)),
        (("updated", "removed"), (-3, 0), "reset", (1, 10)),
        (("updated", "removed"), (0, 7), "reset", (1, 10)),
    ],
)
@virtual
async def test_a_sum_of_events_with_no_record_waits_for_a_person(on, stored, flag, right):
    schema = models(on=on)
    world = ClientWorld([schema.Crop])
    world.put(schema.Apple(id="0"), CROP_ROW | {"apples": stored[0], "weight": stored[1]})

    assert not await world.catch_up()
    refused = await build_errors(world)
    with pytest.raises(NeedsRebuild, match="tailrace rebuild crop"):
        await world.client().delete(schema.Apple, {"id": "0"})

    assert "rebuild crop --reset" in refused
    assert "rebuild crop --adopt" in refused
    assert crop(world) == stored
    assert not await build_errors(world, **{flag: True})
    await world.client().delete(schema.Apple, {"id": "0"})
    assert not await build_errors(world)
    assert crop(world) == right


@virtual
async def test_an_absent_owner_keeps_its_lifetime_values_when_its_stream_members_go():
    schema = models()

    def trees(version):
        class Tree(tr.Entity, table=orchard, pk="TREE#{tree}", sk="TREE", schema_version=version):
            tree: tr.Attr[str]
            apples: tr.Derived[int] = tr.derived(
                lambda: tr.count(schema.Apple, mode="mutation", lifetime=True)
            )
            if version == 1:
                grams: tr.Derived[int] = tr.derived(lambda: tr.total(schema.Apple.grams))

        return Tree

    schema.Tree = trees(1)
    new = trees(2)
    world, client = await world_with_apples(schema, schema.Tree, schema.Apple)
    assert await world.catch_up()
    await client.transact(Delete(schema.Apple, {"id": "0"}), Delete(schema.Tree, TREE_KEY))
    world.use([new, schema.Apple])
    assert await world.catch_up()
    await world.client().create(new(tree="t"))
    assert tree(world)[0] == 5


@pytest.mark.parametrize("lifetime", [False, True])
@virtual
async def test_a_row_whose_sources_have_all_gone_takes_a_new_constant(lifetime):
    schema = models()

    def picked(version, **constants):
        count = tr.count(schema.Apple, mode="mutation", lifetime=lifetime)
        members = {"tree": tr.key(schema.Apple.tree), "apples": count, **constants}
        return type("Picked", (tr.View,), members, pk="PICKED#{tree}", sk="PICKED", schema_version=version)

    world, client = await world_with_apples(schema, picked(1), count=1)
    await client.delete(schema.Apple, {"id": "0"})
    world.use([picked(2, kind=tr.constant("picked"))])
    assert await world.catch_up()
    row = world.raw_row("PICKED#t", "PICKED")
    assert (row["apples"], row.get("kind")) == (int(lifetime), "picked")
