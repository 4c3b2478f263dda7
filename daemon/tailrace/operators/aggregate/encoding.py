"""An aggregate row's state to and from its attributes and its stamp."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

from tailrace.dynamo.codec import decode, decode_item, encode_item
from tailrace.operators.aggregate.row_state import NEVER_REPAIRED, Partway, Retained, RowState, storable_sum
from tailrace.operators.aggregate.shares import TopEntry, ValueId
from tailrace.plan.entities import TOO_BIG
from tailrace.plan.members import Aggregate, Sum, Top
from tailrace.plan.values import EXACT, Item, Value, plain
from tailrace.rows.stamps import NO_STAMP, ROW_FORMAT, Stamp, read_stamp, revision_of

_StoredEntries: TypeAlias = list[tuple[str, Item]]  # each with its rank


class _StoredTop(msgspec.Struct, array_like=True):
    """Both parts of a top that retains, which cannot be told apart in the list that readers see."""

    live: _StoredEntries | None  # None if the row has dropped its lists
    retained: _StoredEntries


def stamp_of(aggregates: Sequence[Aggregate], row: RowState) -> Stamp:
    """Returns all of the row's state that the attributes for its readers do not give."""
    retained = row.retained
    ranks = {}
    for top in aggregates:
        if isinstance(top, Top) and top.attribute in row.tops:
            ranks[top.attribute] = [entry.rank for entry in row.entries(top)]
    exact_sums = {}
    unshown = {total.attribute for total in aggregates if isinstance(total, Sum) and not total.is_shown}
    for name in row.sums:
        total = row.total(name)
        if name in unshown or storable_sum(total) != total:
            exact_sums[name] = plain(total)
    item_count = row.item_count
    if item_count is not None:
        item_count += retained.item_count
    return Stamp(
        format=ROW_FORMAT,
        epoch=row.epoch,
        generation=row.generation,
        floor=row.floor,
        watermarks=_encode_by_shard(row.watermarks),
        partway={str(shard): (str(sequence), *last) for shard, (sequence, last) in row.partway.items()},
        ranks=ranks,
        exact_sums=exact_sums,
        item_count=item_count,
        retained_sums={name: plain(amount) for name, amount in retained.sums.items()},
        retained_tops={
            name: _encode_top(row.tops.get(name), entries) for name, entries in retained.tops.items()
        },
        retained_count=retained.item_count,
        overflowed=retained.overflowed,
        first_retained=_encode_by_shard(retained.first_records),
        carried_floor=row.carried_floor,
        carried_watermarks=_encode_by_shard(row.carried_watermarks),
        birth=row.birth,
        repaired_to=_encode_repair(row),
        adopted=row.adopted,
    )


def read_row(aggregates: Sequence[Aggregate], item: Item) -> RowState:
    """Returns the state that an item holds. An aggregate that cannot be read from it is left out."""
    if not item:
        return RowState()
    stamp = read_stamp(item) or NO_STAMP
    stored_tops = {
        name: msgspec.json.decode(text, type=_StoredTop) for name, text in stamp.retained_tops.items()
    }
    retained = Retained(
        sums={name: Decimal(amount) for name, amount in stamp.retained_sums.items()},
        tops={name: _decode_entries(top.retained) for name, top in stored_tops.items()},
        item_count=stamp.retained_count,
        first_records=_decode_by_shard(stamp.first_retained),
        overflowed=stamp.overflowed,
    )
    sums = {}
    tops = {}
    for aggregate in aggregates:
        name = aggregate.attribute
        if isinstance(aggregate, Sum):
            if not aggregate.is_shown:
                if name in stamp.exact_sums:
                    sums[name] = EXACT.subtract(Decimal(stamp.exact_sums[name]), retained.sums.get(name, 0))
            elif "N" in item.get(name, {}):
                shown = Decimal(item[name]["N"])
                sums[name] = _live_sum(shown, stamp.exact_sums.get(name), retained.sums.get(name))
        else:
            entries = _live_entries(aggregate, item, stamp, stored_tops.get(name))
            if entries is not None:
                tops[name] = entries
    item_count = stamp.item_count
    if item_count is not None:
        item_count -= stamp.retained_count
    return RowState(
        revision=revision_of(item),
        epoch=stamp.epoch,
        generation=stamp.generation,
        floor=stamp.floor,
        watermarks=_decode_by_shard(stamp.watermarks),
        partway={
            int(shard): Partway(int(sequence), ValueId(attribute, digest))
            for shard, (sequence, attribute, digest) in stamp.partway.items()
        },
        sums=sums,
        tops=tops,
        item_count=item_count,
        retained=retained,
        too_big=TOO_BIG in item,
        carried_floor=stamp.carried_floor,
        carried_watermarks=_decode_by_shard(stamp.carried_watermarks),
        birth=stamp.birth,
        repaired_to=_decode_repair(stamp.repaired_to),
        adopted=stamp.adopted,
        exists=bool(item),
    )


