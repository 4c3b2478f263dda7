"""What `tailrace verify --key` prints beside the verdict: how it read, and each row with its sources."""

from tailrace.admin.verify.by_key.report import LISTED_ROWS, KeyReport, ListedRow, SourceKey
from tailrace.admin.verify.by_key.routes import Route
from tailrace.admin.verify.by_key.staging import only_document
from tailrace.admin.wording import counted
from tailrace.cli.terminal import as_json
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Values

_PRINTED_ROWS = 50
_PRINTED_SOURCES = 20  # of each row
_PRINTED_CHARACTERS = 500  # of a row's values


def title(report: KeyReport) -> str:
    """Returns the projection's name with the key, so that no line reads as a verdict on all of it."""
    return f"{report.verdict.projection}, only {as_json(report.selection.values)}"


def listing_lines(report: KeyReport) -> list[str]:
    if report.verdict.skipped:
        return []
    lines = [f"  read {one['subject']}: {_how(one)}" for one in _reads(report)]
    if report.confirmed:
        lines.append("  a first look, by a Query, left a doubt that this one settles")
    printed = report.rows[:_PRINTED_ROWS]
    for row in printed:
        lines += _row_lines(row)
    if unprinted := len(report.rows) - len(printed) + report.more_rows:
        lines.append(f"  and {counted(unprinted, 'more row')}; --json lists up to {LISTED_ROWS:,}")
    if report.verdict.invalid_sources:
        lines.append("  invalid, and so in no row:")
        lines += _source_lines(report.invalid, report.verdict.invalid_sources)
    return lines


def listing_document(report: KeyReport) -> Values:
    return {
        "key": report.selection.values,
        "reads": [] if report.verdict.skipped else _reads(report),
        "listed": [
            {
                "key": row.key,
                "difference": row.difference,
                "expired": row.expired,
                "found": row.found,
                "sources": [source._asdict() for source in row.sources],
                "more_sources": row.more_sources,
            }
            for row in report.rows
        ],
        "more_rows": report.more_rows,
        "invalid": [source._asdict() for source in report.invalid],
        "repaired": report.repaired,
        "repair_error": report.repair_error,
    }


def _reads(report: KeyReport) -> list[Values]:
    reads = [_read(route) for route in report.routes]
    if isinstance(report.selection.projection, ProjectorPlan):
        by, why = "id", ""
        if not only_document(report.selection):
            by, why = "listing", "a sink finds documents only by their whole id"
        reads.append({"subject": "its documents", "table": None, "by": by, "why": why, "presumed": []})
    return reads


def _read(route: Route) -> Values:
    why = route.why
    if route.keys:
        names = [attribute.name for attribute in route.table.key]
        why = f"{names[0]} is {as_json(route.keys.partition)}"
        if route.keys.sort is not None:
            relation = "begins with" if route.keys.is_prefix else "is"
            why += f" and {names[1]} {relation} {as_json(route.keys.sort)}"
    by = "Query" if route.keys else "Scan"
    return {
        "subject": route.subject,
        "table": route.table.name,
        "by": by,
        "why": why,
        "presumed": route.presumed,
    }


def _how(read: Values) -> str:
    if read["by"] == "Query":
        text = f"by a Query of {read['table']}, where {read['why']}"
        if read["presumed"]:
            text += f", taking each item's {' and '.join(read['presumed'])} to be as in its key"
        return text
    if read["by"] == "Scan":
        return f"by a Scan of {read['table']}, since {read['why']}"
    return "by id" if read["by"] == "id" else f"by listing all, since {read['why']}"


def _row_lines(row: ListedRow) -> list[str]:
    total = len(row.sources) + row.more_sources
    mark = row.difference or ("expired, so not compared" if row.expired else "")
    marked = f" ({mark})" if mark else ""
    found = "absent" if row.found is None else as_json(row.found)
    if len(found) > _PRINTED_CHARACTERS:
        found = f"{found[:_PRINTED_CHARACTERS]}… (--json has it all)"
    heading = f"  row {as_json(row.key)}{marked}, from {counted(total, 'source item')}"
    return [heading, f"    {found}", *_source_lines(row.sources, total)]


def _source_lines(sources: list[SourceKey], total: int) -> list[str]:
    lines = [f"    - {source.table} {as_json(source.key)}" for source in sources[:_PRINTED_SOURCES]]
    if total > len(lines):
        lines.append(f"    and {total - len(lines):,} more")
    return lines
