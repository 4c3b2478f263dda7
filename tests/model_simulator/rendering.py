"""Specs as the source text of a models file."""

import re

from tests.model_simulator.specs import ALIAS, EXPIRY_TIMES, Function, Other, original, placeholders
from tests.model_simulator.values import literal

INDEX = "byRank"
_HEAD = """\
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import tailrace as tr
from tailrace import Attr
"""
_FORMULAS = {
    "times": "{value} * {constant}",
    "prefix": "{value}[:{constant}]",
    "share": "share({value})",
    "split": "[{{'group': piece, 'score': {constant}}} for piece in {value}.split('#') * 2]",
}
_DIGESTS = {"str": "sum({}.upper().encode())", "bytes": "sum({})", "int": "{}", "Decimal": "int({})"}


def render(models, versions):
    """Returns the models file. `versions` has each projection's schema version, by name."""
    tables = [f"{_table_name(table)} = {_table(table)}" for table in models.tables]
    blocks = ["\n".join([_HEAD, *tables])]
    for entity in models.entities:
        blocks += [_entity(models, entity, versions), *_alias(models, entity.name)]
    for element in models.elements:
        if element.name in map(original, models.sources):
            blocks += [_element(element), *_alias(models, element.name)]
    for view in models.views:
        if not view.embedded:
            blocks += [*_items(models, view), _view(models, view, versions), *_alias(models, view.name)]
    for projection in models.projections:
        if not isinstance(projection, Function):
            blocks += _items(models, projection) if projection.embedded else []
        elif projection.projector:
            blocks.append(_projector(models, projection, versions))
        else:
            blocks.append(_consumer(models, projection, versions))
    return "\n\n\n".join(blocks) + "\n"


def _call(function, *arguments, **options):
    """Returns a call whose arguments are given as source text. Options that are None are left out."""
    given = [f"{name}={value}" for name, value in options.items() if value is not None]
    return f"{function}({', '.join([*map(str, arguments), *given])})"


def _optional(value):
    """Returns a value as source text, or None so that its option is left out."""
    return None if value is None else literal(value)


def _unless_default(value, default):
    return None if value == default else literal(value)


def _mode(spec):
    return "'mutation'" if spec.mutation else None


def _indexes(spec):
    return repr({INDEX: spec.index}) if spec.index else None


def _field_list(owner, names):
    if not names:
        return None
    return "[" + ", ".join(f"{owner}.{name}" for name in names) + "]"


def _key(parts):
    return dict(zip(("pk", "sk"), map(repr, parts), strict=False))


def _table_name(table):
    return re.sub(r"\W", "_", table.name.lower())


def _table(table):
    indexes = None
    if table.index:
        indexes = f"{{{INDEX!r}: {_call('tr.Index', **_key_attributes(table.index))}}}"
    delimiter = _unless_default(table.delimiter, "")
    return _call(
        "tr.Table", repr(table.name), **_key_attributes(table.key), indexes=indexes, delimiter=delimiter
    )


def _key_attributes(key):
    attributes = []
    for name, kind in key:
        if kind == "S":
            attributes.append(name)
        else:
            attributes.append((name, kind))
    return _key(attributes)


def _class_name(models, name):
    view = models.by_name.get(name.lower())
    return f"{name}Renamed" if view and view.renamed else name


def _alias(models, name):
    """Returns the line that declares a source's alias, if something reads that."""
    if name + ALIAS not in models.sources:
        return []
    return [f"{name}{ALIAS} = tr.alias({_class_name(models, name)}, '{name.lower()}_again')"]


def _identity(projection, versions):
    version = versions.get(projection.name.lower(), 1)
    return {"schema_version": _unless_default(version, 1), "source": _optional(projection.log)}


def _follow(follow):
    on = follow.on
    if on and len(on) == 1:
        (on,) = on
    return {"on": _optional(on), "lifetime": follow.lifetime, "ignore_ttl": follow.ignore_ttl}


def _predicate(owner, predicate):
    if predicate is None:
        return None
    if predicate.operator == "~":
        return f"~{_predicate(owner, predicate.parts[0])}"
    if predicate.parts:
        return "(" + f" {predicate.operator} ".join(_predicate(owner, part) for part in predicate.parts) + ")"
    operands = ", ".join(
        f"{owner}.{operand.field}" if isinstance(operand, Other) else literal(operand)
        for operand in predicate.operands
    )
    if predicate.operator == "is_in":
        operands = f"[{operands}]"
    return f"{owner}.{predicate.field}.{predicate.operator}({operands})"


