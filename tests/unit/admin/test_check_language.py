"""`check`, `init`, `iam` and a rebuild's preview, with the fuller language and several tables."""

import json
from typing import Any

import anyio
import pytest

import tailrace as tr
from tailrace.admin.check.live import check_deployment
from tailrace.admin.check.offline import check_models
from tailrace.admin.discover.discovery import discover_models
from tailrace.admin.iam import least_privilege_policy
from tailrace.admin.init import SetupWarning, TtlEnabled, initialize
from tailrace.admin.preview.estimate import preview_rebuild
from tailrace.backfill.options import BuildOptions
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.calls import Dynamo
from tailrace.settings import Settings
from tests.support.discovering import store_with, table_of
from tests.support.recording import ACCOUNT, REGION, denials
from tests.support.world import World, virtual

app = tr.Table("app", pk="PK", sk="SK", delimiter="#")
reports = tr.Table("reports", pk="PK", sk="SK", delimiter="#")
PAST, FAR = 1_000_000_000, 4_000_000_000


class Order(tr.Entity, table=app, pk="ORDER#{id:lower}", sk="ORDER", tag=("type", ("order", "sale"))):
    id: tr.Attr[str]
    until: tr.Attr[int] = tr.attr(default=FAR)
    city: tr.Attr[str | None] = tr.attr(path=("ship", "toAddress", "homeCity"), default=None)
    billed: tr.Attr[str | None] = tr.attr(default=None)
    lines: tr.Attr[list[dict[str, Any]] | None] = tr.attr(default=None)


class Line(tr.Element, of=Order.lines):
    sku: tr.Attr[str | None] = tr.attr(default=None)
    unitPrice: tr.Attr[int | None] = tr.attr(default=None)
    until = tr.inherit(Order.until)


Billed = tr.alias(Order, "billed")


class Product(tr.Entity, table=app, pk="PRODUCT#{sku}", sk="PRODUCT"):
    sku: tr.Attr[str]
    sold: tr.Derived[int] = tr.derived(lambda: tr.count(Line))


class Sales(tr.View, pk="SALES", sk="SALES"):
    sold = tr.total(Product.sold)


class City(tr.View, pk="CITY#{city:upper}", sk="CITY", sparse=True):
    city = tr.key(Order.city, Billed.billed)
    shipped = tr.count(Order)
    billed = tr.count(Billed)


def at_its_time(until):
    return until


class Daily(tr.View, table=reports, pk="DAY#{until}", sk="DAY"):
    until = tr.key(Line.until)
    skus = tr.distinct(Line.sku)
    mean = tr.average(Line.unitPrice)
    expiresAt = tr.expires(at_its_time)


class Best(tr.View, pk="BEST", sk="BEST"):
    mean = tr.maximum(Daily.mean)


@tr.projector(Line, sink="memory", schema_version=1)
def priced(line: Line):
    return {"price": line.unitPrice, "until": line.until}


@tr.consumer(Line)
async def picked(change):
    pass


def slips(stored_as="expiresAt", name="Slip", **options):
    members = {"id": tr.key(Order.id), "until": tr.key(Order.until)}
    members["ends"] = tr.expires(at_its_time, stored_as=stored_as)
    return type(name, (tr.View,), members, pk=name + "#{until}", sk="{id:lower}", **options)


EVERYTHING = [Product, Sales, City, Daily, Best, priced, picked]


def order(id, *skus, until=FAR):
    lines = [{"sku": sku, "unitPrice": 2} for sku in skus]
    return Order(id=id, until=until, city="Oslo", billed="Rome", lines=lines)


def raw_order(**attributes):
    return {
        "PK": "ORDER#a",
        "SK": "ORDER",
        "type": "sale",
        "id": "A",
        "until": FAR,
        "billed": "x",
    } | attributes


def turn_ttl_on(world, table, attribute="expiresAt"):
    specification = {"Enabled": True, "AttributeName": attribute}
    world.store.call("UpdateTimeToLive", TableName=table, TimeToLiveSpecification=specification)


async def findings(world):
    found = await check_deployment(world.app())
    return found.problems, found.warnings


@virtual
async def test_a_sound_deployment_is_clean_before_and_after_its_build():
    world = World(EVERYTHING)
    turn_ttl_on(world, "reports")
    world.put(Product(sku="a"), order("Ab", "a", "b"), order("c", "a", until=PAST))
    world.put({"PK": f"DAY#{PAST}", "SK": "DAY", "skus": 7}, table="reports")
    for _ in range(2):
        assert await findings(world) == ([], [])
        assert await world.catch_up()

    world.set_stream(None, "reports")
    problems, _ = await findings(world)
    assert "table reports has no stream, and a view in it is read" in problems[0]


