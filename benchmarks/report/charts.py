"""Bar charts in SVG, on one linear scale that starts at zero."""

from collections.abc import Callable, Mapping
from html import escape

from benchmarks.baselines import HANDLERS
from benchmarks.report.cost_tables import headline_cases
from benchmarks.report.markdown import Figures, amount, rate
from benchmarks.report.speed_tables import PROCESSES, per_cpu_second

_WIDTH = 720
_MARGIN = 20
_BARS_AT = 100
_LONGEST_BAR = 530
_ROW_HEIGHT = 22
_OURS = "#0b62c4"
_EXACT = "#5d6773"
_INEXACT = "#c3cad2"
_TYPE = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
_COLOURS = {
    "tailrace": _OURS,
    "0.1.0": _OURS,
    "Bytewax": _EXACT,
    "marker": _EXACT,
    "plain": _INEXACT,
    "batched": _INEXACT,
}
_LEGEND = {_OURS: "tailrace: exact", _EXACT: "other: exact", _INEXACT: "other: counts twice on a replay"}


def units(figures: Figures) -> str:
    groups = {
        label: {"tailrace": figures[case]["measured"]["write"]} | {h: figures[case][h] for h in HANDLERS}
        for case, label in headline_cases(figures).items()
    }
    return _bars("Write units per event for author_stats (less is better)", groups, amount)


def backlog(figures: Figures) -> str:
    runs = {label: figures[who][0] for who, label in PROCESSES.items() if figures[who]}
    runs |= {handler: figures[handler] for handler in HANDLERS}
    group = {name: per_cpu_second(run) for name, run in runs.items()}
    title = "Events per CPU-second for author_stats (more is better)"
    return _bars(title, {"On a backlog": group}, lambda value: rate(value, 1))


def _bars(title: str, groups: Mapping[str, Mapping[str, float]], spell: Callable[[float], str]) -> str:
    """Returns a chart with a heading for each group, and a bar for each of its values."""
    scale = _LONGEST_BAR / max(max(group.values()) for group in groups.values())
    shapes = [_text(_MARGIN, 30, title, 'font-size="17" font-weight="bold"')]
    y = 56
    for place, (colour, meaning) in enumerate(_LEGEND.items()):
        x = _MARGIN + 150 * place
        shapes += [_box(x, y, 14, colour), _text(x + 20, y, meaning)]
    for heading, group in groups.items():
        y += _ROW_HEIGHT + 12
        shapes.append(_text(_MARGIN, y, heading, 'font-weight="bold"'))
        for name, value in group.items():
            y += _ROW_HEIGHT
            length = value * scale
            shapes += [
                _text(_BARS_AT - 8, y, name, 'text-anchor="end"'),
                _box(_BARS_AT, y, length, _COLOURS[name]),
                _text(_BARS_AT + length + 6, y, spell(value)),
            ]
    size = f'width="{_WIDTH}" height="{y + _MARGIN}"'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {_TYPE}>'
    paper = f'<title>{escape(title)}</title><rect {size} rx="6" fill="#fff"/>'
    return "\n".join([frame, paper, *shapes, "</svg>\n"])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'


def _box(x: float, baseline: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{baseline - 12}" width="{length:.1f}" height="14" fill="{colour}"/>'
