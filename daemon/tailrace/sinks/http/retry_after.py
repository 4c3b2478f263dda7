"""A receiver's request to be left alone for a while. It holds for all of a sink's requests."""

import math
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

import anyio

from tailrace import backoff
from tailrace.errors import Transient
from tailrace.tasks import monotonic

_LONGEST_SECONDS = 3600  # a mistaken header must not outlast the stream's records


class RetryAfter:
    """The time before which nothing may be sent."""

    def __init__(self) -> None:
        self._until = -math.inf

    def note(self, header: str) -> None:
        """Takes a Retry-After header, in seconds or as a date. Any other is ignored."""
        self._until = max(self._until, monotonic() + min(_seconds_in(header), _LONGEST_SECONDS))

    async def wait(self) -> None:
        """Sits out a short wait. A long one raises `Transient`, so that status tells of it."""
        while (left := self._until - monotonic()) > 0:
            if left > backoff.LONGEST_DELAY:
                raise Transient(f"The webhook has asked for a wait, of which {math.ceil(left)} s are left.")
            await anyio.sleep(left)


def _seconds_in(header: str) -> float:
    try:
        seconds = float(header)
    except ValueError:
        return _seconds_until(header)
    return seconds if seconds > 0 else 0  # which NaN is not


def _seconds_until(date: str) -> float:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
