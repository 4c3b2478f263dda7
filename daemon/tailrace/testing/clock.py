"""The time of the harness's tables, which a test may set and move, and TTL by that time."""

import math
import time
from datetime import datetime, timedelta
from decimal import Decimal

from tailrace.errors import UsageError
from tailrace.plan.projections import Plan, ViewPlan
from tailrace.testing.memory import MemoryDynamo


class Clock:
    """Epoch seconds: the given time, or else the machine's, plus every `advance`."""

    def __init__(self, now: datetime | float | None) -> None:
        if isinstance(now, datetime):
            if now.utcoffset() is None:
                raise UsageError("now= needs a time zone, as in datetime(2030, 1, 1, tzinfo=UTC)")
            now = now.timestamp()
        if now is not None and not _is_seconds(now):
            raise UsageError("now= takes a datetime since 1970, or epoch seconds")
        self._start = now
        self._ahead = 0.0

    def __call__(self) -> float:
        return (time.time() if self._start is None else self._start) + self._ahead

    def advance(self, by: timedelta | float) -> None:
        seconds = by.total_seconds() if isinstance(by, timedelta) else by
        if not _is_seconds(seconds):
            raise UsageError("advance takes a timedelta or seconds, and only goes forward")
        self._ahead += seconds


def run_ttl(store: MemoryDynamo, plan: Plan) -> None:
    """Deletes what TTL would, if it were on for the attribute of each `tr.expires`."""
    now = store.clock()
    for view in plan.projections.values():
        if not (isinstance(view, ViewPlan) and view.expiry):
            continue
        for item in store.items(view.table.name):
            expires = item.get(view.expiry.attribute, {}).get("N")
            if expires and Decimal(expires) <= now:
                store.expire(view.table.name, {part.name: item[part.name] for part in view.table.key})


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf
