"""What a projector's sink should hold, and what a consumer should get."""

from tests.model_simulator.oracle.history import event_of, is_followed
from tests.model_simulator.oracle.images import Invalid, image_of
from tests.model_simulator.oracle.predicates import passes
from tests.model_simulator.oracle.views import Expected
from tests.model_simulator.specs import SERIAL
from tests.model_simulator.values import literal, own_attributes, same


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
    """Returns what tells a consumer's images apart: the serial, and the derived fields that it names."""
    return values and tuple(map(literal, values))


def expected_changes(models, consumer, write):
    """Returns the changes that a consumer may get for anyone's write, each with whether it must.

    A change is an event, with the marks of its old and new images.
    """
    entity = models.source(consumer.source)
    old = image_of(entity, write.place, write.old)
    new = image_of(entity, write.place, write.new)
    images = [image for image in (new, old) if image is not None]
    if not images:
        return {}
    noted = [SERIAL, *(models.field(*derived).attribute for derived in models.derived_read(consumer))]
    old_mark, new_mark = (image and mark_of([image.item.get(name) for name in noted]) for image in (old, new))
    only_derived = old and new and same(own_attributes(old.item), own_attributes(new.item))
    if only_derived and old_mark == new_mark:
        return {}
    if any(image.malformed for image in images):
        # The change is a dead letter, or the coming or going of its one valid image.
        return {("created", None, new_mark): False, ("removed", old_mark, None): False}
    event = event_of(old, new)
    if not is_followed(consumer.follow, event, write):
        return {}
    change = (event, old_mark, new_mark)
    try:
        # Lists, so that every field is read and an invalid one shows.
        passing = [passes(consumer.where, image) for image in images]
        unchanged = [same(old[name], new[name]) for name in consumer.fields if old and new]
        [image[name] for image in images for _, name in models.derived_read(consumer)]
    except Invalid:
        return {change: False}
    if not any(passing) or (unchanged and all(unchanged)):
        return {}
    return {change: not any(image.doubtful for image in images)}
