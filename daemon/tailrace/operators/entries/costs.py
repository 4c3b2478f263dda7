"""What the steps on entries cost. Each prediction includes the moves of its cursor."""

import math
from collections.abc import Iterable, Mapping

from tailrace.dynamo.actions import TRANSACTION_BYTES
from tailrace.dynamo.codec import encode_item, item_size
from tailrace.operators.costs import TRANSACTION_FACTOR, Units, read_units, write_units
from tailrace.operators.entries.links import Link
from tailrace.operators.samples import SampleValues
from tailrace.plan.joins import Join, JoinSide, Reference

CURSOR_MOVE = TRANSACTION_FACTOR
MANY = 10_000
"""The size of the fan-out from which `check` works out the cost for each entry."""

_PAGE_ENTRIES = 450  # a read is rounded up for each page


def total(*parts: Units) -> Units:
    return Units(sum(part.read for part in parts), sum(part.write for part in parts))


def times(count: float, each: Units) -> Units:
    return Units(count * each.read, count * each.write)


def read(size: float) -> Units:
    return Units(read_units(size), 0)


def in_transaction(size: float, indexes: int = 0) -> Units:
    """Returns the units of writing, deleting or checking one item in a transaction."""
    return Units(0, (TRANSACTION_FACTOR + indexes) * write_units(size))


def entry_step(size: float, entries: int = 1) -> Units:
    """Returns the units of a step that puts or drops so many entries."""
    return total(Units(0, CURSOR_MOVE), times(entries, in_transaction(size)))


def transactions_for(entries: int, most_at_once: int, bytes_each: float) -> int:
    return math.ceil(entries / max(1, min(most_at_once, TRANSACTION_BYTES // bytes_each)))


def fan_out(entries: int, size: float, transactions: int) -> Units:
    """Returns the units of listing a partition's entries and moving past them, without the work for each."""
    rounding = entries // _PAGE_ENTRIES / 2
    return Units(read_units(entries * size) + rounding, transactions * CURSOR_MOVE)


def link_bytes(
    projection: str, reference: Reference, values: SampleValues, tested: Iterable[str] = ()
) -> int:
    """Returns the size of a child's entry, which holds its key and the attributes that make it a child."""
    child = reference.child
    image = values.image(child)
    stored = {
        field.attribute: image[name]
        for name in (*reference.via, *tested)
        if (field := child.fields[name]).attribute and field.attribute not in child.key.attributes
    }
    tests = tuple(((attribute,), wire) for attribute, wire in encode_item(stored).items())
    key = child.key.render(image)
    entry = Link(key, key, tests).entry(projection)
    assert entry
    return item_size(entry.item)


def side_label(join: Join, side: JoinSide) -> str:
    """Returns what `check` calls a side's items."""
    is_self_join = join.left.entity is join.right.entity
    return f"{side.name} {side.entity.name}" if is_self_join else side.entity.name


def describe_events(events: Mapping[str, Units]) -> list[str]:
    """Returns a line of `check` for each event."""
    return [f"{event}: {in_words(units)}" for event, units in events.items()]


def describe_fan_out(event: str, with_none: Units, with_many: Units, each: str) -> str:
    """Returns the line of an event that fans out, from what it costs with no entries and with `MANY`."""
    marginal = times(1 / MANY, total(with_many, times(-1, with_none)))
    return f"{event}: {in_words(with_none)}, and {in_words(marginal)} for each {each}"


def in_words(units: Units) -> str:
    """Returns "4 write and 1 read units", with what rounds to nothing left out."""
    amounts = {"write": round(units.write, 1), "read": round(units.read, 1)}
    shown = {kind: amount for kind, amount in amounts.items() if amount}
    words = " and ".join(f"{amount:,g} {kind}" for kind, amount in shown.items()) or "no"
    return f"{words} unit" if list(shown.values()) == [1] else f"{words} units"
