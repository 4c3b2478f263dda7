"""Removing an empty shadow, while lanes fold into it, replay, freeze and send writes that land late.

The model has one key. Its count is published both ways at once, as a sparse row and as a derived field, since
neither is read. Sweeps of other keys share its floors, and are modelled too.
"""

from enum import Enum, auto
from typing import NamedTuple

from tests.protocol.search import Move


class Rule(Enum):
    # Folding and publishing.
    FOLD_CHECKS_REVISION = auto()
    SPARSE_ROW_CHECKS_REVISION = auto()
    COPY_NEVER_GOES_BACK = auto()
    REPLAY_PUBLISHES = auto()
    # What a lane knows.
    FLOOR_READ_AFTER_LANE_ITEM_EXISTS = auto()
    CHECKPOINT_READ_AFTER_FLOOR = auto()
    CHECKPOINTED_EFFECTS_DROPPED = auto()
    CREATION_STARTS_ABOVE_FLOOR = auto()
    CREATION_CHECKS_LANE_FLOOR = auto()
    LATER_BIRTH_REFRESHES = auto()
    # Sweeping.
    ONLY_EMPTY_SHADOWS = auto()
    CHECKPOINTS_PASS_WATERMARKS = auto()
    FLOOR_COVERS_REVISION = auto()
    EVERY_SWEEP_HAS_A_NEW_FLOOR = auto()  # even if the floor covers the revision already
    REFUSED_RAISE_ENDS_SWEEP = auto()  # another sweeper's raise may precede our look at the checkpoints
    LANES_LISTED_AFTER_RAISE = auto()
    LANES_FENCED = auto()
    LANE_FLOOR_ONLY_RISES = auto()
    SWEPT_SET_AFTER_FENCING = auto()
    SWEPT_SET_BEFORE_DELETE = auto()
    SWEPT_ONLY_RISES = auto()
    DELETE_CHECKS_REVISION = auto()
    # An owner with no shadow.
    ZEROS_UNDER_SWEPT = auto()
    SWEPT_READ_BEFORE = auto()
    SWEPT_READ_AFTER = auto()


class Shadow(NamedTuple):
    revision: int
    birth: int
    marks: tuple[int, ...]  # by shard
    count: int


class LaneItem(NamedTuple):
    checkpoint: int = 0
    floor: int = 0


class Copy(NamedTuple):
    revision: int = 0
    count: int = 0


class Store(NamedTuple):
    logs: tuple[tuple[int, ...], ...]  # by shard, what each record adds to the count. Records count from 1
    lanes: tuple[LaneItem | None, ...]
    finished: frozenset[int] = frozenset()
    floor: int = 0
    swept: int = 0
    shadow: Shadow | None = None
    sparse_row: int = 0  # 0: there is no row
    copy: Copy = Copy()
    # Known only to the checks.
    folded: tuple[int, ...] = ()  # by shard, the highest record ever folded
    overwritten: bool = False  # the application has replaced the copy, and its record is not yet applied

    @classmethod
    def of(cls, *logs):
        return cls(logs, (None,) * len(logs), folded=(0,) * len(logs))

    def has_passed(self, shard, record):
        lane = self.lanes[shard] or LaneItem()
        return shard in self.finished or lane.checkpoint >= record

    def with_lane(self, shard, lane):
        return self._replace(lanes=_replaced(self.lanes, shard, lane))


def _replaced(values, place, value):
    return *values[:place], value, *values[place + 1 :]


def is_drained(store):
    return not store.overwritten and all(store.has_passed(n, len(log)) for n, log in enumerate(store.logs))


def fault_in(store):
    """The shadow counts each folded record once, and once the log is drained both published forms agree."""
    right = sum(sum(log[:folded]) for log, folded in zip(store.logs, store.folded, strict=True))
    held = {"shadow": store.shadow.count if store.shadow else 0}
    if is_drained(store):
        right = sum(map(sum, store.logs))
        held |= {"sparse row": store.sparse_row, "derived field": store.copy.count}
    for name, count in held.items():
        if count != right:
            return f"the {name} counts {count}, not {right}"
    return None


# Writes. `apply` gives the store afterwards, or None if the condition fails.


