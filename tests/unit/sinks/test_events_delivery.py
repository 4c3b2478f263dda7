"""What the event sinks do when some requests fail, on a channel in memory and in virtual time."""

import json
import random
from collections import Counter
from dataclasses import replace

import anyio
import pytest

from tailrace.errors import BadRecord, SetupError, Transient
from tailrace.sinks import Batch, Destination
from tailrace.sinks.events.channel import Channel, Description
from tailrace.sinks.events.envelope import Envelope
from tailrace.sinks.events.sink import EventSettings, EventSink
from tailrace.sinks.http.retry_after import RetryAfter
from tailrace.tasks import task_group
from tests.support.sinks import FIRST, SECOND, MemoryReceipts, record
from tests.support.world import virtual


class Wire(Channel):
    """Takes each event unless `judge(title)` returns a failure. A failed one holds back no other."""

    name = "the wire"
    events_per_request = 10

    def __init__(self, ordered=True):
        self.ordered = ordered
        self.description = Description(10_000)
        self.judge = lambda title: None
        self.latency = lambda: 0.01
        self.described_at = []
        self.requests = []
        self.taken = []
        self.in_flight = self.most_in_flight = 0

    async def describe(self):
        self.described_at.append(anyio.current_time())
        description = self.description
        await anyio.sleep(0.01)
        if description is None:
            raise SetupError("it is missing")
        return description

    async def send(self, events):
        titles = [json.loads(event.body)["data"]["new"]["title"] for event in events]
        self.requests.append(titles)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await anyio.sleep(self.latency())
        self.in_flight -= 1
        if self.description is None:
            return [None] * len(events)
        if sum(map(self.size, events)) > self.description.most_bytes:
            raise BadRecord("the request is too long")
        failures = [self.judge(title) for title in titles]
        self.taken += [title for title, failure in zip(titles, failures, strict=True) if not failure]
        return failures


def sink_on(wire, **settings):
    destination = Destination("orders", 1, "out", {}, MemoryReceipts(), state_table="state")
    return EventSink(wire, Envelope(destination), EventSettings(**settings))


def changes(*titles, padding=0):
    """Returns a record for each title. In "a.2", the item is a and its change is the second."""
    records = []
    for title in titles:
        item, _, number = title.partition(".")
        records.append(record(item, 2 * int(number), {"title": title, "padding": "x" * padding}))
    return records


def batch(*titles):
    return Batch(FIRST, changes(*titles))


def by_item(titles):
    items = {}
    for title in titles:
        items.setdefault(title.partition(".")[0], []).append(title)
    return items


def failing(failure, *titles):
    return lambda title: failure if title in titles else None


@pytest.mark.parametrize("seed", range(40))
@virtual
async def test_whatever_fails_each_change_arrives_once_and_in_its_items_order(seed):
    chance = random.Random(seed)
    wire = Wire()
    wire.events_per_request = chance.choice([1, 10])
    wire.latency = lambda: chance.expovariate(50)
    titles = [f"{chance.randrange(12)}.{number}" for number in range(1, 61)]
    bad = set(chance.sample(titles, 4))

    def judge(title):
        if chance.random() < 0.35:
            return chance.choices([Transient("busy"), SetupError("denied")], [9, 1])[0]
        return BadRecord("bad") if title in bad else None

    wire.judge = judge
    sink = sink_on(wire, concurrency=chance.choice([1, 3, 16]))
    rejected = set()
    due = titles
    while due:
        part = due[: chance.randint(1, 40)]  # after a pause, the same changes come in other batches
        try:
            rejected |= {part[index] for index in await sink.write(batch(*part))}
        except (Transient, SetupError):
            continue
        due = due[len(part) :]
    assert rejected == bad
    assert by_item(wire.taken) == by_item(title for title in titles if title not in bad)