def test_the_plan_and_the_graph_say_what_is_read():
    settings = Settings(state_table="state")
    report = anyio.run(check_models, load_plan(EVERYTHING), settings)
    topics = {one.projection: one.topics for one in report.explanations}
    assert topics["city"]["effects"] == [
        "Sum billed: count of Order keyed by billed",
        "Sum shipped: count of Order keyed by city",
    ]
    assert topics["daily"]["effects"] == [
        "Average mean: average of Line.unitPrice in Order.lines",
        "Distinct skus: distinct values of Line.sku in Order.lines; "
        "each value of each row is an item in the state table",
    ]
    assert topics["daily"]["expiry"][0].startswith("a row is kept until expiresAt, by until; ")
    assert topics["sales"]["source"][1:] == ["built after product, which it reads"]
    assert topics["priced"]["effects"] == ["a record for each Line in Order.lines"]

    lines = [line.strip() for line in report.graph.splitlines()[1:]]
    names = {line.split('"')[0].rstrip("(["): line.split('"')[1] for line in lines if "-->" not in line}
    edges = [
        (names[line.split()[0]], line.split('"')[1], names[line.split()[-1]]) for line in lines if "|" in line
    ]
    assert sorted(edges) == [
        ("Line", "streams: Average, Distinct", "daily"),
        ("Line", "streams: Sum", "product"),
        ("Line", "streams: call", "picked"),
        ("Line", "streams: record", "priced"),
        ("Order", "each of lines", "Line"),
        ("Order", "streams: Sum", "city"),
        ("Product", "streams: Sum", "sales"),
        ("daily", "streams: Top(1)", "best"),
        ("product", "reads sold", "sales"),
    ]


@pytest.mark.parametrize(
    ("ship", "is_problem", "advice"),
    [
        ({"toAddress": {"home_city": "x"}}, True, 'write tr.attr(path=("ship", "toAddress", "home_city"))'),
        ({"to_address": {"homeCity": "x"}}, True, 'write tr.attr(path=("ship", "to_address", "homeCity"))'),
        ({"toAddress": {"homeCtiy": "x"}}, False, 'mean tr.attr(path=("ship", "toAddress", "homeCtiy"))?'),
        ({"homeCity": "x"}, False, "reads the path ship.toAddress.homeCity, which no sampled item has"),
    ],
)
@virtual
async def test_a_path_that_leads_nowhere_is_given_its_near_miss(ship, is_problem, advice):
    world = World([City])
    world.put(raw_order(ship=ship))
    problems, warnings = await findings(world)
    (finding,) = problems + warnings
    assert advice in finding
    assert bool(problems) == is_problem


@pytest.mark.parametrize("reader", [Daily, priced, picked])
@virtual
async def test_the_attributes_of_elements_are_checked_too(reader):
    world = World([reader])
    if reader is Daily:
        turn_ttl_on(world, "reports")
    item = raw_order(lines=[{"sku": "a", "unit_price": 1}] * 2)
    item["Until"] = item.pop("until")
    world.put(item)
    (of_item, of_element), warnings = await findings(world)
    assert of_item.endswith('write tr.attr("Until")')
    assert (
        "Line.unitPrice reads the attribute unitPrice, which no sampled element has (2 elements" in of_element
    )
    assert warnings == []


@virtual
async def test_an_element_may_miss_its_owner_by_case_and_a_key_be_in_upper_case():
    world = World([Product])
    world.put(Product(sku="a"), order("o", "A"))
    (problem,), _ = await findings(world)
    assert "of Line give a key by sku" in problem
    assert problem.endswith("write {sku:lower} in the key template of Product")
    world.put(order("o", "a"), {"PK": "PRODUCT#B", "SK": "PRODUCT", "sku": "b"})
    (problem,), _ = await findings(world)
    assert problem.endswith("write {sku:upper} in the key template")


@pytest.mark.parametrize(
    ("views", "ttl", "problem"),
    [
        ([slips()], None, "no TTL, so the expired rows of slip would stay for good; turn it on with `aws "),
        (
            [slips("until2")],
            "ttl",
            'slip would stay for good; write tr.expires(..., stored_as="ttl")',
        ),
        ([slips(), slips("ttl", "Stub")], None, "a table has one TTL attribute"),
        ([slips(), slips("ttl", "Stub")], "ttl", "rows of slip would stay"),
    ],
)
@virtual
async def test_rows_that_expire_need_ttl_on_their_attribute(views, ttl, problem):
    world = World(views)
    if ttl:
        turn_ttl_on(world, "app", ttl)
    problems, warnings = await findings(world)
    assert problem in problems[0]
    assert warnings == []


class Coupon(tr.Entity, table=app, pk="COUPON#{id}", sk="COUPON"):
    id: tr.Attr[str]
    expiresAt: tr.Attr[int]


@virtual
async def test_ttl_for_a_view_spoils_the_outbox_only_if_other_items_have_the_attribute():
    world = World([slips(source="outbox")])
    turn_ttl_on(world, "app")
    problems, (warning,) = await findings(world)
    assert (problems, "if items of yours have expiresAt too" in warning) == ([], True)
    world.use([slips(source="outbox"), Coupon])
    (problem,), _ = await findings(world)
    assert "the outbox cannot see what it deletes" in problem


