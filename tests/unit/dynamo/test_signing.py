"""No emulator checks a signature, so a server here works it out from what reached it."""

import hmac
import json
import re
from datetime import UTC, datetime
from hashlib import sha256

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from yarl import URL

from tailrace.dynamo.aws import connect
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.signing import Signer
from tailrace.dynamo.transport import Reply
from tailrace.errors import SetupError, UsageError

SECRET = "dummy-secret"
AUTHORIZATION = r"AWS4-HMAC-SHA256 Credential=[^/]+/(.+), SignedHeaders=(.+), Signature=(.+)"


def signature(request, body, scope, names):
    """Returns the SigV4 signature of a request as it was received, over the headers in `names`."""
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join([request.method, request.raw_path, "", headers, names, sha256(body).hexdigest()])
    text = ["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@pytest.mark.parametrize(
    ("operation", "target"), [("PutItem", "DynamoDB_20120810"), ("GetRecords", "DynamoDBStreams_20120810")]
)
async def test_a_request_is_signed_as_it_is_sent(operation, target, monkeypatch):
    received = []

    async def answer(request):
        received.append((request, await request.read()))
        return web.Response(body=b"{}")

    async with RawTestServer(answer, host="127.0.0.1") as server:
        host = f"127.0.0.1:{server.port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{host}")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-2")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-token")
        async with connect() as transport:
            await transport.send(operation, '{"text": "é"}'.encode())

    ((request, body),) = received
    scope, names, given = re.fullmatch(AUTHORIZATION, request.headers["Authorization"]).groups()
    assert scope.endswith("/eu-west-2/dynamodb/aws4_request")
    assert names == "content-type;host;x-amz-date;x-amz-security-token;x-amz-target"
    assert (request.headers["Host"], request.headers["X-Amz-Target"]) == (host, f"{target}.{operation}")
    assert given == signature(request, body, scope, names)


async def test_a_refused_signature_does_not_pass_on_the_request_that_it_quotes():
    message = "The signature does not match.\n\nIt should have been\nx-amz-security-token:dummy-token"

    class Refusing:
        async def send(self, operation, body):
            return Reply(400, json.dumps({"__type": "x#InvalidSignatureException", "message": message}), 0)

    with pytest.raises(SetupError, match="does not match") as refused:
        await Dynamo(Refusing()).call("GetItem", {})
    assert "dummy-token" not in str(refused.value)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"])
async def test_a_credential_that_ends_in_a_line_break_is_named(variable, monkeypatch):
    monkeypatch.setenv(variable, "dummy\n")
    with pytest.raises(UsageError, match="line break"):
        async with connect():
            pass


@pytest.mark.parametrize(
    "url",
    ["https://dynamodb.eu-west-2.amazonaws.com", "https://host:443/", "http://[::1]:8000/a%20b//c/../d/"],
)
def test_the_signature_is_botocores_as_days_and_keys_change(url):
    signer = Signer(URL(url), "dynamodb", "eu-west-2", "DynamoDB_20120810")
    first = ReadOnlyCredentials("one", SECRET, None)
    second = ReadOnlyCredentials("two", "another-dummy", "a  dummy token")
    for keys, now in [(first, 86_399), (first, 86_400), (second, 86_401)]:
        headers = signer.headers("GetItem", b"{}", keys, now)
        given = headers.pop("Authorization")
        assert headers["X-Amz-Date"] == f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}"
        request = AWSRequest("POST", str(URL(url)), headers, b"{}")
        request.context["timestamp"] = headers["X-Amz-Date"]
        sdk = SigV4Auth(keys, "dynamodb", "eu-west-2")
        expected = sdk.signature(sdk.string_to_sign(request, sdk.canonical_request(request)), request)
        assert re.fullmatch(AUTHORIZATION, given).groups()[2] == expected
        assert f"Credential={sdk.scope(request)}," in given
