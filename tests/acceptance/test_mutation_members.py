"""Mutation members through the command line and the public client, on the emulator."""

from contextlib import closing

import anyio
import pytest

from model_defs import shop
from tailrace.cli.demo.table import PlainTable
from tailrace.client import NeedsRebuild, connect
from tests.support.clients import line
from tests.support.processes import ROOT, Tailrace


def sold(table_name, number):
    async def sell():
        async with connect(shop, table=table_name) as client:
            await client.create(line(number=number))
            return (await client.get(shop.ProductSales, {"sku": "tea"})).lines

    return anyio.run(sell)


def test_a_counter_works_after_init_and_is_rebuilt_after_its_row_is_deleted(on_emulator, table_name):
    with (
        Tailrace(on_emulator, table_name, ROOT / "model_defs/shop.py", outbox_buckets=2) as tailrace,
        closing(PlainTable(table_name, on_emulator)) as table,
    ):
        tailrace.call("init", "--create-table")
        assert sold(table_name, 1) == 1
        table.delete({"PK": "PRODUCT#tea", "SK": "SALES"})
        with pytest.raises(NeedsRebuild, match="tailrace rebuild product_sales"):
            sold(table_name, 2)
        tailrace.call("rebuild", "product_sales")
        assert sold(table_name, 2) == 2
