"""Sharing memory among projections."""

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.allowances import Allowance, CacheSpace, Claim, Pool
from tailrace.operators.aggregate.row_cache import RowCache, cached_weight
from tailrace.operators.aggregate.row_state import RowState
from tailrace.tasks import task_group
from tests.support.world import virtual

SIZE = 1200


def claim_of(allowance, wanted):
    claim = Claim(allowance)
    claim.ask(wanted)
    return claim


def test_a_projection_that_never_lets_go_leaves_the_others_their_own_parts():
    pool = Pool(SIZE, projections=3)
    assert claim_of(Allowance(pool), 10_000).size == 200 + 600
    assert claim_of(Allowance(pool), 10_000).size == 200


def test_claims_are_granted_in_order_though_a_later_one_would_fit():
    allowance = Allowance(Pool(SIZE, projections=1))
    holder = claim_of(allowance, SIZE - 10)
    large = claim_of(allowance, 500)
    small = claim_of(allowance, 5)
    assert large.is_waiting
    assert small.is_waiting
    holder.release()
    assert (large.size, small.size) == (500, 5)


def test_what_one_projection_frees_goes_to_another_that_waits():
    pool = Pool(SIZE, projections=2)
    greedy = claim_of(Allowance(pool), SIZE)
    other = Allowance(pool)
    claim_of(other, 300)
    waiting = claim_of(other, 400)
    greedy.release()
    assert waiting.size == 400


def crowded_pool():
    """Returns a pool whose projections own 10 bytes each, and the claim that holds its common half."""
    pool = Pool(12_800, projections=640, sliver=100)
    return pool, claim_of(Allowance(pool), 6410)


def test_a_claim_that_its_own_part_covers_waits_for_no_one():
    pool, _ = crowded_pool()
    assert claim_of(Allowance(pool), 10).size == 10


@virtual
async def test_a_large_claim_waits_for_a_full_grant_however_long_a_moving_queue_is():
    pool, holder = crowded_pool()
    claims = [claim_of(Allowance(pool), 6410) for _ in range(20)]
    async with task_group() as group:
        group.start_soon(pool.watch)
        for claim in claims:
            await anyio.sleep(0.7)
            assert claim.is_waiting
            holder.release()
            assert claim.size == 6410
            holder = claim
        group.cancel_scope.cancel()


@virtual
async def test_claims_settle_for_their_own_parts_for_just_as_long_as_the_rest_is_stuck():
    pool, stuck = crowded_pool()
    async with task_group() as group:
        group.start_soon(pool.watch)
        waiting = claim_of(Allowance(pool), 1000)
        await anyio.sleep(1.1)
        assert waiting.is_waiting
        await anyio.sleep(0.5)
        assert waiting.size == 10
        assert claim_of(Allowance(pool), 1000).size == 10
        stuck.release()
        claim_of(Allowance(pool), 6410)
        assert claim_of(Allowance(pool), 1000).is_waiting
        group.cancel_scope.cancel()


def test_what_a_claim_takes_beyond_the_pool_keeps_the_next_one_waiting():
    pool, holder = crowded_pool()
    first, second = Claim(Allowance(pool)), Claim(Allowance(pool))
    first.ask(300, least=9000)
    second.ask(300, least=9000)
    holder.release()
    assert first.size == 9000
    assert second.is_waiting


def test_a_pool_that_shrinks_grants_nothing_common_until_it_is_within_its_new_size():
    pool = Pool(SIZE, projections=2)
    holder = claim_of(Allowance(pool), 700)
    pool.resize(SIZE // 2)
    assert claim_of(Allowance(pool), SIZE).size == 150
    holder.release()
    assert pool.common_bytes == SIZE // 4


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 900)), max_size=60))
def test_grants_never_exceed_the_pool_and_none_waits_in_an_empty_allowance(moves):
    pool = Pool(SIZE, projections=3)
    allowances = [Allowance(pool) for _ in range(3)]
    claims = [Claim(allowances[number % 3]) for number in range(12)]
    for number, wanted in moves:
        if wanted % 3:
            claims[number].ask(wanted)
        else:
            claims[number].release()
        assert sum(claim.size for claim in claims) <= SIZE
        assert not any(allowance.is_short and not allowance.used for allowance in allowances)
    for claim in claims:
        claim.release()
    assert pool.common_bytes == SIZE // 2
    assert not pool.short


def test_caches_share_one_space_and_the_oldest_row_of_any_goes():
    space = CacheSpace(3 * cached_weight(100))
    first = RowCache(10, space)
    second = RowCache(10, space)
    for cache, key in [(first, "a"), (second, "b"), (first, "c"), (first, "a"), (second, "d")]:
        cache.remember((key,), RowState(), 100)
    assert second.trusted(("b",)) is None
    assert all([first.trusted(("a",)), first.trusted(("c",)), second.trusted(("d",))])
