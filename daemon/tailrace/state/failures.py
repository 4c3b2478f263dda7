"""The records that failed in a batch, before they are stored as dead letters."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from tailrace.errors import SetupError
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import pack

REASON_LENGTH = 1000
_RESOLVED_ROW_BYTES = 200  # roughly, in memory, beside its key
_NOT_SEEN = -1  # lower than any version


LetterKind = Literal["row", "change", "late", "too_big", "blocked", "malformed"]
"""What a letter is about. A source row keeps only its latest. Where each change matters, each has its own."""


CHANGE_KINDS: tuple[LetterKind, ...] = ("change", "late")
"""The kinds that hold a change which is still to be delivered. A late one corrects a backfill's row."""


DERIVED_KINDS: tuple[LetterKind, ...] = ("too_big", "blocked")
"""The kinds whose key is a derived row's, and whose payload is no source image."""


SourceRow: TypeAlias = tuple[str, bytes]
"""A table's declared name, and a packed key."""


class LetterIdentity(NamedTuple):
    """What makes two failures the same letter, so that the later replaces the earlier."""

    kind: LetterKind
    row: SourceRow
    idempotency_key: str = ""


@dataclass(frozen=True)
class RecordFailure:
    """A dead letter that is not stored yet."""

    kind: LetterKind
    reason: str
    record: LogRecord
    version: int = 0
    idempotency_key: str = ""

    @property
    def row(self) -> SourceRow:
        """A malformed outbox row has no key, so its version stands in."""
        return self.record.table, pack(self.record.key or (self.version,))

    @property
    def identity(self) -> LetterIdentity:
        if self.kind in CHANGE_KINDS:
            return LetterIdentity(self.kind, self.row, self.idempotency_key)
        return LetterIdentity(self.kind, self.row)


def detached(record: LogRecord) -> LogRecord:
    """Returns a copy that does not keep its whole page in memory."""
    return msgspec.structs.replace(record, old=record.old.copy(), new=record.new.copy(), images={})


class BatchFailures:
    """One batch's failures and resolved rows, each row's latest, and how many records passed beside them.

    A source row is resolved once it is counted or gone, and an earlier letter of it then closes.
    """

    def __init__(self, may_pause: bool = True) -> None:
        self.may_pause = may_pause  # or else a flood files every letter
        # By `LetterIdentity`. It is looked up with plain tuples, which are quicker to make for every record.
        self.by_identity: dict[tuple[LetterKind, SourceRow, str], RecordFailure] = {}
        self.resolved_rows: dict[SourceRow, int] = {}  # the version that resolved each
        self.skips_versions = False  # a worker with shorter batches may file a letter that this one does not
        self.good_records = 0

    def add(
        self, kind: LetterKind, reason: str, record: LogRecord, version: int, idempotency_key: str = ""
    ) -> int:
        """Notes a failure, and returns roughly the bytes that this keeps in memory."""
        failure = RecordFailure(kind, reason, detached(record), version, idempotency_key)
        if kind == "row":
            if self._latest_version(failure.row) > version:
                self.skips_versions = True
                return 0
            self.resolved_rows.pop(failure.row, None)
        self.by_identity[failure.identity] = failure
        return REASON_LENGTH + len(record.old) + len(record.new)

    def add_resolved(self, record: LogRecord, version: int) -> int:
        """Notes that a source row is resolved, and returns roughly the bytes that this keeps in memory."""
        key = pack(record.key)
        row = (record.table, key)
        latest = self._latest_version(row)
        if latest > version:
            return 0
        if latest != _NOT_SEEN:
            self.skips_versions = True
        self.by_identity.pop(("row", row, ""), None)
        self.resolved_rows[row] = version
        return _RESOLVED_ROW_BYTES + len(key)

    def _latest_version(self, row: SourceRow) -> int:
        """Returns the version at which the row last failed or was resolved in this batch."""
        failure = self.by_identity.get(("row", row, ""))
        if failure:
            return failure.version
        return self.resolved_rows.get(row, _NOT_SEEN)


def flood_error(projection: str, rows: int) -> SetupError:
    """Returns the error that pauses a projection in which `rows` more rows fail than pass."""
    return SetupError(
        f"most records are failing: {rows:,} more rows than pass. `tailrace dlq list` or "
        f"`tailrace check --live` shows why. Fix the cause and run `tailrace rebuild {projection}`, or raise "
        "TAILRACE_FLOOD_ROWS to take them as dead letters"
    )
