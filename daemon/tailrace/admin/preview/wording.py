"""The results of a preview, as the text that `tailrace rebuild` prints."""

from tailrace.admin.preview.results import (
    ChildrenPreview,
    Forgotten,
    Pace,
    RebuildEstimate,
    RowsPreview,
    ScanEstimate,
    TableSize,
)
from tailrace.admin.wording import HOUR, MINUTE, counted


def describe_estimate(estimate: RebuildEstimate) -> str:
    lines = [f"{size.table}: {_table_size(size)}" for size in estimate.tables]
    for projection in estimate.projections:
        load = projection.load
        lines.append(
            f"  {projection.name}: {_rounded(load.rows, 'row')}, "
            f"up to {_rounded(load.write_units, 'write unit')}"
        )
        if load.doubt:
            lines.append(f"    {load.doubt}")
        if projection.children:
            lines += [f"    {line}" for line in _describe_children(projection.children)]
        for preview in projection.previews:
            lines += [f"    {line}" for line in describe_rows(preview)]
    read = _rounded(estimate.read_units, "read unit")
    written = _rounded(estimate.write_units, "write unit")
    lines.append(f"in all: {read}, up to {written}, about {_long_duration(estimate.seconds)}")
    lines.append(f"  at {_pace(estimate.pace)}")
    lines += [_too_slow_warning(scan) for scan in estimate.scans if scan.outlasts_stream]
    lines.append("nothing was written")
    return "\n".join(lines)


def describe_rows(preview: RowsPreview) -> list[str]:
    lines = []
    if preview.mutation_members is not None:
        lines.append(f"mutation members: {preview.mutation_members}")
    if preview.changes is not None:
        lines += [rows.sentence(f"would {verb}") for verb, rows in preview.changes.by_verb.items()]
    if preview.leftovers:
        lines.append(f"would clear what an earlier definition left, among {preview.leftovers:,} of its rows")
    if preview.forgotten is not None:
        lines.append(preview.forgotten.sentence("would forget what has left the table in"))
    if preview.under_earlier_key is not None:
        lines += [f"under its earlier key: {line}" for line in preview.under_earlier_key.lines(dry_run=True)]
    if preview.refusal is not None:
        lines.append(f"would be refused: {preview.refusal}")
    return lines


def _describe_children(children: ChildrenPreview) -> list[str]:
    cascade = children.cascade
    parent, child = cascade.parent.name, cascade.child.name
    verb = "clear" if cascade.cleared else "delete"
    lines = [children.taken.sentence(f"of the {child} items whose {parent} it saw removed, would {verb}")]
    if children.orphans.count:
        lines.append(children.orphans.sentence(f"of the others that have no {parent}, would leave"))
    lines.append("a removal that no worker has read yet still takes its children afterwards")
    return lines


def describe_forgetting(forgotten: Forgotten) -> str:
    """Returns the line that announces a reset."""
    return f"{forgotten.view}: {forgotten.rows.sentence('forgetting what has left the table in')}"


def _table_size(size: TableSize) -> str:
    items = counted(size.items, "item")
    sampled = size.sampled_items
    if sampled is None:
        return items
    if size.items > sampled:
        return f"about {items}, judged from {sampled:,}"
    return f"DynamoDB has no recent count, but at least {items}, judged from {sampled:,}"


def _pace(pace: Pace) -> str:
    if pace.read_units:
        reading = f"{pace.read_units:,g} read units"
    else:
        reading = f"{pace.items:,} items"
    return f"{reading} and {pace.write_units:,g} write units a second, not counting time spent in sinks"


def _too_slow_warning(scan: ScanEstimate) -> str:
    return (
        f"warning: {', '.join(scan.projections)} would take {_long_duration(scan.seconds)}, and so "
        "outlast the 24 hours for which the stream keeps the cut; raise the rate limits, "
        "or rebuild fewer projections at a time"
    )


def _rounded(number: float, noun: str) -> str:
    return counted(round(number), noun)


def _long_duration(seconds: float) -> str:
    if seconds < 2 * MINUTE:
        return _rounded(seconds, "second")
    if seconds < HOUR:
        return f"{seconds / MINUTE:.0f} minutes"
    return f"{seconds / HOUR:,.1f} hours"
