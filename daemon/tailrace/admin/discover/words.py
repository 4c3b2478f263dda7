"""The words that name things in a table, as opposed to the values that its items hold."""

import re
from collections.abc import Iterable

# What applications call their entities and the parts of their keys. A word that could well be a value,
# such as "admin", "test" or "open", does not belong here.
_COMMON = """
    account acct action activity address agent album alert animal answer api app application appointment area
    article artist asset assignment attachment attempt audit author award badge balance batch bid bill blog
    board book booking bookmark branch brand bucket build buyer call campaign car card cart case catalog
    category channel chapter chat city claim class click client club code collection comment company config
    configuration connection contact content contract conversation count counter country coupon course credit
    cust customer data date day deal debit department deployment deposit dept detail device dislike doc
    document domain downvote driver edge email employee enrollment entity entry episode event expense
    favorite feature feed file flight folder follow followee follower following form friend gadget game goal
    group guest history hit hotel hour house id image inbox incident index info inventory invitation invite
    invoice issue item job key label lane latest lead league ledger lesson license like line link list
    listing location lock log machine match media member membership menu message meta metadata meter metric
    month movie msg network node note notification object offer order org organisation organization owner
    package page part participant patient pay payment peer permission person pet photo place plan player
    playlist point policy poll post pref preference price prod product profile project purchase question
    queue quiz race rating reaction reading receipt recipe recipient record ref refund region release reply
    repo report request reservation resource restaurant result review revision role room route row rule run
    sale sample schedule school score season seat seller sender sensor series service session setting shard
    shipment shop site sku slot snapshot song source space star stat state status step stock store story
    stream student subscription summary supplier survey table tag task teacher team template tenant term
    thing thread ticket time timestamp todo token topic total track trade transaction transfer trip tx txn
    type unit upload upvote usage user username value vehicle vendor version video view visit visitor vote
    wallet warehouse watch week widget withdrawal worker workflow workspace year zone
"""
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LABEL = re.compile(r"[A-Za-z]{1,32}(?:[_-][A-Za-z]{1,32}){0,3}")
_GENERIC_KEY = re.compile(
    r"(?:[gl]si?|index|idx)?\d*(?:[pshr]k|(?:partition|sort|hash|range|primary)(?:key)?|key)\d*|[gl]si\d*"
)
_IDENTIFYING = ("id", "ids", "key", "name", "number", "no", "code")
_DATA = re.compile(
    r"""
    [\w+-]@[\w-]+\.\w                                   # an e-mail address
    | \d{4}[-/]\d\d | \d{6} | \d{3}[-. ]\d{3,4}           # a date, a long number or a telephone number
    | \d+\.\d+\.\d+\.\d | ://                           # an IP address or a URL
    | [0-9a-fA-F]{8}-[0-9a-fA-F]{4}-                    # a UUID
    | (?:\d+[A-Za-z]+){3}\d | (?<![A-Za-z])(?=[a-f]*\d)[0-9a-f]{12}  # a random id
    """,
    re.VERBOSE,
)
_LONGEST_NAME = 255
_STAGES = {"dev", "development", "prod", "production", "staging", "stage", "test", "none", "main", "table"}


def words_in(text: str) -> list[str]:
    """Returns the words of `orderItem`, `ORDER_ITEM` or `order-item`, in lower case."""
    return [word.lower() for word in _WORD.findall(text)]


def squashed(text: str) -> str:
    return "".join(words_in(text))


def singular(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("sses", "xes", "ches", "shes")):
        return word[:-2]
    if word.endswith("s") and not word.endswith(("ss", "us", "is")):
        return word[:-1]
    return word


def could_be_label(text: str) -> bool:
    """Returns whether a part of a key is made of words alone."""
    return _LABEL.fullmatch(text) is not None


def looks_like_data(text: str) -> bool:
    """Returns whether a name or a tag holds what no programmer would have typed there."""
    return len(text) > _LONGEST_NAME or _DATA.search(text) is not None


def is_generic_key(attribute: str) -> bool:
    """Returns whether a key attribute is named for its role, as `PK` and `GSI1SK` are, and not its value."""
    return _GENERIC_KEY.fullmatch(squashed(attribute)) is not None


def table_words(table: str) -> list[str]:
    """Returns the words of a table's name, without what a deployment adds, as in `Todo-x7k2p9-dev`."""
    parts = [part for part in re.split(r"[-_.]", table) if part.isalpha()]
    words = [word for word in words_in(" ".join(parts)) if word not in _STAGES]
    return words or [word for word in words_in(table)[:1] if word.isalpha()]


class Vocabulary:
    """The words that are known to name things: common ones, and those that a table's own names confirm."""

    def __init__(self, table: str, attributes: Iterable[str]) -> None:
        self._words = set(_COMMON.split())
        # Only a plural, since the rest of a table's name is often that of a company.
        self._words.update(singular(word) for word in table_words(table) if singular(word) != word)
        for attribute in attributes:
            *stem, last = words_in(attribute) or [""]
            if stem and last in _IDENTIFYING:
                self._words.add("".join(stem))

    def add(self, names: Iterable[str]) -> None:
        self._words.update(map(squashed, names))

    def __contains__(self, text: str) -> bool:
        if not could_be_label(text):
            return False
        return self._has(squashed(text)) or all(map(self._has, words_in(text)))

    def _has(self, word: str) -> bool:
        return word in self._words or singular(word) in self._words
