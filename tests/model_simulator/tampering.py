"""What something other than tailrace does among the derived rows."""

from tests.model_simulator import keys
from tests.model_simulator.application import near_miss
from tests.model_simulator.comparing import is_derived
from tests.model_simulator.images import resembles
from tests.model_simulator.ledger import Cause, fits, has_mutations
from tests.model_simulator.oracle import ROWS, Recount, remembering
from tests.model_simulator.specs import SUMS, Function, View
from tests.model_simulator.values import is_number, visible

_FOREIGN = {"owner": "the application"}


def add_neighbour(ledger, product, step, every_models):
    models = ledger.models
    view = models.by_name.get(step.view)
    if not isinstance(view, View) or view.hosted:
        return
    types, table = models.key_types(view), models.table_of(view)
    if not all(_is_of(step.values.get(name), kind) for name, kind in types.items()):
        return
    key = keys.render(table.key, view.key, step.values)
    if step.near_miss:
        key = near_miss(view.key, key)
    if not keys.is_legal(key) or product.get(table, key) or not _is_free_ground(table, key, every_models):
        return
    item = dict(_FOREIGN)
    if step.old_handler:
        remembered = remembering(models, view)
        item = {m.attribute: 7 for m in view.kept if m.verb in SUMS and m.attribute not in remembered}
    item |= keys.key_attributes(table, key)
    product.put(table, item)
    ledger.application.neighbours[table.name, key] = item


def _is_of(value, kind):
    return type(value).__name__ == kind


def _is_free_ground(table, key, every_models):
    """Not an entity's key, nor one where the manual says nothing of a neighbour."""
    for models in every_models:
        for entity in models.entities if table == models.table else ():
            if resembles(table, entity, key):
                return False
        for view in models.views:
            if fits(models, view, table.name, key) and has_mutations(view):
                return False
    return True


def tamper(ledger, product, step):
    """Returns whether there was a row to change."""
    built = ledger.built.get(step.projection)
    if built is None:
        return False
    models = ledger.models
    projection = models.by_name[step.projection]
    if isinstance(projection, Function):
        lost = projection.projector and product.lose_document(step.projection, step.row)
        built.damaged |= lost
        return lost
    seen, storage = ledger.is_seen(projection), models.storage(projection)
    how = "edit" if projection.hosted else step.how
    if built.memories and not seen and (how != "edit" or storage == "owned" or has_mutations(projection)):
        return False  # no one could give the retained values back
    if has_mutations(projection) and how in ("replace", "unstamp"):
        return False  # the client's rows have no stamp to tell them from the application's
    table = models.table_of(projection)
    rows = _rows(ledger, product, projection)
    if not rows:
        return False
    key, row = rows[step.row % len(rows)]
    if not _change(ledger, product, projection, key, row, how, step.member):
        return False
    built.tampered = True
    built.damaged |= not seen
    built.bypassed = True
    if how != "edit":
        ledger.extras.pop((table.name, key), None)
    if how == "replace" and storage == "shared":
        ledger.extras[table.name, key] = _FOREIGN
    elif how == "replace":
        ledger.application.neighbours[table.name, key] = product.get(table, key)
        built.stops[Cause.REPLACED] = False
        for memory in built.memories.values():
            memory.unsure.add(key)
    if built.memories and storage == "shared":
        built.stops.setdefault(Cause.GAP, False)
    if ROWS in built.memories and how == "expire":
        built.memories[ROWS].expired.add(key)
    return True


def _rows(ledger, product, view):
    models = ledger.models
    table = models.table_of(view)
    items = sorted(product.items(table).items(), key=lambda pair: pair[0])
    if view.hosted:
        owners = ledger.recount(view.name.lower(), {}).expected.rows
        return [(key, item) for key, item in items if key in owners and any(map(is_derived, item))]
    neighbours = ledger.neighbours(view)
    return [
        (key, item) for key, item in items if fits(models, view, table.name, key) and key not in neighbours
    ]


def _change(ledger, product, view, key, row, how, member):
    table = ledger.models.table_of(view)
    if how in ("delete", "expire"):
        product.delete(table, key, ttl=how == "expire")
    elif how == "replace":
        product.put(table, _FOREIGN | keys.key_attributes(table, key))
    elif how == "unstamp":
        if (table.name, key) in ledger.extras:
            return False
        product.put(table, visible(row))
    else:
        if not view.kept:
            return False
        attribute = view.kept[member % len(view.kept)].attribute
        value = row.get(attribute, Recount(ledger.models, view, {}).content({}).get(attribute))
        edited = row | {attribute: -5 if is_number(value) and value != -5 else "edited"}
        if key in ledger.application.items:
            ledger.application.carried[key] = edited
        product.put(table, edited)
    return True