def _entity(models, entity, versions):
    tag = entity.tag
    if tag and len(entity.tag_values) > 1:
        tag = (entity.tag_attribute, entity.tag_values)
    options = {"table": _table_name(entity.table), **_key(entity.key)}
    options |= {"tag": _optional(tag), "indexes": _indexes(entity)}
    derived = []
    if derived_fields := models.by_name.get(entity.name.lower()):
        options |= _identity(derived_fields, versions)
        derived = [_derived(models, derived_fields, member) for member in derived_fields.members]
    return _class_of_fields(entity, _call(entity.name, "tr.Entity", **options), derived)


def _element(element):
    return _class_of_fields(element, f"{element.name}(tr.Element, of={element.holder}.{element.listed_in})")


def _class_of_fields(entity, heading, derived=()):
    """Returns a class, after the constants and helpers that its computed fields read."""
    body = [_field(entity, field) for field in entity.fields if not field.formula]
    body += derived
    above = []
    for field in entity.fields:
        if field.formula:
            constant = f"{entity.name}_{field.name}".upper()
            above.append(f"{constant} = {field.constant}")
            if field.formula == "share":
                helper = f"share_of_{entity.name.lower()}"
                above.append(f"def {helper}(value):\n    return 60 * {constant} // value")
            body += _computed(entity, field, constant)
    lines = [f"class {heading}:"]
    lines += [f"    {line}".rstrip() for line in body]
    return "\n\n\n".join([*above, "\n".join(lines)])


def _hint(field):
    if field.optional and field.type != "Any":
        return f"{field.type} | None"
    return field.type


def _field(entity, field):
    if field.inherits:
        return f"{field.name} = tr.inherit({entity.holder}.{field.inherits})"
    declaration = f"{field.name}: Attr[{_hint(field)}]"
    if field.type == "Any" and field.optional:
        declaration = f"{field.name}: Attr[Any | None]"
    if field.from_key:
        return f"{declaration} = tr.from_key()"
    arguments = []
    if field.path:
        arguments.append(f"path={(field.attribute, *field.path)!r}")
    elif field.stored_as:
        arguments.append(repr(field.stored_as))
    if field.optional:
        arguments.append("default=None")
    elif field.default is not None:
        arguments.append(f"default={literal(field.default)}")
    if not arguments:
        return declaration
    return f"{declaration} = {_call('tr.attr', *arguments)}"


def _computed(entity, field, constant):
    value = f"self.{field.reads}"
    formula = _FORMULAS[field.formula].format(value=value, constant=constant)
    formula = formula.replace("share(", f"share_of_{entity.name.lower()}(")
    if field.optional:
        formula = f"None if {value} is None else {formula}"
    return ["", "@tr.computed", f"def {field.name}(self) -> {_hint(field)}:", f"    return {formula}"]


def _bound(models, binding):
    field = f"{_class_name(models, binding.source)}.{binding.field}"
    return f"tr.each({field})" if binding.each else field


def _derived(models, view, member):
    differing = [field for field in member.finds if field.bindings[0].field != field.name]
    pairs = ", ".join(f"{field.name!r}: {_bound(models, field.bindings[0])}" for field in differing)
    key = None
    if pairs:
        key = f"lambda: {{{pairs}}}"
    declaration = _call("tr.derived", f"lambda: {_member(models, view, member)}", key=key)
    return f"{member.name}: tr.Derived[Any] = {declaration}"


def _item_name(view, member):
    return f"{view.name}{member.name.title()}Item"


def _copy(owner, field, preview, stored_as):
    if preview is None:
        return _call("tr.copy", f"{owner}.{field}", stored_as=_optional(stored_as))
    return _call("tr.preview", f"{owner}.{field}", preview, stored_as=_optional(stored_as))


def _items(models, view):
    return [_item(models, view, member) for member in view.members if member.verb == "top"]


def _item(models, view, member):
    """Returns the class of a top-n list's entries."""
    owner = _class_name(models, member.source)
    lines = [f"    {c.field} = {_copy(owner, c.field, c.preview, c.stored_as)}" for c in member.columns]
    return "\n".join([f"class {_item_name(view, member)}(tr.Item[{owner}]):", *lines])


