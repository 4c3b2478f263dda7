"""What the contract suite does not cover of the webhook sink."""

import base64
import json
import re
import ssl
import subprocess
import time
import traceback
from contextlib import suppress
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook, WebhookVerificationError

from tailrace.errors import UsageError
from tailrace.sinks import Batch, SetupError, Transient
from tailrace.sinks.registry import open_sink
from tests.integration.sinks.cases_events import SECRET, Http
from tests.support.processes import ROOT
from tests.support.relay import Relay
from tests.support.services import free_port
from tests.support.sinks import FIRST, Log, assert_holds, record
from tests.support.webhooks import receiver

LEAK = "hunter2"
OTHER_SECRET = "whsec_" + base64.b64encode(b"\xfb\xff another key, for rotation").decode()


@pytest.fixture
async def case(start_case, monkeypatch):
    monkeypatch.setattr("tailrace.backoff.FIRST_DELAY", 0.001)
    return await start_case(Http)


def rows(*titles):
    return Batch(FIRST, [record(title, 0, {"title": title}) for title in titles])


def title_of(request):
    return json.loads(request.body)["data"]["new"]["title"]


def in_turn(*answers):
    """Returns a receiver's `answer` that gives these, and then takes everything."""
    remaining = iter(answers)
    return lambda request: next(remaining, None)


async def fails(call, failure, words):
    """Asserts how a call fails, and that not even its traceback holds a secret."""
    with pytest.raises(failure, match=words) as raised:
        await call
    assert LEAK not in "".join(traceback.format_exception(raised.value))


async def server_that(case, answer):
    """Returns the URL of a server that runs `answer(request, body)`, for replies that are not well made."""
    server = await Relay(upstream=None).start(case.cleanup)
    server.answer = answer
    return f"{server.url}/{LEAK}?key={LEAK}"


async def test_a_request_is_a_structured_cloudevent_whose_signature_covers_id_time_and_body(case):
    assert not await (await case.open()).write(Batch(FIRST, [record("a", 0, {"title": "é"})]))
    (request,) = case.receiver.requests
    event = from_http_event(HTTPMessage(request.headers, request.body))
    assert event.get_type() == f"{case.projection}.created"
    assert event.get_data() == {"key": {"PK": "THREAD#a", "SK": "a"}, "old": None, "new": {"title": "é"}}
    Webhook(SECRET).verify(request.body, request.headers)
    earlier = str(int(request.headers["webhook-timestamp"]) - 1)
    for secret, body, headers in [
        (OTHER_SECRET, request.body, {}),
        (SECRET, request.body + b" ", {}),
        (SECRET, request.body, {"webhook-id": "other"}),
        (SECRET, request.body, {"webhook-timestamp": earlier}),
    ]:
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(body, request.headers | headers)


@pytest.mark.parametrize(
    "setting", [f"{SECRET} {OTHER_SECRET}", f"{SECRET.removeprefix('whsec_').rstrip('=')},{OTHER_SECRET}"]
)
async def test_during_a_rotation_either_secret_verifies(case, setting):
    assert not await (await case.open(secret=setting)).write(rows("a"))
    (request,) = case.receiver.requests
    for secret in (SECRET, OTHER_SECRET):
        assert Webhook(secret).verify(request.body, request.headers)["subject"]


async def test_a_long_secret_that_openssl_has_wrapped_is_one_secret(case):
    secret = "whsec_" + base64.encodebytes(bytes(range(64))).decode().strip()
    assert "\n" in secret
    assert not await (await case.open(secret=f"{secret}\n{OTHER_SECRET}")).write(rows("a"))
    (request,) = case.receiver.requests
    for one in (secret, OTHER_SECRET):
        assert Webhook(one).verify(request.body, request.headers)["subject"]


async def test_a_line_break_that_may_or_may_not_end_a_secret_is_refused(case):
    two = "\n".join(base64.b64encode(bytes([number] * 24)).decode() for number in range(2))
    with pytest.raises(UsageError, match="line break"):
        await case.open(secret=two)


async def test_the_manuals_receiver_takes_a_change_once_and_a_wrong_secret_pauses(case, capsys):
    page = (ROOT / "docs/sinks/events.md").read_text()
    example = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], example)
    case.receiver.answer = lambda request: example["receive"](SECRET, request.headers, request.body)
    await fails((await case.open(secret=OTHER_SECRET)).write(rows("a")), SetupError, "SECRET")
    for _ in range(2):
        assert not await (await case.open()).write(rows("a"))
    assert capsys.readouterr().out == f"{case.projection}.created {{'title': 'a'}}\n"


