"""Checks and lowers the fields of an entity or an element."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, cast, get_args, get_origin

from tailrace.compiler.functions import code_of, lower_function, takes_one
from tailrace.compiler.kinds import check_value, is_optional, kind_of, resolve
from tailrace.compiler.options import attribute_name, text_bytes
from tailrace.compiler.problems import DeclarationError, Problems, show
from tailrace.dynamo.codec import ITEM_LEVELS
from tailrace.model.elements import Inherited
from tailrace.model.entities import Attr, Computed, Derived
from tailrace.model.rows import Row
from tailrace.model.typos import Typo
from tailrace.plan.entities import ANY, EntityPlan, FieldPlan


def fingerprint_computed(problems: Problems, model: type[Row], rows: EntityPlan) -> None:
    """Completes the computed fields. It comes last, since a fingerprint describes the fields and the key."""
    fields = cast(dict[str, FieldPlan], rows.fields)
    for name, field in fields.items():
        declared = model._tr_fields[name]
        if field.compute and isinstance(declared, Computed):
            with problems.at(f"{rows.name}.{name}"):
                fields[name] = replace(field, compute=lower_function(declared, field.compute, model, rows))


def check_places(problems: Problems, label: str, fields: Iterable[FieldPlan]) -> None:
    """Checks that no two fields are stored in one place, and that only a map has another field inside it."""
    stored = [field for field in fields if field.attribute and not field.derived]
    by_place: dict[tuple[str | None, ...], FieldPlan] = {}
    for field in stored:
        first = by_place.setdefault((field.attribute, *field.path), field)
        if first is not field:
            place = ".".join([field.attribute or "", *field.path])
            problems.add(
                f"{label}.{field.name}", f"{first.name} is stored in attribute {place} too; give each its own"
            )
    for field in stored:
        for length in range(len(field.path)):
            outer = by_place.get((field.attribute, *field.path[:length]))
            if outer and outer.kind.name not in ("map", "any"):
                problems.add(
                    f"{label}.{field.name}",
                    f"its path leads through {outer.name}, which is {outer.kind}; "
                    "make that a dict, or change the path",
                )


def lower_field(model: type[Row], name: str) -> FieldPlan:
    field = model._tr_fields[name]
    if isinstance(field, Typo):
        raise DeclarationError(field.advice)
    if isinstance(field, Derived):
        return FieldPlan(name, ANY, attribute=name, optional=True, derived=True)
    if isinstance(field, Computed):
        return _computed_field(model, name, field)
    if isinstance(field, Inherited):
        raise DeclarationError("only a tr.Element has an item to inherit from; declare the field as an Attr")
    if isinstance(field, Attr):
        return _stored_field(name, field)
    raise DeclarationError(
        "an entity holds what tailrace keeps only as tr.derived(lambda: ...); wrap it in that"
    )


def _stored_field(name: str, field: Attr[Any]) -> FieldPlan:
    annotation = None
    if field.annotation is not None:
        annotation = resolve(field.scope, field.annotation)
    if get_origin(annotation) is Derived:
        raise DeclarationError("it has no definition; assign tr.derived(lambda: ...)")
    if get_origin(annotation) is not Attr:
        fix = f"{name}: Attr[{_as_written(field.annotation)}]"
        raise DeclarationError(
            f"it is not annotated as an Attr; write `{fix}`, or ClassVar if it is no field"
        )
    (hint,) = get_args(annotation)
    kind = kind_of(hint, scope=field.scope)
    if field.default is not None:
        check_value(field.default, kind, "the field")
    stored_as, *path = _place(name, field)
    attribute: str | None = attribute_name(stored_as)
    if field.in_key:
        attribute = None
    return FieldPlan(
        name, kind, attribute, optional=is_optional(hint), default=field.default, path=tuple(path)
    )


def _place(name: str, field: Attr[Any]) -> list[str]:
    """Returns a field's attribute, and the keys that lead on from there."""
    path = field.path
    if path is None:
        return [name if field.stored_as is None else field.stored_as]
    if field.stored_as is not None:
        raise DeclarationError("it has both an attribute's name and path=; start the path with that name")
    if not (isinstance(path, tuple | list) and path and all(isinstance(step, str) and step for step in path)):
        raise DeclarationError(
            f'path= is {show(path)}; give the key of each map in turn, as in path=("address", "city"). '
            "For the maps in a list, declare a tr.Element"
        )
    if len(path) > ITEM_LEVELS:
        raise DeclarationError(f"its path has {len(path):,} steps, and DynamoDB nests {ITEM_LEVELS} levels")
    text_bytes("its path", "".join(path))
    return list(path)


def _as_written(annotation: object) -> str:
    """Returns the type to suggest inside `Attr[...]`, without the names of modules."""
    if annotation is None or annotation in (Attr, "Attr", "tr.Attr"):
        return "str"
    if isinstance(annotation, str):
        return annotation
    return re.sub(r"\b\w+\.", "", inspect.formatannotation(annotation))


def _computed_field(model: type[Row], name: str, field: Computed[Any]) -> FieldPlan:
    function = field.function
    is_plain = inspect.isfunction(function) and not inspect.iscoroutinefunction(function)
    if not (is_plain and takes_one(function)):
        raise DeclarationError(
            f"a computed field is a plain method of the row; write `def {name}(self) -> str`"
        )
    if "return" not in function.__annotations__:
        raise DeclarationError(f"it has no return type; write `def {name}(self) -> str`")
    hint = resolve(field.scope, function.__annotations__["return"])
    return FieldPlan(
        name,
        kind_of(hint, scope=field.scope),
        attribute=None,
        optional=is_optional(hint),
        compute=lambda values: function(model._tr_wrap(values)),
        code=code_of(field.source, model),
    )


def check_computed_cycles(problems: Problems, model: type[Row]) -> None:
    reads = {}
    for name, field in model._tr_fields.items():
        if isinstance(field, Computed):
            reads[name] = sorted(field.source.reads)
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        cycle = error.args[1]
        problems.add(
            f"{model.__name__}.{cycle[0]}",
            f"computed fields form a cycle ({' -> '.join(cycle)}); compute one from stored fields",
        )
