"""A verify by key finds what a whole verify finds in those rows, and reads no more than the keys need."""

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.verify.by_key import report as listing
from tailrace.dynamo.codec import encode_item
from tailrace.state.fleet import read_fleet
from tests.scenarios.verify_key.tenants import (
    MODELS,
    Event,
    Line,
    alter,
    built,
    by_key,
    counted,
    derived,
    event,
    main,
    rows_of,
    traffic,
)
from tests.support.world import World, virtual


def sources_of(report):
    return {
        tuple(row.key.values()): sorted(tuple(one.key.values()) for one in row.sources) for row in report.rows
    }


@pytest.mark.parametrize("name", MODELS)
@virtual
async def test_each_kind_of_view_is_compared_by_queries_within_its_key(name):
    world = await built(MODELS[name])
    report = await by_key(world, name, "tenant=t1")
    rows = rows_of(world, name, "t1")
    assert (report.verdict.drift, report.verdict.rows) == (0, len(rows))
    assert [row.key for row in report.rows] == [{"PK": row["PK"], "SK": row["SK"]} for row in rows]
    assert all(row.sources and row.found for row in report.rows)

    alter(world, name, rows[0], events=-1)
    wrong, other = await by_key(world, name, "tenant=t1"), await by_key(world, name, "tenant=t10")
    assert wrong.verdict.differences == (await world.drift(name))[name]
    assert (wrong.rows[0].difference, wrong.rows[0].found["events"]) == ("wrong", -1)
    assert other.verdict.drift == 0
    assert report.calls["Scan"] == other.calls["Scan"] == 0


@pytest.mark.parametrize("name", ["usage", "sparse", "copies", "apart"])
@virtual
async def test_missing_and_extra_rows_are_found(name):
    world = await built(MODELS[name])
    first = rows_of(world, name, "t1")[0]
    world.delete(first, table=world.plan.projections[name].table.name)
    missing = await by_key(world, name, "tenant=t1")
    assert missing.verdict.counts == {"missing": 1, "extra": 0, "wrong": 0}
    assert missing.calls["Scan"] == 0

    alter(world, name, first, SK="m9#9" if name == "copies" else "m9", month="m9")
    report = await by_key(world, name, "tenant=t1")
    assert report.verdict.counts == {"missing": 1, "extra": 1, "wrong": 0}
    assert [(row.difference, bool(row.sources)) for row in report.rows[:2]] == [
        ("missing", True),
        ("extra", False),
    ]
    assert (await by_key(world, name, "tenant=t1", "month=m1")).verdict.drift == 0


@virtual
async def test_it_lists_each_row_with_its_sources_and_reads_nothing_of_other_tenants():
    world = await built(MODELS["usage"])

    async def units():
        before = sum(world.store.meter.read_units.values())
        report = await by_key(world, "usage", "tenant=t1")
        assert sources_of(report) == {
            ("usage#t1", "m0"): [("T#t1", "E#m0#0"), ("T#t1", "E#m0#2")],
            ("usage#t1", "m1"): [("T#t1", "E#m1#1"), ("T#t1", "E#m1#3")],
        }
        return sum(world.store.meter.read_units.values()) - before

    few = await units()
    world.put(*(event("t10", n) for n in range(500)))
    assert await world.catch_up()
    assert await units() == few


@pytest.mark.parametrize("prefix", ["MEMBER#", "VALUE#", "SHADOW#"])
@virtual
async def test_the_bookkeeping_of_the_selected_rows_is_compared(prefix):
    world = await built(MODELS["sparse"])
    lost = world.state_rows(prefix)[0]
    world.store.delete(world.state_table, encode_item({"PK": lost["PK"], "SK": lost["SK"]}))
    reports = [await by_key(world, "sparse", f"tenant={tenant}") for tenant in ("t1", "t10", "t2")]
    found = [report.verdict.differences for report in reports if report.verdict.drift]
    assert found == [(await world.drift())["sparse"]]


@pytest.mark.parametrize("name", ["usage", "sparse", "copies", "tenant", "joint", "of_field", "of_view"])
@virtual
async def test_traffic_raises_no_false_alarm(name):
    world = await built(MODELS[name], shards=2)
    await world.running()
    async with anyio.create_task_group() as group:
        group.start_soon(traffic, world)
        for _ in range(3):
            report = await by_key(world, name, "tenant=t1")
            assert (report.verdict.differences, report.calls["Scan"]) == ([], 0)
        if name.startswith("of_"):  # its source is written by tailrace, some time after the application
            for _ in range(3):
                assert await world.drift() == {}
        group.cancel_scope.cancel()


@virtual
async def test_traffic_hides_no_drift():
    world = await built(MODELS["apart"])
    alter(world, "apart", rows_of(world, "apart", "t1")[0], units=-1000)
    await world.running()
    async with anyio.create_task_group() as group:
        group.start_soon(traffic, world, ["t1"])
        report = await by_key(world, "apart", "tenant=t1")
        group.cancel_scope.cancel()
    assert [list(one.found) for one in report.verdict.differences] == [["units"]]
    assert report.calls["Scan"] == 0  # its count leaves no room for an item under another key


