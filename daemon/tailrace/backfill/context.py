"""What the stages of one backfill or verify share."""

from dataclasses import dataclass, field

from tailrace.app import App
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.spill import Spill
from tailrace.state.followed_logs import FollowedLogs
from tailrace.state.leases import BuildProgress
from tailrace.state.table import StateTable


@dataclass(frozen=True)
class WorkContext:
    """What any work on items and staged rows needs, in whichever process it runs."""

    app: App
    table: StateTable  # all calls go through its connection, which keeps to the rate limits
    spill: Spill
    progress: BuildProgress
    exports: Exports | None = field(default=None, kw_only=True)  # they take the place of scans

    def following(self, logs: FollowedLogs) -> "ScanContext":
        return ScanContext(self.app, self.table, self.spill, self.progress, logs, exports=self.exports)


@dataclass(frozen=True)
class ScanContext(WorkContext):
    """One scan of some tables, for projections that read just those, and follow the same logs."""

    logs: FollowedLogs
