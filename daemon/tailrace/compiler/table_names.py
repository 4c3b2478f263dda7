"""The tables of one set of models, and the real names that the settings give them."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.compiler.problems import DeclarationError, Problems
from tailrace.compiler.tables import DeclaredTable, lower_table, table_name
from tailrace.plan.entities import TablePlan, setting_name


class Tables:
    """Lowers each table once. `only_table` renames that of the entities, and `real_names` any table."""

    def __init__(self, only_table: str | None, real_names: Mapping[str, str]) -> None:
        self._only_table = only_table
        self._real_names = {setting_name(declared): real for declared, real in real_names.items()}
        self._as_declared: dict[str, DeclaredTable] = {}
        self._renamed: dict[str, DeclaredTable] = {}  # by declared name too
        self._of_entities: set[str] = set()

    def check_settings(self, problems: Problems) -> None:
        for name in (self._only_table, *self._real_names.values()):
            with problems.at("settings"):
                if name is not None:
                    table_name(name)

    def add(self, table: object, *, holds_entities: bool) -> DeclaredTable:
        """Returns the table that a declaration names, under its real name."""
        declared = lower_table(table)
        name = declared.plan.name
        if self._as_declared.setdefault(name, declared) != declared:
            raise DeclarationError(f"another tr.Table is named {name} too; share one, or rename one")
        if holds_entities:
            self._of_entities.add(name)
            if self._only_table and len(self._of_entities) > 1:
                raise DeclarationError(
                    "TAILRACE_TABLE or --table names one table, and the entities are in several; "
                    f"name each with its own variable, as in TAILRACE_TABLES__{setting_name(name)}"
                )
        if name not in self._renamed:
            self._renamed[name] = self._with_real_name(declared)
        return self._renamed[name]

    def declared(self, table: TablePlan) -> DeclaredTable:
        return self._renamed[table.declared]

    def _with_real_name(self, table: DeclaredTable) -> DeclaredTable:
        name = table.plan.name
        variable = f"TAILRACE_TABLES__{setting_name(name)}"
        real = self._real_names.get(setting_name(name))
        is_only = bool(self._only_table) and name in self._of_entities
        if is_only:
            if real not in (None, self._only_table):
                raise DeclarationError(f"TAILRACE_TABLE and {variable} give {name} two names; set only one")
            real = self._only_table
        real = real or name
        for other in self._renamed.values():
            if setting_name(other.plan.declared) == setting_name(name):
                raise DeclarationError(
                    f"the tables {other.plan.declared} and {name} would both be named by {variable}; "
                    "declare one under another name, and give its real name in the settings"
                )
            if other.plan.name == real:
                raise DeclarationError(
                    f"the tables {other.plan.declared} and {name} are both {real} in DynamoDB; "
                    "give each its own real name, or share one tr.Table"
                )
        return replace(
            table, plan=replace(table.plan, name=real, renamed_from=name, is_named_as_only=is_only)
        )
