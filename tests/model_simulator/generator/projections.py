"""Random projections, and the models that hold them."""

from dataclasses import replace

from tests.model_simulator.generator.dice import FOLLOWS
from tests.model_simulator.generator.entities import draw_elements, draw_entities, with_fields_from_derived
from tests.model_simulator.generator.legality import is_legal
from tests.model_simulator.generator.members import VERBS, draw_derived_field, draw_expiry, draw_member
from tests.model_simulator.generator.predicates import draw_predicate, draw_where
from tests.model_simulator.generator.sources import draw_binding, draw_field, draw_source, weighted_fields
from tests.model_simulator.generator.tables import draw_table, draw_templates
from tests.model_simulator.models import Models
from tests.model_simulator.specs import (
    ALIAS,
    CASES,
    Binding,
    Follow,
    Function,
    KeyField,
    View,
    original,
    placeholders,
)

_VIEW_NAMES = ("Alpha", "Bravo", "Charlie", "Delta", "Echo", "Foxtrot")
_ATTEMPTS = 10  # to draw a projection that is legal


def draw_models(dice):
    while True:
        entities = draw_entities(dice)
        models = Models(entities, projections=(), elements=draw_elements(dice, entities))
        if dice.leans_to("derived sources"):
            models = _with_one_of(dice, models, [_draw_derived_fields])
            models = with_fields_from_derived(dice, models)
        for _ in range(dice.choice([1, 1, 2, 2, 3])):
            models = with_new_projection(dice, models)
        if models.projections:
            return models


def with_new_projection(dice, models):
    """Returns the models with one more projection, or more derived fields, or as they are if none fits."""
    draws = [_draw_view] * 7 + [_draw_derived_fields] * 2 + [_draw_projector, _draw_consumer]
    if dice.leans_to("derived sources") or dice.leans_to("elements"):
        draws += [_draw_projector, _draw_consumer]
    return _with_one_of(dice, models, draws)


def _with_one_of(dice, models, draws):
    draw = dice.choice(draws)
    for _ in range(_ATTEMPTS):
        projection = draw(dice, models)
        is_new = projection and (
            draw is _draw_derived_fields or projection.name.lower() not in models.by_name
        )
        larger = is_new and legal_with(models, projection)
        if larger:
            return larger
    return models


def legal_with(models, projection):
    """Returns the models with this projection, on the stream if it has to be, or None if they are illegal."""
    for log in dict.fromkeys([projection.log, "streams"]):
        candidate = models.having(replace(projection, log=log))
        if is_legal(candidate):
            return candidate
    return None


def with_new_key(dice, models, view, in_own_table):
    """Returns the view with a table, a key and perhaps an index, or None if that table cannot key it."""
    if not view.sources:
        return None
    table, *others = models.tables_read(view)
    own_table = None
    if in_own_table:
        own_table = draw_table(dice, f"{view.name.lower()}-{dice.rng.randrange(10**6)}")
    elif others or dice.leans_to("tables", 0.25):
        own_table = dice.choice(models.entities).table
    table = own_table or table
    key = draw_templates(dice, table, view.name.upper(), models.key_types(view))
    if key is None:
        return None
    key_fields = list(view.key_fields)
    for (attribute, _), template in zip(table.key, key, strict=True):
        for place, field in enumerate(key_fields):
            if template == f"{{{field.name}}}" and dice.chance(0.5):
                key_fields[place] = replace(field, stored_as=attribute)
    index = ()
    indexable = [*view.key_fields, *view.maintained]
    if table.index and indexable and dice.chance(0.4):
        slot = dice.choice(indexable).name
        if dice.leans_to("cases", 0.3):
            slot += f":{dice.choice(CASES)}"
        index = (view.name.upper(), f"{{{slot}}}")
    return replace(view, table=own_table, key=key, key_fields=tuple(key_fields), index=index)


def with_new_where(dice, models, view, sources):
    return replace(view, where=tuple((source, draw_predicate(dice, models, source)) for source in sources))


def with_new_expiry(dice, view):
    members = [member for member in view.members if member is not view.expiry]
    return replace(view, members=tuple(filter(None, [*members, draw_expiry(dice, view)])))


