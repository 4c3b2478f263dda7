"""A read of the fleet decodes only the items that have changed since the last."""

from tailrace.state.fleet import read_fleet, remove_heartbeat, store_results, write_heartbeat
from tailrace.state.leases import Heartbeat
from tests.scenarios.models import Takings
from tests.support.world import World, virtual


@virtual
async def test_unchanged_items_are_shared_and_changed_ones_are_seen():
    world = World([Takings])
    await world.rebuild()
    table = await world.app().state()
    for worker in ("stays", "beats", "leaves"):
        await write_heartbeat(table, Heartbeat(worker, "", at=1, expires=2))
    before = await read_fleet(table)

    await write_heartbeat(table, Heartbeat("beats", "", at=3, expires=4))
    await remove_heartbeat(table, "leaves")
    await store_results(table, "takings", drift_rows=7)
    after = await read_fleet(table)

    assert after.workers["stays"] is before.workers["stays"]
    assert after.projections["takings"] is before.projections["takings"]
    assert {name: beat.at for name, beat in after.workers.items()} == {"stays": 1, "beats": 3}
    assert after.results["takings"].drift_rows == 7
    assert {name: beat.at for name, beat in before.workers.items()} == {"stays": 1, "beats": 1, "leaves": 1}
