"""The way into the compiler: finds the user's declarations, and returns their plan."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TypeAlias, cast

from tailrace.compiler.models_import import import_models
from tailrace.compiler.plans import compile_plan, is_declaration
from tailrace.compiler.projectors import Relays
from tailrace.compiler.table_names import Tables
from tailrace.errors import ModelError
from tailrace.model.joins import Cascade
from tailrace.model.projectors import Export
from tailrace.model.relations import Relation
from tailrace.plan.changes import SourceName
from tailrace.plan.projections import Plan

Models: TypeAlias = str | Path | ModuleType | Iterable[object]


def load_plan(
    models: Models,
    *,
    table: str | None = None,
    tables: Mapping[str, str] | None = None,
    source: SourceName = "streams",
    relays: Relays = lambda sink: False,
) -> Plan:
    """Returns the plan of a file, a module name, a module, or declared classes and projectors.

    `tables` has real names by declared name, and `table` is that of the entities' only table. `source` serves
    the projections that name none.
    """
    if isinstance(models, str | Path):
        models = import_models(str(models))
    if isinstance(models, ModuleType):
        declarations = _declarations_in(models)
    else:
        declarations = [("", declared) for declared in cast(Iterable[object], models)]
    return compile_plan(declarations, Tables(table, tables or {}), source, relays)


def _declarations_in(module: ModuleType) -> list[tuple[str, object]]:
    _refuse_commas(module)
    return [(name, value) for name, value in vars(module).items() if is_declaration(value)]


def _refuse_commas(module: ModuleType) -> None:
    """Raises for a relation, a cascade or an export that a trailing comma has hidden in a tuple."""
    named = {id(value) for value in vars(module).values()}
    for name, value in vars(module).items():
        if not isinstance(value, tuple):
            continue
        if any(isinstance(part, Relation | Cascade | Export) and id(part) not in named for part in value):
            raise ModelError([f"{name}: a comma makes it a tuple; remove the comma"])
