"""The S3 client, against a loopback server that answers as S3 does when something is wrong."""

import pytest
from aiohttp import web

from tailrace.backfill.export.s3 import Denied, NoSuchObject, open_s3
from tailrace.errors import SetupError, Transient, UsageError


def error(status, code, message="the session's secret", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return web.Response(status=status, text=body, headers=headers)


def data():
    return web.Response(status=206, body=b"data")


class Server:
    """Gives its `replies` in turn. A reply may be a function of the request."""

    def __init__(self):
        self.replies = []
        self.requests = []

    async def answer(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        return await reply(request) if callable(reply) else reply


@pytest.fixture
async def server(monkeypatch):
    server = Server()
    runner = web.ServerRunner(web.Server(server.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{runner.addresses[0][1]}")
    yield server
    await runner.cleanup()


async def test_passing_failures_and_a_reply_that_is_cut_short_are_retried(server):
    async def cut_short(request):
        response = web.StreamResponse(status=206, headers={"Content-Length": "4"})
        await response.prepare(request)
        await response.write(b"da")
        request.transport.close()
        return response

    server.replies = [error(503, "SlowDown"), error(400, "KMS.ThrottlingException"), cut_short, data()]

    async with open_s3() as s3:
        assert await s3.read("bucket", "key", 10, 4) == b"data"
    assert [request.headers["Range"] for request in server.requests] == ["bytes=10-13"] * 4


async def test_a_store_that_ignores_ranges_is_read_all_the_same(server):
    whole = bytes(range(251)) * 9000
    server.replies = [web.Response(body=whole) for _ in range(4)]

    async with open_s3() as s3:
        assert await s3.read("bucket", "key", 3, 1) == whole[3:4]
        assert b"".join([data async for data in s3.ranges("bucket", "key")]) == whole


async def test_a_bucket_in_another_region_is_followed_there(server):
    server.replies = [error(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"}), data(), data()]

    async with open_s3() as s3:
        assert [await s3.read("bucket", key) for key in "ab"] == [b"data", b"data"]
    signed_there = ["/eu-west-1/s3/" in request.headers["Authorization"] for request in server.requests]
    assert signed_there == [False, True, True]


async def test_each_lasting_failure_names_its_fix_and_never_quotes_s3(server):
    failures = [
        (error(404, "NoSuchKey"), NoSuchObject, "check the URI"),
        (error(404, "NoSuchBucket"), SetupError, "check the bucket's name"),
        (error(403, "AccessDenied"), Denied, "`tailrace iam --from-export S3_URI`"),
        (error(403, "AccessDenied", "secret may not kms:Decrypt"), SetupError, "--kms-key ARN"),
        (error(400, "KMS.DisabledException"), SetupError, "that the key is enabled"),
        (error(403, "InvalidObjectState"), SetupError, "it is archived"),
        (error(403, "SignatureDoesNotMatch"), SetupError, "check the AWS credentials"),
        (error(400, "ExpiredToken"), SetupError, "expired"),
        (web.Response(status=404), NoSuchObject, "check the URI"),
        (error(500, "InternalError"), Transient, "try again later"),
    ]
    async with open_s3(patience=0) as s3:
        for reply, kind, fix in failures:
            server.replies = [reply]
            with pytest.raises(kind, match=fix) as raised:
                await s3.read("bucket", "key", size=4)
            assert "secret" not in str(raised.value)

        server.replies = [error(416, "InvalidRange")]
        assert await s3.read("bucket", "empty") == b""


async def test_a_setting_that_the_sdk_refuses_is_a_mistake_in_usage(monkeypatch):
    monkeypatch.setenv("AWS_S3_US_EAST_1_REGIONAL_ENDPOINT", "sometimes")

    with pytest.raises(UsageError, match="configuration for S3 cannot be used"):
        async with open_s3():
            pass
