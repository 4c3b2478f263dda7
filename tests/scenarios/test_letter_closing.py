"""A row's dead letter closes by itself once the row is delivered or gone."""

import json

import msgspec
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import NO_IMAGE
from tailrace.errors import Superseded
from tailrace.plan.changes import LogRecord
from tailrace.state.failures import BatchFailures
from tests.scenarios.models import Sale, Takings, bad_sale, mirror, recorder, sale, table
from tests.support.letters import lane_fence
from tests.support.world import World, until, virtual


class Shop(tr.Entity, table=table, pk="SHOP#{shop}", sk="SHOP"):
    shop: Attr[str]
    sales: tr.Derived[int] = tr.derived(lambda: tr.count(Sale))


def change(n):
    return creation_of(bad_sale(n))


def creation_of(item):
    return LogRecord(
        "1", 1, 0, "sales", (item["PK"], item["SK"]), NO_IMAGE, msgspec.Raw(json.dumps(encode_item(item)))
    )


async def report(fence, *steps):
    """Each step is "fails" or "succeeds", a sale and a version."""
    failures = BatchFailures(may_pause=False)
    for step, n, version in steps:
        if step == "fails":
            failures.add("row", "unfit", change(n), version)
        else:
            assert failures.add_resolved(change(n), version) >= 0
    await fence.report(failures)


def batches(steps, together):
    if together:
        return [steps]
    return [[step] for step in steps]


async def versions(world):
    return [letter.version for letter in await world.letters("takings")]


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ([("fails", 1, 2), ("succeeds", 1, 4)], []),
        ([("succeeds", 1, 2), ("fails", 1, 4)], [4]),
        ([("fails", 1, 4), ("succeeds", 1, 2)], [4]),
        ([("succeeds", 1, 2), ("fails", 1, 2)], [2]),
        ([("fails", 1, 2), ("succeeds", 2, 4)], [2]),
        ([("fails", 1, 2), ("succeeds", 1, 4), ("fails", 1, 6)], [6]),
    ],
)
@pytest.mark.parametrize("together", [False, True])
@virtual
async def test_the_latest_word_on_a_row_wins(steps, left, together):
    world = World([Takings])
    fence = await lane_fence(world, "takings")
    for batch in batches(steps, together):
        await report(fence, *batch)
    assert await versions(world) == left


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("gone", [False, True])
@virtual
async def test_a_frozen_worker_does_not_file_a_letter_that_another_has_closed(together, gone):
    world = World([Takings])
    frozen = await lane_fence(world, "takings")
    successor = await lane_fence(world, "takings")
    world.put(bad_sale(2))
    if not gone:
        world.put(sale(1))
    steps = [("fails", 1, 2), ("succeeds", 1, 6)]
    for batch in batches(steps, together):
        await report(successor, *batch)

    await report(frozen, ("fails", 1, 2), ("fails", 2, 4))
    assert await versions(world) == [4], "but it files that of a row which still fails"


@pytest.mark.parametrize(("shop_now", "letters"), [("s", 0), ("other", 1)])
@virtual
async def test_a_frozen_worker_files_a_misplaced_owner_only_if_it_is_still_so(shop_now, letters):
    world = World([Shop])
    frozen = await lane_fence(world, "shop")
    successor = await lane_fence(world, "shop")
    misplaced = {"PK": "SHOP#s", "SK": "SHOP", "shop": "other"}
    world.put(misplaced | {"shop": shop_now})
    await report(successor, ("fails", 1, 4), ("succeeds", 1, 6))

    failures = BatchFailures(may_pause=False)
    failures.add("row", "misplaced", creation_of(misplaced), 2)
    await frozen.report(failures)

    assert len(await world.letters("shop")) == letters


@virtual
async def test_a_late_duplicate_of_a_filing_does_nothing():
    world = World([Takings])
    fence = await lane_fence(world, "takings")
    sent = []

    async def record(name, operation, body):
        sent.append((operation, body))

    world.intercept = record
    await report(fence, ("fails", 1, 2))
    filing = sent[0]
    await report(fence, ("succeeds", 1, 4))
    assert world.store.handle(*filing).status == 400
    assert world.state_rows("LETTER") + world.state_rows("PAYLOAD") == []


