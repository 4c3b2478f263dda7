"""A user's mapper or computed field, as the plan holds it."""

from collections.abc import Callable
from dataclasses import dataclass

from tailrace.plan.values import Value, Values


@dataclass(frozen=True)
class UserFunction:
    """A function of a row's values, with what tells an edit of it."""

    call: Callable[[Values], Value]
    fingerprint: str  # of its code, and of all that it reads from the row and from the user's modules
    reads: frozenset[str]  # the fields that it may read, also through computed fields and helpers
    derived: frozenset[str] = frozenset()  # the derived fields that it names

    def __call__(self, values: Values) -> Value:
        return self.call(values)
