import pytest

from tests.simulator.joins.plants import PLANTS, RECORDED_SEEDS, catches_of
from tests.support.planting import SOURCE


@pytest.mark.timeout(900)  # for a search, when no recorded seed catches it any longer
@pytest.mark.parametrize("name", list(PLANTS)[::2])  # each takes a process; the command tries them all
def test_the_simulator_catches_a_planted_fault(name):
    assert catches_of(name)


def test_every_plant_still_fits_the_source():
    edits = [edit for plant in PLANTS.values() for edit in plant.edits]
    assert [piece for file, piece, _ in edits if (SOURCE / file).read_text().count(piece) != 1] == []


def test_every_plant_has_recorded_seeds():
    recorded = RECORDED_SEEDS.read()
    assert recorded.keys() == PLANTS.keys(), "run `python -m tests.simulator.joins.plants --refresh`"
