"""SeaweedFS's REST catalog, behind a proxy that refuses what stricter catalogs refuse."""

import asyncio
import json
import socket

import pytest
from aiohttp import web

from tailrace.sinks import Batch, Kind, SetupError, Transient
from tests.integration.sinks.cases_iceberg import RestCase
from tests.support.lakes import named_files, store_properties
from tests.support.relay import Relay
from tests.support.sinks import FIRST, SECOND, Log, assert_holds, document, record


def refusal(status, message):
    return web.json_response(
        {"error": {"code": status, "type": "Refused", "message": message}}, status=status
    )


class Proxied(RestCase):
    """The sink's calls to the catalog pass through `relay`. The readers' go straight there."""

    async def start(self):
        await super().start()
        self.relay = await Relay(self.server.url).start(self.cleanup)
        self.relay.answer = self.answer
        self.uri = self.relay.url

    async def answer(self, request, body):
        return None


class Strict(Proxied):
    """Refuses a staged create, capitals in columns, a list of snapshots to expire, and a purge."""

    purge_status = 400

    async def answer(self, request, body):
        sent = json.loads(body or "{}")
        updates = sent.get("updates", [])
        schemas = [one["schema"] for one in [sent, *updates] if "schema" in one]
        if sent.get("stage-create"):
            return refusal(400, "A create cannot be staged.")
        if any(not field["name"].islower() for schema in schemas for field in schema["fields"]):
            return refusal(400, "A column has capitals.")
        if any(len(update.get("snapshot-ids", [])) > 1 for update in updates):
            return refusal(500, "An update can remove only one snapshot.")
        if request.method == "DELETE":
            return self.on_drop(request.query.get("purgeRequested", "").lower() == "true")
        if request.method == "POST" and request.path.endswith("/tables"):
            return self.on_create(sent.get("location"))
        return None

    def on_drop(self, purges):
        return refusal(self.purge_status, "A table cannot be purged.") if purges else None

    def on_create(self, location):
        return None


class LikePolaris(Strict):
    purge_status = 403


class LikeS3Tables(Strict):
    def on_drop(self, purges):
        return None if purges else refusal(400, "A table can only be purged.")

    def on_create(self, location):
        return refusal(400, "A table cannot be given a location.") if location else None


class LikeGlue(Strict):
    has_location = True

    async def answer(self, request, body):
        if request.method == "GET" and request.path.endswith(f"/namespaces/{self.namespace}"):
            reply = await self.relay.forward(request, body)
            if reply.status != 200:
                return reply
            properties = {"location": f"s3://warehouse/{self.namespace}/"} if self.has_location else {}
            return web.json_response({"namespace": [self.namespace], "properties": properties})
        return await super().answer(request, body)

    def on_create(self, location):
        return None if location else refusal(400, "Location is missing.")


@pytest.fixture
async def case(start_case):
    return await start_case(Proxied)


@pytest.fixture
def silent_url():
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("catalog", [LikePolaris, LikeS3Tables, LikeGlue])
async def test_a_strict_catalog_takes_a_build_changes_expiry_and_a_rebuild(start_case, catalog):
    case = await start_case(catalog)
    case.columns = {"createdAt": Kind("text")}
    log = Log()
    for turn, name in enumerate("abcdeaf"):
        log.add(name, {"createdAt": f"turn {turn}"})
    log.add("b", None)
    await log.deliver(await case.published(), page=2, last=6)
    sink = await case.open(keep_snapshots="2", reader_seconds="0")
    await log.deliver(sink, after=6)  # which expires three snapshots
    latest = {one.id: one.document for one in log.records}
    assert await case.read() == {id: {"createdat": row["createdAt"]} for id, row in latest.items() if row}
    assert len(case.table().snapshots()) == 2

    case.columns = {"createdAt": Kind("text"), "viewCount": Kind("integer")}
    sink = await case.open(keep_snapshots="2", reader_seconds="0")
    row = record("z", 0, {"createdAt": "now", "viewCount": 3})
    await sink.create(SECOND)
    await sink.write(Batch(SECOND, [row]))
    await sink.publish(SECOND)
    assert await case.read() == {row.id: {"createdat": "now", "viewcount": 3}}
    assert [found async for found in sink.documents(SECOND)] == [(row.id, row.document)]
    assert await case.generations() == {SECOND.label}
    assert not case.files(f"__{SECOND.label}")
    assert not case.files(f"__{FIRST.label}__deleted")
    strays = case.files().keys() - named_files(case.table())
    assert not [path for path in strays if not path.endswith(".metadata.json")]  # those are the catalog's


