"""What the contract suite does not cover of the SQS, SNS and EventBridge sinks."""

import json
import random
import re
import traceback
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import anyio
import pytest
from aiohttp import web

from tailrace.sinks import Batch, Record, SetupError, Transient
from tailrace.sinks.registry import open_sink
from tests.integration.sinks.cases_events import EventBridge, Sns, SnsFifo, Sqs, SqsFifo
from tests.integration.sinks.events_stand_in import LEAK, BusStandIn, SnsStandIn, SqsStandIn
from tests.support.services import free_port
from tests.support.sinks import FIRST, Log, assert_holds, record
from tests.support.webhooks import receiver


def on(*cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name, indirect=True)


on_stand_ins = on(SqsStandIn, SnsStandIn, BusStandIn)


@pytest.fixture
async def case(request, start_case, monkeypatch):
    monkeypatch.setattr("tailrace.backoff.FIRST_DELAY", 0.001)
    return await start_case(request.param)


def row(title, padding=0):
    return record(title, 0, {"title": title, "padding": "x" * padding})


def rows(*titles):
    return Batch(FIRST, [row(title) for title in titles])


def answering(response):
    """`response` makes a new one for each request."""

    async def answer(request):
        return response()

    return answer


async def fails(call, failure, words):
    """Asserts how a call fails, and that not even its traceback quotes the service."""
    with pytest.raises(failure, match=words) as raised:
        await call
    assert LEAK not in "".join(traceback.format_exception(raised.value))


# On the emulator


@on(SqsFifo, SnsFifo)
async def test_a_fifo_group_is_an_item_and_a_replay_is_dropped(case):
    log = Log()
    for name in [("a", "b c"), ("é" * 1000, "🐟" * 250), ("a", "b c"), ("a b", "c")]:
        log.add(name, {"title": "t"})
    await log.deliver(await case.open())
    await log.deliver(await case.open(), page=1)
    attributes = {json.loads(one["Body"])["id"]: one["Attributes"] for one in case.messages()}
    assert len(case.messages()) == 4
    groups = [attributes[one.idempotency_key]["MessageGroupId"] for one in log.records]
    assert [groups.index(group) for group in groups] == [0, 1, 0, 3]
    for one in attributes.values():
        assert re.fullmatch("[0-9a-f]{32}", one["MessageGroupId"])
        assert re.fullmatch("[0-9a-f]{32}", one["MessageDeduplicationId"])


@on(SqsFifo, SnsFifo)
async def test_projections_and_deployments_that_share_a_fifo_queue_share_no_id(case):
    ours = case.destination()
    for destination in [ours, replace(ours, projection="other"), replace(ours, state_table="staging")]:
        async with open_sink(destination) as sink:
            assert not await sink.write(rows("the same row"))
    for name in ("MessageGroupId", "MessageDeduplicationId"):
        assert len({one["Attributes"][name] for one in case.messages()}) == 3


@on(Sqs)
async def test_an_event_over_the_queues_own_limit_is_rejected_until_that_is_raised(case):
    def set_limit(limit):
        case.sqs.set_queue_attributes(QueueUrl=case.queue_url, Attributes={"MaximumMessageSize": str(limit)})

    set_limit(2048)
    sink = await case.open()
    records = [row("a", 1000), row("large", 2000), row("b", 1000)]
    rejected = await sink.write(Batch(FIRST, records))
    assert list(rejected) == [1]
    assert "takes 2,048" in rejected[1]
    set_limit(4096)
    assert not await sink.write(Batch(FIRST, [replace(records[1], version=1)]))
    await assert_holds(case, records)


@on(Sqs, Sns, EventBridge)
async def test_a_destination_that_is_deleted_pauses_and_rejects_nothing(case):
    sink = await case.open()
    assert not await sink.write(rows("before"))
    if isinstance(case, EventBridge):
        case.delete_bus()
    elif isinstance(case, Sns):
        case.sns.delete_topic(TopicArn=case.topic_arn)
    else:
        case.sqs.delete_queue(QueueUrl=case.queue_url)
    advice = f"{case.resource}.*Create it"
    await fails(sink.write(rows("a", "b")), SetupError, advice)
    await fails(sink.check(), SetupError, advice)
    await fails((await case.open()).write(rows("a", "b")), SetupError, advice)


@on(EventBridge)
async def test_what_was_sent_to_a_missing_bus_arrives_once_the_bus_is_back(case):
    sink = await case.open()
    before, during = rows("before"), rows("a", "b")
    assert not await sink.write(before)
    case.delete_bus()
    await fails(sink.write(during), SetupError, "Create it")
    case.create_bus()
    assert not await sink.write(during)
    await assert_holds(case, [*before.records, *during.records])


# On the stand-ins


