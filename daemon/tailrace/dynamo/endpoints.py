"""Where requests go, how they are signed, and through which proxy and certificates.

botocore decides all of that. A real client prepares one call, which is noted and never sent.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.httpsession import AIOHTTPSession
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, NoRegionError
from botocore.httpsession import ProxyConfiguration
from yarl import URL

from tailrace.dynamo.region import region_of
from tailrace.dynamo.signing import Signer
from tailrace.errors import UsageError

_PROBES = {"dynamodb": "list_tables", "dynamodbstreams": "list_streams"}


@dataclass(frozen=True)
class Endpoint:
    """How to reach one service."""

    url: URL
    signing_name: str
    signing_region: str
    target: str  # how the X-Amz-Target header begins
    proxy: URL | None
    network: Mapping[str, Any] = field(repr=False)  # what botocore gives its own HTTP client

    @cached_property
    def signer(self) -> Signer:
        return Signer(self.url, self.signing_name, self.signing_region, self.target)

    async def connector(self, most_connections: int) -> aiohttp.BaseConnector:
        """Returns the pool of connections that aiobotocore would use, with its TLS to endpoint and proxy."""
        options = {**self.network, "max_pool_connections": most_connections}
        if self.url.scheme == "http" and not (self.proxy and self.proxy.scheme == "https"):
            options |= {"verify": False, "client_cert": None}  # nothing has TLS, so no file is read
        elif not options["verify"]:  # which some releases of botocore take for leave to trust anyone
            raise UsageError("the CA bundle's path is empty; correct AWS_CA_BUNDLE or REQUESTS_CA_BUNDLE")
        try:
            # aiobotocore's public `send` follows redirects, and finds a bad file only at the first call.
            pool: aiohttp.BaseConnector = await AIOHTTPSession(**options)._create_connector(
                self.proxy and str(self.proxy)
            )
        except (BotoCoreError, ValueError) as error:
            raise _unusable(error) from None
        except OSError:
            files = [
                str(options[name]) for name in ("verify", "client_cert") if options[name] not in (True, None)
            ]
            raise UsageError(
                f"{' or '.join(files)} cannot be read as PEM; correct AWS_CA_BUNDLE, REQUESTS_CA_BUNDLE, "
                "the profile's ca_bundle or the session's client_cert"
            ) from None
        return pool


class _Prepared(Exception):
    """Stops a call that is ready to be signed, and carries what botocore has decided."""

    def __init__(self, params: Any, context: Any, request_signer: Any, **_: Any) -> None:
        from_rules = context.get("signing", {})
        self.url: str = params["url"]
        self.signing_name: str = from_rules.get("signing_name", request_signer.signing_name)
        self.signing_region: str = from_rules.get("region", request_signer.region_name)


def _stop(**call: Any) -> None:
    raise _Prepared(**call)


async def find_endpoint(session: Any, service: str, keys: ReadOnlyCredentials) -> Endpoint:
    """Returns a service's endpoint, which may depend on the account of the keys. It sends nothing."""
    require_plain_endpoint(session, service)
    network: dict[str, Any] = {}

    class NotingSession(AIOHTTPSession):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            network.update(options)

    # A default config of botocore's own class could not be merged with the one below.
    session = copy(session)
    session.set_default_client_config(AioConfig().merge(session.get_default_client_config() or AioConfig()))
    try:
        async with session.create_client(
            service,
            region_name=region_of(session),
            aws_access_key_id=keys.access_key,
            aws_secret_access_key=keys.secret_key,
            aws_account_id=keys.account_id,
            config=AioConfig(http_session_cls=NotingSession),
        ) as client:
            client.meta.events.register("before-call", _stop)
            await getattr(client, _PROBES[service])()
    except _Prepared as prepared:
        return Endpoint(
            url=URL(prepared.url),
            signing_name=prepared.signing_name,
            signing_region=prepared.signing_region,
            target=client.meta.service_model.metadata["targetPrefix"],
            proxy=proxy_for(prepared.url, network["proxies"]),
            network=network,
        )
    except NoRegionError:
        raise UsageError(
            "no AWS region is set; set AWS_DEFAULT_REGION, or a region in your AWS profile"
        ) from None
    except (BotoCoreError, ValueError) as error:
        raise _unusable(error) from None
    raise UsageError("the AWS session has a handler that answers calls itself; pass one without it")


def require_plain_endpoint(session: Any, service: str) -> None:
    """Refuses a configured URL that cannot be used, before botocore quotes it with any password in it."""
    try:
        if session.get_config_variable("ignore_configured_endpoint_urls"):
            return
        url = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), service).provide()
    except BotoCoreError as error:
        raise _unusable(error) from None
    if url and not _is_plain_url(url):
        raise UsageError(
            "an AWS endpoint must look like https://host or http://host:port, with no user, password or "
            "query; correct AWS_ENDPOINT_URL, its form for one service, or the profile's endpoint_url"
        )


def _is_plain_url(text: str) -> bool:
    with suppress(ValueError):
        return URL(text).scheme in ("http", "https") and not any(mark in text for mark in "@?#")
    return False


def _unusable(error: Exception) -> UsageError:
    return UsageError(f"the AWS configuration cannot be used: {error}")


def proxy_for(url: str, proxies: dict[str, str]) -> URL | None:
    proxy = ProxyConfiguration(proxies).proxy_url_for(url)
    if not proxy:
        return None
    with suppress(ValueError):
        parsed = URL(proxy)
        if parsed.host and parsed.path == "/":
            return parsed
    raise UsageError(
        "a proxy must look like host:port or http://host:port; correct HTTPS_PROXY or HTTP_PROXY"
    )
