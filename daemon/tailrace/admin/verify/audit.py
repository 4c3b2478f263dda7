"""Comparing one projection with a cut. A first look finds suspects, and a second one decides."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tailrace.admin.verify.listing import Listing
from tailrace.admin.verify.verdict import Verdict
from tailrace.backfill.multimap import Entry, key_chunks, keys_of
from tailrace.backfill.spill import Spill
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.dynamo.images import Side, undecoded
from tailrace.operators.cascade.derive import Standing
from tailrace.operators.comparison import Difference, LaterChange, Row
from tailrace.operators.entries.store import ENTRIES
from tailrace.operators.protocols import PARTS, Contribution, Input, Output, Unreadable
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Key
from tailrace.user_code.patience import FunctionHung

_ROWS_AT_ONCE = 100
_IN_FLUX = "what is made of items that changed meanwhile"

# With these begin the names of its multimaps.
BUSY = "busy"
SUSPECTS = "suspects"
LATER = "later"
MOVED = "moved"

KeepOrphan: TypeAlias = Callable[[Standing], None]


class _Suspect(NamedTuple):
    """What the first look has noted of a row."""

    weight: int
    was_rejected: bool


class _OutputAudit:
    """The rows of one output that are in doubt, on disk."""

    def __init__(self, output: Output, staged: StagedProjection) -> None:
        assert output.comparer, f"{output.name} cannot be read back"
        self.output = output
        self.comparer = output.comparer
        self.rows = staged.rows[output.name]
        self.busy = staged.multimap(f"{BUSY} {output.name}")  # the rows that were changing during the scan
        # A `_Suspect` for each that was busy, or differed at the first look.
        self.suspects = staged.multimap(f"{SUSPECTS} {output.name}")
        self.later = staged.multimap(f"{LATER} {output.name}")  # the suspects' changes after the cut

    async def weighed_suspects(self) -> AsyncIterator[tuple[Key, int]]:
        async for key in keys_of(self.suspects):
            (suspect,) = self.suspects.get(key)
            yield key, suspect.weight

    def touched_by(
        self, record: LogRecord, old: Contribution, new: Contribution
    ) -> dict[Key, tuple[Any, Any]]:
        """Returns the rows that the record touches, each with what its old and its new image contribute."""
        before: Mapping[Key, Any] = old.rows.get(self.output.name, {})
        after: Mapping[Key, Any] = new.rows.get(self.output.name, {})
        keys = [*before, *after]
        if self.output.locator:
            keys += self.output.locator.disturbed_by(record)
        return {key: (before.get(key), after.get(key)) for key in keys}


class Audit:
    """The comparison of one projection's rows with a cut.

    Call `list_rows`, `first_look`, and if it has suspects `read_suspects_again`, before asking what differs.
    """

    def __init__(self, staged: StagedProjection, spill: Spill) -> None:
        self.staged = staged
        self._memory = spill.memory
        self.rows = 0  # how many were compared
        self.not_compared: Counter[str] = Counter()  # rows, by what was left out
        self.has_suspects = False
        self.failure: FunctionHung | Unreadable | None = None  # nothing more may be asked of it then
        self.caught_up = staged.state.running  # its lanes pass the cut, as far as is known
        self._moved = staged.multimap(MOVED)  # each `Input` that changed after the cut, if rows are combined
        staged.read_by_every_row.add(MOVED)
        self._audits = [_OutputAudit(output, staged) for output in staged.operators.outputs]
        for output in staged.operators.outputs:
            self.not_compared.update(dict.fromkeys(output.blind_spots, 0))

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Ends this audit if its code hangs or its sink cannot be read, so that the others go on."""
        try:
            yield
        except (FunctionHung, Unreadable) as error:
            self.failure = error

    async def note_busy(self, records: list[LogRecord]) -> None:
        """Notes the rows that changed during the scan. Such a row may have looked right by chance."""

        def entries() -> Iterator[Entry]:
            for record in records:
                for audit, key, _ in self._touched_by(record, *self._contributions(record)):
                    yield audit.busy.entry(key, None)

        await self.staged.store(entries())

    async def list_rows(self) -> None:
        """Finds the rows that are not in DynamoDB."""
        for audit in self._audits:
            if audit.output.lister:
                await audit.output.lister.list_rows(audit.rows.found.add)

    async def first_look(self) -> None:
        """Goes through every row, and keeps those that differ or were busy as suspects."""
        for audit in self._visible_first:
            if audit.output.locator and not audit.output.locator.tables:
                continue  # bookkeeping, before there is a state table
            async for key, weight in audit.rows.weighed_keys():
                row = audit.rows.row(key)
                coverage = await audit.comparer.coverage(row)
                self.not_compared.update(coverage.left_out)
                if coverage.counted:
                    self.rows += 1
                if suspect := await self._as_suspect(audit, row, weight):
                    audit.suspects.add([(key, suspect)])
                    self.has_suspects = True

    async def read_suspects_again(self) -> None:
        await self.staged.clear_found()
        for audit in self._audits:
            async for chunk in key_chunks(
                audit.weighed_suspects(), lambda: self._memory.chunk, _ROWS_AT_ONCE
            ):
                audit.rows.found.add(await audit.comparer.fetch(chunk.keys))

    async def note_later(self, shard: int, records: list[LogRecord]) -> None:
        """Notes how the suspects changed after the cut."""

        def entries() -> Iterator[Entry]:
            for record in records:
                old, new = self._contributions(record)
                if self.staged.operators.combiners:
                    yield from (self._moved.entry((name, *key), None) for name, key in _changed(old, new))
                for audit, key, (before, after) in self._touched_by(record, old, new):
                    change = LaterChange(shard, record.sequence, before, after)
                    yield audit.later.entry(key, change, only_in=audit.suspects)

        await self.staged.store(entries())

    async def count_differences(self, verdict: Verdict, listing: Listing, keep: KeepOrphan | None) -> None:
        async for output, row, difference in self.differences():
            if difference.kind == "absent":
                verdict.equal_but_for_absence += 1
                continue
            if difference.kind == "rejected":
                verdict.rejected += 1
            elif difference.kind == "orphan":
                verdict.orphans += 1
                if keep:
                    keep(await row.only_contribution())
            else:
                verdict.counts[difference.kind] += 1
            listing.add(verdict, difference)
            if output.loader is None:  # the client keeps it
                verdict.client_drift += 1

    async def differences(self) -> AsyncIterator[tuple[Output, Row, Difference]]:
        """Yields the suspects that match neither the cut nor any later state."""
        for audit in self._visible_first:
            async for key in keys_of(audit.suspects):
                row = self._with_later_changes(audit, key)
                difference = await audit.comparer.compare(row)
                if difference is None:
                    continue
                if not await self._inputs_have_moved(audit.output, row):
                    yield audit.output, row, difference
                elif not audit.output.internal:
                    self.not_compared[_IN_FLUX] += 1

    async def _inputs_have_moved(self, output: Output, row: Row) -> bool:
        """Such a row may show any mix of its items' later states, so its difference proves nothing."""
        inputs = await output.made_from(row) if output.made_from else ()
        return any((name, *key) in self._moved for name, key in inputs)

    def _with_later_changes(self, audit: _OutputAudit, key: Key) -> Row:
        return replace(
            audit.rows.row(key),
            changed_later=key in audit.later,
            later=partial(audit.later.stream, key),
            caught_up=self.caught_up,
            was_rejected=any(suspect.was_rejected for suspect in audit.suspects.get(key)),
        )

    async def _as_suspect(self, audit: _OutputAudit, row: Row, weight: int) -> _Suspect | None:
        if row.key in audit.busy:
            return _Suspect(weight, was_rejected=False)
        difference = await audit.comparer.compare(replace(row, caught_up=self.caught_up))
        return _Suspect(weight, difference.kind == "rejected") if difference else None

    @property
    def _visible_first(self) -> list[_OutputAudit]:
        """The outputs, with bookkeeping last: only the first differences are shown, and it says little."""
        return sorted(self._audits, key=lambda audit: audit.output.internal)

    def _contributions(self, record: LogRecord) -> tuple[Contribution, Contribution]:
        record = undecoded(record)
        contribution = self.staged.operators.contribution
        return contribution(record, Side.OLD), contribution(record, Side.NEW)

    def _touched_by(
        self, record: LogRecord, old: Contribution, new: Contribution
    ) -> Iterator[tuple[_OutputAudit, Key, tuple[Any, Any]]]:
        """Yields each row that the record touches, with what its old and its new image contribute."""
        record = undecoded(record)
        for audit in self._audits:
            for key, contributions in audit.touched_by(record, old, new).items():
                yield audit, key, contributions


def _changed(old: Contribution, new: Contribution) -> Iterator[Input]:
    """Yields the entries and the parts in which two images of an item differ."""
    for name in (ENTRIES, PARTS):
        before = old.rows.get(name, {})
        after = new.rows.get(name, {})
        yield from ((name, key) for key in {**before, **after} if before.get(key) != after.get(key))