@on_stand_ins
async def test_entries_that_fail_inside_a_200_are_sent_again_in_order_and_no_others_are(case):
    chance = random.Random(1)
    passing = "InternalFailure" if case.name == "eventbridge" else "InternalError"
    case.judge = lambda entry: chance.choice([None, None, passing, "ThrottlingException"])
    log = Log()
    for number in range(60):
        log.add(str(chance.randrange(14)), {"title": str(number)})
    sink = await case.open()
    for _ in range(100):
        with suppress(Transient):
            await log.deliver(sink)
            break
    await assert_holds(case, log.records)
    assert len(case.taken) == 60 < sum(map(len, case.sent))


@on(SqsStandIn, SnsStandIn)
async def test_a_request_whose_reply_is_lost_is_repeated_alike_before_the_items_next_change(case):
    async def hang_up(request):
        case.answer = None
        request.transport.abort()
        return web.Response()

    case.answer = hang_up
    log = Log()
    log.add("a", {"title": "first"})
    log.add("a", {"title": "second"})
    await log.deliver(await case.open())
    (lost,), (repeat,), (following,) = case.sent
    assert lost == repeat
    assert following.title == "second"


@on_stand_ins
async def test_an_entry_is_rejected_only_for_its_own_fault(case):
    own = {
        "sqs": ["InvalidMessageContents", "InvalidParameterValue"],
        "sns": ["InvalidParameter", "ParameterValueInvalid"],
        "eventbridge": ["MalformedDetail", "InvalidArgument"],
    }
    sink = await case.open()
    for code in own[case.name]:
        case.judge = lambda entry, code=code: code if entry.title == "bad" else None
        rejected = await sink.write(rows("a", "bad", "b"))
        assert list(rejected) == [1]
        assert code in rejected[1]
        assert LEAK not in rejected[1]
    for code, advice in [
        ("AccessDeniedException", "tailrace iam"),
        ("NotAuthorizedForSourceException", "tailrace iam"),
        ("KMS.DisabledException", "--kms-key"),
        ("InvalidAccountIdException", "InvalidAccountIdException"),
        ("NeverHeardOf", "NeverHeardOf"),
    ]:
        case.judge = lambda entry, code=code: code
        await fails(sink.write(rows("a", "b")), SetupError, advice)


@on_stand_ins
async def test_a_refusal_of_a_whole_request_retries_or_pauses_and_rejects_nothing(case):
    sink = await case.open()
    for status, code, failure, advice in [
        (500, "InternalError", Transient, "InternalError"),
        (503, "", Transient, "503"),
        (403, "RequestThrottled", Transient, "RequestThrottled"),
        (400, "ThrottlingException", Transient, "Throttling"),
        (400, "KMSThrottling", Transient, "KMSThrottling"),
        (403, "AccessDenied", SetupError, "tailrace iam"),
        (403, "AuthorizationError", SetupError, "tailrace iam"),
        (400, "KmsAccessDenied", SetupError, "--kms-key"),
        (400, "KMSNotFound", SetupError, "--kms-key"),
        (400, "AWS.SimpleQueueService.NonExistentQueue", SetupError, "Create it"),
        (403, "InvalidClientTokenId", SetupError, "credentials"),
        (400, "ExpiredToken", SetupError, "expired"),
        (400, "InvalidParameterValue", SetupError, "InvalidParameterValue"),
        (400, f"not a code, {LEAK}", SetupError, "an unknown error"),
    ]:
        case.answer = answering(lambda status=status, code=code: case.error(status, code))
        await fails(sink.write(rows("a", "b")), failure, advice)


@on_stand_ins
async def test_a_200_that_does_not_say_that_an_event_was_taken_is_no_success(case):
    sink = await case.open()
    for response in [
        web.Response,
        lambda: web.Response(text=f"<html>{LEAK}</html>"),
        lambda: web.json_response([LEAK]),
        lambda: case.results([]),
        lambda: web.json_response({"Entries": [{}, {}], "Successful": [{"Id": "other"}]}),
    ]:
        case.answer = answering(response)
        await fails(sink.write(rows("a", "b")), Transient, "not from AWS")
    case.description = web.Response
    await fails(sink.check(), Transient, "not from AWS")


@on_stand_ins
async def test_a_redirect_pauses_and_is_not_followed(case):
    sink = await case.open()
    with receiver() as elsewhere:
        case.answer = answering(lambda: web.Response(status=307, headers={"location": elsewhere.url}))
        await fails(sink.write(rows("a")), SetupError, "Redirects are not followed")
    assert elsewhere.requests == []


