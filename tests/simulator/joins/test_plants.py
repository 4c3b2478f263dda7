import pytest

from tests.simulator.joins.plants import PLANTS, RECORDED_SEEDS, catches_of


@pytest.mark.timeout(900)  # for a search, when no recorded seed catches it any longer
@pytest.mark.parametrize("name", PLANTS)
def test_the_simulator_catches_a_planted_fault(name):
    assert catches_of(name)


def test_every_plant_has_recorded_seeds():
    recorded = RECORDED_SEEDS.read()
    assert recorded.keys() == PLANTS.keys(), "run `python -m tests.simulator.joins.plants --refresh`"
