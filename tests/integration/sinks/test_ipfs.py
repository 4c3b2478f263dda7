"""What the contract suite does not cover of the IPFS sink."""

import asyncio
import base64
import hashlib
import json
from dataclasses import replace
from unittest import mock

import aiohttp
import pytest
from aiohttp import web

from tailrace.plan.changes import version_of
from tailrace.sinks import Batch, SetupError, Superseded, Transient
from tailrace.sinks.ipfs import cid, kubo, pins
from tests.integration.sinks.cases_ipfs import Ipfs
from tests.support.relay import Relay
from tests.support.released_sinks import write_as_released
from tests.support.services import free_port
from tests.support.sinks import FIRST, SECOND, Log, assert_holds, busy_log, document, record


@pytest.fixture
async def case(start_case):
    return await start_case(Ipfs)


@pytest.fixture
async def relay(case):
    relay = await Relay(case.server.url).start(case.cleanup)
    case.url = relay.url
    return relay


def raw_cid(content):
    """Returns the content's CID: version 1, raw, SHA-256, in base 32."""
    encoded = base64.b32encode(b"\x01\x55\x12\x20" + hashlib.sha256(content).digest())
    return "b" + encoded.decode().lower().rstrip("=")


async def test_a_receipt_names_the_positions_and_a_cid_that_depends_on_the_content_alone(case):
    log = Log(shard=3)
    log.add("a", document("x" * 5000))
    log.skip()
    await log.deliver(await case.published())
    (receipt,) = case.receipts.stored.values()
    content = case.call(f"cat?arg={receipt['cid']}")
    header = {
        "format": 2,
        "projection": case.projection,
        "schema_version": 1,
        "generation": "g1_5eed01aa",
        "name": "changes/000000003/0000000000000000000",
        "records": 1,
        "shard": 3,
        "after": 0,
        "last": version_of(3, 2),
        "log_position": "000000000000000000002",
    }
    assert json.loads(content.splitlines()[0]) == header
    assert receipt == header | {"cid": raw_cid(content), "bytes": len(content)}


async def test_a_large_export_has_the_same_shape_on_any_node(case):
    await (await case.published()).write(Batch(FIRST, [record("a", 0, document("x" * 2_500_000))]))
    (receipt,) = case.receipts.stored.values()
    content = case.call(f"cat?arg={receipt['cid']}")
    root = json.loads(case.call(f"dag/get?arg={receipt['cid']}"))
    chunks = [content[start : start + 2**20] for start in range(0, len(content), 2**20)]
    assert [link["Hash"]["/"] for link in root["Links"]] == [raw_cid(chunk) for chunk in chunks]


@pytest.mark.parametrize("size", [1, 200, 201, 600, 601, 1801, 2500])
async def test_the_cid_is_known_before_the_add_at_any_depth_of_the_tree(case, monkeypatch, size):
    monkeypatch.setattr(cid, "CHUNK_BYTES", 200)
    monkeypatch.setattr(cid, "LINKS_PER_NODE", 3)
    monkeypatch.setitem(kubo._CID_OPTIONS, "chunker", "size-200")
    monkeypatch.setitem(kubo._CID_OPTIONS, "max-file-links", "3")
    content = (case.projection.encode() * size)[-size:]
    async with aiohttp.ClientSession() as session:
        await kubo.Kubo(session, case.url).pin(content, cid.cid_of(content), "test")
    assert case.call(f"cat?arg={cid.cid_of(content)}") == content


async def crash(case, batch):
    """Has a new worker die between the batch's pin and its receipt. Returns the CID that it pinned."""
    before = case.pins()
    sink = await case.open()
    with mock.patch.object(case.receipts, "put", side_effect=Transient("It died.")), pytest.raises(Transient):
        await sink.write(batch)
    (orphan,) = case.pins() - before
    return orphan


async def stall(case, batch):
    """Has a new worker stop just before the batch's receipt. Returns a coroutine that lets it finish."""
    stalled = asyncio.Event()
    woken = asyncio.Event()
    put = case.receipts.put

    async def slow_put(*receipt):
        stalled.set()
        await woken.wait()
        return await put(*receipt)

    async def finish():
        woken.set()
        await writing

    sink = await case.open()
    with mock.patch.object(case.receipts, "put", slow_put):
        writing = asyncio.create_task(sink.write(batch))
        await stalled.wait()
    return finish()


