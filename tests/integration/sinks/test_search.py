"""What the contract suite does not cover of the search sinks."""

import asyncio
import json
import logging
import ssl
import subprocess
import time
from contextlib import aclosing, suppress
from decimal import Decimal
from urllib.parse import quote

import pytest
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tailrace.permissions import Policy
from tailrace.sinks import (
    Batch,
    Generation,
    Record,
    SetupError,
    Superseded,
    Transient,
    UsageError,
    opensearch,
)
from tailrace.sinks.search import Searchable
from tests.integration.sinks.cases_search import CASES, Elasticsearch, Elasticsearch9, OpenSearch
from tests.support.services import free_port
from tests.support.sinks import FIRST, NEW_EPOCH, SECOND, Log, assert_holds, busy_log, document, record


@pytest.fixture
async def case(start_case):
    return await start_case(OpenSearch)


@pytest.fixture(params=CASES, ids=lambda case: case.name)
async def each_client(request, start_case):
    """Each client, behind a relay."""
    case = await start_case(request.param)
    await case.relayed()
    return case


async def backfill(sink, documents):
    rows = [record(name, 0, row) for name, row in documents.items()]
    assert not await sink.write(Batch(FIRST, rows))
    return rows


def names(found):
    """Returns the sort keys of these ids, in order."""
    return sorted(id.partition(":")[2] for id in found)


def error(status, kind):
    return {"status": status, "error": {"type": kind, "reason": "a private value"}}


async def test_only_the_document_that_the_mapping_refuses_is_rejected(each_client):
    each_client.columns = {}
    each_client.options = {"mappings": {"properties": {"day": {"type": "date"}}}}
    sink = await each_client.published()
    log = Log()
    for number, day in enumerate(["2012-06-12", "unknown", "2013-01-01"]):
        log.add(str(number), {"day": day})
    log.add("3", {"_trDeletedAt": 1})
    log.add("4", {"_id": "mine"})
    rejected = await sink.write(log.batch("state"))
    assert sorted(rejected) == [1, 3, 4]
    assert "[day]" in rejected[1]
    await assert_holds(each_client, [log.records[0], log.records[2]])


async def test_a_redrive_can_be_tried_again_after_a_rejection(case):
    sink = await case.published()
    redriven = record("a", 3, document("redriven"))
    for attempt in [record("a", 3, None), redriven]:
        assert not await sink.write(Batch(FIRST, [attempt]))
    await assert_holds(case, [redriven])


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "plain dict"])
async def test_text_and_numbers_can_be_searched_and_matched_exactly(case, typed):
    if not typed:
        case.columns = {}
    rows = await backfill(
        await case.published(),
        {
            "a": document("2012-06-12", count=3804086584686624768, price=1),
            "b": document("Red Fox", count=3804086584686624769, price=Decimal("1.5")),
            "c": document("red", count=10**38, price=Decimal("1E+125")),
        },
    )
    await assert_holds(case, rows)
    assert names(case.query({"match": {"title": "RED"}})) == ["b", "c"]
    assert names(case.query({"term": {"title.keyword": "Red Fox"}})) == ["b"]
    assert names(case.query({"term": {"count.keyword": "3804086584686624769"}})) == ["b"]
    assert names(case.query({"term": {"count.keyword": str(10**38)}})) == ["c"]
    assert names(case.query({"range": {"price": {"gt": 1.2}}})) == ["b", "c"]


async def test_candidates_come_best_first_then_by_id_over_many_pages(each_client):
    sink = await each_client.published()
    ties = {f"tie{number:03}": document("fox and hound") for number in reversed(range(230))}
    await backfill(sink, ties | {"z": document("fox"), "other": document("cat"), "gone": None})
    await each_client.read()  # refreshes
    assert isinstance(sink, Searchable)
    found = [candidate async for candidate in sink.candidates("Fox")]
    assert [candidate.key["SK"] for candidate in found] == ["z", *sorted(ties)]
    assert found[0].score > found[1].score == found[-1].score
    assert found[0].document == each_client.form(document("fox"))
    assert len([pair async for pair in sink.documents(FIRST)]) == 232
    assert len([pair async for pair in sink.documents(FIRST, [one.id for one in found])]) == 231


