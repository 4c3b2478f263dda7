"""What a row that the client keeps should hold, given the items in the table and what the row retains.

To *restart* a member is to forget its retained value, and take it from the table alone.
"""

from collections.abc import Collection

from tailrace.dynamo.codec import decode, encode, encode_item
from tailrace.dynamo.edits import Assigned
from tailrace.operators.aggregate.folding import Tally
from tailrace.operators.aggregate.row_state import content
from tailrace.operators.mutation.rows import (
    MutationRows,
    counts_removals,
    is_live,
    order_attribute,
    outranks,
    same_item,
    same_value,
    tracks_current_items,
)
from tailrace.plan.entities import BOOKKEEPING_PREFIX
from tailrace.plan.members import Aggregate, Sum, Top
from tailrace.plan.values import Item


def member_corrections(
    rows: MutationRows, values: Item, tally: Tally, *, restart: Collection[str], lost: bool
) -> Assigned:
    """Returns the right value of each member attribute that has a wrong one in `values`.

    `tally` is of the items in the table. A retained member keeps its value, unless it has none or `restart`
    names it. `lost` says that something removed the row's members.
    """
    if not values:
        items_start_rows = any(tracks_current_items(member.follows) for member in rows.members)
        if tally.fields is None or not (items_start_rows or restart or lost):
            return {}  # no followed event need have reached this row
    from_table = encode_item(content(rows.members, tally.row))
    right: Assigned = {}
    for member in rows.members:
        stored = {name: values.get(name) for name in member.attributes}
        missing = not any(stored.values()) and (lost or tracks_current_items(member.follows))
        if is_live(member) or member.attribute in restart or missing:
            right |= _restarted(member, from_table)
        else:
            right |= _retained(member, stored, from_table)
    return {name: wire for name, wire in right.items() if not same_value(wire, values.get(name))}


def copy_row_is_right(
    rows: MutationRows, found: Item | None, expected: Item | None, *, restart: bool
) -> bool:
    """Returns whether a copy row, or its absence, may stay.

    `expected` is what the item in the table gives. With `restart`, nothing that is past stays.
    """
    assert rows.view.copy
    follows = rows.view.copy.follows
    if restart and "created" not in follows.events:
        return found is None
    if expected is None:
        return found is None or (rows.rows_outlive_items and not restart)
    if found is None:
        return not (restart or tracks_current_items(follows))
    mirrors_item = tracks_current_items(follows) and "updated" in follows.events
    if not restart and not mirrors_item:
        return True
    visible = {name: wire for name, wire in found.items() if not name.startswith(BOOKKEEPING_PREFIX)}
    return same_item(visible, expected)


def _restarted(member: Aggregate, from_table: Item) -> Assigned:
    """Returns the member's value as if each item in the table had just been created."""
    if "created" not in member.follows.events:
        nothing = encode(0) if isinstance(member, Sum) else None
        return dict.fromkeys(member.attributes, nothing)
    values: Assigned = {name: from_table.get(name) for name in member.attributes}
    if isinstance(member, Top) and member.is_list and values[member.attribute] == encode([]):
        return {member.attribute: None}
    return values


def _retained(member: Aggregate, stored: Assigned, from_table: Item) -> Assigned:
    """Returns the member's stored value, but for what is certainly wrong with it."""
    if isinstance(member, Sum):
        total = stored[member.attribute] or encode(0)
        if counts_removals(member) and "N" in total:
            total = encode(abs(decode(total)))  # the first release counted removals downwards
        return {member.attribute: total}
    order = order_attribute(member)
    if order is None or not tracks_current_items(member.follows):
        return stored
    stored_rank = stored[order]
    if stored_rank and outranks(from_table.get(order), stored_rank):
        return _restarted(member, from_table)
    return stored