@virtual
async def test_an_item_that_keeps_failing_holds_back_its_later_changes_and_no_other_item():
    wire = Wire()
    wire.judge = failing(Transient("busy"), "a.2")
    with pytest.raises(Transient, match="busy"):
        await sink_on(wire).write(batch("a.1", "a.2", "b.1", "a.3", "b.2"))
    assert by_item(wire.taken) == {"a": ["a.1"], "b": ["b.1", "b.2"]}


@virtual
async def test_many_items_that_keep_failing_do_not_starve_the_rest():
    wire = Wire()
    wire.events_per_request = 1
    wire.judge = lambda title: None if title == "last.1" else Transient("busy")
    sink = sink_on(wire, concurrency=1)
    for _ in range(10):
        with pytest.raises(Transient):
            await sink.write(batch(*(f"{number}.1" for number in range(20)), "last.1"))
    assert wire.taken == ["last.1"]


@pytest.mark.parametrize(("failure", "most_requests"), [(Transient("down"), 10), (SetupError("gone"), 4)])
@virtual
async def test_an_outage_ends_a_write_after_a_few_requests(failure, most_requests):
    wire = Wire()
    wire.judge = lambda title: failure
    with pytest.raises(type(failure)):
        await sink_on(wire, concurrency=4).write(batch(*(f"{number}.1" for number in range(250))))
    assert len(wire.requests) <= most_requests


@pytest.mark.parametrize("order", [1, -1])
@virtual
async def test_a_failure_that_needs_a_person_outranks_one_that_may_pass(order):
    wire = Wire()
    wire.judge = {"a.1": Transient("busy"), "b.1": SetupError("denied")}.get
    with pytest.raises(SetupError):
        await sink_on(wire).write(batch(*["a.1", "b.1"][::order]))


@virtual
async def test_a_replay_from_before_what_was_sent_repeats_up_to_the_newest_change():
    wire = Wire()
    sink = sink_on(wire)
    await sink.write(batch("a.1"))
    wire.judge = failing(SetupError("denied"), "a.3")
    with pytest.raises(SetupError):
        await sink.write(batch("a.2", "a.3"))
    wire.judge = failing(None)
    await sink.write(batch("a.1", "a.2", "a.3"))
    assert wire.taken == ["a.1", "a.2", "a.1", "a.2", "a.3"]


@pytest.mark.parametrize("later", ["another generation", "a redrive", "abandoned"])
@virtual
async def test_what_a_failed_write_had_settled_spares_only_its_own_retry(later):
    wire = Wire()
    sink = sink_on(wire)
    wire.judge = {"a.1": BadRecord("bad"), "b.1": Transient("busy")}.get
    with pytest.raises(Transient):
        await sink.write(batch("a.1", "b.1"))
    wire.judge = failing(None)
    (again,) = changes("a.1")
    if later == "a redrive":
        again = replace(again, version=again.version + 1)
    if later == "abandoned":
        await anyio.sleep(3601)
    assert not await sink.write(Batch(SECOND if later == "another generation" else FIRST, [again]))
    assert wire.taken == ["a.1"]


@pytest.mark.parametrize(("ordered", "sizes"), [(True, [1] * 25), (False, [10, 10, 5])])
@virtual
async def test_an_items_changes_share_a_request_only_where_there_is_no_order_to_keep(ordered, sizes):
    wire = Wire(ordered)
    await sink_on(wire).write(batch(*(f"a.{number}" for number in range(1, 26))))
    assert [len(request) for request in wire.requests] == sizes


@virtual
async def test_the_writes_of_all_shards_share_the_concurrency():
    wire = Wire()
    sink = sink_on(wire, concurrency=3)
    async with task_group() as group:
        for shard in range(4):
            group.start_soon(sink.write, batch(*(f"{shard}-{number}.1" for number in range(50))))
    assert wire.most_in_flight == 3
    assert len(wire.taken) == 200


