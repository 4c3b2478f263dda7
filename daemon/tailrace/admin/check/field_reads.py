"""Which of an entity's fields the projections read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan
from tailrace.plan.functions import UserFunction
from tailrace.plan.projections import Projection, ProjectorPlan
from tailrace.plan.values import Value, Values
from tailrace.user_code.failures import call_pure


def rows_read(projection: Projection) -> Iterator[EntityPlan]:
    """Yields the entities and views that it reads, and their elements that it does."""
    yield from projection.entities
    if isinstance(projection, ProjectorPlan):
        yield from (rows for rows, _ in projection.rows.fields_behind(projection.rows.fields))
    else:
        yield from (rows for rows, _ in projection.reads)


def named_fields(projection: Projection, rows: EntityPlan) -> set[str]:
    """Returns the fields that the declaration names. A consumer is not called, and so may read any."""
    if not isinstance(projection, ProjectorPlan):
        return projection.fields_read(rows)
    given = projection.rows
    names = set(given.fields if projection.consumer else [*projection.key, *projection.watched])
    if projection.where:
        names.update(projection.where.fields)
    if isinstance(projection.mapper, UserFunction):
        # No call of the mapper shows these as reads of the item.
        names.update(name for name in projection.mapper.reads if given.fields[name].inherited)
    return {name for holder, name in given.fields_behind(names) if holder is rows}


def fields_read(image: Image, named: Iterable[str], projectors: Iterable[ProjectorPlan]) -> set[str]:
    """Returns the named fields, and those that mappers and computed fields read from this image."""
    recorder = _Recorder(image.private_copy())
    for name in named:
        recorder.note(name)
    for projector in projectors:
        if projector.mapper:
            recorder.watch(projector.mapper)
    return recorder.names


class _Recorder(Mapping[str, Value]):
    """An image that notes which fields are looked up."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._fields = image.entity.fields
        self.names: set[str] = set()

    def note(self, name: str) -> None:
        """Notes a field, and those that it is computed from."""
        if name in self.names:
            return
        self.names.add(name)
        field = self._fields[name]
        if field.compute:
            self.watch(field.compute)

    def watch(self, function: Callable[[Values], object]) -> None:
        """Calls a function of the user's on this image, to note what it reads."""
        # A failure is reported as a dead letter. Only what was read before it matters here.
        with suppress(BadRecord):
            call_pure("the function", function, self)

    def __getitem__(self, name: str) -> Value:
        self.note(name)
        return self._image[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)
