"""How one index takes documents: under which alias, and with which copies."""

from collections.abc import Mapping
from typing import Any

from tailrace.sinks import canonical_json
from tailrace.sinks.naming import short_digest
from tailrace.sinks.protocol import Document
from tailrace.sinks.search.copies import copies_for
from tailrace.sinks.search.mappings import (
    COPY_ALL,
    COPY_NOTHING,
    COPY_WORDS,
    FLAT_MAPPINGS,
    STORED_ONLY,
    CopyRule,
)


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

    def copies(self, document: Document) -> Document:
        """Returns the fields to store beside the document's own."""
        if not (self.grows or self.rules):
            return {}
        return copies_for(document, self._rule_for)

    def _rule_for(self, name: str) -> CopyRule:
        if name in self.rules or not self.grows:
            return self.rules.get(name, COPY_NOTHING)
        mapping = self.properties.get(name, STORED_ONLY)
        if mapping == STORED_ONLY:
            return COPY_ALL
        return COPY_WORDS if mapping.get("type") in FLAT_MAPPINGS else COPY_NOTHING
