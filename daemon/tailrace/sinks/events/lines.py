"""The records that wait their turn in a write, and what a failed write leaves for its retry."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tailrace.sinks.protocol import Record
from tailrace.tasks import monotonic

_KEPT_SECONDS = 3600  # a write that is not retried for so long has gone to another worker

_Change: TypeAlias = tuple[str, int]
"""An idempotency key and a version. A redrive has the key of the change that failed, but not its version."""


def _change(record: Record) -> _Change:
    return record.idempotency_key, record.version


@dataclass(slots=True)
class Line:
    """Records that must arrive in order, each with its index in the batch."""

    name: Hashable
    records: list[tuple[int, Record]] = field(default_factory=list)
    outcomes: list[str | None] = field(default_factory=list)  # of the first records: why rejected, or None
    failures: int = 0  # since a record was last settled, earlier writes included
    tries: int = 0  # the same, in this write alone

    @property
    def is_done(self) -> bool:
        return len(self.outcomes) == len(self.records)

    @property
    def next(self) -> Record:
        return self.records[len(self.outcomes)][1]

    def settle(self, rejection: str | None) -> None:
        """Notes that the next record has been taken, or rejected for good."""
        self.outcomes.append(rejection)
        self.failures = self.tries = 0


def lines_of(records: Sequence[Record], ordered: bool) -> list[Line]:
    """Returns a line for each item, or for each event if the destination keeps no order."""
    lines: dict[Hashable, Line] = {}
    for index, record in enumerate(records):
        name = frozenset(record.key.items()) if ordered else record.idempotency_key
        if name not in lines:
            lines[name] = Line(name)
        lines[name].records.append((index, record))
    return list(lines.values())


def rejections(lines: Sequence[Line]) -> dict[int, str]:
    """Returns the reason for each rejected record of finished lines, by its index."""
    rejected = {}
    for line in lines:
        for (index, _), reason in zip(line.records, line.outcomes, strict=True):
            if reason is not None:
                rejected[index] = reason
    return dict(sorted(rejected.items()))


class _Kept(NamedTuple):
    """How far a line had come when its write failed."""

    outcomes: dict[_Change, str | None]
    failures: int
    at: float


class Unfinished:
    """What failed writes had settled, so that a retry sends only the rest.

    It goes by the changes and not by the batch, since after a pause they come back in other batches.
    A `scope` is whatever must be the same for a change not to be due again.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Hashable, Hashable], _Kept] = OrderedDict()  # oldest first

    def keep(self, scope: Hashable, lines: Sequence[Line]) -> None:
        now = monotonic()
        for line in lines:
            if line.outcomes or line.failures:
                later = self._kept.pop((scope, line.name), None)
                outcomes = later.outcomes if later else {}
                for (_, record), outcome in zip(line.records, line.outcomes, strict=False):
                    outcomes[_change(record)] = outcome
                self._kept[scope, line.name] = _Kept(outcomes, line.failures, now)

    def resume(self, scope: Hashable, lines: Sequence[Line]) -> None:
        """Moves each line past what it had settled.

        Once a line repeats an earlier change, it repeats the later ones too, so that the newest comes last.
        """
        self._forget_abandoned()
        for line in lines:
            kept = self._kept.get((scope, line.name))
            if kept is None:
                continue
            while not line.is_done and _change(line.next) in kept.outcomes:
                line.settle(kept.outcomes.pop(_change(line.next)))
            line.failures = kept.failures
            rest_is_in_a_later_batch = line.is_done and kept.outcomes
            if not rest_is_in_a_later_batch:
                del self._kept[scope, line.name]

    def _forget_abandoned(self) -> None:
        oldest_kept = monotonic() - _KEPT_SECONDS
        while self._kept and next(iter(self._kept.values())).at < oldest_kept:
            self._kept.popitem(last=False)
