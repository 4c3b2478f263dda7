"""Invariants that must hold at every write, and what only the order of writes can tell."""

from collections import defaultdict

from tests.simulator.joins.definitions import (
    CARD_LOOKUPS,
    CASCADES,
    DERIVED,
    DERIVED_LOOKUPS,
    can_read,
    is_sound,
    key_in,
    kind_at,
)
from tests.simulator.oracle import plain
from tests.simulator.world import STATE_TABLE


class Tables:
    """Every item as plain values, by its key. No two of the application's tables share a key."""

    def __init__(self):
        self.rows = {}
        self.state = {}

    def of_kind(self, kind):
        return [row for key, row in self.rows.items() if kind_at(key) == kind]

    def in_state(self, prefix):
        return [plain(item) for key, item in self.state.items() if key[0].startswith(prefix)]


class WriteMonitor:
    """Sees every write to the store."""

    def __init__(self, world):
        world.store.on_write = self._on_write
        self._world = world
        self._tables = world.tables
        self._cascades = {name: CASCADES[name] for name in world.names if name in CASCADES}
        self.parent_kinds = {cascade.reference.parent for cascade in self._cascades.values()}
        self.violations = []
        self.on_new_generation = lambda: None
        self.row_writes = 0  # outside the state table
        self.writer = "tailrace"  # or "application", or "ttl"
        self.removals_may_count = False  # a first cut may have been taken
        self.backfilled = False  # every projection has been ready, so they must
        # By cascade, the parents that it may have seen removed, and those whose children must go.
        self._removed = defaultdict(set)
        self.gone = defaultdict(set)
        self.may_have_tombstones = defaultdict(set)  # those of the first that have not come back
        self.deleted_malformed = set()  # each a cascade and a parent, whose children stay
        self._versions = defaultdict(list)  # of each row
        self._cursors_deleted = set()

    def _on_write(self, table, old, new):
        key = (old or new)["PK"]["S"], (old or new)["SK"]["S"]
        if table == STATE_TABLE:
            _replace(self._tables.state, key, new)
            if key[0].startswith("CURSOR#"):
                self._on_cursor(key[0], old, new)
            elif key[1].startswith("PROJECTION#") and old and old.get("generation") != new.get("generation"):
                self.on_new_generation()
            return
        kind = kind_at(key)
        if kind is None:
            return
        before = self._tables.rows.get(key)
        after = plain(new)
        self.row_writes += 1
        if self.writer == "tailrace" and self._world.source == "streams":
            if kind == "card" and old and new and old.get("_trRev") == new.get("_trRev"):
                self._check_card(before, after)
            elif not kind.islower():
                self._check_item(kind, before, after)
        _replace(self._tables.rows, key, after)
        self._versions[key].append(after)
        if kind in self.parent_kinds:
            self._on_parent(kind, key, before, after)

    def _on_cursor(self, name, old, new):
        if not new:
            self._cursors_deleted.add(name)
        elif name in self._cursors_deleted:
            self.violations.append(f"{name} came back")
        elif old and _place(new) <= _place(old):
            self.violations.append(f"a fan-out started over: {name} from {_place(old)} to {_place(new)}")
        elif _place(new)[2]:
            self._world.count("fan-out of several transactions")

    def _on_parent(self, kind, key, before, after):
        for name, cascade in self._cascades.items():
            if cascade.reference.parent != kind:
                continue
            if after:
                self.may_have_tombstones[name].discard(key)
            if after and key in self.gone[name]:
                self.gone[name].remove(key)
                self._world.count("parent that came back")
            elif not after and self.writer == "ttl" and cascade.ignores_ttl:
                self._world.count("expiry that a cascade ignores")
            elif not after and is_sound(before) and can_read(before, before):
                if self.removals_may_count:
                    self._removed[name].add(key)
                    self.may_have_tombstones[name].add(key)
                if self.backfilled:
                    self.gone[name].add(key)
            elif not after:
                self.deleted_malformed.add((name, key))

    def _check_item(self, kind, before, after):
        """Checks a write of tailrace's to one of the application's items."""
        if not before:
            self.violations.append(f"tailrace created {after}")
        elif not after:
            self._check_purge(kind, before, cleared="")
        else:
            changed = {name for name in before | after if before.get(name) != after.get(name)}
            for name in changed.difference(DERIVED.get(kind, ())):
                if name in after:
                    self.violations.append(f"tailrace changed {name} of {before}")
                else:
                    self._check_purge(kind, before, cleared=name)
            if lookup := DERIVED_LOOKUPS.get(kind.lower()):
                self._check_copy(lookup, [lookup.reference.parent_of(before)], before, after)

    def _check_purge(self, kind, child, cleared):
        for name, cascade in self._cascades.items():
            if cascade.reference.child == kind and cascade.clears == cleared:
                parent = cascade.parent_of(child)
                if parent in self._removed[name] and parent not in self._tables.rows:
                    self._world.count(f"child taken by {name}")
                    return
        self.violations.append(f"tailrace took {cleared or 'all'} of {child}, whose parent was not removed")

    def _check_card(self, before, after):
        """A card may be of any version of its post, since its lane may be behind."""
        posts = [post for post in self._versions[f"POST#{before['postId']}", "POST"] if post]
        for lookup in CARD_LOOKUPS:
            self._check_copy(lookup, list(map(lookup.reference.parent_of, posts)), before, after)

    def _check_copy(self, lookup, parents, before, after):
        old, new = ({name: row[name] for name in lookup.copies if name in row} for row in (before, after))
        if not new or new == old:
            return
        self._world.count("copy written")
        if not any(new == lookup.lent_by(version) for key in parents for version in self._versions[key]):
            self.violations.append(f"{key_in(before)} was given {new}, which its parent never had")
        if lookup.reference.parent == "User" and not self._world.application.values_recur:
            old_name = old.get("authorName", "")
            new_name = new["authorName"]
            if old_name[:1] == new_name[:1] and new_name < old_name:
                self.violations.append(f"the copy on {key_in(before)} went back from {old} to {new}")


def _replace(rows, key, row):
    if row:
        rows[key] = row
    else:
        del rows[key]


def _place(cursor):
    sequence, step, after = cursor["at"]["S"].split(":")
    return int(sequence), int(step), after
