"""What something other than tailrace does among the derived rows."""

from tests.model_simulator import keys
from tests.model_simulator.keys import fits_view
from tests.model_simulator.oracle.application import near_miss
from tests.model_simulator.oracle.expiry import expires_at, may_expire
from tests.model_simulator.oracle.images import resembles
from tests.model_simulator.oracle.retention import ROWS, retaining_parts
from tests.model_simulator.oracle.rows import RowBuilder
from tests.model_simulator.oracle.stops import StopCause
from tests.model_simulator.specs import SUMS, Function, Storage, View, has_mutations
from tests.model_simulator.values import is_derived, is_number, visible

_FOREIGN = {"owner": "the application"}


def add_neighbour(deployment, tables, step):
    """Writes an item of the application's among a view's rows, if the step still fits the models."""
    models = deployment.models
    view = models.by_name.get(step.view)
    if not isinstance(view, View) or view.embedded:
        return
    for name, kind in models.key_types(view).items():
        if type(step.values.get(name)).__name__ != kind:
            return
    table = models.table_of(view)
    key = keys.render(table.key, view.key, step.values)
    if step.near_miss:
        key = near_miss(view.key, key)
    if not keys.is_legal(key) or tables.get(table, key) or _is_off_limits(deployment.scenario, table, key):
        return
    build = deployment.builds.get(step.view)
    if build and build.tampered and models.storage(view) is Storage.AGGREGATE:
        return  # it may stand where a row was just deleted, which makes it that row, replaced
    item = dict(_FOREIGN)
    if step.old_handler:
        retaining = retaining_parts(models, view)
        sums = [member.attribute for member in view.maintained if member.verb in SUMS]
        item = {attribute: 7 for attribute in sums if attribute not in retaining}
    item |= keys.key_attributes(table, key)
    tables.put(table, item)
    deployment.application.neighbours[table.name, key] = item


def _is_off_limits(scenario, table, key):
    """Whether this is an entity's key, or one where the manual says nothing of a neighbour."""
    for models in scenario.all_models:
        if any(entity.table == table and resembles(table, entity, key) for entity in models.entities):
            return True
        if any(has_mutations(view) and fits_view(models, view, table.name, key) for view in models.views):
            return True
    return may_expire(scenario, table, key)


def tamper(deployment, system, step):
    """Changes a derived row or loses a document. Returns whether there was one that it could."""
    build = deployment.builds.get(step.projection)
    if build is None:
        return False
    projection = deployment.models.by_name[step.projection]
    if isinstance(projection, Function):
        lost = projection.projector and system.outputs.lose_document(step.projection, step.row)
        build.damaged |= lost
        return lost
    how = "edit" if projection.embedded else step.how
    if not _can_be_repaired(deployment, projection, how):
        return False
    rows = _derived_rows(deployment, system.tables, projection)
    if not rows:
        return False
    key, row = rows[step.row % len(rows)]
    if not _change_row(deployment, system.tables, projection, key, row, how, step.member):
        return False
    _record_tampering(deployment, system.tables, projection, key, how)
    return True


def _can_be_repaired(deployment, view, how):
    if has_mutations(view) and how in ("replace", "unstamp"):
        return False  # the client's rows have no stamp to tell them from the application's
    if not deployment.builds[view.name.lower()].retentions or deployment.sees_tampering(view):
        return True
    # After anything else that goes unseen, no one could give the retained values back.
    return how == "edit" and deployment.models.storage(view) is not Storage.COPY and not has_mutations(view)


def _derived_rows(deployment, tables, view):
    """Returns the view's rows as (key, item), in the order of their keys."""
    models = deployment.models
    table = models.table_of(view)
    items = sorted(tables.items(table).items(), key=lambda pair: pair[0])
    if view.embedded:
        owners = deployment.recompute(view.name.lower()).expected.rows
        return [(key, item) for key, item in items if key in owners and any(map(is_derived, item))]
    neighbours = deployment.neighbours(view)
    return [
        (key, item)
        for key, item in items
        if fits_view(models, view, table.name, key)
        and key not in neighbours
        and expires_at(models, view, key) > tables.now()
    ]


def _change_row(deployment, tables, view, key, row, how, member_place):
    """Returns whether it changed the row."""
    table = deployment.models.table_of(view)
    if how in ("replace", "unstamp") and may_expire(deployment.scenario, table, key):
        return False  # the manual does not say whose such an item is once its time has passed
    if how in ("delete", "expire"):
        tables.delete(table, key, ttl=how == "expire")
    elif how == "replace":
        tables.put(table, _FOREIGN | keys.key_attributes(table, key))
    elif how == "unstamp":
        if (table.name, key) in deployment.extras:
            return False
        tables.put(table, visible(row))
    else:
        if not view.maintained:
            return False
        attribute = view.maintained[member_place % len(view.maintained)].attribute
        empty = RowBuilder(deployment.models, view).empty_content()
        edited = row | {attribute: _other_than((empty | row).get(attribute))}
        if (table.name, key) in deployment.application.items:
            deployment.application.carried[table.name, key] = edited
        tables.put(table, edited)
    return True


def _other_than(value):
    if is_number(value) and value != -5:
        return -5
    return "edited"


def _record_tampering(deployment, tables, view, key, how):
    build = deployment.builds[view.name.lower()]
    table = deployment.models.table_of(view)
    is_aggregate = deployment.models.storage(view) is Storage.AGGREGATE
    build.tampered = True
    build.bypassed = True
    if not deployment.sees_tampering(view):
        build.damaged = True
    if how != "edit":
        deployment.extras.pop((table.name, key), None)
    if how == "replace" and is_aggregate:
        deployment.extras[table.name, key] = _FOREIGN
    elif how == "replace":
        deployment.application.neighbours[table.name, key] = tables.get(table, key)
        build.stops[StopCause.REPLACED] = False
        for retention in build.retentions.values():
            retention.unsure.add(key)
    if build.retentions and is_aggregate:
        build.stops.setdefault(StopCause.GAP, False)
    if ROWS in build.retentions and how == "expire":
        build.retentions[ROWS].expired.add(key)
