"""Running one module on today's code, and then on the release's."""

import json
import tempfile
from collections.abc import Iterable, Sequence

from benchmarks.report.markdown import Figures
from tests.upgrade import release

VERSIONS = {"now": "now", "released": "0.1.0"}


def on_both(module: str, cases: Iterable[Sequence[object]]) -> Figures:
    """Returns each version's figures, as a list with those of each case."""
    command = ["-m", f"{__package__}.{module}", json.dumps(list(cases))]
    with tempfile.TemporaryDirectory() as unpacked:
        environments = {"now": {}, "released": release.unpack(unpacked)}
        return {version: json.loads(release.python(environments[version], *command)) for version in VERSIONS}