LARGE_BODIES = pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")


async def read_back_replies(case, sink, ids=None):
    """Returns the ids that the sink gives back, and the bytes in each reply that it takes for that."""
    sizes = []

    async def measure(request, body):
        response = await case.relay.forward(request, body)
        sizes.append(len(response.body))
        return response

    case.relay.answer = measure
    return [name async for name, _ in sink.documents(FIRST, ids)], sizes


@LARGE_BODIES
@pytest.mark.parametrize("by_id", [False, True], ids=["all", "by id"])
async def test_large_documents_are_read_back_a_few_at_a_time(each_client, by_id):
    sink = await each_client.published()
    small = {f"a{number}": document("fox") for number in range(3)}
    large = {f"b{number:02}": document("x" * 200_000) for number in range(40)}
    ids = [row.id for row in await backfill(sink, small | large | {"c": document("x" * 1_200_000)})]
    found, sizes = await read_back_replies(each_client, sink, ids if by_id else None)
    assert sorted(found) == sorted(ids)
    assert max(sizes) < 2_500_000


@LARGE_BODIES
async def test_small_documents_are_read_back_many_at_a_time(each_client):
    sink = await each_client.published()
    large = {"a": document("x" * 1_200_000)}
    rows = await backfill(sink, large | {f"b{number}": document("fox") for number in range(500)})
    found, sizes = await read_back_replies(each_client, sink)
    assert sorted(found) == sorted(row.id for row in rows)
    assert len(sizes) < 20


async def test_a_candidates_key_keeps_its_types(case):
    sink = await case.published()
    key = {"P.K": b"\x00\xff\x80", "SK": Decimal("1." + "0" * 36 + "1")}
    await sink.write(Batch(FIRST, [Record("id", key, 0, document("fox"))]))
    await case.read()
    assert [candidate.key async for candidate in sink.candidates("fox")] == [key]


async def test_a_query_is_plain_text(case):
    sink = await case.published()
    fox, _ = await backfill(sink, {"fox": document("fox"), "dog": document("dog")})
    await case.read()
    matches = {"*": 0, "": 0, "fo*": 0, "title:dog~ (": 0, '-fox "': 1, "fox AND dog": 2, fox.id: 0}
    assert {query: len([one async for one in sink.candidates(query)]) for query in matches} == matches
    for query in ["x" * 1001, "".join(chr(0x4E00 + number) for number in range(1000))]:
        with pytest.raises(UsageError, match="query"):
            await anext(sink.candidates(query))


async def test_searching_before_the_first_publish_says_so(case):
    with pytest.raises(SetupError, match="no published index"):
        await anext((await case.open()).candidates("fox"))


async def test_the_clients_policy_allows_every_request_of_a_search(case):
    relay = await case.relayed()
    sink = await case.published()
    await backfill(sink, {"a": document("fox")})
    await case.read()  # refreshes
    relay.requests.clear()
    assert [candidate async for candidate in sink.candidates("fox")]

    policy = Policy()
    opensearch.DESCRIPTOR.grant_client(policy, {"url": case.url, "aws_region": "eu-west-1"}, case.projection)
    (statement,) = policy.document()["Statement"]
    assert set(statement["Action"]) == {f"es:ESHttp{request.method.title()}" for request, _ in relay.requests}


async def test_verify_sees_a_document_that_someone_else_wrote(case):
    sink = await case.published()
    case.call("PUT", f"/{case.projection}/_doc/stray", {"title": "stray"})
    assert [pair async for pair in sink.documents(FIRST)] == [("stray", {"title": "stray"})]


async def test_copies_that_someone_else_made_are_read_back_wherever_a_page_ends(case):
    sink = await case.published()
    rows = await backfill(sink, {f"a{number:02}": document("fox") for number in range(12)})
    expected = [row.id for row in rows]
    for place, row in enumerate(rows):
        source = case.call("GET", f"/{case.projection}/_doc/{quote(row.id, safe='')}")["_source"]
        for copy in range(1 + place % 3):
            expected.append(f"copy-{place}-{copy}")
            case.call("PUT", f"/{case.projection}/_doc/{expected[-1]}", {"_trId": source["_trId"]})
    assert sorted([name async for name, _ in sink.documents(FIRST)]) == sorted(expected)


