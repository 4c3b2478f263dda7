"""What users add to a table of rows, and the next generation's table inherits.

That is indexes, constraints, triggers and row security.
"""

from dataclasses import dataclass

import msgspec
import psycopg

from tailrace.errors import SetupError
from tailrace.sinks.naming import short_digest
from tailrace.sinks.postgres.catalog import Copy, Stored, Tables
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Connection, fetch
from tailrace.sinks.postgres.failures import Refused, statement_failure
from tailrace.sinks.postgres.indexes import OWN_INDEX_PREFIX
from tailrace.sinks.postgres.quoting import hint, identifier

# Each row has the fields of an `Addition`. The server's definitions begin with the name, which is cut off.
_ADDITIONS = """
    WITH used AS (
        SELECT classid, objid, array_agg(attname::text) AS columns
        FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::regclass AND attname <> '_tr_id'
        GROUP BY classid, objid
    )
    SELECT 'index', relname::text, head,
        substr(pg_get_indexdef(c.oid), length(head || quote_ident(relname)) + 2),
        true, coalesce(columns, '{}')
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    CROSS JOIN LATERAL concat('CREATE ', CASE WHEN indisunique THEN 'UNIQUE ' END, 'INDEX ') AS head
    LEFT JOIN used ON classid = 'pg_class'::regclass AND objid = c.oid
    WHERE indrelid = $1::regclass AND indisvalid AND NOT starts_with(relname, $2)
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = c.oid AND contype IN ('p', 'u', 'x'))
    UNION ALL
    SELECT 'constraint', conname, format('ALTER TABLE %s ADD CONSTRAINT', $1::regclass),
        pg_get_constraintdef(c.oid), contype IN ('u', 'x'), coalesce(columns, '{}')
    FROM pg_constraint c LEFT JOIN used ON classid = 'pg_constraint'::regclass AND objid = c.oid
    WHERE conrelid = $1::regclass AND contype IN ('c', 'f', 'u', 'x')
    UNION ALL
    SELECT 'NOT NULL of', attname, format('ALTER TABLE %s ALTER COLUMN', $1::regclass), 'SET NOT NULL',
        false, ARRAY[attname::text]
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnotnull AND attnum > 0 AND attname <> '_tr_id'
    UNION ALL
    SELECT 'trigger', tgname, head,
        concat(
            substr(pg_get_triggerdef(t.oid), length(head || quote_ident(tgname)) + 2),
            CASE tgenabled WHEN 'D' THEN format('; ALTER TABLE %s DISABLE TRIGGER %I', $1::regclass, tgname)
            END),
        false, '{}'
    FROM pg_trigger t
    CROSS JOIN LATERAL concat('CREATE ', CASE WHEN tgconstraint > 0 THEN 'CONSTRAINT ' END, 'TRIGGER ') head
    WHERE tgrelid = $1::regclass AND NOT tgisinternal
    UNION ALL
    SELECT 'policy', policyname, 'CREATE POLICY',
        concat(
            format('ON %s AS %s FOR %s TO ', $1::regclass, permissive, cmd),
            (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) AS role),
            ' USING (' || qual || ')', ' WITH CHECK (' || with_check || ')'),
        false, '{}'
    FROM pg_policies WHERE format('%I.%I', schemaname, tablename) = (
        SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = $1::regclass)
    UNION ALL
    SELECT 'row security', '', format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', $1::regclass),
        CASE WHEN relforcerowsecurity THEN ', FORCE ROW LEVEL SECURITY' ELSE '' END, false, '{}'
    FROM pg_class WHERE oid = $1::regclass AND relrowsecurity
"""
# By kind.
_REMOVALS = {
    "index": "DROP INDEX IF EXISTS {schema}.{name}",
    "constraint": "ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name}",
    "NOT NULL of": "ALTER TABLE {table} ALTER COLUMN {name} DROP NOT NULL",
    "trigger": "DROP TRIGGER IF EXISTS {name} ON {table}",
    "policy": "DROP POLICY IF EXISTS {name} ON {table}",
    "row security": "ALTER TABLE {table} DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY",
}


@dataclass(frozen=True)
class Addition:
    """One thing that a user added. Its statement is `head`, its name and `tail`."""

    kind: str
    name: str
    head: str
    tail: str
    is_index: bool  # so its name is unique in the schema, not only in its table
    columns: list[str]  # it goes when one of these does, as with DROP COLUMN


@dataclass(frozen=True)
class Inheritance:
    """The additions to the published table that apply to its successor.

    Users may add, change and drop them while the successor is loaded, so its marker lists what it has.
    """

    old: Tables
    new: Stored
    wanted: dict[Copy, Addition]

    @classmethod
    async def read(cls, connection: Connection, old: Tables, new: Stored, columns: Columns) -> "Inheritance":
        kept = {column.stored_name for column in columns.all}
        found = [Addition(*row) for row in await fetch(connection, _ADDITIONS, old.rows, OWN_INDEX_PREFIX)]
        # A foreign key may refer to a unique index of the same table.
        found.sort(key=lambda one: not one.is_index)
        wanted = {_copy_of(one, new.tables): one for one in found if kept.issuperset(one.columns)}
        return cls(old, new, wanted)

    @property
    def is_complete(self) -> bool:
        return set(self.new.marker.copies) == self.wanted.keys()

    async def complete(self, connection: Connection) -> None:
        """Drops the copies whose original has changed or gone, and makes those that are missing."""
        made = self.new.marker.copies
        for copy in reversed(made):
            if copy not in self.wanted:
                await self._drop(connection, copy)
        missing = [copy for copy in self.wanted if copy not in made]
        for copy in missing:
            await self._make(connection, copy)
        copies = [copy for copy in made if copy in self.wanted] + missing
        marker = msgspec.structs.replace(self.new.marker, copies=copies)
        await connection.execute(self.new.tables.marking(marker))

    def renamings(self) -> list[str]:
        """Returns statements that give the copied indexes their names, once the old table is gone."""
        return [
            f"ALTER INDEX {identifier(self.old.schema, copy.name)} RENAME TO {identifier(original.name)}"
            for copy, original in self.wanted.items()
            if original.is_index
        ]

    async def _drop(self, connection: Connection, copy: Copy) -> None:
        tables = self.new.tables
        removal = _REMOVALS[copy.kind]
        await connection.execute(
            removal.format(schema=identifier(tables.schema), table=tables.rows, name=_quoted(copy))
        )

    async def _make(self, connection: Connection, copy: Copy) -> None:
        original = self.wanted[copy]
        head = original.head.replace(self.old.name, self.new.tables.name)
        tail = original.tail.replace(self.old.name, self.new.tables.name)
        try:
            await connection.execute(f"{head} {_quoted(copy)} {tail}")
        except psycopg.Error as error:
            failure = statement_failure(error)
            if not isinstance(failure, Refused):
                raise
            raise SetupError(
                f"The {original.kind} {original.name} on {self.old.rows} does not fit the rebuilt table: "
                f"{failure.reason}. Drop it, and make it anew after the rebuild."
            ) from None


def _copy_of(addition: Addition, new: Tables) -> Copy:
    digest = short_digest(f"{addition.head} {addition.name} {addition.tail}")
    if addition.is_index:
        return Copy(addition.kind, f"_tr_copy_{hint(addition.name)}_{short_digest(new.name)}{digest}", digest)
    return Copy(addition.kind, addition.name, digest)


def _quoted(copy: Copy) -> str:
    """Row security has no name."""
    return identifier(copy.name) if copy.name else ""
