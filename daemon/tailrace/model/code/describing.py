"""A function with the functions, classes and values that it reaches, as one description."""

import ast
import copy
import dataclasses
import inspect
import json
import string
import sys
import threading
from argparse import Namespace
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from configparser import RawConfigParser
from enum import Enum, EnumType
from functools import cached_property, partial, partialmethod
from pathlib import Path
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, get_args, get_origin, is_typeddict

from tailrace.model.code.bodies import Binding, Body, body_of, global_bindings, resolve, source_module
from tailrace.model.code.classes import members_of, state_of
from tailrace.model.code.modules import (
    UserModules,
    helpers_called,
    package_of,
    statements_that_fill,
    statements_that_make,
    tree_of,
)
from tailrace.model.code.reads import RowReads
from tailrace.model.code.syntax import (
    Speller,
    dynamic_lookups,
    looked_up,
    reads_a_file,
    starts_empty,
    written_names,
)
from tailrace.model.code.values import describe_simple, library_name
from tailrace.model.entities import Attr, Computed
from tailrace.model.functions import FirstSeen
from tailrace.model.members import Member
from tailrace.model.projectors import Declared
from tailrace.model.rows import Descriptor, Row
from tailrace.plan.meaning import Description

_SEQUENCES = (list, tuple, deque)
_MAPPINGS = (dict, MappingProxyType, ChainMap)
_RECORDS = (SimpleNamespace, Namespace, string.Template)


class DynamicLookup(Exception):
    """Says what cannot be seen, since only running the code would show it."""


class MadeFromFile(Exception):
    """Names a library's object whose statements stay the same when the file that they read changes."""


@dataclasses.dataclass(frozen=True)
class Subject:
    """One mapper or computed field."""

    reads: RowReads
    field: Callable[[str], Description]  # how the model's field gets its value, code aside
    modules: UserModules
    folder: Path | None  # of the models; None for those typed at a prompt, which no daemon can load
    first_seen: FirstSeen


