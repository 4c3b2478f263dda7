"""Measures: what one source item adds to a sum."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from tailrace.plan.values import Value


@dataclass(frozen=True)
class Measure:
    """A pure function from a field's value, never None, to an amount: an int or a Decimal.

    Its arithmetic is not rounded. An item is a dead letter if it raises, or gives what DynamoDB cannot hold.
    Stored definitions know a measure by its name alone, so another function needs another name.
    """

    name: str
    amount: Callable[[Value], int | Decimal]

    def __post_init__(self) -> None:
        # A definition's text starts with this word, or with the direction of a top.
        if not self.name.isidentifier() or self.name in ("top", "bottom"):
            raise ValueError(f"a measure's name is one word, other than top and bottom, not {self.name!r}")


COUNT = Measure("count", lambda value: 1)
TOTAL = Measure("sum", lambda number: number)
AVERAGE = Measure("average", lambda number: number)  # readers see the sum divided by its count
DISTINCT = Measure("distinct", lambda value: 1)  # once for each value, however many items have it
