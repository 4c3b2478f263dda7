"""The search sink on Elastic's client."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import elasticsearch
from elasticsearch.serializer import JsonSerializer

from tailrace.sinks.protocol import Destination, Sink
from tailrace.sinks.search import connection
from tailrace.sinks.search.connection import Reply, SearchSettings
from tailrace.sinks.search.sink import SearchSink
from tailrace.sinks.settings import read_settings

_DEFAULT_PORTS = {"http": 80, "https": 443}

# Below this level the client logs whole requests, with their documents.
logging.getLogger("elastic_transport").setLevel(logging.ERROR)


class _ExactJson(JsonSerializer):
    """A serializer that reads no number as a float."""

    def json_loads(self, data: bytes) -> Any:
        return connection.parse_body(data)


class _Connection:
    """A `Connection` through the transport of Elastic's client.

    The client itself asks for the API of its own major version, which an older server refuses. A request in
    plain JSON gets the server's, and the sink uses nothing that differs between 8 and 9.
    """

    flat_type = "flattened"

    def __init__(self, client: elasticsearch.AsyncElasticsearch, settings: SearchSettings) -> None:
        self._transport = client.transport
        self._settings = settings

    async def request(self, method: str, target: str, body: bytes | None = None) -> Reply:
        try:
            meta, answer = await self._transport.perform_request(
                method,
                target,
                headers=self._settings.headers() | connection.media_headers(target),
                body=body,
                max_retries=0,
                request_timeout=self._settings.timeout_seconds,
            )
        except elasticsearch.SerializationError:
            raise connection.not_a_search_server() from None
        except elasticsearch.SSLError:
            raise connection.untrusted() from None
        except elasticsearch.TransportError as error:
            raise connection.unreachable(error) from None
        reply = Reply(meta.status, answer)
        if reply.ok and meta.headers.get("x-elastic-product") != "Elasticsearch":
            raise connection.not_a_search_server()
        return reply


def _with_port(url: str) -> str:
    """Returns the URL with a port, on which the client insists."""
    parts = urlsplit(url)
    if parts.port is None:
        host = parts.netloc.rstrip(":")
        parts = parts._replace(netloc=f"{host}:{_DEFAULT_PORTS[parts.scheme]}")
    return parts.geturl()


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(SearchSettings, destination)
    tls_options: dict[str, Any] = {}
    if tls := await settings.tls():
        tls_options["ssl_context"] = tls
    client = elasticsearch.AsyncElasticsearch(
        _with_port(settings.url),
        serializers=dict.fromkeys(["application/json", "application/*"], _ExactJson()),
        **tls_options,
    )
    try:
        yield SearchSink(_Connection(client, settings), destination, settings)
    finally:
        await client.close()
