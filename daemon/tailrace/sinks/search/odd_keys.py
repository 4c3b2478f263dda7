"""Sets aside the keys of a record that the server would refuse, and puts them back.

The server reads each key of a mapped object as a path, even a key that it is not to index. So an undeclared
one such as `""`, `a..b`, or `city.x` beside the field `city`, would cost the record its whole document.
"""

import re
from collections.abc import Mapping
from typing import Any

from tailrace.plan.values import Value

_BLANK = re.compile(r"[\s\x00-\x1f]*")


def without_odd_keys(value: Value, declared: object, path: list[str | int], aside: list[Value]) -> Value:
    """Returns the value less its odd keys, which go to `aside`. A record's `declared` maps its fields."""
    if not isinstance(declared, Mapping):
        return value
    if isinstance(value, list | tuple):
        return [without_odd_keys(one, declared, [*path, place], aside) for place, one in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for name in sorted(value):
        if name not in declared and _is_odd(name, declared):
            aside.append({"path": [*path, name], "value": value[name]})
        else:
            kept[name] = without_odd_keys(value[name], declared.get(name), [*path, name], aside)
    return kept


def _is_odd(undeclared: str, declared: Mapping[str, object]) -> bool:
    steps = undeclared.split(".")
    return steps[0] in declared or any(map(_BLANK.fullmatch, steps))


def put_back(document: dict[str, Any], aside: Any) -> bool:
    """Returns False if an entry has no place, since someone else has edited the document."""
    try:
        for entry in aside:
            *steps, name = entry["path"]
            holder = document
            for step in steps:
                holder = holder[step]
            holder[name] = entry["value"]
    except (LookupError, TypeError, ValueError):
        return False
    return True
