"""What has been deployed and built, and from that, when the manual calls for tailrace to stop."""

from dataclasses import dataclass, field
from enum import Enum

from tests.model_simulator import keys, oracle
from tests.model_simulator.meaning import meaning
from tests.model_simulator.oracle import PRESENCE, ROWS, Memory, Recount, remembering
from tests.model_simulator.specs import SUMS, Function, Models, View
from tests.model_simulator.values import same, without


class Cause(Enum):
    """A reason to stop, with words that its message must hold. The first that fits is taken."""

    RETAINED = ("--reset",)
    FOREIGN = ("--adopt",)
    UNVERSIONED = ("schema_version", "schema version")
    GAP = ("gap",)
    REPLACED = ("rebuild",)


@dataclass(frozen=True)
class Order:
    """`run --until-caught-up`, or else `rebuild`."""

    rebuild: bool = False
    names: tuple[str, ...] = ()
    adopt: bool = False
    reset: bool = False
    repair: bool = False  # the rebuild is that of `verify --repair`


@dataclass
class Built:
    """One projection, as tailrace last built or ran it."""

    models: Models
    version: int
    memories: dict = field(default_factory=dict)
    stops: dict = field(default_factory=dict)  # causes that events have given, and whether each must stop it
    tampered: bool = False  # since its log was last drained
    damaged: bool = False  # in a way that only `verify` can tell
    bypassed: bool = False  # since it was built, something that the client did not see has changed its rows
    interrupted: bool = False  # a build of it may have been killed, which the next worker finishes
    had_gap: bool = False
    dropped: bool = False


