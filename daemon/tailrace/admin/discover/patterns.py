"""The pattern of a key attribute: its constants, and the places of its values."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tailrace.plan.keys import Slot, Template


class Segment(NamedTuple):
    """What stands between two separators: a constant, a value, or a constant and then a value."""

    constant: str
    has_value: bool = False
    is_guess: bool = False  # only its spelling and its place say that the constant is one


VALUE = Segment("", has_value=True)


@dataclass(frozen=True)
class Pattern:
    """Segments with a separator between them. A number or binary key is one value."""

    segments: tuple[Segment, ...] = (VALUE,)
    separator: str = "#"

    @cached_property
    def literals(self) -> tuple[str, ...]:
        """The text before each value, and after the last."""
        texts = [""]
        for place, segment in enumerate(self.segments):
            texts[-1] += (self.separator if place else "") + segment.constant
            if segment.has_value:
                texts.append("")
        return tuple(texts)

    @property
    def is_bare(self) -> bool:
        return self.segments == (VALUE,)

    def template(self, delimiter: str = "") -> Template:
        """Returns it as a template whose slots take any text but the delimiter."""
        parts: list[str | Slot] = [self.literals[0]]
        for number, literal in enumerate(self.literals[1:]):
            parts += [Slot(str(number), excludes=delimiter), literal]
        return Template("", "S", tuple(filter(None, parts)))

    def up_to_first_value(self) -> "Pattern":
        """Returns the pattern in which the first value takes the rest of the key."""
        first = next(place for place, segment in enumerate(self.segments) if segment.has_value)
        return Pattern(self.segments[: first + 1], self.separator)


def common_pattern(patterns: Collection[Pattern], texts: Collection[str]) -> Pattern:
    """Returns the narrowest pattern that covers these, and splits each of their keys in one way only."""
    first = next(iter(patterns))
    columns = zip(*(pattern.segments for pattern in patterns), strict=False)
    segments = [column[0] if len(set(column)) == 1 else VALUE for column in columns]
    if any(len(pattern.segments) > len(segments) for pattern in patterns):
        if not segments[-1].has_value:
            segments[-1] = VALUE
        return Pattern(tuple(segments), first.separator).up_to_first_value()
    common = Pattern(tuple(segments), first.separator)
    template = common.template()
    if len(template.slots) > 1 and any(None in (template.values_in(text, {}) or ()) for text in texts):
        return common.up_to_first_value()
    return common