@on_stand_ins
async def test_requests_stay_under_the_limit_and_an_event_over_it_is_rejected_unsent(case):
    limit = case.most_bytes
    records = [row(str(number), limit * 2 // 5) for number in range(3)]
    records += [row("over", limit), row("just under", limit - 600)]
    rejected = await (await case.open()).write(Batch(FIRST, records))
    assert list(rejected) == [3]
    assert f"takes {limit:,}" in rejected[3]
    assert sorted(map(len, case.sent)) == [1, 1, 2]
    assert len(case.taken) == 4


@on_stand_ins
async def test_a_request_that_is_refused_as_too_long_is_split_until_the_event_at_fault_is_found(case):
    sink = await case.open()
    assert not await sink.write(rows("first"))
    case.most_bytes = 3000
    records = [row("a", 1500), row("b", 1500), row("large", 4000), row("c")]
    assert list(await sink.write(Batch(FIRST, records))) == [2]
    assert [entry.title for entry in case.taken] == ["first", "a", "b", "c"]


@on(SnsStandIn)
async def test_a_topics_raised_limit_is_used(case):
    case.most_bytes = 1 << 20
    assert not await (await case.open()).write(Batch(FIRST, [row("large", 300_000)]))
    assert len(case.taken) == 1


@on_stand_ins
async def test_characters_that_sqs_refuses_are_sent_as_escapes(case):
    title = "\ufffe\uffff\x00\x1f é 🐟 \\u0041"
    assert not await (await case.open()).write(rows(title))
    (entry,) = case.taken
    assert re.fullmatch("[ -~]+", entry.body)
    assert entry.title == title


@on(BusStandIn)
async def test_eventbridge_gets_the_events_source_type_and_time_and_long_numbers_as_text(case):
    fits = [2**63 - 1, -(2**63), Decimal("0.1"), Decimal("1E+3"), True]
    too_long = [2**63, -(2**63) - 1, Decimal("0.12345678901234567890"), Decimal("1E+30")]
    document = {"fits": fits, "nested": {"long": too_long}}
    change = Record("row", {"PK": 10**30}, 2, document, "created", "id", changed_at=1_700_000_000)
    assert not await (await case.open()).write(Batch(FIRST, [change]))
    (entry,) = [one for _, body in case.server.requests for one in json.loads(body).get("Entries", [])]
    data = json.loads(entry.pop("Detail"), parse_float=Decimal)["data"]
    as_text = ["9223372036854775808", "-9223372036854775809", "0.1234567890123456789", "1" + "0" * 30]
    assert data == {
        "key": {"PK": as_text[-1]},
        "old": None,
        "new": {"fits": fits, "nested": {"long": as_text}},
    }
    assert entry == {
        "EventBusName": "orders",
        "Source": f"tailrace/app-tailrace/{case.projection}",
        "DetailType": f"{case.projection}.created",
        "Time": 1_700_000_000,
    }


@on(BusStandIn)
async def test_a_bus_of_another_account_is_described_and_sent_to_by_its_arn(case):
    arn = "arn:aws:events:eu-west-3:123456789012:event-bus/orders"
    assert not await (await case.open(bus=arn)).write(rows("a"))
    before, put, after = (json.loads(body) for _, body in case.server.requests)
    assert before["Name"] == put["Entries"][0]["EventBusName"] == after["Name"] == arn


@on(BusStandIn)
async def test_a_bus_that_was_made_anew_during_a_write_gets_its_events_again(case):
    def swallow(entry):
        case.created = 1_800_000_000

    case.judge = swallow
    sink = await case.open()
    await fails(sink.write(rows("a")), Transient, "made anew")
    assert not await sink.write(rows("a"))
    assert len(case.taken) == 2


@on(BusStandIn)
async def test_a_throttled_description_is_retried_without_sending_the_events_again(case):
    sink = await case.open()
    assert not await sink.write(rows("a"))
    case.description = lambda: case.error(400, "ThrottlingException")
    await fails(sink.write(rows("b")), Transient, "Throttling")
    del case.description
    assert not await sink.write(rows("b"))
    assert [entry.title for entry in case.taken] == ["a", "b"]


@on(SqsStandIn)
async def test_a_reply_that_trickles_times_out(case):
    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(b" ")
                await anyio.sleep(0.01)
        return response

    sink = await case.open(timeout_seconds="0.2")
    case.answer = trickle
    with anyio.fail_after(30):
        await fails(sink.write(rows("a")), Transient, "TimeoutError")


@on(SqsStandIn)
async def test_a_dead_endpoint_is_retried_and_one_that_cannot_work_pauses(case, monkeypatch):
    dead = await case.open(endpoint_url=f"http://127.0.0.1:{free_port()}")
    await fails(dead.check(), Transient, "No answer from the queue orders.fifo")
    not_tls = await case.open(endpoint_url=case.server.url.replace("http:", "https:"))
    await fails(not_tls.check(), SetupError, "TLS")
    settings = {"type": "sqs", "queue_url": case.settings()["queue_url"]}
    for url, advice in [(f"http://me:{LEAK}@127.0.0.1:1", "AWS_ENDPOINT_URL"), ("http://", "endpoint")]:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        async with open_sink(replace(case.destination(), settings=settings)) as sink:
            await fails(sink.check(), SetupError, advice)


@on(SnsStandIn)
async def test_requests_are_signed_for_the_destinations_own_region(case):
    await (await case.open(topic_arn="arn:aws:sns:eu-west-3:000000000000:orders")).check()
    ((request, _),) = case.server.requests
    assert re.search(r"Credential=test/\d+/eu-west-3/sns/", request.headers["Authorization"])
