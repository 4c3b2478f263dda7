"""Telling which side of a deploy has the older models: some workers, or whoever reads the status."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.admin.wording import counted
from tailrace.plan.projections import Projection
from tailrace.state.fleet import Fleet
from tailrace.state.leases import Heartbeat

# A worker tells of its models only by the reason for its pause, which every release words alike.
_OLDER_MODELS = re.compile(r"these models have \S+ at schema version (\d+), but it was built at version")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Deploy:
    """The live workers, by what their models say of one projection."""

    current: list[Heartbeat]
    older: dict[str, int]  # their schema version, by worker
    lacking: list[str]  # they hold shards that it needs, and do not have it
    held_by_older: int  # shards
    built_version: int

    def pause_reason(self) -> str:
        """Returns why the older workers stop it, on some shards or all, or nothing if they do not."""
        if self.held_by_older:
            return self._blame(f"it stands still on the {counted(self.held_by_older, 'shard')} held there")
        if self.older and not self.current:
            return self._blame("no worker runs it")
        return ""

    def notes(self, projection: Projection) -> list[str]:
        notes = []
        if self.older and not self.pause_reason():
            notes.append(self._blame("only the other workers run it"))
        if self.lacking:
            notes.append(
                f"it waits on shards held by {named(self.lacking)}, whose models or sink settings lack it; "
                "finish the deploy, or run it with --only"
            )
        if self.current and 0 < self.built_version < projection.schema_version:
            notes.append(
                f"it is still at schema version {self.built_version} on "
                f"{named(beat.worker for beat in self.current)}; the first worker with version "
                f"{projection.schema_version} rebuilds it"
            )
        return notes

    def _blame(self, consequence: str) -> str:
        versions = " or ".join(map(str, sorted(set(self.older.values()))))
        return (
            f"it is built at schema version {self.built_version}, but the older models on "
            f"{named(self.older)} have version {versions}, so {consequence}; finish the deploy there"
        )


def deploy_of(name: str, fleet: Fleet) -> Deploy:
    state = fleet.state(name)
    workers = [beat for beat in fleet.live if beat.selection is not None]
    selections = {beat.selection for beat in workers if name in beat.projection_health}
    current = []
    older = {}
    lacking = []
    held_by_older = 0
    for beat in workers:
        shards = beat.count_shards(state.log)
        health = beat.projection_health.get(name)
        if health is None:
            if shards and beat.selection in selections:
                lacking.append(beat.worker)
        elif match := _OLDER_MODELS.match(health.paused):
            older[beat.worker] = int(match[1])
            held_by_older += shards
        else:
            current.append(beat)
    built_version = 0 if state.phase == "new" else state.schema_version
    return Deploy(current, older, lacking, held_by_older, built_version)


def named(workers: Iterable[str]) -> str:
    """Returns "worker a" or "workers a, b"."""
    names = sorted(workers)
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) == 1:
        return f"worker {listed}"
    if len(names) > _MOST_NAMED:
        return f"workers {listed} and {len(names) - _MOST_NAMED} more"
    return f"workers {listed}"
