"""Which modules are the user's own, and what their source says."""

import ast
import linecache
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class UserModules:
    """All but the standard library and installed packages, of which those that hold the models count too."""

    def __init__(self, declaring: Iterable[str]) -> None:
        self._packages = {package_of(name) for name in declaring} - sys.stdlib_module_names

    def has(self, name: str, file: str | None) -> bool:
        package = package_of(name)
        if package == "tailrace":
            return False
        if package in self._packages:
            return True
        if file is None:
            return package not in sys.stdlib_module_names and package not in sys.builtin_module_names
        path = Path(file)
        installed = "site-packages" in path.parts or "dist-packages" in path.parts
        return not (installed or path.is_relative_to(_STANDARD_LIBRARY))

    def has_namespace(self, namespace: Mapping[str, Any]) -> bool:
        file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
        return self.has(namespace.get("__name__") or "", file)

    def has_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return self.has_namespace(vars(module) if module else {"__name__": kind.__module__})


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def tree_of(file: str, namespace: dict[str, Any]) -> ast.Module:
    """Empty if the source cannot be read."""
    linecache.checkcache(file)
    try:
        return _parse("".join(linecache.getlines(file, namespace)))
    except (SyntaxError, ValueError):
        return _parse("")


@lru_cache(maxsize=64)
def _parse(text: str) -> ast.Module:
    return ast.parse(text)


def statements_that_make(name: str, namespace: dict[str, Any]) -> list[ast.stmt]:
    """The statements at a module's top level that bind the name, or change its value in place."""
    tree = tree_of(namespace.get("__file__") or "", namespace)
    return [statement for statement in tree.body if _makes(statement, name)]


def statements_that_fill(name: str, namespace: dict[str, Any]) -> list[ast.stmt]:
    """Those that make it, those that hand it to a call, and those that call a helper which does either."""
    tree = tree_of(namespace.get("__file__") or "", namespace)

    def fills(statement: ast.stmt) -> bool:
        if isinstance(statement, _DEFINITIONS):
            return _makes(statement, name)
        lines = [
            statement,
            *(line for f in helpers_called([statement], namespace) for line in _lines(f, name)),
        ]
        return any(_makes(line, name) or _hands_over(line, name) for line in lines)

    return list(filter(fills, tree.body))


def helpers_called(statements: list[ast.stmt], namespace: dict[str, Any]) -> list[ast.FunctionDef]:
    """The module's own functions that these call, directly or through each other."""
    tree = tree_of(namespace.get("__file__") or "", namespace)
    uncalled = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    called: list[ast.FunctionDef] = []
    due = list(statements)
    while due:
        for node in ast.walk(due.pop()):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in uncalled:
                called.append(uncalled.pop(node.func.id))
                due.append(called[-1])
    return called


def _lines(function: ast.FunctionDef, name: str) -> list[ast.stmt]:
    """None if the name is one of its own variables."""
    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Global) and name in node.names for node in nodes):
        return function.body
    own = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own.update(node.arg for node in nodes if isinstance(node, ast.arg))
    return [] if name in own else function.body


def _hands_over(statement: ast.stmt, name: str) -> bool:
    """To a call that is made for its effect."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            if any(isinstance(argument, ast.Name) and argument.id == name for argument in given):
                return True
    return False


def _makes(node: ast.AST, name: str) -> bool:
    if isinstance(node, _DEFINITIONS):
        return node.name == name
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return _root_name(node) == name
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return isinstance(node.value.func, ast.Attribute) and _root_name(node.value.func) == name
    return any(_makes(child, name) for child in ast.iter_child_nodes(node))


def _root_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