@virtual
async def test_a_superseded_lane_files_nothing():
    world = World([Takings])
    fence = await lane_fence(world, "takings")
    await world.rebuild()
    with pytest.raises(Superseded):
        await report(fence, ("fails", 1, 2))
    assert await versions(world) == []


@virtual
async def test_a_flood_that_may_not_pause_is_filed_and_closed_in_few_requests():
    world = World([Takings], flood_rows=5)
    fence = await lane_fence(world, "takings")
    calls = fence.letters.table.dynamo.transport.calls
    calls.clear()
    await report(fence, *(("fails", n, 2) for n in range(490)))
    assert len(await versions(world)) == 490
    assert calls["TransactWriteItems"] == 10

    await report(fence, ("succeeds", 0, 4))
    assert len(await versions(world)) == 489
    await report(fence, *(("succeeds", n, 6) for n in range(500)))
    assert world.state_rows("LETTER") + world.state_rows("PAYLOAD") == []


@virtual
async def test_repaired_rows_cost_nothing_while_there_are_no_letters():
    world = World([Takings])
    fence = await lane_fence(world, "takings")
    calls = fence.letters.table.dynamo.transport.calls
    calls.clear()
    for batch in range(1, 10):
        await report(fence, *(("succeeds", n, 2 * batch) for n in range(100)))
    assert calls == {"Query": 1}


@tr.projector(Sale, sink="memory", name="mirror")
def small_sales(sale: Sale) -> dict | None:
    if sale.amount < 50:
        return {"amount": sale.amount}
    return None


@pytest.mark.parametrize("backfilled", [False, True])
@pytest.mark.parametrize("failing", [bad_sale(1), sale(1, 13)], ids=["unreadable", "rejected"])
@pytest.mark.parametrize("amount", [5, 99, None], ids=["delivered", "left out", "gone"])
@virtual
async def test_a_sinks_letter_closes_by_itself(backfilled, failing, amount):
    world = World([small_sales])
    world.sinks["mirror"].rejects = lambda document: document["amount"] == 13
    if not backfilled:
        await world.rebuild()
    world.put(failing)
    node = await world.running()
    await until(lambda: node.metric("dead_letters", "mirror") == 1)

    if amount:
        world.put(sale(1, amount))
    else:
        world.delete(sale(1))
    await until(lambda: node.metric("dead_letters", "mirror") == 0)
    assert world.state_rows("LETTER") + world.state_rows("PAYLOAD") == []


@virtual
async def test_a_letter_stays_while_its_document_is_absent():
    world = World([mirror])
    sink = world.sinks["mirror"]
    sink.rejects = lambda document: True
    fence = await lane_fence(world, "mirror")
    unread = await fence.lane.read()
    world.put(sale(1, 13))
    assert await world.catch_up()

    sink.rejects = lambda document: False
    world.put(sale(1, 13, shop="another"))
    assert await world.catch_up()
    assert len(await world.letters("mirror")) == 1
    assert sink.shown == {}

    # In a replay the sink takes the document for an old one, since a deletion of that version stands.
    lane = encode_item(json.loads(msgspec.json.encode(unread), parse_float=lambda n: int(float(n))))
    world.store.call("PutItem", TableName=world.state_table, Item=lane | fence.lane.key)
    assert await world.catch_up()
    assert len(await world.letters("mirror")) == 1
    assert sink.shown == {}


@virtual
async def test_the_letters_of_functions_and_change_logs_stay():
    notify, _ = recorder(act=lambda change: change.new and change.new.amount)
    world = World([mirror, notify])
    world.sinks["mirror"].keeps = "changes"
    await world.rebuild()
    world.put(bad_sale(1))
    assert await world.catch_up()
    before = [*await world.letters("mirror"), *await world.letters("notify")]
    world.delete(sale(1))
    assert await world.catch_up()
    assert len(before) == 2
    assert set(before) <= {*await world.letters("mirror"), *await world.letters("notify")}
