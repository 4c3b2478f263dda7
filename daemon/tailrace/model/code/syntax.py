"""Syntax as a description that is the same whatever the layout, the comments or Python's version."""

import ast
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tailrace.model.code.bodies import FunctionNode
from tailrace.plan.meaning import Description

_NO_MEANING = ("ctx", "kind", "type_comment", "annotation", "returns", "type_params")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_DYNAMIC = {
    "eval",
    "exec",
    "globals",
    "__import__",
    "import_module",
    "importlib.import_module",
    "sys.modules",
}
_FILE_READERS = {
    *("open", "read", "read_bytes", "read_text", "read_file", "from_file"),
    *("read_csv", "read_json", "read_parquet"),
}
_MUTATORS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end"),
    *("pop", "popitem", "popleft", "remove", "setdefault", "update"),
}


class Speller:
    """`meaning` gives what stands for a node that names something outside, and None for any other."""

    def __init__(self, meaning: Callable[[ast.AST], Description]) -> None:
        self._meaning = meaning
        self._locals: set[str] = set()
        self._numbers: dict[str, int] = {}

    def function(self, node: FunctionNode, global_names: Collection[str]) -> Description:
        """Without its name, its decorators, its defaults and the names of its local variables."""
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        self._locals = _renamable(node, positional[:1]) - set(global_names)
        parameters = [positional, arguments.vararg, arguments.kwonlyargs, arguments.kwarg]
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        return [isinstance(node, ast.AsyncFunctionDef), self.spell(parameters), self.spell(body)]

    def spell(self, node: Any) -> Description:
        if isinstance(node, list):
            return [self.spell(part) for part in node if not _is_docstring(part)]
        if not isinstance(node, ast.AST):
            return ascii(node)
        if (meaning := self._meaning(node)) is not None:
            return ["value", meaning]
        if isinstance(node, ast.Name | ast.arg):
            name = node.id if isinstance(node, ast.Name) else node.arg
            return self._numbers.setdefault(name, len(self._numbers)) if name in self._locals else [name]
        if isinstance(node, ast.JoinedStr):  # some versions add empty parts
            parts = [
                part for part in node.values if not (isinstance(part, ast.Constant) and part.value == "")
            ]
            return ["JoinedStr", self.spell(parts)]
        if isinstance(node, ast.AnnAssign) and node.value:
            return self.spell(ast.Assign([node.target], node.value))
        described: list[Description] = [type(node).__name__]
        for name, value in sorted(ast.iter_fields(node)):
            if name not in _NO_MEANING and value is not None and value != []:
                described.append([name, self.spell(value)])
        if isinstance(node, ast.ClassDef):  # libraries give a class's annotations a meaning
            described += [
                self.spell(line.annotation) for line in node.body if isinstance(line, ast.AnnAssign)
            ]
        return described


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _renamable(function: FunctionNode, first: list[ast.arg]) -> set[str]:
    """The variables that no caller can name, and that occur only as plain names."""
    variables = {parameter.arg for parameter in first}
    fixed: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                variables.add(node.id)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            fixed.update(node.names)
        elif node not in (function, *first) and not isinstance(
            node, ast.Attribute | ast.Constant | ast.keyword
        ):
            fixed.update(value for _, value in ast.iter_fields(node) if isinstance(value, str))
    return variables - fixed


def written_names(function: FunctionNode) -> Iterator[str]:
    """The variables and attributes that the function assigns or changes in place, as it would a cache."""
    constructs = getattr(function, "name", "") in _CONSTRUCTORS
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript) and not constructs:
            if not isinstance(node.ctx, ast.Load):
                yield _last_name(node)
            elif isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
                yield _last_name(node.value)


def _last_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "id", "") or getattr(node, "attr", "")


def looked_up(function: FunctionNode) -> set[ast.AST]:
    """The expressions that are only asked for one key, so that the order of their keys cannot matter."""
    found: set[ast.AST] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr == "get"):
            found.add(node.value)
        elif isinstance(node, ast.Compare) and isinstance(node.ops[-1], ast.In | ast.NotIn):
            found.add(node.comparators[-1])
    return found


def dynamic_lookups(function: FunctionNode, global_names: Collection[str]) -> list[str]:
    """How the function finds code or values by a name that is known only when it runs."""
    used = set(global_names)
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            used.add(f"{node.value.id}.{node.attr}")
    return sorted(used & _DYNAMIC)


def reads_a_file(statements: list[ast.stmt]) -> bool:
    calls = (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(_last_name(call.func) in _FILE_READERS for call in calls)


def starts_empty(statements: list[ast.stmt]) -> bool:
    """Whether these only assign None, zero or an empty container."""
    if len(statements) != 1 or not isinstance(statement := statements[0], ast.Assign | ast.AnnAssign):
        return False
    empty = ("None", "0", "{}", "[]", "set()", "dict()", "list()", "OrderedDict()", "Counter()")
    return statement.value is not None and ast.unparse(statement.value).removeprefix("collections.") in empty
