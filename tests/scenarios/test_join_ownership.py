"""Joins and lookups beside other writers: an old handler, another state table, and whoever edits a row."""

import anyio
import pytest

from tailrace.admin.drop import drop
from tailrace.dynamo.tables import table_specification
from tailrace.state.table import state_schema
from tests.scenarios.social import (
    ELSEWHERE,
    SocialWorld,
    author_name,
    card,
    declare,
    follow,
    like_count,
    post,
    timeline,
    user,
    user_posts,
)
from tests.support.world import until, virtual


def feed_row(follower, number, text):
    return {"PK": f"FEED#{follower}", "SK": str(number), "text": text}


def handlers_world(name):
    """Returns a world in which a handler has kept this projection's rows, and not quite right."""
    s = declare(by=author_name) if name == "post" else declare()
    world = SocialWorld(s, *{"feed": [timeline(s)], "card": [card(s)], "post": []}[name])
    rows = {
        "feed": [feed_row("x", 1, "hello"), feed_row("y", 1, "stale"), feed_row("gone", 1, "hello")],
        "card": [{"PK": f"CARD#{number}", "SK": "CARD", "text": "hello", "by": "A"} for number in (1, 2, 9)],
        "post": [world.written[f"POST#{number}", "POST"] | {"by": "A"} for number in (1, 2, 3)],
    }
    world.put(*rows[name])
    return world


@pytest.mark.parametrize("name", ["feed", "card", "post"])
@virtual
async def test_a_handlers_rows_are_taken_over_only_by_adoption(name):
    world = handlers_world(name)
    before = world.raw()
    assert not await world.catch_up()
    assert "--adopt" in (await world.refusals())[name]
    assert world.raw() == before
    assert world.kept_for_rows() == []

    await world.settle(adopt=True)
    world.write(user("b", "Bea"))
    await world.settle()
    await world.assert_as_if_built_afresh()


@pytest.mark.parametrize("name", ["feed", "card", "post"])
@virtual
async def test_a_purge_after_a_refused_build_leaves_the_handlers_rows(name):
    world = handlers_world(name)
    before = world.raw()
    assert not await world.catch_up()
    await drop(world.app(), name, purge=True)
    assert world.raw() == before


@virtual
async def test_a_second_purge_leaves_the_names_that_the_application_has_written_since():
    world = await SocialWorld.built(declare(by=author_name))
    await drop(world.app(), "post", purge=True)
    assert set(world.shown("POST#", "by").values()) == {None}
    world.put(post(1) | {"by": "mine"})
    await drop(world.app(), "post", purge=True)
    assert world.shown("POST#", "by")["1"] == "mine"


@virtual
async def test_a_lookup_is_refused_an_attribute_that_the_application_writes_beside_a_count():
    world = await SocialWorld.built(declare(likes=like_count))
    world.put(world.raw_row("POST#2", "POST") | {"by": "mine"})
    await world.deploy(declare(version=2, likes=like_count, by=author_name))
    assert "--adopt" in (await world.refusals())["post"]
    assert world.shown("POST#", "by") == {"1": None, "2": "mine", "3": None}


@pytest.mark.parametrize("loss", ["lost", "cloned"])
@pytest.mark.parametrize("counts", [{}, {"likes": like_count}], ids=["alone", "beside a count"])
@virtual
async def test_another_state_table_is_a_loud_stop_that_a_rebuild_ends(loss, counts):
    s = declare(by=author_name, **counts)
    world = await SocialWorld.built(s, timeline(s), card(s), user_posts(s))
    if loss == "cloned":
        world.store.clone("app", "copy")
        world.store.call("DeleteTable", TableName="app")
        world.settings["tables"] = {"app": "copy"}
        await world.deploy(s, *world.declared[-3:])
    world.store.call("DeleteTable", TableName="state")
    world.store.call("CreateTable", **table_specification(state_schema("state"), stream=False))
    world.write(user("a", "Ann"))
    world.remove(user("b"), follow("x"))
    before = world.raw()
    assert not await world.catch_up()
    assert world.raw() == before

    # A looked-up field has no stamp, so only that of a count shows who wrote it.
    await world.rebuild(adopt=not counts)
    world.write(user("a", "Anna"))
    await world.settle()
    await world.assert_as_if_built_afresh()


