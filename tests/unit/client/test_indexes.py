"""Indexes whose keys have several attributes, and indexes that project only some."""

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.check.live import check_deployment
from tailrace.client import TooLarge
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.tables import table_specification
from tailrace.testing import Harness
from tests.support import league
from tests.support.clients import ClientWorld
from tests.support.league import Match, Signing, Standing, match
from tests.support.world import refusal, virtual

OSLO = {"city": "Oslo", "season": 2030}
MATCHES = [match("a", "final", 1), match("b", round=2), match("c", round=10), match("d", round=10)]
ELSEWHERE = [match("e", city="Bergen"), match("f", season=2031)]


def remade(change):
    """Returns a world whose index byVenue has been changed in the request that creates the table."""
    world = ClientWorld(league)
    specification = table_specification(world.plan.source_tables[0], stream=True)
    change(specification["GlobalSecondaryIndexes"][0])
    world.store.call("DeleteTable", TableName=world.table)
    world.store.call("CreateTable", **specification)
    return world


def projecting(*attributes):
    projection = {"ProjectionType": "KEYS_ONLY"}
    if attributes:
        projection = {"ProjectionType": "INCLUDE", "NonKeyAttributes": list(attributes)}
    return remade(lambda index: index.update(Projection=projection))


async def at_venue(client, fields=OSLO, **options):
    """Returns every match that a query of the index gives, read two at a time."""
    rows = []
    cursor = None
    while True:
        page = await client.query(Match, fields, index="byVenue", limit=2, cursor=cursor, **options)
        rows += page.rows
        cursor = page.cursor
        if not cursor:
            return rows


@virtual
async def test_a_query_takes_every_partition_attribute_and_the_leading_sort_attributes():
    client = ClientWorld(league).client()
    for row in (*reversed(MATCHES), *ELSEWHERE, Signing(player="p", **OSLO)):
        await client.put(row)

    assert await at_venue(client) == MATCHES
    assert await at_venue(client, descending=True) == MATCHES[::-1]
    assert await at_venue(client, OSLO | {"stage": "group"}) == MATCHES[1:]
    assert await at_venue(client, OSLO | {"stage": "group", "round": 10}) == MATCHES[2:]
    assert await at_venue(client, OSLO | {"stage": "group", "round": 10, "id": "d"}) == MATCHES[3:]
    assert (await client.edges_to(league.signings, OSLO)).rows == [Signing(player="p", **OSLO)]


@pytest.mark.parametrize("fields", [{"city": "Oslo"}, OSLO | {"round": 1}])
@virtual
async def test_a_query_that_skips_an_attribute_is_refused(fields):
    with pytest.raises(tr.UsageError, match="exactly: city, season"):
        await at_venue(ClientWorld(league).client(), fields)


@virtual
async def test_a_query_names_an_index_of_its_model():
    with pytest.raises(tr.UsageError, match="did you mean byVenue"):
        await ClientWorld(league).client().query(Match, OSLO, index="byVenu")


@virtual
async def test_a_cursor_of_another_stage_is_refused():
    world = ClientWorld(league)
    world.put(*MATCHES)
    client = world.client()
    page = await client.query(Match, OSLO | {"stage": "group"}, index="byVenue", limit=1)
    with pytest.raises(tr.UsageError, match="not from this listing"):
        await client.query(Match, OSLO | {"stage": "final"}, index="byVenue", cursor=page.cursor)


@virtual
async def test_the_attributes_of_a_sort_key_share_its_bytes():
    client = ClientWorld(league).client()
    await client.put(match("i" * 500, stage="s" * 500))
    with pytest.raises(TooLarge, match="stage, round, fixture of Match would be 1,108 bytes"):
        await client.put(match("i" * 500, stage="s" * 600))


@virtual
async def test_a_view_s_rows_enter_its_index_in_order():
    world = ClientWorld(league)
    world.put(match("a", won=True), match("b", won=True), match("c", team="blue", won=True))
    world.put(match("e", season=2031, won=True))
    assert await world.catch_up()

    page = await world.client().query(Standing, {"year": 2030}, index="standings", descending=True)

    assert [(row.team, row.wins) for row in page.rows] == [("red", 2), ("blue", 1)]
    assert await world.drift() == {}
    found = await check_deployment(world.app())
    assert found.problems + found.warnings == []


def test_the_harness_writes_every_attribute_of_the_key():
    harness = Harness(league)
    harness.put(match("a", won=True))
    (item, row) = sorted(harness.items(), key=lambda item: "board" in item)
    assert item["fixture"] == "FIXTURE#a"
    assert (row["board"], row["year"], row["wins"], row["tiebreak"]) == ("ALL", 2030, 1, "TEAM#red")


