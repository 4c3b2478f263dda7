"""How one index takes documents: under which alias, and with which copies."""

from collections.abc import Mapping
from typing import Any

from tailrace.errors import BadRecord
from tailrace.plan.values import Value
from tailrace.sinks import canonical_json
from tailrace.sinks.naming import short_digest
from tailrace.sinks.protocol import Document
from tailrace.sinks.search.copies import copies_for
from tailrace.sinks.search.mappings import ASIDE, COPY_ALL, COPY_NOTHING, STORED_ONLY, CopyRule
from tailrace.sinks.search.odd_keys import without_odd_keys


class Layout:
    """What an index's mappings say about writing to it."""

    def __init__(self, index: str, mappings: Mapping[str, Any]) -> None:
        meta = mappings["_meta"]
        self.index = index
        self.properties: Mapping[str, Any] = mappings["properties"]
        self.grows: bool = meta.get("grows", False)  # the sink adds a field for each new name
        self.rules: Mapping[str, CopyRule] = canonical_json.loads(meta.get("copies", "{}"))
        # Writes require this alias. It goes when its index does, so a late write cannot create the index
        # anew. It also names the rules, so a writer that assumes others finds no alias, and looks them up.
        self.write_alias = f"{index}-write"
        if "copies" in meta:
            self.write_alias += "-" + short_digest(meta["copies"])

    def fields_of(self, document: Document) -> Document:
        """Returns the document's fields as they are stored, with their copies. May raise `BadRecord`."""
        if not (self.grows or self.rules):
            return document
        aside: list[Value] = []
        try:
            fields = dict(copies_for(document, self._rule_for))
            for name, value in document.items():
                fields[name] = without_odd_keys(value, self.rules.get(name), [name], aside)
        except RecursionError:
            raise BadRecord(
                f"The document is nested more than {canonical_json.MAX_DEPTH} levels deep."
            ) from None
        return fields | {ASIDE: aside} if aside else fields

    def _rule_for(self, name: str) -> CopyRule:
        if name in self.rules or not self.grows:
            return self.rules.get(name, COPY_NOTHING)
        return COPY_ALL if self.properties.get(name, STORED_ONLY) == STORED_ONLY else COPY_NOTHING
