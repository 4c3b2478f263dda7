"""Counting the capacity that calls consume, and holding it to a rate."""

from dataclasses import dataclass

import anyio

from tailrace.tasks import monotonic

_BURST_SECONDS = 1  # how much of an idle spell's capacity is saved up


class RateLimit:
    """A limit on units per second. It waits after a call, since only the reply tells what that cost."""

    def __init__(self, units_per_second: float) -> None:
        self._rate = units_per_second
        self._paid_until = float("-inf")

    def forgo_burst(self) -> None:
        """Starts with nothing saved up, as if the rate had been used until now."""
        self._paid_until = monotonic()

    async def pay(self, units: float) -> None:
        now = monotonic()
        self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + units / self._rate
        if self._paid_until > now:
            await anyio.sleep_until(self._paid_until)


@dataclass
class Usage:
    """Running totals of what calls have consumed."""

    read_units: float = 0
    write_units: float = 0
    retries: int = 0


@dataclass(frozen=True)
class Limits:
    """The rate limits on reads and on writes, if any."""

    read: RateLimit | None = None
    write: RateLimit | None = None
