"""Python names for any text."""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, count

# What the printed file uses, and what Python or a type checker gives a meaning in a class body.
_RESERVED = {
    "tr",
    "Attr",
    "Any",
    "Decimal",
    "str",
    "int",
    "bytes",
    "bool",
    "list",
    "set",
    "dict",
    "self",
    "mro",
}
_LONGEST = 60


def is_usable(name: str) -> bool:
    """Returns whether a name can be printed as it is. Python would normalise some, and mangle others."""
    return (
        name.isidentifier()
        and name.isprintable()
        and unicodedata.is_normalized("NFKC", name)
        and not (name.startswith("_") or keyword.iskeyword(name) or name in _RESERVED)
    )


def identifier(text: str, otherwise: str) -> str:
    """Returns a usable name that is close to the text."""
    if is_usable(text):
        return text
    name = "_".join(re.findall(r"[A-Za-z0-9]+", unicodedata.normalize("NFKD", text)))[:_LONGEST]
    if not name[:1].isalpha():
        name = f"{otherwise}_{name}".rstrip("_")
    return name if is_usable(name) else f"{name}_"


def pascal_case(words: Iterable[str]) -> str:
    return "".join(word.capitalize() for word in words)[:_LONGEST]


def camel_case(words: Sequence[str]) -> str:
    return "".join(words[:1]) + pascal_case(words[1:])


class Namespace:
    """The names of one module or class, each given out once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def take(self, *choices: str) -> str:
        """Returns the first of these usable names that is free, or else the last with a number."""
        numbered = (f"{choices[-1]}{number}" for number in count(2))
        name = next(name for name in chain(choices, numbered) if name not in self._taken)
        self._taken.add(name)
        return name