async def test_without_a_secret_there_is_an_id_and_no_signature(case):
    case.settings = lambda: {"url": case.url}
    async with open_sink(case.destination()) as sink:
        assert not await sink.write(rows("a"))
    (request,) = case.receiver.requests
    assert request.headers["webhook-id"] == json.loads(request.body)["id"]
    assert not request.headers.keys() & {"webhook-signature", "authorization"}


async def test_a_retry_keeps_the_id_and_the_body_and_is_signed_anew(case, monkeypatch):
    clock = iter([time.time() - 100, time.time()])
    monkeypatch.setattr("tailrace.sinks.http.sink.time", SimpleNamespace(time=lambda: next(clock)))
    case.receiver.answer = in_turn(500)
    assert not await (await case.open()).write(rows("a"))
    first, second = case.receiver.requests
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    assert int(second.headers["webhook-timestamp"]) >= int(first.headers["webhook-timestamp"]) + 100
    Webhook(SECRET).verify(second.body, second.headers)


@pytest.mark.parametrize(
    ("tail", "target"),
    [("", "/"), ("?a=b", "/?a=b"), *((path, path) for path in ["/a//b/../", "/a%2Fb?sig=%2B%7e+&c=&sp=/x"])],
)
async def test_the_url_is_requested_exactly_as_it_is_set(case, tail, target):
    assert not await (await case.open(url=case.url + tail)).write(rows("a"))
    assert case.receiver.requests[0].target == target


@pytest.mark.parametrize(
    ("settings", "headers"),
    [
        ({"token": "t"}, {"authorization": "Bearer t"}),
        ({"username": "me", "password": "p:é"}, {"authorization": "Basic bWU6cDrDqQ=="}),
        ({"headers.x_api_key": "k", "headers.user-agent": "u"}, {"x-api-key": "k", "user-agent": "u"}),
        ({"headers.content_type": "application/json"}, {"content-type": "application/json"}),
    ],
)
async def test_credentials_and_the_users_headers_are_sent(case, settings, headers):
    assert not await (await case.open(**settings)).write(rows("a"))
    assert headers.items() <= case.receiver.requests[0].headers.items()


async def test_an_items_next_change_waits_for_the_one_that_fails_and_other_items_do_not(case):
    log = Log()
    for title in ["a1", "b1", "a2", "a3", "b2"]:
        log.add(title[0], {"title": title})
    sink = await case.open()
    case.receiver.answer = lambda request: 503 if title_of(request) == "a2" else None
    await fails(log.deliver(sink), Transient, "503")
    assert sorted(map(title_of, case.receiver.taken)) == ["a1", "b1", "b2"]
    case.receiver.answer = in_turn()
    await log.deliver(sink)
    await assert_holds(case, log.records)
    assert len(case.receiver.taken) == 5


async def test_each_status_is_a_success_a_rejection_a_retry_or_a_pause(case):
    sink = await case.open(url=f"{case.url}/{LEAK}?key={LEAK}")

    def write(status):
        case.receiver.answer = lambda request: status
        return sink.write(rows("a"))

    for status in (200, 201, 202, 204):
        assert await write(status) == {}
    for status in (400, 409, 413, 422):
        assert f"HTTP {status}" in (await write(status))[0]
    for status in (408, 425, 429, 500, 502, 503, 504):
        await fails(write(status), Transient, f"HTTP {status}")
    for status in (401, 402, 403, 404, 405, 407, 410, 415, 418, 501):
        await fails(write(status), SetupError, f"HTTP {status}")


async def test_a_410_stops_the_write_at_once(case):
    case.receiver.answer = lambda request: 410
    await fails((await case.open(concurrency="1")).write(rows(*"abcdef")), SetupError, "gone for good")
    assert len(case.receiver.requests) == 1


async def test_a_redirect_pauses_and_is_not_followed(case):
    sink = await case.open()
    with receiver() as elsewhere:
        for status in (301, 302, 303, 307, 308):
            case.receiver.answer = in_turn((status, {"location": f"{elsewhere.url}/{LEAK}"}))
            await fails(sink.write(rows("a")), SetupError, "Redirects are not followed")
    assert elsewhere.requests == []


@pytest.mark.parametrize("status", [429, 503])
async def test_a_short_retry_after_is_waited_out_before_any_other_request(case, status):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return (status, {"retry-after": "0.3"}) if len(times) == 1 else None

    case.receiver.answer = answer
    assert not await (await case.open(concurrency="1")).write(rows("a", "b"))
    assert len(times) == 3
    assert times[1] - times[0] >= 0.29


async def test_a_long_retry_after_holds_every_write_and_says_so(case):
    case.receiver.answer = in_turn((429, {"retry-after": "600"}))
    sink = await case.open()
    for title in "ab":
        await fails(sink.write(rows(title)), Transient, "asked for a wait")
    assert len(case.receiver.requests) == 1


