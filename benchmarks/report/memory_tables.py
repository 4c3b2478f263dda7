"""The table of peak memory."""

from benchmarks.memory.scene import Scene
from benchmarks.report.markdown import Figures, table
from tailrace.admin.wording import counted

MEMORY_HEADER = ["Case", "Load", "Peak memory", "CPU time"]


def memory(figures: Figures) -> str:
    return table(MEMORY_HEADER, [memory_row(name, run) for name, run in figures.items()])


def memory_row(name: str, run: Figures) -> list[str]:
    load = _load(run["case"].scene)
    return [f"`{name}`", load, f"{run['peak_megabytes']:,.0f} MB", f"{run['cpu_seconds']:,.0f} s"]


def _load(scene: Scene) -> str:
    parts = [counted(scene.items, "item")]
    if scene.kilobytes:
        parts[0] += f" of {scene.kilobytes} KB"
    for name in ("elements", "numbers", "malformed", "views", "shards"):
        number = getattr(scene, name)
        if number > 1:
            parts.append(f"{number:,} {name}")
    return ", ".join(parts)