@virtual
async def test_an_item_under_another_tenants_key_does_not_make_a_right_row_wrong():
    world = await built(MODELS["usage"])
    world.put(world.raw_row("T#t2", "E#m0#2") | {"tenant": "t1"})
    assert await world.catch_up()
    report = await by_key(world, "usage", "tenant=t1")
    assert (report.verdict.drift, report.confirmed) == (0, True)
    assert ("T#t2", "E#m0#2") in sources_of(report)["usage#t1", "m0"]
    assert sources_of(await by_key(world, "usage", "tenant=t2"))["usage#t2", "m0"] == [("T#t2", "E#m0#0")]


def counting(source_pk, view_pk, kind=str, **field):
    class Thing(tr.Entity, table=main, pk=source_pk, sk="THING#{id}"):
        owner: Attr[kind] = tr.attr() if field.get("stored") else tr.from_key()
        id: Attr[str] = tr.from_key()

        @tr.computed
        def initial(self) -> str:
            return str(self.owner)[:1]

    class Things(tr.View, table=derived, pk=view_pk, sk="COUNT"):
        owner = tr.key(Thing.initial if field.get("computed") else Thing.owner)
        things = tr.count(Thing)

    return Things


@pytest.mark.parametrize(
    ("view", "partitions", "value", "sources", "scans"),
    [
        (counting("O#{owner}", "C#{owner}"), ["O#a=#b", "O#a=#bc"], "a=#b", 1, False),
        (counting("O#{owner}", "C#{owner:lower}"), ["O#Ann", "O#ANN", "O#Bo"], "aNN", 2, True),
        (counting("O#{owner:lower}", "C#{owner:lower}"), ["O#ann", "O#bo"], "aNN", 1, False),
        (counting("O#{owner}", "C#{owner}", computed=True), ["O#a", "O#ab", "O#b"], "a", 2, True),
        (counting("O#{owner:03d}", "C#{owner:05d}", int), ["O#007", "O#070"], "7.0", 1, False),
        (counting("O#{owner:03d}", "C#{owner}", int), ["O#007", "O#7", "O#070"], "7", 2, True),
    ],
    ids=["from_key", "any case", "one case", "computed", "padded", "padded in two ways"],
)
@virtual
async def test_no_spelling_of_a_sources_key_is_missed(view, partitions, value, sources, scans):
    world = World([view])
    world.put(*({"PK": partition, "SK": "THING#1"} for partition in partitions), table="main")
    assert await world.catch_up()
    report = await by_key(world, "things", f"owner={value}")
    assert (report.verdict.rows, report.verdict.drift, len(report.rows[0].sources)) == (1, 0, sources)
    assert bool(report.calls["Scan"]) == scans == any(route.why for route in report.routes)


@virtual
async def test_a_prefix_of_the_sort_key_takes_in_no_longer_value():
    class Job(tr.Entity, table=main, pk="JOBS", sk="{tenant}#{id}"):
        tenant: Attr[str] = tr.from_key()
        id: Attr[str]

    class Jobs(tr.View, pk="COUNTS", sk="{tenant}"):
        tenant = tr.key(Job.tenant)
        jobs = tr.count(Job)

    world = World([Jobs])
    world.put(Job(tenant="t1", id="1"), Job(tenant="t10", id="1"))
    assert await world.catch_up()
    report = await by_key(world, "jobs", "tenant=t1")
    assert [route.keys.sort for route in report.routes] == ["t1#", "t1"]
    assert sources_of(report) == {("COUNTS", "t1"): [("JOBS", "t1#1")]}


@virtual
async def test_a_field_outside_the_partition_key_takes_a_scan():
    world = await built(MODELS["usage"])
    report = await by_key(world, "usage", "month=m1")
    assert [row.key["PK"] for row in report.rows] == ["usage#t1", "usage#t10", "usage#t2"]
    assert report.verdict.valid_sources == 6
    assert "does not give tenant" in report.routes[0].why


@pytest.mark.parametrize(
    "value", ["nobody", "", "x" * 3000, ':pk) OR #pk > "\x1b'], ids=lambda text: text[:6]
)
@virtual
async def test_a_key_that_nothing_has_is_empty(value):
    report = await by_key(await built(MODELS["joint"]), "joint", f"tenant={value}")
    assert report.is_empty
    assert report.calls["Scan"] == 0


@virtual
async def test_only_its_own_invalid_items_are_reported():
    world = await built(MODELS["usage"])
    world.put(world.raw_row("T#t1", "E#m0#2") | {"units": "many"})
    assert await world.catch_up()
    assert [one.key for one in (await by_key(world, "usage", "month=m0")).invalid] == [
        {"PK": "T#t1", "SK": "E#m0#2"}
    ]
    assert (await by_key(world, "usage", "month=m1")).verdict.invalid_sources == 0


