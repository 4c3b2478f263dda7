"""Tables and indexes with too little capacity for a build or a backlog."""

from collections.abc import Mapping
from typing import Literal

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.tables import Description
from tailrace.admin.costs import idle_hour, running_projections
from tailrace.app import App
from tailrace.plan.projections import CascadePlan, ViewPlan

LOW_UNITS = 100
"""Under this many units a second, one page of a scan or one full transaction takes over two seconds."""

_HOUR = 3600
_READ_UNIT_BYTES = 4096
_LONG_SCAN_HOURS = 12  # a build fails once the stream has dropped the records from its start
_FIX = "raise it or its auto scaling minimum, or use on-demand capacity with no maximum"

_Access = Literal["Read", "Write"]


def check_capacity(app: App, tables: Mapping[str, Description], findings: Findings) -> None:
    """Warns of the application's table and those of views. Builds scan them all."""
    written = {view.table.name for view in app.projections if isinstance(view, ViewPlan)}
    purged = {one.child.table.name for one in app.projections if isinstance(one, CascadePlan)}
    for name, description in tables.items():
        _check_scan(description, findings)
        if name in written:
            _check_writes(description, LOW_UNITS, "its views will lag, and a build will be slow", findings)
        elif name in purged:
            result = "a cascade will lag, and take the capacity that the application needs"
            _check_writes(description, LOW_UNITS, result, findings)


def check_state_capacity(app: App, description: Description, findings: Findings) -> None:
    """Warns of the state table, which a worker reads and writes in every round."""
    projections = running_projections(app.plan, app.settings)
    idle = idle_hour(app.settings, projections).per_worker
    result = "heartbeats and checkpoints may come late, and workers then take each other's shards"
    units = _units(description, "Read")
    least = max(LOW_UNITS, round(idle.read / _HOUR))
    if units is not None and units < least:
        _warn(f"table {description['TableName']}", units, "read", least, result, findings)
    checkpoints = projections / max(1, app.settings.checkpoint_seconds)  # a second, for one busy shard
    _check_writes(description, max(LOW_UNITS, round(checkpoints)), result, findings)


def _check_scan(description: Description, findings: Findings) -> None:
    units = _units(description, "Read")
    if units is None:
        return
    scan_units = description.get("TableSizeBytes", 0) / _READ_UNIT_BYTES
    least = max(LOW_UNITS, round(scan_units / (_LONG_SCAN_HOURS * _HOUR)))
    if units >= least:
        return
    result = "the scan of a build or a verify will take the capacity that the application needs"
    hours = scan_units / units / _HOUR
    if hours >= 1:
        result += f", for {hours:,.0f} hours"
    _warn(f"table {description['TableName']}", units, "read", least, result, findings)


def _check_writes(description: Description, least: int, result: str, findings: Findings) -> None:
    """A global index that is throttled holds up the writes to its table."""
    table = f"table {description['TableName']}"
    limited = {table: description}
    for index in description.get("GlobalSecondaryIndexes", ()):
        limited[f"index {index['IndexName']} of {table}"] = index
    for subject, part in limited.items():
        units = _units(part, "Write")
        if units is not None and units < least:
            _warn(subject, units, "write", least, result, findings)


def _units(description: Description, access: _Access) -> int | None:
    """Returns the units a second that a table or an index is held to, or None if it has no limit."""
    provisioned: int = description.get("ProvisionedThroughput", {}).get(f"{access}CapacityUnits", 0)
    maximum: int = description.get("OnDemandThroughput", {}).get(f"Max{access}RequestUnits", -1)
    return next((units for units in (provisioned, maximum) if units > 0), None)


def _warn(subject: str, units: int, access: str, least: int, result: str, findings: Findings) -> None:
    findings.add_warning(
        f"{subject} has a low {access} capacity, {units:,} a second where it should have {least:,} units, "
        f"so {result}; {_FIX}"
    )
