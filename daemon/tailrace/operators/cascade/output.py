"""The children as an output. One whose parent was seen to be removed should be gone. Any other stays."""

from collections.abc import Sequence

from tailrace.operators.cascade.derive import Standing
from tailrace.operators.cascade.family import Family
from tailrace.operators.comparison import Coverage, Difference, Row
from tailrace.operators.view_rows import named_key
from tailrace.plan.values import Key
from tailrace.state.fence import Fence


class ChildChecks:
    """Loads and compares them."""

    def __init__(self, family: Family) -> None:
        self._family = family

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        """Does for each child of the cut what its own record would have, which the new lanes skip."""
        family = self._family
        children: list[Standing] = [await row.only_contribution() for row in rows]
        bereft = [child for child in children if not child.has_parent]
        removed = await family.tombstones.among(child.parent for child in bereft)
        await family.purge.of_all([child.link for child in bereft if child.parent in removed], fence.guard)

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, None]]:
        return []  # the log shows whether a child has gone since the cut

    async def compare(self, row: Row) -> Difference | None:
        cascade = self._family.cascade
        child: Standing = await row.only_contribution()
        if child.has_parent:
            return None
        was_removed = bool(await self._family.tombstones.among([child.parent]))
        return Difference(
            "extra" if was_removed else "orphan",
            named_key(cascade.child.table, row.key),
            expected=None,
            found={"parent": named_key(cascade.parent.table, child.parent)},
        )

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=True)
