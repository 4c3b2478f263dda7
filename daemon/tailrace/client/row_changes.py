"""What a change to a source item does to the rows that the client keeps, as `on=` has it. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.client.writes import ItemChange
from tailrace.dynamo.images import Image, image_of
from tailrace.errors import BadRecord
from tailrace.operators.aggregate.shares import Part, Share
from tailrace.operators.aggregate.steps import steps_between
from tailrace.operators.mutation.rows import MutationPart, MutationRows, same_item, tracks_current_items
from tailrace.plan.changes import Event
from tailrace.plan.entities import EntityPlan
from tailrace.plan.members import Aggregate, Follows
from tailrace.plan.values import Item, Key, Values


class MemberStep(NamedTuple):
    """One source item's change to one member."""

    member: Aggregate
    part: Part | None  # for a sum, the amount to add; for a top, the item's new entry, or None to withdraw it
    counted: bool  # the row must already hold something of this item


@dataclass
class AggregateChange:
    """A transaction's changes to the members of one aggregate row or owner."""

    fields: Values = field(default_factory=dict)
    steps: list[MemberStep] = field(default_factory=list)
    gains_source: bool = False  # an item comes that did not count towards the row


class _SourceChange(NamedTuple):
    """What one source item gives each row, before and after an event."""

    event: Event
    before: dict[Key, MutationPart]
    after: dict[Key, MutationPart]


def copy_changes(rows: MutationRows, changed: Sequence[ItemChange]) -> list[tuple[Key, Item | None]]:
    """Returns the copy rows to write, and with None those to delete."""
    writes: list[tuple[Key, Item | None]] = []
    for item in changed:
        for change in _source_changes(rows, item):
            writes += _copy_writes(rows, change)
    return writes


def aggregate_changes(rows: MutationRows, changed: Sequence[ItemChange]) -> dict[Key, AggregateChange]:
    """Returns the change to each row. An owner that comes or goes has one, even if it has no steps."""
    changes: dict[Key, AggregateChange] = {}
    for item in changed:
        for change in _source_changes(rows, item):
            _add_steps(rows, change, changes)
        if owner_comes_or_goes(rows, item):
            changes.setdefault(item.key, AggregateChange())
    return changes


def owner_comes_or_goes(rows: MutationRows, change: ItemChange) -> bool:
    """Returns whether the item owns the view's derived fields on one side of the change only."""
    if not rows.is_embedded or change.table != rows.view.table:
        return False
    owners = [item for item in change.versions if rows.is_row(change.key, item)]
    return len(owners) == 1


def _source_changes(rows: MutationRows, item: ItemChange) -> Iterator[_SourceChange]:
    """Yields a change for each entity, so a change of tag removes one and creates another.

    An old image that does not fit the models gave nothing. A new one that does not is an error.
    """
    for entity in rows.sources_in(item.table.declared):
        old = _image(entity, item.key, item.old)
        new = _image(entity, item.key, item.new)
        if old is None:
            if new is not None:
                yield _SourceChange("created", before={}, after=rows.derive(new))
            continue
        try:
            before = rows.derive(old)
        except BadRecord:
            before = {}
        if new is None:
            yield _SourceChange("removed", before, after={})
        else:
            yield _SourceChange("updated", before, after=rows.derive(new))


def _image(entity: EntityPlan, key: Key, item: Item | None) -> Image | None:
    return image_of(entity, key, item) if item else None


def _copy_writes(rows: MutationRows, change: _SourceChange) -> Iterator[tuple[Key, Item | None]]:
    assert rows.view.copy
    events = rows.view.copy.follows.events
    before = _copy_rows(change.before)
    after = _copy_rows(change.after)
    if change.event == "removed" and events == ("removed",):
        yield from before.items()
        return
    followed = change.event in events
    # A removal finds a row by the item's last key, so the row must move with the item.
    moves = change.event == "updated" and "created" in events and "removed" in events
    if not followed and not moves:
        return
    if rows.deletes_rows:
        for key in before:
            if key not in after:
                yield key, None
    for key, row in after.items():
        if key not in before or (followed and not same_item(row, before[key])):
            yield key, row


def _copy_rows(contributions: dict[Key, MutationPart]) -> dict[Key, Item]:
    return {key: row for key, row in contributions.items() if not isinstance(row, Share)}


def _add_steps(rows: MutationRows, change: _SourceChange, changes: dict[Key, AggregateChange]) -> None:
    for key, share in (change.before | change.after).items():
        assert isinstance(share, Share)
        for position, member in enumerate(rows.members):
            before = _share_of_member(change.before.get(key), position)
            after = _share_of_member(change.after.get(key), position)
            withdrawn, added = _withdrawn_and_added(member.follows, change.event, before, after)
            for step in steps_between(withdrawn, added):
                row_change = changes.setdefault(key, AggregateChange())
                row_change.fields = share.fields
                row_change.steps.append(MemberStep(member, step.part, counted=withdrawn is not None))
                if key not in change.before:
                    row_change.gains_source = True


def _share_of_member(share: MutationPart | None, position: int) -> Share | None:
    if not isinstance(share, Share) or position not in share.parts:
        return None
    return Share(share.fields, {position: share.parts[position]})


def _withdrawn_and_added(
    follows: Follows, event: Event, before: Share | None, after: Share | None
) -> tuple[Share | None, Share | None]:
    """Returns the share that a member gives up at this event, and the share that it takes in."""
    if event == "updated" and tracks_current_items(follows):
        return before, after
    if event not in follows.events:
        return None, None
    if "created" in follows.events:
        return before, after
    if event == "removed":
        return None, before
    return None, after