@virtual
async def test_check_tells_a_key_that_is_split_elsewhere():
    world = remade(lambda index: index["KeySchema"][1].update(KeyType="RANGE"))
    (problem,) = (await check_deployment(world.app())).problems
    assert "has the key city (S), [season (N), stage (S), round (N), fixture (S)], but should" in problem
    assert "have [city (S), season (N)], [stage (S), round (N), fixture (S)]" in problem


def declare(index, templates):
    table = tr.Table("things", pk="PK", indexes={"G": index})

    class Thing(tr.Entity, table=table, pk="{id}", indexes={"G": templates}):
        id: Attr[str]

    return load_plan([Thing])


@pytest.mark.parametrize("templates", [("{id}", "x"), (("{id}", "x"),), ["{id}", "x"]])
def test_the_templates_of_a_partition_key_alone_need_no_nesting(templates):
    key = declare(tr.Index(pk=("a", "b")), templates).entities["Thing"].indexes["G"]
    assert (key.attributes, key.partition_count) == (("a", "b"), 2)


@pytest.mark.parametrize(
    ("index", "templates", "message"),
    [
        (tr.Index(pk=tuple("abcde")), ("x",) * 5, "has 5 attributes; give it 1 to 4"),
        (tr.Index(pk="a", sk=()), "x", "has 0 attributes"),
        (tr.Index(pk=("a", "b"), sk="a"), ("x",) * 3, "has a twice"),
        (tr.Index(pk=("a", "X")), "x", "the type of a='X' is not known"),
        (tr.Index(pk=("a", "b"), sk="c"), ("x", "y"), r"keyed by \(a, b\) and c; give one template"),
        (tr.Index(pk=("a", "b"), sk="c"), ("x", ("y", "z")), r"keyed by \(a, b\) and c; give one template"),
        (tr.Index(pk=("a", ("b", "N"))), ("x", "{id}"), "G pk b: id is text, which cannot fill b"),
        (tr.Index(pk="a" * 256), "x", "over DynamoDB's 255 bytes"),
    ],
)
def test_a_faulty_key_is_refused(index, templates, message):
    with pytest.raises(tr.ModelError, match=message):
        declare(index, templates)


def test_a_table_s_own_key_has_one_attribute():
    class Thing(tr.Entity, table=tr.Table("things", pk=("tenant", "region")), pk="{id}"):
        id: Attr[str]

    with pytest.raises(tr.ModelError, match="only an index can have a key of several attributes"):
        load_plan([Thing])


# Projections

REFEREED = [match("a", won=True, referee="Ann"), match("b")]
STORED = ("team", "id", "type", "won", "referee")


@pytest.mark.parametrize("attributes", [(), STORED[:3], STORED[:4]])
@virtual
async def test_rows_are_whole_through_an_index_that_projects_less(attributes):
    world = projecting(*attributes)
    world.put(*REFEREED, Signing(player="p", fee=7, **OSLO))
    client = world.client()

    assert await at_venue(client) == REFEREED
    assert (await client.edges_to(league.signings, OSLO)).rows[0].fee == 7


@pytest.mark.parametrize("make_world", [lambda: projecting(*STORED), lambda: ClientWorld(league)])
@virtual
async def test_an_index_that_projects_enough_is_all_that_is_read(make_world):
    world = make_world()
    world.put(*REFEREED)
    client = world.client()

    assert await at_venue(client) == await at_venue(client) == REFEREED
    assert world.store.meter.calls["BatchGetItem"] == 0
    assert world.store.meter.calls["DescribeTable"] == 1


@virtual
async def test_rows_are_whole_for_a_client_that_may_not_describe_the_table():
    world = projecting(*STORED[:4])
    world.put(*REFEREED)

    async def deny(name, operation, body):
        return refusal("AccessDeniedException") if operation == "DescribeTable" else None

    world.intercept = deny
    assert await at_venue(world.client()) == REFEREED


@virtual
async def test_a_row_that_goes_between_the_two_reads_is_left_out():
    world = projecting()
    world.put(*REFEREED)

    async def delete_first(name, operation, body):
        if operation == "BatchGetItem":
            world.delete(REFEREED[0])

    world.intercept = delete_first
    assert await at_venue(world.client()) == REFEREED[1:]


@virtual
async def test_a_client_learns_of_an_index_that_was_created_anew():
    world = ClientWorld(league)
    world.put(*REFEREED)
    client = world.client()
    await at_venue(client)
    world.store = projecting(*STORED[:4]).store
    world.store.put(world.table, world._item(REFEREED[0]))
    await anyio.sleep(61)
    assert await at_venue(client) == REFEREED[:1]


@virtual
async def test_check_names_the_attributes_that_an_index_does_not_project():
    found = await check_deployment(projecting(*STORED[:4], "player").app())

    (warning,) = found.warnings
    assert "index byVenue of table league does not project fee of Signing" in warning
    assert any("does not project referee of Match" in note for note in found.notes)
    assert not found.problems

    found = await check_deployment(projecting(*STORED, "player", "fee").app())
    assert not any("project" in message for message in found.warnings + found.notes)
