"""Reading a generation's rows back, in pages of bounded size."""

from collections.abc import AsyncIterator

from tailrace.sinks.columns import ID
from tailrace.sinks.postgres.catalog import Tables
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Database, fetch
from tailrace.sinks.protocol import Document

PAGE_ROWS = 2000
PAGE_BYTES = 1 << 20


async def read_rows(
    database: Database, tables: Tables, columns: Columns, ids: list[str] | None
) -> AsyncIterator[tuple[str, Document]]:
    """Holds no connection between pages, so a slow caller delays neither writers nor a rebuild."""
    query = _page_query(tables, columns, by_id=ids is not None)
    wanted = [] if ids is None else [ids]
    start = ""
    while True:
        async with database.transaction() as connection:
            page = await fetch(connection, query, start, *wanted)
        if not page:
            return
        for id, cells in page:
            yield id, columns.decode(cells)
        start = page[-1][0] + "\x01"  # the lowest text above that id


def _page_query(tables: Tables, columns: Columns, by_id: bool) -> str:
    """LIMIT counts only rows, of which one may have megabytes. This walks the ids until a page is full."""
    cells = ", ".join(column.to_json("stored") for column in columns.all)
    only_wanted = f"AND stored.{ID} = ANY ($2::text[])" if by_id else ""
    return f"""
        WITH RECURSIVE page (start, id, cells, place, bytes) AS (
            SELECT $1::text COLLATE "C", '' COLLATE "C", '' COLLATE "C", 0, 0
            UNION ALL
            SELECT next.id || chr(1), next.id, next.cells, place + 1, bytes + octet_length(next.cells)
            FROM page, LATERAL (
                SELECT stored.{ID}, to_jsonb(ARRAY[{cells}])::text COLLATE "C" FROM {tables.rows} AS stored
                WHERE stored.{ID} >= page.start {only_wanted} ORDER BY stored.{ID} LIMIT 1
            ) AS next (id, cells)
            WHERE place < {PAGE_ROWS} AND bytes < {PAGE_BYTES}
        )
        SELECT id, cells FROM page WHERE place > 0 ORDER BY place
    """
