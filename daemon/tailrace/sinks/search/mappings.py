"""What an index is created with, and what a stored document holds beside the mapper's fields.

The server gives each name in a mapping a field of its own, and refuses documents once it has 1,000. So a map
whose keys are not declared is only stored, as is a value that fits no field. The sink adds copies of those to
the document; see `copies`. The map itself is no flat field, since one long text would then fail its document.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import msgspec

from tailrace.errors import BadRecord, UsageError
from tailrace.plan.entities import Kind
from tailrace.sinks import canonical_json
from tailrace.sinks.protocol import Destination, Document, Record
from tailrace.sinks.search.key_order import key_mapping
from tailrace.sinks.search.odd_keys import put_back

FORMAT = 2  # an index whose documents need no copies is of format 1
ID = "_trId"
KEY = "_trKey"
DELETED_AT = "_trDeletedAt"  # only in a tombstone; epoch milliseconds
WORDS = "_trWords"  # copies of the texts in maps, records and untyped values
FLAT = "_trFlat"  # copies of the values that no field holds
ASIDE = "_trAside"  # the keys of records that the server would refuse; see `odd_keys`
LIVE = {"bool": {"must_not": {"exists": {"field": DELETED_AT}}}}
# In characters. A term holds 32,766 bytes of both, and the server repeats a path for each value under it.
LONGEST_FLAT_VALUE = 7500
LONGEST_FLAT_PATH = 500

STORED_ONLY = {"type": "object", "enabled": False}
FLAT_MAPPINGS: dict[str, dict[str, Any]] = {
    "flat_object": {"type": "flat_object"},
    "flattened": {
        "type": "flattened",
        "ignore_above": LONGEST_FLAT_VALUE,
        "depth_limit": canonical_json.MAX_DEPTH + 1,
    },
}

CopyRule: TypeAlias = str | Mapping[str, "CopyRule"]
"""What is copied of a field: one of the three below, or a rule for each declared field of a record."""

COPY_NOTHING = "nothing"
COPY_WORDS = "words"
COPY_ALL = "all"

# The server keeps these names for its own metadata.
_METADATA = ("_id", "_index", "_source", "_version", "_seq_no", "_routing", "_field_names", "_ignored")
_OWN = {ID, KEY, DELETED_AT, WORDS, FLAT, ASIDE}
RESERVED = {*_OWN, *_METADATA, "_doc_count", "_nested_path", "_data_stream_timestamp"}
# A term holds 32,766 bytes, and a character takes four at most.
_KEYWORD = {"type": "keyword", "ignore_above": 8191}
SCALARS: dict[str, dict[str, Any]] = {
    "text": {"type": "text", "fields": {"keyword": _KEYWORD}},
    "integer": {"type": "long", "ignore_malformed": True, "fields": {"keyword": _KEYWORD}},
    "decimal": {"type": "double", "fields": {"keyword": _KEYWORD}},
    "boolean": {"type": "boolean"},
    "binary": {"type": "binary"},
}
# Left alone, the server would take a field's type from whichever value it happens to see first.
_UNDECLARED = [
    {f"tailrace_{seen}": {"match_mapping_type": seen, "mapping": SCALARS[kind]}}
    for seen, kind in [("string", "text"), ("long", "decimal"), ("double", "decimal")]
]
_DYNAMIC_KEYS = {"dynamic", "dynamic_templates", "date_detection", "dynamic_date_formats"}
_MAPPING_KEYS = {"properties", *_DYNAMIC_KEYS}
_MOST_FIELDS = 900  # of the server's 1,000, where a `keyword` beside a field counts too


def index_definition(destination: Destination, flat: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the mappings and settings of a projector's index. Raises `UsageError` for bad options.

    `flat` is the server's mapping of a flat field.
    """
    declared = _option(destination, "mappings")
    chosen = declared.get("properties", {})
    if declared.keys() - _MAPPING_KEYS or not isinstance(chosen, dict):
        raise UsageError(
            f"{destination.projection}: the mappings option takes only {', '.join(sorted(_MAPPING_KEYS))}. "
            'Fields go under properties, as in {"properties": {"day": {"type": "date"}}}.'
        )
    reserved = sorted({*destination.columns, *chosen} & RESERVED)
    if reserved:
        raise UsageError(f"{destination.projection}: the field name {reserved[0]} is reserved. Rename it.")
    replaced = {name.partition(".")[0] for name in chosen}  # "a.b" is the field b of the object a
    columns = _within_limit(
        {name: kind for name, kind in destination.columns.items() if name not in replaced}
    )
    properties = {name: _mapping(kind) for name, kind in columns.items()} | chosen
    rules = {name: _copy_rule(kind) for name, kind in columns.items()}
    rules |= {name: COPY_WORDS for name, mapping in chosen.items() if _is_flat(mapping)}
    rules = {name: rule for name, rule in rules.items() if rule != COPY_NOTHING}
    meta: dict[str, Any] = {"tailrace": 1, "projection": destination.projection}
    mappings = {
        "date_detection": False,
        **declared,
        "dynamic_templates": [*declared.get("dynamic_templates", []), *_UNDECLARED],
        "_meta": meta,
    }
    grows = not destination.columns and not declared.keys() & _DYNAMIC_KEYS
    if grows:  # the sink maps the fields of a plain dict itself, and knows when to stop
        mappings["dynamic"] = False
        properties = {name: {"type": "object"} for name in sorted(replaced)} | chosen
        properties = {name: _still_dynamic(mapping) for name, mapping in properties.items()}
        rules = dict.fromkeys(replaced, COPY_NOTHING) | rules
    if grows or rules:
        properties |= {WORDS: {"type": "text"}, FLAT: flat, ASIDE: STORED_ONLY}
        # As text, since the server would take a dot in a name for nesting.
        meta |= {"tailrace": FORMAT, "grows": grows, "copies": canonical_json.dumps(rules).decode()}
    key = key_mapping(destination.key_attributes) or STORED_ONLY
    mappings["properties"] = properties | {ID: {"type": "keyword"}, KEY: key, DELETED_AT: {"type": "date"}}
    # A purge takes the version after its tombstone's. Remembered, that would refuse the change it belongs to.
    settings = {"index.gc_deletes": "0s", **_option(destination, "settings")}
    return {"mappings": mappings, "settings": settings}


