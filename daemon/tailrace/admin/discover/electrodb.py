"""ElectroDB's keys, as in `$shop#orderid_17` and `$order_1#status_open`, which spell out their constants."""

import re
from collections.abc import Mapping

from tailrace.admin.discover.items import SampledItem
from tailrace.admin.discover.patterns import VALUE, Pattern, Segment

_ENTITY = "__edb_e__"
_VERSION = "__edb_v__"
_START = re.compile(r"\$[A-Za-z][\w$.-]*")
_NAME = re.compile(r"(\$[A-Za-z][A-Za-z0-9-]*(_[A-Za-z]+)*)?\$?")  # of a service or a collection
_COLLECTION = re.compile(r"[A-Za-z]+")


def electrodb_patterns(keys: Mapping[SampledItem, str]) -> dict[SampledItem, Pattern]:
    """Returns the patterns of those of one attribute's keys that are ElectroDB's.

    A `$` alone proves nothing, as in `$AAPL#date_1`. ElectroDB must have marked an item with that start.
    """
    patterns = {item: pattern for item, key in keys.items() if (pattern := _pattern(item, key))}
    starts = {pattern.segments[0] for item, pattern in patterns.items() if _ENTITY in item.cells}
    return {item: pattern for item, pattern in patterns.items() if pattern.segments[0] in starts}


def _pattern(item: SampledItem, key: str) -> Pattern | None:
    start, *rest = key.split("#")
    if not _START.fullmatch(start):
        return None
    entity = f"{item.text(_ENTITY)}_{item.text(_VERSION) or 1}".lower()
    own = [text.lower().removeprefix("$") == entity for text in rest]
    segments = [Segment(start)]
    for place, text in enumerate(rest):
        is_collection = _COLLECTION.fullmatch(text) and any(own[place:]) and not segments[-1].has_value
        if own[place] or is_collection:
            segments.append(Segment(text))
        else:
            segments.append(_labelled_value(item, text))
    is_named = _ENTITY in item.cells and _NAME.fullmatch(start.lower().removesuffix(entity))
    if is_named or any(segment.constant for segment in segments[1:]):
        return Pattern(tuple(segments))
    return None


def is_electrodb(pattern: Pattern) -> bool:
    """Returns whether it is ElectroDB's, which puts values in lower case unless it is told not to."""
    return pattern.literals[0].startswith("$")


def _labelled_value(item: SampledItem, text: str) -> Segment:
    """A value follows a label and `_`. The label is usually the attribute's name, and may hold `_`."""
    lowered = text.lower()
    names = [name for name in item.cells if lowered.startswith(f"{name.lower()}_")]
    exact = [name for name in names if lowered == f"{name}_{item.cells[name].value}".lower()]
    if names:
        return Segment(text[: max(map(len, exact or names)) + 1], has_value=True)
    label, _, value = text.partition("_")
    stored = {str(cell.value).lower() for cell in item.cells.values() if cell.value is not None}
    if label.isalpha() and value and value.lower() in stored:
        return Segment(f"{label}_", has_value=True)
    return VALUE
