"""The one memory budget of a worker, and how it is divided."""

from dataclasses import dataclass
from functools import lru_cache

MEGABYTE = 1 << 20

# Roughly what each takes with no data in hand.
_PROJECTION_BYTES = 32 << 10  # its plan, its stored state and its operators
_LANE_BYTES = 14 << 10  # its task and its positions
_LEAST_DATA_SHARE = 4  # data keeps one part in so many, however much those take


@dataclass(frozen=True)
class MemoryBudget:
    """The bytes that each kind of data may hold. Fixed parts, so that none can wait for another's memory."""

    pages: int  # being read from a log, or kept for lanes that had no room
    batches: int  # the effects that lanes have gathered, or are applying
    writes: int  # the rows and requests that lanes have in hand while they apply a batch
    caches: int  # rows kept to save a read
    builds: int  # what all of a process's backfills or verifications hold between scan, disk and load
    overhead: int  # what the projections and lanes themselves take

    @staticmethod
    @lru_cache(maxsize=16)
    def of(megabytes: int, projections: int = 0, lanes: int = 0) -> "MemoryBudget":
        """Divides what the projections and lanes themselves leave."""
        whole = megabytes * MEGABYTE
        overhead = projections * _PROJECTION_BYTES + lanes * _LANE_BYTES
        part = max(whole - overhead, whole // _LEAST_DATA_SHARE) // 18
        return MemoryBudget(
            pages=3 * part,
            batches=6 * part,
            writes=2 * part,
            caches=3 * part,
            builds=4 * part,
            overhead=overhead,
        )

    def batch_bytes(self, lanes: int) -> int:
        """Returns the room for one batch. Each lane has one batch filling and one being applied."""
        return self.batches // (2 * max(1, lanes))
