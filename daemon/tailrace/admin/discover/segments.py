"""Splits keys, and tells their constants from their values.

A constant is printed, and a value must never be. That a text is the same on every sampled item proves
nothing, since a sample may hold one tenant alone. So a text is a value unless it stands where a label would,
and is a known word or is spelled like a label.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tailrace.admin.discover.electrodb import electrodb_patterns
from tailrace.admin.discover.items import Profile, SampledItem
from tailrace.admin.discover.patterns import VALUE, Pattern, Segment
from tailrace.admin.discover.tags import is_named_like_a_tag
from tailrace.admin.discover.words import Vocabulary, could_be_label, is_generic_key
from tailrace.plan.entities import TablePlan

_SPLITTERS = {
    "#": re.compile("#"),
    "|": re.compile(r"\|"),
    ":": re.compile(r"(?<!\d\d):|:(?!\d\d)"),  # not within a time of day
    "/": re.compile("/"),
    "~": re.compile("~"),
}
_PREFIXED = re.compile(r"([A-Za-z]+)([-_.=])(?=.)")  # as `user_17` is
_ENOUGH = 3  # different keys, before a word that they share counts for anything
_MOST_GUESSES = 40  # in one place


@dataclass(eq=False)
class _Key:
    """One item's value of the attribute, and as many of its segments as have been judged."""

    item: SampledItem
    texts: list[str]
    segments: list[Segment] = field(default_factory=list)

    @property
    def next_text(self) -> str:
        return self.texts[len(self.segments)]

    @property
    def later_texts(self) -> list[str]:
        return self.texts[len(self.segments) + 1 :]


@dataclass(frozen=True)
class _Word:
    """A word that could be a label, with the keys that have it in one place."""

    text: str
    keys: list[_Key]
    profile: Profile

    @cached_property
    def ends_key(self) -> bool:
        return not any(key.later_texts for key in self.keys)

    @cached_property
    def is_frequent(self) -> bool:
        if self.ends_key:
            return len({key.item.key[0] for key in self.keys}) >= _ENOUGH
        return len({tuple(key.texts) for key in self.keys}) >= _ENOUGH

    @property
    def style(self) -> tuple[bool, bool]:
        return self.text.isupper(), self.text.islower()