def shown_values(top: Top, item: Item) -> list[dict[str, Value]] | None:
    """Returns the values of each entry that the row shows, or None if they are not of the top's shape."""
    if not top.is_list:
        return [{name: decode(item[name]) for name in top.attributes if name in item}]
    if "L" not in item.get(top.attribute, {}):
        return None
    values: list[Any] = decode(item[top.attribute])
    if not all(isinstance(value, dict) for value in values):
        return None
    return values


def _live_sum(shown: Decimal, exact: str | None, retained: Decimal | None) -> Decimal:
    """Returns a sum's live part. The exact total counts only while it rounds to the one that is shown."""
    total = shown
    if exact and storable_sum(Decimal(exact)) == shown:
        total = Decimal(exact)
    if retained is None:
        return total
    return EXACT.subtract(total, retained)


def _live_entries(top: Top, item: Item, stamp: Stamp, stored: _StoredTop | None) -> list[TopEntry] | None:
    """Returns a top's live part, or None if the item does not give it."""
    if stored is not None:
        if stored.live is None:
            return None
        return _decode_entries(stored.live)
    ranks = stamp.ranks.get(top.attribute)
    if ranks is None:
        return None
    values = shown_values(top, item)
    if values is None:
        return None
    if not top.is_list:
        values = values[: len(ranks)]  # the row's attributes look like one entry even when there is none
    if len(values) != len(ranks):
        return None
    return list(map(TopEntry, ranks, values))


def _encode_top(live: list[TopEntry] | None, retained: list[TopEntry]) -> str:
    """Returns both parts as JSON text, since an entry may be nested nearly as deep as DynamoDB allows."""
    stored = _StoredTop(live=None, retained=_encode_entries(retained))
    if live is not None:
        stored.live = _encode_entries(live)
    return msgspec.json.encode(stored).decode()


def _encode_entries(entries: list[TopEntry]) -> _StoredEntries:
    return [(entry.rank, encode_item(entry.values)) for entry in entries]


def _decode_entries(stored: _StoredEntries) -> list[TopEntry]:
    return [TopEntry(rank, decode_item(values)) for rank, values in stored]


def _encode_by_shard(sequences: dict[int, int]) -> dict[str, str]:
    return {str(shard): str(sequence) for shard, sequence in sequences.items()}


def _decode_by_shard(sequences: dict[str, str]) -> dict[int, int]:
    return {int(shard): int(sequence) for shard, sequence in sequences.items()}


def _encode_repair(row: RowState) -> str:
    shard, sequence = row.repaired_to
    if shard < row.floor:
        return ""  # no lane reads that shard again
    return f"{shard}:{sequence}"


def _decode_repair(text: str) -> tuple[int, int]:
    if not text:
        return NEVER_REPAIRED
    shard, _, sequence = text.partition(":")
    return int(shard or -1), int(sequence or 0)