def an_hour_passes(case):
    for intent in case.receipts.intended.values():
        intent["made_at"] -= pins.LATE_SECONDS + 1


def rows_named(names):
    return [record(name, 0, document(name)) for name in names]


@pytest.mark.parametrize("page", [4, 9, 13])
async def test_a_crash_between_pin_and_receipt_exports_each_change_once_and_leaves_no_pin(case, page):
    log = busy_log(1)
    elsewhere = busy_log(2, shard=2)
    survivor = await case.published()
    await elsewhere.deliver(survivor)  # so it has swept already
    orphan = await crash(case, log.batch("changes", last=9))
    await log.deliver(survivor, page=page)
    assert (orphan in case.pins()) == (page == 9), "the same boundaries give the same file"
    await assert_holds(case, log.records + elsewhere.records)
    an_hour_passes(case)
    await survivor.publish(FIRST)
    assert not case.receipts.intended
    await assert_holds(case, log.records + elsewhere.records)


async def test_a_worker_that_dies_while_it_cleans_up_leaves_that_to_the_next(case):
    log = busy_log(1)
    orphan = await crash(case, log.batch("changes", last=9))
    with mock.patch.object(case.receipts, "intents", side_effect=Transient("")), pytest.raises(Transient):
        await log.deliver(await case.open())
    assert orphan in case.pins()
    await log.deliver(await case.open())
    await assert_holds(case, log.records)


async def test_a_rebuild_removes_the_old_generations_unnamed_pins_and_no_others(case):
    log = busy_log(1)
    await log.deliver(await case.published(), last=5)
    named = case.pins()
    await crash(case, log.batch("changes", after=5))
    await crash(case, Batch(FIRST, rows_named("a")))
    await case.published(SECOND)
    assert case.pins() == named


async def test_a_backfill_that_has_less_to_write_the_second_time_leaves_no_pin(case):
    sink = await case.open()
    await sink.write(Batch(FIRST, rows_named("a")))
    await crash(case, Batch(FIRST, rows_named("ab")))
    await sink.write(Batch(FIRST, rows_named("a")))
    await sink.publish(FIRST)
    await assert_holds(case, rows_named("a"))


async def test_a_redrive_that_is_not_tried_again_leaves_no_pin_and_later_ones_go_on(case):
    first, second = (replace(row, version=3) for row in rows_named("ab"))
    orphan = await crash(case, Batch(FIRST, [first]))
    await case.published()
    assert orphan in case.pins()
    an_hour_passes(case)
    sink = await case.published()
    assert orphan not in case.pins()
    await sink.write(Batch(FIRST, [second]))
    await assert_holds(case, [second])


async def test_a_slow_workers_pin_stays_while_it_can_still_be_named(case):
    log = busy_log(1)
    finishing = await stall(case, log.batch("changes"))
    an_hour_passes(case)
    await case.published()
    await finishing
    await assert_holds(case, log.records)
    assert not case.receipts.intended


async def test_a_slow_worker_cannot_name_a_pin_that_a_rebuild_has_removed(case):
    finishing = await stall(case, busy_log(1).batch("changes"))
    await case.published(SECOND)
    with pytest.raises(Superseded):
        await finishing
    case.generation = FIRST
    await assert_holds(case, [])


async def test_a_slow_backfill_whose_name_was_voided_takes_the_next(case):
    finishing = await stall(case, Batch(FIRST, rows_named("a")))
    await case.published()
    await finishing
    await assert_holds(case, rows_named("a"))


async def test_a_late_sweep_leaves_a_newer_generation_alone(case):
    log = busy_log(1)
    finishing = await stall(case, log.batch("changes", generation=SECOND))
    an_hour_passes(case)
    await case.published(FIRST)
    await finishing
    case.generation = SECOND
    await assert_holds(case, log.records)


async def test_a_pin_that_lands_after_its_replay_is_removed_too(case, relay):
    async def hold(request, body):
        return web.Response(status=504)

    log = busy_log(1)
    relay.answer = hold
    with pytest.raises(Transient):
        await log.deliver(await case.open(), last=9)
    relay.answer = None
    held = relay.requests[-1]
    await log.deliver(await case.open())
    await relay.forward(*held)
    assert len(case.pins() - case.earlier_pins) == 2
    await case.published()
    await assert_holds(case, log.records)


