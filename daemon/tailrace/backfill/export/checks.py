"""Whether an export, with the stream since, gives exactly the items of a table. It writes nothing."""

import math
from dataclasses import dataclass, replace
from typing import Any

import structlog

from tailrace.backfill.export.manifest import OVERLAP_SECONDS, Export, ExportFile, ExportRefused, damaged
from tailrace.backfill.export.s3 import S3, NoSuchObject
from tailrace.backfill.export.summary import Summary, read_file_list
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ServiceError
from tailrace.dynamo.tables import require_table
from tailrace.errors import SetupError, Transient
from tailrace.plan.entities import TablePlan
from tailrace.sources.streams import LIFETIME, require_usable_stream, stream_shards
from tailrace.state.checkpoints import timestamp
from tailrace.tasks import for_each

log = structlog.get_logger()

_HOUR = 3600
_PROBES_AT_ONCE = 32
_EMULATOR_PATIENCE = 1  # seconds. One may answer a call that it lacks with HTTP 500
# AWS describes an export for 90 days, so only an emulator answers one of these about a fresh one.
_UNDESCRIBED = ("ExportNotFoundException", "UnknownOperationException")


@dataclass(frozen=True)
class _Target:
    """A table as it is now."""

    name: str
    arn: str
    id: str | None  # an emulator may give none
    created: float
    stream: str
    stream_began: float


async def checked_export(s3: S3, dynamo: Dynamo, summary: Summary, table: TablePlan) -> Export:
    """Returns the export once all but the contents of its files is checked, or raises `ExportRefused`."""
    target = await _describe_target(dynamo, table)
    _require_same_table(summary, target)
    fields = summary.fields
    _require_whole_items(summary, fields.export_type, fields.output_format, summary.names_a_filter)
    described = await _describe_export(s3, dynamo, summary, target)
    if described.get("ExportStatus") == "FAILED":
        raise _refusal(summary, f"has failed ({described.get('FailureCode')})")
    _require_whole_items(
        summary,
        described.get("ExportType", fields.export_type),
        described.get("ExportFormat", fields.output_format),
        is_filtered=any((described.get("FilterSpecification") or {}).values()),
    )
    time = min(summary.time, described.get("ExportTime", math.inf))
    _require_within_reach(summary, time, target, dynamo.clock.now())
    bucket, prefix = summary.folder
    export = Export(table.name, time, bucket, prefix, await read_file_list(s3, summary), target.stream)
    await _require_readable_files(s3, export)
    return export


def is_too_old(time: float, now: float) -> bool:
    """Whether a stream may have dropped changes that an export of this time lacks."""
    return now - (time - OVERLAP_SECONDS) > LIFETIME


async def _describe_target(dynamo: Dynamo, table: TablePlan) -> _Target:
    description = await require_table(dynamo, table)
    require_usable_stream(table.name, description)
    stream = stream_shards(dynamo, description)
    return _Target(
        table.name,
        description["TableArn"],
        description.get("TableId"),
        description["CreationDateTime"],
        stream.arn,
        stream.began,
    )


def _require_same_table(summary: Summary, target: _Target) -> None:
    if summary.table_arn not in ("", target.arn):
        raise ExportRefused(
            f"the export in {summary.folder} is of another table, {summary.table_arn}, and not of "
            f"{target.arn}; export that one, or check the region and the account"
        )
    if summary.fields.table_id and target.id:
        is_of_a_namesake = summary.fields.table_id != target.id
    else:
        is_of_a_namesake = summary.time < math.floor(target.created)
    if is_of_a_namesake:
        raise _refusal(summary, f"is of another table named {target.name}, which has since been deleted")


def _require_whole_items(summary: Summary, kind: str, form: str, is_filtered: bool) -> None:
    if kind != "FULL_EXPORT" or summary.fields.export_time is None:
        raise _refusal(
            summary, "is incremental, and holds only the items that changed", "with --export-type FULL_EXPORT"
        )
    if form != "DYNAMODB_JSON":
        spelled = "Amazon Ion (ION)" if form == "ION" else form
        raise _refusal(
            summary, f"is in {spelled}, and not in DynamoDB's JSON", "with --export-format DYNAMODB_JSON"
        )
    if is_filtered:
        raise _refusal(
            summary,
            "is filtered or projected, so it may lack items or attributes",
            "with no key condition, filter or projection",
        )


async def _describe_export(s3: S3, dynamo: Dynamo, summary: Summary, target: _Target) -> dict[str, Any]:
    """Only DescribeExport is known to show a filter, so only an emulator may fail to answer."""
    arn = summary.fields.export_arn or f"{target.arn}/export/{summary.folder.name}"
    if s3.is_emulated:
        dynamo = replace(dynamo, patience=_EMULATOR_PATIENCE, waits_for_capacity=False)
    try:
        response = await dynamo.call("DescribeExport", {"ExportArn": arn})
    except (SetupError, Transient) as error:
        code = error.code if isinstance(error, ServiceError) else ""
        if s3.is_emulated or code in _UNDESCRIBED:
            log.warning("DynamoDB does not describe the export, so only its manifests are checked")
            return {}
        if code == "AccessDeniedException":
            raise ExportRefused(
                f"cannot tell whether the export in {summary.folder} is filtered, since DescribeExport is "
                "denied; grant the policy that `tailrace iam --from-export S3_URI` prints"
            ) from None
        raise
    return response.get("ExportDescription") or {}


def _require_within_reach(summary: Summary, time: float, target: _Target, now: float) -> None:
    needed_from = time - OVERLAP_SECONDS
    if needed_from > now:
        raise _refusal(summary, f"is dated {timestamp(time)}, which is in the future")
    if is_too_old(time, now):
        raise _refusal(
            summary,
            f"is too old: it is as of {timestamp(time)}, {(now - time) / _HOUR:.1f} hours ago, and the "
            f"stream is sure to keep the changes since for only {LIFETIME / _HOUR:g} hours",
        )
    if needed_from < target.stream_began and not _has_had_every_write(target, time):
        raise _refusal(
            summary,
            f"is older than the stream reaches: it needs the changes from {timestamp(needed_from)}, and the "
            f"table's stream was enabled or replaced at {timestamp(target.stream_began)}",
            "as of two minutes or more after that",
        )


def _has_had_every_write(target: _Target, time: float) -> bool:
    """Whether the stream was created with its table, and an export of this time can be of that table."""
    in_the_same_second = math.floor(target.stream_began) <= target.created
    exported_between = target.created < time < target.stream_began
    return in_the_same_second and not exported_between and time >= target.created - OVERLAP_SECONDS


async def _require_readable_files(s3: S3, export: Export) -> None:
    """Reads a byte of each, so that one which is missing, denied or archived does not show hours later."""

    async def probe(file: ExportFile) -> None:
        try:
            await s3.read(export.bucket, file.key, size=1)
        except NoSuchObject:
            raise damaged(export.bucket, file.key, "is missing") from None

    await for_each(export.files[:1], probe, 1)  # alone, or a denial would be logged for each
    await for_each(export.files[1:], probe, _PROBES_AT_ONCE)


def _refusal(summary: Summary, fault: str, how: str = "") -> ExportRefused:
    fix = f"export the table again, {how}" if how else "export the table again"
    return ExportRefused(f"the export in {summary.folder} {fault}; {fix}")
