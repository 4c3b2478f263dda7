"""Random choices of what to read: a source, a field of it, or the field that gives a key field."""

from tests.model_simulator.specs import ALIAS, COLLECTIONS, SCALARS, Binding

_DERIVED_WEIGHT = 6  # so that the few derived fields are drawn among the many others


def draw_source(dice, models, views=0.4, elements=0.7):
    """Returns the name of a source. `views` and `elements` are the shares of those, where there are any."""
    name = dice.choice(models.entities).name
    readable = [view.name for view in models.views if not view.embedded and models.source(view.name).fields]
    owners = [view.name for view in models.views if view.embedded]
    if owners and dice.leans_to("derived sources", 0.6):
        name = dice.choice(owners)
    elif readable and dice.chance(views):
        name = dice.choice(readable)
    elif models.elements and dice.chance(elements):
        name = dice.choice(models.elements).name
    return name + ALIAS if dice.leans_to("aliases", 0.1) else name


def weighted_fields(dice, models, source):
    """Returns the fields to draw from, each as often as it should come."""
    fields = []
    for field in models.source(source).fields:
        if not any(origin.derived for _, origin in models.origins(source, field.name)):
            fields.append(field)
        elif dice.leans_to("derived sources"):
            fields += [field] * _DERIVED_WEIGHT
    return fields


def draw_field(dice, models, source, types=None):
    """Returns a field of the source that has one of these types, or None."""
    fields = [field for field in weighted_fields(dice, models, source) if not types or field.type in types]
    if not fields:
        return None
    return dice.choice(fields)


def draw_binding(dice, models, source, kind=None, like=None):
    """Returns a field that can give a key field of this type, or None. It is often the one named `like`."""
    types = (kind,) if kind else SCALARS
    weights = {like: 12, f"item{like}".lower(): 12, "group": 4, "labels": 4}
    options = []
    for field in weighted_fields(dice, models, source):
        binding = Binding(source, field.name, each=field.type in COLLECTIONS)
        if models.bound_type(binding) in types:
            options += [binding] * weights.get(field.name.lower(), 1)
    if not options:
        return None
    return dice.choice(options)