async def watch_policy(world, **options):
    """Returns a set that gains each call to a table that the printed policy does not allow."""
    settings = Settings(**world.settings | {"sinks": {}})
    report = await least_privilege_policy(world.plan, settings, region=REGION, account=ACCOUNT, **options)
    denied = set()

    async def check(name, operation, body):
        if operation not in ("DescribeStream", "GetShardIterator", "GetRecords"):
            denied.update(denials(report.policy.document(), operation, json.loads(body)))

    world.intercept = check
    return denied


@pytest.mark.parametrize(
    ("models", "exists", "warning"),
    [
        ([slips()], False, None),
        ([slips()], True, "any other item that has a past time in expiresAt"),
        ([slips(), Coupon], False, "any other item by Coupon.expiresAt"),
    ],
)
@virtual
async def test_init_turns_ttl_on_only_where_it_can_delete_nothing_else(models, exists, warning):
    world = World(models)
    if not exists:
        world.store.call("DeleteTable", TableName="app")
    denied = await watch_policy(world, create_table=True)
    steps = [step async for step in initialize(world.app(), all_tables=True)]
    warnings = [str(step.error) for step in steps if isinstance(step, SetupWarning)]
    assert [warning in text for text in warnings] == ([True] if warning else [])
    assert (TtlEnabled("app", "expiresAt") in steps) == (not warning)
    assert world.store.table("app").ttl_attribute == (None if warning else "expiresAt")
    assert denied == set()


@virtual
async def test_the_policy_allows_all_that_value_counts_and_expiry_take():
    world = World([Daily, City, slips(table=reports)], lease_seconds=5)
    denied = await watch_policy(world)
    soon = int(world.store.clock()) + 60
    world.put(order("a", "x", until=soon), order("b", "y"))
    await world.running()
    world.put(order("c", "z", until=soon + 1), order("a", "w", until=soon))
    await anyio.sleep(90)
    (count,) = world.state_rows("VALUE#")
    world.store.delete(world.state_table, {name: {"S": count[name]} for name in ("PK", "SK")})
    world.put(order("b", "v"))  # its old value's count would fall below zero
    await anyio.sleep(60)
    assert [row["_tr"]["g"] for row in world.raw("reports") if row["PK"] == f"DAY#{FAR}"] == [2]
    assert await world.drift() == {}
    assert denied == set()


@virtual
async def test_a_preview_counts_elements_and_values_and_no_expired_row():
    world = World([Daily, slips(), priced, picked])
    world.put(order("a", *"abcdefghij"), order("b", *"ABCDEFGHIJ", until=PAST))
    deployment = world.app()
    estimate = await preview_rebuild(deployment, deployment.projections)
    loads = {one.name: one.load for one in estimate.projections}
    assert {name: load.rows for name, load in loads.items()} == {
        "daily": 1,
        "slip": 1,
        "priced": 20,
        "picked": 20,
    }
    assert loads["daily"].write_units == pytest.approx(2 * (10 + 2), rel=0.05)  # values, the row and its mark


@virtual
async def test_a_preview_takes_what_a_sparse_row_retains_for_no_change():
    class Ever(tr.View, pk="EVER", sk="EVER", sparse=True):
        now = tr.count(Order)
        cities = tr.distinct(Order.city, lifetime=True)
        orders = tr.count(Order, lifetime=True)

    world = World([Ever])
    world.put(order("a"), order("b"))
    assert await world.catch_up()
    world.delete(order("a"))
    assert await world.catch_up()
    deployment = world.app()
    options = BuildOptions(by_command=True, adopt=True)
    (estimate,) = (await preview_rebuild(deployment, deployment.projections, options)).projections
    assert [rows.count for rows in estimate.previews[0].changes.by_verb.values()] == [0, 0, 0]

    world.delete(order("b"))
    assert await findings(world) == ([], []), "a table with only derived rows is no sign of wrong keys"


def test_what_discover_prints_for_several_tables_is_clean(tmp_path):
    users = [{"id": f"u{n}", "name": "n", "address": {"city": "c"}} for n in range(20)]
    posts = [{"PK": f"USER#u{n}", "SK": f"POST#p{n}", "userId": f"U{n}", "type": "post"} for n in range(20)]
    posts += [{"PK": f"USER#u{n}", "SK": f"LIKE#{n:04}", "type": "like", "at": n} for n in range(20)]
    tables = [(table_of("users", key=("id",)), users), (table_of("posts"), posts)]
    store = store_with(*tables)
    path = tmp_path / "found.py"
    path.write_text(anyio.run(discover_models, Dynamo(store), ["users", "posts"]).source)

    @virtual
    async def check():
        world = World(path)
        for table, items in tables:
            world.put(*items, table=table.name)
        found = await check_deployment(world.app())
        assert found.problems + found.warnings == []
        assert [(one.table, one.items, one.unknown) for one in found.sample.tables] == [
            ("posts", 40, 0),
            ("users", 20, 0),
        ]

    check()
