"""Pointing the readers' view at another generation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tailrace.errors import SetupError
from tailrace.sinks.columns import ID
from tailrace.sinks.naming import short_digest
from tailrace.sinks.postgres.catalog import Catalog, Tables
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Connection, fetch
from tailrace.sinks.postgres.grants import copy_grants
from tailrace.sinks.postgres.quoting import identifier, literal

_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), col_description(attrelid, attnum)
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 ORDER BY attnum
"""
_ABOUT = "SELECT reloptions, obj_description(oid, 'pg_class') FROM pg_class WHERE oid = $1::regclass"
# The newest first, since a reader locks a view before those that it is made of.
_DEPENDENTS = """
    SELECT oid::regclass::text, reloptions, pg_get_viewdef(oid) FROM pg_class
    WHERE relkind = 'v' AND oid <> $1::regclass AND oid IN (
        SELECT ev_class FROM pg_rewrite rule
        JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = rule.oid
        WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::regclass)
    ORDER BY oid DESC
"""
# What uses one of these columns, and the view's own triggers and rules, which would go with it.
_IN_THE_WAY = """
    SELECT DISTINCT coalesce(
        (SELECT pg_describe_object('pg_class'::regclass, ev_class, 0) FROM pg_rewrite rule
            WHERE classid = 'pg_rewrite'::regclass AND rule.oid = objid AND rulename = '_RETURN'),
        pg_describe_object(classid, objid, 0))
    FROM pg_depend LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::regclass AND (
        deptype = 'n' AND attname = ANY ($2::text[])
        OR deptype = 'a' AND classid IN ('pg_trigger'::regclass, 'pg_rewrite'::regclass))
    ORDER BY 1
"""
_ARE_ALIKE = "SELECT pg_get_viewdef($1::regclass) = pg_get_viewdef($2::regclass)"


@dataclass(frozen=True)
class Swap:
    """The statements that move the view. They are the only ones that readers wait for."""

    statements: list[str]
    redefined: Sequence[str] = ()  # the users' views that they touch


def first_view(catalog: Catalog, tables: Tables, columns: Columns) -> Swap:
    return Swap([f"CREATE VIEW {catalog.view} AS {_query(tables, columns, columns.by_field)}"])


def blocked_swap(catalog: Catalog, reason: str) -> SetupError:
    return SetupError(
        f"{catalog.view} cannot be moved to its rebuilt table: {reason}. "
        "Drop what is in the way, and make it anew after the rebuild."
    )


async def is_as_made(connection: Connection, catalog: Catalog, tables: Tables, columns: Columns) -> bool:
    """Returns whether the view still shows every row and field of the table, unchanged."""
    fields = [field for field, _, _ in await fetch(connection, _COLUMNS, catalog.view) if field != ID]
    if set(fields) != columns.by_field.keys():
        return False
    # Each release of PostgreSQL spells a view's query in its own way, so it is asked to spell the right one.
    ((may_create,),) = await fetch(connection, "SELECT has_schema_privilege($1, 'CREATE')", catalog.schema)
    right = identifier(catalog.schema if may_create else "pg_temp", f"_tr_right_{short_digest(tables.name)}")
    async with connection.transaction(force_rollback=True):
        await connection.execute(_definition(right, None, _query(tables, columns, fields)))
        return await fetch(connection, _ARE_ALIKE, catalog.view, right) == [(True,)]


async def prepare_swap(connection: Connection, catalog: Catalog, tables: Tables, columns: Columns) -> Swap:
    """Does what readers need not wait for, and returns the rest."""
    shown = [row for row in await fetch(connection, _COLUMNS, catalog.view) if row[0] != ID]
    ((options, comment),) = await fetch(connection, _ABOUT, catalog.view)
    kept = [field for field, _, _ in shown if field in columns.by_field]
    query = _query(tables, columns, dict.fromkeys([*kept, *columns.by_field]))
    changed = [field for field, sql_type, _ in shown if columns.types.get(field) != sql_type]
    if not changed:
        # It stays the same view, so its grants and everything that is built on it stay too.
        return Swap([_definition(catalog.view, options, query)])

    # PostgreSQL would take many a query again with another meaning, such as numbers in the order of text.
    if obstacles := [name for (name,) in await fetch(connection, _IN_THE_WAY, catalog.view, changed)]:
        raise blocked_swap(
            catalog, f"losing or retyping {', '.join(changed)} would break the {', the '.join(obstacles)}"
        )

    # A view cannot lose or retype a column, so a new one takes its name.
    digest = short_digest(tables.name)
    new = identifier(catalog.schema, f"_tr_new_{digest}")
    await connection.execute(_definition(new, options, query))
    await copy_grants(connection, catalog.view, new)
    comments = {f"COLUMN {new}.{identifier(field)}": text for field, _, text in shown if field in kept}
    for subject, text in (comments | {f"VIEW {new}": comment}).items():
        if text:
            await connection.execute(f"COMMENT ON {subject} IS {literal(text)}")
    dependents = await fetch(connection, _DEPENDENTS, catalog.view)
    redefinitions = [_definition(*dependent) for dependent in dependents]
    statements = [
        *redefinitions,  # changes nothing yet, but takes the locks in a reader's order
        f"ALTER VIEW {catalog.view} RENAME TO _tr_old_{digest}",
        f"ALTER VIEW {new} RENAME TO {identifier(catalog.name)}",
        *redefinitions,
        f"DROP VIEW {identifier(catalog.schema, f'_tr_old_{digest}')}",
    ]
    return Swap(statements, [name for name, _, _ in dependents])


def _query(tables: Tables, columns: Columns, fields: Iterable[str]) -> str:
    shown = ", ".join(f"{columns.by_field[field].stored} AS {identifier(field)}" for field in fields)
    return f"SELECT {ID}, {shown} FROM {tables.rows}"


def _definition(view: str, options: list[str] | None, query: str) -> str:
    """Options such as security_invoker are reset unless they are given again."""
    with_options = f"WITH ({', '.join(options)})" if options else ""
    return f"CREATE OR REPLACE VIEW {view} {with_options} AS {query}"
