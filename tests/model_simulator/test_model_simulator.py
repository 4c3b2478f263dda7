import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_simulator import additions
from tests.model_simulator.plants import PLANTS, catches_of, shrunk
from tests.model_simulator.runs import run_seed
from tests.model_simulator.scenarios import invent
from tests.support.planting import ROOT

SEEDS = 200
SEEDS_PER_TEST = 10
PACKAGE = Path(__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
    if not path.match("test_*")
}
RUN_TAILRACE = ("system.", "driver.", "runs", "shrinking", "plants", "__main__")


def python(*arguments, **environment):
    """Runs the interpreter with these arguments, and returns what it prints."""
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, cwd=ROOT, text=True)


def packages_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_invented_models_agree_with_the_oracle(first):
    failures = {seed: run_seed(seed).failure for seed in range(first, first + SEEDS_PER_TEST)}
    assert {seed: str(failure) for seed, failure in failures.items() if failure} == {}


def test_the_seeds_that_run_here_draw_on_the_whole_language():
    drawn_on = set().union(*(additions.drawn_on(invent(seed)) for seed in range(SEEDS)))
    assert drawn_on == additions.ALL


@pytest.mark.parametrize("seed", [75, 126, 334, 347, 618, 1211, 1296, 1742, 1808, 2099])
def test_seeds_with_rare_cases(seed):
    assert run_seed(seed).failure is None


@pytest.mark.parametrize(("seed", "hash_seed"), [(0, "1"), (4, "2"), (13, "3")])
def test_a_seed_replays_exactly_in_another_process(seed, hash_seed):
    replay = python("-m", "tests.model_simulator", "--replay", str(seed), PYTHONHASHSEED=hash_seed)
    assert f"trace {run_seed(seed).trace:08x}" in replay


def test_a_seed_that_writes_through_the_client_replays_exactly():
    seed = next(seed for seed in range(SEEDS) if invent(seed).client)
    assert run_seed(seed).trace == run_seed(seed).trace


@pytest.mark.timeout(900)  # for a search, when no recorded seed catches it any longer
def test_a_failing_seed_shrinks_to_a_small_example():
    name = "a count of removals goes down"
    (caught,) = catches_of(name)
    example = shrunk(PLANTS[name], caught.seed)
    assert example.kind == caught.kind
    assert example.projections == 1, example.text
    assert example.steps <= 5 < len(invent(caught.seed).steps), example.text


def test_only_one_package_imports_tailrace():
    importers = [name for name, path in MODULES.items() if "tailrace" in packages_imported_by(path)]
    assert {name.partition(".")[0] for name in importers} == {"system"}


def test_the_oracle_and_the_generator_load_nothing_of_tailrace():
    independent = [name for name in sorted(MODULES) if not name.startswith(RUN_TAILRACE)]
    imports = ", ".join(f"tests.model_simulator.{name}" for name in independent)
    loaded = python("-c", f"import sys, {imports}; print(*sys.modules)").split()
    assert "tests.model_simulator.oracle.views" in loaded
    assert [name for name in loaded if name.partition(".")[0] == "tailrace"] == []
