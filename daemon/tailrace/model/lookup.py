"""Finds the part of a plan that a declaration was lowered to."""

from tailrace.errors import UsageError
from tailrace.model.elements import Element
from tailrace.model.relations import Relation
from tailrace.model.rows import Row
from tailrace.plan.entities import EntityPlan
from tailrace.plan.projections import CascadePlan, Plan, Projection, ProjectorPlan, ViewPlan
from tailrace.plan.relations import RelationPlan
from tailrace.plan.values import Values


def rows_of(plan: Plan, model: type[Row]) -> EntityPlan:
    """Returns how to read the rows of an entity or a view."""
    found = plan.declared.get(model)
    if isinstance(found, ViewPlan):
        return found.rows
    if isinstance(found, EntityPlan):
        return found
    if isinstance(model, type) and issubclass(model, Element):
        raise UsageError(
            f"{model.__name__} is a map in a list, and has no items; read the entity that holds it"
        )
    raise _unknown(model, "an entity or a view")


def projection_of(plan: Plan, declared: object) -> Projection:
    """Returns the projection of a view, a function, a cascade, or an entity with derived fields."""
    found = plan.declared.get(declared)
    if isinstance(found, ViewPlan | ProjectorPlan | CascadePlan):
        return found
    raise _unknown(declared, "a projection")


def relation_of(plan: Plan, relation: Relation) -> RelationPlan:
    found = plan.declared.get(relation)
    if isinstance(found, RelationPlan):
        return found
    raise _unknown(relation, "a relation")


def values_of(row: Row) -> Values:
    """Returns an instance's fields by name, with defaults and computed fields."""
    return row._tr_values


def _unknown(declared: object, what: str) -> UsageError:
    name = getattr(declared, "__name__", type(declared).__name__)
    return UsageError(f"{name} is not {what} of these models; load the imported module that declares it")
