"""The source of every random choice in a scenario."""

from tests.model_simulator.generator.pools import AWKWARD_NAMES
from tests.model_simulator.specs import Follow

FOLLOWS = [
    *[Follow(lifetime=True)] * 4,
    *[Follow(ignore_ttl=True)] * 4,
    Follow(on=("created",)),
    Follow(on=("removed",)),
    Follow(on=("updated",)),
    Follow(on=("created", "updated")),
    Follow(on=("created", "removed")),
    Follow(on=("updated", "removed")),
    Follow(on=("removed",), ignore_ttl=True),
    Follow(lifetime=False, ignore_ttl=False),
]

_LEANINGS = {
    "tables": 0.35,
    "comparisons": 0.5,
    "averages": 0.3,
    "distinct": 0.3,
    "paths": 0.25,
    "cases": 0.25,
    "elements": 0.25,
    "aliases": 0.2,
    "derived sources": 0.25,
    "sparse": 0.3,
    "expiry": 0.2,
    "raw images": 0.5,
    "functions of elements": 0.8,
}
"""The share of the seeds that lean to each part of the language. A seed that had them all would test none."""


class Dice:
    """A random generator, and the leanings of one seed."""

    def __init__(self, rng):
        self.rng = rng
        self.uses_client = self.chance(0.2)  # the application writes through tailrace.client
        self.retaining_share = rng.choice([0, 0.25, 0.5])  # of the members, which outlive their sources
        self.awkward_share = rng.choice([0, 0.3])  # of the attributes, which have awkward names
        self._leanings = {name for name, share in _LEANINGS.items() if self.chance(share)}

    def leans_to(self, name, share=1):
        """Whether to draw this part of the language now. A seed that leans to it does in `share` of draws."""
        assert name in _LEANINGS
        return name in self._leanings and self.chance(share)

    def chance(self, share):
        return self.rng.random() < share

    def choice(self, options):
        return self.rng.choice(options)

    def follow(self, weight=1):
        """Returns the events to follow. `weight` scales the chance of any but the default."""
        if self.chance(self.retaining_share * weight):
            return self.choice(FOLLOWS)
        return Follow()

    def stored_as(self):
        """Returns an awkward name for an attribute, or None."""
        if self.chance(self.awkward_share):
            return self.choice(AWKWARD_NAMES)
        return None
