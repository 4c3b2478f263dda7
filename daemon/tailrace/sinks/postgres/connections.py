"""Transactions with a deadline, on a few connections that a process's projections share.

psycopg's own pool connects in the background, where a wrong password looks like a timeout. Nothing here
outlives a transaction, no setting, lock or prepared statement, so PgBouncer's transaction mode works.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeAlias

import anyio
import psycopg
from psycopg.pq import TransactionStatus

from tailrace.errors import SetupError, Transient
from tailrace.sinks.aws_login import AwsLogin
from tailrace.sinks.postgres import rds
from tailrace.sinks.postgres.failures import READ_ONLY, connection_failure, statement_failure
from tailrace.sinks.postgres.settings import Settings

Connection: TypeAlias = psycopg.AsyncConnection[tuple[Any, ...]]

# The server ends a transaction that idles so long, so that a frozen worker's locks do not stop its successor.
IDLE_SECONDS = 5.0

# Each statement must see what was committed while the last one waited for a lock, whatever the database's
# default isolation is. And a commit must be on disk before the lane's checkpoint passes it.
# With row security off, a policy that would hide a row from a DELETE is an error.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT current_setting('transaction_read_only') = 'on',
        set_config('statement_timeout', '{statement}', true),
        set_config('idle_in_transaction_session_timeout', '{idle}', true),
        set_config('row_security', 'off', true),
        CASE current_setting('synchronous_commit') WHEN 'off'
            THEN set_config('synchronous_commit', 'on', true) END
"""


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


async def fetch(connection: Connection, query: str, *parameters: object) -> list[tuple[Any, ...]]:
    cursor = await connection.execute(query, parameters)
    return await cursor.fetchall()


class _Pool:
    """The connections to one database, which are opened as they are needed."""

    def __init__(self, settings: Settings) -> None:
        self.users = 0
        self.slots = anyio.Semaphore(settings.connections)
        self._settings = settings
        self._idle: list[Connection] = []
        self._aws = AwsLogin() if settings.auth == "iam" else None

    async def begin(self, seconds: float) -> Connection:
        """Returns a connection in a new transaction. The caller holds a slot."""
        while self._idle:
            # The server may have restarted, or become a standby, since this one was last used.
            with suppress(psycopg.Error, Transient):
                return await self._begin_on(self._idle.pop(), seconds)
        return await self._begin_on(await self._connect(), seconds)

    async def release(self, connection: Connection) -> None:
        """Keeps a connection whose transaction has ended, and closes any other."""
        if connection.info.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            await connection.close()

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def _begin_on(self, connection: Connection, seconds: float) -> Connection:
        try:
            begin = _BEGIN.format(statement=milliseconds(seconds), idle=milliseconds(IDLE_SECONDS))
            cursor = await connection.execute(begin)
            cursor.nextset()
            ((is_read_only, *_),) = await cursor.fetchall()
            if is_read_only:
                raise Transient(READ_ONLY)
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _connect(self) -> Connection:
        parameters: dict[str, Any] = self._settings.parameters()
        if self._aws:
            parameters["password"] = await rds.token(self._settings, self._aws)
        try:
            return await psycopg.AsyncConnection.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.AsyncRawCursor, **parameters
            )
        except psycopg.Error as error:
            raise connection_failure(error) from None
        except UnicodeError:
            raise SetupError("The host in the sink's URL is not a valid name. Correct the URL.") from None


class Database:
    """One projection's use of the shared connections."""

    def __init__(self, pool: _Pool, settings: Settings) -> None:
        self._pool = pool
        self._seconds = settings.timeout_seconds
        # A projection whose table is locked leaves connections to the others.
        self._share = anyio.Semaphore(math.ceil(settings.connections / 2))

    @asynccontextmanager
    async def transaction(self, seconds: float | None = None) -> AsyncIterator[Connection]:
        """Commits unless the block raises. Raises `Transient` after the sink's timeout, or else `seconds`."""
        seconds = seconds or self._seconds
        async with AsyncExitStack() as held:
            with _deadline(self._seconds, "No connection to PostgreSQL came free"):
                await held.enter_async_context(self._share)
                await held.enter_async_context(self._pool.slots)
            with _deadline(self._seconds, "PostgreSQL did not answer"):
                connection = await self._pool.begin(seconds)
            held.push_async_callback(self._pool.release, connection)
            with _deadline(seconds, "PostgreSQL did not finish a transaction"):
                try:
                    yield connection
                except Exception:
                    with suppress(psycopg.Error):  # then the connection is closed, which does the same
                        await connection.rollback()
                    raise
                await connection.commit()


@contextmanager
def _deadline(seconds: float, what: str) -> Iterator[None]:
    """Also translates psycopg's errors."""
    try:
        with anyio.fail_after(seconds):
            yield
    except TimeoutError:
        raise Transient(f"{what} within {seconds:g} seconds.") from None
    except psycopg.Error as error:
        raise statement_failure(error) from None


_pools: dict[Hashable, _Pool] = {}


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    """Connects to nothing yet. The last user of a pool closes it."""
    login = (settings.url, settings.password, settings.auth, settings.region)
    key = (asyncio.get_running_loop(), login, settings.connections)
    if key not in _pools:
        _pools[key] = _Pool(settings)
    pool = _pools[key]
    pool.users += 1
    try:
        yield Database(pool, settings)
    finally:
        pool.users -= 1
        if not pool.users:
            del _pools[key]
            await pool.close()
