"""The search sink on opensearch-py."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import aiohttp
import msgspec
import opensearchpy
import pydantic

from tailrace.sinks import canonical_json
from tailrace.sinks.aws_login import AwsLogin
from tailrace.sinks.protocol import Destination, Sink
from tailrace.sinks.search import connection
from tailrace.sinks.search.connection import Reply, SearchSettings
from tailrace.sinks.search.sink import SearchSink
from tailrace.sinks.settings import read_settings

# Below this level the client logs whole requests, with their documents.
logging.getLogger("opensearch").setLevel(logging.ERROR)
logging.getLogger("opensearchpy.trace").setLevel(logging.ERROR)


class Settings(SearchSettings):
    """The OpenSearch sink's settings."""

    aws_region: str | None = pydantic.Field(None, pattern=r"^[a-z0-9-]+$")

    @pydantic.model_validator(mode="after")
    def _signed_or_not(self) -> Self:
        if self.aws_region and (self.api_key or self.username):
            raise ValueError("AWS_REGION turns on SigV4, which cannot be combined with API_KEY or USERNAME")
        return self


class _ExactJson(opensearchpy.JSONSerializer):
    """A serializer that reads no number as a float, and sends bodies as they are."""

    def loads(self, s: str) -> Any:
        return canonical_json.loads(s)

    def dumps(self, data: Any) -> Any:
        return data


class _Signer:
    """Signs requests with SigV4.

    The client signs synchronously, so `keys` is set before each request.
    """

    def __init__(self, region: str) -> None:
        self._region = region
        self.login = AwsLogin()
        self.keys: Any = None

    def __call__(self, **request: Any) -> dict[str, str]:
        return opensearchpy.AWSV4SignerAsyncAuth(self.keys, self._region, "es")(**request)


class _Connection:
    """A `Connection` through opensearch-py."""

    flat_type = "flat_object"

    def __init__(self, client: opensearchpy.AsyncOpenSearch, signer: _Signer | None) -> None:
        self._client = client
        self._signer = signer

    async def request(self, method: str, target: str, body: bytes | None = None) -> Reply:
        signer = self._signer
        if signer is None:
            return await self._request(method, target, body)
        keys = await signer.login.keys()
        signer.keys = keys
        reply = await self._request(method, target, body)
        # Amazon's gateway says so only in words.
        if reply.status == 403 and "security token included in the request is expired" in str(reply.body):
            raise await signer.login.expired(keys)
        return reply

    async def _request(self, method: str, target: str, body: bytes | None) -> Reply:
        headers = connection.media_headers(target)
        try:
            answer = await self._client.transport.perform_request(method, target, body=body, headers=headers)
        except opensearchpy.ConnectionError as error:
            if isinstance(error.info, aiohttp.ClientSSLError):
                raise connection.untrusted() from None
            raise connection.unreachable(error) from None
        except opensearchpy.TransportError as error:
            return Reply(int(error.status_code), connection.parse_body(error.error))
        except (opensearchpy.SerializationError, msgspec.DecodeError):
            raise connection.not_a_search_server() from None
        return Reply(200, answer)


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(Settings, destination)
    signer = None
    if settings.aws_region:
        signer = _Signer(settings.aws_region)
    client = opensearchpy.AsyncOpenSearch(
        [settings.url],
        connection_class=opensearchpy.AsyncHttpConnection,
        serializer=_ExactJson(),
        headers=settings.headers(),
        http_auth=signer,
        ssl_context=await settings.tls(),
        timeout=settings.timeout_seconds,
        max_retries=0,
    )
    try:
        yield SearchSink(_Connection(client, signer), destination, settings)
    finally:
        await client.close()
