"""What status and the metrics show of fan-outs and cascades, and how verify waits for a long fan-out."""

import anyio
import msgspec
import pytest

import tailrace as tr
from tailrace.admin.status.page import render_status
from tailrace.admin.status.reading import read_status
from tailrace.backfill import waiting
from tailrace.cli import status as status_command
from tailrace.operators.activity import Activity, FanOutProgress
from tailrace.runtime.heartbeat import fan_out_report
from tailrace.telemetry.metrics import render_metrics
from tailrace.telemetry.report import Report
from tests.scenarios.operating_joins.commands import Invoked, printed
from tests.scenarios.operating_joins.models import Member, Team, leavers
from tests.support.world import World, until, virtual

MEMBERS = 500
TEAM = Team(teamId="t", name="T")

members = tr.cascade(Team, Member, bind={Member.teamId: Team.teamId}, name="members")


async def long_purge(seconds_each):
    """Returns a world whose worker has begun to delete a team's members, a transaction in so many seconds."""
    world = World([members])
    world.put(TEAM, *(Member(memberId=str(number), teamId="t") for number in range(MEMBERS)))
    node = await world.running()

    async def intercept(name, operation, body):
        if operation == "TransactWriteItems" and b"MEMBER#" in body:
            await anyio.sleep(seconds_each)

    world.intercept = intercept
    world.delete(TEAM)
    return world, node


@virtual
async def test_a_long_fan_out_shows_its_progress_and_is_no_trouble():
    world, node = await long_purge(seconds_each=10)
    await until(lambda: len(world.raw()) < MEMBERS - 100, every=1)
    await anyio.sleep(4)
    gone = MEMBERS - len(world.raw())
    report = await read_status(world.app())
    (status,) = report.projections
    assert (status.state, status.slow, status.fan_outs_under_way) == ("running", "", 1)
    assert msgspec.to_builtins(status.fan_outs) == [{"worker": "a", "reached": gone}]
    line = f"1 fan-out under way; entries passed: {gone} on a"
    assert line in render_status(report)
    assert line in (await printed(status_command._show_once(Invoked(world), json=False)))[1]
    assert node.metric("fan_outs", "members") == 1
    assert (node.worker.report().wedged, node.worker.report().unready) == ("", [])

    await until(lambda: not world.raw(), within=200, every=1)
    await anyio.sleep(4)
    assert (await world.status("members")).fan_outs == []
    names = ("fan_outs", "fan_out_entries_total", "cascade_deletes_total", "cascade_clears_total")
    assert [node.metric(name, "members") for name in names] == [0, MEMBERS, MEMBERS, 0]
    of_process = msgspec.json.decode(msgspec.json.encode(node.worker.report()), type=Report)
    both = render_metrics([of_process, of_process]).decode()
    assert f'tailrace_cascade_deletes_total{{projection="members"}} {2 * MEMBERS}.0' in both


@virtual
async def test_clears_are_counted_apart_from_deletes():
    world = World([leavers])
    world.put(TEAM, Member(memberId="m", teamId="t"))
    node = await world.running()
    world.delete(TEAM)
    await until(lambda: node.metric("cascade_clears_total", "leavers") == 1, every=1)
    assert node.metric("cascade_deletes_total", "leavers") == 0


def test_a_heartbeat_lists_only_the_fan_outs_that_have_come_furthest():
    report = fan_out_report(Activity(fan_outs=[FanOutProgress(number) for number in range(5000)]))
    assert (report.under_way, report.reached) == (5000, tuple(range(4999, 4989, -1)))


@pytest.mark.parametrize(("seconds_each", "gives_up"), [(5, False), (10_000, True)])
@virtual
async def test_verify_waits_for_a_fan_out_for_as_long_as_it_moves(monkeypatch, seconds_each, gives_up):
    monkeypatch.setattr(waiting, "_STUCK_SECONDS", 8)
    world, _ = await long_purge(seconds_each)
    verdict = (await world.verify())["members"]
    assert (verdict.behind, bool(verdict.drift)) == (gives_up, gives_up)
