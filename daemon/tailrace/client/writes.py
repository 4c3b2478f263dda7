"""The four writes, and what each does to the item that it finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from tailrace.client.errors import AlreadyExists, InvalidWrite, NotFound
from tailrace.client.existing_items import require_key_fields, require_key_matches_fields, wrong_tag_error
from tailrace.client.items import (
    Fields,
    apply_changes,
    encode_fields,
    key_of,
    pick_fields,
    stored_fields,
    with_keys_and_tag,
)
from tailrace.dynamo.edits import Assigned
from tailrace.dynamo.images import Image, image_of
from tailrace.errors import BadRecord, UsageError
from tailrace.model.entities import Entity
from tailrace.model.lookup import rows_of, values_of
from tailrace.plan.entities import BOOKKEEPING_PREFIX, EntityPlan, TablePlan
from tailrace.plan.projections import Plan
from tailrace.plan.values import Item, Key, Value, Values

E = TypeVar("E", bound=Entity)
Changes: TypeAlias = Mapping[str, Value] | Callable[[E], Mapping[str, Value]]


@dataclass(frozen=True)
class Create:
    """Adds a row that must not exist yet."""

    row: Entity


@dataclass(frozen=True)
class Put:
    """Adds or replaces a row. Its derived fields stay."""

    row: Entity


@dataclass(frozen=True)
class Update(Generic[E]):
    """Changes some fields of a row that exists. A function of the row runs again after each conflict."""

    model: type[E]
    key: Fields
    changes: Changes[E]


@dataclass(frozen=True)
class Delete:
    """Removes a row, if it is there."""

    model: type[Entity]
    key: Fields


Write: TypeAlias = Create | Put | Update[Any] | Delete


def locate(plan: Plan, write: Write) -> tuple[EntityPlan, Key]:
    """Returns the entity and the key of the row that a write is for."""
    if not isinstance(write, Create | Put | Update | Delete):
        raise UsageError("a transaction takes Create, Put, Update and Delete; wrap each row in one")
    if isinstance(write, Create | Put):
        entity = rows_of(plan, type(write.row))
    else:
        entity = rows_of(plan, write.model)
    if entity.view:
        raise UsageError(f"{entity.name} is a view, which tailrace writes; write its source instead")
    given = _given_key(write)
    key = key_of(entity, given, new=isinstance(write, Create | Put))
    origin = _read_from(entity, given)
    if origin is not None and origin.key != key:
        require_key_matches_fields(origin)
    return entity, key


def _given_key(write: Write) -> Fields:
    if isinstance(write, Create | Put):
        return write.row
    return write.key


def _read_from(entity: EntityPlan, given: Fields) -> Image | None:
    """Returns the item that a row of this entity was read from, or None if it was built anew."""
    if isinstance(given, Entity):
        values = values_of(given)
        if isinstance(values, Image) and values.entity.name == entity.name:
            return values
    return None


@dataclass
class ItemChange:
    """What a transaction's writes, in order, make of one item."""

    table: TablePlan
    key: Key
    old: Item | None
    new: Item | None
    name: str = ""  # of the entity, for errors
    touched: set[str] = field(default_factory=set)  # attributes to write even if they seem unchanged
    read_by_caller: bool = False  # a caller's function read the row, so all of it must be unchanged

    @property
    def versions(self) -> list[Item]:
        """The old item and the new, as far as they exist."""
        return [item for item in (self.old, self.new) if item]

    def apply(self, entity: EntityPlan, write: Write) -> None:
        """Moves `new` on by one write."""
        self.name = entity.name
        if isinstance(write, Create) and self.new:
            raise AlreadyExists(f"a row with this {entity.name}'s key exists; use put or update")
        existing = self._existing_row(entity, write)
        if isinstance(write, Delete):
            if existing is not None:
                self.new = None
            return
        if isinstance(write, Update):
            if existing is None:
                raise NotFound(f"there is no {entity.name} with that key; create it, or use put")
            changes = self._changes_of_update(entity, write, existing)
        else:
            if self.old and not self.new and image_of(entity, self.key, self.old) is not None:
                self.new = self.old  # deleted and made again in one transaction, which is a put
            changes = self._changes_of_put(entity, write.row)
        current = self.new or {}
        changes = with_keys_and_tag(self.table, entity, self.key, current, changes)
        self.new = apply_changes(current, changes)
        self.touched.update(changes)
        written = Image(entity, self.key, self.new)
        _require_nested_fields(written, changes)
        if entity.key.render(written) != self.key:
            raise _key_changed_error(entity)

    def _existing_row(self, entity: EntityPlan, write: Write) -> Image | None:
        """Returns the row that the write changes. Refuses if the write would harm any other item."""
        if not self.new:
            return None
        existing = image_of(entity, self.key, self.new)
        if existing is None:
            has_other_tag = entity.tag is not None and entity.tag[0] in self.new
            if isinstance(write, Put) or (isinstance(write, Delete) and not has_other_tag):
                raise wrong_tag_error(entity, self.new)
            return None
        require_key_matches_fields(existing)
        require_key_fields(existing, pick_fields(entity, entity.key.fields, _given_key(write)))
        return existing

    def _changes_of_put(self, entity: EntityPlan, row: Entity) -> Assigned:
        """Returns the changes that replace the item with the row.

        A row that was built anew clears undeclared attributes, and one that was read brings them back.
        """
        current = self.new or {}
        changes: Assigned = {}
        origin = _read_from(entity, row)
        maps: Item = {}  # what fields with a path go into
        if origin is None:
            changes |= dict.fromkeys(_undeclared(entity, current))
        else:
            maps = origin.item | current
            for name, wire in _undeclared(entity, origin.item).items():
                if name not in current:  # what the item holds is newer than what the row saw
                    changes[name] = wire
            if entity.tag and not current and entity.tag[0] in origin.item:
                tag_attribute = entity.tag[0]
                changes[tag_attribute] = origin.item[tag_attribute]
        return changes | encode_fields(entity, values_of(row), stored_fields(entity), maps)

    def _changes_of_update(self, entity: EntityPlan, write: Update[Any], existing: Image) -> Assigned:
        values: Values
        if callable(write.changes):
            self.read_by_caller = True
            values = write.changes(entity.instantiate(existing))
        else:
            values = write.changes
        if not isinstance(values, Mapping):
            raise InvalidWrite("an update takes a dict of fields, or a function that returns one")
        stored = stored_fields(entity)
        for name in values:
            if name in entity.key.fields and not entity.key.same_spelling(name, values[name], existing[name]):
                raise _key_changed_error(entity)
            if name not in stored and name not in entity.key.fields:
                raise InvalidWrite(f"{entity.name} has no stored field {name}; it has {', '.join(stored)}")
        return encode_fields(entity, values, [name for name in values if name in stored], existing.item)


def _require_nested_fields(written: Image, changes: Assigned) -> None:
    """A map that is written whole must still suit the fields that are declared inside it."""
    for name, stored in written.entity.fields.items():
        if stored.path and stored.attribute in changes:
            try:
                written[name]
            except BadRecord as error:
                raise InvalidWrite(f"after this write {error}") from None


def _undeclared(entity: EntityPlan, item: Item) -> Item:
    """Returns the attributes that are no field, derived or not, nor the tag, nor tailrace's bookkeeping."""
    return {
        name: wire
        for name, wire in item.items()
        if name not in entity.attributes and not name.startswith(BOOKKEEPING_PREFIX)
    }


def _key_changed_error(entity: EntityPlan) -> InvalidWrite:
    return InvalidWrite(
        f"the fields of this {entity.name} would no longer spell its key; to move a row, "
        "Delete it and Create the new one in one transaction"
    )
