"""Prometheus metrics, made afresh for each scrape, so that a finished shard's series go away."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.telemetry.report import LaneReport, ProjectionReport, Report

ERROR_KINDS = ("transient", "record", "setup")

_BY_SHARD: dict[str, tuple[str, Callable[[LaneReport], float]]] = {
    "head_position": ("The last record seen, counted from the generation's start", lambda lane: lane.head),
    "checkpoint_position": ("The last record checkpointed, counted likewise", lambda lane: lane.checkpoint),
    "lag_records": (
        "Head less checkpoint; a lower bound on Streams",
        lambda lane: lane.head - lane.checkpoint,
    ),
    "lag_seconds": ("Age of the oldest change that may be unapplied", lambda lane: lane.lag_seconds),
}
_SUMMED: dict[str, tuple[str, Callable[[ProjectionReport], float]]] = {
    "records_total": ("Records that the projection has passed", lambda p: p.records),
    "write_units_total": ("DynamoDB write units consumed, checkpoints included", lambda p: p.write_units),
    "read_units_total": ("DynamoDB read units consumed", lambda p: p.read_units),
    "shards_owned": ("Shards that this worker reads for the projection", lambda p: len(p.lanes)),
}
_GREATEST: dict[str, tuple[str, Callable[[ProjectionReport], float]]] = {
    "paused": ("1 while the projection is paused", lambda p: bool(p.paused)),
    "shards_unowned": ("Shards that no worker reads for the projection", lambda p: len(p.unserved)),
    "dead_letters": ("Dead letters stored", lambda p: p.dead_letters),
    "rebuilding": ("1 while a backfill or rebuild runs", lambda p: p.rebuilding),
    "rebuild_progress_ratio": ("How much of that is done, from 0 to 1", lambda p: p.rebuild_progress),
    "rebuild_duration_seconds": ("How long the last backfill or rebuild took", lambda p: p.rebuild_seconds),
    "verify_drift_rows": ("Rows that differed at the last verify", lambda p: p.drift_rows),
    "verify_timestamp_seconds": ("When the last verify ended, or 0 if never", lambda p: p.verified_at),
    "verifiable": ("1 if verify can compare the projection", lambda p: p.verifiable),
    "search_candidates_total": ("Search hits checked against the table", lambda p: p.search_candidates),
    "search_rejected_total": ("Search hits dropped as stale", lambda p: p.search_rejected),
}


@dataclass(eq=False)
class _Reports(Collector):
    reports: Sequence[Report]

    def collect(self) -> Iterator[Metric]:
        projections: dict[str, list[ProjectionReport]] = {}
        for report in self.reports:
            for projection in report.projections:
                projections.setdefault(projection.name, []).append(projection)

        for name, (text, of_lane) in _BY_SHARD.items():
            family = _family(name, text, "shard")
            for label, copies in projections.items():
                # A lane that one process reads outranks another's guess that it is unserved.
                lanes = {lane.shard: lane for p in copies for lane in p.unserved}
                lanes |= {lane.shard: lane for p in copies for lane in p.lanes}
                for lane in lanes.values() or [LaneReport("")]:
                    family.add_metric([label, lane.shard], of_lane(lane))
            yield family
        for metrics, add_up in ((_SUMMED, True), (_GREATEST, False)):
            for name, (text, value) in metrics.items():
                family = _family(name, text)
                for label, copies in projections.items():
                    values = [float(value(copy)) for copy in copies]
                    family.add_metric([label], sum(values) if add_up else max(values))
                yield family
        errors = _family("errors_total", "Failures, by kind", "kind")
        for label, copies in projections.items():
            for kind in ERROR_KINDS:
                errors.add_metric([label, kind], sum(copy.errors.get(kind, 0) for copy in copies))
        yield errors


def _family(name: str, text: str, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"tailrace_{name}", text, labels=["projection", *labels])


def render_metrics(reports: Sequence[Report]) -> bytes:
    """One container's metrics, from the reports of its processes."""
    registry = CollectorRegistry()
    registry.register(_Reports(reports))
    return generate_latest(registry)
