"""What every sink must do. The sinks come from the cases_*.py files beside this one."""

import asyncio
import importlib
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from tailrace.sinks import Batch, Record, SetupError, Superseded, Transient, UsageError, Verifiable
from tailrace.sinks.registry import BUILT_IN
from tests.support.sinks import FIRST, NEW_EPOCH, SECOND, Log, assert_holds, busy_log, document, record


def all_cases():
    cases = []
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        cases += importlib.import_module(f"tests.integration.sinks.{path.stem}").CASES
    return cases


CASES = all_cases()


def over(cases):
    """Returns a decorator that runs a test for each of these cases."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name, indirect=True)


every_sink = over(CASES)
with_generations = over([case for case in CASES if not case.relays])
relaying = over([case for case in CASES if case.relays])


@pytest.fixture
async def case(request, start_case):
    return await start_case(request.param)


async def rebuild(case, sink, generation, rows):
    """Creates, backfills and publishes a generation."""
    await sink.create(generation)
    assert not await sink.write(Batch(generation, rows))
    await sink.publish(generation)
    case.generation = generation


@pytest.mark.parametrize("descriptor", BUILT_IN, ids=lambda descriptor: descriptor.type_name)
def test_every_built_in_sink_has_a_case(descriptor):
    its_cases = [case for case in CASES if case.name.partition("-")[0] == descriptor.type_name]
    assert {case.relays for case in its_cases} == {descriptor.relays}


@every_sink
async def test_a_misspelt_setting_is_refused_without_showing_its_value(case):
    with pytest.raises(UsageError, match="FLUSH_SECONDZ") as refusal:
        await case.open(flush_secondz="hunter2")
    assert "hunter2" not in str(refusal.value)


@every_sink
async def test_checking_changes_nothing(case):
    sink = await case.open()
    await sink.check()
    assert sink.keeps == case.keeps
    assert not await case.generations()
    if case.relays:
        assert await case.received() == []


@every_sink
async def test_a_replay_with_other_page_sizes_changes_nothing(case):
    sink = await case.published()
    log = busy_log(1)
    await log.deliver(sink, page=5)
    await assert_holds(case, log.records)
    await log.deliver(sink, page=7)
    await log.deliver(await case.open(), page=11)
    await log.deliver(await case.open(), page=3, last=6)
    await assert_holds(case, log.records)


@every_sink
@pytest.mark.parametrize("page", [3, 13])
async def test_a_crash_between_write_and_checkpoint_loses_and_repeats_nothing(case, page):
    crashed = await case.published()
    log = busy_log(2)
    await log.deliver(crashed, page=7, last=14)  # only the first batch was checkpointed
    await log.deliver(await case.open(), page=page, after=7)
    await assert_holds(case, log.records)


@every_sink
async def test_a_stretch_without_records_leaves_no_hole(case):
    sink = await case.published()
    log = Log()
    log.add("a", document("before"))
    log.skip(50_000)
    log.add("b", document("after"))
    log.add("a", document("again"))
    await log.deliver(sink, last=1)
    await log.deliver(await case.open(), after=50_001, last=50_002)
    await log.deliver(sink, page=60_000, after=1)
    await assert_holds(case, log.records)


@every_sink
async def test_a_frozen_workers_late_write_changes_nothing(case):
    frozen = await case.published()
    log = Log()
    for step, doomed in enumerate([document("alive")] * 3 + [None]):
        log.add("kept", document(f"edit {step}"))
        log.add("deleted", doomed)
    await log.deliver(frozen, last=2)
    await log.deliver(await case.open(), page=3, after=2)
    await log.deliver(frozen, after=2, last=6)
    await assert_holds(case, log.records)


@every_sink
async def test_workers_that_write_one_shard_at_once_agree(case):
    workers = [await case.published(), await case.open(), await case.open()]
    log = busy_log(3)

    async def work(sink, page):
        for start in range(0, len(log.entries), page):
            for _ in range(30):
                with suppress(Transient):
                    await log.deliver(sink, after=start, last=start + page)
                    break
            else:
                pytest.fail("A write never succeeded.")

    await asyncio.gather(*map(work, workers, [5, 7, 9]))
    await assert_holds(case, log.records)


@every_sink
async def test_a_delete_survives_a_replay_of_the_parent_shard(case):
    sink = await case.published()
    parent = Log(shard=0)
    child = Log(shard=2**28 - 1)
    parent.add("gone", document("alive"))
    parent.add("back", document("first life"))
    parent.add("back", None)
    child.add("gone", None)
    child.add("never seen", None)
    child.add("back", document("second life"))
    await parent.deliver(sink, page=2)
    await child.deliver(sink)
    await parent.deliver(await case.open(), page=1)
    await assert_holds(case, parent.records + child.records)


@every_sink
async def test_a_row_that_is_backfilled_updated_and_deleted_is_one_document_then_none(case):
    sink = await case.open()
    log = Log()
    rows = [record("a", 0, document("backfilled"))]
    await rebuild(case, sink, FIRST, rows)
    log.add("a", document("updated"))
    await log.deliver(sink)
    await assert_holds(case, rows + log.records)
    log.add("a", None)
    await log.deliver(sink, after=1)
    assert not await (await case.open()).write(Batch(FIRST, rows))
    await assert_holds(case, rows + log.records)


@every_sink
async def test_a_backfill_that_is_repeated_in_other_batches_lands_once(case):
    sink = await case.open()
    other = await case.open()
    rows = [record(f"row {n}", 0, document(f"row {n}")) for n in range(9)]
    await sink.create(FIRST)
    assert not await sink.write(Batch(FIRST, rows[:4]))
    await other.create(FIRST)
    assert not await other.write(Batch(FIRST, rows[6:1:-1]))
    await rebuild(case, sink, FIRST, rows[4:])
    await other.publish(FIRST)
    await assert_holds(case, rows)


@with_generations
async def test_a_rebuild_is_out_of_sight_until_it_replaces_the_old_generation(case):
    sink = await case.published()
    log = busy_log(4, length=8)
    await log.deliver(sink)
    rows = [record("POST#1", 0, document("rebuilt")), record("new", 0, document("new"))]
    await sink.create(SECOND)
    assert not await sink.write(Batch(SECOND, rows))
    await assert_holds(case, log.records)
    await sink.publish(SECOND)
    case.generation = SECOND
    await assert_holds(case, rows)
    later = Log()  # ordinals start again in a new generation
    later.add("POST#1", document("after the rebuild"))
    await later.deliver(sink, generation=SECOND)
    await assert_holds(case, rows + later.records)


@with_generations
async def test_a_rebuild_of_an_empty_table_leaves_nothing(case):
    sink = await case.published()
    await busy_log(5, length=8).deliver(sink)
    await case.published(SECOND)
    await assert_holds(case, [])


@with_generations
@pytest.mark.parametrize("successor", [SECOND, NEW_EPOCH], ids=["generation", "epoch"])
async def test_a_late_write_neither_revives_nor_publishes_a_replaced_generation(case, successor):
    frozen = await case.published()
    log = busy_log(6, length=8)
    await log.deliver(frozen, last=4)
    rows = [record("POST#1", 0, document("rebuilt"))]
    await rebuild(case, await case.open(), successor, rows)
    before = await case.generations()
    with suppress(Superseded, SetupError):
        await log.deliver(frozen, after=4)
    await assert_holds(case, rows)
    assert await case.generations() == before


@over([case for case in CASES if case.has_current])
async def test_a_frozen_rebuild_cannot_publish_over_a_newer_one(case):
    frozen = await case.open()
    sink = await case.open()
    await frozen.create(FIRST)
    rows = [record("a", 0, document("newer"))]
    await rebuild(case, sink, SECOND, rows)
    stale = Batch(FIRST, [record("b", 0, document("older"))])
    for late_call, argument in [(frozen.create, FIRST), (frozen.write, stale), (frozen.publish, FIRST)]:
        with suppress(Superseded):
            await late_call(argument)
    await assert_holds(case, rows)


@with_generations
async def test_a_new_epoch_replaces_a_higher_generation_of_the_old_one(case):
    sink = await case.published(SECOND)
    await busy_log(7, length=8).deliver(sink, generation=SECOND)
    rows = [record("POST#1", 0, document("rebuilt"))]
    await rebuild(case, await case.open(), NEW_EPOCH, rows)
    await assert_holds(case, rows)


@relaying
async def test_a_relay_sends_a_rebuild_at_once_and_takes_nothing_back(case):
    sink = await case.published()
    log = busy_log(4, length=8)
    await log.deliver(sink, last=4)
    rows = [record("new", 0, document("new"))]
    await sink.create(SECOND)
    assert not await sink.write(Batch(SECOND, rows))
    await assert_holds(case, log.batch("changes", last=4).records + rows)
    await sink.publish(SECOND)
    await log.deliver(sink, after=4)  # late, and for the old generation
    await rebuild(case, sink, NEW_EPOCH, rows)
    await assert_holds(case, log.records + rows)


@relaying
async def test_a_change_is_one_cloudevent_with_its_key_images_and_time(case):
    sink = await case.published()
    key = {"PK": b"\x00\xff\x80", "SK": Decimal("12345678901234567890.123456789012345678")}
    first, second = {"title": "\ufffe\uffff\x00\x7f🐟"}, {"title": "second", "price": Decimal("0.10")}
    records = [
        Record("row", key, 0, first, "created", "c"),
        Record("row", key, 2, second, "updated", "u", old=first, changed_at=1_700_000_000),
        Record("row", key, 4, None, "removed", "r", expired=True, old=second, changed_at=1_700_000_000.25),
    ]
    assert not await sink.write(Batch(FIRST, records))
    await assert_holds(case, records)
    optional = ("time", "backfill", "expired")
    seen = {one["id"]: {name: one[name] for name in optional if name in one} for one in await case.events()}
    assert seen == {
        "c": {"backfill": True},
        "u": {"time": "2023-11-14T22:13:20Z"},
        "r": {"time": "2023-11-14T22:13:20.250000Z", "expired": True},
    }


@relaying
async def test_the_elements_of_one_item_each_arrive(case):
    sink = await case.published()
    records = [
        replace(record("item", version, document(name)), id=name, idempotency_key=f"{name}{version}")
        for version in (2, 4)
        for name in "cabd"
    ]
    assert not await sink.write(Batch(FIRST, records))
    await assert_holds(case, records)


@every_sink
async def test_ids_that_look_alike_stay_apart(case):
    sink = await case.published()
    log = Log()
    names = [("a#b", "c"), ("a", "b#c"), ("A", "b#c"), ("a", "b%23c"), ("a", "'\"\\"), ("a", "k" * 254)]
    for number, name in enumerate(names):
        log.add(name, document(f"row {number}"))
    await log.deliver(sink)
    log.add(("a", "b#c"), None)
    await log.deliver(sink, after=len(names))
    await assert_holds(case, log.records)


EXACT_VALUES = {
    "big integer": {"count": 3804086584686624768},
    "the next integer": {"count": 3804086584686624769},
    "38 digits": {"price": Decimal("1234567890123456789.0123456789012345678")},
    "39 digits with zeros": {"price": Decimal("123456789012345678901234567890123456000")},
    "tiny": {"price": Decimal("-1E-130")},
    "binary": {"blob": b"\x00\xff\x80"},
    "text": {"title": "'\"\\ \n \u2028 é 🐟 ${x} {{y}}", "tags": {"b", "a", "é", "Z"}},
    "empty": {"title": "", "blob": b"", "flag": False, "count": 0, "extra": {}},
    "sets in a map": {
        "extra": {"s": {"b", "10", "9"}, "n": {10, 9, Decimal("1.5")}, "b": {b"\xff", b"\x00"}}
    },
    "nulls": {"count": None, "price": None, "blob": None, "tags": None, "extra": {"nothing": None}},
}


@every_sink
async def test_values_are_stored_exactly(case):
    sink = await case.published()
    log = Log()
    for name, fields in EXACT_VALUES.items():
        log.add(name, document(name) | fields)
    await log.deliver(sink)
    await assert_holds(case, log.records)


@every_sink
async def test_a_null_replaces_an_earlier_value(case):
    sink = await case.published()
    log = Log()
    log.add("a", document("full"))
    log.add("a", document("emptied", count=None, extra=None))
    await log.deliver(sink, page=1)
    await assert_holds(case, log.records)


@every_sink
@pytest.mark.parametrize("typed", [True, False], ids=["typed", "plain dict"])
async def test_awkward_values_are_stored_exactly_or_rejected(case, typed):
    dotted = document("dotted", extra={"status": "s", "a": "x", "a.b": "y"})
    dot = document("dot", extra={".": 1})
    if not typed:  # a plain dict may have these names at the top level too
        case.columns = {}
        dotted |= dotted["extra"]
        dot |= dot["extra"]
    sink = await case.published()
    log = Log()
    log.add("good", document("good"))
    log.add("past 64 bits", document("past 64 bits", count=10**37 + 1))
    log.add("dotted", dotted)
    log.add("dot", dot)
    log.add("also good", document("also good"))
    rejected = await sink.write(log.batch(sink.keeps))
    assert set(rejected) <= {1, 2, 3}
    await assert_holds(case, [one for index, one in enumerate(log.records) if index not in rejected])


@every_sink
async def test_one_rejected_record_spares_the_others_and_can_be_redriven(case):
    sink = await case.published()
    log = Log()
    log.add("bad", document("once good"))
    await log.deliver(sink)
    log.add("before", document("before"))
    bad = log.add("bad", document(case.unstorable))
    log.add("after", document("after"))
    for writer in [sink, await case.open()]:  # a crash may have lost the dead letter, so say it again
        rejected = await writer.write(log.batch(sink.keeps, after=1))
        assert list(rejected) == [1]
        assert rejected[1]
    stored = [one for one in log.records if one is not bad]
    if sink.keeps == "state":
        stored.append(replace(bad, document=None))
        assert not await sink.write(Batch(FIRST, stored[-1:]))
    await assert_holds(case, stored)

    redriven = replace(bad, version=bad.version + 1, document=document("redriven"))
    assert not await sink.write(Batch(FIRST, [redriven]))
    await assert_holds(case, [*stored, redriven])
    log.add("bad", document("newer than the redrive"))
    await log.deliver(sink, after=4)
    assert not await (await case.open()).write(Batch(FIRST, [redriven]))
    await assert_holds(case, [*stored, redriven, log.records[-1]])


@over([case for case in CASES if case.keeps == "state"])
async def test_verify_sees_the_live_documents_in_their_stored_form(case):
    sink = await case.published()
    log = Log()
    if not isinstance(sink, Verifiable):
        pytest.skip("verify does not cover this sink")
    live = [log.add(name, document(name) | fields) for name, fields in EXACT_VALUES.items()]
    log.add("gone", document("gone"))
    gone = log.add("gone", None)
    await log.deliver(sink, page=len(live) + 1)
    wanted = {one.id: sink.stored_form(one.document) for one in live}
    assert {id: row async for id, row in sink.documents(FIRST)} == wanted
    some = [pair async for pair in sink.documents(FIRST, [live[2].id, gone.id, "absent"])]
    assert some == [(live[2].id, wanted[live[2].id])]
    assert not [pair async for pair in sink.documents(FIRST, [])]
