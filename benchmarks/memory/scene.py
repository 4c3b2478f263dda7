"""A table's models and items, and the rows that they should give."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tailrace.plan.values import Item

TABLE = "notes"
KILOBYTE = "x" * 1000
_GROUPS = 10
_MOST_ELEMENTS = 1000  # an item with more is a dead letter, as the manual says

_ENTITY = """
import tailrace as tr
from tailrace import Attr

notes = tr.Table("notes", pk="PK", sk="SK", delimiter="#")


class Note(tr.Entity, table=notes, pk="NOTE#{id}", sk="NOTE"):
    id: Attr[str]
    group: Attr[str]
    body: Attr[str]
    tags: Attr[list[str]]
    readings: Attr[list[int]]
"""
_VIEWS = {
    "copy": """
class View{number}(tr.View, pk="V{number}#{{id}}", sk="COPY"):
    id = tr.key(Note.id)
    body = tr.copy(Note.body)
""",
    "each": """
class View{number}(tr.View, pk="V{number}#{{tag}}", sk="COPY#{{id}}"):
    tag = tr.each(Note.tags)
    id = tr.key(Note.id)
    body = tr.copy(Note.body)
""",
    "readings": """
class View{number}(tr.View, pk="V{number}#{{tag}}", sk="COPY#{{id}}"):
    tag = tr.each(Note.tags)
    id = tr.key(Note.id)
    body = tr.copy(Note.body)
    readings = tr.copy(Note.readings)
""",
    "latest": """
class View{number}(tr.View, pk="V{number}#{{tag}}", sk="LATEST"):
    tag = tr.each(Note.tags)
    body = tr.latest(Note.body, by=Note.id)
""",
    "failing": """
@tr.consumer(Note)
async def view{number}(change):
    if int(change.new.id[1:]) % 3 == 0:
        error = ValueError(len(change.new.body))  # named, so that it and this frame hold each other
        raise error
""",
    "count": """
class View{number}(tr.View, pk="V{number}#{{group}}", sk="COUNT"):
    group = tr.key(Note.group)
    notes = tr.count(Note)
""",
}


@dataclass(frozen=True)
class Scene:
    """Notes, and any number of projections of one kind over them."""

    kind: Literal["copy", "each", "readings", "latest", "count", "failing"]
    views: int = 1
    items: int = 0
    kilobytes: int = 0  # of each note's body
    elements: int = 0  # of each note's list of tags
    numbers: int = 0  # in each note's list of readings
    malformed: int = 0  # further notes, whose group is no text
    shards: int = 1

    @property
    def models(self) -> str:
        """The text of its models file."""
        views = [_VIEWS[self.kind].format(number=number) for number in range(self.views)]
        return "\n".join([_ENTITY, *views])

    @property
    def letters(self) -> int:
        """How many dead letters its items should leave."""
        if self.elements > _MOST_ELEMENTS:
            return self.views * self.items
        if self.kind == "failing":
            return self.views * len(range(0, self.items, 3))
        return self.views * self.malformed

    def notes(self, edition: int, kilobyte: str) -> Iterator[Item]:
        """Yields the items, good and malformed in turn. Each edition has other bodies."""
        for serial in range(max(self.items, self.malformed)):
            if serial < self.items:
                yield self._note(_id(serial), {"S": _group(serial)}, self._body(serial, edition, kilobyte))
            if serial < self.malformed:
                yield self.malformed_note(serial)

    def malformed_note(self, serial: int) -> Item:
        return self._note(f"bad{serial}", {"N": "1"}, {"S": ""})

    def rows(self, edition: int, kilobyte: str) -> Iterator[tuple[Item, Item]]:
        """Yields the key of each derived row, and the attributes that it should have."""
        if self.elements > _MOST_ELEMENTS or self.kind == "failing":
            return
        for number in range(self.views):
            for partition, sort, attributes in self._rows_of_a_view(edition, kilobyte):
                yield _key(f"V{number}#{partition}", sort), attributes

    def _rows_of_a_view(self, edition: int, kilobyte: str) -> Iterator[tuple[str, str, Item]]:
        serials = range(self.items)
        if self.kind == "count":
            for first in serials[:_GROUPS]:
                yield _group(first), "COUNT", {"notes": {"N": str(len(serials[first::_GROUPS]))}}
        elif self.kind == "latest":
            for tag in self._tags:
                yield tag, "LATEST", {"body": self._body(serials[-1], edition, kilobyte)}
        elif self.kind == "copy":
            for serial in serials:
                yield _id(serial), "COPY", {"body": self._body(serial, edition, kilobyte)}
        else:
            for serial in serials:
                copied = {"body": self._body(serial, edition, kilobyte)}
                if self.kind == "readings":
                    copied["readings"] = self._readings
                for tag in self._tags:
                    yield tag, f"COPY#{_id(serial)}", copied

    @property
    def _tags(self) -> list[str]:
        return [f"t{number}" for number in range(self.elements)]

    @property
    def _readings(self) -> Item:
        return {"L": [{"N": str(number % 100)} for number in range(self.numbers)]}

    def _body(self, serial: int, edition: int, kilobyte: str) -> dict[str, str]:
        return {"S": f"{serial}.{edition}.{kilobyte * self.kilobytes}"}

    def _note(self, note_id: str, group: dict[str, str], body: dict[str, str]) -> Item:
        tags = {"L": [{"S": tag} for tag in self._tags]}
        fields = {
            "id": {"S": note_id},
            "group": group,
            "body": body,
            "tags": tags,
            "readings": self._readings,
        }
        return _key(f"NOTE#{note_id}", "NOTE") | fields


def _id(serial: int) -> str:
    return f"n{serial:07}"


def _group(serial: int) -> str:
    return f"g{serial % _GROUPS}"


def _key(partition: str, sort: str) -> Item:
    return {"PK": {"S": partition}, "SK": {"S": sort}}
