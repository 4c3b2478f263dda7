"""Checks of single options. Each returns the value that it has checked, or raises `DeclarationError`."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from tailrace.compiler.problems import DeclarationError, show, suggest
from tailrace.plan.changes import EVENTS, Event
from tailrace.plan.entities import BOOKKEEPING_PREFIX
from tailrace.plan.members import Follows

T = TypeVar("T")

MODES = ("stream", "mutation")
SOURCES = ("streams", "outbox")
MAX_NAME = 64
_MAX_ATTRIBUTE_NAME_BYTES = 65_535
_LARGEST_NUMBER = 10**38 - 1  # that DynamoDB holds with all its digits


def one_of(option: str, value: T, choices: Collection[str]) -> T:
    if not isinstance(value, str) or value not in choices:
        raise DeclarationError(f"{option}={show(value)} is not known; {suggest(value, choices)}")
    return value


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise DeclarationError(f"{option}={show(value)} is not a bool; give True or False")
    return value


def whole_number(what: str, value: object, most: int | None = None) -> int:
    if type(value) is int and 1 <= value <= (most or _LARGEST_NUMBER):
        return value
    if most is None:
        raise DeclarationError(
            f"{what} is {show(value)}; give a whole number from 1 up, of at most 38 digits"
        )
    raise DeclarationError(f"{what} is {show(value)}; give a whole number from 1 to {most:,}")


def text_bytes(what: str, text: str) -> int:
    """Returns the size of a text, if DynamoDB can hold it."""
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise DeclarationError(f"{what} holds a lone surrogate; give valid Unicode") from None


def attribute_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise DeclarationError(f"{show(name)} is not an attribute name; give a string that is not empty")
    if text_bytes("an attribute's name", name) > _MAX_ATTRIBUTE_NAME_BYTES:
        raise DeclarationError(
            f"the name of the attribute {name[:20]}... is over DynamoDB's "
            f"{_MAX_ATTRIBUTE_NAME_BYTES:,} bytes; shorten it"
        )
    if name.startswith(BOOKKEEPING_PREFIX):
        raise DeclarationError(
            f"attributes that start with {BOOKKEEPING_PREFIX} are tailrace's own; rename {name}"
        )
    return name


def plain_name(option: str, name: object) -> str:
    """Checks the name of a projection or a sink."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name) or len(name) > MAX_NAME:
        raise DeclarationError(
            f"{name!r} cannot be its {option}; set {option}= to at most {MAX_NAME} lower-case letters, "
            "digits and underscores, starting with a letter"
        )
    return name


def several(value: object) -> tuple[Any, ...]:
    """Returns the things in an option that takes one thing or a sequence of them."""
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(value)
    return (value,)


def follows(*levels: Mapping[str, Any]) -> Follows:
    """Returns the changes that `on`, `lifetime` and `ignore_ttl` choose. A later level overrides."""
    events = EVENTS
    ignore_ttl = False
    for options in levels:
        events = _events(options, inherited=events)
        ignore_ttl = flag("ignore_ttl", options.get("ignore_ttl", ignore_ttl))
    return Follows(events, expiry=not ignore_ttl)


def _events(options: Mapping[str, Any], inherited: tuple[Event, ...]) -> tuple[Event, ...]:
    if "on" in options and "lifetime" in options:
        raise DeclarationError("lifetime= is short for an on=; give only one of them")
    if "lifetime" in options:
        if flag("lifetime", options["lifetime"]):
            return ("created", "updated")
        return EVENTS
    if "on" in options:
        given = [one_of("on", event, EVENTS) for event in several(options["on"])]
        if not given:
            raise DeclarationError(f"on= is empty; name some of {', '.join(EVENTS)}")
        return tuple(event for event in EVENTS if event in given)
    return inherited
