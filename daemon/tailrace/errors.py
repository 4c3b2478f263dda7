"""The exceptions that all layers share. Each class stands for one way of handling a failure."""

from collections.abc import Iterable
from typing import Any


class TailraceError(Exception):
    """The base of tailrace's errors. A message names the cause and the fix, and holds no item contents."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets it be copied, or sent to another process, whatever arguments a subclass takes."""
        return _restored, (type(self), self.args), self.__dict__


def _restored(kind: type[TailraceError], arguments: tuple[object, ...]) -> TailraceError:
    error = kind.__new__(kind)
    error.args = arguments
    return error


class Transient(TailraceError):
    """A failure to retry for as long as it takes: a throttle, a timeout, a sink that is down."""


class BadRecord(TailraceError):
    """A record that cannot be projected. It becomes a dead letter and the lane goes on."""


class SetupError(TailraceError):
    """A failure that lasts until someone acts. The projection pauses and says why."""


class Gap(SetupError):
    """A loss of records from the log. Only a rebuild can make the projection right."""


class Damaged(Gap):
    """An outside change to a derived row. The table gives the row back, so a rebuild starts by itself."""


class Superseded(TailraceError):
    """A takeover of this work by another worker or a newer generation. Stop, and change nothing."""


class UsageError(TailraceError):
    """A mistake in usage, settings or models."""


class ModelError(UsageError):
    """A list of everything that is wrong with the declared models."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(self.problems))
