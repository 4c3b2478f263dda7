"""Names and text in SQL. Values go as parameters, by number, so a percent sign means nothing."""

import re

from psycopg import sql

MAX_NAME_BYTES = 63  # PostgreSQL cuts a longer name without an error
OWN_PREFIX = "_tr_"
NAME_RULE = f"PostgreSQL takes a name of 1 to {MAX_NAME_BYTES} bytes of UTF-8, without NUL"

_HINT_CHARACTERS = 20


def identifier(*parts: str) -> str:
    return sql.Identifier(*parts).as_string(None)


def literal(text: str) -> str:
    return sql.Literal(text).as_string(None)


def hint(name: str) -> str:
    """Returns a short form of a name that needs no quotes, by which people can tell what a table is for."""
    return re.sub("[^a-z0-9_]", "", name.lower())[:_HINT_CHARACTERS]


def is_name(name: str) -> bool:
    """Returns whether the name follows `NAME_RULE`."""
    try:
        return 0 < len(name.encode()) <= MAX_NAME_BYTES and "\0" not in name
    except UnicodeEncodeError:
        return False
