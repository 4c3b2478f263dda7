"""A count of rows with a few of their keys, for messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Key, Scalar, plain

_MOST_EXAMPLES = 3
_LONGEST_PART = 80


@dataclass
class Examples:
    """How many rows there are of some kind, and the keys of the first few."""

    count: int = 0
    keys: list[str] = field(default_factory=list)

    def add(self, table: TablePlan | None, key: Key) -> None:
        """Counts a row. With a table, its key is shown with the attributes' names."""
        self.count += 1
        if len(self.keys) >= _MOST_EXAMPLES:
            return
        parts = [_spelled(part)[:_LONGEST_PART] for part in key]
        if table:
            parts = [f"{attribute.name}={part}" for attribute, part in zip(table.key, parts, strict=True)]
        self.keys.append(f"({', '.join(parts)})")

    @classmethod
    def together(cls, several: Iterable["Examples"]) -> "Examples":
        listed = list(several)
        keys = [key for one in listed for key in one.keys]
        return cls(sum(one.count for one in listed), keys[:_MOST_EXAMPLES])

    @property
    def rows(self) -> str:
        """The count in words, such as "1 row" or "1,200 rows"."""
        if self.count == 1:
            return "1 row"
        return f"{self.count:,} rows"

    def sentence(self, verb: str) -> str:
        """Returns, for example, "deleted 2 rows, such as (PK='a'), (PK='b')"."""
        if not self.keys:
            return f"{verb} {self.rows}"
        return f"{verb} {self.rows}, such as {', '.join(self.keys)}"


def _spelled(part: Scalar) -> str:
    if isinstance(part, str | bytes):
        return repr(part)
    return plain(part)