def _draw_view(dice, models):
    name = dice.choice(_VIEW_NAMES)
    copies = dice.chance(0.35)  # it is to have a copy row for each item
    source = draw_source(dice, models)
    sources = [source]
    if not copies and dice.leans_to("aliases", 0.7):
        sources = [original(source), original(source) + ALIAS]
    if not copies and (dice.chance(0.25) or dice.leans_to("tables", 0.4)):
        sources = sorted({*sources, draw_source(dice, models)})
    key_fields = _draw_key_fields(dice, models, sources, covers_source=copies)
    if copies:
        members = _draw_members(dice, models, sources, dice.choice([0, 1, 2, 2]), ["copy"] * 5 + ["constant"])
        follow = dice.follow()
    else:
        members = _draw_members(dice, models, sources, dice.choice([1, 2, 2, 3]) + len(sources) - 1, VERBS)
        follow = dice.follow(weight=0.3)
    view = View(
        name, key_fields=key_fields, members=members, follow=follow, sparse=dice.leans_to("sparse", 0.6)
    )
    if dice.leans_to("expiry", 0.8):
        view = with_new_expiry(dice, view)
    if dice.chance(0.3):
        view = with_new_where(dice, models, view, sources)
    if copies:
        history = dice.chance(dice.retaining_share)
        view = replace(view, history=history, mutation=dice.uses_client and dice.chance(0.4))
    return with_new_key(dice, models, view, in_own_table=dice.chance(0.2))


def _draw_key_fields(dice, models, sources, covers_source):
    """Returns a view's key fields. With `covers_source`, they take in the first source's whole key."""
    first, *others = sources
    bindings = [draw_binding(dice, models, first) for _ in range(dice.choice([0, 1, 1, 1, 1, 2]))]
    if covers_source:
        bindings = bindings[:1] + [Binding(first, name) for name in placeholders(models.source(first).key)]
    key_fields = []
    for place, binding in enumerate(dict.fromkeys(filter(None, bindings))):
        kind = models.bound_type(binding)
        matching = []
        for source in others:
            like = None if original(source) == original(first) else binding.field  # a second role differs
            matching.append(draw_binding(dice, models, source, kind, like))
        key_fields.append(KeyField(f"k{place}", (binding, *filter(None, matching)), dice.stored_as()))
    return tuple(key_fields)


def _draw_members(dice, models, sources, count, verbs):
    """Returns members that take the sources in turn."""
    return tuple(draw_member(dice, models, sources[n % len(sources)], f"m{n}", verbs) for n in range(count))


def _draw_derived_fields(dice, models):
    """Returns the derived fields of an entity, with one or two more. Each may read those before it."""
    owner = dice.choice(models.entities).name
    view = models.by_name.get(owner.lower()) or View(owner, embedded=True)
    for _ in range(dice.choice([1, 2])):
        if member := draw_derived_field(dice, models, owner, free_name(dice, view)):
            models = legal_with(models, replace(view, members=(*view.members, member))) or models
            view = models.by_name.get(owner.lower(), view)
    return view


def free_name(dice, view):
    taken = {member.name for member in view.members} | {member.attribute for member in view.members}
    prefix = "d" if view.embedded else "m"
    names = [f"{prefix}{number}" for number in range(20)]
    return dice.choice([name for name in names if name not in taken][:3])


def _draw_projector(dice, models):
    source = draw_source(dice, models, elements=0.7 * dice.leans_to("functions of elements"))
    mappable = [field.name for field in weighted_fields(dice, models, source) if field.type != "set[str]"]
    return Function(
        "Mirror",
        source,
        projector=True,
        fields=tuple(dict.fromkeys(dice.rng.sample(mappable, min(len(mappable), 2)))),
        where=draw_where(dice, models, source, 0.3),
        keyed=dice.chance(0.3) and not models.element(source),
        constant=1,
        form=dice.choice(["dict", "dataclass", "helper", "closure"]),
    )


def _draw_consumer(dice, models):
    source = draw_source(dice, models, views=0, elements=0.7 * dice.leans_to("functions of elements"))
    follow = dice.choice([Follow(), *(follow for follow in FOLLOWS if follow.lifetime is None)])
    watched = ()
    if "updated" in follow.events and (dice.chance(0.3) or dice.leans_to("derived sources", 0.6)):
        watched = (draw_field(dice, models, source).name,)
    return Function(
        "Notify",
        source,
        projector=False,
        fields=watched,
        where=draw_where(dice, models, source, 0.3),
        follow=follow,
        backfill="created" in follow.events and dice.chance(0.7),
        raw=dice.leans_to("raw images"),
    )
