"""For each view that the client keeps: the definition that its rows were built for."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from tailrace import backoff
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.errors import ConditionFailed
from tailrace.plan.definitions import StoredDefinition
from tailrace.plan.entities import EntityPlan, KeyAttribute, TablePlan
from tailrace.plan.keys import Case, KeyShape, KeyType, Slot, Template
from tailrace.plan.values import Item, Key
from tailrace.state.keys import (
    DROPPED_MUTATIONS,
    MUTATION_RECORDS,
    dropped_mutation_key,
    mutation_record_key,
)
from tailrace.state.stored_tables import in_same_table
from tailrace.state.table import ABSENT, PRESENT, StateTable, from_item, to_item

NOTICE_SECONDS = 1
"""How long a client goes by what it has read of the state table."""

ALL_NOTICED_SECONDS = 2
"""After this long, what clients prepared from an earlier reading has been written too."""

# The phases. Text, so that a client can read the record of a newer release, and refuse.
CHECKING = "checking"  # the rows were there before the record, and may well be right
BUILDING = "building"
BUILT = "built"


class StoredSlot(msgspec.Struct, frozen=True):
    """A field in a key's template, known by the attribute that stores it."""

    attribute: str
    width: int = 0
    case: Case = ""


class StoredKey(msgspec.Struct, frozen=True):
    """A key's templates, for models that no longer have them, and the tag that goes with it."""

    templates: tuple[tuple[str, KeyType, tuple[str | StoredSlot, ...]], ...] = ()
    tag: str = ""  # the type attribute
    tag_values: tuple[str, ...] = ()
    table: str = ""  # of a source, as declared; a footprint names its own

    @classmethod
    def of(cls, entity: EntityPlan) -> Self:
        def stored(part: str | Slot) -> str | StoredSlot:
            if isinstance(part, str):
                return part
            return StoredSlot(entity.fields[part.field].attribute or part.field, part.width, part.case)

        templates = tuple(
            (template.attribute, template.type, tuple(map(stored, template.parts)))
            for template in entity.key.templates
        )
        tag = entity.tag[0] if entity.tag else ""
        return cls(templates, tag, entity.tag_values)

    def shape(self) -> KeyShape:
        """Returns the key's shape, whose slots name attributes and not fields."""

        def loaded(part: str | StoredSlot) -> str | Slot:
            if isinstance(part, str):
                return part
            return Slot(part.attribute, part.width, case=part.case)

        templates = [
            Template(attribute, key_type, tuple(map(loaded, parts)))
            for attribute, key_type, parts in self.templates
        ]
        return KeyShape(tuple(templates))

    def layout(self, table: str) -> TablePlan:
        """Returns the schema of a table that has such keys."""
        return TablePlan(table, tuple(KeyAttribute(name, key_type) for name, key_type, _ in self.templates))

    def matches(self, key: Key, item: Item) -> bool:
        """Whether an item has such a key, and the tag if there is one."""
        tagged = not self.tag or item.get(self.tag, {}).get("S") in self.tag_values
        return tagged and self.shape().fits(key)


class MutationFootprint(msgspec.Struct, frozen=True):
    """Where one definition put its rows, and what it wrote on them."""

    table: str = ""  # `InTable` explains these two
    home: str = ""
    key: StoredKey = StoredKey()
    is_embedded: bool = msgspec.field(default=False, name="hosted")
    attributes: tuple[str, ...] = ()  # all that a row may hold
    members: tuple[str, ...] = ()  # those that the client works out from the table
    retained: tuple[str, ...] = ()  # those that outlive their sources
    keeps_history: bool = False  # its rows outlive their sources
    is_copy: bool = msgspec.field(default=False, name="owned")  # each row is written whole, from one item

    def same_place(self, other: "MutationFootprint") -> bool:
        """Whether two definitions of one view have the same table and key."""
        return in_same_table(self, other) and self.key == other.key


