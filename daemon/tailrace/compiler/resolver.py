"""Resolves what a declaration refers to: models, tables, fields and predicates."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from tailrace.compiler.options import SOURCES, one_of, plain_name, whole_number
from tailrace.compiler.predicates import PredicateLowering
from tailrace.compiler.problems import AlreadyReported, DeclarationError, Problems, show
from tailrace.compiler.table_names import Tables
from tailrace.model.fields import Field
from tailrace.model.joins import LookupMember
from tailrace.model.members import Member
from tailrace.plan.changes import SourceName
from tailrace.plan.dependencies import WHOLE
from tailrace.plan.entities import EntityPlan, FieldOf, FieldPlan
from tailrace.plan.predicates import Condition
from tailrace.plan.projections import ViewPlan


class Identity(NamedTuple):
    """The options that every projection has."""

    name: str
    schema_version: int
    source: SourceName


class Resolver(ABC):
    """What one run of the compiler knows so far. A model is lowered when it is first asked for.

    A method raises `DeclarationError` when what it is asked for is faulty.
    """

    def __init__(self, default_source: SourceName, tables: Tables) -> None:
        self.problems = Problems()
        self.default_source = default_source
        self.tables = tables

    @abstractmethod
    def rows(self, model: object) -> EntityPlan:
        """Returns the plan of an entity, a view's rows or an element. An alias has a copy of its own."""

    @abstractmethod
    def original(self, rows: EntityPlan) -> EntityPlan:
        """Returns what an alias's copy is of, and any other plan itself. Only these reach the final plan."""

    @abstractmethod
    def settle(self, rows: EntityPlan, derived: Iterable[str]) -> None:
        """Checks these derived fields now, so that their kinds are known and a cycle shows."""

    @abstractmethod
    def view_of(self, rows: EntityPlan) -> ViewPlan | None:
        """Returns the view that writes these rows, or their derived fields."""

    def field(self, reference: object, of: EntityPlan | None = None, role: str = "") -> FieldPlan:
        """Returns a field that a projection reads. If it is not `of`'s, the error calls it by its `role`."""
        entity = self.owner(reference)
        if of is not None and entity is not of:
            raise DeclarationError(f"{role} {reference} is from another entity; use a field of {of.name}")
        return self.settled_field(entity, self.declared_field(reference).name)

    def declared_field(self, reference: object) -> FieldPlan:
        """Returns a field without reading it, so a derived one may still be a placeholder."""
        fields = self.owner(reference).fields
        name = cast(Field[Any, Any], reference).name
        if name not in fields:
            raise AlreadyReported
        return fields[name]

    def settled_field(self, rows: EntityPlan, name: str) -> FieldPlan:
        """Returns a field, once the derived fields that it comes from are checked."""
        for holder, behind in list(rows.fields_behind([name])):
            self.settle(self.original(holder), holder.derived_behind([behind]))
        return rows.fields[name]

    def owner(self, reference: object) -> EntityPlan:
        """Returns the entity or view that a field belongs to."""
        if isinstance(reference, LookupMember):
            raise DeclarationError(
                f"{reference} is a member of a view, and a field is needed here; make it a derived field of "
                "the source, and name that"
            )
        if isinstance(reference, Member):
            raise DeclarationError(
                f"{reference} is a member of a view, and a field is needed here; name a field, or declare a "
                "@tr.computed field on the entity that gives this value, and name that"
            )
        if not isinstance(reference, Field):
            raise DeclarationError(
                f"{show(reference)} is not a field; name one through its class, as in Post.score"
            )
        return self.rows(reference.owner)

    def condition(self, predicate: object, of: EntityPlan | None = None) -> tuple[EntityPlan, Condition]:
        """Returns the one entity that a predicate tests, which must be `of` if given, and the condition."""
        lowering = PredicateLowering(self, of)
        condition = lowering.lower(predicate, depth=0)
        assert lowering.entity
        return lowering.entity, condition

    def where(self, options: Mapping[str, Any], of: EntityPlan) -> Condition | None:
        """Returns the condition in the option `where`, if there is one."""
        if options.get("where") is None:
            return None
        _, condition = self.condition(options["where"], of)
        return condition

    def identity(self, label: str, options: Mapping[str, Any]) -> Identity:
        """Checks a projection's name, schema version and source. A faulty one gives way to its default."""
        name = snake_case(label)
        with self.problems.at(label):
            name = plain_name("name", options.get("name", name))
        schema_version = 1
        with self.problems.at(label):
            schema_version = whole_number("schema_version", options.get("schema_version", schema_version))
        source = self.default_source
        with self.problems.at(label):
            source = one_of("source", options.get("source", source), SOURCES)
        return Identity(name, schema_version, source)

    def check_log(self, label: str, source: SourceName, inputs: Iterable[FieldOf]) -> None:
        """The views and derived fields that a projection reads change only in their table's stream."""
        if source != "streams":
            for what in sorted(map(describe_input, inputs)):
                self.problems.add(
                    label, f'it reads {what}, which the outbox cannot see; set source="streams"'
                )


def describe_input(read: FieldOf) -> str:
    """Returns a view or a derived field that is read, as a message names it."""
    if read.name == WHOLE:
        return f"the view {read.rows.name}"
    return f"the derived field {read.rows.name}.{read.name}"


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
