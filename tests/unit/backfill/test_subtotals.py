"""Adding up before spilling, by either way and with any room, against tallying each item's share."""

import random
import time
from collections import defaultdict
from decimal import Decimal

import msgspec
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.backfill.spill import open_spill
from tailrace.backfill.staged_rows import StagedProjection, Stagings
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import as_created
from tailrace.operators.aggregate.derive import AGGREGATE_ROWS
from tailrace.operators.aggregate.folding import Tally, tally_of
from tailrace.operators.aggregate.top_index import TOP_INDEX
from tailrace.state.projection_state import ProjectionState
from tests.support.world import World, virtual

table = tr.Table("bids", pk="PK", sk="SK")


class Bid(tr.Entity, table=table, pk="LOT#{lot}", sk="BID#{at}#{id}"):
    lot: Attr[str]
    at: Attr[str]
    id: Attr[str]
    bidder: Attr[str | None] = tr.attr(default=None)
    price: Attr[Decimal | None] = tr.attr(default=None)


class Ref(tr.Item[Bid]):
    id = tr.copy(Bid.id)


class Lot(tr.View, pk="STATS#{lot}", sk="STATS"):
    lot = tr.key(Bid.lot)
    bids = tr.count(Bid, where=Bid.price.gt(0))
    mean = tr.average(Bid.price)
    latest = tr.top(3, Ref, by=Bid.at)


class Spent(tr.View, pk="SPENT#{bidder:lower}", sk="SPENT"):
    bidder = tr.key(Bid.bidder)
    total = tr.total(Bid.price)


class Paid(tr.View, pk="PAID#{lot}", sk="PAID", where=Bid.price.gt(5)):
    lot = tr.key(Bid.lot)
    bids = tr.count(Bid)


class Dear(tr.View, pk="DEAR#{bidder}", sk="DEAR", where=Bid.price.gt(5)):
    bidder = tr.key(Bid.bidder)
    lots = tr.distinct(Bid.lot)
    highest = tr.maximum(Bid.price)


def bids(chance):
    """Yields items, some of which lack a field, have a wrong one, or do not stand where their fields say."""
    for number in range(2500):
        lot = f"l{int(chance.paretovariate(0.3)) % 500}"
        at = f"{chance.randrange(1000):04}"
        item = {"PK": f"LOT#{lot}", "SK": f"BID#{at}#{number}", "lot": lot, "at": at, "id": str(number)}
        item["bidder"] = chance.choice("bB") + str(chance.randrange(400))
        item["price"] = chance.choice([0, 7, Decimal("0.1"), Decimal("9" * 38), Decimal("-1E-100")])
        odd = [
            {"bidder": None},
            {"price": None},
            {"price": "a lot"},
            {"at": "9999"},
            {"lot": 1},
            {"id": None},
        ]
        if chance.random() < 0.15:
            item |= chance.choice(odd)
        yield (item["PK"], item["SK"]), msgspec.Raw(msgspec.json.encode(encode_item(item)))


@pytest.mark.parametrize("to_load", [True, False])
@pytest.mark.parametrize("room", [3000, 300_000, 10**9])  # for a few rows, for batches, and for all
@pytest.mark.parametrize("name", ["lot", "spent", "paid", "dear"])
@virtual
async def test_the_staged_rows_are_those_of_the_shares(name, room, to_load):
    app = World([Lot, Spent, Paid, Dear], clock=time.time).app()
    view = app.plan.projections[name]
    state = ProjectionState(name)
    operators = app.operators(view, state, app.unopened_state())
    items = list(bids(random.Random(1)))
    given = [operators.contribution(as_created("bids", key, item)) for key, item in items]
    shares = defaultdict(list)
    for contribution in given:
        for key, share in contribution.rows[AGGREGATE_ROWS].items():
            shares[key].append(share)

    with open_spill(app) as spill:
        spill.memory.subtotals = room
        staged = StagedProjection(view, state, operators, spill, to_load=to_load)
        for first in range(0, len(items), 100):
            await Stagings([staged]).add_items(view.table, items[first : first + 100])
        await staged.combine()

        assert (staged.passed, staged.failed) == (
            sum(not one.fault for one in given),
            sum(bool(one.fault) for one in given),
        )
        indexed = {key for one in given for key in one.rows[TOP_INDEX]}
        assert {row.key async for row in staged.rows[TOP_INDEX].all_rows()} == indexed
        rows = [row async for row in staged.rows[AGGREGATE_ROWS].all_rows()]
        assert {row.key for row in rows} == shares.keys()
        for row in rows:
            whole = tally(view, shares[row.key])
            # A verify sets aside the entries that have changed since the cut.
            moving = set() if to_load else {one.identity for top in whole.live.tops.values() for one in top}
            found = await tally_of(view.stream_aggregates, row.expected(), moving)
            assert found.live == tally(view, shares[row.key], moving).live
            assert found.item_count == whole.item_count
            assert await values(row.expected()) == await values(each(shares[row.key]))
        if room > 3000:
            assert sum(len(staged.rows[AGGREGATE_ROWS].expected.get(key)) for key in shares) < 1.2 * len(
                shares
            )


def tally(view, shares, ignoring=()):
    whole = Tally(view.stream_aggregates, ignoring)
    for share in shares:
        whole.add(share)
    return whole


async def each(shares):
    for share in shares:
        yield share


async def values(shares):
    counts = defaultdict(int)
    async for share in shares:
        for value, items in share.values.items():
            counts[value] += items
    return counts
