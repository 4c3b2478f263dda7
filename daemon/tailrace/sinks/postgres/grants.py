"""Giving a relation the owner and the grants of the one that it replaces."""

from tailrace.sinks.postgres.connections import Connection, fetch
from tailrace.sinks.postgres.quoting import identifier

_OWNER = "SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = $1::regclass"
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = $1::regclass AND NOT attisdropped"
# A null role is PUBLIC, and a null column is the whole relation.
_GRANTS = """
    SELECT DISTINCT rolname, privilege_type, attname, is_grantable
    FROM pg_class c
    CROSS JOIN LATERAL (
        SELECT NULL::name, relacl
        UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
    ) AS lists (attname, list)
    CROSS JOIN LATERAL aclexplode(list)
    LEFT JOIN pg_roles ON pg_roles.oid = grantee
    WHERE c.oid = $1::regclass AND grantee <> relowner
"""


async def copy_grants(connection: Connection, old: str, new: str) -> None:
    """Leaves `new` with no other grants, since default privileges may give what was revoked from `old`."""
    ((owner,),) = await fetch(connection, _OWNER, old)
    if await fetch(connection, _OWNER, new) != [(owner,)]:
        await connection.execute(f"ALTER TABLE {new} OWNER TO {identifier(owner)}")
    columns = {name for (name,) in await fetch(connection, _COLUMNS, new)}
    holders = {role for role, *_ in await fetch(connection, _GRANTS, new)}
    statements = [f"REVOKE ALL ON {new} FROM {_grantee(role)} CASCADE" for role in holders]
    for role, privilege, column, is_grantable in await fetch(connection, _GRANTS, old):
        if column is None or column in columns:
            scope = f"({identifier(column)})" if column else ""
            option = "WITH GRANT OPTION" if is_grantable else ""
            statements.append(f"GRANT {privilege} {scope} ON {new} TO {_grantee(role)} {option}")
    if statements:
        await connection.execute(";".join(statements))


def _grantee(role: str | None) -> str:
    return identifier(role) if role else "PUBLIC"
