"""A lookup in a view ends exact in every interleaving, and none of its rules can be left out."""

import pytest

from tests.protocol.search import Search
from tests.protocol.view_lookups import (
    Application,
    ParentLane,
    RowLane,
    Rule,
    SourceLane,
    Store,
    fault_in,
    is_drained,
)

# The source item's parent after each of its writes, and the actors beside the row's and the parent's lane.
SCENES = {
    "an update": (("a", "a"), [Application(changes=2), SourceLane()]),
    "a move and back": (("a", "b", "a"), [Application(changes=1), SourceLane()]),
    "a delete and a zombie": (("a", None), [Application(changes=1), SourceLane(), SourceLane()]),
}


def search(scene, rules):
    log, actors = SCENES[scene]
    return Search(Store(log), [*actors, RowLane(), ParentLane()], frozenset(rules))


@pytest.mark.parametrize("scene", SCENES)
def test_it_is_exact_and_can_always_finish(scene):
    searched = search(scene, Rule)
    assert searched.counterexample(fault_in) is None
    assert searched.dead_end(is_drained) is None


@pytest.mark.parametrize("rule", Rule)
def test_each_rule_is_needed(rule):
    assert any(search(scene, set(Rule) - {rule}).counterexample(fault_in) for scene in SCENES)
