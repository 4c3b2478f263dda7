"""A function's digest for the text of a definition, which must stay what the first release computes."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

FirstSeen: TypeAlias = dict[tuple[int, str], tuple[object, object]]
"""By its holder's id and its name: the holder, and a copy of a variable that the code changes as it runs."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED = ("ctx", "kind", "type_comment", "annotation", "returns")


@dataclass(frozen=True)
class Source:
    digest: str = ""  # the same whatever the name, comments, layout, docstring or Python version
    reads: frozenset[str] = frozenset()  # attributes taken from the first argument


def source_of(function: Callable[..., Any]) -> Source:
    node = _definition(function)
    if node is None:
        return Source()
    body: object = node.body
    if not isinstance(node, ast.Lambda) and ast.get_docstring(node) is not None:
        body = node.body[1:]
    first = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)][:1]
    reads = frozenset(
        n.attr
        for n in ast.walk(node)
        if isinstance(n, ast.Attribute) and isinstance(n.value, ast.Name) and n.value.id in first
    )
    return Source(short_digest(_spell([node.args, body])), reads)


def calling_module() -> str:
    """The name of the nearest module on the stack that is not tailrace's."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("tailrace."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _definition(function: Callable[..., Any]) -> _Function | None:
    try:
        code = inspect.unwrap(function).__code__
        tree = _parse("".join(inspect.findsource(code)[0]))
    except (AttributeError, OSError, SyntaxError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, _Function) and getattr(node, "name", "<lambda>") == code.co_name:
            start = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
            if start == code.co_firstlineno:
                return node
    return None


@lru_cache(maxsize=1)
def _parse(text: str) -> ast.Module:
    return ast.parse(text)


def _spell(node: object) -> str:
    """Like `ast.dump`, without the empty fields and empty f-string parts that differ between versions."""
    if isinstance(node, list):
        return f"[{','.join(map(_spell, node))}]"
    if isinstance(node, ast.JoinedStr):
        return "f" + _spell([v for v in node.values if not (isinstance(v, ast.Constant) and v.value == "")])
    if not isinstance(node, ast.AST):
        return ascii(node)
    parts = sorted(
        (n, v) for n, v in ast.iter_fields(node) if n not in _IGNORED and v is not None and v != []
    )
    return f"{type(node).__name__}({','.join(f'{name}={_spell(value)}' for name, value in parts)})"