async def test_only_old_tombstones_are_purged(case, monkeypatch):
    sink = await case.published()
    now = time.time()
    for name, days in [("old", 8), ("recent", 6), ("revived", 8)]:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda days=days: now - days * 86400)
            await backfill(sink, {name: None})
    await case.read()
    log = Log()
    log.add("revived", document("revived"))  # the purge still sees its tombstone
    await log.deliver(sink)
    assert names(case.query({"match_all": {}}, f"{case.projection}-{FIRST.label}")) == ["recent", "revived"]


async def test_a_replaced_index_is_dropped_and_never_comes_back(each_client):
    frozen = await each_client.published()
    await each_client.published(SECOND)
    await frozen.create(FIRST)
    with pytest.raises(Superseded):
        await busy_log(1).deliver(frozen)
    assert list(each_client.call("GET", f"/{each_client.projection}*")) == [
        f"{each_client.projection}-{SECOND.label}"
    ]


async def test_a_deleted_index_names_the_rebuild(each_client):
    sink = await each_client.published()
    each_client.call("DELETE", f"/{each_client.projection}-{FIRST.label}")
    reads = [anext(sink.documents(FIRST)), anext(sink.documents(FIRST, ["a"]))]
    for call in [busy_log(1).deliver(sink), sink.publish(FIRST), *reads]:
        with pytest.raises(SetupError, match="tailrace rebuild"):
            await call
    assert not await each_client.generations()


async def test_rival_publishers_leave_the_newest(case):
    sink = await case.open()
    generations = [Generation(FIRST.epoch, number) for number in (2, 10, 9)]
    for generation in generations:
        await sink.create(generation)

    async def publish(generation):
        with suppress(Superseded):
            await sink.publish(generation)

    await asyncio.gather(*map(publish, generations))
    assert list(case.call("GET", f"/{case.projection}")) == [f"{case.projection}-g10_{FIRST.epoch}"]
    assert await case.generations() == {f"g10_{FIRST.epoch}"}


async def test_a_publisher_that_is_overtaken_before_its_swap_changes_nothing(case):
    sink = await case.open()
    relay = await case.relayed()
    slow = await case.open()
    newer = Generation(FIRST.epoch, 3)
    await sink.create(newer)

    async def overtake(request, body):
        if request.path == "/_aliases":
            relay.answer = None
            await sink.publish(newer)

    await slow.create(SECOND)
    relay.answer = overtake
    await slow.publish(SECOND)
    assert list(case.call("GET", f"/{case.projection}")) == [f"{case.projection}-{newer.label}"]


async def test_a_repeated_publish_spares_the_index_that_a_new_epoch_is_loading(case):
    sink = await case.published()
    await sink.create(NEW_EPOCH)
    await sink.publish(FIRST)
    assert await case.generations() == {FIRST.label, NEW_EPOCH.label}


async def test_an_index_of_someone_elses_is_left_alone(case):
    case.call("PUT", f"/{case.projection}/_doc/theirs", {"title": "theirs"})
    sink = await case.open()
    for call in [sink.check(), sink.create(FIRST)]:
        with pytest.raises(SetupError, match="OUT__ALIAS"):
            await call
    assert list(await case.read()) == ["theirs"]


async def test_the_alias_can_be_chosen_and_is_not_shared(case):
    alias = f"{case.projection}-Blue"
    await backfill(await case.published(alias="{projection}-Blue"), {"a": document("a")})
    assert names(case.query({"match_all": {}}, alias)) == ["a"]
    case.projection = "another"
    with pytest.raises(SetupError, match="did not make"):
        await case.published(SECOND, alias=alias)


async def test_a_mapping_that_the_server_refuses_is_explained(case):
    case.options = {"mappings": {"properties": {"day": {"type": "dat"}}}}
    with pytest.raises(SetupError, match=r"\[dat\]"):
        await case.published()


