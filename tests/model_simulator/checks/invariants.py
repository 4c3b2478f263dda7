"""What must hold once the log is drained."""

import re

from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.keys import fits_view
from tests.model_simulator.oracle.expiry import expires_at
from tests.model_simulator.oracle.images import image_of
from tests.model_simulator.oracle.retention import ROWS
from tests.model_simulator.specs import is_consumer
from tests.model_simulator.values import literal, own_attributes, same, visible, without

_TRACED_VALUE = re.compile(r"~[\w😀]+~")  # text between tildes, as the generator writes it
_CLOCK_ERROR = 2  # seconds: the service tells its time only to the second


def require_right_rows(name, comparison):
    if comparison.wrong:
        raise Failure(Kind.WRONG_ROW, name, next(iter(comparison.wrong.values())))


def require_letters(name, comparison, letters, upstream_neighbours):
    """Checks that each invalid item has a dead letter, and no valid one."""
    missing = comparison.needed_letters - letters.keys()
    if missing:
        raise Failure(Kind.MISSING_LETTER, name, f"the item {min(missing)} is invalid")
    neighbours = comparison.neighbours | upstream_neighbours
    for place in letters.keys() - comparison.allowed_letters:
        if place[1] not in neighbours:
            raise Failure(Kind.NEEDLESS_LETTER, name, f"{place}: {letters[place]}")


def require_expired_rows_untouched(models, commits, may_delete):
    """Checks that tailrace has left each row alone from its time on, but for giving it a new time."""
    for view in models.views:
        for commit in commits if view.expiry else ():
            if not commit.by_tailrace or (may_delete and commit.new is None):
                continue
            old, new = (
                row and without(visible(row), [view.expiry.attribute]) for row in (commit.old, commit.new)
            )
            is_new_time = same(old, new) and not same(visible(commit.old), visible(commit.new))
            if fits_view(models, view, *commit.place) and not is_new_time:
                late = commit.at - expires_at(models, view, commit.place[1])
                if late > _CLOCK_ERROR:
                    problem = f"{literal(commit.old)} became {literal(commit.new)}, {late:.0f} s late"
                    raise Failure(Kind.EXPIRED_ROW_CHANGED, view.name.lower(), problem)


def require_agreement(name, comparison, verdict, suspect):
    """Checks that verify finds what the oracle does.

    `suspect` says that the projection's bookkeeping may be wrong where its rows are right.
    """
    wrong = [*comparison.wrong.values(), *(f"{key} is a neighbour" for key in sorted(comparison.neighbours))]
    retained = comparison.expected.retained
    traceless = set()
    if suspect:
        # A row that was just deleted, and held only retained values, is known to the log alone.
        traceless = comparison.absent - comparison.expected.proven
    unprovable = (ROWS in retained and verdict.not_compared) or len(traceless) == len(wrong)
    if wrong and not verdict.drift and not unprovable:
        raise Failure(Kind.VERIFY_MISSED, name, wrong[0])
    if wrong or suspect:
        return
    if verdict.drift:
        raise Failure(Kind.VERIFY_FALSE_ALARM, name, verdict.shown)
    retaining_rows = set()
    for contributions in retained.values():
        retaining_rows.update(key for key, _ in contributions)
    least = comparison.least_rows
    most = comparison.most_rows + len(retaining_rows)
    if not comparison.uncertain and not least <= verdict.rows <= most:
        raise Failure(Kind.VERIFY_MISCOUNTED, name, f"{verdict.rows} rows compared, of {least} to {most}")


def require_foreign_items_unchanged(deployment, tables):
    """Checks that what is not tailrace's is as it was written, and that every other item is a view's row."""
    models = deployment.models
    application = deployment.application
    for table in deployment.tables:
        items = tables.items(table)
        for place, item in (application.neighbours | deployment.leftovers | application.items).items():
            if place[0] != table.name:
                continue
            found = items.pop(place[1], None)
            if found and _has_derived_fields(models, place, item):
                found = own_attributes(found)
            if not same(item, found) and not same(item | application.carried.get(place, {}), found):
                raise Failure(Kind.FOREIGN_ITEM_CHANGED, None, f"{literal(item)} is now {literal(found)}")
        for key, item in items.items():
            if not any(fits_view(models, view, table.name, key) for view in models.views):
                raise Failure(Kind.STRAY_ROW, None, literal(visible(item)))


def _has_derived_fields(models, place, item):
    entities = [models.entity(view.name) for view in models.views if view.embedded]
    owners = [image_of(entity, place, item) for entity in entities]
    return any(owner and not owner.malformed for owner in owners)


def require_no_values_left(deployment, tables, comparisons, letters):
    """Checks that no value of a deleted item is in the state table, or in a row's bookkeeping.

    The rest of each row is compared anyway.
    """
    if any(comparison.uncertain for comparison in comparisons.values()):
        return
    application = deployment.application
    models = deployment.models
    kept_places = set(application.items)
    for name, projection in models.by_name.items():
        if is_consumer(projection):
            kept_places |= letters[name].keys()  # such a letter is the only copy of its change
    allowed = [write for write in application.history if write.place in kept_places]
    allowed += [application.neighbours, deployment.extras]
    read = {name for projection in models.projections for name in models.views_read(projection)}
    for name, comparison in comparisons.items():
        allowed += [comparison.expected.rows, comparison.expected.retained]
        if name in read:
            allowed.append(comparison.expected.lapsed)

    texts = tables.state_texts()
    for view in models.views:
        table = models.table_of(view)
        for key, item in tables.items(table).items():
            is_owner = view.embedded and (table.name, key) in application.items
            is_row = fits_view(models, view, table.name, key)
            if is_owner or (is_row and expires_at(models, view, key) > tables.now()):
                bookkeeping = [value for name, value in item.items() if name.startswith("_tr")]
                texts[f"{table.name} {key}"] = repr(bookkeeping)
                allowed.append(key)

    # A key that may stay has its fields in any spelling.
    permitted = {value.upper() for value in _traced_values(allowed) if not value.startswith("~secret")}
    gone = {value for value in _traced_values(application.history) if value.upper() not in permitted}
    # For a reader of raw images, letters and outbox rows keep undeclared attributes too.
    versions = deployment.scenario.all_models
    reads_raw = any(is_consumer(one) and one.raw for models in versions for one in models.projections)
    undeclared = _traced_values(allowed) if reads_raw else set()
    declared = _traced_values(versions)
    for place, text in texts.items():
        if place.startswith("FLEET WORKER"):
            continue  # a killed worker's last refusal names keys, until its heartbeat is forgotten
        left = {value for value in gone if value in text}
        if place.startswith(("FLEET PROJECTION", "FLEET#MUTATION")):
            left -= declared  # a stored definition holds the values of its predicates
        if place.startswith(("PAYLOAD#", "LETTER#", "OUTBOX#")):
            left -= undeclared
        if left:
            raise Failure(Kind.VALUE_LEFT_BEHIND, None, f"{min(left)} is in {place}")


def _traced_values(anything):
    return set(_TRACED_VALUE.findall(repr(anything)))
