"""What a projection means, part by part, so that the simulator knows which edits change it."""

from dataclasses import replace

from tests.model_simulator.oracle.retention import PRESENCE, ROWS
from tests.model_simulator.specs import Function, Storage, original, parse_template


def definition_of(models, projection):
    """Returns a value for each part of a projection, which is equal exactly while the part means the same."""
    if isinstance(projection, Function):
        return {"function": _function(models, projection)}
    view = projection
    storage = models.storage(view)
    parts = {
        "key": (models.key_of(view), models.table_of(view), view.embedded and models.entity(view.name).tag),
        "storage": (storage, sorted(field.attribute for field in view.key_fields)),
        "index": _index(view),
    }
    for member in view.members:
        parts[member.attribute] = _member(models, view, member)
    feeds = [_feed(models, view, source) for source in view.sources if not view.embedded]
    if storage is Storage.COPY:
        parts[ROWS] = (feeds, _follow(view.follow), view.history, view.mutation)
    elif storage is Storage.SPARSE:
        parts[PRESENCE.name] = (feeds, _follow(view.follow, of_stream_member=True))
    return parts


def _member(models, view, member):
    if member.verb == "constant":
        return member.value
    if member.verb == "expires":
        return member.field, member.value, models.key_types(view)[member.field]
    read = [_field(models, member.source, name) for name in member.fields]
    follow = _follow(view.follow_of(member), of_stream_member=not member.mutation)
    bare = replace(member, name="", source=None, stored_as=None, follow=None, finds=())
    return bare, read, follow, _feed(models, view, member.source, member)


def _feed(models, view, source, member=None):
    """Returns what decides which items of a source reach which rows."""
    bindings = view.bindings(source, member)
    bound = {
        name: (binding.each, _field(models, source, binding.field)) for name, binding in bindings.items()
    }
    return _source(models, source), bound, _predicate(models, source, dict(view.where).get(source))


def _source(models, source):
    holder = models.holder(source)
    element = models.element(source)
    listed_in = element and _field(models, element.holder, element.listed_in)
    return original(source), holder.table.name, holder.key, holder.tag, listed_in


def _follow(follow, of_stream_member=False):
    """A member that follows creations and removals follows updates too, whether it says so or not."""
    events = set(follow.events)
    if of_stream_member and {"created", "removed"} <= events:
        events.add("updated")
    return sorted(events), bool(follow.ignore_ttl)


def _function(models, function):
    source = function.source
    read = [_field(models, source, name) for name in function.fields]
    where = _predicate(models, source, function.where)
    mapper = None
    if function.projector:
        mapper = (function.constant, function.form, function.keyed)
    return _source(models, source), read, where, _follow(function.follow), mapper


def _index(view):
    attributes = {part.name: part.attribute for part in (*view.key_fields, *view.members)}
    pieces = []
    for template in view.index:
        pieces += [piece._replace(name=attributes.get(piece.name)) for piece in parse_template(template)]
    return pieces


def _predicate(models, source, predicate):
    if predicate is None:
        return None
    return predicate, [_field(models, source, name) for name in predicate.fields]


def _field(models, source, name):
    """Returns a field, and those that it comes from."""
    return [field for _, field in models.origins(source, name)]
