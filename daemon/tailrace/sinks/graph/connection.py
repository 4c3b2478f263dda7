"""The settings, the Bolt driver and its credentials."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import anyio
import botocore.session
import neo4j
import pydantic
from anyio import to_thread
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from neo4j.auth_management import AsyncAuthManager, AsyncAuthManagers, ExpiringAuth

from tailrace.dynamo.credentials import fetch_failed
from tailrace.dynamo.region import region_of
from tailrace.errors import SetupError, Transient
from tailrace.sinks.graph.visible import Query
from tailrace.sinks.settings import FlushSeconds

SIGNATURE_SECONDS = 240  # Neptune accepts one for five minutes
STATEMENT_SECONDS = 150  # Neptune's own limit is 120 by default


class Settings(pydantic.BaseModel, frozen=True):
    """The graph sink's settings."""

    url: str = pydantic.Field(
        pattern=r"^(bolt|neo4j)(\+s|\+ssc)?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?$"
    )
    database: str | None = None
    auth: Literal["basic", "iam"] = "basic"
    username: str | None = None
    password: pydantic.SecretStr | None = None
    region: str | None = None
    flush_seconds: FlushSeconds = 1
    publish_rows: int = pydantic.Field(20_000, ge=1)
    connections: int = pydantic.Field(4, ge=1, le=32)  # so they grow with workers, not with shards

    @pydantic.model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("set both username and password, or neither")
        if self.auth == "iam" and self.username:
            raise ValueError("auth=iam takes no username or password")
        if self.auth == "iam" and not urlsplit(self.url).port:
            raise ValueError("auth=iam needs the port in url, usually :8182")
        return self


class Connection:
    """A driver for one task at a time, so that it can be closed without harm to others. It opens on use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._driver: neo4j.AsyncDriver | None = None
        self._bookmarks: neo4j.Bookmarks | None = None  # so that a replica shows our last `commit`

    async def commit(self, statement: str, **parameters: Any) -> list[dict[str, Any]]:
        """Runs one statement as a transaction of its own, in one round trip."""
        with anyio.fail_after(STATEMENT_SECONDS):
            async with self._session(neo4j.WRITE_ACCESS) as session:
                answer = await session.run(statement, parameters)
                rows = await answer.data()
                self._bookmarks = await session.last_bookmarks()
                return rows

    async def read(self, statement: str, **parameters: Any) -> list[dict[str, Any]]:
        """Runs one statement read-only. In any other transaction, Neptune locks what is read."""
        with anyio.fail_after(STATEMENT_SECONDS):
            async with self._session(neo4j.READ_ACCESS, self._bookmarks) as session:
                answer = await session.run(statement, parameters)
                return await answer.data()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Query]:
        with anyio.fail_after(STATEMENT_SECONDS) as timer:
            async with self._session(neo4j.WRITE_ACCESS) as session:
                transaction = await session.begin_transaction()

                async def query(statement: str, **parameters: Any) -> list[dict[str, Any]]:
                    timer.deadline = anyio.current_time() + STATEMENT_SECONDS
                    answer = await transaction.run(statement, parameters)
                    return await answer.data()

                yield query
                await transaction.commit()

    async def close(self) -> None:
        opened = self._driver
        self._driver = None
        if opened:
            await opened.close()

    @asynccontextmanager
    async def _session(
        self, access: str, bookmarks: neo4j.Bookmarks | None = None
    ) -> AsyncIterator[neo4j.AsyncSession]:
        if self._driver is None:
            self._driver = await to_thread.run_sync(driver, self._settings)
        session = self._driver.session(
            database=self._settings.database, default_access_mode=access, bookmarks=bookmarks
        )
        try:
            yield session
        except anyio.get_cancelled_exc_class():
            session.cancel()  # drops the connection, and so its locks, without waiting for the server
            raise
        finally:
            await session.close()


def driver(settings: Settings) -> neo4j.AsyncDriver:
    """Returns a driver that connects on first use. Blocks while it loads certificates."""
    auth: neo4j.Auth | AsyncAuthManager | None = None
    if settings.auth == "iam":
        auth = AsyncAuthManagers.bearer(lambda: to_thread.run_sync(signature, settings))
    elif settings.username and settings.password is not None:
        auth = neo4j.basic_auth(settings.username, settings.password.get_secret_value())
    return neo4j.AsyncGraphDatabase.driver(
        settings.url,
        auth=auth,
        telemetry_disabled=True,
        max_connection_lifetime=900,  # Neptune drops a connection that idles for 20 minutes
    )


def signature(settings: Settings) -> ExpiringAuth:
    """Returns a login for Neptune, whose password is the headers of a signed HTTP request, as JSON."""
    session = botocore.session.get_session()
    try:
        credentials = session.get_credentials()
        keys = credentials and credentials.get_frozen_credentials()
    except Exception as error:
        raise Transient(str(fetch_failed(error))) from None
    region = settings.region or region_of(session)
    if keys is None or not region:
        raise SetupError(
            "auth=iam needs AWS credentials, and the sink's region setting or AWS_DEFAULT_REGION."
        )
    host = urlsplit(settings.url).netloc
    request = AWSRequest("GET", f"https://{host}/opencypher", {"Host": host})
    SigV4Auth(keys, "neptune-db", region).add_auth(request)
    headers = json.dumps({**request.headers, "HttpMethod": "GET"})
    return ExpiringAuth(neo4j.basic_auth("username", headers, "realm"), time.time() + SIGNATURE_SECONDS)
