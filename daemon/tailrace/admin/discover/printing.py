"""The models file. Text from a table enters it only as a string literal, or as a name from `names.py`."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tailrace.admin.discover.attributes import Field
from tailrace.admin.discover.entities import DiscoveredTable, Entity
from tailrace.admin.discover.names import Namespace, identifier
from tailrace.admin.discover.words import table_words
from tailrace.plan.entities import IndexKey, KeyAttribute

_WIDTH = 110
_INDENT = "    "
_HEADER = '''"""Entities that `tailrace discover` found in a sample. Read the comments, then add views.

A field is required if every sampled item has it, and an int if every sampled number is whole. An item that
turns out otherwise is a dead letter of the views that read the field. `tailrace check --live` counts those.
"""'''
_SEVERAL_TABLES = (
    "These models read several tables, so set TAILRACE_STATE_TABLE to a name for tailrace's state table."
)
_GENERATED = re.compile(r"-(?=[A-Za-z]*\d)[A-Za-z0-9]{6,}(-|$)|-[a-z]{26}-")


def models_file(tables: Sequence[DiscoveredTable], comments: Sequence[str] = ()) -> str:
    """Returns the source of a module that declares the tables and their entities."""
    names = Namespace()
    blocks = []
    for table in tables:
        words = table_words(table.plan.name)
        variable = names.take(identifier("_".join(words) or "table", "table"))
        blocks.append(_table(table, variable))
        blocks += [_entity(entity, names.take(*entity.names), variable) for entity in table.entities]
    if len(tables) > 1:
        comments = [_SEVERAL_TABLES, *comments]
    opening = [_HEADER, *_imports(tables), "\n".join(_comments(comments))]
    return "\n\n".join(filter(None, opening)) + "\n\n" + "\n\n\n".join(map("\n".join, blocks)) + "\n"


def _imports(tables: Sequence[DiscoveredTable]) -> list[str]:
    types = " ".join(field.type for table in tables for entity in table.entities for field in entity.fields)
    modules = {"Decimal": "decimal", "Any": "typing"}
    standard = [f"from {module} import {name}" for name, module in modules.items() if name in types]
    return ["\n".join(standard), "import tailrace as tr\nfrom tailrace import Attr"]


def _table(table: DiscoveredTable, variable: str) -> list[str]:
    plan = table.plan
    arguments = [_literal(plan.name), *_key_options([_key_attribute(key) for key in plan.key])]
    if plan.indexes:
        arguments.append(_indexes_option({name: _index(key) for name, key in plan.indexes.items()}))
    if table.delimiter:
        arguments.append(f"delimiter={_literal(table.delimiter)}")
    comments = list(table.comments)
    if _GENERATED.search(plan.name):
        comments.append(
            "Its name looks generated. To use these models in several environments, shorten it here, and "
            "give the real one in TAILRACE_TABLES__<NAME>."
        )
    return [*_comments(comments), _call(f"{variable} = tr.Table", arguments)]


def _index(key: IndexKey) -> str:
    keys = []
    for attributes in filter(None, (key.partition, key.sort)):
        if len(attributes) == 1:
            keys.append(_key_attribute(attributes[0]))
        else:  # each with its type, or a name such as "N" would be read as one
            keys.append(_tuple(_tuple(map(_literal, (part.name, part.type))) for part in attributes))
    return f"tr.Index({', '.join(_key_options(keys))})"


def _key_attribute(attribute: KeyAttribute) -> str:
    if attribute.type == "S":
        return _literal(attribute.name)
    return _tuple(map(_literal, (attribute.name, attribute.type)))


def _entity(entity: Entity, name: str, table: str) -> list[str]:
    arguments = ["tr.Entity", f"table={table}", *_key_options(map(_literal, entity.key))]
    if entity.tag:
        arguments.append(f"tag={_tuple(map(_literal, entity.tag))}")
    if entity.indexes:
        templates = {index: _tuple(map(_literal, texts)) for index, texts in entity.indexes.items()}
        arguments.append(_indexes_option(templates))
    body = [line for field in entity.fields for line in _field(field)] or [f"{_INDENT}pass"]
    return [*_comments(entity.comments), _call(f"class {name}", arguments, ":"), *body]


def _field(field: Field) -> Iterator[str]:
    yield from _comments([field.comment], _INDENT)
    annotation = field.type
    if field.optional and field.type != "Any":
        annotation += " | None"
    line = f"{_INDENT}{field.name}: Attr[{annotation}]"
    if field.attribute is None:
        yield f"{line} = tr.from_key()"
        return
    arguments = []
    if field.attribute != field.name:
        arguments.append(_literal(field.attribute))
    if field.optional:
        arguments.append("default=None")
    yield f"{line} = tr.attr({', '.join(arguments)})" if arguments else line


def _key_options(keys: Iterable[str]) -> list[str]:
    return [f"{option}={key}" for option, key in zip(("pk", "sk"), keys, strict=False)]


def _indexes_option(values: dict[str, str]) -> str:
    entries = [f"{_literal(name)}: {value}" for name, value in sorted(values.items())]
    if len(entries) == 1:
        return f"indexes={{{entries[0]}}}"
    lines = "".join(f"{_INDENT * 2}{entry},\n" for entry in entries)
    return f"indexes={{\n{lines}{_INDENT}}}"


def _call(start: str, arguments: Sequence[str], end: str = "") -> str:
    line = f"{start}({', '.join(arguments)}){end}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    lines = "".join(f"{_INDENT}{argument},\n" for argument in arguments)
    return f"{start}(\n{lines}){end}"


def _tuple(values: Iterable[str]) -> str:
    listed = list(values)
    return f"({', '.join(listed)}{',' if len(listed) == 1 else ''})"


def _literal(text: str) -> str:
    """Returns a string literal on one line, with whatever does not print escaped."""
    escaped = ('\\"' if character == '"' else repr(character)[1:-1] for character in text)
    return f'"{"".join(escaped)}"'


def _comments(comments: Iterable[str], indent: str = "") -> list[str]:
    start = f"{indent}# "
    wrapper = textwrap.TextWrapper(_WIDTH, start, start, break_long_words=False, break_on_hyphens=False)
    return [line for comment in comments for line in wrapper.wrap(comment)]
