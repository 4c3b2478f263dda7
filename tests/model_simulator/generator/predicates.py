"""Random predicates."""

from dataclasses import replace

from tests.model_simulator.generator.pools import pool_of, value_for
from tests.model_simulator.generator.sources import draw_field
from tests.model_simulator.specs import COLLECTIONS, NUMBERS, SCALARS, Other, Predicate

_ORDERS = ("gt", "ge", "lt", "le")
_STRINGS = ("str", "bytes")
_NEAR = {"gt": "ge", "ge": "gt", "lt": "le", "le": "lt", "eq": "ne", "ne": "eq", "begins_with": "contains"}


def draw_where(dice, models, source, share):
    """Returns a predicate in this share of the draws, and otherwise None."""
    if dice.chance(share) or dice.leans_to("comparisons", 0.2):
        return draw_predicate(dice, models, source)
    return None


def draw_predicate(dice, models, source, depth=0):
    if depth < 2 and dice.chance(0.2):
        operator = dice.choice("&|~")
        operands = 1 if operator == "~" else 2
        parts = tuple(draw_predicate(dice, models, source, depth + 1) for _ in range(operands))
        return Predicate(operator, parts=parts)
    if dice.leans_to("comparisons", 0.9):
        return _draw_comparison(dice, models, source) or draw_predicate(dice, models, source, depth)
    field = draw_field(dice, models, source)
    operators = ["truthy", "truthy", "falsy"]
    if field.optional and field.type not in COLLECTIONS:
        operators += ["exists", "not_exists"]
    pool = pool_of(field.type, field.name)
    if pool:
        operators += ["eq", "ne", "ne"]
    operator = dice.choice(operators)
    if operator not in ("eq", "ne"):
        return Predicate(operator, field.name)
    return Predicate(operator, field.name, (value_for(field, dice.choice(pool[:2])),))


def nudged(predicate):
    """Returns a predicate that differs from this one as little as it can."""
    if predicate.parts:
        *others, last = predicate.parts
        return replace(predicate, parts=(*others, nudged(last)))
    if predicate.operator in _NEAR:
        return replace(predicate, operator=_NEAR[predicate.operator])
    if predicate.operator == "is_in" and len(predicate.operands) > 2:
        return replace(predicate, operands=predicate.operands[1:])
    return Predicate("~", parts=(predicate,))


def _draw_comparison(dice, models, source):
    """Returns a comparison with values or with other fields, or None if no field suits the drawn one."""
    operator = dice.choice(["eq", "ne", *_ORDERS, "between", "is_in", "begins_with", "contains", "contains"])
    field = draw_field(dice, models, source, _subject_types(operator))
    if field is None:
        return None
    values = _operand_values(dice, field, operator)
    count = {"between": 2, "is_in": dice.choice([2, 3])}.get(operator, 1)
    # They keep the order of `values`, since another order means the same in `is_in`.
    operands = [
        values[place] for place in sorted(dice.rng.sample(range(len(values)), min(count, len(values))))
    ]
    other = draw_field(dice, models, source, _operand_types(field, operator))
    if other and dice.chance(0.4):
        operands[dice.choice([0, -1]) if operator == "between" else -1] = Other(other.name)
    return Predicate(operator, field.name, tuple(operands))


def _subject_types(operator):
    if operator == "begins_with":
        return (*_STRINGS, "Any")
    if operator == "contains":
        return (*_STRINGS, *COLLECTIONS, "Any")
    if operator in ("eq", "ne"):
        return (*SCALARS, *COLLECTIONS, "bool", "Any")
    return (*SCALARS, "Any")


def _operand_types(field, operator):
    """Returns the types of the fields with which this one can be compared."""
    if field.type == "Any":
        return SCALARS if operator == "contains" else _subject_types(operator)
    if operator == "contains":
        return (COLLECTIONS.get(field.type, field.type), "Any")
    return (*NUMBERS, "Any") if field.type in NUMBERS else (field.type, "Any")


def _operand_values(dice, field, operator):
    """Returns two or more values, in ascending order where they have one."""
    pool = pool_of(field.type, field.name)
    if field.type == "Any" and operator in ("eq", "ne", "is_in"):
        return [1, "1", True]
    if field.type == "Any":
        return dice.choice([["1", "10"]] if operator == "begins_with" else [["1", "10"], [1, 10]])
    if operator == "contains" and field.type in COLLECTIONS:
        return pool_of(COLLECTIONS[field.type])[:3]
    if operator == "begins_with":
        return [value[:2] for value in pool[:3]]
    if operator == "contains":
        return [value[1:3] or value for value in pool[:3]]
    if field.type in SCALARS:
        return sorted(pool[:3])
    return [value_for(field, value) for value in pool[:2]]
