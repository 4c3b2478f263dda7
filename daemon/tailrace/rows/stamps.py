"""The bookkeeping that a derived row carries, in `_tr` and `_trRev`."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import field

from tailrace.dynamo.codec import decode, encode
from tailrace.errors import SetupError
from tailrace.plan.entities import BOOKKEEPING_PREFIX, REVISION, STAMP
from tailrace.plan.values import Item, Value

ROW_FORMAT = 1
_VERSION_BITS = 64


class Stamp(msgspec.Struct, omit_defaults=True):
    """The `_tr` attribute. Its stored names are short, since each write is billed by the whole row's size."""

    format: int = field(name="v")
    epoch: str = field(name="e")

    # On an aggregate row or a shadow. `RowState` says more of each.
    generation: int = field(name="g", default=0)
    floor: int = field(name="f", default=0)
    watermarks: dict[str, str] = field(name="w", default_factory=dict)  # by shard
    partway: dict[str, tuple[str, str, str]] = field(name="wp", default_factory=dict)  # by shard
    ranks: dict[str, list[str]] = field(name="t", default_factory=dict)  # of each top's visible entries
    exact_sums: dict[str, str] = field(name="x", default_factory=dict)  # over 38 digits, or not shown
    item_count: int | None = field(name="c", default=None)  # in the sums, retained items too
    retained_sums: dict[str, str] = field(name="rs", default_factory=dict)
    retained_tops: dict[str, str] = field(name="rt", default_factory=dict)  # live entries too, as JSON
    retained_count: int = field(name="rc", default=0)
    overflowed: bool = field(name="ro", default=False)  # retained entries were given up
    first_retained: dict[str, str] = field(name="rw", default_factory=dict)  # the record, by shard
    carried_floor: int = field(name="cf", default=0)
    carried_watermarks: dict[str, str] = field(name="cw", default_factory=dict)
    birth: int = field(name="b", default=0)
    repaired_to: str = field(name="h", default="")  # "shard:sequence"
    adopted: int = field(name="a", default=0)

    # On the owner of an embedded row.
    owner: str = field(name="k", default="")  # a digest that says whose derived fields these are
    view: str = field(name="n", default="")  # and which view's, where a tag can give it to another entity
    partial: bool = field(name="p", default=False)  # some are left out, for want of room

    # On a copy row.
    restorings: int = field(name="r", default=0)  # how often it has been put back
    deleting: bool = field(name="d", default=False)  # tailrace is about to delete it
    # On a join's row.
    pair: str = field(name="j", default="")  # digests of its join value, and of its two items' keys


NO_STAMP = Stamp(ROW_FORMAT, epoch="")


def read_stamp(item: Item) -> Stamp | None:
    """Returns None if the item has no valid stamp. Raises `SetupError` for one of a later format."""
    try:
        stamp = msgspec.convert(_whole_numbers(decode(item[STAMP])), Stamp)
    except (KeyError, msgspec.ValidationError):
        return None
    if stamp.format > ROW_FORMAT:
        raise SetupError(
            f"a derived row has format {stamp.format}, newer than {ROW_FORMAT}; upgrade tailrace"
        )
    return stamp


def _whole_numbers(stamp: Any) -> Any:
    """Returns the decoded stamp with its numbers, which DynamoDB gives as decimals, as integers."""
    if not isinstance(stamp, dict):
        return stamp
    return stamp | {name: int(value) for name, value in stamp.items() if isinstance(value, Decimal)}


def bookkeeping(stamp: Stamp, revision: int) -> Item:
    """Returns the two attributes that hold a stamp and a revision."""
    return {STAMP: encode(msgspec.to_builtins(stamp)), REVISION: {"N": str(revision)}}


def epoch_of(item: Item) -> str | None:
    stamp = read_stamp(item)
    return stamp.epoch if stamp else None


def revision_of(item: Item) -> int:
    """Returns 0 for an item that has none."""
    return max(0, int(Decimal(item.get(REVISION, {}).get("N", 0))))


def copy_revision(generation: int, version: int) -> int:
    """Returns a copy row's revision. It rises with each write, so that any other stands out in the log."""
    return generation << _VERSION_BITS | version


def generation_of_copy(item: Item) -> int:
    return revision_of(item) >> _VERSION_BITS


def visible(item: Item) -> dict[str, Value]:
    """Returns the item as its readers see it: decoded, and without bookkeeping."""
    return {name: decode(wire) for name, wire in item.items() if not name.startswith(BOOKKEEPING_PREFIX)}


def another_deployment(projection: str) -> SetupError:
    """Returns the error for a row whose stamp has another epoch."""
    return SetupError(
        "a row was written under another state table, so another deployment may own these rows. If one "
        "does, stop it or give it other keys. If the state table was lost, or the table restored or "
        f"cloned, `tailrace rebuild {projection}` takes them over"
    )
