"""Which differences a verdict shows."""

from collections import Counter

from tailrace.admin.verify.verdict import SHOWN_DIFFERENCES, Verdict
from tailrace.dynamo.weights import value_weight
from tailrace.operators.comparison import Difference

_PRINTED_COPIES = 3  # a difference is held as values, as JSON, and as the text that is printed
_ROOM_PER_ORPHANS_ROOM = 4  # an orphan is only two keys


class Listing:
    """Keeps the first differences of each verdict, for as long as there is room for their values.

    Orphans have a list and a part of the room to themselves, so that they crowd out no drift.
    """

    def __init__(self, room: int, verdicts: int) -> None:
        self._differences = _Room(room, verdicts)
        self._orphans = _Room(room // _ROOM_PER_ORPHANS_ROOM, verdicts)

    def add(self, verdict: Verdict, difference: Difference) -> None:
        if difference.kind == "orphan":
            self._orphans.add(verdict.projection, verdict.listed_orphans, difference)
        else:
            self._differences.add(verdict.projection, verdict.differences, difference)


class _Room:
    """Some bytes, of which each verdict gets no more than its share."""

    def __init__(self, room: int, verdicts: int) -> None:
        self._room = room
        self._share = room // verdicts
        self._weights: Counter[str] = Counter()  # by projection
        self._total = 0

    def add(self, projection: str, listed: list[Difference], difference: Difference) -> None:
        has_room = self._total < self._room and self._weights[projection] < self._share
        if has_room and len(listed) < SHOWN_DIFFERENCES:
            listed.append(difference)
            weight = _PRINTED_COPIES * value_weight([difference.key, difference.expected, difference.found])
            self._weights[projection] += weight
            self._total += weight
