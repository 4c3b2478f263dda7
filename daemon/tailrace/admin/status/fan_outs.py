"""Showing the fan-outs under way, from what the heartbeats say."""

from tailrace.admin.status.report import FanOutStatus, ProjectionStatus
from tailrace.admin.wording import counted
from tailrace.state.fan_out_reports import LISTED_FAN_OUTS
from tailrace.state.fleet import Fleet


def add_fan_outs(fleet: Fleet, status: ProjectionStatus) -> None:
    listed = []
    for beat in fleet.live:
        if report := beat.fan_outs.get(status.name):
            status.fan_outs_under_way += report.under_way
            listed += [FanOutStatus(beat.worker, reached) for reached in report.reached]
    status.fan_outs = sorted(listed, key=lambda one: -one.reached)[:LISTED_FAN_OUTS]


def describe_fan_outs(status: ProjectionStatus) -> str:
    listed = [f"{one.reached:,} on {one.worker}" for one in status.fan_outs]
    if unlisted := status.fan_outs_under_way - len(listed):
        listed.append(f"and {unlisted:,} more")
    return f"{counted(status.fan_outs_under_way, 'fan-out')} under way; entries passed: {', '.join(listed)}"