class MutationRecord(msgspec.Struct, frozen=True):
    """What one view's rows were built for, and how far that build has come."""

    name: str
    phase: str
    schema_version: int = 0
    definition: dict[str, str] = {}
    definition_data: dict[str, Any] = {}
    sources: tuple[StoredKey, ...] = ()  # the items that a client may write only if it keeps this view
    footprint: MutationFootprint = MutationFootprint()
    real_tables: dict[str, str] = {}  # by declared name, those that it reads and writes
    # These two are kept until it is built, so that another build can go on from one that failed.
    former: tuple[MutationFootprint, ...] = ()  # of earlier definitions, whose rows and attributes are to go
    afresh: tuple[str, ...] = ()  # members that outlive their sources, and start from the table
    unused: bool = False  # it was built over no items, and no client has looked since
    loss: str = ""  # why what outlives its sources is incomplete
    turn: str = ""  # a random token that changes with every write of a build

    @property
    def built_from(self) -> StoredDefinition:
        return StoredDefinition(self.definition, self.definition_data, self.schema_version)


class _Dropped(msgspec.Struct):
    """The item that a dropped view leaves while its rows stay."""

    footprints: tuple[MutationFootprint, ...]


async def read_records(table: StateTable) -> dict[str, MutationRecord]:
    records = [from_item(item, MutationRecord) async for item in table.query(MUTATION_RECORDS)]
    return {record.name: record for record in records}


async def read_record(table: StateTable, name: str) -> MutationRecord | None:
    return await table.get(mutation_record_key(name), MutationRecord)


async def store_record(table: StateTable, record: MutationRecord, replacing: MutationRecord | None) -> bool:
    """Stores a record. Returns False if another build has written since `replacing` was read."""
    item = to_item(mutation_record_key(record.name), msgspec.structs.replace(record, turn=backoff.token()))
    unchanged = _at_turn(replacing.turn) if replacing else ABSENT
    try:
        await table.dynamo.write(actions.put(table.name, item, unchanged))
    except ConditionFailed as failed:
        stored = failed.items[0] or {}
        return bool(stored.get("turn") == item["turn"])  # our own write, with its reply lost
    return True


def _at_turn(turn: str) -> Expression:
    return Expression("#turn = :turn", turn=turn)


def advance_turn(table: StateTable, name: str, turn: str, following: str) -> Action:
    """Returns the guard of a correction. It fails a repeat, and one that was worked out before a rival's."""
    change = Expression("SET #turn = :following", following=following)
    return actions.update(table.name, mutation_record_key(name), change, _at_turn(turn))


async def mark_used(table: StateTable, record: MutationRecord) -> None:
    """Notes that a client has looked since the build."""
    change = Expression("SET #unused = :no", no=False)
    await table.try_update(mutation_record_key(record.name), change, _at_turn(record.turn))


async def mark_unchecked(table: StateTable, record: MutationRecord) -> None:
    """Sends an unused view back to be checked.

    Rows have come since a build that found none, as by a restore, so they have no anchors.
    """
    change = Expression("SET #phase = :checking", checking=CHECKING)
    unused = Expression("#turn = :turn AND #unused = :yes", turn=record.turn, yes=True)
    await table.try_update(mutation_record_key(record.name), change, unused)


async def note_loss(table: StateTable, name: str, loss: str) -> None:
    await table.try_update(mutation_record_key(name), Expression("SET #loss = :loss", loss=loss), PRESENT)


async def read_dropped(table: StateTable, name: str) -> tuple[MutationFootprint, ...]:
    """Returns the footprints of the rows that a dropped view has left."""
    dropped = await table.get(dropped_mutation_key(name), _Dropped)
    return dropped.footprints if dropped else ()


async def read_all_dropped(table: StateTable) -> list[MutationFootprint]:
    footprints: list[MutationFootprint] = []
    async for item in table.query(DROPPED_MUTATIONS):
        footprints += from_item(item, _Dropped).footprints
    return footprints


async def store_dropped(table: StateTable, name: str, footprints: Sequence[MutationFootprint]) -> None:
    key = dropped_mutation_key(name)
    if footprints:
        await table.dynamo.write(actions.put(table.name, to_item(key, _Dropped(tuple(footprints)))))
    else:
        await table.remove([key])


async def forget_records(table: StateTable, names: Iterable[str]) -> None:
    await table.remove([mutation_record_key(name) for name in names])
