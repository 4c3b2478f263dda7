"""A distinct count is exact in every interleaving, and none of its rules can be left out."""

import pytest

from tests.protocol.search import Search
from tests.protocol.value_counts import Lane, Rebuild, Rule, Store, fault_in, is_drained

BOTH_COME = ((0, 1), (1, 1))
FIRST_COMES = ((0, 1),)
FIRST_GOES = ((0, -1),)

# The logs by shard, and the actors.
SCENES = {
    "two shards and a zombie": (
        ((BOTH_COME, FIRST_GOES), (FIRST_COMES, FIRST_GOES)),
        [Lane(), Lane(), Lane(1)],
    ),
    "a rebuild": (((BOTH_COME, FIRST_GOES),), [Lane(), Lane(), Rebuild()]),
}


def search(scene, rules):
    logs, actors = SCENES[scene]
    return Search(Store(logs), actors, frozenset(rules))


@pytest.mark.parametrize("scene", SCENES)
def test_it_is_exact_and_can_always_finish(scene):
    searched = search(scene, Rule)
    assert searched.counterexample(fault_in) is None
    assert searched.dead_end(is_drained) is None


@pytest.mark.parametrize("rule", Rule)
def test_each_rule_is_needed(rule):
    assert any(search(scene, set(Rule) - {rule}).counterexample(fault_in) for scene in SCENES)
