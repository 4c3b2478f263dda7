"""What the contract suite does not cover of the S3 sink."""

import asyncio
import gzip
import json
import random
from functools import partial

import anyio
import pytest
from aiohttp import web

from tailrace.permissions import Policy
from tailrace.plan.changes import version_of
from tailrace.sinks import Batch, SetupError, Transient, UsageError, s3
from tailrace.sinks.s3.bucket import Bucket, BucketSettings
from tests.integration.sinks.cases_s3 import S3, Directory, LockedS3
from tests.support.relay import Relay
from tests.support.services import free_port
from tests.support.sinks import FIRST, NEW_EPOCH, SECOND, Log, assert_holds, busy_log, document, record


@pytest.fixture
async def case(start_case):
    return await start_case(S3)


class SignedRelay(Relay):
    """Passes on every header, since MinIO checks the signature."""

    def upstream_headers(self, request):
        return {name: value for name, value in request.headers.items() if name != "Expect"}


@pytest.fixture
async def relay(case):
    relay = await SignedRelay(case.server.url).start(case.cleanup)
    case.url = relay.url
    return relay


def refusal(status, code):
    return web.Response(status=status, text=f"<Error><Code>{code}</Code></Error>", content_type="text/xml")


async def test_the_stored_layout_is_the_documented_one(case):
    sink = await case.published()
    log = Log(shard=0)
    await sink.write(Batch(FIRST, [record("a", 0, {"n": 0})]))
    log.add("a", {"n": 1})
    log.add("a", None)
    await log.deliver(sink, page=1)
    await sink.write(Batch(FIRST, [record("b", 3, {"n": 2})]))
    assert [key.removeprefix(case.root) for key in case.listed()] == [
        "current.json",
        "g1_5eed01aa/backfill/000000000.jsonl.gz",
        "g1_5eed01aa/changes/000000000/0000000000000000000.jsonl.gz",
        "g1_5eed01aa/changes/000000000/0000000000000000002.jsonl.gz",
        "g1_5eed01aa/generation.json",
        "g1_5eed01aa/redrive/000000000.jsonl.gz",
    ]
    assert gzip.decompress(case.body(case.listed()[3])) == (
        b'{"document":null,"event":"removed","expired":false,"id":"THREAD%23a:a",'
        b'"idempotency_key":"THREAD#a/a/4","key":{"PK":{"S":"THREAD#a"},"SK":{"S":"a"}},"version":4}\n'
    )


@pytest.mark.parametrize("backfill", [False, True], ids=["stream", "backfill"])
async def test_a_write_whose_answer_is_lost_lands_once(case, relay, backfill):
    async def lose(request, body):
        await relay.forward(request, body)
        return refusal(500, "InternalError")

    sink = await case.published()
    log = busy_log(1)
    rows = [record(str(number), 0, document("row")) for number in range(9)]
    if backfill:
        records = rows
        first = partial(sink.write, Batch(FIRST, rows[:2]))
        unanswered = partial(sink.write, Batch(FIRST, rows[2:5]))
        retry = partial(sink.write, Batch(FIRST, rows[2:]))
    else:
        records = log.records
        first = partial(log.deliver, sink, last=5)
        unanswered = partial(log.deliver, sink, after=5, last=12)
        retry = partial(log.deliver, sink, after=5)

    await first()
    relay.answer = lose
    with pytest.raises(Transient):
        await unanswered()
    relay.answer = None
    await retry()
    await assert_holds(case, records)


async def test_a_steady_writer_makes_one_request_a_batch(case, relay):
    sink = await case.published()
    log = Log()
    for number in range(5):
        log.add(str(number), document("row"))
    await log.deliver(sink, last=1)
    relay.requests.clear()
    await log.deliver(sink, page=1, after=1)
    assert [request.method for request, _ in relay.requests] == ["PUT"] * 4


async def test_a_new_writer_does_not_list_a_long_shard_from_its_start(case, relay):
    sink = await case.published()
    log = Log()
    for _ in range(3):
        log.add("a", document("row"))
        log.skip(9_999)
        log.add("b", document("row"))
    await log.deliver(sink, page=10_000)
    log.add("c", document("row"))
    relay.requests.clear()
    await log.deliver(await case.open(), after=len(log.entries) - 1)
    (start,) = [request.query["start-after"] for request, _ in relay.requests if request.method == "GET"]
    assert int(start.rpartition("/")[2]) > version_of(1, 20_000)
    await assert_holds(case, log.records)


async def test_a_late_publish_from_an_earlier_epoch_does_not_point_back(case):
    frozen = await case.published()
    await case.published(NEW_EPOCH)
    await frozen.publish(FIRST)
    assert json.loads(case.body(case.root + "current.json"))["epoch"] == NEW_EPOCH.epoch


async def test_a_publisher_that_is_overtaken_before_its_write_changes_nothing(case, relay):
    async def overtake(request, body):
        if request.method == "PUT":
            await quick.publish(SECOND)

    slow = await case.open()
    quick = await case.open(endpoint_url=case.server.url)
    relay.answer = overtake
    await slow.publish(FIRST)
    assert json.loads(case.body(case.root + "current.json"))["generation"] == 2


async def test_a_store_without_conditional_writes_is_refused(case, relay):
    async def overwrite(request, body):
        case.s3.put_object(Bucket=case.bucket, Key=request.path.split("/", 2)[2], Body=body)
        return web.Response()

    relay.answer = overwrite
    with pytest.raises(SetupError, match="conditional writes"):
        await case.published()