class Fold(NamedTuple):
    shard: int
    revision: int | None  # as it was read; None creates the shadow
    known_floor: int
    shadow: Shadow

    def apply(self, store, rules):
        if self.revision is None:
            lane = store.lanes[self.shard]
            if store.shadow or lane is None:
                return None
            if lane.floor > self.known_floor and Rule.CREATION_CHECKS_LANE_FLOOR in rules:
                return None
        elif not _has_revision(store, self.revision) and Rule.FOLD_CHECKS_REVISION in rules:
            return None
        folded = max(store.folded[self.shard], self.shadow.marks[self.shard])
        return store._replace(shadow=self.shadow, folded=_replaced(store.folded, self.shard, folded))


class Publish(NamedTuple):
    copy: Copy

    def apply(self, store, rules):
        if _has_revision(store, self.copy.revision) or Rule.SPARSE_ROW_CHECKS_REVISION not in rules:
            store = store._replace(sparse_row=self.copy.count)
        return _copied_to_owner(store, self.copy, rules)


def _has_revision(store, revision):
    return store.shadow is not None and store.shadow.revision == revision


def _copied_to_owner(store, copy, rules):
    if store.copy.revision > copy.revision and Rule.COPY_NEVER_GOES_BACK in rules:
        return store
    return store._replace(copy=copy)


class Actor:
    """Its `step` names the method that makes its next call."""

    def moves(self, store, rules):
        if self.step != "done":
            yield from getattr(self, self.step)(store, rules)


class _LaneState(NamedTuple):
    shard: int = 0
    batch: int = 1  # records at a time
    crashes: int = 0  # how often it may still die and start again
    duplicates: int = 0  # how many more of its writes may time out, be sent again, and still land
    step: str = "start"
    floor: int = 0
    position: int | None = None
    write: Fold | Publish | None = None
    on_its_way: Fold | Publish | None = None


