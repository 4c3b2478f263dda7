"""What a user's code raised, as a failure of one record and in words that are safe to store."""

import dis
import signal
import threading
from collections.abc import Callable
from types import TracebackType
from typing import TypeVar

from tailrace.errors import BadRecord
from tailrace.text import printable
from tailrace.user_code.patience import note_call

A = TypeVar("A")
T = TypeVar("T")

_LONGEST_TEXT = 1000
_RAISE = dis.opmap["RAISE_VARARGS"]


class FunctionFailed(BadRecord):
    """A record on which a user's function raised. The message may quote the item, and `summary` does not."""

    def __init__(self, message: str, summary: str = "") -> None:
        super().__init__(message)
        self.summary = summary


def call_pure(subject: str, function: Callable[[A], T], argument: A) -> T:
    """Calls a user's plain function. Whatever it raises, even `SystemExit`, becomes a `BadRecord`."""
    note_call()
    try:
        return function(argument)
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        raise as_bad_record(subject, error) from None


def as_bad_record(subject: str, error: BaseException) -> BadRecord:
    """Returns the fault for a dead letter. `subject` names the function, as in "the mapper"."""
    summary = f"{subject} raised {type_name(error)}"
    if not isinstance(error, BadRecord):
        return FunctionFailed(f"{subject} raised {text_of(error, repr)}", summary)
    if _is_from_tailrace(error):
        return error  # about a field that the function read
    return FunctionFailed(text_of(error) or f"{subject} refused it", summary)


def without_item_contents(fault: BadRecord) -> str:
    """Returns a fault's reason for places other than its dead letter."""
    if isinstance(fault, FunctionFailed):
        return fault.summary
    return str(fault)


def type_name(error: BaseException) -> str:
    return printable(type(error).__name__[:_LONGEST_TEXT])


def text_of(error: BaseException, form: Callable[[object], str] = str) -> str:
    """Returns an exception's `str` or `repr`, short and printable. Those are the user's code too."""
    try:
        return printable(form(error)[:_LONGEST_TEXT])
    except BaseException:
        return type_name(error)


def is_ctrl_c(error: BaseException) -> bool:
    """Whether a person interrupted the program, as against code that says `raise KeyboardInterrupt`."""
    if not isinstance(error, KeyboardInterrupt) or threading.current_thread() is not threading.main_thread():
        return False
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return False
    origin = _origin(error)
    return origin is not None and origin.tb_frame.f_code.co_code[origin.tb_lasti] != _RAISE


def _is_from_tailrace(error: BaseException) -> bool:
    origin = _origin(error)
    return origin is not None and str(origin.tb_frame.f_globals.get("__name__")).startswith("tailrace.")


def _origin(error: BaseException) -> TracebackType | None:
    """Returns the place at which the exception was first raised."""
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    return place
