"""A directory bucket on loopback, which refuses whatever the S3 API reference says that one does not take."""

import base64
import random
import re
import uuid
import zlib
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

_OWNER = Credentials("test", "test")
_PAGE = 2  # a listing may be cut short anywhere


class Stored(NamedTuple):
    body: bytes
    headers: dict[str, str]


class Refusal(Exception):
    """Holds a status and a code."""


class DirectoryBucket:
    def __init__(self, name):
        self.name = name
        self.objects = {}
        self.sessions = {}  # credentials by token
        self.session_seconds = 300
        self.allows_sessions = True

    async def start(self, cleanup):
        server = RawTestServer(self._handle, host="127.0.0.1")
        await server.start_server()
        cleanup.push_async_callback(server.close)
        self.url = str(server.make_url("")).rstrip("/")
        return self

    async def _handle(self, request):
        if "Expect" in request.headers:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.content.read()
        try:
            return self._answer(request, body)
        except Refusal as refusal:
            status, code = refusal.args
            return _xml("Error", f"<Code>{code}</Code>", status)

    def _answer(self, request, body):
        bucket, _, key = request.path[1:].partition("/")
        if bucket != self.name:
            raise Refusal(404, "NoSuchBucket")
        if "session" in request.query:
            return self._create_session(request)
        if "x-amz-s3session-token" not in request.headers or "X-Amz-Security-Token" in request.headers:
            raise Refusal(403, "AccessDenied")
        if request.headers["x-amz-s3session-token"] not in self.sessions:
            raise Refusal(400, "ExpiredToken")
        self._check_signature(request, self.sessions[request.headers["x-amz-s3session-token"]])
        if not key:
            return self._list(request.query)
        if request.method == "PUT":
            return self._put(key, request.headers, body)
        if key not in self.objects:
            raise Refusal(404, "NoSuchKey")
        return web.Response(body=self.objects[key].body, headers=self.objects[key].headers)

    def _check_signature(self, request, keys):
        claim = dict(re.findall(r"(\w+)=([^, ]+)", request.headers["Authorization"]))
        headers = {name: request.headers[name] for name in claim["SignedHeaders"].split(";")}
        received = AWSRequest(request.method, self.url + request.raw_path, headers)
        received.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = S3SigV4Auth(keys, "s3express", "us-east-1")
        text = signer.string_to_sign(received, signer.canonical_request(received))
        if claim["Signature"] != signer.signature(text, received):
            raise Refusal(403, "SignatureDoesNotMatch")

    def _create_session(self, request):
        self._check_signature(request, _OWNER)
        if not self.allows_sessions:
            raise Refusal(403, "AccessDenied")
        access, secret, token = (uuid.uuid4().hex for _ in range(3))
        self.sessions[token] = Credentials(access, secret)
        end = datetime.now(UTC) + timedelta(seconds=self.session_seconds)
        return _xml(
            "CreateSessionResult",
            f"<Credentials><AccessKeyId>{access}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>"
            f"<SessionToken>{token}</SessionToken><Expiration>{end.isoformat()}</Expiration></Credentials>",
        )

    def _list(self, query):
        prefix = query.get("prefix", "")
        if query.get("list-type") != "2" or "start-after" in query:
            raise Refusal(501, "NotImplemented")
        if prefix and not prefix.endswith("/"):
            raise Refusal(400, "InvalidRequest")
        keys = [key for key in self.objects if key.startswith(prefix)]
        keys.sort(key=lambda key: random.Random(key.rpartition("/")[2]).random())
        start = int(query.get("continuation-token", 0))
        end = start + min(int(query.get("max-keys", _PAGE)), _PAGE)
        listing = "".join(f"<Contents><Key>{quote(key)}</Key></Contents>" for key in keys[start:end])
        listing += (
            f"<EncodingType>url</EncodingType><IsTruncated>{str(end < len(keys)).lower()}</IsTruncated>"
        )
        if end < len(keys):
            listing += f"<NextContinuationToken>{end}</NextContinuationToken>"
        return _xml("ListBucketResult", listing)

    def _put(self, key, headers, body):
        if "Content-MD5" in headers:
            raise Refusal(501, "NotImplemented")
        checksum = base64.b64encode(zlib.crc32(body).to_bytes(4)).decode()
        if headers.get("x-amz-checksum-crc32", checksum) != checksum:
            raise Refusal(400, "BadDigest")
        old = self.objects.get(key)
        if "If-Match" in headers and not old:
            raise Refusal(404, "NoSuchKey")
        if old and ("If-None-Match" in headers or headers.get("If-Match") not in (None, old.headers["ETag"])):
            raise Refusal(412, "PreconditionFailed")
        kept = {name: value for name, value in headers.items() if name.lower().startswith("x-amz-meta-")}
        etag = {"ETag": f'"{uuid.uuid4().hex}"'}
        self.objects[key] = Stored(body, kept | etag)
        return web.Response(headers=etag)


def _xml(root, content, status=200):
    return web.Response(status=status, text=f"<{root}>{content}</{root}>", content_type="application/xml")
