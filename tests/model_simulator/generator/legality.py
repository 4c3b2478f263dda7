"""The manual's rules for a declaration. Drawing, editing and shrinking keep only models that pass.

Each generator here yields one truth value for each rule.
"""

from graphlib import TopologicalSorter
from itertools import combinations

from tests.model_simulator.oracle.retention import PRESENCE, ROWS, retaining_parts
from tests.model_simulator.specs import (
    SCALARS,
    SUMS,
    Follow,
    Function,
    Storage,
    has_mutations,
    is_consumer,
    original,
    parse_template,
    placeholders,
)

_FIELD_TYPES = {"S": ("str", "int", "Decimal", "bytes"), "N": ("int", "Decimal"), "B": ("bytes",)}


def is_legal(models):
    try:
        return all(_rules(models))
    except (KeyError, ValueError, IndexError, AttributeError, RecursionError):
        return False  # something names a field or a source that is not there, or fields make a cycle


def _rules(models):
    yield models.projections
    yield all(models.entity(view.name) for view in models.views if view.embedded)
    TopologicalSorter(_inputs_by_field(models)).prepare()
    elements = [element for element in models.elements if element.name in map(original, models.sources)]
    for entity in (*models.entities, *elements):
        yield _has_fields(models, entity.name, placeholders(entity.key + entity.index))
        for field in entity.fields:
            origins = [origin for _, origin in models.origins(entity.name, field.name)]
            yield all(origin.type == field.type for origin in origins if origin.derived)
    yield all(models.field(element.holder, element.listed_in) for element in elements)
    for projection in models.projections:
        yield all(models.field(source, name) for source, name in projection.reads())
        yield projection.log == "streams" or not models.upstream(projection)
        if isinstance(projection, Function):
            yield models.source(projection.source)
            if element := models.element(projection.source):
                yield from _rules_for_function_of(models, element, projection)
        else:
            yield from _view_rules(models, projection)
    views = [models.source(view.name) for view in models.views if not view.embedded]
    for one, other in combinations([*models.entities, *views], 2):
        yield one.table != other.table or (one.tag and other.tag) or _are_apart(one.table, one.key, other.key)


def _inputs_by_field(models):
    """Returns what each derived field reads of all that tailrace keeps. A view counts as one field."""
    inputs = {}
    for view in models.views:
        for member in view.maintained if view.embedded else [None]:
            read = view.reads(member)
            sources = [member.source] if member else view.sources
            node = (view.name, member.name) if member else view.name
            inputs[node] = [(owner, field.name) for each in read for owner, field in models.origins(*each)]
            inputs[node] += [original(source) for source in sources if models.is_view(source)]
    return inputs


def _has_fields(models, source, names):
    return all(models.field(source, name) for name in names)


def _rules_for_function_of(models, element, function):
    """A map has no key, so only what it inherits is ever updated."""
    if is_consumer(function):
        for name in function.fields:
            yield any(origin.inherits for _, origin in models.origins(element.name, name))
        yield function.follow.events != ("updated",) or any(field.inherits for field in element.fields)


def _view_rules(models, view):
    yield view.sources
    storage = models.storage(view)
    attributes = [part.attribute for part in (*view.key_fields, *view.members)]
    yield len(set(attributes)) == len(attributes)
    for member in view.maintained:
        yield from _member_rules(models, view, member, storage)
    yield from _retention_rules(models, view)
    if view.embedded:
        yield view.maintained
        mutated = [member.source for member in view.maintained if member.mutation]
        holders = [models.holder(source).name for source in mutated]
        yield view.name not in holders and len(set(holders)) == len(holders)
        return
    if view.history or view.mutation:
        yield storage is Storage.COPY and not view.where and not view.sparse
    if view.expiry:
        yield view.expiry.field in models.key_types(view) and not has_mutations(view)
    if view.mutation:
        yield not models.upstream(view)
    if storage is Storage.AGGREGATE:
        yield {member.source for member in view.maintained} == set(view.sources)
    if view.where:
        yield [source for source, _ in view.where] == view.sources
    yield from _key_rules(models, view)


def _retention_rules(models, view):
    """How tailrace's own writes are batched is not promised, so what they would leave behind is not known."""
    parts = retaining_parts(models, view)
    if models.views_read(view):
        yield not parts
    if models.derived_read(view):
        yield ROWS not in parts and parts.get(PRESENCE.name, Follow()).tracks_table
    for member in view.maintained:
        if models.derived_read(view, member):
            yield view.follow_of(member).tracks_table


def _member_rules(models, view, member, storage):
    bindings = view.bindings(member.source, member)
    yield all(models.bound_type(binding) for binding in bindings.values())
    if member.verb == "maximum":
        yield models.field(member.source, member.field).type in SCALARS
    if member.verb == "top":
        yield member.columns
        yield member.mutation == (member.size is None)
    if member.mutation:
        yield storage is not Storage.SPARSE and not models.is_view(member.source)
        yield not models.derived_read(view, member)
        yield member.verb in SUMS or (member.verb in ("top", "latest") and not models.element(member.source))
        if member.verb not in SUMS:
            yield member.follow == Follow(on=("created",))
        if member.verb == "latest":
            yield member.by == member.field and models.field(member.source, member.by).type in SCALARS
            yield not models.tells_apart(view, member.source, member)


def _key_rules(models, view):
    for field in view.key_fields:
        yield sorted(binding.source for binding in field.bindings) == view.sources
        yield len({models.bound_type(binding) for binding in field.bindings}) == 1
    for source in view.sources:
        fanning_out = [binding for binding in view.bindings(source).values() if binding.each]
        yield len(fanning_out) <= 1
    yield sorted(placeholders(view.key)) == sorted(field.name for field in view.key_fields)
    table = models.table_of(view)
    yield from _template_rules(models, view, table.key, view.key)
    if view.index:
        yield from _template_rules(models, view, table.index, view.index)
        yield not any(
            member.mutation and member.name in placeholders(view.index) for member in view.maintained
        )


def _template_rules(models, view, attributes, templates):
    stored = {part.attribute: part.name for part in (*view.key_fields, *view.members)}
    for (attribute, kind), template in zip(attributes, templates, strict=True):
        if kind != "S":  # it is one field, or one constant
            (piece,) = parse_template(template)
            yield not piece.text if piece.name else kind == "B" or piece.text.isdigit()
            yield not piece.width
        for _, name, width, case in parse_template(template):
            if name:
                declared = models.field(view.name, name).type
                yield declared in _FIELD_TYPES[kind] and (declared == "int" or not width)
                yield not case or (kind, declared) == ("S", "str")
        if attribute in stored:
            name = stored[attribute]
            yield template == f"{{{name}}}" and (kind != "S" or models.field(view.name, name).type == "str")


def _are_apart(table, one, other):
    """Whether it is plain that no key fits both sets of templates."""
    for (_, kind), left, right in zip(table.key, one, other, strict=True):
        if not placeholders([left, right]) and left != right:
            return True
        if kind != "S":
            continue
        left_prefix = left.partition("{")[0]
        right_prefix = right.partition("{")[0]
        if not left_prefix.startswith(right_prefix) and not right_prefix.startswith(left_prefix):
            return True
        if table.delimiter and left.count("#") != right.count("#"):
            return True
    return False
