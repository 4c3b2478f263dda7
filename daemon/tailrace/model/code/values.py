"""Values that hold no code of the user's."""

import datetime
import decimal
import fractions
import ipaddress
import operator
import re
import struct
import threading
import uuid
import zoneinfo
from pathlib import Path, PurePath

from tailrace.plan.meaning import Description

_TOLD_BY_REPR = (
    *(type(None), type(...), type(NotImplemented), bool, float, complex, range, slice, bytearray),
    *(decimal.Decimal, fractions.Fraction, uuid.UUID, zoneinfo.ZoneInfo),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv6Address, ipaddress.IPv6Network),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller),
)
_STATELESS = (object, type(threading.Lock()), type(threading.RLock()))


def describe_simple(value: object, folder: Path | None) -> Description:
    """None for any other value. A path within `folder`, that of the models, is told from there."""
    kind = type(value)
    if kind in (str, bytes) or kind in _TOLD_BY_REPR:
        return [ascii(value)]
    if type(value) is int:
        return [hex(value)]
    if kind in _STATELESS:
        return ["no value"]
    if isinstance(value, re.Pattern):
        return ["regex", ascii(value.pattern), int(value.flags)]
    if isinstance(value, struct.Struct):
        return ["struct", value.format]
    if isinstance(value, decimal.Context):  # without the flags, which each calculation sets
        traps = sorted(trap.__name__ for trap, enabled in value.traps.items() if enabled)
        return ["context", value.prec, value.rounding, value.Emin, value.Emax, value.clamp, traps]
    if isinstance(value, PurePath):
        if folder and value.is_relative_to(folder):
            return ["beside the models", value.relative_to(folder).as_posix()]
        return ["path", value.as_posix()]
    return None


def library_name(value: object) -> Description:
    """By its package, since versions move things between a package's modules and its `_accelerator`."""
    module = getattr(value, "__module__", None) or ""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    return ["library", module.partition(".")[0].lstrip("_"), name]
