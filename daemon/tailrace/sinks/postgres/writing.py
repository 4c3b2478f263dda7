"""Writing records behind a version guard, and finding the rows that the server rejects."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from tailrace.errors import BadRecord, SetupError
from tailrace.sinks.columns import ID
from tailrace.sinks.postgres.catalog import Tables
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Database, fetch
from tailrace.sinks.postgres.failures import Refused
from tailrace.sinks.protocol import Record
from tailrace.tasks import batched

# Of one transaction. The rows are encoded on the event loop, which other projections need meanwhile.
CHUNK_ROWS = 1000
CHUNK_BYTES = 2 << 20
_PARTS = 8  # that a rejected chunk is split into

# Locks each id, in one order so that writers cannot deadlock, and returns those whose version is new.
# A deletion wins a tie, since it takes the version of the rejected record that it stands for.
_CLAIM = """
    INSERT INTO {versions} AS stored (id, version, deleted)
    SELECT (sent ->> 0) COLLATE "C", (sent ->> 1)::bigint, (sent ->> 2)::boolean
    FROM jsonb_array_elements($1::jsonb) AS sent ORDER BY 1
    ON CONFLICT (id) DO UPDATE SET version = excluded.version, deleted = excluded.deleted
    WHERE (excluded.version, excluded.deleted) > (stored.version, stored.deleted)
    RETURNING id
"""


class _Row(NamedTuple):
    """A record, ready to send."""

    place: int  # in its batch
    id: str
    version: int
    cells: bytes | None  # a JSON array; None for a deletion

    @property
    def rank(self) -> tuple[int, bool]:
        return self.version, self.cells is None


class Writer:
    """Writes to one generation's tables."""

    def __init__(self, database: Database, tables: Tables, columns: Columns) -> None:
        self._database = database
        self._tables = tables
        self._columns = columns
        self._claim = _CLAIM.format(versions=tables.versions)
        self._delete = (
            f"DELETE FROM {tables.rows} WHERE {ID} = ANY (ARRAY(SELECT jsonb_array_elements_text($1::jsonb)))"
        )
        stored = [column.stored for column in columns.all]
        values = [column.from_json("cells", place) for place, column in enumerate(columns.all)]
        # OFFSET 0 makes the server take the cells out once, not once for each column.
        self._upsert = f"""
            INSERT INTO {tables.rows} ({ID}, {", ".join(stored)})
            SELECT id, {", ".join(values)}
            FROM (SELECT sent ->> 0, sent -> 1 FROM jsonb_array_elements($1::jsonb) AS sent OFFSET 0)
                AS incoming (id, cells)
            ON CONFLICT ({ID}) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in stored)}
        """

    async def write(self, records: Sequence[Record]) -> dict[int, str]:
        """Returns the reason for each rejected record, by its index. Such a record changes nothing."""
        rejected: dict[int, str] = {}
        for chunk in self._chunks(records, rejected):
            await self._write_or_split(chunk, rejected)
        return rejected

    def _chunks(self, records: Sequence[Record], rejected: dict[int, str]) -> Iterator[list[_Row]]:
        chunk: list[_Row] = []
        size = 0
        for place, record in enumerate(records):
            try:
                cells = None if record.document is None else self._columns.encode(record.document)
            except BadRecord as error:
                rejected[place] = str(error)
                continue
            chunk.append(_Row(place, record.id, record.version, cells))
            size += len(cells or b"")
            if len(chunk) == CHUNK_ROWS or size >= CHUNK_BYTES:
                yield chunk
                chunk = []
                size = 0
        if chunk:
            yield chunk

    async def _write_or_split(self, rows: list[_Row], rejected: dict[int, str]) -> None:
        """The server does not say which row it rejects, so ever smaller parts are tried, in order."""
        try:
            await self._apply(rows)
            return
        except Refused as refused:
            if not refused.may_be_a_rows_fault:
                raise
            reason = refused.reason
        if len(rows) > 1:
            for part in batched(rows, math.ceil(len(rows) / _PARTS)):
                await self._write_or_split(part, rejected)
            return
        await self._write_nothing()
        if rows[0].cells is None:
            # A dead letter stands for a row that is absent. This one would stay in sight.
            raise SetupError(
                f"PostgreSQL refuses to delete a row of {self._tables.rows}: {reason}. "
                "Change that trigger or foreign key, so that rows can leave when their items do."
            )
        rejected[rows[0].place] = f"PostgreSQL refused the row: {reason}."

    async def _write_nothing(self) -> None:
        """Raises if the statements are refused even without rows, so that no row gets the blame."""
        async with self._database.transaction() as connection:
            for statement in (self._claim, self._upsert):
                await connection.execute(statement, ["[]"])

    async def _apply(self, rows: list[_Row]) -> None:
        # One statement cannot change a row twice.
        latest = {row.id: row for row in sorted(rows, key=lambda row: row.rank)}.values()
        claims = _json([(row.id, *row.rank) for row in latest])
        async with self._database.transaction() as connection:
            # A statement of its own: the next ones must see the rows of any writer that this one waits for.
            won = {id for (id,) in await fetch(connection, self._claim, claims)}
            deleted = [row.id for row in latest if row.id in won and row.cells is None]
            live = [(row.id, msgspec.Raw(row.cells)) for row in latest if row.id in won and row.cells]
            if deleted:
                await connection.execute(self._delete, [_json(deleted)])
            if live:
                await connection.execute(self._upsert, [_json(live)])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
