"""Declare derived data beside your entities, and the daemon keeps it exactly right."""

from tailrace.errors import BadRecord, ModelError, SetupError, TailraceError, Transient, UsageError
from tailrace.json_form import to_json
from tailrace.model.aliases import alias
from tailrace.model.elements import Element, inherit
from tailrace.model.entities import Attr, Derived, Entity, attr, computed, derived, from_key
from tailrace.model.fields import Field, Predicate
from tailrace.model.joins import cascade, join, lookup
from tailrace.model.members import (
    average,
    constant,
    copy,
    count,
    distinct,
    each,
    expires,
    key,
    latest,
    maximum,
    minimum,
    preview,
    top,
    total,
)
from tailrace.model.projectors import consumer, export, projector
from tailrace.model.relations import children, edge, refs, versioned
from tailrace.model.tables import Index, Table
from tailrace.model.views import Item, View
from tailrace.plan.changes import Change

__all__ = [
    "Attr",
    "BadRecord",
    "Change",
    "Derived",
    "Element",
    "Entity",
    "Field",
    "Index",
    "Item",
    "ModelError",
    "Predicate",
    "SetupError",
    "Table",
    "TailraceError",
    "Transient",
    "UsageError",
    "View",
    "alias",
    "attr",
    "average",
    "cascade",
    "children",
    "computed",
    "constant",
    "consumer",
    "copy",
    "count",
    "derived",
    "distinct",
    "each",
    "edge",
    "expires",
    "export",
    "from_key",
    "inherit",
    "join",
    "key",
    "latest",
    "lookup",
    "maximum",
    "minimum",
    "preview",
    "projector",
    "refs",
    "to_json",
    "top",
    "total",
    "versioned",
]
