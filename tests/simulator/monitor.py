"""Invariants that must hold at every write, and the record of what the application wrote."""

from collections import Counter
from typing import NamedTuple

from tailrace.rows.stamps import read_stamp
from tests.simulator import metering
from tests.simulator.application import ANNEX
from tests.simulator.oracle import EMPTY, PREFIXES, is_entry, plain
from tests.support.virtual_time import current_process

_AGGREGATE_PREFIXES = tuple(prefix for name, prefix in PREFIXES.items() if name in EMPTY)


class Change(NamedTuple):
    """A write to an entry or a document."""

    old: dict | None
    new: dict | None
    after_backfill: bool


def _revision(item):
    return int(item.get("_trRev", {}).get("N", 0))


def _loses_a_fold(old, new):
    """Whether a write has overwritten another lane's. The row's repair would soon hide that."""
    if not old or not new or (old.epoch, old.generation) != (new.epoch, new.generation):
        return False
    kept = {shard: mark for shard, mark in old.watermarks.items() if int(shard) >= new.floor}
    return any(int(new.watermarks.get(shard, 0)) < int(mark) for shard, mark in kept.items())


class WriteMonitor:
    """Sees every write to the store."""

    def __init__(self, store):
        store.on_write = self._on_write
        self.violations = []
        self.changes = []
        self.extras_created = Counter()  # by group
        self.taken_by_ttl = set()  # the keys of derived rows
        self.backfilled = False  # every projection has been ready

    def _on_write(self, table, old, new):
        partition = (old or new).get("PK", {}).get("S", "")
        if table == "sim-tailrace":
            self._on_state_write(partition, old, new)
        elif table == "sim" and partition.startswith(("G#", "DOC#")):
            self._on_entity_write(partition, old, new)
        elif table == ANNEX and not old:
            self.extras_created[new["group"]["S"]] += 1
        elif partition.startswith(tuple(metering.EXPIRING.values())):
            if new and (partition, new["SK"]["S"]) in self.taken_by_ttl:
                self.violations.append(f"the expired row {partition} came back")
        elif partition.startswith(_AGGREGATE_PREFIXES) and current_process():
            self._on_aggregate_write(partition, old, new)

    def _on_state_write(self, partition, old, new):
        if partition.startswith("LANE#") and old and new:
            for name in ("order", "cursor"):
                if new[name]["S"] < old[name]["S"]:
                    self.violations.append(f"the {name} of {partition} went back")

    def _on_entity_write(self, partition, old, new):
        row = plain(old or new)
        if is_entry(row) or row["SK"] == "DOC":
            self.changes.append(Change(plain(old), plain(new), self.backfilled))
            return
        writer = current_process()
        if not writer or writer.name.startswith("application"):
            return
        if not old or not new:
            self.violations.append(f"the daemon created or deleted the owner {partition}")
        elif old.get("_tr") == new.get("_tr") and _revision(new) < _revision(old):
            self.violations.append("a copy went back")

    def _on_aggregate_write(self, partition, old, new):
        if not new:
            self.violations.append(f"the aggregate row {partition} was deleted")
        elif old and _revision(new) < _revision(old):
            self.violations.append("revision fell")
        elif old and _loses_a_fold(read_stamp(old), read_stamp(new)):
            self.violations.append(f"a watermark of {partition} went back")