def left_unindexed(existing: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Returns the fields that an index only stores or has as another type, and a new one would search."""
    fields = list(_retyped(existing, wanted))
    stored = existing.get("properties", {})
    if WORDS in stored:
        return fields
    copied = canonical_json.loads(wanted["_meta"].get("copies", "{}"))
    for name, mapping in wanted["properties"].items():
        is_searched = mapping != STORED_ONLY or copied.get(name) == COPY_ALL
        if stored.get(name) == STORED_ONLY and is_searched and name not in _OWN:
            fields.append(name)
    return fields


def _retyped(existing: Mapping[str, Any], wanted: Mapping[str, Any], path: str = "") -> Iterator[str]:
    """Yields the scalar fields whose declared type has changed. Within a record, that starts no rebuild."""
    scalar_types = {mapping["type"] for mapping in SCALARS.values()}
    for name, was in existing.get("properties", {}).items():
        now = wanted.get("properties", {}).get(name)
        if not isinstance(now, dict):
            continue
        if was.get("type") in scalar_types and now.get("type") != was["type"]:
            yield path + name
        yield from _retyped(was, now, f"{path}{name}.")


def source_of(record: Record, now: float, fields_of: Callable[[Document], Document]) -> bytes:
    """Returns the `_source` to store for a record, which for a deletion is a tombstone."""
    if record.document is None:
        return canonical_json.dumps({ID: record.id, DELETED_AT: int(now * 1000)})
    reserved = sorted(record.document.keys() & RESERVED)
    if reserved:
        raise BadRecord(f"The field name {reserved[0]} is reserved. Rename it in the mapper.")
    own = {ID: record.id, KEY: canonical_json.typed_key(record.key)}
    return canonical_json.dumps({**fields_of(record.document), **own})


def document_in(source: Mapping[str, Any]) -> Document:
    """Returns the mapper's fields of a stored `_source`."""
    document = {name: value for name, value in source.items() if name not in _OWN}
    if not put_back(document, source.get(ASIDE, ())):
        document[ASIDE] = source[ASIDE]  # so that it equals no row's
    return document


def _innermost(kind: Kind) -> Kind:
    """Returns the kind of the values in any lists and sets. To the server, each field may have several."""
    while kind.name in ("list", "set") and kind.present_element:
        kind = kind.present_element
    return kind


def _is_record(kind: Kind) -> bool:
    """Returns whether it is a map with declared fields, all of whose names the server takes."""
    return bool(kind.fields) and all(name.strip() and "." not in name for name in kind.fields)


def _mapping(kind: Kind, in_record: bool = False) -> Mapping[str, Any]:
    kind = _innermost(kind)
    if _is_record(kind):
        properties = {name: _mapping(field, in_record=True) for name, field in kind.fields.items()}
        return {"dynamic": False, "properties": properties}
    if in_record and kind.name == "text":
        # A search takes a clause for each word in each field, and the server allows 1,024.
        return SCALARS["text"] | {"copy_to": [WORDS]}
    return SCALARS.get(kind.name, STORED_ONLY)


def _copy_rule(kind: Kind) -> CopyRule:
    kind = _innermost(kind)
    if _is_record(kind):
        return {name: _copy_rule(field) for name, field in kind.fields.items()}
    return COPY_NOTHING if kind.name in SCALARS else COPY_ALL


def _within_limit(columns: dict[str, Kind]) -> dict[str, Kind]:
    """Returns the columns, with the largest records as plain maps if there would be too many fields."""
    sizes = {name: _field_count(kind) for name, kind in columns.items()}
    excess = sum(sizes.values()) - _MOST_FIELDS
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess > 0 and _is_record(_innermost(columns[name])):
            columns = columns | {name: Kind("map")}
            excess -= sizes[name]
    return columns


def _field_count(kind: Kind) -> int:
    """Returns the most fields that the server counts for a kind."""
    kind = _innermost(kind)
    if _is_record(kind):
        return 1 + sum(map(_field_count, kind.fields.values()))
    return 2


def _is_flat(mapping: Any) -> bool:
    """Returns whether the options declare a flat field, which matches whole values and knows no words."""
    if not isinstance(mapping, dict) or mapping.get("index") is False:
        return False
    return str(mapping.get("type")) in FLAT_MAPPINGS


def _still_dynamic(mapping: Any) -> Any:
    """Keeps an object that the options declare from inheriting the index's refusal to map new fields."""
    if isinstance(mapping, dict) and mapping.get("type", "object") in ("object", "nested"):
        return {"dynamic": True} | mapping
    return mapping


def _option(destination: Destination, name: str) -> dict[str, Any]:
    """Returns a projector's option as plain JSON, or an empty dict if it is not given."""
    try:
        return msgspec.json.decode(msgspec.json.encode(destination.options.get(name, {})), type=dict)
    except (TypeError, msgspec.ValidationError):
        raise UsageError(f"{destination.projection}: the {name} option must be a dict of JSON.") from None
