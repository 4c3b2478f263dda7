"""Lets the server sort documents by their source row's key, as far as it can.

It sorts text as DynamoDB does. It rounds a number, which keeps the order but may make two equal, and so the
attribute after one must not decide. It cannot sort binary, which it sees as base64.
"""

import re
from collections.abc import Mapping
from typing import Any

# Only for sorting: no search for words looks in a field that is not indexed.
_SORTED_AS = {"S": {"type": "keyword", "index": False}, "N": {"type": "double", "index": False}}
_PLAIN_NAME = re.compile(r"[\w#:@$-]+")  # above all, no dot, which would mean nesting


def key_mapping(attributes: Mapping[str, str]) -> dict[str, Any] | None:
    """Returns the mapping of a key in DynamoDB's JSON, or None if the server cannot sort by any of it."""
    if not all(map(_PLAIN_NAME.fullmatch, attributes)):
        return None
    properties = {}
    for name, tag in attributes.items():
        if tag in _SORTED_AS:
            properties[name] = {"properties": {tag: _SORTED_AS[tag]}}
        if tag != "S":
            break
    return {"dynamic": False, "properties": properties} if properties else None


def sortable_paths(mapping: Mapping[str, Any], attributes: Mapping[str, str]) -> list[str]:
    """Returns the paths within a key by which an index can sort, given its mapping of that key."""
    if mapping.get("properties") != (key_mapping(attributes) or {}).get("properties"):
        return []
    return [f"{name}.{tag}" for name, tag in attributes.items() if name in mapping.get("properties", {})]