class Lane(_LaneState, Actor):
    """Two lanes on one shard are a worker and its zombie."""

    def moves(self, store, rules):
        yield from super().moves(store, rules)
        if self.crashes and self.step not in ("start", "done"):
            yield Move("crashes", store, self._ended("start")._replace(crashes=self.crashes - 1))
        if self.duplicates and self.write and not self.on_its_way:
            waiting = self._replace(duplicates=self.duplicates - 1, on_its_way=self.write)
            yield Move(f"times out on {self.write}", store, waiting)
        if self.on_its_way:
            landed = self.on_its_way.apply(store, rules) or store
            yield Move(f"has {self.on_its_way} land late", landed, self._replace(on_its_way=None))

    def start(self, store, rules):
        if Rule.FLOOR_READ_AFTER_LANE_ITEM_EXISTS in rules:
            yield from self.open(store, rules)
        else:
            yield Move(f"reads floor {store.floor}", store, self._replace(step="open", floor=store.floor))

    def open(self, store, rules):
        if self.shard in store.finished:
            yield Move("finds its shard finished", store, self._ended())
            return
        store = store.with_lane(self.shard, store.lanes[self.shard] or LaneItem())
        step = "refresh" if self.step == "start" else "read_checkpoint"
        yield Move("opens its lane item", store, self._replace(step=step))

    def refresh(self, store, rules):
        if Rule.CHECKPOINT_READ_AFTER_FLOOR in rules:
            yield from self.read_floor(store, rules, then="read_checkpoint")
        else:
            yield from self.read_checkpoint(store, rules, then="read_floor")

    def read_floor(self, store, rules, then="read_shadow"):
        yield Move(f"reads floor {store.floor}", store, self._replace(step=then, floor=store.floor))

    def read_checkpoint(self, store, rules, then="read_shadow"):
        if (lane := store.lanes[self.shard]) is None:
            yield Move("finds its lane item gone", store, self._ended())
            return
        position = self.position
        if position is None or Rule.CHECKPOINTED_EFFECTS_DROPPED in rules:
            position = max(position or 0, lane.checkpoint)
        yield Move(f"reads checkpoint {lane.checkpoint}", store, self._replace(step=then, position=position))

    def read_shadow(self, store, rules):
        shadow = store.shadow
        if self.position == len(store.logs[self.shard]):
            finished = store.with_lane(self.shard, None)._replace(finished=store.finished | {self.shard})
            yield Move("finishes its shard", finished, self._ended())
            return
        if shadow and shadow.birth > self.floor and Rule.LATER_BIRTH_REFRESHES in rules:
            lane = self._replace(step="refresh")
        elif not shadow or shadow.marks[self.shard] < self._batch_end(store):
            lane = self._replace(step="fold", write=self._folding(store, rules))
        elif Rule.REPLAY_PUBLISHES in rules:
            lane = self._publishing(shadow)
        else:
            lane = self._replace(step="checkpoint")
        yield Move(f"reads {shadow or 'no shadow'}", store, lane)

    def fold(self, store, rules):
        if folded := self.write.apply(store, rules):
            yield Move(f"writes {folded.shadow}", folded, self._publishing(folded.shadow))
        else:
            step = "refresh" if self.write.revision is None else "read_shadow"
            yield Move("is refused its fold", store, self._replace(step=step, write=None))

    def publish(self, store, rules):
        published = self.write.apply(store, rules)
        yield Move(f"publishes {self.write.copy}", published, self._replace(step="checkpoint", write=None))

    def checkpoint(self, store, rules):
        end = self._batch_end(store)
        if (lane := store.lanes[self.shard]) is None:
            yield Move("finds its lane item gone", store, self._ended())
            return
        store = store.with_lane(self.shard, lane._replace(checkpoint=max(lane.checkpoint, end)))
        yield Move(f"checkpoints {end}", store, self._replace(step="read_shadow", position=end))

    def _folding(self, store, rules):
        start = self.floor if Rule.CREATION_STARTS_ABOVE_FLOOR in rules else 0
        before = store.shadow or Shadow(start, self.floor, (0,) * len(store.logs), 0)
        end = self._batch_end(store)
        fresh = store.logs[self.shard][max(self.position, before.marks[self.shard]) : end]
        marks = _replaced(before.marks, self.shard, end)
        after = Shadow(before.revision + 1, before.birth, marks, before.count + sum(fresh))
        return Fold(self.shard, store.shadow and store.shadow.revision, self.floor, after)

    def _publishing(self, shadow):
        return self._replace(step="publish", write=Publish(Copy(shadow.revision, shadow.count)))

    def _batch_end(self, store):
        return min(self.position + self.batch, len(store.logs[self.shard]))

    def _ended(self, step="done"):
        return self._replace(step=step, floor=0, position=None, write=None)


class _SweeperState(NamedTuple):
    neighbour: int | None = None  # if set, it sweeps another key, whose empty shadow has this revision
    step: str = "choose"
    taken: Shadow | None = None
    target: int = 0  # the floor that it sets
    unfenced: tuple[int, ...] = ()


