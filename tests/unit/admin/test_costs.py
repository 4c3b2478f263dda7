"""The real worker in virtual time, metered by the in-memory store, beside what `check` predicts."""

from dataclasses import replace

import pytest

from benchmarks import units
from benchmarks.pace import virtual_latency
from benchmarks.report import cost_tables
from benchmarks.rig import Rig, apply, create_tables, forum, spent
from benchmarks.sizes import SMOKE
from benchmarks.units import mispredicted
from benchmarks.workload import Workload, thread
from tailrace.admin import costs
from tailrace.admin.preview.estimate import preview_rebuild
from tailrace.app import open_app
from tailrace.operators.costs import HOT_ROW, LIVE, Traffic
from tailrace.runtime.worker import Worker
from tailrace.settings import Settings
from tests.support import virtual_time

SMALL = replace(SMOKE, rows=30, view_backlog=300, live_seconds=2)


@pytest.mark.parametrize(
    ("settings", "traffic", "most"),
    [
        (Settings(), Traffic(events=10_000), 0.10),
        (Settings(flush_seconds=1), Traffic(per_second=200, events=1400), 0.6),
        (Settings(), Traffic(events=300, rows=300, skew=None), 1.1),
    ],
    ids=["backlog", "live", "unshared"],
)
def test_a_counter_costs_no_more_than_promised_and_as_predicted(settings, traffic, most):
    cost = virtual_time.run(units.author_stats, settings, traffic)
    assert 0 < cost["measured"]["write"] <= most
    assert not mispredicted(cost), cost


def test_every_view_of_the_forum_costs_what_check_predicts():
    figures = units.views(SMALL)
    assert len(figures) == 9
    assert all(cases["backlog"]["measured"]["write"] for cases in figures.values())
    wrong = {}
    for view, cases in figures.items():
        for case, cost in cases.items():
            misses = mispredicted(cost)
            # So few deletes make too few refills to count on, unless every event has its own row.
            reads_are_steady = case not in ("backlog", "live")
            if "write" in misses or (reads_are_steady and misses):
                wrong[view, case] = cost
    assert not wrong
    assert "| `user_feed` |" in cost_tables.views(figures)


def test_a_view_with_copy_rows_pays_two_reads_for_a_delete_as_check_predicts():
    figures = units.views(replace(SMALL, view_backlog=1000))
    cost = figures["profile_card"]["backlog"]
    assert cost["measured"]["read"] > 0
    assert not mispredicted(cost), cost


def test_one_row_fed_by_many_shards_costs_what_is_predicted():
    # Long enough that the first polls, which find two seconds of records each, do not set the mean.
    traffic = Traffic(per_second=200, events=6000, rows=1, shards=32)
    cost = virtual_time.run(units.author_stats, Settings(), traffic)
    assert "write" not in mispredicted(cost), cost


def test_an_idle_table_costs_what_check_predicts():
    (hour,) = units.idle(replace(SMOKE, idle_shards=((3, 120),))).values()
    assert hour["measured"]["polls"] == pytest.approx(3 * 1800, rel=0.02)
    assert not mispredicted(hour), hour


def test_a_prediction_that_is_a_quarter_off_is_a_miss():
    cost = {"measured": {"read": 1.0, "write": 2.0}, "predicted": {"read": 1.19, "write": 1.5}}
    assert mispredicted(cost) == ["write"]


def test_check_prints_the_predictions_that_were_measured():
    plan = forum()
    settings = Settings()
    view = plan.projections["thread_stats"]
    writes, reads, _, hot = costs.describe_cost(view, settings, costs.running_projections(plan, settings))
    live = costs.predict(view, settings, LIVE, costs.running_projections(plan, settings))
    assert f"{live.write:.2f} at 200/s" in writes
    assert f"{live.read:.2f} at 200/s" in reads
    assert f"{costs.predict(view, settings, HOT_ROW).write:.2f} write units per event, and up to 3 s" in hot


def test_a_write_reaches_its_view_in_half_a_second_even_after_a_rollover():
    times = virtual_time.run(virtual_latency, 10, 12)
    assert (times["writes"], times["unseen"], times["rollovers"]) == (60, 0, 4)
    assert 0 < times["worst"] < 0.5


@pytest.mark.parametrize("view", ["author_stats", "thread_stats", "user_feed", "thread"])
def test_a_dry_run_foretells_the_write_units_of_a_backfill(view):
    async def compare():
        rig = Rig(Settings())
        workload = Workload(100)
        await create_tables(rig.store)
        apply(rig.store, (("put", thread(row)) for row in range(100)))
        apply(rig.store, workload.writes(workload.creates([*range(100)] * 3)))
        async with open_app(forum(), rig.settings, rig, [view]) as app:
            estimate = await preview_rebuild(app, app.projections)
            assert spent(rig.store).write == 0
            await Worker(app, "backfill").run(until_caught_up=True)
        return estimate, spent(rig.store).write

    estimate, written = virtual_time.run(compare)
    assert estimate.write_units == pytest.approx(written, rel=0.2)
