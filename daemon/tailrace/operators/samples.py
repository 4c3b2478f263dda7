"""Made-up source values of typical size, from which the operators lay out rows to predict their cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from tailrace import backoff
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import ITEM_BYTES
from tailrace.plan.entities import EntityPlan, Kind
from tailrace.plan.members import Column, Feed
from tailrace.plan.values import Value
from tailrace.rows.content import projected
from tailrace.state.table import StateTable

TEXT_BYTES = 20
ELEMENTS = 3  # in each list, set or map
SAMPLE_NUMBER = 1234


def unconnected_state_table() -> StateTable:
    """Enough of a state table to lay out rows with. Nothing can be read from it."""
    return StateTable(cast(Dynamo, None), "", backoff.token())


@dataclass(frozen=True)
class SampleValues:
    """A value for any field, with every preview full."""

    text_bytes: Mapping[str, int] = field(default_factory=dict)  # by field, where it is not `TEXT_BYTES`

    def image(self, entity: EntityPlan) -> dict[str, Value]:
        return {name: self._value(name, field.kind) for name, field in entity.fields.items()}

    def key_fields(self, feed: Feed) -> dict[str, Value]:
        fields = {}
        for ours, theirs in feed.binding.items():
            kind = feed.rows.fields[theirs].kind
            if ours == feed.each:
                fields[ours] = self._value(theirs, kind.present_element)
            else:
                fields[ours] = self._value(theirs, kind)
        return fields

    def columns(self, rows: EntityPlan, columns: tuple[Column, ...]) -> dict[str, Value]:
        whole = [column for column in columns if column.preview is None]
        previews = {}
        room = ITEM_BYTES  # all of them come from one source item
        for column in columns:
            if column.preview is not None:
                length = min(column.preview, room)
                previews[column.attribute] = "x" * length
                room -= length
        return projected(whole, self.image(rows)) | previews

    def _value(self, name: str, kind: Kind | None) -> Value:
        length = self.text_bytes.get(name, TEXT_BYTES)
        match kind:
            case Kind("integer" | "decimal"):
                return SAMPLE_NUMBER
            case Kind("boolean"):
                return True
            case Kind("binary"):
                return bytes(length)
            case Kind("list" | "set" | "map", element):
                return [self._value(name, element)] * ELEMENTS
        return "x" * length
