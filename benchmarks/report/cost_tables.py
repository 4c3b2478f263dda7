"""Tables of read and write units, beside what `check` predicted."""

from benchmarks.baselines import HANDLERS
from benchmarks.report.markdown import Figures, amount, table
from benchmarks.units import LIVE_RATE

DOLLARS_PER_MILLION = {"polls": 0.20, "read": 0.125, "write": 0.625}
HOURS_PER_MONTH = 730

_CASES = {
    "backlog": "Backlog",
    "live": f"{LIVE_RATE} events/s",
    "live_delayed": f"{LIVE_RATE} events/s, flush delay of 1 s",
    "unshared": "No two events share a row",
    "first_write": "First write to a row",
}


def headline_cases(figures: Figures) -> dict[str, str]:
    """Returns the label of each case that is compared with the baselines."""
    backlog = f"Backlog of {figures['backlog']['events']:,}"
    return {"backlog": backlog, "live": _CASES["live_delayed"], "unshared": _CASES["unshared"]}


def _beside(cost: Figures, kind: str) -> str:
    """Spells a measured figure, with its prediction in brackets."""
    return f"{amount(cost['measured'][kind])} ({amount(cost['predicted'][kind])})"


def units(figures: Figures) -> str:
    rows = []
    for case, label in headline_cases(figures).items():
        cost = figures[case]
        baselines = [amount(cost[handler]) for handler in HANDLERS]
        rows.append([label, _beside(cost, "write"), *baselines, _beside(cost, "read")])
    return table(["Write units per event", "tailrace", *HANDLERS, "tailrace's read units"], rows)


def views(figures: Figures) -> str:
    readers = {view: costs for view, costs in figures.items() if any(map(_has_reads, costs.values()))}
    cases = [case for case in _CASES if any(case in costs for costs in figures.values())]
    return f"{_views_table(figures, cases, 'write')}\n\n{_views_table(readers, cases, 'read')}"


def _has_reads(cost: Figures) -> bool:
    return bool(cost["measured"]["read"] or cost["predicted"]["read"])


def _views_table(figures: Figures, cases: list[str], kind: str) -> str:
    rows = []
    for view, costs in figures.items():
        cells = {case: _beside(cost, kind) for case, cost in costs.items()}
        rows.append([f"`{view}`", *(cells.get(case, "") for case in cases)])
    return table([f"{kind.title()} units per event", *(_CASES[case] for case in cases)], rows)


def idle(figures: Figures) -> str:
    rows = []
    for shards, hour in figures.items():
        dollars = sum(hour["measured"][kind] * price / 1e6 for kind, price in DOLLARS_PER_MILLION.items())
        spent = [
            f"{hour['measured'][kind]:,.0f} ({hour['predicted'][kind]:,.0f})" for kind in hour["measured"]
        ]
        month = f"${dollars * HOURS_PER_MONTH:,.2f}"
        rows.append([f"{int(shards):,}", f"{hour['requests'] / int(shards):,.0f}", *spent, month])
    hourly = ["Polls an hour", "Read units an hour", "Write units an hour"]
    return table(["Shards", "Requests per shard-hour", *hourly, "A month"], rows)
