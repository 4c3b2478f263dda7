"""What a cascade with `clear=True` does to its children's places in the table's real indexes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.tables import Description
from tailrace.dynamo.codec import decode
from tailrace.dynamo.images import Image
from tailrace.dynamo.tables import SecondaryIndex, secondary_indexes
from tailrace.operators.entries.links import link_of
from tailrace.plan.projections import CascadePlan, Projection
from tailrace.plan.values import Value, plain
from tailrace.rows.references import parent_in_cascade


class ClearedIndexes:
    """A cascade clears the index keys that the models make from the bound fields, and knows of no others."""

    def __init__(self, projections: Sequence[Projection], tables: Mapping[str, Description]) -> None:
        self._indexes = [
            _IndexOfChildren(cascade, index)
            for cascade in projections
            if isinstance(cascade, CascadePlan) and cascade.cleared and cascade.child.table.name in tables
            for index in secondary_indexes(tables[cascade.child.table.name]).values()
        ]

    def add(self, image: Image) -> None:
        for index in self._indexes:
            index.add(image)

    def report(self, findings: Findings) -> None:
        for index in self._indexes:
            index.report(findings)


class _IndexOfChildren:
    """One index, and which of its key attributes spell the parent in the sampled children."""

    def __init__(self, cascade: CascadePlan, index: SecondaryIndex) -> None:
        self._cascade = cascade
        self._index = index
        self._attributes = [attribute.name for attribute in index.key.attributes]
        self._listed = 0  # sampled children that are in the index
        self._naming: Counter[str] = Counter()  # of those, by the attribute that holds the bound values

    def add(self, image: Image) -> None:
        cascade = self._cascade
        child = cascade.child
        if (
            image.entity is not child
            or image.fault
            or not all(name in image.item for name in self._attributes)
        ):
            return
        if link_of(image, partial(parent_in_cascade, cascade)).parent is None:
            return
        self._listed += 1
        fields = [child.fields[name] for name in cascade.reference.via]
        bound = [
            _text(image[field.name]) for field in fields if (field.attribute, *field.path) in cascade.cleared
        ]
        for name in self._attributes:
            held = _text(decode(image.item[name]))
            if name not in child.key.attributes and all(value in held for value in bound):
                self._naming[name] += 1

    def report(self, findings: Findings) -> None:
        cascade = self._cascade
        child = cascade.child.name
        place = f"index {self._index.name} of table {cascade.child.table.name}"
        cleared = [name for name in self._attributes if (name,) in cascade.cleared]
        naming = [name for name, count in self._naming.items() if count == self._listed]
        if cleared:
            findings.add_note(
                f"{cascade.name} clears {', '.join(cleared)}, which takes each {child} out of {place}"
            )
        elif naming:
            findings.add_warning(
                f"{', '.join(naming)} names the {cascade.parent.name} in each sampled {child}, but "
                f"{cascade.name} does not clear it, so {place} would go on listing each {child} under "
                "one that is gone; declare the index in `tr.Table`, and its keys in the "
                f"`indexes=` of {child}"
            )


def _text(value: Value) -> str:
    """A key may hold a field in another case."""
    if isinstance(value, bytes):
        return value.hex()
    return (value if isinstance(value, str) else plain(value)).casefold()
