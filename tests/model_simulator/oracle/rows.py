"""What one item contributes to a view, and how contributions make a row."""

from collections import defaultdict
from decimal import ROUND_HALF_EVEN, Context, Decimal
from functools import reduce

from tests.model_simulator import keys
from tests.model_simulator.oracle.expiry import time_given
from tests.model_simulator.oracle.images import Invalid
from tests.model_simulator.oracle.predicates import passes
from tests.model_simulator.oracle.retention import PRESENCE
from tests.model_simulator.specs import SUMS, Storage, cases_in, placeholders
from tests.model_simulator.values import EXACT

_STORED_PRECISION = Context(prec=38, rounding=ROUND_HALF_EVEN)


class RowBuilder:
    """Builds the rows of one view.

    An item's contribution to a copy row is the whole row. To any other row it is a list for each member,
    with an entry for the item or for each of its elements: a value to add up or count, or else a rank with
    the values to show.
    """

    def __init__(self, models, view, found=()):
        self._found = dict(found)  # the rows as they stand, for a spelling that the manual leaves open
        self._models = models
        self._view = view
        self._table = models.table_of(view)
        self._storage = models.storage(view)
        self._key_fields = {}  # of each row that has had a contribution, by its key

    def attributes(self):
        """Returns the attributes that a row may hold, beside its key."""
        view = self._view
        attributes = {part.attribute for part in (*view.key_fields, *view.members)}
        if view.index:
            attributes.update(name for name, _ in self._table.index)
        return attributes

    def contributions(self, image):
        """Returns what an image contributes, by the row's key, and whether it is a dead letter.

        The client and the daemon each check it by the fields that their own members read.
        """
        by_row = defaultdict(dict)
        is_dead_letter = False
        for mutation in sorted({member.mutation for member in self._view.maintained} or {False}):
            try:
                for key, contribution in self._contributions(image, mutation).items():
                    by_row[key] |= contribution
            except Invalid:
                if not mutation:
                    is_dead_letter = True
        return dict(by_row), is_dead_letter

    def client_refuses(self, image):
        """Whether the client cannot work out its own members from this image."""
        try:
            if image.entity in self._models.holders(self._view):
                self._contributions(image, mutation=not self._view.mutation)
        except Invalid:
            return True
        return False

    def row(self, key, by_member):
        """Returns the row that these contributions make: a list for each member, the oldest first."""
        return self._whole_row(key, self._key_fields[key], self._content(by_member))

    def empty_row(self, key):
        """Returns an aggregate row whose last source has gone."""
        return self._whole_row(key, keys.key_fields(self._models, self._view, key), self.empty_content())

    def empty_content(self):
        """Returns what the members hold with no contribution."""
        return self._content({})

    def _content(self, by_member):
        content = {}
        for member in self._view.maintained:
            content |= _shown(member, by_member.get(member.attribute, []))
        return content

    def _whole_row(self, key, key_fields, content):
        """Returns the members' content with the row's key, key fields, constants and index keys."""
        view = self._view
        if view.embedded:
            return content
        row = {
            field.attribute: self._spelled(key, field, key_fields[field.name]) for field in view.key_fields
        }
        if view.expiry:
            row[view.expiry.attribute] = time_given(view.expiry, key_fields)
        row |= {member.attribute: member.value for member in view.members if member.verb == "constant"}
        row |= content
        by_name = {part.name: row.get(part.attribute) for part in (*view.key_fields, *view.members)}
        if view.index and all(by_name[name] is not None for name in placeholders(view.index)):
            index = self._table.index
            index_key = keys.render(index, view.index, by_name)
            if keys.is_legal(index_key):
                row |= {name: part for (name, _), part in zip(index, index_key, strict=True)}
        return row | keys.key_attributes(self._table, key)

    def _spelled(self, key, field, value):
        """Returns a key field's value. Where several spellings can reach the row, it may hold any."""
        case = cases_in(self._view.key).get(field.name)
        if not case or (self._storage is Storage.COPY and not field.bindings[0].each):
            return value
        in_key = keys.text_of(value, case=case)
        found = self._found.get(key, {}).get(field.attribute)
        return found if isinstance(found, str) and keys.text_of(found, case=case) == in_key else in_key

    def _contributions(self, image, mutation):
        """Returns the contributions to the client's members, or else the daemon's. Raises Invalid."""
        if image.malformed:
            raise Invalid("it is malformed")
        view = self._view
        if self._storage is Storage.COPY:
            return self._copy_rows(image, mutation)
        by_row = defaultdict(lambda: defaultdict(list))
        for source in view.sources:
            members = [m for m in view.maintained if m.source == source and m.mutation == mutation]
            if self._storage is Storage.SPARSE:
                members.append(PRESENCE)
            if members and self._models.holder(source).name == image.entity.name:
                for row in image.rows(self._models.source(source)):
                    for key, attribute, contribution in self._from_row(source, row, members):
                        by_row[key][attribute].append(contribution)
        return by_row

    def _from_row(self, source, row, members):
        """Yields what one source row contributes, each with its row's key and its member's attribute."""
        if not passes(dict(self._view.where).get(source), row):
            return
        for member in members:
            row_keys = self._row_keys(row, self._view.bindings(source, member))
            contribution = _contribution(member, row) if row_keys else None
            if contribution is not None:
                yield from ((key, member.attribute, contribution) for key in row_keys)

    def _copy_rows(self, image, mutation):
        view = self._view
        (source,) = view.sources
        if not passes(dict(view.where).get(source), image):
            return {}
        row_keys = self._row_keys(image, view.bindings(source))
        if not row_keys:
            return {}
        members = [member for member in view.maintained if member.mutation == mutation]
        copied = _copied(image, [(member.attribute, member.field, member.size) for member in members])
        return {key: self._whole_row(key, self._key_fields[key], copied) for key in row_keys}

    def _row_keys(self, image, bindings):
        """Returns the keys of the rows that an image feeds."""
        values = {name: image[binding.field] for name, binding in bindings.items()}
        if any(value is None for value in values.values()):
            return []
        choices = [values]
        for name, binding in bindings.items():
            if binding.each:
                choices = [values | {name: element} for element in sorted(set(values[name]))]
        templates = self._models.key_of(self._view)
        row_keys = []
        for key_fields in choices:
            key = keys.render(self._table.key, templates, key_fields)
            if not keys.is_legal(key) or not keys.reads_back(self._table, templates, key_fields, key):
                raise Invalid("its row's key is illegal, or does not read back")
            self._key_fields[key] = key_fields
            row_keys.append(key)
        return list(dict.fromkeys(row_keys))


