"""What a projector's sink should hold, and what a consumer should get."""

from contextlib import suppress
from itertools import product

from tests.model_simulator.oracle.history import event_of, is_followed
from tests.model_simulator.oracle.images import Invalid, image_of
from tests.model_simulator.oracle.predicates import passes
from tests.model_simulator.oracle.views import Expected
from tests.model_simulator.specs import SERIAL
from tests.model_simulator.values import from_wire, literal, own_attributes, same, to_wire


def expected_documents(models, projector, items, letters):
    """Returns what a projector's sink should hold, as rows by the key of an item or an element."""
    expected = Expected()
    for place, item in items.items():
        image = image_of(models.holder(projector.source), place, item)
        if image is None:
            continue
        if image.doubtful:
            expected.doubtful.add(place)
        try:
            documents = _documents(models, projector, image)
        except Invalid:
            expected.left_out.add(place)
            continue
        if not (image.doubtful and place in letters):
            expected.rows |= documents
    return expected


def _documents(models, projector, image):
    if image.malformed:
        raise Invalid("it is malformed")
    return {
        row.key: {name: row[name] for name in projector.fields} | {"constant": projector.constant}
        for row in image.rows(models.source(projector.source))
        if passes(projector.where, row)
    }


def mark_of(values):
    """Returns what tells a consumer's images apart: the values that it notes of one."""
    return values and tuple(literal(from_wire(to_wire(value))) for value in values)


def expected_changes(models, consumer, write):
    """Returns the changes that a consumer may get for anyone's write, each with whether it must.

    A change is an event, with the marks of its old and new images. Equal elements repeat one.
    """
    entity = models.holder(consumer.source)
    old = image_of(entity, write.place, write.old)
    new = image_of(entity, write.place, write.new)
    if old is None and new is None:
        return []
    derived = [models.field(*read).attribute for read in models.derived_read(consumer)]
    marks = [image and mark_of([image.item.get(name) for name in (SERIAL, *derived)]) for image in (old, new)]
    only_derived = old and new and same(own_attributes(old.item), own_attributes(new.item))
    if only_derived and marks[0] == marks[1]:
        return []
    if models.element(consumer.source):
        return _changes_of_elements(models, consumer, write, old, new)
    images = [image for image in (new, old) if image is not None]
    if any(image.malformed for image in images):
        # The change is a dead letter, or the coming or going of its one valid image.
        return [(("created", None, marks[1]), False), (("removed", marks[0], None), False)]
    event = event_of(old, new)
    if not is_followed(consumer.follow, event, write):
        return []
    change = (event, *marks)
    try:
        [image[name] for image in images for _, name in models.derived_read(consumer)]
        if not _passes_filters(consumer, old, new):
            return []
    except Invalid:
        return [(change, False)]
    return [(change, not any(image.doubtful for image in images))]


def _passes_filters(consumer, old, new):
    # Lists, so that every field is read and an invalid one shows.
    passing = [passes(consumer.where, image) for image in (old, new) if image is not None]
    unchanged = [same(old[name], new[name]) for name in consumer.fields if old and new]
    return any(passing) and not (unchanged and all(unchanged))


def _changes_of_elements(models, consumer, write, old, new):
    """A call that fails makes the item's change a dead letter, with any of its other calls made or not."""
    element = models.source(consumer.source)
    noted = models.noted_by(consumer)
    versions = list(product(*(_possible_elements(element, consumer, image) for image in (old, new))))
    must = len(versions) == 1
    changes = []
    for before, after in versions:
        for pair in _paired(element, before, after):
            event = event_of(*pair)
            if not is_followed(consumer.follow, event, write) or not _passes_filters(consumer, *pair):
                continue
            try:
                marks = [row and mark_of([*write.place[1], *(row[name] for name in noted)]) for row in pair]
            except Invalid:
                must = False
            else:
                changes.append((event, *marks))
    return [(change, must) for change in changes]


def _possible_elements(element, consumer, image):
    """Returns each list of elements that an image may count as. What is at fault counts as absent."""
    rows = []
    if image and not image.malformed:
        with suppress(Invalid):
            rows = image.rows(element)
    readable = []
    for row in rows:
        with suppress(Invalid):
            _passes_filters(consumer, row, row)
            readable.append(row)
    return [readable, []] if image and image.doubtful else [readable]


def _paired(element, before, after):
    """Yields each map that comes, goes, or stays while what it inherits changes, as (old, new)."""
    gone = list(before)
    for new in after:
        old = next((row for row in gone if same(row.item, new.item)), None)
        if old is not None:
            gone.remove(old)
        if old is None or not same(_inherited(element, old), _inherited(element, new)):
            yield old, new
    yield from ((old, None) for old in gone)


def _inherited(element, row):
    values = {}
    for field in element.fields:
        with suppress(Invalid):
            if field.inherits:
                values[field.name] = row[field.name]
    return values
