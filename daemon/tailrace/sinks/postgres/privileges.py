"""Finding a missing privilege before it is needed, and naming the statement that gives it."""

from tailrace.errors import SetupError
from tailrace.sinks.postgres.connections import Connection, fetch
from tailrace.sinks.postgres.quoting import identifier

_SCHEMA = """
    SELECT quote_ident(current_user),
        has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
    FROM pg_namespace WHERE nspname = $1
"""
_RELATIONS = """
    SELECT name, quote_ident(current_user), relowner::regrole::text, pg_has_role(relowner, 'USAGE'),
        relkind = 'v' OR (
            SELECT bool_and(has_table_privilege(c.oid, privilege))
            FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS privilege),
        row_security_active(c.oid)
    FROM unnest($1::text[]) AS name JOIN pg_class c ON c.oid = name::regclass
"""


async def require_schema(connection: Connection, schema: str) -> None:
    found = await fetch(connection, _SCHEMA, schema)
    if not found:
        raise SetupError(
            f"The database has no schema {identifier(schema)}. Create it, or correct the sink's SCHEMA."
        )
    ((user, is_allowed),) = found
    if not is_allowed:
        raise SetupError(
            "The sink's user cannot make tables. "
            f"Run GRANT USAGE, CREATE ON SCHEMA {identifier(schema)} TO {user}."
        )


async def require_ownership(connection: Connection, tables: list[str], view: str | None) -> None:
    """Only an owner can replace a view or drop a table, and even an owner's privileges can be revoked."""
    relations = [*tables, view] if view else tables
    for name, user, owner, owns, can_write, is_filtered in await fetch(connection, _RELATIONS, relations):
        if not owns:
            raise SetupError(
                f"The sink's user does not own {name}. Run GRANT {owner} TO {user}, "
                f"or ALTER TABLE {name} OWNER TO {user}."
            )
        if not can_write:
            raise SetupError(
                f"The sink's user cannot read and write {name}. Run GRANT ALL ON {name} TO {user}."
            )
        if is_filtered:
            raise SetupError(
                f"Row security hides rows of {name} from the sink's user. "
                f"Run ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY, or ALTER ROLE {user} BYPASSRLS."
            )
