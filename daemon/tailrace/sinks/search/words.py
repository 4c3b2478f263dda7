"""The query that looks for words in every field that holds text."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.sinks.search.mappings import ID, WORDS

_HOLDING_WORDS = ("text", "match_only_text", "search_as_you_type", "keyword")


def words_query(mapping: Mapping[str, Any], words: str, path: str = "") -> dict[str, Any] | None:
    """Returns a query that adds up each field's score, or None if no field holds text.

    It is no `multi_match`, which takes a `^` or a `*` in a field's name for an operator.
    """
    clauses = list(_clauses(mapping, words, path))
    return {"bool": {"should": clauses}} if clauses else None


def _clauses(mapping: Mapping[str, Any], words: str, path: str) -> Iterator[dict[str, Any]]:
    for name, field in mapping.get("properties", {}).items():
        if field.get("type") in _HOLDING_WORDS:
            if field.get("index", True) and path + name != ID and WORDS not in field.get("copy_to", ()):
                yield {"match": {path + name: words}}
        elif field.get("type") != "nested":
            yield from _clauses(field, words, f"{path}{name}.")
        elif inner := words_query(field, words, f"{path}{name}."):  # its objects are documents of their own
            yield {"nested": {"path": path + name, "query": inner, "score_mode": "max"}}
