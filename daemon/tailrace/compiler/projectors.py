"""Checks and lowers projectors, exports and consumers."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, cast

from tailrace.compiler.exports import with_exported_fields
from tailrace.compiler.fingerprints.modules import UserModules
from tailrace.compiler.functions import code_of, lower_function, takes_one
from tailrace.compiler.kinds import is_typed_dict, kind_of, record_hints, resolve, without_none
from tailrace.compiler.options import flag, follows, plain_name, several
from tailrace.compiler.problems import DeclarationError, show
from tailrace.compiler.reach import Reach
from tailrace.compiler.resolver import Resolver, snake_case
from tailrace.errors import BadRecord
from tailrace.model.aliases import aliased
from tailrace.model.projectors import (
    Consumer,
    ConsumerOptions,
    Declared,
    Export,
    ExportOptions,
    ProjectorOptions,
)
from tailrace.model.rows import Row
from tailrace.plan.dependencies import WHOLE
from tailrace.plan.entities import EntityPlan, Kind
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Value, Values

_WHAT_TO_RETURN = "return a TypedDict, a dataclass, a dict or None"


Relays: TypeAlias = Callable[[str], bool]
"""Whether the sink of this name passes changes on as events. Only the settings can tell."""


def lower_projector(
    resolver: Resolver, declared: Declared[Any, Any] | Export, relays: Relays
) -> ProjectorPlan:
    label = declared.label
    options = declared.options
    problems = resolver.problems
    problems.check_options(label, options, _known_options(declared))
    rows = resolver.rows(declared.entity)
    if isinstance(declared, Export):
        default_name = f"{snake_case(rows.name)}_{plain_name('sink', options['sink'])}"
        options = {"name": default_name, **options}
    identity = resolver.identity(label, options)
    plan = ProjectorPlan(identity.name, identity.schema_version, identity.source, rows)
    if rows.element_of:
        plan = replace(plan, entity=rows.item, element=rows)
    with problems.at(label):
        plan = replace(plan, where=resolver.where(options, rows))
    plan = _with_chosen_changes(resolver, declared, plan)
    if isinstance(declared, Declared) and not takes_one(declared.function):
        problems.add(label, "it is called with one argument; give it exactly one parameter")
    if isinstance(declared, Consumer):
        plan = _with_consumer(resolver, declared, plan)
    elif isinstance(declared, Export):
        plan = with_exported_fields(resolver, declared, _with_sink(resolver, declared, plan, relays))
    else:
        plan = _with_mapper(resolver, declared, _with_sink(resolver, declared, plan, relays))
    element = resolver.original(rows) if plan.element else None
    plan = replace(plan, entity=resolver.original(plan.entity), element=element)
    resolver.check_log(label, plan.source, plan.inputs[WHOLE])
    return plan


def _known_options(declared: Declared[Any, Any] | Export) -> list[str]:
    if isinstance(declared, Consumer):
        return [*ConsumerOptions.__annotations__]
    if isinstance(declared, Export):
        return ["sink", *ExportOptions.__annotations__]
    return ["sink", *ProjectorOptions.__annotations__]


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _with_chosen_changes(
    resolver: Resolver, declared: Declared[Any, Any] | Export, plan: ProjectorPlan
) -> ProjectorPlan:
    options = declared.options
    with resolver.problems.at(declared.label):
        plan = replace(plan, follows=follows(options))
        plan = replace(plan, backfill=flag("backfill", options.get("backfill", True)))
    with resolver.problems.at(declared.label):
        references = several(options.get("fields", ()))
        watched = {resolver.field(field, plan.rows, role="fields=").name for field in references}
        plan = replace(plan, watched=tuple(sorted(watched)))
    return plan


def _with_consumer(resolver: Resolver, declared: Declared[Any, Any], plan: ProjectorPlan) -> ProjectorPlan:
    label = declared.label
    problems = resolver.problems
    if not _is_async(declared.function):
        problems.add(label, "a consumer is awaited; write `async def`")
    if plan.element:
        with problems.at(label):
            _require_possible_updates(plan, plan.element)
    with problems.at(label):
        raw = declared.options.get("raw")
        if raw is None:
            # Where this misses a read, a partial image fails loudly.
            reach = Reach(declared.function, UserModules([declared.declared_in]))
            raw = bool({"raw_old", "raw_new"} & (reach.attributes | reach.texts))
        plan = replace(plan, reads_raw=flag("raw", raw))
    return replace(plan, consumer=declared.function)


def _require_possible_updates(plan: ProjectorPlan, element: EntityPlan) -> None:
    """Refuses a consumer that waits for an element's own fields to be updated, which they never are."""
    why = f"a {element.name} has no key, so an edited one is removed and created"
    for name in plan.watched:
        behind = [field.name for field in element.fields_behind([name]) if field.rows is element]
        if not any(element.fields[read].inherited for read in behind):
            raise DeclarationError(f"{why}; leave {element.name}.{name} out of fields=")
    inherits = any(field.inherited for field in element.fields.values())
    if set(plan.follows.events) == {"updated"} and not inherits:
        raise DeclarationError(f'{why}; write on=("created", "removed")')


