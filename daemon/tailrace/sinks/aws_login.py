"""The worker's own AWS credentials, for the sinks that sign with them."""

import functools
from typing import Any

import aiohttp
import anyio
from aiobotocore.credentials import AioCredentials
from aiobotocore.session import get_session
from botocore import exceptions
from botocore.credentials import ReadOnlyCredentials
from botocore.loaders import create_loader

from tailrace.dynamo.credentials import Credentials, FetchFailed, NoCredentials
from tailrace.errors import SetupError, TailraceError, Transient, UsageError

# botocore's models take megabytes and a tenth of a second to read, so the sinks of a process share them.
_loader = functools.cache(create_loader)


NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    aiohttp.ClientError,
    TimeoutError,
)
"""What a client raises when its service does not answer."""


def sign_with(keys: ReadOnlyCredentials, request: Any) -> None:
    """Call before signing. A client that refreshed credentials itself would fail a call if that failed."""
    signing = request.context.setdefault("signing", {})
    signing["request_credentials"] = AioCredentials(keys.access_key, keys.secret_key, keys.token)


class AwsLogin:
    """Credentials that are looked for on first use, since that can use the network."""

    def __init__(self) -> None:
        self.session = get_session()
        self.session.lazy_register_component(
            "data_loader", lambda: _loader(self.session.get_config_variable("data_path"))
        )
        self._credentials: Credentials | None = None
        self._finding = anyio.Lock()

    async def keys(self) -> ReadOnlyCredentials:
        credentials = await self._found()
        return await credentials.current()

    async def expired(self, keys: ReadOnlyCredentials) -> TailraceError:
        """Looks for keys in place of those that the service calls expired, and returns the error to raise."""
        credentials = await self._found()
        if await credentials.may_retry(keys, expired=True):
            return Transient(credentials.failure or "the AWS credentials have expired, and are being renewed")
        return SetupError("the AWS credentials have expired and do not refresh; renew them, or use a role")

    async def _found(self) -> Credentials:
        if self._credentials:
            return self._credentials
        try:
            async with self._finding:
                self._credentials = self._credentials or await Credentials.find(self.session)
        except (NoCredentials, UsageError) as error:
            raise SetupError(str(error)) from None
        except FetchFailed as error:
            raise Transient(str(error)) from None
        return self._credentials
