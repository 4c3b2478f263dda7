"""Tables of CPU time, memory and latency."""

from benchmarks.baselines import HANDLERS
from benchmarks.peer.runs import NOT_INSTALLED
from benchmarks.report.markdown import Figures, amount, rate, table

PROCESSES = {"tailrace": "tailrace", "released": "0.1.0", "peer": "Bytewax"}
"""Those that work off a backlog as a process of their own, by their place in its figures."""

_MEMORY_AND_UNITS = ["Peak memory", "Write units per event"]


def per_cpu_second(run: Figures) -> float:
    return float(run["events"] / run["cpu_seconds"])


def backlog(figures: Figures) -> str:
    plain = per_cpu_second(figures["plain"])
    released = {run["events"]: per_cpu_second(run) for run in figures["released"]}

    def speed(run: Figures) -> list[str]:
        times_plain = per_cpu_second(run) / plain
        return [f"{run['events']:,}", rate(run["events"], run["cpu_seconds"]), f"{times_plain:.1f}"]

    rows = []
    for who, label in PROCESSES.items():
        for run in figures[who]:
            name = f"{label}, batches of {run['batch']:,}" if "batch" in run else label
            times_released = per_cpu_second(run) / released[run["events"]]
            rows.append([name, *speed(run), f"{times_released:.2f}", *_memory_and_units(run)])
    rows += [[handler, *speed(figures[handler]), "", "", ""] for handler in HANDLERS]
    header = ["", "Backlog", "Events per CPU-second", "Times plain", "Times 0.1.0", *_MEMORY_AND_UNITS]
    return f"{table(header, rows)}\n\n{_peer_sweep(figures['peer_sweep'])}"


def _peer_sweep(runs: list[Figures]) -> str:
    if not runs:
        return NOT_INSTALLED
    rows = [
        [f"{run['batch']:,}", rate(run["events"], run["cpu_seconds"]), *_memory_and_units(run)]
        for run in runs
    ]
    batch = f"Bytewax's batch, on {runs[0]['events']:,} events"
    return table([batch, "Events per CPU-second", *_MEMORY_AND_UNITS], rows)


def _memory_and_units(run: Figures) -> list[str]:
    return [_memory(run), amount(run["write_units"] / run["events"])]


def _memory(run: Figures) -> str:
    return f"{run['peak_megabytes']:.0f} MB" if "peak_megabytes" in run else ""


def decoding(figures: Figures) -> str:
    records = figures["records"]
    seconds = figures["cpu_seconds"]
    labels = {
        "stock": "Stock aiobotocore and boto3's deserializer",
        "stock_tuned": "The same, with tailrace's garbage-collector settings",
        "tailrace": "tailrace, every declared field of both images",
        "unread": "tailrace, records that no projection reads",
        "fetch": "tailrace, signing and HTTP alone",
    }
    rows = []
    for name, label in labels.items():
        spent = seconds[name]
        rows.append(
            [label, rate(records, spent), f"{spent / records * 1e6:.1f}", f"{seconds['stock'] / spent:.1f}"]
        )
    return table(["", "Records per CPU-second", "µs a record", "Times stock"], rows)


def latency(figures: Figures) -> str:
    labels = {
        "real": "Real process, loopback",
        "released": "The same with 0.1.0",
        "virtual": "Virtual time, 5 ms a call",
    }
    rows = []
    for clock, label in labels.items():
        run = figures[clock]
        times = [f"{run[name] * 1000:,.0f} ms" for name in ("p50", "p99", "worst", "worst_after_rollover")]
        rows.append([label, f"{run['writes']:,}", f"{run['rollovers']:,}", *times, _memory(run)])
    return table(
        ["", "Writes", "Rollovers", "p50", "p99", "Worst", "Worst after a rollover", "Peak memory"], rows
    )


def processes(figures: Figures) -> str:
    rows = (
        [
            str(run["processes"]),
            f"{run['events']:,}",
            rate(run["events"], run["wall_seconds"]),
            amount(run["write_units"] / run["events"]),
            f"{run['server_cpu_seconds'] / run['wall_seconds']:.0%} of a core",
        ]
        for run in figures["runs"]
    )
    return table(
        ["Processes", "Backlog", "Events a second", "Write units per event", "The server took"], rows
    )


def backfill(figures: Figures) -> str:
    runs = figures["runs"]
    rows = (
        [
            f"{run['items']:,}",
            f"{run['rows']:,}",
            f"{run['wall_seconds']:,.0f} s",
            f"{run['cpu_seconds']:,.0f} s",
            rate(run["items"], run["wall_seconds"]),
            f"{run['peak_megabytes']:.0f} MB",
        ]
        for run in runs
    )
    growth = runs[-1]["items"] / runs[0]["items"]
    slowing = runs[-1]["wall_seconds"] / runs[0]["wall_seconds"]
    header = ["Source items", "Derived rows", "Time", "CPU time", "Items a second", "Peak memory"]
    return f"{table(header, rows)}\n\n{growth:g} times the items take {slowing:.1f} times as long."
