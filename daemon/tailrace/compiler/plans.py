"""Drives one run of the compiler, from a set of declarations to a plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from tailrace.compiler.cascades import check_cascades, lower_cascade
from tailrace.compiler.collisions import check_collisions
from tailrace.compiler.derived_fields import DerivedFields
from tailrace.compiler.elements import lower_element, renew_inherited
from tailrace.compiler.entities import lower_entity
from tailrace.compiler.limits import check_limits
from tailrace.compiler.options import SOURCES, one_of
from tailrace.compiler.problems import AlreadyReported, DeclarationError, show
from tailrace.compiler.projectors import Relays, lower_projector
from tailrace.compiler.relations import lower_relation
from tailrace.compiler.resolver import Resolver
from tailrace.compiler.table_names import Tables
from tailrace.compiler.views import lower_view
from tailrace.errors import ModelError
from tailrace.model.aliases import aliased
from tailrace.model.elements import Element
from tailrace.model.entities import Entity
from tailrace.model.fields import Field
from tailrace.model.joins import Cascade
from tailrace.model.projectors import Declared, Export, MissingEntity
from tailrace.model.relations import Relation
from tailrace.model.rows import Row
from tailrace.model.views import Item, View
from tailrace.plan.changes import SourceName
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.projections import Plan, Projection, ViewPlan
from tailrace.plan.relations import RelationPlan


def is_declaration(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, Row) and value not in (Row, Entity, View, Item, Element)
    return isinstance(value, Declared | Export | MissingEntity | Relation | Cascade)


def _has_items(model: type[Row]) -> bool:
    """Whether it stands for items of its own, as no element or alias does."""
    return not issubclass(model, Element) and aliased(model) is model


def compile_plan(
    declarations: Sequence[tuple[str, object]], tables: Tables, source: SourceName, relays: Relays
) -> Plan:
    """Returns the plan of the declarations and of all that they refer to, or raises `ModelError`.

    Each declaration comes with the name of its variable, if it has one.
    """
    builder = _PlanBuilder(source, tables, relays)
    with builder.problems.at("settings"):
        one_of("source", source, SOURCES)
    tables.check_settings(builder.problems)
    for _, declared in declarations:
        builder.add(declared)
    for number, (name, declared) in enumerate(declarations, 1):
        if isinstance(declared, Relation):
            builder.add_relation(name or f"{type(declared).__name__.lower()}_{number}", declared)
    return builder.finish()


class _PlanBuilder(Resolver):
    """Lowers each declaration once, and holds the results until they make a plan."""

    def __init__(self, default_source: SourceName, tables: Tables, relays: Relays) -> None:
        super().__init__(default_source, tables)
        self._relays = relays
        self._rows: dict[type[Row], EntityPlan | None] = {}  # None for one that could not be lowered
        self._projections: dict[object, Projection] = {}
        self._views: dict[EntityPlan, ViewPlan] = {}  # by the rows that they write
        self._relations: dict[Relation, RelationPlan] = {}
        # Derived fields wait, since they may read models that refer back to their entity.
        self._awaiting_derived: list[EntityPlan] = []
        self._derived: dict[EntityPlan, DerivedFields] = {}
        self._elements: dict[EntityPlan, list[EntityPlan]] = {}  # by the entity whose items hold them
        self._originals: dict[EntityPlan, EntityPlan] = {}  # by the copy that an alias has
        self._under_way: dict[object, str] = {}  # the models and derived fields that wait for the last one

    def add(self, declared: object) -> None:
        """Lowers a class, a function, an export or a cascade. A relation is left for `add_relation`."""
        if isinstance(declared, Declared | Export):
            with self.problems.at(declared.label):
                self._projections[declared] = lower_projector(self, declared, self._relays)
        elif isinstance(declared, Cascade):
            with self.problems.at(repr(declared)):
                self._projections[declared] = lower_cascade(self, declared)
        elif isinstance(declared, MissingEntity):
            self.problems.add(declared.label, declared.advice)
        elif not is_declaration(declared):
            self.problems.add(
                show(declared), "it is not an entity, view, projector, cascade or relation; leave it out"
            )
        elif isinstance(declared, type) and issubclass(declared, Row):
            self._add_class(declared)
        self._lower_derived()

    def _add_class(self, model: type[Row]) -> None:
        heirs = [heir for heir in model.__subclasses__() if aliased(heir) is heir]
        only_lends_fields = not model._tr_options and heirs
        if only_lends_fields or issubclass(model, Item):
            for problem in model._tr_problems:
                self.problems.add(model.__name__, problem)
        else:
            with self.problems.at(model.__name__):
                self.rows(model)

    def add_relation(self, name: str, relation: Relation) -> None:
        # Its models first, since a relation may read their derived fields.
        for part in vars(relation).values():
            model = part.owner if isinstance(part, Field) else part
            if isinstance(model, type) and issubclass(model, Row) and not _has_items(model):
                self.problems.add(
                    name, f"{model.__name__} is an element or an alias, and cannot be read; name its entity"
                )
                return
            if is_declaration(model):
                self.add(model)
        with self.problems.at(name):
            self._relations[relation] = lower_relation(self, name, relation)

    def _lower_derived(self) -> None:
        while self._awaiting_derived:
            entity = self._awaiting_derived.pop(0)
            fields = self._derived[entity]
            with self.problems.at(entity.name):
                for name in fields.names:
                    with suppress(AlreadyReported):
                        self.settle(entity, [name])
                if view := fields.lower():
                    self._projections[fields.model] = view
                    self._views[entity] = view

    def settle(self, rows: EntityPlan, derived: Iterable[str]) -> None:
        for name in sorted(derived):
            with self._working_on((rows, name), f"{rows.name}.{name}"):
                self._derived[rows].check(name)
            for element in self._elements.get(rows, ()):
                renew_inherited(element)

    @contextmanager
    def _working_on(self, part: object, label: str) -> Iterator[None]:
        """Raises if the part is needed for its own lowering, and so depends on itself."""
        if part in self._under_way:
            cycle = list(self._under_way.values())[list(self._under_way).index(part) :]
            raise DeclarationError(
                f"it depends on itself, in a cycle ({' -> '.join([*cycle, label])}); have one of these read "
                "a stored field, or split a view whose other members read this one"
            )
        self._under_way[part] = label
        try:
            yield
        finally:
            del self._under_way[part]

    def rows(self, model: object) -> EntityPlan:
        if not (
            isinstance(model, type) and issubclass(model, Entity | View | Element) and is_declaration(model)
        ):
            raise DeclarationError(f"{show(model)} is not an entity or a view; name a class that is")
        with self._working_on(model, model.__name__):
            if model not in self._rows:
                self._rows[model] = None
                with self.problems.at(model.__name__):
                    self._rows[model] = self._lower_model(model)
        rows = self._rows[model]
        if rows is None:
            raise AlreadyReported
        return rows

    def original(self, rows: EntityPlan) -> EntityPlan:
        return self._originals.get(rows, rows)

    def _lower_model(self, model: type[Entity] | type[View] | type[Element]) -> EntityPlan:
        if aliased(model) is not model:
            original = self.rows(aliased(model))
            role = replace(original, name=model.__name__)
            self._originals[role] = original
            return role
        if issubclass(model, Element):
            element = lower_element(self, model)
            self._elements.setdefault(element.item, []).append(element)
            return element
        if issubclass(model, Entity):
            entity = lower_entity(self, model)
            self._derived[entity] = DerivedFields(self, model, entity)
            self._awaiting_derived.append(entity)
            return entity
        view = lower_view(self, model)
        self._projections[model] = view
        self._views[view.rows] = view
        return view.rows

    def view_of(self, rows: EntityPlan) -> ViewPlan | None:
        return self._views.get(rows)

    def finish(self) -> Plan:
        """Checks the models as a whole, and returns their plan."""
        self._lower_derived()
        lowered = {model: self.original(rows) for model, rows in self._rows.items() if rows}
        models = {model: rows for model, rows in lowered.items() if _has_items(model)}
        self._check_class_names(models.values())
        self._check_projection_names()
        for together in self._by_table(models.values()):
            check_collisions(self.problems, together)
            for rows in together:
                rows.neighbours.models = together
        if not self.problems.failed and not models:
            self.problems.add(
                "models", "no entity is declared; add a subclass of tr.Entity, or import one by name"
            )
        if self.problems.failed:
            raise ModelError(self.problems.found)

        declared: dict[object, EntityPlan | Projection | RelationPlan] = {}
        for part in (
            {model: rows for model, rows in lowered.items() if not rows.element_of},
            self._projections,
            self._relations,
        ):
            declared.update(part.items())
        projections = sorted(self._projections.values(), key=lambda projection: projection.name)
        plan = Plan(
            entities={rows.name: rows for rows in models.values() if rows.view is None},
            projections={projection.name: projection for projection in projections},
            relations={relation.name: relation for relation in self._relations.values()},
            declared=declared,
        )
        check_cascades(self.problems, plan)
        check_limits(self.problems, plan)
        if self.problems.failed:
            raise ModelError(self.problems.found)
        return plan

    def _by_table(self, models: Iterable[EntityPlan]) -> Iterable[list[EntityPlan]]:
        tables: dict[TablePlan, list[EntityPlan]] = {}
        for rows in models:
            tables.setdefault(rows.table, []).append(rows)
        return tables.values()

    def _check_class_names(self, models: Iterable[EntityPlan]) -> None:
        for name, count in Counter(rows.name for rows in models).items():
            if count > 1:
                self.problems.add(name, "two classes have this name; rename one")

    def _check_projection_names(self) -> None:
        first_by_name: dict[str, object] = {}
        for declared, projection in self._projections.items():
            first = first_by_name.setdefault(projection.name, declared)
            if first is not declared:
                label = getattr(declared, "__name__", None) or show(declared)
                rival = getattr(first, "__name__", "another")
                self.problems.add(label, f"{rival} is also named {projection.name}; give one its own name=")
