"""The write units of one change to an aggregate row. They pace a hot row, and `check` predicts from them."""

from tailrace.operators.costs import TRANSACTION_FACTOR, write_units
from tailrace.plan.projections import Storage, ViewPlan

_COUNTS_IN_A_HOT_WRITE = 10  # a guess. A longer wait brings more, but more of them are alike


def publishing_units(view: ViewPlan, folded_bytes: int, shown_bytes: int) -> int:
    """Write units for each change to a row with a shadow, beyond the shadow's own."""
    shown = write_units(shown_bytes)
    if view.storage is Storage.EMBEDDED:
        return shown * (1 + len(view.rows.indexes))
    if view.storage is Storage.SPARSE:
        shadow_check = TRANSACTION_FACTOR * write_units(folded_bytes)
        return shadow_check + shown * (TRANSACTION_FACTOR + len(view.indexes))
    return 0


def change_units(view: ViewPlan, folded_bytes: int, shown_bytes: int) -> int:
    """Write units for folding and publishing a row that exists, apart from its value counts and a guard."""
    copies = TRANSACTION_FACTOR if view.distincts else 1
    if not view.storage.has_shadows:
        copies += len(view.indexes)
    return copies * write_units(folded_bytes) + publishing_units(view, folded_bytes, shown_bytes)


def hot_write_units(view: ViewPlan, folded_bytes: int, shown_bytes: int) -> int:
    """Write units for one write of a hot row, which then waits as many ticks."""
    counts = TRANSACTION_FACTOR * _COUNTS_IN_A_HOT_WRITE if view.distincts else 0
    return change_units(view, folded_bytes, shown_bytes) + counts
