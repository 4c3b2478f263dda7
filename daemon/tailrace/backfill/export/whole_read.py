"""Reading a stream from an export's time, and failing if any record since may have been lost."""

from collections.abc import Iterable
from copy import copy

from tailrace.backfill.export.manifest import Export, ExportRefused
from tailrace.engine.gaps import require_no_gap
from tailrace.errors import Gap
from tailrace.plan.changes import Shard
from tailrace.sources.log import Page, Position
from tailrace.sources.shard_ages import began, may_be_expiring
from tailrace.state.registry import ShardEntry, ShardRegistry

_HANDOVER_SECONDS = 60  # nothing promises that a shard's last record precedes the time in its child's id


class WholeRead:
    """What a reader of a stream's past must know of each shard. A stream trims in silence, so age decides."""

    def __init__(
        self, export: Export, registry: ShardRegistry, listed: Iterable[Shard], lifetime: float
    ) -> None:
        self.since = export.complete_to
        self._export = export
        self._registry = registry
        self._lifetime = lifetime
        self._listed_child = {shard.parent: shard.id for shard in listed}  # by the parent's id
        self._complete_to: dict[int, float] = {}  # by shard: no unread record that is needed precedes this

    def fork(self) -> "WholeRead":
        other = copy(self)
        other._complete_to = dict(self._complete_to)
        return other

    def has_ended_before(self, entry: ShardEntry) -> bool:
        """Whether the export is sure to hold all that the shard recorded."""
        return 0 < self._closed_by(entry) < self.since

    def check_page(self, entry: ShardEntry, after: Position, page: Page) -> None:
        """Raises unless the page is sure to go on from `after` with no record left out."""
        complete_to = self._require_in_time(entry, after.created, page.trimmed)
        self._complete_to[entry.number] = max(complete_to, page.complete_to)

    def pass_unread(self, entry: ShardEntry) -> None:
        """Raises unless a shard that cannot be read had simply expired, with nothing in it that is needed."""
        has_expired = may_be_expiring(entry.id, self._registry.table.now())
        if not has_expired or self._closed_by(entry) >= self.since:
            raise self._refusal(f"shard {entry.id} is gone, or was listed only after its child")
        self._complete_to[entry.number] = self._require_in_time(entry)

    def _require_in_time(self, entry: ShardEntry, last_created: float = 0, trimmed: bool = False) -> float:
        """Returns the time that no unread record of the shard precedes, unless that is too long ago."""
        known = [self._complete_to.get(number, 0) for number in (entry.number, *entry.predecessors[:1])]
        complete_to = max(self.since, began(entry.id) - _HANDOVER_SECONDS, *known)
        read = Position(created=last_created, complete_to=complete_to)
        try:
            require_no_gap(read, trimmed, self._registry.table.now(), self._lifetime)
        except Gap:
            raise self._refusal(f"shard {entry.id} has been trimmed, or may have been") from None
        return complete_to

    def _closed_by(self, entry: ShardEntry) -> float:
        """Returns a time by which the shard had closed, or 0 if no child's id tells."""
        tree = self._registry.tree
        children = [tree.shards[number] for number in tree.children.get(entry.number, ())]
        ids = [child.id for child in children if not child.possible_parents]
        ids.append(self._listed_child.get(entry.id, ""))
        latest = max(map(began, ids))
        return latest and latest + _HANDOVER_SECONDS

    def _refusal(self, cause: str) -> ExportRefused:
        return ExportRefused(
            f"the stream no longer has every change since the export in {self._export.uri}: {cause}; "
            "export the table again"
        )
