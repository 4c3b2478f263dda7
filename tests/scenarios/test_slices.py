"""The stages of a cluster, on a stand-in for Ray: what is done slice by slice must come out as the whole."""

import anyio
import pytest

from tailrace.backfill.cluster import items
from tailrace.backfill.cluster.items import ChangedKeys, _digest
from tests.model_simulator import runs as model_runs
from tests.scenarios.models import Takings, counted, sale, takings_are_exact
from tests.simulator import runs as fault_runs
from tests.simulator.joins import runs as join_runs
from tests.support.sliced import LocalCluster, in_slices
from tests.support.world import World, until, virtual


@pytest.mark.parametrize(
    ("runs", "seeds"),
    [(model_runs, range(300, 330)), (join_runs, range(300, 315)), (fault_runs, range(300, 308))],
    ids=["models", "joins", "faults"],
)
def test_the_simulators_find_every_row_right_when_builds_and_verifies_go_by_slices(runs, seeds):
    with in_slices() as clusters:
        failures = {seed: failure for seed in seeds if (failure := runs.run_seed(seed).failure)}
    assert not failures
    assert len(clusters) > len(seeds)


def test_changed_keys_leave_out_just_those_items():
    page = [((f"k{number}",), number) for number in range(2000)]  # some digests end in a zero byte
    changed = ChangedKeys(b"".join(_digest(key) for key, number in page if number % 3))
    assert changed.without(page) == page[::3]
    assert ChangedKeys().without(page) == page


@virtual
async def test_a_scan_that_ray_runs_again_after_the_cut_is_not_used(monkeypatch):
    world = World([Takings])
    world.put(*map(sale, range(30)))
    await world.running()
    run = LocalCluster.run
    scans = []
    losses = []

    async def losing_a_node(cluster, only, work, *inputs, **options):
        if work is not items._scan_some and not losses:
            losses.append(work)
            world.put(*map(sale, range(30, 60)))  # which the lanes will bring
            for outcome, scanned in scans:
                outcome.data.pickled = (await run(cluster, only, items._scan_some, *scanned)).data.pickled
        outcome = await run(cluster, only, work, *inputs, **options)
        if work is items._scan_some:
            scans.append((outcome, inputs))
        return outcome

    monkeypatch.setattr(LocalCluster, "run", losing_a_node)
    with in_slices() as clusters:
        await world.rebuild()
    await anyio.sleep(20)

    assert len(clusters) == 2
    assert counted(world) == 60


@virtual
async def test_a_segment_is_read_by_a_chain_of_tasks(monkeypatch):
    monkeypatch.setattr(items, "TASK_BYTES", 1)
    world = World([Takings])
    world.put(
        *(
            {"PK": f"SALE#{n}", "SK": "SALE", "id": str(n), "shop": "s", "amount": n, "notes": "n" * 300_000}
            for n in range(40)
        )
    )
    with in_slices():
        node = await world.running()
    await until(lambda: counted(world))

    assert node.calls["Scan"] > 9
    assert takings_are_exact(world)
