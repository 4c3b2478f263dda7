"""What a load spends on one item."""

from tailrace.dynamo.codec import item_size
from tailrace.operators.costs import TRANSACTION_FACTOR, WRITES_IN_A_TRANSACTION, write_units
from tailrace.plan.values import Item


def is_kept(expires: int | None, now: float) -> bool:
    return expires is None or expires > now


def loaded_units(item: Item, indexes: int = 0) -> float:
    """Returns the write units of putting the item in a full transaction, with its part of the guard."""
    guard = TRANSACTION_FACTOR / WRITES_IN_A_TRANSACTION
    return (TRANSACTION_FACTOR + indexes) * write_units(item_size(item)) + guard
