"""What users add to a table of rows, and the next generation's table inherits.

That is indexes, constraints, triggers and row security.
"""

from dataclasses import dataclass

import psycopg

from tailrace.errors import SetupError
from tailrace.sinks.naming import short_digest
from tailrace.sinks.postgres.catalog import Tables
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Connection, fetch
from tailrace.sinks.postgres.failures import Refused, statement_failure
from tailrace.sinks.postgres.indexes import OWN_INDEX_PREFIX
from tailrace.sinks.postgres.quoting import identifier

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
    """The additions to the published table that apply to its successor."""

    old: Tables
    new: Tables
    additions: list[Addition]
    present: set[tuple[str, str]]  # what the successor has, by kind and name

    @classmethod
    async def read(cls, connection: Connection, old: Tables, new: Tables, columns: Columns) -> "Inheritance":
        kept = {column.stored_name for column in columns.all}
        additions = [one for one in await _additions(connection, old) if kept.issuperset(one.columns)]
        # A foreign key may refer to a unique index of the same table.
        additions.sort(key=lambda one: not one.is_index)
        return cls(old, new, additions, {(one.kind, one.name) for one in await _additions(connection, new)})

    @property
    def missing(self) -> list[Addition]:
        return [one for one in self.additions if (one.kind, self._name_of_copy(one)) not in self.present]

    async def copy(self, connection: Connection) -> None:
        for addition in self.missing:
            name = identifier(self._name_of_copy(addition)) if addition.name else ""
            head = addition.head.replace(self.old.name, self.new.name)
            tail = addition.tail.replace(self.old.name, self.new.name)
            try:
                await connection.execute(f"{head} {name} {tail}")
            except psycopg.Error as error:
                failure = statement_failure(error)
                if not isinstance(failure, Refused):
                    raise
                raise SetupError(
                    f"The {addition.kind} {addition.name} on {self.old.rows} does not fit the rebuilt table: "
                    f"{failure.reason}. Drop it, and make it anew after the rebuild."
                ) from None

    def renamings(self) -> list[str]:
        """Returns statements that give the copied indexes their names, once the old table is gone."""
        names = {self._name_of_copy(one): one.name for one in self.additions if one.is_index}
        return [
            f"ALTER INDEX {identifier(self.new.schema, copy)} RENAME TO {identifier(name)}"
            for copy, name in names.items()
        ]

    def _name_of_copy(self, addition: Addition) -> str:
        if not addition.is_index:
            return addition.name
        return f"_tr_copy_{short_digest(self.new.name)}{short_digest(addition.name + addition.tail)}"


async def _additions(connection: Connection, tables: Tables) -> list[Addition]:
    return [Addition(*row) for row in await fetch(connection, _ADDITIONS, tables.rows, OWN_INDEX_PREFIX)]