class Sweeper(_SweeperState, Actor):
    def choose(self, store, rules):
        """It reads the shadow and the floor. The floor may be out of date by the time that it is raised."""
        shadow, revision = None, self.neighbour
        if self.neighbour is None:
            shadow = store.shadow
            if shadow is None or (shadow.count and Rule.ONLY_EMPTY_SHADOWS in rules):
                return
            revision = shadow.revision
        target = store.floor + 1 if Rule.EVERY_SWEEP_HAS_A_NEW_FLOOR in rules else store.floor
        if Rule.FLOOR_COVERS_REVISION in rules:
            target = max(target, revision)
        sweeper = self._replace(taken=shadow, target=target)
        if shadow:
            yield Move(f"takes {shadow}", store, sweeper._replace(step="read_checkpoints"))
        else:
            yield Move("takes the shadow of another key", store, sweeper._after("read_checkpoints", rules))

    def read_checkpoints(self, store, rules):
        passed = all(store.has_passed(shard, mark) for shard, mark in enumerate(self.taken.marks))
        if passed or Rule.CHECKPOINTS_PASS_WATERMARKS not in rules:
            yield Move("reads the checkpoints", store, self._after("read_checkpoints", rules))

    def raise_floor(self, store, rules):
        strict = {Rule.EVERY_SWEEP_HAS_A_NEW_FLOOR, Rule.REFUSED_RAISE_ENDS_SWEEP} <= rules
        if store.floor >= self.target and strict:
            yield Move("is refused its raise", store, Sweeper(step="done"))
            return
        store = store._replace(floor=max(store.floor, self.target))
        yield Move(f"raises the floor to {self.target}", store, self._after("raise_floor", rules))

    def list_lanes(self, store, rules):
        shards = tuple(shard for shard, lane in enumerate(store.lanes) if lane)
        yield Move(f"lists lanes {shards}", store, self._replace(unfenced=shards)._after("list_lanes", rules))

    def fence(self, store, rules):
        shard, *others = self.unfenced
        if lane := store.lanes[shard]:
            floor = max(lane.floor, self.target) if Rule.LANE_FLOOR_ONLY_RISES in rules else self.target
            store = store.with_lane(shard, lane._replace(floor=floor))
        sweeper = self._replace(unfenced=tuple(others))
        if not others:
            sweeper = sweeper._after("fence", rules)
        yield Move(f"sets the floor of lane {shard} to {self.target}", store, sweeper)

    def set_swept(self, store, rules):
        swept = max(store.swept, self.target) if Rule.SWEPT_ONLY_RISES in rules else self.target
        yield Move(
            f"sets swept to {self.target}", store._replace(swept=swept), self._after("set_swept", rules)
        )

    def delete(self, store, rules):
        if _has_revision(store, self.taken.revision) or Rule.DELETE_CHECKS_REVISION not in rules:
            yield Move("deletes the shadow", store._replace(shadow=None), self._after("delete", rules))
        else:
            yield Move("is refused its delete", store, Sweeper(step="done"))

    def _after(self, step, rules):
        steps = _sweep_steps(rules)
        needless = {"fence": not self.unfenced, "delete": not self.taken}
        for following in steps[steps.index(step) + 1 :]:
            if not needless.get(following):
                return self._replace(step=following)
        return Sweeper(step="done")


def _sweep_steps(rules):
    steps = ["read_checkpoints", "raise_floor", "list_lanes", "fence", "set_swept", "delete"]
    if Rule.LANES_LISTED_AFTER_RAISE not in rules:
        steps[1:3] = "list_lanes", "raise_floor"
    if Rule.SWEPT_SET_AFTER_FENCING not in rules:
        steps[3:5] = "set_swept", "fence"
    if Rule.SWEPT_SET_BEFORE_DELETE not in rules:
        steps[4:6] = "delete", "set_swept"
    if Rule.LANES_FENCED not in rules:
        steps.remove("fence")
    return steps


class _OwnerState(NamedTuple):
    step: str = "read_owner"
    copy: Copy = Copy()
    swept: int = 0


class Owner(_OwnerState, Actor):
    """The application puts back an owner that it read earlier. Then the lane that meets that record mends it.

    Read before anything is published, that is an owner with no derived field, as when it is created.
    """

    def read_owner(self, store, rules):
        yield Move(f"is read with {store.copy}", store, Owner("overwrite", store.copy))

    def overwrite(self, store, rules):
        yield Move("is put back", store._replace(copy=self.copy, overwritten=True), Owner("read_swept"))

    def read_swept(self, store, rules):
        yield Move(f"reads swept {store.swept}", store, Owner("read_shadow", swept=store.swept))

    def read_shadow(self, store, rules):
        if shadow := store.shadow:
            owner = Owner("publish", Copy(shadow.revision, shadow.count))
        elif Rule.ZEROS_UNDER_SWEPT not in rules:
            owner = Owner("publish", Copy(0, 0))
        elif Rule.SWEPT_READ_AFTER not in rules:
            owner = Owner("publish", Copy(self.swept, 0))
        else:
            owner = self._replace(step="read_swept_again")
        yield Move(f"reads {shadow or 'no shadow'}", store, owner)

    def read_swept_again(self, store, rules):
        owner = Owner("publish", Copy(store.swept, 0))
        if store.swept != self.swept and Rule.SWEPT_READ_BEFORE in rules:
            owner = Owner("read_shadow", swept=store.swept)
        yield Move(f"reads swept {store.swept}", store, owner)

    def publish(self, store, rules):
        mended = _copied_to_owner(store, self.copy, rules)._replace(overwritten=False)
        yield Move(f"gets {self.copy}", mended, Owner("done"))
