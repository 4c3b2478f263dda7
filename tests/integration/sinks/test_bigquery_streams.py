"""How the BigQuery sink uses its streams, through Google's client, on a fake of the write service."""

import asyncio
import threading
import traceback
from unittest import mock

import grpc
import pytest
from google.auth.credentials import AnonymousCredentials
from grpc import StatusCode

from tailrace.sinks import Batch, Kind, SetupError, Transient
from tailrace.sinks.bigquery import connection, stream, writer
from tailrace.sinks.bigquery.sink import CALLS_AT_ONCE
from tailrace.sinks.registry import open_sink
from tests.support.services import free_port
from tests.support.sinks import FIRST, SECOND, Case, document, record
from tests.support.write_service import END, WriteService, error_reply


class FakeBigQuery(Case):
    name = "bigquery"

    async def start(self):
        self.service = self.cleanup.enter_context(WriteService().serving())
        self.endpoints = {
            "endpoint": f"http://127.0.0.1:{free_port()}",
            "grpc_endpoint": self.service.address,
        }

    def settings(self):
        return {"project": "test-project", "dataset": "d", **self.endpoints}


@pytest.fixture
async def case(start_case):
    return await start_case(FakeBigQuery)


async def write(sink, *titles, generation=FIRST):
    records = [record(str(number), 2, document(title)) for number, title in enumerate(titles)]
    return await sink.write(Batch(generation, records))


def aborts(status):
    return lambda context: context.abort(status, "ann@example.org")


def replies(status):
    return lambda context: error_reply(status)


FAILURES = {
    "closed as idle": aborts(StatusCode.ABORTED),
    "restarted": aborts(StatusCode.UNAVAILABLE),
    "ended": lambda context: END,
    "error in a reply": replies(StatusCode.INTERNAL),
}


async def test_batches_and_their_parts_share_one_stream(case, monkeypatch):
    monkeypatch.setattr(writer, "REQUEST_BYTES", 1)
    sink = await case.open()
    for _ in range(10):
        assert not await write(sink, "a", "b", "c")
    assert case.service.titles() == ["a", "b", "c"] * 10
    (call,) = case.service.calls
    table = f"{case.projection}__{FIRST.label}"
    assert call.routing == f"write_stream=projects/test-project/datasets/d/tables/{table}/streams/_default"


async def test_deletions_from_a_wide_table_are_split_though_they_hold_no_values(case):
    case.columns = {"title": Kind("text")} | {f"n{number}": Kind("integer") for number in range(150)}
    deletions = [record(str(number), 2, None) for number in range(10_000)]  # 12 MB of nulls
    assert not await (await case.open()).write(Batch(FIRST, deletions))  # the fake takes 4 MiB at once
    assert len(case.service.stored) == len(deletions)


async def test_each_of_many_lanes_gets_the_reply_to_its_own_rows(case):
    async def lane(number):
        titles = [f"{number}/{place}" for place in range(12)]
        titles[number] = "bad"
        for _ in range(3):
            assert list(await write(sink, *titles)) == [number]

    sink = await case.open()
    await asyncio.gather(*map(lane, range(12)))
    wanted = [f"{number}/{place}" for number in range(12) for place in range(12) if place != number]
    assert sorted(case.service.titles()) == sorted(wanted * 3)
    assert len(case.service.calls) <= CALLS_AT_ONCE


async def test_a_stream_that_was_closed_between_writes_is_replaced(case):
    sink = await case.open()
    await write(sink, "a")
    case.service.calls[0].context.cancel()
    assert case.service.calls[0].ended.wait(30)
    assert not await write(sink, "b")
    assert not await write(sink, "c")
    assert case.service.titles() == ["a", "b", "c"]
    assert len(case.service.calls) == 2


@pytest.mark.parametrize(
    "fault", [*FAILURES.values(), aborts(StatusCode.UNAUTHENTICATED)], ids=[*FAILURES, "old token"]
)
async def test_a_failure_of_a_used_stream_is_tried_again_on_a_new_one(case, fault):
    sink = await case.open()
    await write(sink, "a")
    case.service.faults = [fault]
    assert not await write(sink, "b")
    assert case.service.titles() == ["a", "b"]
    assert len(case.service.calls) == 2
    assert case.service.calls[0].ended.wait(30)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [*((fault, Transient) for fault in FAILURES.values()), (aborts(StatusCode.UNAUTHENTICATED), SetupError)],
    ids=[*FAILURES, "bad token"],
)
async def test_a_failure_of_a_new_stream_is_raised_without_its_words(case, fault, kind):
    sink = await case.open()
    case.service.faults = [fault]
    with pytest.raises(kind) as raised:
        await write(sink, "a")
    assert "example.org" not in "".join(traceback.format_exception(raised.value))
    assert not await write(sink, "b")
    assert case.service.titles() == ["b"]


async def test_a_throttle_opens_no_further_stream(case):
    sink = await case.open()
    case.service.faults = [replies(StatusCode.RESOURCE_EXHAUSTED)] * 3
    for _ in range(3):
        with pytest.raises(Transient):
            await write(sink, "a")
    assert not await write(sink, "a")
    assert len(case.service.calls) == 1


async def test_a_reply_that_comes_too_late_is_not_taken_for_the_next_requests(case):
    def stall(context):
        woken.wait(30)

    woken = threading.Event()
    sink = await case.open()
    case.service.faults = [stall]
    with mock.patch.object(stream, "TIMEOUT_SECONDS", 0.5), pytest.raises(Transient, match="Deadline"):
        await write(sink, "bad")
    woken.set()
    assert not await write(sink, "good")
    assert case.service.titles() == ["good"]


async def test_a_cancelled_write_keeps_its_reply_from_the_next(case):
    def stall(context):
        stalled.set()
        woken.wait(30)

    stalled = threading.Event()
    woken = threading.Event()
    sink = await case.open()
    case.service.faults = [stall]
    cancelled = asyncio.create_task(write(sink, "bad"))
    await asyncio.to_thread(stalled.wait, 30)
    cancelled.cancel()
    assert not await write(sink, "a")
    woken.set()
    assert not await write(sink, "b")
    assert case.service.titles() == ["a", "b"]


async def test_a_new_generation_ends_the_old_ones_stream_and_closing_ends_the_rest(case):
    async with open_sink(case.destination()) as sink:
        await write(sink, "a")
        await write(sink, "b", generation=SECOND)
        old, new = case.service.calls
        assert old.ended.wait(30)
        assert not new.ended.is_set()
    assert new.ended.wait(30)
    assert [name.split("__")[1] for name, _ in case.service.stored] == [
        f"{generation.label}/streams/_default" for generation in (FIRST, SECOND)
    ]


async def test_the_channel_to_bigquery_has_the_credentials_and_is_kept_alive(case, monkeypatch):
    credentials = AnonymousCredentials()
    monkeypatch.setattr("google.auth.default", lambda scopes: (credentials, None))
    create_channel = mock.Mock(return_value=grpc.insecure_channel(case.service.address))
    monkeypatch.setattr(connection.BigQueryWriteGrpcTransport, "create_channel", create_channel)
    monkeypatch.setattr(connection.bigquery, "Client", lambda project, _: mock.Mock(project=project))
    case.endpoints = {}
    assert not await write(await case.open(), "a")
    assert case.service.titles() == ["a"]
    assert create_channel.call_args.kwargs["credentials"] is credentials
    assert "grpc.keepalive_time_ms" in dict(create_channel.call_args.kwargs["options"])