async def test_a_log_that_was_altered_is_not_extended(case):
    log = busy_log(1)
    await log.deliver(await case.published(), last=9)
    (key,) = [key for key in case.listed() if "/changes/" in key]
    case.s3.put_object(Bucket=case.bucket, Key=key, Body=b"")
    with pytest.raises(SetupError, match="tailrace rebuild"):
        await log.deliver(await case.open(), after=9)


@pytest.mark.parametrize(
    ("status", "code", "failure"),
    [
        (503, "SlowDown", Transient),
        (409, "ConditionalRequestConflict", Transient),
        (400, "BadDigest", Transient),  # the body was damaged on its way
        (403, "AccessDenied", SetupError),
    ],
)
async def test_a_refusal_is_sorted_and_not_retried(case, relay, status, code, failure):
    async def refuse(request, body):
        return refusal(status, code)

    relay.answer = refuse
    with pytest.raises(failure, match=code):
        await (await case.open()).write(Batch(FIRST, [record("a", 0, document("a"))]))
    assert len(relay.requests) == 1


async def test_a_missing_bucket_and_a_dead_server_are_told_apart(case):
    with pytest.raises(SetupError, match="Create it"):
        await (await case.open(bucket="no-such-bucket")).check()
    with pytest.raises(Transient):
        await (await case.open(endpoint_url=f"http://127.0.0.1:{free_port()}")).check()


async def test_a_bucket_with_object_lock_takes_the_log_and_a_rebuild(start_case):
    case = await start_case(LockedS3)
    sink = await case.published()
    await sink.check()
    log = busy_log(1)
    await log.deliver(sink, page=9)
    await assert_holds(case, log.records)
    await sink.create(SECOND)
    await sink.publish(SECOND)
    await assert_holds(case, [])
    assert case.s3.head_object(Bucket=case.bucket, Key=case.listed()[-1])["ObjectLockMode"] == "COMPLIANCE"


async def test_a_body_that_is_changed_on_its_way_is_refused(case, relay):
    async def garble(request, body):
        assert "Content-MD5" in request.headers
        return await relay.forward(request, body[::-1])

    relay.answer = garble
    with pytest.raises((SetupError, Transient), match=r"BadDigest|SHA256Mismatch"):
        await (await case.open()).create(FIRST)
    assert not case.listed()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("stall", ["no go-ahead", "takes no body", "no reply", "trickles"])
async def test_every_call_to_a_server_that_stalls_meets_the_timeout(stall):
    connections = []

    async def serve(reader, writer):
        connections.append((asyncio.current_task(), writer))
        head = await reader.readuntil(b"\r\n\r\n")
        if stall != "no go-ahead" and b"100-continue" in head:
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if stall == "trickles":
            writer.write(b"HTTP/1.1 200 OK\r\nETag: a\r\nContent-Length: 99999\r\n\r\n")
        while stall == "trickles" and not writer.is_closing():
            writer.write(b" ")
            await asyncio.sleep(0.02)
        while stall == "no reply" and await reader.read(1 << 20):
            pass

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        bucket = Bucket(BucketSettings(bucket="logs", endpoint_url=url, timeout_seconds=0.2))
        more_than_buffers_hold = random.Random(1).randbytes(12_000_000)
        calls = [
            partial(bucket.put, "a", more_than_buffers_hold),
            partial(bucket.put, "a", b"small"),
            partial(bucket.get, "a"),
            partial(bucket.last_key, "a/"),
        ]
        try:
            for call in calls:
                with anyio.fail_after(20), pytest.raises(Transient, match="Timeout"):
                    await call()
            with anyio.fail_after(20):
                await bucket.aclose()
        finally:
            for task, writer in connections:
                task.cancel()
                writer.transport.abort()
            await asyncio.sleep(0.05)  # for the client's ends of those connections to close


async def test_a_directory_bucket_has_one_session_until_it_nears_its_end(start_case):
    case = await start_case(Directory)
    case.server.session_seconds = 5  # which the client takes for nearly over
    sink = await case.open()
    await sink.check()
    brief = len(case.server.sessions)
    assert brief > 1
    case.server.session_seconds = 300
    await sink.create(FIRST)
    await busy_log(1).deliver(sink, page=3)
    assert len(case.server.sessions) == brief + 1


async def test_an_expired_session_is_retried_and_a_refused_one_names_the_action(start_case):
    case = await start_case(Directory)
    sink = await case.published()
    case.server.sessions.clear()
    with pytest.raises(Transient, match="session"):
        await sink.check()
    case.server.allows_sessions = False
    with pytest.raises(SetupError, match="s3express:CreateSession"):
        await (await case.open()).check()


async def test_a_directory_bucket_is_not_addressed_by_path(start_case):
    case = await start_case(Directory)
    case.settings = lambda: {"type": "s3", "bucket": case.bucket, "addressing_style": "path"}
    with pytest.raises(UsageError, match="unset ADDRESSING_STYLE"):
        await case.open()


def test_the_grant_for_a_directory_bucket_is_its_session():
    policy = Policy(region="us-east-1", account="123456789012")
    settings = {"bucket": "logs--euw1-az1--x-s3", "region": "eu-west-1"}
    assert s3.DESCRIPTOR.grant_daemon(policy, settings, "posts") == []
    (statement,) = policy.document()["Statement"]
    assert statement["Action"] == ["s3express:CreateSession"]
    assert statement["Resource"] == ["arn:aws:s3express:eu-west-1:123456789012:bucket/logs--euw1-az1--x-s3"]
    policy.kms_keys = ("a key",)
    assert policy.document()["Statement"][1]["Action"] == ["kms:Decrypt", "kms:GenerateDataKey"]