async def test_an_event_over_max_event_bytes_is_rejected_unsent(case):
    batch = Batch(FIRST, [record("a", 0, {"title": "x" * 2000}), record("b", 0, {"title": "b"})])
    assert list(await (await case.open(max_event_bytes="2000")).write(batch)) == [0]
    assert list(map(title_of, case.receiver.requests)) == ["b"]


async def test_the_largest_event_arrives_whole(case):
    records = [record("a", 0, {"title": "\x01" * 400_000})]  # each takes six bytes in JSON
    assert not await (await case.open()).write(Batch(FIRST, records))
    await assert_holds(case, records)


async def test_a_receiver_that_never_answers_times_out(case):
    answered = anyio.Event()

    async def hang(request, body):
        await answered.wait()
        return web.Response()

    sink = await case.open(url=await server_that(case, hang), timeout_seconds="0.05")
    with anyio.fail_after(30):
        await fails(sink.write(rows("a")), Transient, "TimeoutError")
    answered.set()


@pytest.mark.parametrize("chunk", [b"x" * 65_536, b"x"], ids=["flood", "trickle"])
async def test_a_reply_without_end_is_cut_off_and_its_status_counts(case, chunk, monkeypatch):
    monkeypatch.setattr("tailrace.sinks.http.sink._REPLY_SECONDS", 0.1 if chunk == b"x" else 60)
    written = []

    async def endless(request, body):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(chunk)
                written.append(len(chunk))
                await anyio.sleep(0.005)
        return response

    sink = await case.open(url=await server_that(case, endless), timeout_seconds="60")
    with anyio.fail_after(30):
        assert not await sink.write(rows("a"))
    assert sum(written) < 1 << 20


async def test_a_broken_reply_counts_only_if_it_has_a_status(case):
    async def write_answered_with(reply):
        async def answer(request, body):
            request.transport.write(reply)
            request.transport.close()
            return web.Response()

        sink = await case.open(url=await server_that(case, answer))
        return await sink.write(rows("a"))

    for reply in [b"", f"{LEAK}\r\n\r\n".encode(), b"HTTP/1.1 200 OK\r\nx: " + LEAK.encode() * 10_000]:
        await fails(write_answered_with(reply), Transient, "does not answer")
    reply = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 100\r\n\r\ncut short"
    assert not await write_answered_with(reply)


async def test_a_connection_is_used_again_and_keeps_no_cookie(case):
    seen = []

    async def answer(request, body):
        seen.append((request.transport.get_extra_info("peername"), request.headers.get("cookie")))
        return web.Response(text="thanks", headers={"set-cookie": "a=b"})

    url = (await server_that(case, answer)).replace("127.0.0.1", "localhost")  # cookies need a name
    assert not await (await case.open(url=url, concurrency="1")).write(rows(*"abc"))
    assert seen == [(seen[0][0], None)] * 3


async def test_a_dead_receiver_fails_the_check_and_is_retried(case):
    sink = await case.open(url=f"http://127.0.0.1:{free_port()}/{LEAK}?key={LEAK}")
    await fails(sink.check(), Transient, "does not answer")
    await fails(sink.write(rows("a")), Transient, "does not answer")


async def test_tls_trusts_only_the_given_authority(case, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with receiver(context) as secure:
        url = f"{secure.url}/{LEAK}"
        wary = await case.open(url=url)
        await fails(wary.check(), SetupError, "CA_FILE")
        await fails(wary.write(rows("a")), SetupError, "CA_FILE")
        trusting = await case.open(url=url, ca_file=str(certificate))
        await trusting.check()
        assert not await trusting.write(rows("b"))
        await case.cleanup.aclose()
    assert list(map(title_of, secure.requests)) == ["b"]


async def test_the_environments_proxy_is_used_unless_no_proxy_names_the_host(case, monkeypatch):
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    with receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p@"))
        assert not await (await case.open()).write(rows("proxied"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert not await (await case.open()).write(rows("direct"))
    (request,) = proxy.requests
    assert request.target == f"{case.url}/hooks/"
    assert request.headers["proxy-authorization"] == "Basic bWU6cA=="
    assert list(map(title_of, case.receiver.requests)) == ["direct"]


async def test_a_proxy_that_refuses_the_tunnel_pauses_and_is_told_no_secret(case, monkeypatch):
    heard = []

    async def refuse(request):
        heard.append(f"{request.raw_path} {request.headers}")
        return web.Response(status=407)

    async with RawTestServer(refuse, host="127.0.0.1") as server:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{server.port}")
        sink = await case.open(url=f"https://127.0.0.1:1/{LEAK}", token=LEAK, **{"headers.x_key": LEAK})
        await fails(sink.write(rows("a")), SetupError, "proxy refuses")
    assert len(heard) == 1
    assert LEAK not in heard[0]
