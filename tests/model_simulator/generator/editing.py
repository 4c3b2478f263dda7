"""The edits that people make to their models. Each returns None where it does not fit."""

from dataclasses import replace

from tests.model_simulator.generator.entities import draw_elements, draw_gained_entity, with_path
from tests.model_simulator.generator.legality import is_legal
from tests.model_simulator.generator.members import draw_derived_field, draw_member
from tests.model_simulator.generator.pools import POOLS
from tests.model_simulator.generator.predicates import draw_predicate, nudged
from tests.model_simulator.generator.projections import (
    free_name,
    legal_with,
    with_new_expiry,
    with_new_key,
    with_new_projection,
    with_new_where,
)
from tests.model_simulator.generator.sources import draw_binding
from tests.model_simulator.oracle.application import OTHER_TAG
from tests.model_simulator.specs import CASES, Function, Storage, cases_in, swapped

_ATTEMPTS = 20
# What a member may become, in a seed with that leaning.
_NEAR_VERBS = {
    "total": ("averages", "average"),
    "average": ("averages", "total"),
    "maximum": ("distinct", "distinct"),
    "distinct": ("distinct", "maximum"),
}


def edited(dice, models):
    """Returns other legal models, or the same if no edit fits."""
    for _ in range(_ATTEMPTS):
        if dice.chance(0.1):
            result = _gain_table(dice, models)
        elif dice.chance(0.3):
            result = dice.choice(_MODEL_EDITS)(dice, models)
        else:
            result = _edit_projection(dice, models)
        if result and result != models and is_legal(result):
            return result
    return models


def _edit_projection(dice, models):
    projection = dice.choice(models.projections)
    if isinstance(projection, Function):
        changed = _edit_function(dice, models, projection)
    else:
        changed = dice.choice(_VIEW_EDITS)(dice, models, projection)
    if changed is None:
        return None
    return legal_with(models, changed)


def _gain_table(dice, models):
    """Adds an entity in a new table, and a projection that reads it."""
    entity = draw_gained_entity(dice, models.entities)
    if entity is None:
        return None
    elements = models.elements + draw_elements(dice, [entity])
    larger = replace(models, entities=(*models.entities, entity), elements=elements)
    for _ in range(_ATTEMPTS):
        result = with_new_projection(dice, larger)
        if any(entity.table in result.tables_read(projection) for projection in result.projections):
            return result
    return None


def _retire_projection(dice, models):
    retired = dice.choice(models.projections)
    return replace(models, projections=tuple(p for p in models.projections if p is not retired))


def _edit_field(dice, models):
    """Changes the constant that a computed field reads, a default, a path, or what an element inherits."""
    entity = dice.choice(models.entities + models.elements)
    read = [(source, name) for projection in models.projections for source, name in projection.reads()]
    in_use = [
        field
        for source, name in read
        for owner, field in models.origins(source, name)
        if owner == entity.name
    ]
    field = dice.choice([*entity.fields, *in_use * 8])
    if field.formula:
        changed = replace(field, constant=field.constant + 1)
    elif field.inherits:
        alike = [other for other in models.entity(entity.holder).fields if other.type == field.type]
        other = dice.choice(alike)
        changed = replace(field, inherits=other.name, optional=other.optional)
    elif field.path and (field.optional or field.default is not None):
        changed = with_path(dice, field)
    elif field.default is not None and field.name != "labels":
        changed = replace(field, default=POOLS[field.name][1])
    else:
        return None
    return models.having_entity(replace(entity, fields=swapped(entity.fields, changed)))


def _add_tag_value(dice, models):
    """Has an entity take items that were someone else's."""
    entity = dice.choice(models.entities)
    is_taken = any(other.tag and OTHER_TAG in other.tag_values for other in models.entities)
    # After a rollback, such items would be left with derived fields that no one keeps.
    if not entity.tag or is_taken or entity.name.lower() in models.by_name:
        return None
    return models.having_entity(replace(entity, tag=(*entity.tag, OTHER_TAG)))


def _edit_function(dice, models, function):
    if function.projector and dice.chance(0.6):
        return replace(function, constant=function.constant + 1)
    return replace(function, where=_other_predicate(dice, models, function.source, function.where))


def _other_predicate(dice, models, source, predicate):
    if predicate and dice.chance(0.5):
        return nudged(predicate)
    return draw_predicate(dice, models, source)