class Ledger:
    def __init__(self, scenario, application):
        self.scenario = scenario
        self.application = application
        self.models = scenario.models
        self.versions = {}
        self.built = {}
        self.extras = {}  # the application's own attributes on shared rows, by table name and key
        self.adopted_as_history = {}  # its items that a history has adopted, by table and key

    def version(self, name):
        return self.versions.get(name, 1)

    def log_of(self, projection):
        return projection.log or self.scenario.log

    def is_seen(self, projection):
        """Whether tailrace can see, in its log, what something else does to the rows."""
        if isinstance(projection, Function):
            return False
        return not projection.table and self.log_of(projection) == "streams" and not has_mutations(projection)

    def neighbours(self, view):
        """The keys of the application's items that fit this view's."""
        if not isinstance(view, View) or view.hosted:
            return set()
        return {key for table, key in self.application.neighbours if fits(self.models, view, table, key)}

    def changed(self, name):
        built = self.built.get(name)
        if built is None or built.models is self.models:
            return False
        before = meaning(built.models, built.models.by_name[name])
        return before != meaning(self.models, self.models.by_name[name])

    def moved(self, name):
        """Whether the deployed models give it another log."""
        built = self.built.get(name)
        return bool(built) and self.log_of(built.models.by_name[name]) != self.log_of(
            self.models.by_name[name]
        )

    def needs_build(self, name):
        built = self.built.get(name)
        return built is None or built.dropped or self.version(name) > built.version

    def restarts_memory(self, name):
        """Whether the deployed models begin or end the memory of some member, or of a function."""
        projection, built = self.models.by_name[name], self.built.get(name)
        if isinstance(projection, Function):
            return not projection.projector and (built is None or built.dropped or self.changed(name))
        now = remembering(self.models, projection).keys()
        if built is None or built.dropped:
            return bool(now)
        if self.moved(name):
            return True
        return bool(self._redefined(name) or self._reframed(name) or now - built.memories.keys())

    def due(self, name, order):
        """The causes for which this order may stop the projection, each with whether it must."""
        projection, built = self.models.by_name[name], self.built.get(name)
        causes = {}
        building = order.rebuild or self.needs_build(name)
        if built and not built.dropped:
            version = self.version(name)
            if version < built.version or (version == built.version and self.changed(name)):
                return {Cause.UNVERSIONED: True}
            if version == built.version and any(map(self.changed, self.models.upstream(projection))):
                causes[Cause.UNVERSIONED] = False  # the fields that it reads may be of another kind now
            if building and not order.reset and self.changed(name):
                causes |= self._retention(name)
            if not building:
                causes |= built.stops
            if not building and self.moved(name):
                causes[Cause.GAP] = False
            if building and self._takes_over_from_client(name):
                causes.setdefault(Cause.FOREIGN, False)  # what the client wrote has no stamp
            if building and (order.reset or self.changed(name)) and self._has_bare_rows(name):
                causes.setdefault(Cause.FOREIGN, False)  # nothing shows that such a row is the client's
            if built.tampered or built.damaged:
                causes.setdefault(Cause.FOREIGN, False)  # a row may have lost its stamp
            if built.interrupted and self.neighbours(projection):
                causes.setdefault(Cause.FOREIGN, False)
            if built.memories and self.neighbours(projection):
                causes.setdefault(Cause.FOREIGN, False)  # a dead letter would lose a retained value
        if building and not order.adopt and self.neighbours(projection):
            causes[Cause.FOREIGN] = True
        return causes

    def _has_bare_rows(self, name):
        """Whether the client may have written rows that hold nothing but their key's fields."""
        models = self.built[name].models
        return has_mutations(view := models.by_name[name]) and models.storage(view) == "owned"

    def _takes_over_from_client(self, name):
        before, view = self.built[name].models.by_name[name], self.models.by_name[name]
        if not has_mutations(before):
            return False
        streamed = {member.attribute for member in view.kept if not member.mutation}
        return not has_mutations(view) or any(m.mutation and m.attribute in streamed for m in before.kept)

    def ran(self, name, order, mark):
        """The order did not stop the projection. `mark` was the length of the history when it began."""
        projection, built = self.models.by_name[name], self.built.get(name)
        if not (order.rebuild or self.needs_build(name)):
            built.models = self.models
            return
        fresh = Built(self.models, self.version(name))
        if isinstance(projection, View):
            kept = {} if order.reset else self._kept_memories(name)
            fresh.memories = {
                part: kept.get(part) or Memory(mark) for part in remembering(self.models, projection)
            }
            for member in projection.kept:
                if member.mutation and member.verb not in SUMS and member.attribute not in kept and mark:
                    # The table does not say in what order its items were written.
                    fresh.memories[member.attribute].unknown = True
            fresh.had_gap = bool(kept) and built.had_gap
            fresh.tampered = built is not None and built.tampered
            if order.adopt:
                self._adopt(projection, fresh.memories)
        if built and isinstance(projection, View):
            before = built.models.by_name[name]
            if (before.key, before.table) != (projection.key, projection.table):
                self.disown(built.models, before)
        self.built[name] = fresh

    def disown(self, models, view):
        """The view's rows are removed. What the application had on them is all that stays."""
        for table, key in [place for place in self.extras if fits(models, view, *place)]:
            item = self.extras.pop((table, key)) | keys.key_attributes(models.table_of(view), key)
            self.application.neighbours[table, key] = item

    def recount(self, name, lettered, memories=None):
        """Of a view as it was built. `lettered` has the keys of each projection's dead letters."""
        built = self.built[name]
        view = built.models.by_name[name]
        items = self.sources(built.models, view, lettered)
        memories = built.memories if memories is None else memories
        recount = Recount(
            built.models, view, items, self.application.history, memories, lettered.get(name, ())
        )
        recount.run()
        return recount

    def documents(self, name, lettered):
        projector = self.models.by_name[name]
        items = self.sources(self.models, projector, lettered)
        return oracle.documents(self.models, projector, items, lettered.get(name, ()))

    def sources(self, models, projection, lettered):
        """The application's items, and the rows that have members in the views that it reads."""
        items = dict(self.application.items)
        for source in projection.sources:
            if not models.entity(source):
                items |= self.recount(source.lower(), lettered).expected.rows
        return items

    def retention(self, name, parts):
        """Whether to forget these memories may lose something, and whether it surely does."""
        built = self.built[name]
        if not parts:
            return False, False
        kept = self.recount(name, {})
        mark = len(self.application.history)
        fresh = self.recount(name, {}, built.memories | {part: Memory(mark) for part in parts})
        doubted = any(
            m.unsure or m.void or m.unknown or m.missed or m.expired for m in map(built.memories.get, parts)
        )
        if doubted or built.tampered:
            return True, False
        # The client keeps one number for both parts, so it cannot tell that nothing has left the table.
        whole = kept.view.mutation or any(m.mutation and m.attribute in parts for m in kept.view.kept)
        differs = False
        for key in kept.expected.rows.keys() | fresh.expected.rows.keys():
            absent = kept.empty_row(key) if kept.storage in ("shared", "hosted") else None
            differs |= not same(kept.expected.rows.get(key, absent), fresh.expected.rows.get(key, absent))
        return differs or whole or any(kept.expected.retained[part] for part in parts), differs

    def _retention(self, name):
        may, must = self.retention(name, self._redefined(name))
        if not may and self._reframed(name):
            may, _ = self.retention(name, list(self.built[name].memories))
        if not may and ROWS in self._redefined(name):
            # A row that the new models do not give looks like one that has outlived its item.
            view = self.models.by_name[name]
            standing = Recount(self.models, view, self.sources(self.models, view, {})).standing_rows()
            may = bool(self.recount(name, {}).expected.rows.keys() - standing.keys())
        return {Cause.RETAINED: must} if may else {}

    def _meanings(self, name):
        built = self.built[name]
        return meaning(built.models, built.models.by_name[name]), meaning(
            self.models, self.models.by_name[name]
        )

    def _redefined(self, name):
        """The memories that the deployed models cannot go on with."""
        memories = self.built[name].memories
        if not memories or not self.changed(name):
            return []
        before, now = self._meanings(name)
        if before["key"] != now["key"]:
            return list(memories)
        if ROWS in memories and ROWS in now:
            copies = [member.attribute for member in self.built[name].models.by_name[name].kept]
            return [ROWS] * any(before[part] != now.get(part, before[part]) for part in (ROWS, *copies))
        return [part for part in memories if before[part] != now.get(part)]

    def _reframed(self, name):
        """Whether retained rows have other attributes than new ones would. That may be refused, or not."""
        memories = self.built[name].memories
        if not memories or not self.changed(name):
            return False
        before, now = self._meanings(name)
        return ROWS in memories or before["storage"] != now["storage"]

    def _kept_memories(self, name):
        built = self.built.get(name)
        if built is None:
            return {}
        redefined = self._redefined(name)
        kept = {part: memory for part, memory in built.memories.items() if part not in redefined}
        if ROWS in kept and self._reframed(name):
            kept[ROWS].frozen = self._reframed_rows(name)
            kept[ROWS].frozen_at = len(self.application.history)
        if self.changed(name):
            for memory in kept.values():
                memory.earlier.append((built.models, built.models.by_name[name]))
        return kept

    def _reframed_rows(self, name):
        """A row that its source still gives takes the new attributes. Any other stays as it is."""
        view, memory = self.models.by_name[name], self.built[name].memories[ROWS]
        before = self.recount(name, {})
        memory.unsure.update(before.expected.unsure)
        standing = Recount(self.models, view, self.sources(self.models, view, {})).standing_rows()
        redefined = before.attributes() ^ Recount(self.models, view, {}).attributes()
        rows = dict(before.expected.rows)
        for key in rows.keys() & standing.keys() if view.follow.events != ("removed",) else ():
            if same(without(rows[key], redefined), without(standing[key], redefined)):
                rows[key] = standing[key]
        return rows

    def _adopt(self, view, memories):
        table = self.models.table_of(view).name
        for part in memories.keys() & {ROWS, PRESENCE.name}:
            # Adopted rows are taken for history, with whatever versions the stream still has.
            memories[part].unknown |= bool(self.neighbours(view))
        for key in self.neighbours(view):
            item = self.application.neighbours.pop((table, key))
            if self.models.storage(view) == "shared" and "owner" in item:
                self.extras[table, key] = {"owner": item["owner"]}
            elif ROWS in memories:
                self.adopted_as_history[self.models.table_of(view), key] = item


def has_mutations(projection):
    return isinstance(projection, View) and (projection.mutation or any(m.mutation for m in projection.kept))


def is_streamed(projection):
    if isinstance(projection, Function):
        return True
    return not projection.mutation and not (projection.kept and all(m.mutation for m in projection.kept))


def fits(models, view, table_name, key):
    table = models.table_of(view)
    if view.hosted or table.name != table_name:
        return False
    readings = keys.readings(table, view.key, models.key_types(view), key)
    return any(keys.reads_back(table, view.key, values, key) for values in readings)
