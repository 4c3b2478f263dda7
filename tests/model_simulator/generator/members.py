"""Random members."""

from dataclasses import replace

from tests.model_simulator.generator.predicates import draw_where
from tests.model_simulator.generator.sources import draw_binding, draw_field, draw_source
from tests.model_simulator.specs import (
    EXPIRY_TIMES,
    NUMBERS,
    SCALARS,
    SUMS,
    Column,
    Follow,
    KeyField,
    Member,
    placeholders,
)

VERBS = ["count"] * 3 + ["total"] * 3 + ["top"] * 2 + ["maximum", "minimum", "latest", "copy", "constant"]
_FIELD_TYPES = {  # the other verbs take any
    "total": NUMBERS,
    "average": NUMBERS,
    "maximum": SCALARS,
    "minimum": SCALARS,
    "distinct": (*SCALARS, "bool"),
}


def draw_member(dice, models, source, name, verbs=VERBS):
    verb = dice.choice(verbs)
    if "count" in verbs and dice.leans_to("averages", 0.3):
        verb = "average"
    elif "count" in verbs and dice.leans_to("distinct", 0.35):
        verb = "distinct"
    member = Member(name, verb, source, stored_as=dice.stored_as())
    if verb == "constant":
        return replace(member, source=None, value=dice.choice(["fixed", 7, True, [1, "a"], {"x"}]))
    field = draw_field(dice, models, source, _FIELD_TYPES.get(verb))
    if field is None or verb == "count":
        member = replace(member, verb="count")
    elif verb == "top":
        columns = _draw_columns(dice, models, source)
        member = replace(member, columns=columns, size=dice.choice([1, 2, 3]), descending=dice.chance(0.7))
    else:
        member = replace(member, field=field.name)
    if member.verb in ("copy", "latest"):
        member = replace(member, size=_draw_preview(dice, field))
    if member.verb == "copy":
        return member
    return _with_options(dice, models, member)


def draw_expiry(dice, view):
    """Returns an `expires` member, or None for a view with no key field."""
    if not view.key_fields:
        return None
    field = dice.choice(view.key_fields).name
    shift = dice.rng.randrange(len(EXPIRY_TIMES))
    return Member("expiresAt", "expires", field=field, value=shift, stored_as=dice.stored_as())


def draw_derived_field(dice, models, owner, name):
    """Returns a derived field of the entity `owner`, or None if the drawn source cannot find its key."""
    source = draw_source(dice, models, views=0.2, elements=0.5)
    finds = []
    fans_out = False
    for key_field in placeholders(models.entity(owner).key):
        binding = draw_binding(dice, models, source, models.field(owner, key_field).type, like=key_field)
        if binding is None or (binding.each and fans_out):
            return None
        fans_out |= binding.each
        finds.append(KeyField(key_field, (binding,)))
    verbs = [verb for verb in VERBS if verb not in ("constant", "copy")]
    member = draw_member(dice, models, source, name, verbs)
    if member.stored_as:
        # The entity's own attributes have the plain awkward names.
        member = replace(member, stored_as=f"{member.stored_as}!")
    return replace(member, finds=tuple(finds))


def _with_options(dice, models, member):
    """Returns an aggregate with its `by`, `where` and mode, and the events that it follows."""
    by = draw_field(dice, models, member.source, SCALARS)
    if member.verb in ("top", "latest") and by and dice.chance(0.8):
        member = replace(member, by=by.name)
    member = replace(member, where=draw_where(dice, models, member.source, 0.25))
    mutation = dice.uses_client and member.verb in (*SUMS, "top", "latest") and dice.chance(0.4)
    if mutation and member.verb not in SUMS:
        # The client can only append to a list, and compares a `latest` by the field that it keeps.
        return replace(member, mutation=True, follow=Follow(on=("created",)), size=None, by=member.field)
    return replace(member, mutation=mutation, follow=dice.follow())


def _draw_columns(dice, models, source):
    names = dict.fromkeys(draw_field(dice, models, source).name for _ in range(2))
    first, *others = [Column(name, _draw_preview(dice, models.field(source, name))) for name in names]
    return replace(first, stored_as=dice.stored_as()), *others


def _draw_preview(dice, field):
    if field.type != "str":
        return None
    return dice.choice([None, None, 1, 4])
