"""Steps: what a change to one source item does to each aggregate of a row."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import msgspec

from tailrace.operators.aggregate.shares import Part, Share, TopEntry, ValueId
from tailrace.plan.changes import Event
from tailrace.plan.members import Aggregate, Sum
from tailrace.plan.values import EXACT, same

_NO_PARTS: dict[int, Part] = {}


class Step(msgspec.Struct, frozen=True, gc=False):
    """A change to one aggregate of a row."""

    place: int  # the aggregate's
    part: Part | None  # for a sum, the amount to add; for a top, the item's new entry, or None to withdraw it
    identity: str = ""  # for a top, that of the entry
    count_change: int = 0  # for a sum, 1 if the item joins it, and -1 if it leaves
    retained: bool = False  # it changes the retained part, not the live one


class ValueStep(NamedTuple):
    """A change to one value of a row's distinct count."""

    value: ValueId
    items: int = 0  # how many more items in the table have it
    retained: bool = False  # from now on it counts even with none


def steps_between(old: Share | None, new: Share | None) -> list[Step]:
    """Returns the steps that withdraw the old share and add the new one, except for parts that are alike."""
    before = old.parts if old else _NO_PARTS
    after = new.parts if new else _NO_PARTS
    steps = []
    for place, was in before.items():
        now = after.get(place)
        if now is not None and same(was, now):
            continue
        if isinstance(now, TopEntry):
            steps.append(Step(place, now, now.identity))
        elif isinstance(was, TopEntry):
            steps.append(Step(place, None, was.identity))
        elif now is None:
            steps.append(Step(place, EXACT.subtract(0, was), count_change=-1))
        else:
            steps.append(Step(place, EXACT.subtract(now, was)))
    for place, now in after.items():
        if place in before:
            continue
        if isinstance(now, TopEntry):
            steps.append(Step(place, now, now.identity))
        elif isinstance(now, int) and now == 1:
            steps.append(_one_more(place))
        else:
            steps.append(Step(place, now, count_change=1))
    if (old and old.elements) or (new and new.elements):
        steps += _element_steps(old, new)
    return steps


@cache
def _one_more(place: int) -> Step:
    """Returns the commonest step of all, which a batch then holds only once."""
    return Step(place, 1, count_change=1)


def _element_steps(old: Share | None, new: Share | None) -> list[Step]:
    before = {(place, entry.identity): entry for place, entry in (old.elements if old else ())}
    after = {(place, entry.identity): entry for place, entry in (new.elements if new else ())}
    return [
        Step(place, after.get((place, identity)), identity)
        for place, identity in before | after
        if not same(before.get((place, identity)), after.get((place, identity)))
    ]


def live_steps(aggregates: Sequence[Aggregate], old: Share | None, new: Share | None) -> list[Step]:
    """Returns what the change does to the parts that follow the table."""
    return [step for step in steps_between(old, new) if aggregates[step.place].has_live_part]


def retained_steps(
    aggregates: Sequence[Aggregate], event: Event, expired: bool, old: Share | None, new: Share | None
) -> list[Step]:
    """Returns what the change does to the parts that the table cannot give back."""
    steps = []
    for place, aggregate in enumerate(aggregates):
        follows = aggregate.follows
        if not follows.retains:
            continue
        was = old.parts_at(place) if old else []
        now = new.parts_at(place) if new else []
        followed = follows.wants(event, expired)
        if not aggregate.has_live_part:
            if followed:
                steps += [_retaining(place, part) for part in (was if event == "removed" else now)]
        elif event == "removed" and not followed:
            steps += [_retaining(place, part) for part in was]  # what the live part loses
        elif event == "updated" and follows.as_created and was != now:
            steps.append(_offsetting(place, next(iter(was), None), next(iter(now), None)))
    return steps


def _retaining(place: int, part: Part) -> Step:
    if isinstance(part, TopEntry):
        return Step(place, part, retained=True)
    return Step(place, part, count_change=1, retained=True)


def _offsetting(place: int, was: Part | None, now: Part | None) -> Step:
    """Returns the step that takes back what an update does to the live part of a sum."""
    assert not isinstance(was, TopEntry)
    assert not isinstance(now, TopEntry)
    count_change = 0
    if was is not None:
        count_change += 1
    if now is not None:
        count_change -= 1
    return Step(place, EXACT.subtract(was or 0, now or 0), count_change=count_change, retained=True)


def live_value_steps(distincts: Mapping[str, Sum], old: Share | None, new: Share | None) -> list[ValueStep]:
    """Returns what the change does to the number of items that have each value."""
    before = old.values if old else {}
    after = new.values if new else {}
    return [
        ValueStep(value, items)
        for value in {**before, **after}
        if (items := after.get(value, 0) - before.get(value, 0)) and distincts[value.attribute].has_live_part
    ]


def retained_values(
    distincts: Mapping[str, Sum], event: Event, expired: bool, old: Share | None, new: Share | None
) -> list[ValueId]:
    """Returns the values that count for good after the change."""

    def retains(member: Sum) -> bool:
        followed = member.follows.wants(event, expired)
        if member.has_live_part:
            return event == "removed" and not followed
        return followed

    share = old if event == "removed" else new
    return [value for value in (share.values if share else ()) if retains(distincts[value.attribute])]
