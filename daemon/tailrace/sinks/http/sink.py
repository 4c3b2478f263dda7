"""The webhook sink: one POST for each event.

The URL may hold a secret, and a reply may quote an event. So no message has the URL, any of the reply but its
status, or the text of a library's error.
"""

import asyncio
import io
import math
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import aiohttp
import anyio
import pydantic
from aiohttp.http import HttpProcessingError
from botocore.utils import get_environ_proxies
from yarl import URL

from tailrace.dynamo.endpoints import proxy_for
from tailrace.errors import BadRecord, SetupError, Transient
from tailrace.sinks.endpoint import ExactUrl, TokenEndpoint, is_transient
from tailrace.sinks.events.channel import Channel, Description, Failure
from tailrace.sinks.events.envelope import Envelope, Event
from tailrace.sinks.events.sink import EventSettings, EventSink
from tailrace.sinks.http.headers import split_off_headers
from tailrace.sinks.http.retry_after import RetryAfter
from tailrace.sinks.http.signing import keys_in, webhook_headers
from tailrace.sinks.protocol import Destination, Sink
from tailrace.sinks.settings import read_settings

_CONTENT_TYPE = "application/cloudevents+json"
_REPLY_BYTES = 64 << 10
_REPLY_SECONDS = 1
_TOO_EARLY = 425
_ABOUT_THE_EVENT = {400: "as bad", 409: "as a conflict", 413: "as too large", 422: "as not valid"}
_TLS_FAILED = "TLS to the webhook failed. Check its certificate, the URL's scheme and the sink's CA_FILE."


class Settings(TokenEndpoint, EventSettings):
    """The webhook sink's settings."""

    url: ExactUrl = pydantic.Field(repr=False)
    secret: pydantic.SecretStr | None = None
    max_event_bytes: int | None = pydantic.Field(None, ge=1)

    @pydantic.field_validator("secret")
    @classmethod
    def _holds_keys(cls, secret: pydantic.SecretStr) -> pydantic.SecretStr:
        keys_in(secret.get_secret_value())
        return secret


class Webhook(Channel):
    """One URL that takes events."""

    name = "the webhook"
    ordered = True
    events_per_request = 1

    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: Settings,
        tls: ssl.SSLContext | None,
        own_headers: dict[str, str],
    ) -> None:
        self._session = session
        self._settings = settings
        self._tls = tls
        self._url = URL(settings.url, encoded=True)  # or else its escapes and dots would be tidied
        self._proxy = proxy_for(settings.url, get_environ_proxies(settings.url))  # as it is for AWS
        # They go with each request, since aiohttp would send a session's headers to a proxy too.
        self._headers = {"content-type": _CONTENT_TYPE, **settings.headers(), **own_headers}
        self._keys = [] if settings.secret is None else keys_in(settings.secret.get_secret_value())
        self._retry_after = RetryAfter()

    async def describe(self) -> Description:
        return Description(self._settings.max_event_bytes or math.inf)

    async def check(self) -> None:
        """Only connects, since some receivers act on a request of any method."""
        server = self._proxy or self._url
        try:
            with anyio.fail_after(self._settings.timeout_seconds):
                tls = None if self._proxy else self._tls
                _, connection = await asyncio.open_connection(server.raw_host, server.port, ssl=tls)
        except ssl.SSLError:
            raise SetupError(_TLS_FAILED) from None
        except OSError as error:
            raise self._no_answer(error) from None
        connection.transport.abort()

    async def send(self, events: Sequence[Event]) -> Sequence[Failure | None]:
        (event,) = events
        await self._retry_after.wait()
        try:
            return [await self._post(event)]
        except aiohttp.ClientSSLError:
            raise SetupError(_TLS_FAILED) from None
        except aiohttp.ClientHttpProxyError as error:
            problem = f"The proxy refuses the way to the webhook (HTTP {error.status})."
            if is_transient(error.status):
                raise Transient(problem) from None
            raise SetupError(f"{problem} Check HTTPS_PROXY and NO_PROXY.") from None
        except aiohttp.InvalidURL:
            raise SetupError("The webhook's host is not a valid name or address. Correct the URL.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise self._no_answer(error) from None

    async def _post(self, event: Event) -> Failure | None:
        body = event.body.encode()
        async with self._session.post(
            self._url,
            data=io.BytesIO(body),  # aiohttp warns of large plain bytes
            headers=self._headers | webhook_headers(self._keys, event.id, int(time.time()), body),
            proxy=self._proxy,
            allow_redirects=False,
        ) as response:
            failure = _failure(response.status)
            if isinstance(failure, Transient):
                self._retry_after.note(response.headers.get("retry-after", ""))
            await _discard_body(response)
        return failure

    def _no_answer(self, error: Exception) -> Transient:
        through = ", through the proxy" if self._proxy else ""
        return Transient(
            f"The webhook does not answer ({type(error).__name__}). Is it up, at the sink's URL{through}?"
        )


def _failure(status: int) -> Failure | None:
    """A status that is not known to be about the event pauses, and so makes no dead letters."""
    if 200 <= status < 300:
        return None
    if status in _ABOUT_THE_EVENT:
        return BadRecord(f"The webhook refused the event {_ABOUT_THE_EVENT[status]} (HTTP {status}).")
    problem = f"The webhook answered HTTP {status}."
    if is_transient(status) or status == _TOO_EARLY:
        return Transient(problem)
    if 300 <= status < 400:
        return SetupError(f"{problem} Redirects are not followed: set the sink's URL to the final address.")
    if status in (401, 403, 407):
        return SetupError(f"{problem} Check the sink's SECRET, credentials and URL.")
    if status == 410:
        return SetupError(
            f"{problem} It is gone for good: give the sink another URL, or drop the projection."
        )
    return SetupError(f"{problem} The sink's URL must take a POST of {_CONTENT_TYPE}.")


async def _discard_body(response: aiohttp.ClientResponse) -> None:
    """Reads a short body to its end, so that the connection can be used again. The status has decided."""
    ended_or_broken = (EOFError, aiohttp.ClientError, HttpProcessingError, OSError)
    with anyio.move_on_after(_REPLY_SECONDS), suppress(*ended_or_broken):
        await response.content.readexactly(_REPLY_BYTES)


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    own_headers, destination = split_off_headers(destination)
    settings = read_settings(Settings, destination)
    tls = await settings.tls()
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls or True, limit=settings.concurrency),  # True is the default
        headers={"user-agent": "tailrace"},
        timeout=aiohttp.ClientTimeout(total=settings.timeout_seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    ) as session:
        yield EventSink(Webhook(session, settings, tls, own_headers), Envelope(destination), settings)