class KeyReader:
    """Gives the patterns of a table's text keys, those of its indexes too."""

    def __init__(
        self, table: TablePlan, items: Sequence[SampledItem], known: Vocabulary, tag_attribute: str | None
    ) -> None:
        self._table = table
        self._items = items
        self._known = known
        self._tag_attribute = tag_attribute
        self._labels: set[str] = set()  # the words that were taken for labels, in any attribute
        self._values: set[str] = set()  # the texts that follow a word in some primary key
        self._styles: dict[str, set[tuple[bool, bool]]] = {}  # of each attribute's labels
        self._patterns: dict[str, dict[SampledItem, Pattern]] = {}
        for item in items:
            for part in item.key:
                texts = list(filter(None, str(part).split("#")))
                pairs = zip(texts[::2], texts[1::2], strict=False)
                self._values.update(value for label, value in pairs if could_be_label(label))

    def patterns(self, attribute: str) -> Mapping[SampledItem, Pattern]:
        """Returns the pattern of each item that has a text in the attribute."""
        if attribute not in self._patterns:
            self._patterns[attribute] = self._read(attribute)
        return self._patterns[attribute]

    def _read(self, attribute: str) -> dict[SampledItem, Pattern]:
        texts = {item: text for item in self._items if (text := item.text(attribute)) is not None}
        patterns = electrodb_patterns(texts)
        separator = "#" if patterns else self._separator(attribute, list(texts.values()))
        split = _SPLITTERS[separator].split
        keys = [_Key(item, split(text)) for item, text in texts.items() if item not in patterns]
        # Keys that agree so far are judged together, one segment at a time.
        waiting = keys
        while waiting:
            alike: dict[tuple[Segment, ...], list[_Key]] = {}
            for key in waiting:
                alike.setdefault(tuple(key.segments), []).append(key)
            for before, together in alike.items():
                self._judge_next(attribute, before, together)
            waiting = [key for key in waiting if len(key.segments) < len(key.texts)]
        for key in keys:
            # Nothing says that a key without a label is made of parts, unless its attribute's name does.
            is_whole = not any(segment.constant for segment in key.segments) and not (
                is_generic_key(attribute) or separator in attribute
            )
            patterns[key.item] = Pattern((VALUE,) if is_whole else tuple(key.segments), separator)
        return patterns

    def _separator(self, attribute: str, texts: Sequence[str]) -> str:
        """Returns the character that most often follows a label at the start of a key."""
        counts = Counter({"#": sum("#" in text for text in texts)})
        for separator in list(_SPLITTERS)[1:]:
            starts = Counter(text.partition(separator)[0] for text in texts if separator in text)
            for start, count in starts.items():
                in_capitals = start.isupper() and could_be_label(start)
                if is_generic_key(attribute) and (in_capitals or start in self._known):
                    counts[separator] += count
        return counts.most_common(1)[0][0]

    def _judge_next(self, attribute: str, before: Sequence[Segment], keys: Sequence[_Key]) -> None:
        last = next((segment for segment in reversed(before) if segment != Segment("")), None)
        follows_label = last is not None and not last.has_value
        by_word: dict[str, list[_Key]] = {}
        for key in keys:
            if could_be_label(key.next_text):
                by_word.setdefault(key.next_text, []).append(key)
        words = [
            _Word(text, having, Profile.of([key.item for key in having], self._tag_attribute))
            for text, having in by_word.items()
        ]
        if follows_label:
            labels = self._labels_after_a_label(words)
        else:
            labels = self._labels_among(attribute, words, at_start=last is None)
        self._labels.update(labels)
        for key in keys:
            if not key.next_text:
                key.segments.append(Segment(""))
            elif key.next_text in labels:
                key.segments.append(labels[key.next_text])
            elif last is None and is_generic_key(attribute):
                key.segments.append(self._prefixed_value(key))
            else:
                key.segments.append(VALUE)

    def _labels_after_a_label(self, words: Sequence[_Word]) -> dict[str, Segment]:
        """A label is followed by its value, unless known words there lead to different entities."""
        if len(words) < 2 or not all(word.text in self._known for word in words):
            return {}
        if all(word.is_frequent and _stands_out(word, words) for word in words):
            return {word.text: Segment(word.text) for word in words}
        return {}

    def _labels_among(self, attribute: str, words: Sequence[_Word], at_start: bool) -> dict[str, Segment]:
        is_generic = is_generic_key(attribute)
        if not is_generic and (not at_start or all(word.ends_key for word in words)):
            # An attribute such as `status` holds a value, unless some of its keys start with a label.
            words = [word for word in words if not word.ends_key]
        known = [word for word in words if word.text in self._known and not self._is_property(word)]
        unknown = [word for word in words if word.text not in self._known and not self._is_value(word)]
        # A word that starts every key tells no entity from another, so nothing is lost if it stays a field.
        starts_all = at_start and any(len(word.keys) == len(self._items) for word in unknown)
        if starts_all or len(unknown) > _MOST_GUESSES:
            unknown = []
        unknown = _without_lookalikes(unknown, among_labels=bool(known))
        guessed = []
        starts_sort_key = at_start and [attribute] == [key.name for key in self._table.key[1:]]
        if is_generic or attribute.lower() == "id" or known:
            guessed = [word for word in unknown if self._is_label(word, words, starts_sort_key)]
        # A rare entity has too few keys to judge, but is spelled like the others.
        styles = self._styles.setdefault(attribute, set())
        styles.update(word.style for word in known + guessed)
        for word in unknown:
            is_placed = starts_sort_key and word.text.isupper() if word.ends_key else at_start
            if is_placed and word.style in styles:
                guessed.append(word)
        # As `book` and `game` may be, in keys that say what somebody likes.
        guessed += [word for word in known if word.ends_key and _lookalikes(word, known)]
        return {word.text: Segment(word.text) for word in known} | {
            word.text: Segment(word.text, is_guess=True) for word in guessed
        }

    def _is_property(self, word: _Word) -> bool:
        """Returns whether a known word labels nothing, and is the value of an attribute such as `genre`."""
        holders = self._holders(word.text, [key.item for key in word.keys]) if word.ends_key else []
        return not all(map(is_named_like_a_tag, holders))

    def _is_value(self, word: _Word) -> bool:
        """Returns whether something shows that an unknown word is a value."""
        if word.text in self._values:
            return True
        if all(len(key.later_texts) > 1 and key.later_texts[0] in self._known for key in word.keys):
            return True  # as ACME is in ACME#USER#17
        return bool(self._holders(word.text, [key.item for key in word.keys]))

    def _holders(self, text: str, items: Sequence[SampledItem]) -> list[str]:
        """Returns the ordinary attributes that hold the text on all of these items."""
        special = [self._tag_attribute, *(attribute.name for attribute in self._table.key)]
        return [
            name
            for name in items[0].cells
            if all((item.text(name) or "").lower() == text.lower() for item in items)
            and name not in special
            and not is_generic_key(name)
        ]

    def _is_label(self, word: _Word, words: Sequence[_Word], starts_sort_key: bool) -> bool:
        """Judges an unknown word by its own keys."""
        if word.text in self._labels:
            return True
        if len(word.text) == 1 and not word.ends_key:
            return True
        if not word.is_frequent:
            return False
        if word.text.isupper() and (starts_sort_key or not word.ends_key):
            return True
        return (starts_sort_key or not word.ends_key) and len(words) > 1 and _stands_out(word, words)

    def _prefixed_value(self, key: _Key) -> Segment:
        match = _PREFIXED.match(key.next_text)
        if not match or match[1] not in self._known or "@" in key.next_text:
            return VALUE
        if self._holders(key.next_text, [key.item]):
            return VALUE  # the prefix is part of the id
        return Segment(match[0], has_value=True)


def _stands_out(word: _Word, words: Sequence[_Word]) -> bool:
    """Returns whether the word's items are of another entity than those of every other word."""
    return all(other is word or word.profile.differs_from(other.profile) for other in words)


def _lookalikes(word: _Word, words: Sequence[_Word]) -> int:
    return sum(other is not word and word.profile.resembles(other.profile) for other in words)


def _without_lookalikes(words: Sequence[_Word], among_labels: bool) -> list[_Word]:
    """Leaves out words whose items are alike, as those of several tenants or currencies are.

    Two entities may happen to have the same attributes, so a pair stays where other keys have a label.
    """
    unlike = [word for word in words if not _lookalikes(word, words)]
    twins = [
        word
        for word in words
        if _lookalikes(word, words) == 1 and word.text.isupper() and not (word.ends_key or word.profile.tags)
    ]
    kept = unlike + twins if among_labels or unlike else []
    if 2 * len(kept) < len(words):
        return []
    return kept
