"""Copies that make searchable the parts of a document which have no ordinary field.

Their texts go to one text field, for a search by words. Their values go to one flat field, under their own
paths, unless they are too long for it.
"""

from collections.abc import Callable, Iterator, Mapping, Set

from tailrace.errors import BadRecord
from tailrace.plan.values import Value
from tailrace.sinks.protocol import Document
from tailrace.sinks.search.mappings import (
    COPY_ALL,
    COPY_NOTHING,
    FLAT,
    LONGEST_FLAT_PATH,
    LONGEST_FLAT_VALUE,
    WORDS,
    CopyRule,
)


def copies_for(document: Document, rule_for: Callable[[str], CopyRule]) -> Document:
    """Returns the fields to store beside the document's own."""
    words: list[str] = []
    flat = _copy_fields(document, rule_for, words, room=LONGEST_FLAT_PATH)
    return {name: copy for name, copy in [(WORDS, sorted(set(words))), (FLAT, flat)] if copy}


def elements(value: Value) -> Iterator[Value]:
    """Yields what the server takes for a field's values: those in any lists and sets, but no null."""
    if isinstance(value, list | tuple | Set):
        for element in value:
            yield from elements(element)
    elif value is not None:
        yield value


def _copy_fields(
    fields: Document, rule_for: Callable[[str], CopyRule], words: list[str], room: int
) -> dict[str, Value]:
    """Adds a map's texts to `words`, and returns its flat copy. `room` is for the rest of a path."""
    flat: dict[str, Value] = {}
    for name, value in fields.items():
        if not isinstance(name, str):
            raise BadRecord("The keys of a map must be text.")
        rule = rule_for(name)
        if rule == COPY_NOTHING:
            continue
        left = room - len(name) - 1  # with the dot
        kept = [copy for one in elements(value) if (copy := _copy(one, rule, words, left)) is not None]
        if kept and "\0" not in name:  # which Elasticsearch refuses in a flat field
            flat[name] = kept if len(kept) > 1 else kept[0]
    return flat


def _copy(value: Value, rule: CopyRule, words: list[str], room: int) -> Value:
    """Adds a value's texts to `words`, and returns its flat copy, or None if it needs or can have none."""
    if isinstance(value, Mapping):
        if isinstance(rule, str):
            return _copy_fields(value, lambda _: rule, words, room) or None
        return _copy_fields(value, lambda name: rule.get(name, COPY_ALL), words, room) or None
    if isinstance(value, str):
        words.append(value)
        if len(value) > LONGEST_FLAT_VALUE:
            return None
    if rule != COPY_ALL or isinstance(value, bytes) or room < 0:
        return None
    return value
