"""The keys of what distinct counts keep in the state table. They are stored, so they never change."""

from tailrace.plan.values import Key, digest

_MEMBER_DIGITS = 12


def values_prefix(view: str) -> str:
    return f"VALUE#{view}#"


def member_values_prefix(view: str, attribute: str) -> str:
    return f"{values_prefix(view)}{digest(attribute)[:_MEMBER_DIGITS]}#"


def values_partition(view: str, attribute: str, row_digest: str) -> str:
    return member_values_prefix(view, attribute) + row_digest


def retaining_rows_prefix(view: str) -> str:
    return f"{values_prefix(view)}ROW#"


def retaining_row_key(view: str, row_digest: str) -> Key:
    return retaining_rows_prefix(view) + row_digest, "ROW"


def expiry_partition(view: str) -> str:
    return f"EXPIRY#{view}"


def expiry_sort_key(time: int, row: Key | None = None) -> str:
    """Without a row, returns a sort key that lies before those of all rows with this time."""
    return f"{time:012}#{digest(*row) if row else ''}"


def row_digest_in(expiry_sort_key: str) -> str:
    return expiry_sort_key.partition("#")[2]
