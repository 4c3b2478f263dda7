"""What the stages of one backfill or verify share."""

from dataclasses import dataclass

from tailrace.app import App
from tailrace.backfill.spill import Spill
from tailrace.state.followed_logs import FollowedLogs
from tailrace.state.leases import BuildProgress
from tailrace.state.table import StateTable


@dataclass(frozen=True)
class ScanContext:
    """One scan of some tables, for projections that read just those, and follow the same logs."""

    app: App
    table: StateTable  # all calls go through its connection, which keeps to the rate limits
    logs: FollowedLogs
    spill: Spill
    progress: BuildProgress