async def test_requests_are_bounded_and_split_further_when_the_server_says_so(each_client):
    async def limit(request, body):
        if len(body) > 3000:
            return web.Response(status=413)
        return None

    sink = await each_client.published(max_request_bytes="5000")
    each_client.relay.answer = limit
    rows = [record(str(n), 0, document("x" * 200)) for n in range(40)]
    rows[7] = record("7", 0, document("x" * 4000))
    assert list(await sink.write(Batch(FIRST, rows))) == [7]
    assert max(len(body) for _, body in each_client.relay.requests) <= 5000
    await assert_holds(each_client, rows[:7] + rows[8:])


@pytest.mark.parametrize(
    ("status", "answer", "failure"),
    [
        (200, {"items": [{"index": error(429, "rejected_execution_exception")}]}, Transient),
        (200, {"items": [{"index": error(503, "unavailable_shards_exception")}]}, Transient),
        (200, {"items": [{"index": error(403, "security_exception")}]}, SetupError),
        (429, error(429, "circuit_breaking_exception"), Transient),
        (401, error(401, "security_exception"), SetupError),
        (400, error(400, "illegal_argument_exception"), SetupError),
        (502, "<html>a private value</html>", Transient),
        (200, "<html>a private value</html>", SetupError),
    ],
)
async def test_a_failure_that_is_not_the_documents_rejects_nothing(
    each_client, status, answer, failure, caplog
):
    async def fail(request, body):
        if isinstance(answer, str):
            return web.Response(status=status, text=answer, content_type="text/html")
        return web.json_response(answer, status=status)

    caplog.set_level(logging.DEBUG)
    each_client.relay.answer = fail
    with pytest.raises(failure) as raised:
        await backfill(await each_client.open(), {"a": document("a private value")})
    assert "private" not in str(raised.value) + caplog.text
    assert len(each_client.relay.requests) == 1


@pytest.mark.parametrize(("method", "block"), [("PUT", "_block/write"), ("POST", "_close")])
async def test_an_index_that_takes_no_writes_rejects_nothing(case, method, block):
    sink = await case.published()
    index = f"{case.projection}-{FIRST.label}"
    case.call(method, f"/{index}/{block}")
    with pytest.raises(SetupError):
        await backfill(sink, {"a": document("a")})


async def test_a_server_that_is_down_is_transient(each_client):
    with pytest.raises(Transient):
        await (await each_client.open(url=f"http://127.0.0.1:{free_port()}")).check()


async def test_a_frozen_server_is_transient_and_catches_up(case):
    sink = await case.published()
    log = busy_log(1)
    impatient = await case.open(timeout_seconds="0.3")
    with case.server.suspended(), pytest.raises(Transient):
        await log.deliver(impatient, last=9)
    await log.deliver(sink, page=4)
    await assert_holds(case, log.records)


@pytest.mark.parametrize(
    ("settings", "header"),
    [({"username": "me", "password": "a:b"}, "Basic bWU6YTpi"), ({"api_key": "a2V5"}, "ApiKey a2V5")],
)
async def test_credentials_go_with_every_request(each_client, settings, header):
    await busy_log(1).deliver(await each_client.published(**settings))
    assert {request.headers["Authorization"] for request, _ in each_client.relay.requests} == {header}


async def test_sigv4_signs_what_is_sent(case):
    relay = await case.relayed()
    await busy_log(1).deliver(await case.published(aws_region="eu-west-1"))
    signer = SigV4Auth(Credentials("test", "test"), "es", "eu-west-1")
    assert any("_bulk" in request.path for request, _ in relay.requests)
    for request, body in relay.requests:
        claim = dict(part.strip(",").split("=") for part in request.headers["Authorization"].split()[1:])
        headers = {name: request.headers[name] for name in claim["SignedHeaders"].split(";")}
        received = AWSRequest(request.method, relay.url + request.raw_path, headers, body)
        received.context["timestamp"] = request.headers["X-Amz-Date"]
        text = signer.string_to_sign(received, signer.canonical_request(received))
        assert claim["Signature"] == signer.signature(text, received)


