"""Credentials that are missing, expire, or fail to refresh, with botocore's real providers."""

import json
import os
import re
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from aiobotocore.session import get_session
from aiohttp import web

from model_defs import forum
from tailrace import client
from tailrace.dynamo import credentials
from tailrace.dynamo.aws import connect
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import Declined
from tailrace.errors import SetupError, Transient, UsageError
from tailrace.sinks.graph import connection as graph
from tailrace.sinks.opensearch import sink as opensearch
from tailrace.sinks.protocol import Destination
from tailrace.sinks.s3.bucket import Bucket, BucketSettings
from tests.support.sinks import MemoryReceipts

NO_TABLES = {"TableNames": []}


def in_minutes(minutes):
    return (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()


def key_of(request):
    return re.search(r"Credential=(\w+)", request.headers["Authorization"])[1]


def refuse(service, key, code="ExpiredTokenException"):
    async def answer(request, reply):
        if key_of(request) == key:
            return web.json_response({"__type": f"com.amazon.coral.service#{code}"}, status=400)
        return None

    service.answer = answer


@pytest.fixture(autouse=True)
def _no_keys_and_no_waiting(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(credentials, "_SECONDS_BETWEEN_LOOKS", 0)


class Vendor:
    """A `credential_process` that prints a file, and fails while there is none."""

    def __init__(self, folder, monkeypatch):
        self._file = folder / "keys.json"
        config = folder / "config"
        config.write_text(f"[default]\ncredential_process = cat {self._file}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))

    def gives(self, key, minutes):
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": in_minutes(minutes)}
        self._file.write_text(json.dumps(keys))

    def fails(self, how):
        if how == "error":
            self._file.unlink(missing_ok=True)
        elif how == "nonsense":
            self._file.write_text("<html>")
        else:
            self.gives("STALE", minutes=-1)


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    return Vendor(tmp_path, monkeypatch)


every_failure = pytest.mark.parametrize("how", ["error", "nonsense", "expired"])


async def test_the_client_names_missing_credentials_in_one_line():
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    with pytest.raises(UsageError, match=r"\Ano AWS credentials were found.*\Z"):
        async with client.connect(forum):
            pass


@every_failure
async def test_a_source_that_fails_from_the_start_is_named_in_one_line(how, vendor):
    vendor.fails(how)
    with pytest.raises(UsageError, match=r"\Athe AWS credentials could not be fetched.*\Z"):
        async with connect():
            pass


async def test_credentials_are_refreshed_before_they_expire(service, vendor):
    vendor.gives("OLD", minutes=5)
    async with connect() as transport:
        vendor.gives("NEW", minutes=60)
        await Dynamo(transport).call("ListTables", {})
    assert list(map(key_of, service.requests)) == ["NEW"]


@every_failure
async def test_a_failing_refresh_is_outlasted(how, service, vendor):
    vendor.gives("OLD", minutes=5)
    async with connect() as transport:
        once = Dynamo(transport, patience=-1)
        vendor.fails(how)
        assert await once.call("ListTables", {}) == NO_TABLES

        refuse(service, "OLD")
        with pytest.raises(Declined, match="ExpiredTokenException, and the AWS credentials could not be"):
            await once.call("ListTables", {})

        vendor.gives("NEW", minutes=60)
        assert await once.call("ListTables", {}) == NO_TABLES


@pytest.mark.parametrize("code", ["ExpiredTokenException", "UnrecognizedClientException"])
async def test_credentials_that_are_refused_before_their_time_are_fetched_anew(code, service, vendor):
    vendor.gives("OLD", minutes=60)
    async with connect() as transport:
        vendor.gives("NEW", minutes=60)
        refuse(service, "OLD", code)
        assert await Dynamo(transport, patience=10).call("ListTables", {}) == NO_TABLES
    assert list(map(key_of, service.requests)) == ["OLD", "NEW"]


async def test_a_credentials_file_that_was_rewritten_is_read_again(service, tmp_path, monkeypatch):
    file = tmp_path / "credentials"
    profile = "[default]\naws_access_key_id = {}\naws_secret_access_key = s\n"
    file.write_text(profile.format("OLD"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    refuse(service, "OLD")
    async with connect() as transport:
        dynamo = Dynamo(transport, patience=10)
        with pytest.raises(SetupError, match="renew them"):
            await dynamo.call("ListTables", {})
        file.write_text(profile.format("NEW"))
        assert await dynamo.call("ListTables", {}) == NO_TABLES


@pytest.mark.parametrize("with_expiry", [False, True])
async def test_expired_keys_in_the_environment_are_loud(with_expiry, service, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "OLD")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    if with_expiry:
        monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", in_minutes(5))
    refuse(service, "OLD")
    async with connect() as transport:
        with pytest.raises(SetupError, match="do not refresh"):
            await Dynamo(transport, patience=10).call("ListTables", {})


async def test_keys_given_in_code_are_never_swapped_for_anothers(service, vendor):
    vendor.gives("OTHER", minutes=60)
    session = get_session()
    session.set_credentials("OLD", "s")
    refuse(service, "OLD")
    async with connect(session) as transport:
        with pytest.raises(SetupError, match="do not refresh"):
            await Dynamo(transport, patience=10).call("ListTables", {})


async def test_a_refresh_that_hangs_holds_up_no_other_call(service, monkeypatch):
    session = get_session()
    session.set_credentials("OLD", "s")
    async with connect(session) as transport, anyio.create_task_group() as group:
        monkeypatch.setattr(await session.get_credentials(), "get_frozen_credentials", anyio.sleep_forever)
        group.start_soon(transport.send, "ListTables", b"{}")
        await anyio.wait_all_tasks_blocked()
        assert await Dynamo(transport).call("ListTables", {}) == NO_TABLES
        group.cancel_scope.cancel()
    assert len(service.requests) == 1


def answer_as_a_sink(service, expired_key, refusal):
    async def answer(request, reply):
        if key_of(request) == expired_key:
            return refusal()
        if request.method == "PUT":
            return web.Response()
        return web.json_response({"cluster_name": "c"} if request.path == "/" else {})

    service.answer = answer


def s3_refusal():
    return web.Response(status=400, text="<Error><Code>ExpiredToken</Code></Error>")


def opensearch_refusal():
    return web.json_response({"message": "The security token included in the request is expired"}, status=403)


@every_failure
async def test_s3_outlasts_a_failing_refresh(how, service, vendor):
    async with aclosing(Bucket(BucketSettings(bucket="lake"))) as bucket:
        vendor.fails(how)
        with pytest.raises(Transient, match="could not be fetched"):
            await bucket.put("k", b"")

        vendor.gives("OLD", minutes=5)
        answer_as_a_sink(service, None, s3_refusal)
        assert await bucket.put("k", b"")
        vendor.fails(how)
        assert await bucket.put("k", b"")

        answer_as_a_sink(service, "OLD", s3_refusal)
        with pytest.raises(Transient, match="could not be fetched"):
            await bucket.put("k", b"")
        vendor.gives("NEW", minutes=60)
        assert await bucket.put("k", b"")


async def test_s3_is_loud_about_expired_keys_of_its_own(service):
    answer_as_a_sink(service, "OWN", s3_refusal)
    settings = BucketSettings(bucket="lake", access_key_id="OWN", secret_access_key="s")
    async with aclosing(Bucket(settings)) as bucket:
        with pytest.raises(SetupError, match="do not refresh"):
            await bucket.put("k", b"")


async def test_s3_does_not_quote_a_password_in_its_endpoint(vendor, monkeypatch):
    vendor.gives("NEW", minutes=60)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "me:hunter2@127.0.0.1:1")
    async with aclosing(Bucket(BucketSettings(bucket="lake"))) as bucket:
        with pytest.raises(SetupError, match="AWS_ENDPOINT_URL") as refused:
            await bucket.put("k", b"")
    assert "hunter2" not in str(refused.value)


async def test_opensearch_renews_keys_that_it_is_told_have_expired(service, vendor):
    vendor.gives("OLD", minutes=60)
    answer_as_a_sink(service, "OLD", opensearch_refusal)
    settings = {"url": f"http://127.0.0.1:{service.port}", "aws_region": "eu-west-1"}
    destination = Destination("posts", 1, "search", settings, MemoryReceipts())
    async with opensearch.open_sink(destination) as sink:
        with pytest.raises(Transient, match="being renewed"):
            await sink.check()
        vendor.gives("NEW", minutes=60)
        with pytest.raises(Transient, match="being renewed"):
            await sink.check()
        await sink.check()


@every_failure
def test_neptunes_login_is_tried_again_while_the_source_fails(how, vendor):
    vendor.fails(how)
    with pytest.raises(Transient, match="could not be fetched"):
        graph.signature(graph.Settings(url="bolt://127.0.0.1:1", auth="iam"))
