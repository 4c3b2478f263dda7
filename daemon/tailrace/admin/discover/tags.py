"""Finds the type attribute, whose values name entities. They are printed, so a doubtful one is no tag."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from tailrace.admin.discover.items import Profile, SampledItem, by_text
from tailrace.admin.discover.words import Vocabulary, looks_like_data, squashed, words_in
from tailrace.plan.entities import TablePlan

# These name an entity whatever they hold. Amplify, ElectroDB, DynamoDB-Toolbox and OneTable write the first.
_LIBRARIES = ("__edb_e__", "__typename", "_et", "_type", "__type", "__entity", "_entity", "__en")
_CERTAIN = ("entitytype", "typename")
# These may as well hold a property, such as the type of a payment.
_LIKELY = ("type", "kind", "entity", "discriminator")
_MOST_VALUES = 200


@dataclass(frozen=True)
class TagAttribute:
    """A table's type attribute."""

    name: str
    values: frozenset[str]
    naming: frozenset[str]  # the values that are the name of an entity for all that one can tell

    def tells_apart(self, items: Sequence[SampledItem]) -> bool:
        """Returns whether it is a tag among items of one key shape, and not a property of theirs."""
        groups = by_text(items, self.name)
        if groups.keys() <= self.naming:
            return True
        if len(groups) == 1:
            return 2 * len(self.naming) > len(self.values)
        return _mostly_unlike(groups)


def find_tag(table: TablePlan, items: Sequence[SampledItem], known: Vocabulary) -> TagAttribute | None:
    """Returns the likeliest type attribute, if the sample bears it out."""
    counts = Counter(name for item in items for name, cell in item.cells.items() if cell.type == "str")
    for attribute in table.key:
        del counts[attribute.name]
    for name in sorted(counts, key=lambda name: (_rank(name), -counts[name], name)):
        is_named_as_one = _rank(name) < 3
        if not is_named_as_one and counts[name] < len(items):
            continue
        groups = by_text(items, name)
        is_whole = sum(map(len, groups.values())) == counts[name]
        if not is_whole or len(groups) > _MOST_VALUES or any(map(looks_like_data, groups)):
            continue
        values = frozenset(groups)
        if _rank(name) == 0:
            return TagAttribute(name, values, values)
        if is_named_as_one:
            naming = frozenset(text for text in groups if text in known or _in_keys(text, groups[text]))
            if 2 * len(naming) >= len(values) or _mostly_unlike(groups):
                return TagAttribute(name, values, naming)
        elif all(text in known for text in groups) and _mostly_unlike(groups):
            return TagAttribute(name, values, values)
    return None


def is_named_like_a_tag(attribute: str) -> bool:
    return _rank(attribute) < 2


def _rank(attribute: str) -> int:
    """Returns how little an attribute's name says that it is the tag, from 0 to 3."""
    words = words_in(attribute)
    if attribute in _LIBRARIES or "".join(words) in _CERTAIN:
        return 0
    if "".join(words) in _LIKELY:
        return 1
    if len(words) == 2 and words[0] in ("item", "record", "object", "row", "doc", "entity", "model", "node"):
        return 2 if words[1] in _LIKELY else 3
    return 3


def _in_keys(value: str, items: Sequence[SampledItem]) -> bool:
    """Returns whether a key of each of these items starts with the value, as `WIDGET#1` does with widget."""
    start = squashed(value)
    return bool(start) and all(
        any(squashed(str(part).partition("#")[0]) == start and "#" in str(part) for part in item.key)
        for item in items
    )


def _mostly_unlike(groups: Mapping[str, Sequence[SampledItem]]) -> bool:
    """Returns whether the values go with different attributes."""
    pairs = list(combinations(map(Profile.of, groups.values()), 2))
    return bool(pairs) and 2 * sum(not one.resembles(other) for one, other in pairs) >= len(pairs)
