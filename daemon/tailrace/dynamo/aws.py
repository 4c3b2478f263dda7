"""The transport to AWS: the SDK's endpoints and credentials, without its slow shape parser and signer."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import aiohttp
import anyio
from aiobotocore.session import get_session
from botocore.credentials import ReadOnlyCredentials

from tailrace.dynamo.credentials import Credentials, FetchFailed, NoCredentials
from tailrace.dynamo.endpoints import Endpoint, find_endpoint
from tailrace.dynamo.errors import EXPIRED_TOKEN, UNKNOWN_KEY, Declined, Garbled, code_in
from tailrace.dynamo.transport import STREAM_OPERATIONS, Reply, Transport
from tailrace.errors import Transient, UsageError

_CONNECT_SECONDS = 5
_READ_SECONDS = 20
_CALL_SECONDS = 120  # for an upload that stalls, or a reply that trickles
_MOST_CONNECTIONS = 256


@dataclass(frozen=True)
class _SignedHttp:
    """The `Transport` that signs each request, and posts it."""

    credentials: Credentials
    tables: Endpoint
    streams: Endpoint
    tables_http: aiohttp.ClientSession
    streams_http: aiohttp.ClientSession
    # A call that waited in the HTTP client for a connection would hold several times the memory.
    connections: anyio.Semaphore

    async def send(self, operation: str, body: bytes) -> Reply:
        async with self.connections:
            return await self._send(operation, body)

    async def _send(self, operation: str, body: bytes) -> Reply:
        if operation in STREAM_OPERATIONS:
            endpoint, http = self.streams, self.streams_http
        else:
            endpoint, http = self.tables, self.tables_http
        keys = await self.credentials.current()
        headers = endpoint.signer.headers(operation, body, keys, time.time())
        try:
            async with http.post(
                endpoint.url,
                data=body,
                headers=headers,
                proxy=endpoint.proxy,
                allow_redirects=False,
            ) as response:
                reply_body = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise _no_answer(operation, endpoint, error) from None
        date = _date_of(operation, response.headers.get("Date"))
        reply = Reply(response.status, reply_body, date, response.headers.get("x-amz-crc32"))
        if reply.status != HTTPStatus.OK:
            await self._retry_if_keys_can_change(operation, reply, keys)
        return reply

    async def _retry_if_keys_can_change(
        self, operation: str, reply: Reply, keys: ReadOnlyCredentials
    ) -> None:
        """Raises `Declined` if the reply refuses credentials that have been replaced, or will be."""
        code = code_in(reply)
        if code not in (EXPIRED_TOKEN, UNKNOWN_KEY):
            return
        if await self.credentials.may_retry(keys, expired=code == EXPIRED_TOKEN):
            cause = self.credentials.failure or "the AWS credentials are being renewed"
            raise Declined(f"{operation} got {code}, and {cause}")


def _no_answer(operation: str, endpoint: Endpoint, error: Exception) -> Transient:
    if isinstance(error, aiohttp.ClientSSLError):
        fix = "TLS failed, so check the URL's scheme, and AWS_CA_BUNDLE for a private authority"
    elif operation in STREAM_OPERATIONS:
        fix = (
            "Streams has an endpoint of its own, which a VPC's gateway endpoint for DynamoDB does not reach; "
            "add a route or an interface endpoint for it, and check AWS_ENDPOINT_URL_DYNAMODB_STREAMS"
        )
    else:
        fix = "check the network, the region, and AWS_ENDPOINT_URL or AWS_ENDPOINT_URL_DYNAMODB"
    address = f"{endpoint.url.host}:{endpoint.url.port}"
    if endpoint.proxy:
        address += f" through the proxy {endpoint.proxy.host}:{endpoint.proxy.port}"
    message = f"no answer from {address} ({type(error).__name__}); {fix}"
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Declined(message)
    return Transient(message)


def _date_of(operation: str, header: str | None) -> float:
    if header is None:
        return time.time()
    try:
        return _epoch_seconds(header)
    except (ValueError, OverflowError):
        raise Garbled(operation, "has a Date header that is no date") from None


@lru_cache(maxsize=4)
def _epoch_seconds(date: str) -> float:
    moment = parsedate_to_datetime(date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@asynccontextmanager
async def connect(session: Any = None, lease_seconds: float = math.inf) -> AsyncIterator[Transport]:
    """Opens a transport to AWS.

    Region, endpoints and credentials come from an aiobotocore session, or else the SDK's usual chain. A call
    that hangs is given up in half a lease, so that a heartbeat can be sent again in time.
    """
    # Finding endpoints loads 10 MB of the SDK's data into a session, so ours is dropped afterwards.
    finder = session or get_session()
    session = session or get_session()
    try:
        credentials = await Credentials.find(session)
    except (NoCredentials, FetchFailed) as error:
        raise UsageError(str(error)) from None
    keys = await credentials.current()
    tables = await find_endpoint(finder, "dynamodb", keys)
    streams = await find_endpoint(finder, "dynamodbstreams", keys)
    del finder
    timeout = aiohttp.ClientTimeout(
        total=_CALL_SECONDS,
        sock_connect=min(_CONNECT_SECONDS, lease_seconds / 2),
        sock_read=min(_READ_SECONDS, lease_seconds / 2),
    )
    async with (
        await _client_for(tables, timeout) as tables_http,
        await _client_for(streams, timeout) as streams_http,
    ):
        connections = anyio.Semaphore(_MOST_CONNECTIONS, fast_acquire=True)
        yield _SignedHttp(credentials, tables, streams, tables_http, streams_http, connections)


async def _client_for(endpoint: Endpoint, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=await endpoint.connector(_MOST_CONNECTIONS),
        timeout=timeout,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["Accept-Encoding"],
    )