@pytest.mark.parametrize("name", ["", "evidence"])
async def test_a_pin_that_someone_else_has_made_stays(case, name):
    log = busy_log(1)
    orphan = await crash(case, log.batch("changes", last=9))
    case.call(f"pin/add?arg={orphan}&name={name}")
    await log.deliver(await case.open())
    await case.published(SECOND)
    assert orphan in case.pins()


async def test_the_releases_receipts_go_on_and_keep_their_pins(case):
    log = Log()
    for name in "abcd":
        log.add(name, {"title": name})
    rows = [record(name, 0, {"title": name}) for name in "yz"]
    released = write_as_released(case, [Batch(FIRST, rows[:1]), log.batch("changes", last=2)])
    case.receipts.stored = {(FIRST, name): receipt for name, receipt in released.items()}
    await crash(case, log.batch("changes", last=3))
    sink = await case.open()
    await sink.write(Batch(FIRST, rows))
    await log.deliver(sink)
    await sink.publish(SECOND)
    await assert_holds(case, rows + log.records)


async def test_a_receipt_that_was_stored_without_an_answer_keeps_its_pin(case, monkeypatch):
    async def resent(*receipt):
        await put(*receipt)
        return await put(*receipt)

    put = case.receipts.put
    log = busy_log(1)
    monkeypatch.setattr(case.receipts, "put", resent)
    await log.deliver(await case.published(), page=9)
    await assert_holds(case, log.records)


async def test_an_add_that_fails_after_its_200_leaves_no_receipt(case, relay):
    async def pretend(request, body):
        if request.path.endswith("/add"):
            return web.json_response({"Hash": raw_cid(b"never pinned")})
        return None

    relay.answer = pretend
    with pytest.raises(Transient):
        await busy_log(1).deliver(await case.published())
    assert not case.receipts.stored


async def test_a_backfill_is_not_continued_on_a_node_that_lost_its_start(case):
    rows = [record(name, 0, document(name)) for name in "ab"]
    await (await case.published()).write(Batch(FIRST, rows[:1]))
    (receipt,) = case.receipts.stored.values()
    case.call(f"pin/rm?arg={receipt['cid']}")
    case.call(f"block/rm?arg={receipt['cid']}")
    with pytest.raises(SetupError, match=receipt["cid"]):
        await (await case.open()).write(Batch(FIRST, rows))


async def test_a_generations_pins_can_be_found_by_name_without_its_receipts(case):
    await busy_log(1).deliver(await case.published(), page=9)
    first = case.pins() - case.earlier_pins
    await busy_log(1).deliver(await case.published(SECOND), generation=SECOND)
    found = json.loads(case.call(f"pin/ls?type=recursive&name=tailrace/{case.projection}/{FIRST.label}"))
    assert set(found["Keys"]) == first


async def test_a_check_stores_nothing(case):
    before = set(case.call("refs/local").splitlines())
    await (await case.open()).check()
    assert set(case.call("refs/local").splitlines()) == before
    assert case.pins() == case.earlier_pins


@pytest.mark.parametrize("command", ["add", "cat", "pin/ls", "pin/rm"])
async def test_a_check_finds_each_call_that_is_not_allowed(case, relay, command):
    async def refuse(request, body):
        return web.Response(status=403) if request.path == f"/api/v0/{command}" else None

    relay.answer = refuse
    with pytest.raises(SetupError, match=f"`{command}`.*Authorizations"):
        await (await case.open()).check()


@pytest.mark.parametrize(
    ("command", "reply"), [("version", {"Version": "0.9.1"}), ("add", {"Hash": raw_cid(b"another")})]
)
async def test_a_check_finds_a_node_that_would_ignore_options(case, relay, command, reply):
    async def pretend(request, body):
        return web.json_response(reply) if request.path == f"/api/v0/{command}" else None

    relay.answer = pretend
    with pytest.raises(SetupError, match=r"0\.40 or later"):
        await (await case.open()).check()


async def test_a_dead_node_a_refusal_and_a_wrong_url_are_told_apart(case, relay):
    async def refuse(request, body):
        return web.Response(status=403)

    with pytest.raises(Transient):
        await (await case.open(url=f"http://127.0.0.1:{free_port()}")).check()
    with pytest.raises(SetupError, match="API port"):
        await (await case.open(url=f"{case.server.url}/elsewhere")).check()
    relay.answer = refuse
    with pytest.raises(SetupError, match="credentials"):
        await (await case.open(token="secret")).check()
    assert relay.requests[-1][0].headers["Authorization"] == "Bearer secret"
