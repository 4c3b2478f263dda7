"""The harness over several tables."""

import pytest

from tailrace.errors import UsageError
from tailrace.testing import Harness
from tests.support.shopfront import MODELS, balances, order, refund, shop


def test_views_follow_every_table_and_a_replay_changes_nothing():
    harness = Harness(MODELS)
    harness.put(shop.Customer(id="c", name="Ann"), order(1, 10), order(2, 5), refund(1, 3))
    harness.replay()
    assert balances(harness) == {"c": (15, 3)}

    harness.expire(order(1))
    assert balances(harness) == {"c": (5, 3)}
    assert harness.get(shop.Turnover).spent == 5
    assert harness.items("customers") == [{"id": "c", "name": "Ann", "orderCount": 1}]


def test_a_dict_needs_its_table_where_its_key_fits_several():
    harness = Harness(MODELS)
    bad = {"id": "1", "customerId": "c", "amount": "many"}
    for ambiguous in (lambda: harness.put(bad), harness.items):
        with pytest.raises(UsageError, match="say which table with table=: customers or orders or refunds"):
            ambiguous()

    harness.put(bad, table="orders")
    assert [(letter.table, letter.key) for letter in harness.dead_letters("balance")] == [("orders", ("1",))]
    harness.delete({"id": "1"}, table="orders")
    assert not harness.dead_letters()


def test_a_row_is_refused_for_a_table_that_is_not_its_own():
    harness = Harness(MODELS)
    harness.put(order(1, 10), table="orders")
    harness.put(refund(1, 3))
    for change in (harness.put, harness.delete, harness.expire):
        with pytest.raises(UsageError, match="Order is in the table orders, not refunds"):
            change(order(1, 10), table="refunds")
    with pytest.raises(UsageError, match="not refunds; leave table= out"):
        harness.expire(harness.get(shop.Turnover), table="refunds")
    assert balances(harness) == {"c": (10, 3)}