def _new_member(dice, models, view, name):
    if view.embedded:
        return draw_derived_field(dice, models, view.name, name)
    source = dice.choice(view.sources)
    if models.storage(view) is Storage.COPY and dice.chance(0.7):
        return draw_member(dice, models, source, name, verbs=["copy"])
    return draw_member(dice, models, source, name)


def _add_member(dice, models, view):
    member = _new_member(dice, models, view, free_name(dice, view))
    if member is None:
        return None
    return replace(view, members=(*view.members, member))


def _edit_member(dice, models, view):
    """Removes, renames or redefines a member."""
    if not view.members:
        return None
    member = dice.choice(view.members)
    name = free_name(dice, view)
    options = [
        None,
        replace(member, name=name, stored_as=None),
        replace(member, name=name, stored_as=member.attribute),
        _new_member(dice, models, view, member.name),
    ]
    if member.verb in _NEAR_VERBS and dice.leans_to(_NEAR_VERBS[member.verb][0]):
        options.append(replace(member, verb=_NEAR_VERBS[member.verb][1]))
    if member.source and member.verb != "copy":
        options.append(replace(member, where=_other_predicate(dice, models, member.source, member.where)))
        options.append(replace(member, follow=dice.follow(weight=2)))
    changed = dice.choice(options)
    members = list(view.members)
    if changed is None:
        members.remove(member)
    elif (changed.verb, changed.field) != (member.verb, member.field) and _is_read(models, view):
        return None  # its readers were written for its type
    else:
        members[members.index(member)] = changed
    return replace(view, members=tuple(members))


def _is_read(models, view):
    return any(view.name.lower() in models.upstream(other) for other in models.projections)


def _edit_key(dice, models, view):
    if view.embedded:
        return None
    key_fields = tuple(replace(field, stored_as=None) for field in view.key_fields)
    return with_new_key(dice, models, replace(view, key_fields=key_fields), in_own_table=dice.chance(0.25))


def _edit_case(dice, models, view):
    """Has the key hold a field in another case, or as it is."""
    if not view.key_fields or not dice.leans_to("cases"):
        return None
    name = dice.choice(view.key_fields).name
    slots = {case: f"{{{name}:{case}}}" for case in CASES} | {None: f"{{{name}}}"}
    before = slots.pop(cases_in(view.key).get(name))
    after = dice.choice(list(slots.values()))
    return replace(view, key=tuple(template.replace(before, after) for template in view.key))


def _edit_binding(dice, models, view):
    """Has one source find its rows by another field."""
    if not view.key_fields:
        return None
    field = dice.choice(view.key_fields)
    before = dice.choice(field.bindings)
    after = draw_binding(dice, models, before.source, models.bound_type(before))
    bindings = tuple(after if binding is before else binding for binding in field.bindings)
    return replace(view, key_fields=swapped(view.key_fields, replace(field, bindings=bindings)))


def _edit_sparse(dice, models, view):
    if view.embedded or not dice.leans_to("sparse"):
        return None
    return replace(view, sparse=not view.sparse)


def _edit_expiry(dice, models, view):
    if view.embedded or not dice.leans_to("expiry"):
        return None
    return with_new_expiry(dice, view)


def _edit_where(dice, models, view):
    if view.embedded:
        return None
    if view.where and dice.chance(0.5):
        return replace(view, where=())
    if view.where and dice.chance(0.5):
        (source, predicate), *others = view.where
        return replace(view, where=((source, nudged(predicate)), *others))
    return with_new_where(dice, models, view, view.sources)


def _move_log(dice, models, view):
    if not dice.uses_client:
        return None
    return replace(view, log=dice.choice(["streams", "outbox"]))


def _tidy(dice, models, view):
    """Reorders the members and renames the class, which changes no meaning."""
    return replace(view, members=view.members[::-1], renamed=not view.embedded and not view.renamed)


_MODEL_EDITS = [with_new_projection, _retire_projection, _edit_field, _edit_field, _add_tag_value]
_VIEW_EDITS = [
    _add_member,
    _edit_member,
    _edit_member,
    _edit_member,
    _edit_key,
    _edit_case,
    _edit_binding,
    _edit_sparse,
    _edit_expiry,
    _edit_where,
    _move_log,
    _tidy,
]
