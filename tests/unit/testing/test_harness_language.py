"""The harness with paths, cased keys, tags, elements, aliases, views as sources and rows that expire."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest

import tailrace as tr
from tailrace.errors import UsageError
from tailrace.testing import Harness
from tests.support.world import virtual

orders = tr.Table("orders", pk="PK", sk="SK", delimiter="#")
reports = tr.Table("reports", pk="PK", sk="SK", delimiter="#")
START = datetime(2020, 1, 1, tzinfo=UTC)


class Order(tr.Entity, table=orders, pk="ORDER#{id:lower}", sk="ORDER", tag=("type", ("order", "sale"))):
    id: tr.Attr[str]
    day: tr.Attr[int] = tr.attr(default=0)
    city: tr.Attr[str] = tr.attr(path=("ship", "to", "city"))
    zone: tr.Attr[int | None] = tr.attr(path=("ship", "zone"), default=None)
    billed: tr.Attr[str | None] = tr.attr(path=("bill", "city"), default=None)
    lines: tr.Attr[list[dict[str, Any]] | None] = tr.attr(default=None)


class Line(tr.Element, of=Order.lines):
    price: tr.Attr[int]
    day = tr.inherit(Order.day)


Billed = tr.alias(Order, "billed")


class City(tr.View, pk="CITY#{city:upper}", sk="CITY", sparse=True):
    city = tr.key(Order.city, Billed.billed)
    shipped = tr.count(Order)
    billed = tr.count(Billed)


class Placed(tr.View, pk="PLACED", sk="PLACED", mode="mutation"):
    orders = tr.count(Order)


def two_days_later(day):
    return (START + timedelta(days=day + 2)).timestamp()


class Daily(tr.View, table=reports, pk="DAY#{day}", sk="DAY"):
    day = tr.key(Line.day)
    prices = tr.distinct(Line.price)
    mean = tr.average(Line.price)
    expiresAt = tr.expires(two_days_later)


class Best(tr.View, pk="BEST", sk="BEST"):
    mean = tr.maximum(Daily.mean)


MODELS = [City, Placed, Daily, Best]


def order(id, *prices, day=0, **fields):
    return Order(id=id, day=day, lines=[{"price": price} for price in prices], **{"city": "Oslo"} | fields)


def test_an_entity_is_stored_as_the_client_stores_it():
    placed = order("Ab", 1, zone=0)
    by_put, by_client = Harness([Order]), Harness([Order])
    by_put.put(placed)
    with by_client.connect_sync() as client:
        client.create(placed)
    expected = {"PK": "ORDER#ab", "SK": "ORDER", "type": "order", "id": "Ab", "day": 0}
    expected |= {"ship": {"to": {"city": "Oslo"}, "zone": 0}, "lines": [{"price": 1}]}
    assert by_put.items() == by_client.items() == [expected]
    assert by_put.get(Order, id="AB") == placed
    by_put.delete(order("aB"))
    assert by_put.items() == []


def test_every_view_follows_and_a_replay_changes_nothing():
    harness = Harness(MODELS, now=START)
    harness.put(order("a", 1, 1, 4, billed="OSLO"), order("b", 3, city="Rome"))
    harness.put({"PK": "ORDER#c", "SK": "ORDER", "type": "sale", "id": "c", "ship": {"to": {"city": "rome"}}})
    harness.replay()
    assert [(row.shipped, row.billed) for row in harness.rows(City)] == [(1, 1), (2, 0)]
    assert [(row.prices, row.mean) for row in harness.rows(Daily)] == [(3, Decimal("2.25"))]
    assert harness.get(Best).mean == Decimal("2.25")
    harness.delete(order("a"))
    assert harness.get(City, city="oslo") is None
    assert [row["prices"] for row in harness.items("reports") if "prices" in row] == [1]
    assert harness.dead_letters() == []


def test_time_stands_until_it_is_moved_and_then_rows_expire():
    harness = Harness(MODELS, now=START)
    harness.put(order("a", 9), order("b", 2, day=1), order("c", 1, day=400))
    harness.advance(timedelta(days=2), ttl=False)
    harness.put(order("late", 1))
    assert [row.mean for row in harness.rows(Daily)] == [9, 2, 1]
    harness.advance(0)
    harness.put(order("later", 1))
    harness.replay()
    assert [row.mean for row in harness.rows(Daily)] == [2, 1]
    assert harness.get(Best).mean == 2
    harness.advance(timedelta(days=300), ttl=False)
    harness.replay()
    harness.expire(harness.get(Daily, day=1))
    harness.put(order("d", 2, day=400))
    assert harness.get(Best).mean == Decimal("1.5")


def test_a_synchronous_client_goes_on_as_time_is_moved():
    harness = Harness(MODELS, now=START.timestamp())
    with harness.connect_sync() as client:
        client.create(order("a", 9))
        assert client.get(Best, {}).mean == 9
        harness.advance(timedelta(days=30))
        client.create(order("b", 2, day=30))
        assert (client.get(Best, {}).mean, client.get(Placed, {}).orders) == (2, 2)
        assert client.get(Daily, {"day": 0}) is None


@virtual
async def test_an_async_test_drains_around_a_move():
    harness = Harness(MODELS, now=START)
    harness.put(order("a", 9))
    with pytest.raises(UsageError, match="drain"):
        harness.advance(1)
    await harness.drain()
    harness.advance(timedelta(days=2))
    await harness.drain()
    assert harness.rows(Daily) == []


def test_a_time_that_makes_no_sense_is_refused():
    for now in (datetime(2030, 1, 1), "2030-01-01", -1, float("nan")):
        with pytest.raises(UsageError, match="now="):
            Harness(MODELS, now=now)
    for by in (-1, timedelta(days=-1), "1", float("inf")):
        with pytest.raises(UsageError, match="only goes forward"):
            Harness(MODELS).advance(by)
