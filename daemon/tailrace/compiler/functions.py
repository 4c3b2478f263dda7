"""Lowers mappers and computed fields, with the digests by which an edit of them is noticed."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from tailrace.compiler.fingerprints.bodies import Binding
from tailrace.compiler.fingerprints.classes import unmangled
from tailrace.compiler.fingerprints.describing import (
    BoundToThread,
    DynamicLookup,
    MadeFromFile,
    Subject,
    describe,
)
from tailrace.compiler.fingerprints.modules import UserModules, namespace_of
from tailrace.compiler.fingerprints.reads import RowReads
from tailrace.compiler.fingerprints.settings import process_settings
from tailrace.compiler.problems import DeclarationError
from tailrace.compiler.reach import Reach
from tailrace.model.entities import Attr, Computed, Derived
from tailrace.model.functions import SourceSummary, short_digest
from tailrace.model.members import ExpiresMember
from tailrace.model.projectors import Declared
from tailrace.model.rows import Row
from tailrace.plan.definition_text import literal
from tailrace.plan.entities import EntityPlan
from tailrace.plan.functions import UserFunction
from tailrace.plan.meaning import Description, describe_field, fingerprint
from tailrace.plan.values import Value, Values
from tailrace.user_code.failures import is_ctrl_c, text_of

_Holder: TypeAlias = Declared[Any, Any] | Computed[Any] | ExpiresMember[Any]


def takes_one(function: Any) -> bool:
    """Returns whether the function can be called with one argument."""
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def code_of(source: SourceSummary, model: type[Row]) -> str:
    """Returns a function's digest for a definition's text. It covers where the fields read come from."""
    digests: dict[str, str] = {}
    waiting = [source]
    while waiting:
        for name in waiting.pop().reads - digests.keys():
            field = model._tr_fields.get(name)
            if isinstance(field, Computed):
                digests[name] = field.source.digest
                waiting.append(field.source)
            elif isinstance(field, Attr) and field.path:
                digests[name] = literal([name, field.path, field.default])
            elif isinstance(field, Attr) and (field.stored_as or field.in_key or field.default is not None):
                digests[name] = literal([name, field.stored_as or name, field.in_key, field.default])
    if not digests:
        return source.digest
    of_fields = [digests[name] for name in sorted(digests)]
    return short_digest(" ".join([source.digest, *of_fields]))


def lower_function(
    declared: Declared[Any, Any] | Computed[Any],
    call: Callable[[Values], Value],
    model: type[Row],
    entity: EntityPlan,
) -> UserFunction:
    """Returns `call` with the fingerprint of the declared function, and the fields that it may read."""

    def field(name: str) -> Description:
        found = entity.fields.get(name)
        if found is None:
            return None
        if found.derived:
            return ["derived", name] if name in reads.names else None
        if found.origin.derived:  # whose kind may not be known yet
            return ["inherited", found.origin.name]
        if found.compute:
            return [str(found.kind), found.optional]
        return describe_field(entity, name)

    modules = UserModules([model.__module__, declared.declared_in])
    reads = RowReads(model, modules)
    digest = _fingerprint(declared, reads, field, modules)
    named = frozenset(reads.names & entity.fields.keys())
    derived = frozenset(name for name in named if entity.fields[name].derived)
    return UserFunction(call, digest, frozenset(entity.fields) if reads.everything else named, derived)


def fingerprint_of_expiry(member: ExpiresMember[Any], model: type[Row]) -> str:
    modules = UserModules([model.__module__, member.declared_in])
    return _fingerprint(member, RowReads(model, modules), lambda name: None, modules)


def _fingerprint(
    declared: _Holder, reads: RowReads, field: Callable[[str], Description], modules: UserModules
) -> str:
    """Returns the function's fingerprint, and notes in `reads` what it takes from a row."""
    folder = _folder(declared.declared_in)
    home = _home(declared, reads.model)
    try:
        if not isinstance(declared, ExpiresMember):  # which is given values, and no row
            reads.follow(declared.function)
            if reads.everything and Reach(declared.function, modules).includes(
                "tailrace.json_form", "to_json"
            ):
                # Other code that is handed a row sees no derived field unless it names one.
                fields = reads.model._tr_fields
                reads.names.update(name for name in fields if isinstance(fields[name], Derived))
        settings = process_settings(modules)
        subject = Subject(reads, field, modules, folder, declared.first_seen, home, settings)
        described, hidden = describe(declared.function, subject)
        digest = fingerprint(described)
    except DynamicLookup as unseen:
        raise _cannot_see(str(unseen)) from None
    except MadeFromFile as made:
        what, variable = made.args
        raise DeclarationError(
            f"tailrace cannot see what {what} takes from a file, so an edit would go unnoticed; read the "
            f"file into a variable at the top level, as with `TEXT = path.read_text()`, "
            f"and make {variable} from that"
        ) from None
    except BoundToThread:
        raise DeclarationError(
            "it reads a threading.local that is filled at import, and the threads that call it would find "
            "that empty; keep the value in a plain variable"
        ) from None
    except RecursionError:
        raise DeclarationError(
            "it reads a value that is nested too deeply to compare between deploys; "
            "build that in a function under functools.cache"
        ) from None
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        raised = text_of(error, repr)
        raise DeclarationError(f"looking at what it imports or reads raised {raised}; mend that") from None
    if hidden:
        what, name, _ = hidden[0]
        if name:
            what = f"{what} (in `{name}`)"
        raise _cannot_see(what)
    return digest


def _cannot_see(what: str) -> DeclarationError:
    return DeclarationError(
        f"tailrace cannot see {what}, so an edit would go unnoticed; define it with a "
        "plain def, class or assignment at the top level of a .py file, and use it by that name"
    )


def _home(declared: _Holder, model: type[Row]) -> Binding | None:
    """Returns the entity's attribute or the module's variable that holds the declaration."""
    for base in model.__mro__:
        for name, value in vars(base).items():
            if value is declared:
                return Binding(value, unmangled(name, base), base)
    namespace = namespace_of(declared.declared_in)
    for name, value in namespace.items():
        if value is declared:
            return Binding(value, name, namespace)
    return None


def _folder(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or file.startswith("<"):
        return None
    return Path(file).parent