@virtual
async def test_the_limit_is_exact_and_an_event_over_it_is_never_sent():
    wire = Wire()
    sink = sink_on(wire)
    destination = Destination("orders", 1, "out", {}, MemoryReceipts(), state_table="state")
    room = 10_000 - len(Envelope(destination).event(*changes("a.1")).body)
    records = changes("a.1", padding=room) + changes("a.2", padding=room + 1) + changes("a.3", "b.1")
    rejected = await sink.write(Batch(FIRST, records))
    assert list(rejected) == [1]
    assert "10,001 bytes, and the wire takes 10,000" in rejected[1]
    assert Counter(title for request in wire.requests for title in request) == {"a.1": 1, "a.3": 1, "b.1": 1}


@virtual
async def test_a_limit_that_was_lowered_or_raised_meanwhile_rejects_only_what_is_over_it_now():
    wire = Wire()
    sink = sink_on(wire)
    await sink.check()
    await sink.write(batch("a.1"))
    wire.description = Description(2000)
    records = changes("b.1", "c.1", padding=1000) + changes("d.1", padding=3000) + changes("e.1")
    assert list(await sink.write(Batch(FIRST, records))) == [2]
    wire.description = Description(50_000)
    assert not await sink.write(Batch(FIRST, changes("f.1", padding=20_000)))
    assert wire.taken == ["a.1", "b.1", "c.1", "e.1", "f.1"]


@virtual
async def test_what_a_missing_destination_swallowed_is_sent_again_once_it_is_back():
    wire = Wire(ordered=False)
    wire.drops_when_missing = True
    sink = sink_on(wire)
    await sink.write(batch("a.1"))
    wire.description = None
    for _ in range(2):
        with pytest.raises(SetupError):
            await sink.write(batch("b.1"))
    wire.description = Description(10_000, incarnation="new")
    await sink.write(batch("b.1"))
    assert wire.taken == ["a.1", "b.1"]


@virtual
async def test_a_description_that_began_before_the_events_were_sent_does_not_vouch_for_them():
    wire = Wire(ordered=False)
    wire.drops_when_missing = True
    sink = sink_on(wire)
    await sink.write(batch("a.1"))
    await anyio.sleep(1)
    async with task_group() as group:
        group.start_soon(sink.write, batch("b.1"))
        await anyio.sleep(0.011)  # its events are taken, and its description is on the way
        wire.description = None
        wire.latency = lambda: 0.001
        with pytest.raises(SetupError):
            await sink.write(batch("c.1"))


@virtual
async def test_busy_shards_share_at_most_ten_descriptions_a_second():
    wire = Wire(ordered=False)
    wire.drops_when_missing = True
    sink = sink_on(wire)

    async def shard(name):
        for number in range(1, 6):
            await sink.write(batch(f"{name}.{number}"))

    started = anyio.current_time()
    async with task_group() as group:
        for name in range(40):
            group.start_soon(shard, name)
    seconds = anyio.current_time() - started
    assert len(wire.taken) == 200
    assert seconds < 1.5
    assert len(wire.described_at) <= 1 + 10 * seconds


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("3", 3),
        ("120", 120),
        ("Fri, 01 Jan 2021 00:01:30 GMT", 90),
        ("Fri Jan  1 00:01:30 2021", 90),
        ("Thu, 31 Dec 2020 00:00:00 GMT", 0),
        ("9" * 400, 3600),
        ("Fri, 01 Jan 99999999999 00:00:00 GMT", 0),
        *((nonsense, 0) for nonsense in ["", "-5", "nan", "soon"]),
    ],
    ids=lambda value: str(value)[:30],
)
@virtual
async def test_retry_after_holds_requests_for_that_long_and_a_long_wait_is_told(header, seconds, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_609_459_200)
    retry_after = RetryAfter()
    started = anyio.current_time()
    retry_after.note(header)
    retry_after.note("0")  # another request's reply cannot shorten it
    told = False
    while True:
        try:
            await retry_after.wait()
            break
        except Transient:
            told = True
            await anyio.sleep(4)
    assert anyio.current_time() - started == pytest.approx(seconds)
    assert told == (seconds > 5)
