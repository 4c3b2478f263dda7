"""The keys of what joins, lookups and cascades keep in the state table. They are stored, so never change."""

from tailrace.plan.values import Item, Key
from tailrace.state.keys import state_key

_TOMBSTONE_PARTITIONS = "0123456789abcdef"  # a digest's first digit. A sweep lists each


def entries_prefix(projection: str) -> str:
    return f"ENTRY#{projection}#"


def entries_partition(projection: str, value_digest: str, role: str) -> str:
    """Returns the partition that lists the items with one join value, in one role: a side, or `child`."""
    return f"{entries_prefix(projection)}{value_digest}#{role}"


def tombstones_prefix(cascade: str) -> str:
    return f"TOMBSTONE#{cascade}#"


def tombstone_partitions(cascade: str) -> list[str]:
    return [tombstones_prefix(cascade) + digit for digit in _TOMBSTONE_PARTITIONS]


def tombstone_key(cascade: str, parent_digest: str) -> Key:
    return tombstones_prefix(cascade) + parent_digest[0], parent_digest


def cursor_key(lane: Item, number: int) -> Item:
    """Returns the key of one of a lane item's cursors. Each has a partition, since all are busy at once."""
    _, _, projection = lane["PK"]["S"].partition("#")
    return state_key(f"CURSOR#{projection}#{lane['SK']['S']}#{number}", "CURSOR")
