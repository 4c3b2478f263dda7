"""The outbox under 50 writers: conflicts, write units and speed."""

from benchmarks.report import markdown
from benchmarks.report.markdown import Figures
from benchmarks.sizes import Sizes
from benchmarks.versus_release.both import VERSIONS, on_both
from benchmarks.workload import Inexact

_WRITERS = 50
_CASES = {  # processes, and rows in a write
    "One process": (1, 1),
    "One process, three rows a write": (1, 3),
    "Five processes": (5, 1),
}
_HEADER = [
    f"{_WRITERS} writers in",
    "Version",
    "Transactions refused",
    "Write units a write",
    "With the worker's",
    "Writes a second",
    "p99",
]


def measure(sizes: Sizes) -> Figures:
    cases = [(_WRITERS, processes, rows, sizes.outbox_rows // rows) for processes, rows in _CASES.values()]
    figures = on_both("outbox_writers", cases)
    for version, name in VERSIONS.items():
        for (*_, rows, writes), run in zip(cases, figures[version], strict=True):
            if run["counted"] != rows * writes:
                raise Inexact(f"tailrace ({name}) counted {run['counted']} of {rows * writes} rows")
    return figures


def table(figures: Figures) -> str:
    rows = []
    for index, case in enumerate(_CASES):
        for version, name in VERSIONS.items():
            run = figures[version][index]
            units = [f"{run['units']:.1f}", f"{run['units_in_all']:.1f}"]
            speed = [markdown.rate(run["done"], run["seconds"]), f"{run['p99'] * 1000:,.0f} ms"]
            rows.append([case, name, f"{run['refused']:.1%}", *units, *speed])
    return markdown.table(_HEADER, rows)