def _contribution(member, image):
    """Returns what an image contributes to one member, or None."""
    if not passes(member.where, image):
        return None
    if member.verb in (*SUMS, "average", "distinct"):
        return image[member.field] if member.field else 1
    ranked_by = member.by
    if member.verb in ("maximum", "minimum"):
        ranked_by = member.field
    order = image[ranked_by] if ranked_by else 0
    if order is None:
        return None
    if member.verb == "top":
        wanted = [
            (column.stored_as or column.field, column.field, column.preview) for column in member.columns
        ]
    else:
        wanted = [(member.attribute, member.field, member.size)]
    return (order, image.key), _copied(image, wanted)


def _copied(image, wanted):
    """Returns the attributes copied from an image. An empty set is no attribute.

    Each of `wanted` is an attribute, the field to copy, and the length of a preview or None.
    """
    values = {}
    for attribute, name, preview in wanted:
        value = image[name]
        if value is None or value == set():
            continue
        if preview is not None:
            value = value[:preview]
        values[attribute] = value
    return values


def _exact_sum(numbers):
    return reduce(EXACT.add, numbers, Decimal(0))


def _shown(member, contributions):
    """Returns the attributes that one member shows for its contributions."""
    if member.verb == "distinct":
        return {member.attribute: len(set(contributions))}
    if member.verb in SUMS:
        return {member.attribute: _STORED_PRECISION.plus(_exact_sum(contributions))}
    if member.verb == "average" and contributions:
        return {member.attribute: _STORED_PRECISION.divide(_exact_sum(contributions), len(contributions))}
    if member.verb == "top" and member.mutation:
        entries = [values for _, values in contributions]
        if member.descending:
            entries.reverse()
        return {member.attribute: entries}
    by_rank = dict(contributions)
    descends = member.descending and member.verb != "minimum"
    ranked = [by_rank[rank] for rank in sorted(by_rank, reverse=descends)]
    if member.verb == "top":
        return {member.attribute: ranked[: member.size]}
    return ranked[0] if ranked else {}
