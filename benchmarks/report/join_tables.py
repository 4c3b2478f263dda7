"""Tables of joins, lookups and cascades, beside the hand-written handlers."""

from benchmarks.joins.fan_out import PARTITION_WRITE_UNITS
from benchmarks.joins.keepers import HandWritten, Tailrace
from benchmarks.report.markdown import Figures, rate, table


def _label(case: Figures) -> str:
    return f"{case['kind'].title()}: {case['event']}"


def _records_a_second(run: Figures) -> str:
    return rate(run["records"], run["seconds"]) if run["seconds"] else "no work"


def _units(run: Figures) -> str:
    return f"{run['write_units'] / run['records']:.1f}"


def events(figures: Figures) -> str:
    rates = []
    units = []
    for case in figures["cases"]:
        ours = case[Tailrace.name]
        theirs = case[HandWritten.name]
        if case["matches"] == 1:
            per_cpu_second = rate(ours["records"], ours["cpu_seconds"])
            rates.append([_label(case), _records_a_second(ours), _records_a_second(theirs), per_cpu_second])
        measured = f"{_units(ours)} ({case['predicted']:.1f})"
        units.append([_label(case), str(case["matches"]), measured, str(case["counted"]), _units(theirs)])
    return "\n\n".join(
        [
            table(
                ["Records a second, with one match", "tailrace", "by hand", "tailrace per CPU-second"], rates
            ),
            table(["Write units per event", "Matches", "tailrace", "On paper", "by hand"], units),
        ]
    )


def fan_out(figures: Figures) -> str:
    def pace(run: Figures, case: str) -> list[str]:
        return [rate(run["rows"], run[case]["seconds"]), f"{run[case]['write_units'] / run['rows']:.2f}"]

    rows = [
        [
            name,
            f"{run['rows']:,}",
            *pace(run, "unlimited"),
            *pace(run, "limited"),
            f"{run['process']['peak_megabytes']:.0f} MB",
            rate(run["rows"], run["process"]["cpu_seconds"]),
        ]
        for name, run in figures.items()
    ]
    limited = f"At {PARTITION_WRITE_UNITS:,} units a partition"
    paces = ["Rows a second", "Write units a row", limited, "Write units a row then"]
    return table(["", "Followers", *paces, "Peak memory", "Rows per CPU-second"], rows)


def races(figures: Figures) -> str:
    rows = [
        [
            name,
            *(f"{run[count]:,}" for count in ("writes", "kills", "rows", "wrong")),
            *(f"{run[units] / run['writes']:.1f}" for units in ("write_units", "read_units")),
        ]
        for name, run in figures.items()
    ]
    costs = ["Write units per event", "Read units per event"]
    return table(["", "Events", "Kills", "Rows at the end", "Wrong rows", *costs], rows)