async def test_tls_trusts_only_the_given_authority(each_client, tmp_path):
    key = tmp_path / "key.pem"
    certificate = tmp_path / "certificate.pem"
    make = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    await each_client.relayed(ssl=context)
    await (await each_client.open(ca_file=str(certificate))).check()
    with pytest.raises(SetupError, match="CA_FILE"):
        await (await each_client.open()).check()


async def test_elastics_client_on_opensearch_names_the_type(case):
    with pytest.raises(SetupError, match="TYPE"):
        await (await case.open(type="elasticsearch")).check()


@pytest.mark.parametrize("case_class", [Elasticsearch, Elasticsearch9], ids=["8", "9"])
async def test_each_version_of_elasticsearch_takes_every_request(start_case, case_class):
    case = await start_case(case_class)
    sink = await case.published()
    await sink.check()
    log = Log()
    exact = log.add("a", document("fox", price=Decimal("0." + "1" * 38)))
    await log.deliver(sink)
    assert [row async for _, row in sink.documents(FIRST)] == [case.form(exact.document)]
    assert [row async for _, row in sink.documents(FIRST, [exact.id])] == [case.form(exact.document)]
    assert [candidate.id async for candidate in sink.candidates("fox")] == [exact.id]
    assert not case.relay.refusals
    assert any(b'"flattened"' in body for _, body in case.relay.requests)


THROTTLED = "403 Request throttled due to too many requests /a-private-path/_bulk"
TOO_MANY_IDENTITIES = '{"message":"You have exceeded the number of permissible concurrent requests"}'


@pytest.mark.parametrize(
    ("status", "text", "content_type"),
    [
        (403, THROTTLED, "text/plain"),
        (403, THROTTLED, "application/json"),
        (403, json.dumps({"message": THROTTLED}), "application/json"),
        (400, TOO_MANY_IDENTITIES, "application/json"),
        (503, "a private value", "application/octet-stream"),
    ],
)
async def test_a_gateway_that_throttles_is_retried(each_client, status, text, content_type):
    async def throttle(request, body):
        if request.method != "GET":
            return web.Response(status=status, text=text, content_type=content_type)
        return None

    each_client.relay.answer = throttle
    sink = await each_client.open()
    for call in [sink.create(FIRST), backfill(sink, {"a": document("a")})]:
        with pytest.raises(Transient) as raised:
            await call
        assert "private" not in str(raised.value)


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("no permissions for [indices:data/write/bulk] and User [name=private]", "indices:data/write/bulk;"),
        ("action [indices:data/read/mget] is unauthorized for user [private]", "indices:data/read/mget;"),
        ("a private value says: request throttled", "Check the sink's credentials"),
    ],
)
async def test_a_denial_names_the_permission(case, reason, advice):
    async def deny(request, body):
        return web.json_response({"error": {"type": "security_exception", "reason": reason}}, status=403)

    (await case.relayed()).answer = deny
    with pytest.raises(SetupError, match=advice) as raised:
        await backfill(await case.open(), {"a": document("a")})
    assert "private" not in str(raised.value)


@pytest.mark.parametrize(("endpoint", "action"), [("_bulk", "write/bulk"), ("_mget", "read/mget")])
async def test_checking_finds_a_role_that_lacks_a_right_on_the_cluster(each_client, endpoint, action):
    async def deny(request, body):
        if request.path.endswith(endpoint):
            error = {"type": "security_exception", "reason": f"no permissions for [indices:data/{action}]"}
            return web.json_response({"error": error}, status=403)
        return None

    sink = await each_client.open()
    await sink.check()
    assert each_client.call("GET", f"/{each_client.projection}*") == {}
    each_client.relay.answer = deny
    with pytest.raises(SetupError, match=f"lacks the permission indices:data/{action}"):
        await sink.check()


