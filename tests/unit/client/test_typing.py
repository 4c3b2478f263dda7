"""The client's annotations, as mypy sees them."""

import re
import subprocess
import sys
from pathlib import Path

# mypy must object to each line marked "wrong", and to no other.
PLANTED = """
from decimal import Decimal
from typing import assert_type

from model_defs import shop
from model_defs.shop import Customer, Line, Order, PriceHistory, Spending, Wish
from tailrace.client import Create, Delete, Page, Position, Update, connect, connect_sync
from tailrace.testing import Harness

async def use(order: Order, customer: Customer) -> None:
    async with connect(shop) as client:
        assert_type(await client.get(Order, {"orderId": "o"}), Order | None)
        assert_type(await client.get(Spending, customer), Spending | None)
        assert_type(await client.children(shop.order_lines, order), Page[Line])
        assert_type(await client.refs(shop.recent_orders, customer), list[Order])
        assert_type((await client.edges_from(shop.wishes, customer)).rows, list[Wish])
        assert_type((await client.history(shop.prices, {"sku": "s"})).rows, list[PriceHistory])
        assert_type(await client.transact(Create(order), Delete(Order, order)), Position)
        await client.update(Order, order, lambda was: {"amount": assert_type(was.amount, Decimal) + 1})

        await client.update(Order, order, lambda was: {"amount": was.amout})  # wrong
        Update(Order, order, lambda was: was.amount)  # wrong
        await client.transact(order)  # wrong
        await client.create({"orderId": "o"})  # wrong
        await client.create(Wish(customerId="c", sku=1))  # wrong
        await client.delete(Spending, customer)  # wrong
        await client.get(Order, "o")  # wrong
        await client.children(shop.wishes, order)  # wrong
        await client.refs(shop.recent_orders, order)  # wrong
        (await client.get(Order, order)).amount  # wrong
        await client.query(Line, {"orderId": "o"}, between=(1.5, None))  # wrong

def use_without_await(order: Order, customer: Customer) -> None:
    with connect_sync(shop) as client:
        assert_type(client.get(Order, {"orderId": "o"}), Order | None)
        assert_type(client.query(Line, {"orderId": "o"}, between=(1, None), descending=True), Page[Line])
        assert_type(client.children(shop.order_lines, order), Page[Line])
        assert_type(client.refs(shop.recent_orders, customer), list[Order])
        assert_type(client.edges_from(shop.wishes, customer).rows, list[Wish])
        assert_type(client.history(shop.prices, {"sku": "s"}).rows, list[PriceHistory])
        assert_type(client.transact(Create(order), Delete(Order, order)), Position)
        client.update(Order, order, lambda was: {"amount": assert_type(was.amount, Decimal) + 1})
        assert_type(Harness(shop).connect_sync().get(Spending, customer), Spending | None)

        client.update(Order, order, lambda was: {"amount": was.amout})  # wrong
        client.transact(order)  # wrong
        client.delete(Spending, customer)  # wrong
        client.query(Line, {"orderId": "o"}, betwen=(1, 2))  # wrong
        client.refs(shop.recent_orders, order)  # wrong
        client.get(Order, order).amount  # wrong
"""


def test_mypy_knows_what_the_client_takes_and_returns(tmp_path):
    planted = tmp_path / "planted.py"
    planted.write_text(PLANTED)
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={tmp_path}/cache", planted]
    output = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"planted.py:(\d+): error", output)}
    marked = {n for n, line in enumerate(PLANTED.split("\n"), 1) if line.endswith("# wrong")}
    assert found == marked, output
