"""A table's entities as its sample shows them, with comments on what the sample leaves open.

A comment holds counts, Python names and labels of keys, and no other text from the table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tailrace.admin.discover.attributes import MOST_FIELDS, Attributes, Field, attributes_of, has_two_kinds
from tailrace.admin.discover.groups import Group, Grouping, group_items
from tailrace.admin.discover.items import SampledItem, by_text
from tailrace.admin.discover.names import Namespace, identifier, pascal_case
from tailrace.admin.discover.sampling import Sample
from tailrace.admin.discover.segments import KeyReader
from tailrace.admin.discover.tags import find_tag, is_named_like_a_tag
from tailrace.admin.discover.templates import Templates
from tailrace.admin.discover.words import Vocabulary, could_be_label, singular, table_words, words_in
from tailrace.admin.wording import counted
from tailrace.plan.entities import BOOKKEEPING_PREFIX, TablePlan

_FEW_ITEMS = 5
_MOST_NAMED = 4  # in one comment
_KEY_TYPES = {"S": "str", "N": "Decimal", "B": "bytes"}
_SAYS_NOTHING = (["meta"], ["metadata"], ["detail"], ["details"], ["info"], ["data"])  # as a sort key


@dataclass(frozen=True)
class Entity:
    """An entity to print."""

    names: list[str]  # for its class, best first
    key: list[str]  # the templates
    fields: list[Field]
    comments: list[str]
    tag: tuple[str, str] | None = None
    indexes: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class DiscoveredTable:
    """A table to print, and its entities."""

    plan: TablePlan
    delimiter: str
    entities: list[Entity]
    comments: list[str]


def describe_sample(sample: Sample) -> DiscoveredTable:
    table = sample.table
    items = [item for item in sample.items if not item.is_derived_row]
    derived = [item for item in sample.items if item.is_derived_row]
    analysis = _Analysis(table, items)
    # tailrace's own rows are left out, unless an entity would then fail on them.
    while taken := set(filter(analysis.takes, derived)):
        items += [item for item in derived if item in taken]
        derived = [item for item in derived if item not in taken]
        analysis = _Analysis(table, items)
    grouping = analysis.grouping
    entities = [analysis.entity(group) for group in grouping.groups] or [_placeholder(table)]
    entities.sort(key=lambda entity: (entity.key[0], entity.names))
    comments = [*_table_comments(sample, grouping, len(derived)), *analysis.doubts_of_tag()]
    return DiscoveredTable(table, grouping.delimiter, entities, comments)


class _Analysis:
    """The tag, the key patterns and the groups of some items."""

    def __init__(self, table: TablePlan, items: Sequence[SampledItem]) -> None:
        self._table = table
        known = Vocabulary(table.name, {name for item in items for name in item.cells})
        tag = find_tag(table, items, known)
        known.add(tag.naming if tag else ())
        self._tag_attribute = tag.name if tag else None
        self._is_tag_certain = tag is None or tag.is_certain
        self._keys = KeyReader(table, items, known, self._tag_attribute)
        self.grouping = group_items(table, items, self._keys, tag)
        self._schema = {attribute.name for attribute in table.key}
        self._schema.update(key.name for index in table.indexes.values() for key in index.attributes)
        texts = {text for item in items for part in item.key for text in str(part).split("#")}
        self._ids = {text for text in texts if len(text) > 2 and text not in known}

    def takes(self, item: SampledItem) -> bool:
        return self.grouping.takes(item, item.text(self._tag_attribute))

    def doubts_of_tag(self) -> Iterator[str]:
        if not self._is_tag_certain and any(group.tag is not None for group in self.grouping.groups):
            yield (
                f"Ambiguous: {identifier(self._tag_attribute or '', 'field')} is taken for the tag, so items "
                "with a value that was not sampled are ignored. If it is a property, take tag= off, and "
                "make one entity of those with the same keys."
            )

    def entity(self, group: Group) -> Entity:
        attributes = attributes_of(group.items, self._schema, self._ids)
        templates = Templates(self._table, group, attributes, self._tag_attribute, self.grouping.delimiter)
        indexes = templates.indexes(self._keys)
        comments = [
            f"{counted(len(group.items), 'sampled item')}.",
            *self._doubts(group, attributes, templates.fields),
            *map(_tie_comment, templates.ties),
            *_omissions(group, attributes, unclear_indexes=list(indexes.values()).count(None)),
        ]
        tag = None
        if self._tag_attribute and group.tag is not None:
            tag = (self._tag_attribute, group.tag)
        clear = {name: texts for name, texts in indexes.items() if texts}
        names = _class_names(self._table, group, self._is_tag_certain)
        return Entity(names, templates.key, templates.fields, comments, tag, clear)

    def _doubts(self, group: Group, attributes: Attributes, fields: Sequence[Field]) -> Iterator[str]:
        if len(group.items) < _FEW_ITEMS:
            yield "That is too few to be sure of its keys, or of which fields are optional."
        tags = {shape.tag for shape in group.shapes}
        if len(tags) > 1 and None in tags:
            untagged = sum(len(shape.items) for shape in group.shapes if shape.tag is None)
            yield (
                f"Ambiguous: the type attribute is missing or unclear on {untagged:,} of them, which tag= "
                "would make dead letters. Once every item has it, declare an entity for each of its values."
            )
        elif group.is_mixed or has_two_kinds(group.items, attributes):
            yield (
                "Ambiguous: their attributes suggest several entities, but neither their keys nor a type "
                "attribute tell those apart."
            )
        elif len({shape.patterns for shape in group.shapes}) > 1:
            yield "Ambiguous: their keys have several shapes, which these templates cover together."
        segments = [segment for pattern in group.patterns for segment in pattern.segments]
        if guesses := dict.fromkeys(segment.constant for segment in segments if segment.is_guess):
            yield f"Ambiguous: these parts of the key seem constant, but may be values: {', '.join(guesses)}."
        in_key = [field for field in fields if field.attribute is None]
        if len(group.items) > 1 and in_key and _has_unvarying_value(group):
            yield (
                "Ambiguous: a field of the key is the same on all of them. If it is a constant, write it "
                "into the template."
            )
        if in_key and _has_few_words(group):
            yield (
                "Ambiguous: a field of the key holds only a few words, whose items look alike. If they are "
                "constants, declare an entity for each."
            )
        for candidate in fields:
            could_be_tag = group.tag is None and is_named_like_a_tag(candidate.attribute or "")
            if could_be_tag and len(tags) == 1 and by_text(group.items, candidate.attribute):
                yield f"Ambiguous: {candidate.name} is taken for a field. If it names the entity, use tag=."


def _key_columns(group: Group) -> Iterator[tuple[str, set[str]]]:
    """Yields the text before each value of the key, and what the items have there."""
    for place, pattern in enumerate(group.patterns):
        template = pattern.template()
        rows = [template.parse(item.key[place]).values() for item in group.items]
        for before, column in zip(pattern.literals, zip(*rows, strict=True), strict=False):
            yield before, set(map(str, column))


def _has_unvarying_value(group: Group) -> bool:
    return any(len(texts) == 1 for _, texts in _key_columns(group))


def _has_few_words(group: Group) -> bool:
    """Returns whether words that are spelled like labels recur where a label could stand."""
    return any(
        not words_in(before)
        and 1 < len(texts) <= len(group.items) / 2
        and all(text.isupper() and could_be_label(text) for text in texts)
        for before, texts in _key_columns(group)
    )


def _tie_comment(names: Sequence[str]) -> str:
    listed = [*names[:_MOST_NAMED], *(["others"] if names[_MOST_NAMED:] else [])]
    return (
        f"Ambiguous: {', '.join(listed[:-1])} and {listed[-1]} hold the same part of a key on all of them, "
        "so no template uses them for it. If one always does, write it into the template."
    )


def _omissions(group: Group, attributes: Attributes, unclear_indexes: int) -> Iterator[str]:
    if attributes.named_by_data:
        yield f"Left out: {counted(attributes.named_by_data, 'attribute')} whose names seem to be data."
    if attributes.past_limit:
        yield f"Left out: {counted(attributes.past_limit, 'attribute')} past the {MOST_FIELDS} most common."
    if any(item.has_reserved_names for item in group.items):
        yield f"Left out: attributes that start with {BOOKKEEPING_PREFIX}, which no field can read."
    if unclear_indexes:
        yield (
            f"No templates were found for {unclear_indexes} of the indexes that hold them, so those key "
            "attributes are plain fields."
        )
    if any(item.has_derived_fields for item in group.items):
        yield "tailrace keeps some of these fields. Declare those with tr.derived."
    if rows := sum(item.is_derived_row for item in group.items):
        yield f"Ambiguous: tailrace wrote {rows:,} of them, for a view whose keys look like an entity's."


def _class_names(table: TablePlan, group: Group, is_tag_certain: bool) -> list[str]:
    labels = [
        words_in(segment.constant)
        for pattern in group.patterns
        for segment in pattern.segments
        if words_in(segment.constant)
    ]
    labels = [label for label in labels if label not in _SAYS_NOTHING] or [_entity_words(table)]
    tags = {shape.tag for shape in group.shapes} - {None}
    # A doubtful tag that some of the items lack is a field, whose value must not be printed.
    is_named_by_tag = len(tags) == 1 and (is_tag_certain or group.tag is not None)
    own = words_in(tags.pop() or "") if is_named_by_tag else []
    if own:
        choices = [own, _entity_words(table) + own, own]
    elif labels[0] == labels[-1]:
        choices = [labels[0]]
    elif group.patterns[-1].literals[1:]:
        choices = [labels[-1], labels[0] + labels[-1]]
    else:
        choices = [labels[0] + labels[-1]]  # as UserProfile, of USER#{id} and PROFILE
    return [identifier(pascal_case(words), "Entity") for words in choices]


def _entity_words(table: TablePlan) -> list[str]:
    *first, last = table_words(table.name) or ["item"]
    return [*first, singular(last)]


def _placeholder(table: TablePlan) -> Entity:
    """Returns an entity that takes every item, for a table that shows none."""
    names = Namespace()
    fields = [
        Field(names.take(identifier(key.name, "key")), key.name, _KEY_TYPES[key.type]) for key in table.key
    ]
    return Entity(
        names=[identifier(pascal_case(_entity_words(table)), "Entity")],
        key=[f"{{{field.name}}}" for field in fields],
        fields=fields,
        comments=["The sample has no item of the application's, so this entity is only the table's key."],
    )


def _table_comments(sample: Sample, grouping: Grouping, derived_rows: int) -> Iterator[str]:
    if not sample.items:
        yield "The table is empty."
    elif sample.is_whole_table:
        yield f"From the whole table, {counted(len(sample.items), 'item')}."
    else:
        yield f"From a sample of {counted(len(sample.items), 'item')}, which may lack a rare entity."
    if sample.query_denied:
        yield "Query was denied, so the sample has only the start of each large item collection."
    if derived_rows:
        yield f"Left out: {counted(derived_rows, 'row')} that tailrace keeps for views."
    if grouping.delimiter:
        yield "delimiter= tells the entities apart. No sampled key field holds it, and none may."