async def test_a_glue_database_without_a_location_is_named(start_case):
    case = await start_case(LikeGlue)
    case.has_location = False
    with pytest.raises(SetupError, match=f"Give the namespace {case.namespace} one"):
        await case.published()


async def test_files_wait_for_readers_in_an_object_store_too(case):
    sink = await case.published(keep_snapshots="1", reader_seconds="600")
    log = Log()
    log.add("a", document("first"))
    await log.deliver(sink)
    reader = case.table()
    log.add("a", document("second"))
    await log.deliver(sink, after=1)
    assert len(case.table().snapshots()) == 1
    assert reader.scan().to_arrow()["title"].to_pylist() == ["first"]


@pytest.mark.parametrize("lands", [True, False])
async def test_a_commit_that_gets_no_answer_times_out_and_is_right_either_way(case, lands):
    await case.published()
    sink = await case.open(timeout_seconds="2")
    over = asyncio.Event()

    async def stall(request, body):
        if request.method != "POST":
            return None
        case.relay.answer = None
        if lands:
            await case.relay.forward(request, body)
        await over.wait()
        return refusal(504, "Too late.")

    case.relay.answer = stall
    log = Log()
    log.add("a", document("a"))
    async with asyncio.timeout(25):
        if not lands:
            with pytest.raises(Transient, match="Timeout"):
                await log.deliver(sink)
        await log.deliver(sink)
    over.set()
    await assert_holds(case, log.records)


@pytest.mark.parametrize("silent", ["catalog", "tokens", "signed catalog", "glue", "store"])
async def test_a_service_that_never_answers_times_out(case, silent_url, silent):
    await case.published()
    signing = {"rest.sigv4-enabled": "true", "rest.signing-region": "us-east-1", "rest.signing-name": "glue"}
    uri, properties = {
        "catalog": (silent_url, {}),
        "tokens": (case.uri, {"credential": "me:hunter2", "oauth2-server-uri": silent_url}),
        "signed catalog": (silent_url, signing),
        "glue": (silent_url, {"type": "glue", "glue.endpoint": silent_url, "glue.max-retries": "0"}),
        "store": (case.server.url, store_properties(silent_url)),
    }[silent]
    seconds = "1" if silent == "store" else "0.2"
    sink = await case.open(uri=uri, properties=json.dumps(properties), timeout_seconds=seconds)
    async with asyncio.timeout(25):
        with pytest.raises(Transient):
            await sink.check()


@pytest.mark.parametrize(
    ("status", "error", "advice"),
    [
        (401, SetupError, "access was denied"),
        (403, SetupError, "access was denied"),
        (404, SetupError, "Check the uri, warehouse"),
        (429, Transient, "busy"),
        (503, Transient, "busy"),
    ],
)
async def test_a_check_says_what_a_refusal_means_without_its_text(case, status, error, advice):
    async def refuse(request, body):
        return refusal(status, "hunter2")

    case.relay.answer = refuse
    with pytest.raises(error, match=advice) as raised:
        await (await case.open()).check()
    assert "hunter2" not in str(raised.value)


async def test_a_check_reads_from_the_warehouse(case):
    await case.published()
    wrong = case.properties | {"s3.secret-access-key": "wrong"}
    with pytest.raises(SetupError, match="access was denied"):
        await (await case.open(properties=json.dumps(wrong))).check()