def _with_sink(
    resolver: Resolver, declared: Declared[Any, Any] | Export, plan: ProjectorPlan, relays: Relays
) -> ProjectorPlan:
    label = declared.label
    options = declared.options
    problems = resolver.problems
    with problems.at(label):
        sink = plain_name("sink", options["sink"])
        plan = replace(plan, sink=sink, relays=relays(sink))
    if options.get("key") is not None:
        with problems.at(label):
            if plan.element:
                raise DeclarationError("an element's id is its item's key and its place; leave key= out")
            plan = replace(plan, key=_key(resolver, plan.entity, options["key"]))
    sink_options = options.get("options", {})
    if isinstance(sink_options, Mapping):
        plan = replace(plan, options=dict(sink_options))
    else:
        problems.add(label, f"options= is {show(sink_options)}; give a dict")
    return plan


def _with_mapper(resolver: Resolver, declared: Declared[Any, Any], plan: ProjectorPlan) -> ProjectorPlan:
    if _is_async(declared.function):
        resolver.problems.add(
            declared.label, "a mapper is pure; write a plain `def`, or use tr.consumer for I/O"
        )
    with resolver.problems.at(declared.label):
        plan = replace(plan, columns=_columns(resolver, declared))
    model = aliased(cast(type[Row], declared.entity))
    mapper = lower_function(declared, _mapper(declared.function, plan.rows), model, plan.rows)
    return replace(plan, mapper=mapper, code=code_of(declared.source, model))


def _key(resolver: Resolver, entity: EntityPlan, given: object) -> tuple[str, ...]:
    names = tuple(resolver.field(field, entity, role="key=").name for field in several(given))
    if sorted(names) != sorted(entity.key.fields):
        raise DeclarationError(
            f"key=({', '.join(names)}) does not identify one source row; name exactly the key fields of "
            f"{entity.name} ({', '.join(entity.key.fields)}), or leave key= out"
        )
    return names


def _columns(resolver: Resolver, declared: Declared[Any, Any]) -> dict[str, Kind]:
    """Returns the columns that the mapper's return type names. A plain dict names none."""
    annotation = getattr(declared.function, "__annotations__", {}).get("return", Any)
    shapes = without_none(resolve(declared.scope, annotation))
    if len(shapes) > 1:
        raise DeclarationError(
            "it returns several types, and a sink has one set of columns; return one type or None"
        )
    if not shapes:
        return {}
    (shape,) = shapes
    if not (is_typed_dict(shape) or dataclasses.is_dataclass(shape)):
        if kind_of(shape, output=True).name not in ("map", "any"):
            raise DeclarationError(f"it returns {show(shape)}; {_WHAT_TO_RETURN}")
        return {}
    columns = {}
    for name, hint in record_hints(shape, declared.scope).items():
        with resolver.problems.at(f"{declared.label}, {shape.__name__}.{name}"):
            columns[name] = kind_of(hint, output=True, scope=declared.scope)
    return columns


def _mapper(
    function: Callable[[Any], Any], entity: EntityPlan
) -> Callable[[Values], dict[str, Value] | None]:
    """Returns the user's mapper as a function from an image to a document."""

    def mapper(values: Values) -> dict[str, Value] | None:
        document = _plain(function(entity.instantiate(values)))
        if document is None or isinstance(document, dict):
            return document
        raise BadRecord(f"the mapper returned {type(document).__name__}; {_WHAT_TO_RETURN}")

    return mapper


def _plain(value: Any) -> Value:
    """Returns a mapper's result with dicts for its rows and dataclasses, and lists for its tuples."""
    if value is None or isinstance(value, str | int | bytes):
        return value
    if isinstance(value, Mapping):
        return {name: _plain(element) for name, element in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(element) for element in value]
    if isinstance(value, Row):
        return {name: _plain(getattr(value, name)) for name, field in value._tr_fields.items() if field.given}
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, frozenset):
        return set(value)
    return value