@virtual
async def test_the_listing_is_bounded_and_starts_with_what_differs(monkeypatch):
    monkeypatch.setattr(listing, "LISTED_ROWS", 1)
    monkeypatch.setattr(listing, "LISTED_SOURCES", 1)
    world = await built(MODELS["usage"])
    alter(world, "usage", rows_of(world, "usage", "t1")[1], events=0)
    report = await by_key(world, "usage", "tenant=t1")
    (row,) = report.rows
    assert (row.key["SK"], len(row.sources), row.more_sources, report.more_rows) == ("m1", 1, 1, 1)


@virtual
async def test_its_result_does_not_replace_that_of_a_whole_verify():
    world = await built(MODELS["apart"])
    alter(world, "apart", rows_of(world, "apart", "t2")[0], events=0)
    assert await world.drift()
    before = (await read_fleet(await world.app().state())).results
    assert (await by_key(world, "apart", "tenant=t1")).verdict.drift == 0
    assert (await read_fleet(await world.app().state())).results == before
    assert before["apart"].drift_rows == 1


@virtual
async def test_it_works_before_there_is_a_state_table():
    world = World([MODELS["sparse"]])
    world.store.call("DeleteTable", TableName=world.state_table)
    world.put(event("t1", 1), event("t2", 1))
    assert (await by_key(world, "sparse", "tenant=t1")).verdict.counts["missing"] == 1
    assert (await world.verify())["sparse"].counts["missing"] == 2


@pytest.mark.parametrize("options", [{"mode": "mutation"}, {"source": "outbox"}], ids=str)
@virtual
async def test_what_the_client_keeps_or_logs_is_compared(options):
    world = World([counted("kept", **options)])
    world.put(event("t1", 1), event("t1", 2), event("t2", 1))
    await world.rebuild()
    assert (await by_key(world, "kept", "tenant=t1")).verdict.drift == 0
    alter(world, "kept", rows_of(world, "kept", "t1")[0], events=1)
    report = await by_key(world, "kept", "tenant=t1")
    assert [(one.expected, one.found) for one in report.verdict.differences] == [
        ({"events": 2}, {"events": 1})
    ]
    assert report.calls["Scan"] == 0


@pytest.mark.parametrize("key", [None, (Event.id, Event.month, Event.tenant)], ids=["primary key", "key="])
@virtual
async def test_a_sink_is_compared_by_its_sources_key_fields(key):
    @tr.projector(Event, sink="memory", key=key)
    def documents(one: Event) -> dict[str, int]:
        return {"units": one.units}

    world = await built(documents)
    assert (await by_key(world, "documents", "tenant=t1")).verdict.rows == 4
    world.put(event("t1", 0, units=50), event("t1", 4), event("t10", 5))
    world.delete(event("t1", 1), event("t2", 1))
    report = await by_key(world, "documents", "tenant=t1")
    assert report.verdict.counts == {"missing": 1, "extra": 1, "wrong": 1}
    assert report.verdict.behind
    assert report.calls["Scan"] == 0
    one = await by_key(world, "documents", "tenant=t1", "month=m0", "id=0")
    assert [(row.difference, row.found) for row in one.rows] == [("wrong", {"units": 0})]


@virtual
async def test_a_sink_of_elements_is_compared_by_their_items_key_fields():
    @tr.projector(Line, sink="memory")
    def lines(line: Line) -> dict[str, str]:
        return {"sku": line.sku}

    world = await built(lines)
    world.delete(event("t1", 1), event("t10", 1))
    report = await by_key(world, "lines", "tenant=t1")
    assert (report.verdict.rows, report.verdict.counts["extra"]) == (8, 2)
    assert (await by_key(world, "lines", "tenant=t1", "month=m0", "id=0")).verdict.rows == 2


@virtual
async def test_a_document_that_may_or_may_not_be_selected_is_not_passed_over_in_silence():
    @tr.projector(Event, sink="memory")
    def documents(one: Event) -> dict[str, int]:
        return {"units": one.units}

    tenant = "t" * 300  # so the id is cut short
    world = World([documents])
    world.put(event(tenant, 1), event(tenant, 2))
    assert await world.catch_up()
    world.delete(event(tenant, 1))
    verdict = (await by_key(world, "documents", f"tenant={tenant}")).verdict
    assert verdict.rows == 1
    assert verdict.not_compared == ["documents whose id does not give their source's key (1 row)"]


@virtual
async def test_what_cannot_be_read_back_is_not_called_empty():
    @tr.consumer(Event)
    async def calls(change: tr.Change[Event]) -> None:
        pass

    report = await by_key(await built(calls), "calls", "tenant=t1")
    assert report.verdict.skipped == "its destination cannot be read back"
    assert not report.is_empty


@virtual
async def test_a_verify_waits_for_the_first_build_of_the_view_that_is_read():
    world = World([MODELS["of_view"]])
    world.put(event("t1", 1))
    async with anyio.create_task_group() as group:
        group.start_soon(world.rebuild, "apart")
        await anyio.sleep(0.5)
        verdict = (await world.verify("of_view"))["of_view"]
    assert (verdict.skipped, verdict.counts["missing"]) == ("", 1)