async def test_the_workers_policy_allows_every_request_that_it_makes(case):
    relay = await case.relayed()
    case.columns = {}
    sink = await case.published()
    await sink.check()
    (row,) = await backfill(sink, {"a": document("a")})
    assert [id async for id, _ in sink.documents(FIRST, [row.id, "absent"])] == [row.id]
    assert {"_bulk", "_mget", "_mapping"} <= {
        request.path.rpartition("/")[2] for request, _ in relay.requests
    }

    policy = Policy()
    url = f"https://search-posts-{'a' * 26}.eu-west-1.es.amazonaws.com"
    opensearch.DESCRIPTOR.grant_daemon(policy, {"url": url, "aws_region": "eu-west-1"}, case.projection)
    (statement,) = policy.document()["Statement"]
    assert statement["Resource"] == ["arn:aws:es:eu-west-1:*:domain/posts/*"]
    assert set(statement["Action"]) == {f"es:ESHttp{request.method.title()}" for request, _ in relay.requests}


async def tied(case, keys, types):
    """Returns a sink with an equal document for each key. Their ids sort the other way round."""
    case.key_attributes = types.items()
    relay = await case.relayed()
    sink = await case.published()
    rows = [
        Record(f"{99999 - place}", dict(zip(types, key, strict=True)), 0, {"title": "fox"})
        for place, key in enumerate(keys)
    ]
    assert not await sink.write(Batch(FIRST, rows))
    case.call("POST", f"/{case.projection}/_refresh")
    relay.requests.clear()
    return sink


TEXTS = sorted((a, f"{b}{n}") for a in ("a", "a b", "é") for b in "~\uffee\U0001f600" for n in range(70))
NUMBERS = [("t", Decimal(n) / 4) for n in range(-300, 300)]
EQUAL_WHEN_ROUNDED = [(10**30 + n, text) for n in range(100) for text in "ab"]
BINARY = [("t", n.to_bytes(2)) for n in range(0, 60_000, 100)]


@pytest.mark.parametrize(
    ("keys", "types", "wanted", "requests"),
    [
        (TEXTS, {"z": "S", "a": "S"}, 100, "_mapping _search"),
        (NUMBERS, {"z": "S", "a": "N"}, 100, "_mapping _search"),
        (BINARY[:100], {"z": "S", "a": "B"}, 100, "_mapping _search"),
        (TEXTS, {"z": "S", "a": "S"}, 300, "_mapping _search _search _mget"),
        (EQUAL_WHEN_ROUNDED, {"z": "N", "a": "S"}, 10, "_mapping _search _search _mget"),
        (BINARY, {"z": "S", "a": "B"}, 10, "_mapping _search _search _mget"),
        (TEXTS, {"z.": "S", "": "S"}, 10, "_mapping _search _search _mget"),
    ],
    ids=["text", "numbers", "few", "past a page", "long numbers", "binary", "odd names"],
)
async def test_ties_come_by_key_in_one_search_or_two(case, keys, types, wanted, requests):
    sink = await tied(case, keys, types)
    async with aclosing(sink.candidates("fox")) as candidates:
        found = [await anext(candidates) for _ in range(wanted)]
    assert [tuple(one.key[name] for name in types) for one in found] == keys[:wanted]
    assert all(one.document == {"title": "fox"} for one in found)
    assert [request.path.rpartition("/")[2] for request, _ in case.relay.requests] == requests.split()


async def test_a_key_is_no_word_of_its_document(case):
    sink = await tied(case, [("walrus",)], {"id": "S"})
    assert [one async for one in sink.candidates("walrus")] == []


async def test_a_tied_document_that_changes_before_it_is_read_is_no_candidate(case):
    case.options = {"settings": {"max_result_window": 400}}
    sink = await tied(case, [(n,) for n in range(300)], {"n": "N"})
    await sink.write(Batch(FIRST, [Record("99797", {"n": 202}, 3, {"title": "fox"})]))
    case.call("POST", f"/{case.projection}/_refresh")

    async def change(request, body):
        if request.path.endswith("_mget"):
            case.relay.answer = None
            changed = Record("99799", {"n": 200}, 2, {"title": "cat"})
            await sink.write(
                Batch(FIRST, [changed, Record("99798", {}, 2, None), Record("99797", {}, 3, None)])
            )

    case.relay.answer = change
    found = sorted([one.key["n"] async for one in sink.candidates("fox")])
    assert found == [number for number in range(300) if number not in (200, 201, 202)]
