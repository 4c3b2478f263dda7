"""AWS credentials that are kept fresh for as long as a process runs."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
from botocore.credentials import ReadOnlyCredentials, RefreshableCredentials

from tailrace.dynamo.endpoints import require_plain_endpoint
from tailrace.errors import TailraceError
from tailrace.tasks import monotonic

_SECONDS_BETWEEN_LOOKS = 1  # botocore refreshes ten minutes or more ahead of the expiry
_WAIT_SECONDS = 2  # of a call, for a fetch that then goes on without it
_FETCH_SECONDS = 120  # long enough for a source that asks a person to log in
_LONGEST_FETCH_SECONDS = 900
_NO_ANSWER = "the source of the AWS credentials has not answered"


class NoCredentials(TailraceError):
    """The SDK's chain has no source of credentials."""

    def __init__(self) -> None:
        super().__init__("no AWS credentials were found; set AWS_PROFILE or access keys, or attach a role")


class FetchFailed(TailraceError):
    """The source of credentials gave none that can be used."""


class _NoAnswer(FetchFailed):
    """A fetch was given up."""


class Credentials:
    """The credentials of an aiobotocore session. While a refresh fails or hangs, the last ones are used."""

    def __init__(self, session: Any, source: Any, keys: ReadOnlyCredentials) -> None:
        self._session = session
        self._source = source
        self._keys = keys
        self._fetch: asyncio.Task[None] | None = None  # the one that is under way
        self._fetch_seconds = _FETCH_SECONDS
        self._looked_at = monotonic()
        self._reloaded_at = -math.inf
        self.failure = ""  # why the latest refresh failed, if it did

    @classmethod
    async def find(cls, session: Any) -> "Credentials":
        """Goes through the SDK's chain. Raises `NoCredentials` or `FetchFailed`."""
        require_plain_endpoint(session, "sts")  # a role's provider would quote it in its error
        with _giving_up(_FETCH_SECONDS):
            try:
                source = await session.get_credentials()
            except Exception as error:
                raise fetch_failed(error) from None
            if source is None:
                raise NoCredentials
            keys = await _keys_of(source)
        return cls(session, source, keys)

    async def current(self) -> ReadOnlyCredentials:
        if monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS and not self._fetch:
            self._looked_at = monotonic()
            self._start_fetch(self._refresh)
            await self._wait_for_fetch()
        return self._keys

    async def may_retry(self, refused: ReadOnlyCredentials, *, expired: bool) -> bool:
        """Whether a call that was refused for its keys can pass with no one's help."""
        await self._wait_for_fetch()
        is_due = monotonic() - self._reloaded_at >= _SECONDS_BETWEEN_LOOKS
        if self._keys == refused and is_due and not self._fetch:
            self._start_fetch(self._replace)
            await self._wait_for_fetch()
        if self._keys != refused or self._fetch:
            return True
        return expired and self._are_refreshed

    @property
    def _are_refreshed(self) -> bool:
        """Whether new ones come by themselves. The environment can give an expiry, but cannot change."""
        return isinstance(self._source, RefreshableCredentials) and self._source.method != "env"

    def _start_fetch(self, fetch: Callable[[], Awaitable[None]]) -> None:
        """It gets a task of its own, since no call may hang with it."""

        async def run() -> None:
            try:
                with _giving_up(self._fetch_seconds):
                    await fetch()
                self.failure = ""
                self._fetch_seconds = _FETCH_SECONDS
            except _NoAnswer as error:
                self.failure = str(error)
                # A credential_process that is given up runs on, so let them be few.
                self._fetch_seconds = min(2 * self._fetch_seconds, _LONGEST_FETCH_SECONDS)
            except FetchFailed as error:
                self.failure = str(error)
            finally:
                self._fetch = None

        self._fetch = asyncio.create_task(run())

    async def _wait_for_fetch(self) -> None:
        if self._fetch:
            _, unfinished = await asyncio.wait([self._fetch], timeout=_WAIT_SECONDS)
            if unfinished:
                self.failure = _NO_ANSWER

    async def _replace(self) -> None:
        """Looks for others in place of those that the service has refused."""
        try:
            await self._reload()
            await self._refresh()
        finally:
            self._reloaded_at = monotonic()

    async def _refresh(self) -> None:
        self._keys = await _keys_of(self._source)

    async def _reload(self) -> None:
        """Asks the same provider anew: a file may have been rewritten, or a token withdrawn before its time.

        The rest of the chain is not asked, since that could change who we are.
        """
        # Keys that were given in code have no provider, and one that fails leaves things as they are.
        with suppress(Exception):
            provider = self._session.get_component("credential_provider").get_provider(self._source.method)
            self._source = await provider.load() or self._source


@contextmanager
def _giving_up(seconds: int) -> Iterator[None]:
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise _NoAnswer(f"{_NO_ANSWER} for {seconds} s")


async def _keys_of(source: Any) -> ReadOnlyCredentials:
    try:
        keys = await source.get_frozen_credentials()
    except Exception as error:
        raise fetch_failed(error) from None
    if not f"{keys.access_key}{keys.token}".isprintable():
        raise FetchFailed("the AWS access key or session token holds a line break; remove it")
    return keys


def fetch_failed(error: Exception) -> FetchFailed:
    """Returns the error for what a provider raised, which may be of any class, even `RuntimeError`."""
    cause = str(error).strip().partition("\n")[0]
    return FetchFailed(f"the AWS credentials could not be fetched ({type(error).__name__}: {cause})")