def _member(models, view, member):
    stored_as = _optional(member.stored_as)
    if member.verb == "constant":
        return _call("tr.constant", literal(member.value), stored_as=stored_as)
    if member.verb == "expires":
        digest = _DIGESTS[models.key_types(view)[member.field]].format(member.field)
        time = f"{EXPIRY_TIMES}[({digest} + {member.value}) % {len(EXPIRY_TIMES)}]"
        return _call("tr.expires", f"lambda {member.field}: {time}", stored_as=stored_as)
    owner = _class_name(models, member.source)
    if member.verb == "copy":
        return _copy(owner, member.field, member.size, member.stored_as)
    arguments = [owner]
    if member.field:
        arguments = [f"{owner}.{member.field}"]
    options = {"by": member.by and f"{owner}.{member.by}"}
    if member.verb == "top":
        arguments = [member.size, _item_name(view, member)]
        options["descending"] = _unless_default(member.descending, True)
    else:
        options["preview"] = member.size
    options |= {"where": _predicate(owner, member.where), **_follow(member.follow)}
    return _call(f"tr.{member.verb}", *arguments, **options, mode=_mode(member), stored_as=stored_as)


def _key_field(models, field):
    stored_as = _optional(field.stored_as)
    first, *others = field.bindings
    if first.each and not others:
        return _call("tr.each", f"{_class_name(models, first.source)}.{first.field}", stored_as=stored_as)
    return _call("tr.key", *(_bound(models, binding) for binding in field.bindings), stored_as=stored_as)


def _view_where(models, view):
    predicates = [_predicate(_class_name(models, source), predicate) for source, predicate in view.where]
    if len(predicates) > 1:
        return f"({', '.join(predicates)})"
    return next(iter(predicates), None)


def _view(models, view, versions):
    name = None
    if view.renamed:
        name = repr(view.name.lower())
    options = {
        "table": view.table and _table_name(view.table),
        **_key(view.key),
        "where": _view_where(models, view),
        "sparse": view.sparse or None,
        "history": view.history or None,
        **_follow(view.follow),
        "mode": _mode(view),
        "indexes": _indexes(view),
        "name": name,
        **_identity(view, versions),
    }
    lines = [f"class {_call(_class_name(models, view.name), 'tr.View', **options)}:"]
    lines += [f"    {field.name} = {_key_field(models, field)}" for field in view.key_fields]
    lines += [f"    {member.name} = {_member(models, view, member)}" for member in view.members]
    return "\n".join(lines)


def _projector(models, projector, versions):
    """Returns a projector, whose mapper reads its constant in the way that `form` names."""
    owner = _class_name(models, projector.source)
    name = projector.name.lower()
    key = None
    if projector.keyed:
        key = _field_list(owner, placeholders(models.source(projector.source).key)[::-1])
    options = {
        "sink": "'memory'",
        "where": _predicate(owner, projector.where),
        **_identity(projector, versions),
    }
    decorator = _call("tr.projector", owner, key=key, **options)
    constant = f"{name.upper()}_CONSTANT"
    values = {field: f"row.{field}" for field in projector.fields}
    if projector.form == "closure":
        document = _call("dict", **values, constant="constant")
        return (
            f"def make_{name}(constant):\n    def {name}(row):\n        return {document}\n\n"
            f"    return {name}\n\n\n{name} = {decorator}(make_{name}({projector.constant}))"
        )
    blocks = [f"{constant} = {projector.constant}"]
    result = "dict"
    if projector.form == "helper":
        blocks.append(f"def constant_of_{name}():\n    return {constant}")
        constant = f"constant_of_{name}()"
    elif projector.form == "dataclass":
        result = f"{projector.name}Record"
        hints = [f"    {field}: Any" for field in (*projector.fields, "constant")]
        blocks.append("\n".join(["@dataclass", f"class {result}:", *hints]))
    document = _call(result, **values, constant=constant)
    blocks.append(f"@{decorator}\ndef {name}(row: {owner}) -> {result}:\n    return {document}")
    return "\n\n\n".join(blocks)


def _consumer(models, consumer, versions):
    """Returns a consumer that notes some fields of each image, and for an element its item's key."""
    owner = consumer.source
    options = {
        "where": _predicate(owner, consumer.where),
        **_follow(consumer.follow),
        "fields": _field_list(owner, consumer.fields),
        "backfill": _unless_default(consumer.backfill, True),
        **_identity(consumer, versions),
    }
    noted = _field_list("row", models.noted_by(consumer)) or "[]"
    if models.element(owner):
        noted = f"[*change.key.values(), *{noted}]"
    raw = "None"
    if consumer.raw:
        raw = "(change.raw_old, change.raw_new)"
    return (
        f"DELIVERED = []\n\n\n@{_call('tr.consumer', owner, **options)}\n"
        f"async def {consumer.name.lower()}(change):\n"
        f"    old, new = (None if row is None else {noted} for row in (change.old, change.new))\n"
        f"    DELIVERED.append((change.event, old, new, change.backfill, change.idempotency_key, {raw}))"
    )
