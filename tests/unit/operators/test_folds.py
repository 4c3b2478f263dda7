"""Folds on generated histories, against a plain recomputation."""

from decimal import Decimal
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace as tr
from tailrace import Attr
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import Image
from tailrace.operators.aggregate.folding import Effect, Tally, Writer, fold
from tailrace.operators.aggregate.row_state import RowState, content
from tailrace.operators.aggregate.shares import shares
from tailrace.operators.aggregate.steps import steps_between

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


class Bid(tr.Entity, table=tr.Table("bids", pk="PK"), pk="BID#{id}"):
    id: Attr[str]
    amount: Attr[Decimal]


class Bidder(tr.Item[Bid]):
    id = tr.copy(Bid.id)


class Auction(tr.View, pk="AUCTION"):
    bids = tr.count(Bid)
    total = tr.total(Bid.amount)
    lowest = tr.minimum(Bid.amount)
    leaders = tr.top(2, Bidder, by=Bid.amount)


VIEW = load_plan([Auction]).projections["auction"]
AMOUNTS = [None, *map(Decimal, ["0", "1", "-1", "2.5", "10", "9E+125", "-1E-130", "9" * 38])]
histories = st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from(AMOUNTS)), min_size=1, max_size=25)


def share(id, amount):
    """Returns a bid's share of the one row. With no amount, there is no bid."""
    if amount is None:
        return None
    image = Image(VIEW.sources[0], (f"BID#{id}",), encode_item({"id": id, "amount": amount}))
    (found,) = shares(VIEW, VIEW.stream_aggregates, image).values()
    return found


def played(history):
    """Returns the table at the end, and the effects by shard. An item always writes to the same shard."""
    table = {}
    shards = {0: [], 1: []}
    for sequence, (id, amount) in enumerate(history, 1):
        steps = steps_between(share(id, table.get(id)), share(id, amount))
        if steps:
            shards[ord(id) % 2].append(Effect(sequence, steps))
        table[id] = amount
    return {id: amount for id, amount in table.items() if amount is not None}, shards


def tallied(table):
    tally = Tally(VIEW.stream_aggregates)
    for id, amount in table.items():
        tally.add(share(id, amount))
    return tally.row


def folded(row, shard, effects, floor=0):
    return fold(VIEW.stream_aggregates, row, Writer("epoch", generation=1, shard=shard, floor=floor), effects)


def assert_right(row, table):
    shown = content(VIEW.stream_aggregates, row)
    ranked = sorted(table, key=lambda id: (table[id], id), reverse=True)
    assert row.sums["bids"] == len(table)
    assert Fraction(row.sums["total"]) == sum(map(Fraction, table.values()))
    assert shown.get("lowest") == min(table.values(), default=None)
    assert [leader["id"] for leader in shown["leaders"]] == ranked[:2]


@seeded
@given(histories)
def test_a_tally_is_the_definition(history):
    table, _ = played(history)
    assert_right(tallied(table), table)


@seeded
@given(histories, st.randoms(use_true_random=False))
def test_any_batches_replays_and_interleaving_of_shards_end_at_the_definition(history, chance):
    table, shards = played([("a", Decimal(1)), *history])
    row = RowState()
    applied = dict.fromkeys(shards, 0)
    while waiting := [shard for shard in shards if applied[shard] < len(shards[shard])]:
        shard = chance.choice(waiting)
        first = chance.randint(0, applied[shard])
        last = applied[shard] + chance.randint(1, 4)
        row, to_refill = folded(row, shard, shards[shard][first:last])
        # A refill reads the table, which is ahead of the log.
        row.tops.update({top.attribute: tallied(table).tops[top.attribute] for top in to_refill})
        applied[shard] = last
    assert_right(row, table)
    for shard, effects in shards.items():
        assert folded(row, shard, effects) is None


@seeded
@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=20))
def test_a_floor_never_falls_and_no_watermark_stays_below_it(writers):
    row = RowState()
    steps = steps_between(None, share("a", Decimal(1)))
    for sequence, (shard, floor) in enumerate(writers, 1):
        after = folded(row, shard, [Effect(sequence, steps)], floor).row
        assert after.floor == max(row.floor, floor)
        assert after.revision == row.revision + 1
        assert all(marked_shard >= after.floor for marked_shard in after.watermarks)
        row = after
