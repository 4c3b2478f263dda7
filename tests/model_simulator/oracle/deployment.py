"""The oracle's record of what has been deployed and built."""

import copy
from dataclasses import dataclass, field

from tests.model_simulator import keys
from tests.model_simulator.keys import fits_view
from tests.model_simulator.models import Models
from tests.model_simulator.oracle.application import Application
from tests.model_simulator.oracle.definitions import definition_of
from tests.model_simulator.oracle.functions import expected_documents
from tests.model_simulator.oracle.retention import PRESENCE, ROWS, Retention, retaining_parts
from tests.model_simulator.oracle.rows import RowBuilder
from tests.model_simulator.oracle.stops import loss_if_forgotten
from tests.model_simulator.oracle.views import ViewOracle
from tests.model_simulator.specs import (
    SUMS,
    Function,
    Storage,
    View,
    cases_in,
    has_mutations,
    is_consumer,
    original,
)
from tests.model_simulator.values import derived_attributes, same, visible, without


@dataclass(frozen=True)
class Invocation:
    """A command with its options: `run --until-caught-up`, or else `rebuild`."""

    rebuild: bool = False
    names: tuple[str, ...] = ()
    adopt: bool = False
    reset: bool = False
    repair: bool = False  # the rebuild is that of `verify --repair`


@dataclass
class Build:
    """One projection, as tailrace last built or ran it."""

    models: Models
    version: int
    retentions: dict = field(default_factory=dict)  # by part
    stops: dict = field(default_factory=dict)  # causes that events have given, and whether each must stop it
    tampered: bool = False  # since its log was last drained
    damaged: bool = False  # in a way that only `verify` can tell
    bypassed: bool = False  # since it was built, something that the client did not see has changed its rows
    interrupted: bool = False  # a build of it may have been killed, which the next worker finishes
    had_gap: bool = False
    dropped: bool = False


