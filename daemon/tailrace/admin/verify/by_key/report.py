"""What a verify by key found: its verdict, how it read, and the rows with the source items behind each."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tailrace.admin.verify.by_key.examination import SelectionAudit
from tailrace.admin.verify.by_key.routes import Route
from tailrace.admin.verify.by_key.selection import Selection
from tailrace.admin.verify.verdict import Verdict
from tailrace.backfill.multimap import keys_of
from tailrace.dynamo.weights import value_weight
from tailrace.operators.cascade.derive import CHILDREN, Standing
from tailrace.operators.view_rows import named_key
from tailrace.plan.projections import CascadePlan, ViewPlan
from tailrace.plan.values import Key, Values
from tailrace.rows.stamps import visible

LISTED_ROWS = 1000
LISTED_SOURCES = 1000  # of each row
_PRINTED_COPIES = 3  # what is listed is held as values, as JSON, and as the text that is printed


class SourceKey(NamedTuple):
    """Where a source item stands."""

    table: str
    key: Values


@dataclass
class ListedRow:
    """One selected row, a sink's document, or a cascade's child."""

    key: Values
    difference: str  # its kind; empty if there is none
    found: Values | None
    sources: list[SourceKey] = field(default_factory=list)
    more_sources: int = 0
    expired: bool = False  # and so it was not compared


@dataclass
class KeyReport:
    """The result for one selection. It says nothing of the projection's other rows."""

    selection: Selection
    verdict: Verdict
    routes: Sequence[Route]
    rows: list[ListedRow] = field(default_factory=list)  # those that differ come first
    more_rows: int = 0
    invalid: list[SourceKey] = field(default_factory=list)  # the first of the verdict's invalid sources
    confirmed: bool = False  # a first look presumed too much to be sure, and these routes are the second's
    repaired: bool = False
    repair_error: str = ""

    @property
    def is_empty(self) -> bool:
        """Whether no row and no source item has these key fields."""
        return not (self.verdict.skipped or self.rows or self.more_rows or self.verdict.invalid_sources)


class RowListing:
    """Fills a report, for as long as there is room."""

    def __init__(self, audit: SelectionAudit, room: int) -> None:
        self._audit = audit
        self._projection = audit.staged.projection
        self._tables = {table.declared: table for table in self._projection.tables}
        self._room = room

    async def fill(self, report: KeyReport) -> None:
        async for key in self._differing_first():
            if len(report.rows) < LISTED_ROWS and (self._room > 0 or not report.rows):
                report.rows.append(await self._row(key))
            else:
                report.more_rows += 1
        async for table, *parts in keys_of(self._audit.staged.failures):
            if len(report.invalid) == LISTED_SOURCES or self._room <= 0:
                break
            report.invalid.append(self._source(str(table), tuple(parts)))

    async def _differing_first(self) -> AsyncIterator[Key]:
        audit = self._audit
        async for key in keys_of(audit.differing):
            yield key
        async for key in keys_of(audit.selected.sources, audit.seen):
            if key not in audit.differing:
                yield key

    async def _row(self, key: Key) -> ListedRow:
        row = ListedRow(self._named(key), next(iter(self._audit.differing.get(key)), ""), self._found(key))
        for output, rows in self._audit.staged.visible_outputs:
            row.expired |= bool(output.has_expired and await output.has_expired(rows.row(key)))
        self._room -= _PRINTED_COPIES * value_weight([row.key, row.found])
        async for table, source in self._audit.selected.sources.stream(key):
            if len(row.sources) < LISTED_SOURCES and self._room > 0:
                row.sources.append(self._source(table, source))
            else:
                row.more_sources += 1
        return row

    def _named(self, key: Key) -> Values:
        projection = self._projection
        if isinstance(projection, CascadePlan):
            return named_key(projection.child.table, key)
        return named_key(projection.table, key) if isinstance(projection, ViewPlan) else {"id": key[0]}

    def _source(self, declared: str, key: Key) -> SourceKey:
        table = self._tables[declared]
        source = SourceKey(table.name, named_key(table, key))
        self._room -= _PRINTED_COPIES * value_weight(list(source))
        return source

    def _found(self, key: Key) -> Values | None:
        """Returns what readers see of a row, as of the last look at it."""
        audit = self._audit
        if isinstance(self._projection, CascadePlan):
            child: Standing = audit.staged.rows[CHILDREN].expected.get(key)[-1]
            parent = named_key(self._projection.parent.table, child.parent)
            return {"parent": parent, "has_parent": child.has_parent}
        found: list[Any] = [one for _, rows in audit.staged.visible_outputs for one in rows.found.get(key)]
        if not found and key not in audit.differing:
            found = [one for seen in audit.seen.get(key) for one in seen]
        view = self._projection
        if not isinstance(view, ViewPlan):
            return next(iter(found), None)
        for one in found:
            if not one.is_shadow:
                values = visible(one.item)
                names = values.keys() - view.key.attributes
                if not view.storage.owns_items:  # the rest of the item is the application's
                    names &= set(view.written_attributes)
                return {name: values[name] for name in sorted(names)}
        return None
