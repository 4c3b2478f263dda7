"""The loads that are measured, each at its size and with one of its numbers ten times as large."""

from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.memory.scene import Scene

Work = Literal["follow", "backfill", "rebuild", "verify", "repair"]


@dataclass(frozen=True)
class Case:
    """A scene, and what the measured process does with it."""

    work: Work
    scene: Scene

    def with_scene(self, **numbers: int) -> "Case":
        return Case(self.work, replace(self.scene, **numbers))

    def tiny(self) -> "Case":
        """Returns it at a size that shows only that it runs."""
        most = {"views": 2, "items": 4, "kilobytes": 2, "elements": 3, "malformed": 2, "shards": 2}
        return self.with_scene(**{name: min(getattr(self.scene, name), most[name]) for name in most})


def _family(name: str, case: Case, **larger: dict[str, int]) -> dict[str, Case]:
    """Returns a case, and under `NAME:WHAT` each of its larger forms."""
    return {name: case} | {f"{name}:{what}": case.with_scene(**numbers) for what, numbers in larger.items()}


_COPIES = Scene("copy", views=5, items=6400, kilobytes=10, shards=64)  # a full page on every shard
_EACH = Scene("each", items=40, kilobytes=20, elements=1000)
_EACH_LARGER = {
    "items": {"items": 400},
    "elements": {"elements": 10_000},
    "copy": {"kilobytes": 200, "items": 4},
}
_LATEST = replace(_EACH, kind="latest", items=10)
_LARGE_ITEMS = Scene("copy", items=300, kilobytes=390)
_READINGS = Scene("readings", views=2, items=8, elements=1, numbers=120_000)  # 360 KB each
_READINGS_FANNED = {"views": 1, "items": 1, "elements": 1000, "numbers": 2000}
_COUNTS = Scene("count", views=200, items=500, kilobytes=1)

CASES = {
    "idle": Case("follow", Scene("copy")),
    **_family(
        "copies",
        Case("follow", _COPIES),
        backlog={"items": 64_000},
        shards={"shards": 640, "items": 64_000},
        views={"views": 50},
    ),
    **_family("copies-backfill", Case("backfill", _COPIES), views={"views": 50}),
    **_family("each", Case("follow", _EACH), **_EACH_LARGER),
    **_family("each-backfill", Case("backfill", _EACH), **_EACH_LARGER),
    **_family("latest", Case("follow", _LATEST), copy={"kilobytes": 200, "items": 2}),
    **_family("latest-backfill", Case("backfill", _LATEST), copy={"kilobytes": 200, "items": 2}),
    **_family("numbers", Case("follow", _READINGS), fanned=_READINGS_FANNED),
    **_family("numbers-rebuild", Case("rebuild", _READINGS), fanned=_READINGS_FANNED),
    **_family("rebuild", Case("rebuild", _LARGE_ITEMS), items={"items": 3000}),
    **_family("verify", Case("verify", _LARGE_ITEMS), items={"items": 3000}),
    **_family("repair", Case("repair", _LARGE_ITEMS), items={"items": 3000}),
    **_family(
        "letters",
        Case("follow", Scene("count", items=10_000, malformed=10_000)),
        letters={"items": 100_000, "malformed": 100_000},
    ),
    "failing": Case("follow", Scene("failing", items=3000, kilobytes=200)),
    **_family("projections", Case("follow", _COUNTS), views={"views": 2000}, shards={"shards": 10}),
    **_family("projections-backfill", Case("backfill", _COUNTS), views={"views": 2000}),
}