class Deployment:
    """The deployed models, each projection's last build, and the items that stand among their rows.

    It looks into the `store` only for what the manual leaves open and a reader depends on: the spelling of a
    key field, the last state of an expired row, and whether a derived field is 0 or not yet written. So a
    reader is expected to agree with the derived fields as they stand, which are checked in their turn.
    """

    def __init__(self, scenario, store):
        self.store = store
        self.scenario = scenario
        self.application = Application()
        self.models = scenario.models
        self.versions = {}  # the schema versions above 1, by name
        self.builds = {}  # by name
        self.tables = []  # each that any models have had
        self.extras = {}  # the application's own attributes on aggregate rows, by table name and key
        self.adopted_as_history = {}  # its items that a history has adopted, by table and key
        self.leftovers = {}  # the rows of views that were dropped and not purged, by table name and key

    def with_models(self, models):
        """Returns a shallow copy, for asking what a deploy of these models would change."""
        deployment = copy.copy(self)
        deployment.models = models
        return deployment

    # The deployed models.

    def version(self, name):
        return self.versions.get(name, 1)

    def log_of(self, projection):
        return projection.log or self.scenario.log

    def views_read(self, name):
        return self.models.views_read(self.models.by_name[name])

    def sees_tampering(self, projection):
        """Whether tailrace can see, in its log, what something else does to the rows."""
        if isinstance(projection, Function):
            return False
        is_in_log = self.models.table_of(projection) in self.models.tables_read(projection)
        return is_in_log and self.log_of(projection) == "streams" and not has_mutations(projection)

    def neighbours(self, view):
        """Returns the keys of the application's items that fit this view's key."""
        if not isinstance(view, View) or view.embedded:
            return set()
        return {key for table, key in self.application.neighbours if fits_view(self.models, view, table, key)}

    # How the deployed models differ from those that were built.

    def changed(self, name):
        build = self.builds.get(name)
        if build is None or build.models is self.models:
            return False
        before, now = self._definitions(name)
        return before != now

    def changed_log(self, name):
        build = self.builds.get(name)
        if build is None:
            return False
        return self.log_of(build.models.by_name[name]) != self.log_of(self.models.by_name[name])

    def changed_tables(self, name):
        """Whether it reads other tables than it was built from, and so cannot go on from its checkpoints."""
        before, now = (set(m.tables_read(m.by_name[name])) for m in (self.builds[name].models, self.models))
        return before != now

    def needs_build(self, name):
        build = self.builds.get(name)
        return build is None or build.dropped or self.version(name) > build.version

    def restarts_retention(self, name):
        """Whether the deployed models begin or end what some member retains, or what a consumer has had."""
        projection = self.models.by_name[name]
        build = self.builds.get(name)
        is_new = build is None or build.dropped
        if isinstance(projection, Function):
            return is_consumer(projection) and (is_new or self.changed(name))
        parts = retaining_parts(self.models, projection).keys()
        if is_new:
            return bool(parts)
        if self.changed_log(name) or self.redefined_parts(name) or self.reshapes_retained_rows(name):
            return True
        return bool(parts - build.retentions.keys() or (parts and self.changed_tables(name)))

    def redefined_parts(self, name):
        """Returns the retaining parts that the deployed models cannot go on with."""
        build = self.builds[name]
        if not build.retentions or not self.changed(name):
            return []
        before, now = self._definitions(name)
        if before["key"] != now["key"]:
            return list(build.retentions)
        if ROWS in build.retentions and ROWS in now:
            copied = [member.attribute for member in build.models.by_name[name].maintained]
            if any(part in now and before[part] != now[part] for part in (ROWS, *copied)):
                return [ROWS]
            return []
        return [part for part in build.retentions if before[part] != now.get(part)]

    def reshapes_retained_rows(self, name):
        """Whether retained rows have other attributes than new ones would. That may be refused, or not."""
        retentions = self.builds[name].retentions
        if not retentions or not self.changed(name):
            return False
        before, now = self._definitions(name)
        return ROWS in retentions or before["storage"] != now["storage"]

    def _definitions(self, name):
        """Returns a projection's definition as it was built, and as it is deployed."""
        return [definition_of(m, m.by_name[name]) for m in (self.builds[name].models, self.models)]

    # What the projections should hold. `letters` has the places of each projection's dead letters, by name.

    def recompute(self, name, letters=None, retentions=None):
        """Returns the oracle of a view as it was built, once it has run."""
        build = self.builds[name]
        view = build.models.by_name[name]
        letters = letters or {}
        if retentions is None:
            retentions = build.retentions
        items = self._source_items(build.models, view, letters)
        history = self.application.history
        found = self._found_rows(build.models, view)
        oracle = ViewOracle(build.models, view, items, history, retentions, letters.get(name, ()), found)
        oracle.run()
        if view.expiry:
            oracle.set_aside_lapsed_rows(self.store.now())
        return oracle

    def standing_rows(self, name):
        """Returns the copy rows that the table gives now, under the deployed models."""
        view = self.models.by_name[name]
        items = self._source_items(self.models, view, {})
        return ViewOracle(self.models, view, items, found=self._found_rows(self.models, view)).standing_rows()

    def bare_rows(self, name):
        """Returns the keys of the client's copy rows that hold no copied value, and so have none to lose."""
        view = self.builds[name].models.by_name[name]
        if not isinstance(view, View) or not view.mutation:
            return set()
        copied = {member.attribute for member in view.maintained}
        rows = self.recompute(name).expected.rows
        return {key for key, row in rows.items() if copied and copied.isdisjoint(row)}

    def documents(self, name, letters):
        projector = self.models.by_name[name]
        items = self._source_items(self.models, projector, letters)
        return expected_documents(self.models, projector, items, letters.get(name, ()))

    def _source_items(self, models, projection, letters):
        """Returns the application's items, and the rows that have sources in the views that it reads."""
        items = dict(self.application.items)
        for table in dict.fromkeys(models.entity(name).table for name, _ in models.derived_read(projection)):
            for key, item in self.store.items(table).items():
                if (table.name, key) in items:
                    items[table.name, key] = items[table.name, key] | derived_attributes(item)
        for source in filter(models.is_view, projection.sources):
            oracle = self.recompute(original(source).lower(), letters)
            rows = oracle.expected.rows | oracle.expected.lapsed
            items |= {(oracle.table.name, key): row for key, row in rows.items()}
        return items

    def _found_rows(self, models, view):
        if view.embedded or not (view.expiry or cases_in(view.key)):
            return {}
        table = models.table_of(view)
        items = self.store.items(table).items()
        return {key: visible(item) for key, item in items if fits_view(models, view, table.name, key)}

    # Recording what tailrace has done.

    def record_run(self, name, invocation, began_at):
        """Records that a command did not stop a projection. `began_at` was the length of the history then."""
        projection = self.models.by_name[name]
        previous = self.builds.get(name)
        if not invocation.rebuild and not self.needs_build(name):
            previous.models = self.models
            return
        build = Build(self.models, self.version(name))
        if isinstance(projection, View):
            kept = {}
            if previous and not invocation.reset:
                kept = self._kept_retentions(name)
            build.retentions = self._retentions(projection, kept, began_at)
            if (
                previous
                and not invocation.reset
                and ROWS in previous.retentions.keys() & build.retentions.keys() - kept.keys()
            ):
                build.retentions[ROWS].unsure |= self.bare_rows(name)
            if invocation.adopt:
                self._adopt(projection, build.retentions)
            if previous:
                build.had_gap = bool(kept) and previous.had_gap
                build.tampered = previous.tampered
                before = previous.models.by_name[name]
                moved = previous.models.table_of(before) != self.models.table_of(projection)
                if moved or before.key != projection.key:
                    self.record_purge(previous.models, before)
        self.builds[name] = build

    def record_purge(self, models, view):
        """Records that a view's rows are removed. What the application had on them is all that stays."""
        for table, key in list(self.extras):
            if fits_view(models, view, table, key):
                item = self.extras.pop((table, key)) | keys.key_attributes(models.table_of(view), key)
                self.application.neighbours[table, key] = item

    def _retentions(self, view, kept, began_at):
        """Returns the retentions of a new build: those that it keeps, and new ones for its other parts."""
        retentions = {
            part: kept.get(part) or Retention(began_at) for part in retaining_parts(self.models, view)
        }
        for member in view.maintained:
            depends_on_order = member.mutation and member.verb not in SUMS
            if depends_on_order and member.attribute not in kept and began_at > 0:
                # The table does not say in what order its items were written.
                retentions[member.attribute].unknown = True
        return retentions

    def _kept_retentions(self, name):
        build = self.builds[name]
        redefined = self.redefined_parts(name)
        kept = {part: retention for part, retention in build.retentions.items() if part not in redefined}
        if ROWS in kept and self.reshapes_retained_rows(name):
            kept[ROWS].frozen = self._reshaped_rows(name)
            kept[ROWS].frozen_at = len(self.application.history)
        if kept and self.changed_tables(name):
            # If it was not refused, and has lost anything, `status` must note a gap.
            by_daemon = not has_mutations(self.models.by_name[name])
            is_gap = by_daemon and loss_if_forgotten(self, name, list(kept)).certain
            build.had_gap |= is_gap
            for retention in kept.values():
                retention.unknown = True
                retention.void |= is_gap
        if self.changed(name):
            for retention in kept.values():
                retention.earlier.append((build.models, build.models.by_name[name]))
                # The new definition may keep a row that the old one had given up.
                retention.unknown |= bool(build.models.by_name[name].expiry)
        return kept

    def _reshaped_rows(self, name):
        """Returns the copy rows after a change of attributes, which only a row with a live source takes."""
        view = self.models.by_name[name]
        before = self.recompute(name)
        self.builds[name].retentions[ROWS].unsure.update(before.expected.unsure)
        standing = self.standing_rows(name)
        rows = dict(before.expected.rows)
        if view.follow.events == ("removed",):
            return rows
        added_or_dropped = before.builder.attributes() ^ RowBuilder(self.models, view).attributes()
        for key in rows.keys() & standing.keys():
            if same(without(rows[key], added_or_dropped), without(standing[key], added_or_dropped)):
                rows[key] = standing[key]
        return rows

    def _adopt(self, view, retentions):
        table = self.models.table_of(view)
        neighbours = self.neighbours(view)
        if neighbours:
            # Adopted rows are taken for history, with whatever versions the stream still has.
            for part in retentions.keys() & {ROWS, PRESENCE.name}:
                retentions[part].unknown = True
        for key in neighbours:
            item = self.application.neighbours.pop((table.name, key))
            if self.models.storage(view) is Storage.AGGREGATE and "owner" in item:
                self.extras[table.name, key] = {"owner": item["owner"]}
            elif ROWS in retentions:
                self.adopted_as_history[table, key] = item
