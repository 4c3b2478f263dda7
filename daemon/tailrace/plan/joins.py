"""The parts of a plan that relate two items: the sides of a join, and a child's reference to its parent."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tailrace.plan.dependencies import inputs_among
from tailrace.plan.entities import EntityPlan, FieldOf
from tailrace.plan.members import Column
from tailrace.plan.predicates import Condition

SideName = Literal["left", "right"]

PARENT_KEYS = "_trVia"
"""On a view's row: the key of each lookup's parent, by the lookup's name."""


def qualified(side: SideName, field: str) -> str:
    """Returns a field's name as a condition on both sides has it."""
    return f"{side}.{field}"


@dataclass(frozen=True, eq=False)
class JoinSide:
    """What one of a join's two sources gives to its rows."""

    name: SideName
    entity: EntityPlan
    on: tuple[str, ...]  # the fields that make its join value
    binding: dict[str, str]  # the view's key field -> the source's field. Each key field has one side
    columns: tuple[Column, ...]  # in order of attribute
    where: Condition | None = None  # the part of the view's predicate that tests this side alone
    compared: tuple[str, ...] = ()  # its fields in the rest of that predicate, in order of appearance

    @cached_property
    def reads(self) -> list[FieldOf]:
        names = {*self.on, *self.binding.values(), *self.compared, *(column.field for column in self.columns)}
        names.update(self.where.fields if self.where else ())
        return list(self.entity.fields_behind(sorted(names)))


@dataclass(frozen=True, eq=False)
class Join:
    """The content of a view that has a row for each pair of items with equal join values."""

    left: JoinSide
    right: JoinSide
    where: Condition | None = None  # of a pair. It names `qualified` fields

    @property
    def sides(self) -> tuple[JoinSide, JoinSide]:
        return self.left, self.right

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.left.columns + self.right.columns

    def other(self, side: JoinSide) -> JoinSide:
        return self.right if side is self.left else self.left

    def side_and_field(self, name: str) -> tuple[JoinSide, str]:
        """Returns what a `qualified` name stands for."""
        side, _, field = name.partition(".")
        return self.left if side == self.left.name else self.right, field


@dataclass(frozen=True, eq=False)
class Reference:
    """How a child names its parent: a foreign key."""

    child: EntityPlan
    via: tuple[str, ...]  # the child's field for each of the parent's key fields, in their order
    parent: EntityPlan


@dataclass(frozen=True, eq=False)
class Lookup:
    """The fields of one parent that are copied onto each of its children, or onto their rows in a view."""

    reference: Reference
    columns: tuple[Column, ...]  # in order of attribute. Their fields are the parent's

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return tuple(column.attribute for column in self.columns)

    @property
    def name(self) -> str:
        """What tells it from the view's other lookups. It is stored, so no name in the models will do."""
        return self.attributes[0]

    def reads(self, *columns: Column) -> list[FieldOf]:
        """Returns the foreign key's fields, and the parent's that are behind these columns."""
        reference = self.reference
        copied = reference.parent.fields_behind(column.field for column in columns)
        return [*reference.child.fields_behind(reference.via), *copied]

    def inputs(self, *columns: Column) -> set[FieldOf]:
        """Returns the views and the derived fields among those."""
        return inputs_among([self.reference.parent], self.reads(*columns))
