"""The effects that a lane holds back for a hot row, and what effects weigh in memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.dynamo.weights import value_weight
from tailrace.operators.aggregate.folding import Effect
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.view_rows import EFFECT_WEIGHT
from tailrace.plan.values import Values
from tailrace.sources.log import Position

ENTRY_WEIGHT = 600  # roughly the bytes that Python spends on a top's entry, beside its texts, lists and maps
VALUE_WEIGHT = 250  # and on a change to one value of a distinct count


class Parcel(NamedTuple):
    """One batch's effects on one row."""

    effects: list[Effect]
    after: Position  # where the batch began
    oldest: float  # when its first record was written
    last_tick: int  # at which it must be written
    weight: int


@dataclass(slots=True, eq=False)
class HeldEffects:
    """One lane's parcels for one row, oldest first. The row has all of the lane's effects before them."""

    fields: Values
    parcels: list[Parcel] = field(default_factory=list)

    @property
    def effects(self) -> list[Effect]:
        return [effect for parcel in self.parcels for effect in parcel.effects]

    def drop_up_to(self, watermark: int) -> None:
        """Lets go of what another lane has written."""
        self.parcels = [parcel for parcel in self.parcels if parcel.effects[-1].sequence > watermark]


def effects_weight(effects: list[Effect]) -> int:
    entries = [step.part for effect in effects for step in effect.steps if isinstance(step.part, TopEntry)]
    values = sum(len(effect.values) for effect in effects)
    return EFFECT_WEIGHT * len(effects) + VALUE_WEIGHT * values + sum(map(entry_weight, entries))


def entry_weight(entry: TopEntry) -> int:
    weight = ENTRY_WEIGHT
    for value in entry.values.values():
        if isinstance(value, (str, bytes)):
            weight += len(value)
        elif isinstance(value, (list, dict, set)):
            weight += value_weight(value)
    return weight
