"""Whether a row meets a predicate. Comparisons mean what they do in DynamoDB."""

import operator

from tests.model_simulator.specs import Other
from tests.model_simulator.values import is_number, same

_TESTS = {
    "truthy": bool,
    "falsy": operator.not_,
    "exists": lambda value: value is not None,
    "not_exists": lambda value: value is None,
}


def passes(predicate, image):
    """None is no condition. A part is read only if those before it leave the outcome open."""
    if predicate is None:
        return True
    if predicate.operator == "&":
        return all(passes(part, image) for part in predicate.parts)
    if predicate.operator == "|":
        return any(passes(part, image) for part in predicate.parts)
    if predicate.operator == "~":
        return not passes(predicate.parts[0], image)
    value = image[predicate.field]
    if predicate.operator in _TESTS:
        return _TESTS[predicate.operator](value)
    operands = (image[each.field] if isinstance(each, Other) else each for each in predicate.operands)
    if predicate.operator == "between":
        return _compares("ge", value, next(operands)) and _compares("le", value, next(operands))
    if predicate.operator == "is_in":
        return any(_compares("eq", value, operand) for operand in operands)
    return _compares(predicate.operator, value, next(operands))


def _compares(comparison, value, operand):
    if comparison == "ne":
        return not _compares("eq", value, operand)
    if value is None or operand is None:
        return False
    if comparison == "eq":
        return same(value, operand)
    if comparison == "contains" and isinstance(value, list | set):
        return any(same(element, operand) for element in value)
    are_strings = isinstance(value, str | bytes) and type(value) is type(operand)
    if comparison == "contains":
        return are_strings and operand in value
    if comparison == "begins_with":
        return are_strings and value.startswith(operand)
    are_ordered = are_strings or (is_number(value) and is_number(operand))
    return are_ordered and getattr(operator, comparison)(value, operand)
