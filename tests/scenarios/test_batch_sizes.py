"""`batch_records` bounds the writes of a batch, and records that fold into its rows go beyond it."""

import anyio
import pytest

import tailrace as tr
from tests.scenarios.models import Sale, Takings, sale, table, takings_are_exact
from tests.support.world import World, virtual

SALES = 200
PAGE = 10


class Highest(tr.View, pk="HIGHEST#{shop}", sk="HIGHEST"):
    shop = tr.key(Sale.shop)
    highest = tr.maximum(Sale.amount)


class Prices(tr.View, pk="PRICES#{shop}", sk="PRICES"):
    shop = tr.key(Sale.shop)
    prices = tr.distinct(Sale.amount)


class Shop(tr.Entity, table=table, pk="SHOP#{shop}", sk="SHOP"):
    shop: tr.Attr[str]
    sales: tr.Derived[int] = tr.derived(lambda: tr.count(Sale))


def sales(shops):
    """Returns sales that go round the shops."""
    return [sale(number, amount=number, shop=str(number % shops)) for number in range(SALES)]


async def pages_read_before_each_write(model, items):
    """Catches up on the items. Returns how far it had read at each write of a row."""
    world = World([Sale, model], batch_records=2 * PAGE)
    await world.rebuild()
    world.put(*items)
    await anyio.sleep(60)  # so that they are a backlog
    world.store.quirks.page_size = lambda operation, most: PAGE
    world.store.meter.reset()
    pages = []

    def note(table, old, new):
        if table == world.table:
            pages.append(world.store.meter.calls["GetRecords"])

    world.store.on_write = note
    await world.catch_up()
    world.store.on_write = None
    if model is Takings:
        assert takings_are_exact(world)
    assert not await world.drift()
    return pages


@virtual
async def test_a_backlog_on_few_rows_is_one_batch():
    assert len(await pages_read_before_each_write(Takings, sales(shops=3))) == 3


@virtual
async def test_a_backlog_on_many_rows_is_written_as_it_is_read():
    pages = await pages_read_before_each_write(Takings, sales(shops=SALES))
    assert pages[0] < SALES // PAGE // 2


@pytest.mark.parametrize(
    ("model", "items"),
    [
        (Highest, sales(shops=3)),
        (Prices, sales(shops=3)),
        (Shop, [Shop(shop=str(number)) for number in range(SALES)]),
    ],
    ids=["index entries", "value counts", "owners"],
)
@virtual
async def test_a_backlog_whose_records_each_bring_a_write_is_written_as_it_is_read(model, items):
    pages = await pages_read_before_each_write(model, items)
    assert pages[0] < SALES // PAGE // 2
