"""`batch_records` bounds the writes of a batch, and records that fold into its rows go beyond it."""

import anyio

from tests.scenarios.models import Takings, sale, takings_are_exact
from tests.support.world import World, virtual

SALES = 200
PAGE = 10


async def pages_read_before_each_write(shops):
    """Catches up on sales that go round the shops. Returns how far it had read at each write of a row."""
    world = World([Takings], batch_records=2 * PAGE)
    await world.rebuild()
    world.put(*(sale(number, shop=str(number % shops)) for number in range(SALES)))
    await anyio.sleep(60)  # so that they are a backlog
    world.store.quirks.page_size = lambda operation, most: PAGE
    world.store.meter.reset()
    pages = []

    def note(table, old, new):
        if table == world.table:
            pages.append(world.store.meter.calls["GetRecords"])

    world.store.on_write = note
    await world.catch_up()
    assert takings_are_exact(world)
    return pages


@virtual
async def test_a_backlog_on_few_rows_is_one_batch():
    assert len(await pages_read_before_each_write(shops=3)) == 3


@virtual
async def test_a_backlog_on_many_rows_is_written_as_it_is_read():
    pages = await pages_read_before_each_write(shops=SALES)
    assert pages[0] < SALES // PAGE // 2
