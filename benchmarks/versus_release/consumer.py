"""How fast one lane feeds a consumer of whose calls a few are slow."""

from benchmarks.report import markdown
from benchmarks.report.markdown import Figures
from benchmarks.sizes import Sizes
from benchmarks.versus_release.both import VERSIONS, on_both
from benchmarks.workload import Inexact

_RATES = (None, 700, 50)  # of the writes, a second; None for a backlog
_HEADER = ["One lane", "Version", "Records a second", "From a write to its call, p99"]


def measure(sizes: Sizes) -> Figures:
    cases = [(_records(sizes, rate), rate) for rate in _RATES]
    figures = on_both("consumer_calls", cases)
    for version, name in VERSIONS.items():
        for (records, _), run in zip(cases, figures[version], strict=True):
            if not run["calls"] == run["items"] == records:
                raise Inexact(f"tailrace ({name}) made {run['calls']} calls for {run['items']} of {records}")
    return figures


def table(figures: Figures) -> str:
    rows = []
    for index, rate in enumerate(_RATES):
        for version, name in VERSIONS.items():
            run = figures[version][index]
            case = f"Live, {rate} writes a second" if rate else f"Backlog of {run['calls']:,}"
            wait = f"{run['p99']:,.2f} s" if rate else ""
            rows.append([case, name, markdown.rate(run["calls"], run["seconds"]), wait])
    return markdown.table(_HEADER, rows)


def _records(sizes: Sizes, rate: int | None) -> int:
    return rate * sizes.consumer_seconds if rate else sizes.consumer_backlog
