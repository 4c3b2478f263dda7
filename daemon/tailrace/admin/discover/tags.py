"""Finds the type attribute, whose values name entities. They are printed, so a doubtful one is no tag."""

import re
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
# These more often hold something else, so one that is passed over gets no comment.
_UNLIKELY = ("t", "tp", "typ", "et", "model")
_PREFIX = re.compile(r"#?([^#|:/~]+)[#|:/~]")
_MOST_VALUES = 200
_NO_TAG = 4  # the rank of any other attribute, such as `role` or `stage`


@dataclass(frozen=True)
class TagAttribute:
    """A table's type attribute."""

    name: str
    values: frozenset[str]
    naming: frozenset[str]  # the values that read like the name of an entity
    proven: frozenset[str]  # those of them that the keys, or the attribute's name, show to be one
    is_certain: bool

    def tells_apart(self, items: Sequence[SampledItem]) -> bool:
        """Returns whether it is a tag among items of one key shape, and not a property of theirs."""
        groups = by_text(items, self.name)
        if groups.keys() <= self.proven:
            return True
        if len(groups) == 1:
            return 2 * len(self.naming) > len(self.values)
        return _mostly_unlike(groups)


def find_tag(table: TablePlan, items: Sequence[SampledItem], known: Vocabulary) -> TagAttribute | None:
    """Returns the likeliest type attribute, if the sample bears it out.

    That a value is a common word proves nothing: `card` is as often a kind of payment as an entity.
    """
    counts = Counter(name for item in items for name, cell in item.cells.items() if cell.type == "str")
    for attribute in table.key:
        del counts[attribute.name]
    candidates = [name for name in counts if _rank(name) < _NO_TAG]
    for name in sorted(candidates, key=lambda name: (_rank(name), -counts[name], name)):
        groups = by_text(items, name)
        is_whole = sum(map(len, groups.values())) == counts[name]
        if not is_whole or len(groups) > _MOST_VALUES or any(map(looks_like_data, groups)):
            continue
        values = frozenset(groups)
        if _rank(name) == 0:
            return TagAttribute(name, values, values, values, is_certain=True)
        proven = _in_keys(groups)
        are_unlike = _mostly_unlike(groups)
        if are_unlike or 2 * len(proven) >= len(values):
            naming = proven | {text for text in values if text in known}
            return TagAttribute(name, values, naming, proven, is_certain=are_unlike and proven == values)
    return None


def is_named_like_a_tag(attribute: str) -> bool:
    return _rank(attribute) < 3


def _rank(attribute: str) -> int:
    """Returns how little an attribute's name says that it is the tag."""
    words = words_in(attribute)
    if attribute in _LIBRARIES or "".join(words) in _CERTAIN:
        return 0
    if "".join(words) in _LIKELY:
        return 1
    if len(words) == 2 and words[0] in ("item", "record", "object", "row", "doc", "entity", "model", "node"):
        return 2 if words[1] in _LIKELY else _NO_TAG
    return 3 if "".join(words) in _UNLIKELY else _NO_TAG


def _in_keys(groups: Mapping[str, Sequence[SampledItem]]) -> frozenset[str]:
    """Returns the values that start a key of each of their items, as widget does `WIDGET#1`.

    `W#1` will do too, if there are other values and none of them has that prefix throughout.
    """
    shared = {value: set.intersection(*map(_prefixes, items)) for value, items in groups.items()}
    uses = Counter(prefix for prefixes in shared.values() for prefix in prefixes)
    own = {prefix for prefix, count in uses.items() if count == 1 < len(groups)}
    return frozenset(
        value
        for value, prefixes in shared.items()
        if squashed(value) in prefixes or squashed(value).startswith(tuple(prefixes & own))
    )


def _prefixes(item: SampledItem) -> set[str]:
    starts = (_PREFIX.match(part) for part in item.key if isinstance(part, str))
    return {squashed(start[1]) for start in starts if start} - {""}


def _mostly_unlike(groups: Mapping[str, Sequence[SampledItem]]) -> bool:
    """Returns whether the values go with different attributes."""
    pairs = list(combinations(map(Profile.of, groups.values()), 2))
    return bool(pairs) and 2 * sum(not one.resembles(other) for one, other in pairs) >= len(pairs)
