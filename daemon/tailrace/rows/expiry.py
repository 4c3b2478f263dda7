"""When each of a view's rows expires, and whether it has by the service's clock."""

import math
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial

from tailrace.errors import BadRecord
from tailrace.function_thread import FunctionThread
from tailrace.plan.entities import DECIMAL, INTEGER
from tailrace.plan.members import Expiry
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Scalar, Value, Values, plain
from tailrace.rows.content import EXPIRES
from tailrace.rows.keys import fields_of_row
from tailrace.state.table import StateTable
from tailrace.user_code.failures import call_pure

CLOCK_ERROR = 1
"""The seconds by which a process's idea of the service's time may be slow."""

_EARLIEST = 10**8  # 1973. Anything less is a duration
_LATEST = 10**11  # the year 5138. Anything more is in milliseconds
_REMEMBERED_TIMES = 4000


class RowExpiry:
    """The times of one view's rows. None is never: the view has no expiry, or its function fails."""

    def __init__(self, view: ViewPlan, table: StateTable) -> None:
        self._view = view
        self._table = table
        self._thread = FunctionThread(view)
        self._times: dict[Key, int] = {}  # by the function's arguments, which many rows may share

    def compute(self, key: Key) -> int | None:
        """Returns a row's time, or raises `BadRecord`. It calls user code, so keep it off the loop."""
        expiry = self._view.expiry
        if expiry is None:
            return None
        arguments = self._arguments(expiry, key)
        time = self._times.get(arguments)
        if time is None:
            place = f"{self._view.rows.name}.{expiry.name}"
            returned = call_pure(place, expiry.function, dict(zip(expiry.fields, arguments, strict=True)))
            time = _epoch_seconds(place, returned)
            if len(self._times) >= _REMEMBERED_TIMES:
                self._times.clear()
            self._times[arguments] = time
        return time

    async def times(self, keys: Iterable[Key]) -> dict[Key, int | None]:
        """Returns each row's time. Only those that it has not met lately take a call in a thread."""
        times: dict[Key, int | None] = dict.fromkeys(keys)
        expiry = self._view.expiry
        if expiry is None:
            return times
        for key in times:
            with suppress(BadRecord):
                times[key] = self._times.get(self._arguments(expiry, key))
        if unknown := [key for key, time in times.items() if time is None]:
            times |= await self._thread.run(partial(self._computed, unknown))
        return times

    async def time(self, key: Key) -> int | None:
        return (await self.times([key]))[key]

    async def kept(self, keys: Iterable[Key]) -> list[Key]:
        """Returns those of the rows that may still be written."""
        return [key for key, time in (await self.times(keys)).items() if not self.has_passed(time)]

    def has_passed(self, time: int | None) -> bool:
        """Whether it may have, so that TTL may have deleted the row. Nothing writes to the row then."""
        return time is not None and self._table.now() + CLOCK_ERROR >= time

    def is_near(self, time: int | None) -> bool:
        """Whether another worker, whose clock is less slow, may have passed the row by."""
        return time is not None and self.has_passed(time - CLOCK_ERROR)

    def _computed(self, keys: list[Key]) -> dict[Key, int | None]:
        times = {}
        for key in keys:
            with suppress(BadRecord):  # each item that reaches the row is a dead letter
                times[key] = self.compute(key)
        return times

    def _arguments(self, expiry: Expiry, key: Key) -> Key:
        """Returns the fields as the key spells them, so that all the items of a row give it one time."""
        fields = fields_of_row(self._view, key)
        if fields is None:
            raise BadRecord(f"the key of this row does not give the fields of {expiry.name}")
        return tuple(self._as_declared(name, fields[name]) for name in expiry.fields)

    def _as_declared(self, name: str, value: Scalar) -> Scalar:
        kind = self._view.rows.fields[name].kind
        if kind == INTEGER:
            return int(value)
        if kind == DECIMAL and isinstance(value, int | Decimal):
            return Decimal(plain(value))
        return value


def with_time(fields: Values, time: int | None) -> Values:
    """Returns a row's key fields with its time, as `framed` takes them."""
    return fields if time is None else {**fields, EXPIRES: time}


def time_on(item: Item | None) -> int | None:
    """Returns the time of the row whose bookkeeping this item is."""
    return int(item[EXPIRES]["N"]) if item and EXPIRES in item else None


def _epoch_seconds(place: str, returned: Value) -> int:
    if isinstance(returned, bool) or not isinstance(returned, int | float | Decimal):
        raise BadRecord(f"{place} returned a {type(returned).__name__}; return epoch seconds, as a number")
    if not Decimal(returned).is_finite() or returned >= _LATEST:
        raise BadRecord(
            f"{place} returned a time after the year 5000; return epoch seconds, not milliseconds"
        )
    if returned < _EARLIEST:
        raise BadRecord(f"{place} returned a time before 1973; return epoch seconds, not a duration")
    return math.ceil(returned)
