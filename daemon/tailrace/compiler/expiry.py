"""Checks and lowers a view's `tr.expires`."""

import inspect
from collections.abc import Collection
from inspect import Parameter
from typing import Any

from tailrace.compiler.fingerprints.modules import UserModules
from tailrace.compiler.functions import fingerprint_of_expiry
from tailrace.compiler.problems import DeclarationError, show, suggest
from tailrace.compiler.reach import Reach
from tailrace.compiler.view_checks import CheckedView
from tailrace.plan.functions import UserFunction
from tailrace.plan.members import Expiry
from tailrace.plan.values import Value, Values


def lower_expiry(view: CheckedView, key_fields: Collection[str]) -> Expiry:
    assert view.expires
    name, member = view.expires
    if view.mode == "mutation" or any(checked.mode == "mutation" for checked in view.members):
        raise DeclarationError(
            'a write of the client would start a row again after it has expired; use mode="stream"'
        )
    function = member.function
    parameters = _key_parameters(function, key_fields)
    if _reads_the_clock(Reach(function, UserModules([view.model.__module__, member.declared_in]))):
        raise DeclarationError(
            "its function reads the clock, so a rebuild or a verify would get another time; "
            "work the time out from a key field, such as the row's day"
        )
    by_place = [one.name for one in parameters if one.kind is Parameter.POSITIONAL_ONLY]
    by_name = [one.name for one in parameters if one.kind is not Parameter.POSITIONAL_ONLY]

    def call(values: Values) -> Value:
        return function(*(values[name] for name in by_place), **{name: values[name] for name in by_name})

    fields = (*by_place, *by_name)
    lowered = UserFunction(call, fingerprint_of_expiry(member, view.model), frozenset(fields))
    return Expiry(name, member.attribute(name), fields, lowered)


def _reads_the_clock(reach: Reach) -> bool:
    has_dates = reach.includes("datetime", "datetime") or reach.includes("datetime", "date")
    if has_dates and reach.attributes & {"now", "utcnow", "today"}:
        return True
    return reach.includes("time", "time") or reach.includes("time", "time_ns")


def _key_parameters(function: Any, key_fields: Collection[str]) -> list[Parameter]:
    """Returns the parameters that name key fields. Any other must have a default."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = None
    if parameters is None or inspect.iscoroutinefunction(function):
        raise DeclarationError(
            f"{show(function)} is not a plain function; write tr.expires(lambda day: ...), "
            "with the names of key fields as its parameters"
        )
    for one in parameters:
        if one.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise DeclarationError(f"its function takes {one}; name each key field that it needs")
        has_default = one.default is not Parameter.empty and one.kind is not Parameter.POSITIONAL_ONLY
        if one.name not in key_fields and not has_default:
            advice = suggest(one.name, key_fields) if key_fields else "the view has none, so give it one"
            raise DeclarationError(
                f"its function takes {one.name}, which is not a key field of the view; {advice}"
            )
    return [one for one in parameters if one.name in key_fields]