@virtual
async def test_an_item_at_a_pairs_key_is_left_alone_and_the_row_follows_once_it_has_gone():
    s = declare()
    world = await SocialWorld.built(s, timeline(s))
    await world.running()
    mine = {"PK": "FEED#z", "SK": "1", "mine": True}
    world.put(mine)
    for change in (world.write, world.remove, world.write):
        change(follow("z"))
        await anyio.sleep(3)
        assert world.raw_row("FEED#z", "1") == mine
    assert [letter.kind for letter in await world.letters("feed")] == ["blocked"]

    world.delete(mine)
    await until(lambda: world.feed() == world.right_feed(), within=600, every=5)
    await anyio.sleep(1)
    assert await world.letters("feed") == []


def without_bookkeeping(row):
    return {name: value for name, value in row.items() if not name.startswith("_tr")}


DAMAGE = {
    "deleted": lambda row: None,
    "edited": lambda row: row | {"text": "wrong"},
    "overwritten": lambda row: without_bookkeeping(row) | {"text": "wrong"},
    "written back with no stamp": without_bookkeeping,
}
LOOKUP_DAMAGE = {
    "given another name": lambda row: row | {"by": "wrong"},
    "stripped of its name": lambda row: {name: value for name, value in row.items() if name != "by"},
    "given another parent": lambda row: row | {"_trVia": {"by": row["_trVia"]["by"].replace("#a", "#b")}},
    "given no parent": lambda row: row | {"_trVia": "nonsense"},
}


def damage(world, table, prefix, how):
    row = world.under(prefix)[0]
    if damaged := how(row):
        world.put(damaged, table=table)
    else:
        world.delete(row, table=table)


@pytest.mark.parametrize("table", ["app", "elsewhere"])
@virtual
async def test_a_lookup_views_row_is_put_right_in_any_table(table):
    s = declare()
    world = await SocialWorld.built(s, card(s, table=ELSEWHERE) if table == "elsewhere" else card(s))
    entries = world.kept_for_rows()
    await world.running()
    for name, how in (DAMAGE | LOOKUP_DAMAGE).items():
        right = list(map(without_bookkeeping, world.under("CARD#")))
        damage(world, table, "CARD#1", how)
        await anyio.sleep(8)
        assert list(map(without_bookkeeping, world.under("CARD#"))) == right, name
        world.write(user("a", name))
        await anyio.sleep(8)
        assert world.shown("CARD#", "by")["1"] == name
        assert world.kept_for_rows() == entries, name


@virtual
async def test_a_joins_row_is_put_right_in_a_sources_table():
    s = declare()
    world = await SocialWorld.built(s, timeline(s))
    right = world.under("FEED#")
    await world.running()
    for name, how in DAMAGE.items():
        damage(world, "app", "FEED#", how)
        await anyio.sleep(8)
        assert world.under("FEED#") == right, name


@virtual
async def test_a_joins_row_in_another_table_is_drift_that_a_rebuild_ends():
    s = declare()
    world = await SocialWorld.built(s, timeline(s, table=ELSEWHERE))
    right = world.under("FEED#")
    for name, how in DAMAGE.items():
        damage(world, "elsewhere", "FEED#", how)
        assert len((await world.drift())["feed"]) == 1, name
        await world.rebuild(adopt=True)
        assert world.under("FEED#") == right, name


@virtual
async def test_a_joins_row_that_someone_restores_after_its_pair_has_gone_is_drift():
    s = declare()
    world = await SocialWorld.built(s, timeline(s))
    row = world.raw_row("FEED#x", "1")
    world.remove(follow("x"))
    await world.settle()
    world.put(row)
    await world.settle()
    assert [difference.kind for difference in (await world.drift())["feed"]] == ["extra"]


@virtual
@pytest.mark.parametrize("added", [{}, {"seen": True}])
async def test_a_joins_row_that_is_overwritten_by_an_older_version_of_itself_is_put_right(added):
    s = declare()
    world = await SocialWorld.built(s, timeline(s))
    older = world.raw_row("FEED#x", "1")
    world.write(post(1, text="edited"))
    await world.settle()
    world.put(older | added)
    await world.settle()
    assert world.feed() == world.right_feed()


@virtual
async def test_verify_says_which_differing_rows_it_could_not_judge_under_traffic():
    s = declare()
    world = await SocialWorld.built(s, timeline(s, table=ELSEWHERE))
    (row,) = world.under("FEED#x")
    world.remove(follow("x"))
    await world.settle()
    world.put(row, table="elsewhere")
    await world.running()

    async def keep_editing():
        while True:
            world.write(post(1, text=str(anyio.current_time())))
            await anyio.sleep(0.5)

    async with anyio.create_task_group() as group:
        group.start_soon(keep_editing)
        verdict = (await world.verify())["feed"]
        group.cancel_scope.cancel()
    assert verdict.drift == 0
    assert ["changed meanwhile" in part for part in verdict.not_compared] == [True]
    assert (await world.verify())["feed"].drift == 1
