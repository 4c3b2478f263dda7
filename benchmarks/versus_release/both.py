"""Running one module on today's code, and then on the release's."""

import json
import tempfile
from collections.abc import Iterable, Sequence

from benchmarks.report.markdown import Figures
from tests.upgrade import release

VERSIONS = {"now": "now", "released": "0.1.0"}


def on_both(module: str, cases: Iterable[Sequence[object]]) -> Figures:
    """Returns each version's figures, as a list with those of each case."""
    listed = list(cases)
    return {"now": _run({}, module, listed), "released": on_release(module, listed)}


def on_release(module: str, cases: Iterable[Sequence[object]]) -> list[Figures]:
    """Returns the release's figures for each case."""
    with tempfile.TemporaryDirectory() as unpacked:
        return _run(release.unpack(unpacked), module, list(cases))


def _run(environment: dict[str, str], module: str, cases: list[Sequence[object]]) -> list[Figures]:
    return json.loads(release.python(environment, "-m", f"{__package__}.{module}", json.dumps(cases)))
