"""Lowers checked members to sums and tops."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from tailrace.compiler.feeds import listed_by_partition
from tailrace.compiler.members import CheckedMember
from tailrace.compiler.options import flag, whole_number
from tailrace.compiler.problems import DeclarationError, Problems
from tailrace.compiler.resolver import describe_input
from tailrace.model.members import FirstMember, ListMember, SumMember
from tailrace.plan.dependencies import WHOLE
from tailrace.plan.members import Aggregate, Feed, Follows, Sum, Top

MAX_TOP = 100
_USE_STREAM = 'use mode="stream"'


@dataclass
class _Snapshot:
    """The one top of all the members that copy from the same source item."""

    place: str  # of the first of them
    top: Top


def lower_aggregates(problems: Problems, members: Iterable[tuple[CheckedMember, Feed]]) -> list[Aggregate]:
    """Returns the members' aggregates, in order of attribute."""
    aggregates: list[Aggregate] = []
    snapshots: list[_Snapshot] = []
    for checked, feed in sorted(members, key=lambda pair: pair[0].attribute):
        with problems.at(checked.place):
            _check_can_follow(checked, feed)
            member = checked.member
            if isinstance(member, SumMember):
                aggregates.append(_sum(checked, member, feed))
            elif isinstance(member, ListMember):
                aggregates.append(_list(checked, member, feed))
            elif member.is_extreme:
                aggregates.append(_first(checked, member, feed))
            else:
                _add_snapshot(snapshots, checked.place, _first(checked, member, feed))
    for snapshot in snapshots:
        aggregates.append(snapshot.top)
        with problems.at(snapshot.place):
            _check_mutation_snapshot(snapshot.top)
    return sorted(aggregates, key=lambda aggregate: aggregate.attribute)


def _check_can_follow(checked: CheckedMember, feed: Feed) -> None:
    inputs = sorted(feed.inputs(checked.fields_read), key=describe_input)
    if checked.mode == "mutation" and inputs:
        raise DeclarationError(
            f"the client never writes {describe_input(inputs[0])}, so it cannot follow it; {_USE_STREAM}"
        )
    if checked.mode == "mutation" and feed.element and not isinstance(checked.member, SumMember):
        raise DeclarationError(f"a write can only add up the elements of a list; {_USE_STREAM}")
    derived = [read for read in inputs if read.name != WHOLE]
    if derived and (checked.follows.tallies_events or checked.follows.as_created):
        raise DeclarationError(
            f"it takes each item as it is at an event, and {describe_input(derived[0])} is written only "
            "some time after; remove on=, or use lifetime=True"
        )


def _sum(checked: CheckedMember, member: SumMember[Any], feed: Feed) -> Sum:
    if checked.mode == "mutation" and member.streamed_only:
        raise DeclarationError(
            f"tr.{member.verb} cannot be kept in mutation mode: {member.streamed_only}, or {_USE_STREAM}"
        )
    field = None
    if checked.columns:
        field = checked.columns[0].field
    return Sum(
        attribute=checked.attribute,
        feed=feed,
        field=field,
        where=checked.where,
        follows=checked.follows,
        mode=checked.mode,
        measure=member.measure,
    )


def _list(checked: CheckedMember, member: ListMember[Any], feed: Feed) -> Top:
    if checked.mode == "stream":
        size = whole_number("the list's size", member.size, MAX_TOP)
        return _top(checked, member, feed, size=size, follows=checked.follows)
    # A transaction cannot look for the entry that should take a removed one's place, so it only appends.
    if member.size is not None:
        raise DeclarationError(
            f"a mutation collection is append-only and has no bound; give n=None, or {_USE_STREAM}"
        )
    if checked.has_on_option and not checked.follows.as_created:
        raise DeclarationError(
            f'a mutation collection follows no update or removal; give on="created", or {_USE_STREAM}'
        )
    if checked.by:
        raise DeclarationError(f"a mutation collection is in order of writing; remove by=, or {_USE_STREAM}")
    return _top(checked, member, feed, size=None, follows=replace(checked.follows, events=("created",)))


def _first(checked: CheckedMember, member: FirstMember[Any], feed: Feed) -> Top:
    follows = checked.follows
    if checked.mode == "mutation" and member.is_extreme:
        raise DeclarationError(
            f"a {member.verb} cannot be restored after a removal in mutation mode; {_USE_STREAM}"
        )
    if checked.mode == "mutation" and not feed.one_to_one:
        # A transaction cannot look for the item that should take a removed one's place.
        if checked.has_on_option and "removed" in follows.events:
            raise DeclarationError(
                'a removal cannot restore the previous row in mutation mode; drop "removed", '
                f"or {_USE_STREAM}"
            )
        follows = replace(follows, events=tuple(event for event in follows.events if event != "removed"))
    return _top(checked, member, feed, size=1, follows=follows)


def _top(
    checked: CheckedMember,
    member: ListMember[Any] | FirstMember[Any],
    feed: Feed,
    *,
    size: int | None,
    follows: Follows,
) -> Top:
    return Top(
        attribute=checked.attribute,
        feed=feed,
        size=size,
        by=checked.by,
        descending=flag("descending", member.descending),
        columns=checked.columns,
        is_list=isinstance(member, ListMember),
        refill_from=_refill_source(checked, feed),
        where=checked.where,
        follows=follows,
        mode=checked.mode,
    )


def _refill_source(checked: CheckedMember, feed: Feed) -> Literal["partition", "index", "none"]:
    """Returns where a top finds the item that takes a removed entry's place."""
    has_live_part = not (checked.follows.tallies_events or checked.follows.as_created)
    if checked.mode == "mutation" or feed.one_to_one or not has_live_part:
        return "none"
    if listed_by_partition(feed, checked.by):
        return "partition"
    return "index"


def _add_snapshot(snapshots: list[_Snapshot], place: str, top: Top) -> None:
    for snapshot in snapshots:
        if _choice_of_item(snapshot.top) == _choice_of_item(top):
            snapshot.top = replace(snapshot.top, columns=snapshot.top.columns + top.columns)
            return
    snapshots.append(_Snapshot(place, top))


def _choice_of_item(top: Top) -> tuple[object, ...]:
    """Returns all that decides which source item comes first."""
    return top.feed, top.by, top.descending, top.where, top.follows, top.mode


def _check_mutation_snapshot(top: Top) -> None:
    """The client replaces a snapshot when its item is at least as high as the order that the row holds."""
    if top.mode == "stream" or top.feed.one_to_one:
        return
    if not top.descending:
        raise DeclarationError(f"a write can only keep the highest row in mutation mode; {_USE_STREAM}")
    if not any(column.field == top.by and column.preview is None for column in top.columns):
        raise DeclarationError(
            f"many {top.feed.entity.name} rows share this row, so a write must compare with a stored order; "
            f"use tr.latest(..., by=field) and keep that field the same way, or {_USE_STREAM}"
        )