class Describer:
    """Functions, classes and objects are numbered as they are met, so their names mean nothing."""

    def __init__(self, subject: Subject, known_written: Iterable[str] = ()) -> None:
        self.written = set(known_written)  # the names that the code met so far changes as it runs
        self.unseen: list[str] = []  # what cannot be described, in words
        self._subject = subject
        self._modules = subject.modules
        self._met: dict[object, tuple[int, object]] = {}  # holds each object, so that its id stays its own
        self._open_containers: list[int] = []

    def root(self, function: object) -> Description:
        reads = self._subject.reads
        return [self.value(function), self.value(reads.model) if reads.everything else None]

    def value(self, value: Any) -> Description:
        if (simple := describe_simple(value, self._subject.folder)) is not None:
            return simple
        if type(value) in (*_SEQUENCES, *_MAPPINGS, set, frozenset):
            return self._content(value)
        if type(value) is threading.local:
            held = self._as_first_seen(Binding(vars(value), "", value))
            return ["thread's", self._named(held, value)] if held else ["no value"]
        if isinstance(value, MethodType):
            return ["method", self.value(value.__func__), self.value(value.__self__)]
        if id(value) in self._met:
            return ["again", self._met[id(value)][0]]
        self._met[id(value)] = len(self._met), value
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType) and self._modules.has_namespace(value.__globals__):
            return self._function(value)
        if self._modules.has_class(type(value)):
            return self._instance(value)
        return self._library_object(value)

    def _cannot_see(self, what: str) -> Description:
        self.unseen.append(what)
        return ["unseen"]

    # Variables

    def _binding(self, binding: Binding, ordered: bool = True) -> Description:
        value, name, holder = binding
        if name in self.written or isinstance(value, defaultdict):
            value = self._as_first_seen(binding)
            # What is in it by now was put there at import, as by a `register()`.
            if (
                _is_empty(value)
                and isinstance(holder, dict)
                and starts_empty(statements_that_make(name, holder))
            ):
                return ["cache"]
        unseen = len(self.unseen)
        if not ordered and type(value) is dict:
            value = {key: value[key] for key in self._in_order(value)}
        described = self.value(value)
        if len(self.unseen) > unseen and isinstance(holder, dict):
            # A library's object is known by the statements that make it.
            hidden = self.unseen[unseen:]
            del self.unseen[unseen:]
            origin = self._origin(name, holder)
            if origin is None:
                self.unseen += hidden
            return [described, origin]
        return described

    def _as_first_seen(self, binding: Binding) -> Any:
        value, name, holder = binding
        if isinstance(value, dict | list | set | deque):
            value = copy.copy(value)
        return self._subject.first_seen.setdefault((id(holder), name), (holder, value))[1]

    def _origin(self, name: str, namespace: dict[str, Any]) -> Description:
        """None if the module's source does not show where the value comes from."""
        if (id(namespace), name) in self._met:
            return ["again", self._met[id(namespace), name][0]]
        statements = statements_that_fill(name, namespace)
        if not statements:
            return self._imported_origin(name, namespace)
        run = [
            statement for statement in statements if not isinstance(statement, ast.FunctionDef | ast.ClassDef)
        ]
        if reads_a_file([*run, *helpers_called(run, namespace)]):
            raise MadeFromFile(name)
        self._met[id(namespace), name] = len(self._met), namespace
        outer = global_bindings(namespace, frozenset(namespace))
        del outer[name]
        spelled = Speller(lambda node: self._outside(node, outer, set())).spell(statements)
        imported = self._imported_origin(name, namespace)
        return spelled if imported is None else [spelled, imported]

    def _imported_origin(self, name: str, namespace: dict[str, Any]) -> Description:
        for node in ast.walk(tree_of(namespace.get("__file__") or "", namespace)):
            if not isinstance(node, ast.ImportFrom):
                continue
            for alias in node.names:
                original = name if alias.name == "*" else alias.name
                module = sys.modules.get(source_module(node, namespace))
                if module is None or (alias.asname or original) != name or original not in vars(module):
                    continue
                if not self._modules.has_namespace(vars(module)):
                    return ["library", package_of(module.__name__), original]
                return self._origin(original, vars(module))
        return None

    def _named(self, values: Mapping[str, Any], holder: object) -> Description:
        return [[name, self._binding(Binding(values[name], name, holder))] for name in sorted(values)]

    # Code

    def _function(self, function: FunctionType) -> Description:
        body = body_of(function, self._modules)
        if body.node is None:
            code = self._compiled(function, body)
        else:
            if dynamic := dynamic_lookups(body.node, body.global_names):
                raise DynamicLookup(f"what {function.__name__} reaches through {dynamic[0]}")
            self.written.update(written_names(body.node))
            lookups = looked_up(body.node)
            speller = Speller(lambda node: self._outside(node, body.outer, lookups))
            code = speller.function(body.node, body.global_names)
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        given = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
        defaults = dict(given) | (function.__kwdefaults__ or {})
        return ["function", code, self._named(defaults, function), self._named(state_of(function), function)]

    def _compiled(self, function: FunctionType, body: Body) -> Description:
        if self._subject.folder is not None:
            return self._cannot_see(f"the source of {function.__name__}")
        outer = [[name, self._binding(body.outer[name])] for name in sorted(body.outer)]
        return [self.value(function.__code__), outer]

    def _outside(self, node: ast.AST, outer: Mapping[str, Binding], lookups: set[ast.AST]) -> Description:
        if isinstance(node, ast.Attribute) and node in self._subject.reads.places:
            return self._row_member(node.attr, isinstance(node.value, ast.Name))
        if isinstance(node, ast.Attribute) and node.attr == "__name__":
            named = resolve(node.value, outer, self._modules)
            if named and isinstance(named.value, type | FunctionType):
                return ["name", named.value.__name__]
        binding = resolve(node, outer, self._modules)
        return self._binding(binding, ordered=node not in lookups) if binding else None

    def _row_member(self, name: str, direct: bool) -> Description:
        reads = self._subject.reads
        definitions = reads.definitions(name)
        if not definitions:
            return ["row", name]
        members = [self._binding(Binding(member, name, reads.model)) for member in definitions]
        return ["row", direct, self._subject.field(name), members]

    def _module(self, module: ModuleType) -> Description:
        namespace = vars(module)
        if not self._modules.has_namespace(namespace):
            return ["module", module.__name__]
        return ["module", self._named({n: v for n, v in namespace.items() if n[:2] != "__"}, namespace)]

    # Classes and objects

    def _class(self, kind: type) -> Description:
        if not self._modules.has_class(kind):
            return library_name(kind)
        if is_typeddict(kind):
            return library_name(dict)
        bases = [self.value(base) for base in kind.__bases__]
        if self._built_by_a_library(kind):
            return [self._cannot_see(f"all of the class {kind.__name__}, which a library builds"), bases]
        described = ["class", bases, self._named(members_of(kind, self._modules), kind)]
        if self._modules.has_class(type(kind)):
            described.append(self.value(type(kind)))
        if isinstance(kind, EnumType):
            members: Mapping[str, Enum] = kind.__members__
            described += [[name, self.value(member.value)] for name, member in members.items()]
        if dataclasses.is_dataclass(kind):
            options = getattr(kind, "__dataclass_params__")  # noqa: B009
            described.append([options.eq, options.order])
            for field in dataclasses.fields(kind):
                defaults = [d for d in (field.default, field.default_factory) if d is not dataclasses.MISSING]
                described.append([field.name, field.init, field.kw_only is True, self.value(defaults)])
        if kind is self._subject.reads.model:
            described += filter(None, map(self._subject.field, sorted(self._subject.reads.model._tr_fields)))
        return described

    def _built_by_a_library(self, kind: type) -> bool:
        for base in (*kind.__mro__, *type(kind).__mro__):
            known = package_of(base.__module__) in (*sys.stdlib_module_names, "tailrace")
            if not (known or self._modules.has_class(base)):
                return True
        return hasattr(kind, "__attrs_attrs__")

    def _instance(self, instance: Any) -> Description:
        kind = type(instance)
        if isinstance(instance, Enum):  # its siblings do not matter
            users = [base for base in kind.__mro__ if self._modules.has_class(base)]
            methods = [self._named(members_of(base, self._modules), base) for base in users]
            return [
                "enum",
                instance.name,
                self.value(instance.value),
                isinstance(instance, str | int),
                methods,
            ]
        if isinstance(instance, Row):
            given = {name: getattr(instance, name) for name, f in instance._tr_fields.items() if f.given}
            return ["row", self.value(kind), self._named(given, instance)]
        return [
            "instance",
            self.value(kind),
            self._content(instance),
            self._named(state_of(instance), instance),
        ]

    def _content(self, value: Any) -> Description:
        """Of a container, a text or a number, whose class may be a subclass."""
        if id(value) in self._open_containers:
            return ["itself", self._open_containers.index(id(value))]
        self._open_containers.append(id(value))
        content: Description = None
        if isinstance(value, _MAPPINGS):
            content = ["map", [[self.value(key), self.value(part)] for key, part in list(value.items())]]
        elif isinstance(value, set | frozenset):
            content = ["set", [self.value(element) for element in self._in_order(value)]]
        elif isinstance(value, _SEQUENCES):
            content = ["sequence", [self.value(element) for element in value]]
        elif isinstance(value, partial):
            content = ["partial", self.value([value.func, value.args]), self._named(value.keywords, value)]
        elif isinstance(value, str | bytes | int | float):
            content = ascii(value.__getnewargs__())
        self._open_containers.pop()
        return content

    def _in_order(self, elements: Iterable[object]) -> list[Any]:
        """An order that does not depend on the hash seed."""

        def rank(element: object) -> str:
            if (simple := describe_simple(element, self._subject.folder)) is not None:
                return json.dumps(simple)
            trial = Describer(self._subject, self.written)
            trial._met = dict(self._met)
            return json.dumps(trial.value(element))

        return sorted(elements, key=rank)

    def _library_object(self, value: Any) -> Description:
        kind = type(value)
        if isinstance(value, Declared | Descriptor):
            return self._declaration(value)
        if "Logger" in kind.__name__:
            return ["logger"]
        if isinstance(value, Enum):
            return [library_name(kind), self.value(value.value)]
        if isinstance(value, property):
            return ["property", self.value(value.fget)]
        if isinstance(value, cached_property):
            return ["property", self.value(value.func)]
        if isinstance(value, staticmethod | classmethod):
            return [kind.__name__, self.value(value.__func__)]
        if isinstance(value, partialmethod):
            return ["partial", self.value([value.func, value.args, value.keywords])]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.value(value.co_consts)]
        if get_origin(value) or package_of(kind.__module__) == "typing":
            return ["type hint", self.value([get_origin(value), *get_args(value)])]
        if isinstance(value, RawConfigParser):
            sections = {name: dict(value.items(name, raw=True)) for name in value.sections()}
            interpolation = type(vars(value).get("_interpolation"))
            return [library_name(kind), self.value([dict(value.defaults()), sections, interpolation])]
        if isinstance(value, _RECORDS) or dataclasses.is_dataclass(value):
            return [library_name(kind), self._named(state_of(value), value)]
        if (content := self._content(value)) is not None:
            return [library_name(kind), content, self.value(getattr(value, "default_factory", None))]
        if callable(value) and hasattr(value, "__name__"):
            return self._library_function(value)
        return self._cannot_see(f"what an object of the class {kind.__name__} holds")

    def _library_function(self, function: Any) -> Description:
        if hasattr(function, "registry") and hasattr(function, "dispatch"):
            return ["dispatch", self.value(dict(function.registry))]
        inner = inspect.unwrap(function)
        if isinstance(inner, FunctionType) and self._modules.has_namespace(inner.__globals__):
            wrapped = self.value(function.__wrapped__)
            return wrapped if hasattr(function, "cache_info") else ["wrapped", wrapped]
        if isinstance(function, BuiltinMethodType | MethodWrapperType):
            receiver = function.__self__
            if receiver is not None and not isinstance(receiver, ModuleType):
                return ["method", function.__name__, self.value(receiver)]
        if "<locals>" in getattr(function, "__qualname__", ""):
            return self._cannot_see(f"what the library's function {function.__name__} was made with")
        return library_name(function)

    def _declaration(self, declared: Declared[Any, Any] | Descriptor[Any]) -> Description:
        if isinstance(declared, Declared | Computed):
            return self.value(declared.function)
        if isinstance(declared, Attr):
            return ["attr", self.value(declared.default)]
        if isinstance(declared, Member) and declared.verb in ("top", "constant"):
            return [declared.verb, self.value(declared.subject)]
        return ["member", declared.attribute(declared.name) if isinstance(declared, Member) else None]


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, int | dict | list | set) and not value)
