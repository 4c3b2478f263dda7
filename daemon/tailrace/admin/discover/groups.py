"""Sorts a table's items into groups, one for each entity, so that no two groups could share a key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

from tailrace.admin.discover.items import Profile, SampledItem
from tailrace.admin.discover.patterns import Pattern, common_pattern
from tailrace.admin.discover.segments import KeyReader
from tailrace.admin.discover.tags import TagAttribute
from tailrace.compiler.collisions import overlap
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Key


@dataclass(frozen=True)
class Shape:
    """The items that have the same pattern in each key attribute, and the same tag or none."""

    patterns: tuple[Pattern, ...]
    tag: str | None
    items: list[SampledItem]


@dataclass(frozen=True, eq=False)
class Group:
    """The items of one entity: one shape, or several that the language cannot tell apart."""

    shapes: tuple[Shape, ...]

    @cached_property
    def items(self) -> list[SampledItem]:
        return [item for shape in self.shapes for item in shape.items]

    @cached_property
    def tag(self) -> str | None:
        tags = {shape.tag for shape in self.shapes}
        return tags.pop() if len(tags) == 1 else None

    @cached_property
    def patterns(self) -> tuple[Pattern, ...]:
        """The pattern of each key attribute."""
        columns = zip(*(shape.patterns for shape in self.shapes), strict=True)
        return tuple(
            common_pattern(set(column), {str(item.key[place]) for item in self.items})
            for place, column in enumerate(columns)
        )

    @property
    def is_mixed(self) -> bool:
        """Whether it seems to hold several entities."""
        profiles = {Profile.of(shape.items) for shape in self.shapes}
        has_several_tags = len({shape.tag for shape in self.shapes} - {None}) > 1
        return has_several_tags or not all(one.resembles(other) for one, other in combinations(profiles, 2))

    def fits(self, key: Key, delimiter: str) -> bool:
        return all(
            not isinstance(part, str) or _template(pattern, delimiter).fits(part)
            for pattern, part in zip(self.patterns, key, strict=True)
        )

    def could_collide(self, other: "Group", delimiter: str) -> bool:
        if self.tag is not None and other.tag is not None and self.tag != other.tag:
            return False
        pairs = zip(self.patterns, other.patterns, strict=True)
        return all(_overlap(one, another, delimiter) for one, another in pairs)


@dataclass(frozen=True)
class Grouping:
    """A table's groups, and the `delimiter` that keeps them apart, if they need one."""

    groups: list[Group]
    delimiter: str = ""

    def takes(self, item: SampledItem, tag: str | None) -> bool:
        """Returns whether some entity would take the item for its own, or for a dead letter."""
        return any(
            group.fits(item.key, self.delimiter) or (tag is not None and tag == group.tag)
            for group in self.groups
        )


def group_items(
    table: TablePlan, items: Sequence[SampledItem], keys: KeyReader, tag: TagAttribute | None
) -> Grouping:
    """A `delimiter` is a promise about every item, so it is made only where entities would merge without."""
    shapes = _shapes(table, items, keys, tag)
    plain = Grouping(_merged(shapes, ""))
    if not any(group.is_mixed for group in plain.groups):
        return plain
    separators = {pattern.separator for shape in shapes for pattern in shape.patterns if not pattern.is_bare}
    for delimiter in sorted(separators):
        groups = _merged(shapes, delimiter)
        is_kept = all(group.fits(item.key, delimiter) for group in groups for item in group.items)
        if is_kept and len(groups) > len(plain.groups):
            return Grouping(groups, delimiter)
    return plain


def _shapes(
    table: TablePlan, items: Sequence[SampledItem], keys: KeyReader, tag: TagAttribute | None
) -> list[Shape]:
    columns = [keys.patterns(attribute.name) for attribute in table.key]
    by_patterns: dict[tuple[Pattern, ...], list[SampledItem]] = {}
    for item in items:
        by_patterns.setdefault(tuple(column.get(item, Pattern()) for column in columns), []).append(item)
    shapes = []
    for patterns, alike in by_patterns.items():
        tag_attribute = tag.name if tag and tag.tells_apart(alike) else None
        by_tag: dict[str | None, list[SampledItem]] = {}
        for item in alike:
            by_tag.setdefault(item.text(tag_attribute), []).append(item)
        shapes += [Shape(patterns, value, tagged) for value, tagged in by_tag.items()]
    return shapes


def _merged(shapes: Sequence[Shape], delimiter: str) -> list[Group]:
    groups: list[Group] = []
    for shape in shapes:
        group = Group((shape,))
        # A merged group has wider patterns, which may meet those of others.
        while rivals := [other for other in groups if group.could_collide(other, delimiter)]:
            groups = [other for other in groups if other not in rivals]
            group = Group(tuple(shape for member in (*rivals, group) for shape in member.shapes))
        groups.append(group)
    return groups


_template = lru_cache(maxsize=4096)(Pattern.template)


@lru_cache(maxsize=65_536)
def _overlap(one: Pattern, other: Pattern, delimiter: str) -> bool:
    shorter, longer = sorted((one.literals[0], other.literals[0]), key=len)
    return longer.startswith(shorter) and overlap(_template(one, delimiter), _template(other, delimiter))
