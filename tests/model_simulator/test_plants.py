import pytest

from tests.model_simulator.failures import Kind
from tests.model_simulator.plants import NO_CATCH, PLANTS, RECORDED_SEEDS, Plant, catches, catches_of


@pytest.mark.timeout(900)  # for a search, when no recorded seed catches it any longer
@pytest.mark.parametrize("name", PLANTS)
def test_the_simulator_finds_a_fault_whose_fix_is_taken_out(name):
    assert catches_of(name)


def test_every_plant_has_recorded_seeds():
    recorded = RECORDED_SEEDS.read()
    assert recorded.keys() == PLANTS.keys(), "run `python -m tests.model_simulator.plants --refresh`"


def test_no_plant_expects_only_that_the_code_does_not_run():
    assert [name for name, plant in PLANTS.items() if plant.expected in NO_CATCH] == []


def test_a_failure_of_another_kind_is_not_a_catch():
    name = "old rows stay after a change of key"
    seeds = [trial.seed for trial in catches_of(name)]
    assert seeds
    assert catches(Plant(Kind.WRONG_DELIVERY, *PLANTS[name].edits), seeds) == []
