"""Making a generation's tables, showing them to readers, and dropping those that they replace."""

import msgspec
import psycopg

from tailrace.errors import SetupError, Transient
from tailrace.sinks.columns import ID
from tailrace.sinks.postgres.additions import Inheritance
from tailrace.sinks.postgres.catalog import Catalog, Listing, Marker, Stored, Tables
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Connection, Database, fetch, milliseconds
from tailrace.sinks.postgres.failures import Refused, statement_failure
from tailrace.sinks.postgres.grants import copy_grants
from tailrace.sinks.postgres.indexes import Index, index_statements
from tailrace.sinks.postgres.privileges import require_ownership, require_schema
from tailrace.sinks.postgres.settings import Settings
from tailrace.sinks.postgres.view import Swap, blocked_swap, first_view, is_as_made, prepare_swap
from tailrace.sinks.protocol import Generation

_PREPARING_SECONDS = 3600  # enough to index a table that is already full


class Generations:
    """One projection's tables and its view."""

    def __init__(
        self, database: Database, settings: Settings, catalog: Catalog, columns: Columns, indexes: list[Index]
    ) -> None:
        self._database = database
        self._settings = settings
        self._catalog = catalog
        self._columns = columns
        self._indexes = indexes

    async def check(self) -> None:
        """A table or a view that is gone passes, since the rebuild that makes it again starts with this."""
        async with self._database.transaction() as connection:
            await self._listing_for_change(connection)

    async def find(self, generation: Generation, shown: bool = False) -> Tables:
        """Raises unless the generation has tables that fit, and with `shown`, the view if it is published."""
        async with self._database.transaction() as connection:
            await self._catalog.lock(connection)
            listing = await self._catalog.listing(connection)
            stored = self._usable(generation, listing)
            if shown and stored.marker.published:
                await self._require_view(connection, listing, stored.tables)
        return stored.tables

    async def _require_view(self, connection: Connection, listing: Listing, tables: Tables) -> None:
        """Verify reads the table, which tells what readers see only if the view is as it was made."""
        catalog = self._catalog
        rebuild = f"Run `tailrace rebuild {catalog.projection}`"
        if not listing.has_view:
            raise SetupError(f"The view {catalog.view} is gone. {rebuild}.")
        if not await is_as_made(connection, catalog, tables, self._columns):
            raise SetupError(
                f"The view {catalog.view} was changed by hand, so it may not show its table's rows. "
                f"{rebuild}, and put such changes in a view of your own."
            )

    async def create(self, generation: Generation) -> None:
        async with self._database.transaction() as connection:
            listing = await self._listing_for_change(connection)
            if listing.has_newer_than(generation):
                return
            if generation in listing.generations or listing.has_replaced(generation):
                self._usable(generation, listing)
                return
            mine = await self._create_tables(connection, generation)
            # While the table is empty, so that a row which breaks a constraint is one dead letter.
            if inheritance := await self._inheritance(connection, listing, mine):
                await _copy_table_grants(connection, inheritance)
                await inheritance.complete(connection)

    async def publish(self, generation: Generation) -> None:
        async with self._database.transaction(_PREPARING_SECONDS) as connection:
            await connection.execute(_lock_timeout(self._settings.timeout_seconds))
            listing = await self._listing_for_change(connection)
            if mine := self._unshown(generation, listing):
                await self._prepare(connection, listing, mine)
        seconds = self._settings.timeout_seconds + self._settings.lock_seconds
        async with self._database.transaction(seconds) as connection:
            listing = await self._listing_for_change(connection)
            if mine := self._unshown(generation, listing):
                await self._show(connection, listing, mine)

    def _unshown(self, generation: Generation, listing: Listing) -> Stored | None:
        """Returns None if readers already see this generation, or a newer one."""
        if listing.has_newer_than(generation):
            return None
        mine = self._usable(generation, listing)
        return None if mine.marker.published and listing.has_view else mine

    async def _prepare(self, connection: Connection, listing: Listing, mine: Stored) -> None:
        """Does what takes longer on a larger table."""
        if inheritance := await self._inheritance(connection, listing, mine):
            await inheritance.complete(connection)
        # Or readers' queries would be planned blindly until autovacuum came by.
        await connection.execute(f"ANALYZE {mine.tables.rows}")

    async def _show(self, connection: Connection, listing: Listing, mine: Stored) -> None:
        replaced = [one for one in listing.generations.values() if one.marker.is_replaced_by(mine.marker)]
        afterwards = []
        if replaced:
            old_tables = ", ".join(table for one in replaced for table in one.existing_tables)
            # Waits for writers and ends an autovacuum, while readers go on.
            await connection.execute(f"LOCK {old_tables} IN SHARE ROW EXCLUSIVE MODE")
            afterwards.append(f"DROP TABLE {old_tables}")
        if inheritance := await self._inheritance(connection, listing, mine):
            if not inheritance.is_complete:
                raise Transient(f"The table behind {self._catalog.view} is still being altered.")
            await _copy_table_grants(connection, inheritance)
            afterwards += inheritance.renamings()
        await connection.execute(mine.tables.marking(_as_published(mine, replaced)))
        if listing.has_view:
            swap = await prepare_swap(connection, self._catalog, mine.tables, self._columns)
        else:
            swap = first_view(self._catalog, mine.tables, self._columns)
        await self._swap(connection, swap, afterwards)

    async def _swap(self, connection: Connection, swap: Swap, afterwards: list[str]) -> None:
        """Sends it all at once with its commit, so a worker that freezes now cannot keep readers waiting."""
        script = [_lock_timeout(self._settings.lock_seconds), *swap.statements, *afterwards, "COMMIT"]
        try:
            await connection.execute(";".join(script))
        except psycopg.Error as error:
            failure = statement_failure(error)
            if not isinstance(failure, Refused):
                raise
            views = ", ".join(swap.redefined)
            context = f". Its columns change, and these views use it: {views}" if views else ""
            raise blocked_swap(self._catalog, failure.reason + context) from None

    async def _create_tables(self, connection: Connection, generation: Generation) -> Stored:
        catalog = self._catalog
        tables = catalog.tables(generation)
        ((now,),) = await fetch(connection, "SELECT extract(epoch FROM clock_timestamp())::float8")
        marker = Marker(
            state_table=catalog.state_table,
            projection=catalog.projection,
            generation=generation,
            columns=self._columns.types,
            created=now,
        )
        key = 'text COLLATE "C" PRIMARY KEY'
        fields = ", ".join(f"{column.stored} {column.type}" for column in self._columns.all)
        statements = [
            f"CREATE TABLE {tables.versions} (id {key}, version bigint NOT NULL, deleted boolean NOT NULL)",
            f"CREATE TABLE {tables.rows} ({ID} {key}, {fields})",
            *index_statements(self._indexes, tables.rows),
            tables.marking(marker),
        ]
        await connection.execute(";".join(statements))
        return Stored(marker, tables, has_rows=True)

    async def _listing_for_change(self, connection: Connection) -> Listing:
        """Raises unless the sink's user can change all that is there."""
        await self._catalog.lock(connection)
        await require_schema(connection, self._catalog.schema)
        listing = await self._catalog.listing(connection)
        relations = [table for stored in listing.generations.values() for table in stored.existing_tables]
        await require_ownership(connection, relations, self._catalog.view if listing.has_view else None)
        return listing

    async def _inheritance(self, connection: Connection, listing: Listing, new: Stored) -> Inheritance | None:
        old = listing.published
        if old is None or not old.has_rows or old.tables == new.tables:
            return None
        return await Inheritance.read(connection, old.tables, new, self._columns)

    def _usable(self, generation: Generation, listing: Listing) -> Stored:
        stored = listing.generations.get(generation)
        if stored is None or not stored.has_rows:
            raise self._catalog.why_absent(generation, listing)
        if stored.marker.columns != self._columns.types:
            raise SetupError(
                f"The table {stored.tables.rows} was made for other fields or types. "
                f"Run `tailrace rebuild {self._catalog.projection}`."
            )
        return stored


def _as_published(mine: Stored, replaced: list[Stored]) -> Marker:
    """Returns its marker with a note of what it replaces, so that a late worker cannot bring that back."""
    highest = dict(mine.marker.replaced)
    for one in replaced:
        generation = one.marker.generation
        for epoch, number in [*one.marker.replaced.items(), (generation.epoch, generation.number)]:
            highest[epoch] = max(number, highest.get(epoch, number))
    return msgspec.structs.replace(mine.marker, published=True, replaced=highest, copies=[])


async def _copy_table_grants(connection: Connection, inheritance: Inheritance) -> None:
    await copy_grants(connection, inheritance.old.versions, inheritance.new.tables.versions)
    await copy_grants(connection, inheritance.old.rows, inheritance.new.tables.rows)


def _lock_timeout(seconds: float) -> str:
    return f"SET LOCAL lock_timeout = {milliseconds(seconds)}"
