"""All that a models file declares, and what follows from it: fields, tables, and who reads whom."""

from dataclasses import dataclass, replace
from functools import cached_property

from tests.model_simulator.specs import (
    COLLECTIONS,
    SERIAL,
    Entity,
    Field,
    Function,
    Storage,
    View,
    cases_in,
    original,
    placeholders,
    swapped,
)

_TYPE_OF_VERB = {"count": "int", "distinct": "int", "expires": "int", "average": "Decimal"}


@dataclass(frozen=True)
class Models:
    """A source is given by its name: that of an entity, an element or a view, or an alias of one."""

    entities: tuple[Entity, ...]
    projections: tuple[View | Function, ...]  # each view after the views that it reads
    elements: tuple[Entity, ...] = ()  # the file declares those that are read

    @cached_property
    def by_name(self):
        """The projections, by the names that commands take."""
        return {projection.name.lower(): projection for projection in self.projections}

    @cached_property
    def views(self):
        return [projection for projection in self.projections if isinstance(projection, View)]

    @cached_property
    def sources(self):
        """The names of all that some projection reads."""
        return sorted({source for projection in self.projections for source in projection.sources})

    # Sources and their fields.

    def entity(self, name):
        return next((entity for entity in self.entities if entity.name == name), None)

    def element(self, source):
        return next((element for element in self.elements if element.name == original(source)), None)

    def is_view(self, source):
        return not self.entity(original(source)) and not self.element(source)

    def source(self, name):
        """Returns a source as its readers see it: an entity has its derived fields too."""
        name = original(name)
        if name not in self._sources:
            self._sources[name] = self._as_read(name)
        return self._sources[name]

    def holder(self, source):
        """Returns the entity or the view whose items hold a source's rows."""
        return self.source(self.source(source).holder or source)

    def holders(self, projection):
        return list({holder.name: holder for holder in map(self.holder, projection.sources)}.values())

    def field(self, source, name):
        source = original(source)
        declared = self.entity(source) or self.element(source)
        for field in declared.fields if declared else ():
            if field.name == name:
                return field
        view = self.by_name[source.lower()]
        for field in view.key_fields:
            if field.name == name:
                return Field(name, self.bound_type(field.bindings[0]), field.stored_as)
        member = {member.name: member for member in _readable(view)}[name]
        kind = _TYPE_OF_VERB.get(member.verb) or self.field(member.source, member.field).type
        return Field(name, kind, member.stored_as, optional=member.verb != "expires", derived=view.embedded)

    def origins(self, source, name):
        """Returns a field and those that it is computed or inherited from, each with its source."""
        field = self.field(source, name)
        found = [(original(source), field)]
        if field.reads:
            found += self.origins(source, field.reads)
        if field.inherits:
            found += self.origins(self.element(source).holder, field.inherits)
        return found

    # Tables and keys.

    @cached_property
    def tables(self):
        tables = [*(entity.table for entity in self.entities), *map(self.table_of, self.views)]
        return list(dict.fromkeys(tables))

    def table_of(self, view):
        if view.embedded:
            return self.entity(view.name).table
        if view.table:
            return view.table
        (table,) = self.tables_read(view)
        return table

    def tables_read(self, projection):
        """Returns the tables whose logs a projection follows."""
        names = list(projection.sources)
        if isinstance(projection, View) and projection.embedded:
            names.append(projection.name)
        return list(dict.fromkeys(map(self._table_of_source, names)))

    def key_of(self, view):
        return self.entity(view.name).key if view.embedded else view.key

    def key_types(self, view):
        """Returns the type of each key field."""
        if view.embedded:
            return {name: self.field(view.name, name).type for name in placeholders(self.key_of(view))}
        return {field.name: self.bound_type(field.bindings[0]) for field in view.key_fields}

    def bound_type(self, binding):
        declared = self.field(binding.source, binding.field).type
        return COLLECTIONS[declared] if binding.each else declared

    def tells_apart(self, view, source, member=None):
        """Whether no two rows of a source can give the same key."""
        if self.element(source):
            return False
        key = self.source(source).key
        cases = cases_in(self.key_of(view))
        held = {(binding.field, cases.get(name)) for name, binding in view.bindings(source, member).items()}
        return all({(name, None), (name, cases_in(key).get(name))} & held for name in placeholders(key))

    def storage(self, view):
        if view.embedded:
            return Storage.EMBEDDED
        only_copies = all(member.verb == "copy" for member in view.maintained)
        source, *others = view.sources
        if only_copies and not others and self.tells_apart(view, source):
            return Storage.COPY
        return Storage.SPARSE if view.where or view.sparse else Storage.AGGREGATE

    # What tailrace keeps, as the source of something else.

    def derived_read(self, projection, member=None):
        """Returns the derived fields that a projection reads, or one member of it, as (entity, field)."""
        read = projection.reads(member) if member else projection.reads()
        origins = [origin for source, name in read for origin in self.origins(source, name)]
        return sorted({(source, field.name) for source, field in origins if field.derived})

    def noted_by(self, consumer):
        """Returns the fields by which the simulator knows a consumer's images. Elements have no serial."""
        if element := self.element(consumer.source):
            return [field.name for field in element.fields if field.name in ("group", "score")]
        return [SERIAL, *(name for _, name in self.derived_read(consumer))]

    def views_read(self, projection):
        """Returns the names of the views that a projection reads, and of those that they read in turn."""
        names = set()
        for source in filter(self.is_view, projection.sources):
            name = original(source).lower()
            names |= {name, *self.views_read(self.by_name[name])}
        return names

    def upstream(self, projection):
        """Returns the names of the projections that it reads, however far up. It may be among them."""
        names = set()
        waiting = [projection]
        while waiting:
            reader = waiting.pop()
            read = self.views_read(reader) | {entity.lower() for entity, _ in self.derived_read(reader)}
            waiting += [self.by_name[name] for name in read - names]
            names |= read
        return names

    # Other models.

    def having(self, projection):
        """Returns the models with this projection, in place of any of its name."""
        if projection.name.lower() not in self.by_name:
            return replace(self, projections=(*self.projections, projection))
        return replace(self, projections=swapped(self.projections, projection))

    def having_entity(self, entity):
        """Returns the models with this entity or element in place of the one of its name."""
        return replace(self, entities=swapped(self.entities, entity), elements=swapped(self.elements, entity))

    def having_table(self, table):
        """Returns the models with this table in place of the one of its name."""

        def moved(spec):
            former = getattr(spec, "table", None)
            return replace(spec, table=table) if former and former.name == table.name else spec

        return replace(
            self, entities=tuple(map(moved, self.entities)), projections=tuple(map(moved, self.projections))
        )

    @cached_property
    def _sources(self):
        return {}

    def _table_of_source(self, source):
        element = self.element(source)
        name = element.holder if element else original(source)
        entity = self.entity(name)
        return entity.table if entity else self.table_of(self.by_name[name.lower()])

    def _as_read(self, name):
        declared = self.entity(name) or self.element(name)
        view = self.by_name.get(name.lower())
        if declared and not view:
            return declared
        kept = tuple(self.field(name, part.name) for part in (*view.key_fields, *_readable(view)))
        if declared:
            return replace(declared, fields=declared.fields + kept)
        return Entity(name, self.table_of(view), view.key, kept, is_view=True)


def _readable(view):
    return [member for member in view.members if member.verb not in ("top", "constant")]
