"""Which names of a plain dict get a field of their own. The others share one flat field."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tailrace.plan.values import Value
from tailrace.sinks.protocol import Document
from tailrace.sinks.search.copies import elements
from tailrace.sinks.search.layout import Layout
from tailrace.sinks.search.mappings import RESERVED, SCALARS, STORED_ONLY

# Names that may be ids have an allowance of their own, so that they cannot crowd out the others.
MOST_WORDS = 200
MOST_OTHER_NAMES = 20
_WORDS = re.compile(r"(?:[^\W\d]|[ -])+")
_LONGEST_NAME = 100


def new_fields(layout: Layout, documents: Iterable[Document], refused: Collection[str]) -> dict[str, Any]:
    """Returns a mapping for each name that lacks one and for which there is room, the commonest first."""
    taken = {*layout.properties, *layout.rules, *refused} - RESERVED
    room = Counter({True: MOST_WORDS, False: MOST_OTHER_NAMES})
    room.subtract(map(_is_words, taken))
    values: dict[str, list[Value]] = defaultdict(list)
    for document in documents:
        for name, value in document.items():
            if name not in taken and _can_name_a_field(name) and room[_is_words(name)] > 0:
                values[name].append(value)
    fields = {}
    for name in sorted(values, key=lambda name: (-len(values[name]), name)):
        if room[_is_words(name)] > 0 and (mapping := _mapping(values[name])):
            room[_is_words(name)] -= 1
            fields[name] = mapping
    return fields


def _is_words(name: str) -> bool:
    return bool(_WORDS.fullmatch(name))


def _can_name_a_field(name: object) -> bool:
    """A dot would mean nesting to the server."""
    if not isinstance(name, str) or name in RESERVED:
        return False
    return bool(name.strip()) and name.isprintable() and "." not in name and len(name) <= _LONGEST_NAME


def _mapping(values: list[Value]) -> Mapping[str, Any] | None:
    """Returns the mapping that takes all these values, or None if they are all null or empty."""
    kinds = set(map(_kind, elements(values)))
    if not kinds:
        return None
    if "map" in kinds:
        return STORED_ONLY
    return SCALARS[kinds.pop() if len(kinds) == 1 else "text"]


def _kind(value: Value) -> str:
    if isinstance(value, Mapping):
        return "map"
    if isinstance(value, bool):
        return "boolean"
    return "text" if isinstance(value, str | bytes) else "decimal"
