"""What a view should hold: a plain recomputation from its spec and the history of writes."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.model_simulator.oracle.expiry import expires_at
from tests.model_simulator.oracle.history import Write, event_of, is_followed, table_after
from tests.model_simulator.oracle.images import image_of
from tests.model_simulator.oracle.retention import PRESENCE, ROWS, retaining_parts
from tests.model_simulator.oracle.rows import RowBuilder
from tests.model_simulator.specs import SUMS, Follow, Storage
from tests.model_simulator.values import same


@dataclass
class Expected:
    """What a projection should hold, and where the manual leaves that open."""

    rows: dict = field(default_factory=dict)  # those that must stand, by key
    optional: set = field(default_factory=set)  # of those, the rows that may also be absent
    unsure: dict = field(default_factory=lambda: defaultdict(set))  # attributes by key, or ROWS for all
    void: set = field(default_factory=set)  # attributes that are unsure in every row
    left_out: set = field(default_factory=set)  # the places of the items that must be dead letters
    doubtful: set = field(default_factory=set)  # and of those that may be
    retained: dict = field(default_factory=lambda: defaultdict(list))  # by member: what has left the table
    proven: set = field(default_factory=set)  # the aggregate rows that the table alone shows to be due
    fed_by: dict = field(default_factory=lambda: defaultdict(set))  # the places of each row's live sources
    lapsed: dict = field(default_factory=dict)  # the rows whose time has passed, as they stand, by key


class _Event(NamedTuple):
    """One write, as a retaining part meets it."""

    name: str  # "created", "updated" or "removed"
    followed: bool
    missed: bool  # it was lost in a gap
    before: dict  # the contributions of its old image
    after: dict  # and of its new one
    before_a_gap: bool = False


class ViewOracle:
    """Works out one view's rows.

    `items` are what it reads, by place: the tables' items, and other views' rows. `found` are its own rows as
    they stand, by key.
    """

    def __init__(self, models, view, items, history=(), retentions=None, letters=(), found=()):
        self.models = models
        self.view = view
        self.retentions = retentions or {}
        self.table = models.table_of(view)
        self.storage = models.storage(view)
        self.builder = RowBuilder(models, view, found)
        self._found = dict(found)
        self.expected = Expected()
        self._items = items
        self._history = history
        self._letters = letters  # of the items that may be dead letters, those that are

    def run(self):
        """Fills in `expected`, and returns it."""
        if self.storage is Storage.COPY:
            self._expect_copy_rows()
        else:
            self._expect_aggregated_rows()
        return self.expected

    def set_aside_lapsed_rows(self, now):
        """Expects nothing more of the rows whose time has passed."""
        expected = self.expected

        def has_lapsed(key):
            return expires_at(self.models, self.view, key) <= now

        expected.lapsed = {key: row for key, row in self._found.items() if has_lapsed(key)}
        for by_key in (expected.rows, expected.fed_by):
            for key in list(filter(has_lapsed, by_key)):
                del by_key[key]
        for part, retained in expected.retained.items():
            expected.retained[part] = [(key, value) for key, value in retained if not has_lapsed(key)]

    def standing_rows(self):
        """Returns the copy rows that the items give as they are now."""
        rows = {}
        for contributions in self._live_contributions():
            rows |= contributions
        return rows

    # The table as it stands.

    def _live_contributions(self):
        """Returns each item's contributions, and notes which items must or may be dead letters."""
        expected = self.expected
        found = []
        for holder in self.models.holders(self.view):
            for place, item in self._items.items():
                image = image_of(holder, place, item)
                if image is None:
                    continue
                contributions, is_dead_letter = self.builder.contributions(image)
                if is_dead_letter:
                    expected.left_out.add(place)
                if image.doubtful:
                    expected.doubtful.add(place)
                    if place in self._letters:
                        self._doubt_as_owner(holder.name, contributions)
                        continue
                found.append(contributions)
                for row_key in contributions:
                    expected.fed_by[row_key].add(place)
        return found

    def _doubt_as_owner(self, source, contributions):
        # An owner's dead letter may be about its own derived fields, while it still counts for others.
        if self.view.embedded and source == self.view.name:
            for key, by_member in contributions.items():
                self.expected.unsure[key].update(by_member)

    # The history.

    def _past_contributions(self, image, retention):
        """Returns a past image's contributions. If it may have been a dead letter, its rows are unsure."""
        if image is None:
            return {}
        contributions, is_dead_letter = self.builder.contributions(image)
        if is_dead_letter or image.doubtful:
            self.expected.doubtful.add(image.place)
        if image.doubtful:
            retention.unsure.update(contributions)
        for models, view in retention.earlier:
            holders = {holder.name: holder for holder in models.holders(view)}
            if image.entity.name in holders:
                image_then = image_of(holders[image.entity.name], image.place, image.item)
                if image_then is None:
                    continue
                contributions_then, was_dead_letter = RowBuilder(models, view).contributions(image_then)
                if was_dead_letter != is_dead_letter:
                    retention.unsure.update(contributions, contributions_then)
        return contributions

    def _events(self, retention, follow, holders):
        """Yields each change since the first backfill, which takes the standing items as just created."""
        standing = table_after(self._history[: retention.since])
        writes = [(None, Write(place, None, item)) for place, item in standing.items()]
        writes += list(enumerate(self._history))[retention.since :]
        for place, write in writes:
            for holder in holders:
                old = image_of(holder, write.place, write.old and write.old | write.derived)
                new = image_of(holder, write.place, write.new)
                if old is None and new is None:
                    continue
                before = self._past_contributions(old, retention)
                after = self._past_contributions(new, retention)
                if old and new and (old.malformed or new.malformed):
                    # The manual does not say whether losing the tag altogether is an update or a removal.
                    retention.unsure.update(before, after)
                if retention.frozen is not None and (place is None or place < retention.frozen_at):
                    continue
                name = event_of(old, new)
                followed = is_followed(follow, name, write)
                before_a_gap = place is not None and place < retention.gap_at
                yield _Event(name, followed, place in retention.missed, before, after, before_a_gap)

    # Aggregate, sparse and embedded rows.

    def _expect_aggregated_rows(self):
        expected = self.expected
        live = self._live_contributions()
        follows = retaining_parts(self.models, self.view)
        by_row = defaultdict(lambda: defaultdict(list))
        for part, follow in follows.items():
            for key, contribution in self._retained_contributions(part, follow):
                by_row[key][part] += contribution
                expected.retained[part].append((key, contribution))
            self._note_doubts(part)
        for contributions in live:
            for key, by_member in contributions.items():
                for part, contribution in by_member.items():
                    if follows.get(part, Follow()).tracks_table:
                        expected.proven.add(key)
                        by_row[key][part] += contribution
        for key, by_member in by_row.items():
            if self.storage is not Storage.SPARSE or by_member[PRESENCE.name]:
                expected.rows[key] = self.builder.row(key, by_member)

    def _note_doubts(self, part):
        retention = self.retentions[part]
        doubted = ROWS if part == PRESENCE.name else part
        for key in retention.unsure:
            self.expected.unsure[key].add(doubted)
        if retention.void or retention.unknown:
            self.expected.void.add(doubted)

    def _retained_contributions(self, part, follow):
        """Yields the contributions to one part that the table cannot give back, each with its row's key."""
        retention = self.retentions[part]
        holders = [self.models.holder(m.source) for m in self.view.maintained if m.attribute == part]
        is_sum = any(m.attribute == part and m.verb in SUMS for m in self.view.maintained)
        takes_standing_items = follow.events == ("created",) and not is_sum
        for event in self._events(retention, follow, holders or self.models.holders(self.view)):
            retained = {}
            if takes_standing_items and event.before_a_gap and event.name == "updated":
                retention.unsure.update(event.after)  # nothing tells which items were created in the gap
            if follow.tracks_table:
                if event.name == "removed" and not event.followed and not event.missed:
                    retained = event.before
                if event.missed and "removed" not in follow.events:
                    retention.unsure.update(
                        event.before
                    )  # it does not fall, so some of what has gone is kept
            elif event.missed:
                retention.unsure.update(event.before, event.after)
            elif event.followed and event.name == "removed":
                retained = event.before
            elif event.followed:
                retained = event.after
            for key, by_member in retained.items():
                if part in by_member:
                    yield key, by_member[part]

    # Copy rows.

    def _expect_copy_rows(self):
        view = self.view
        expected = self.expected
        standing = self.standing_rows()
        if not retaining_parts(self.models, view):
            expected.rows = standing
            return
        retention = self.retentions[ROWS]
        rows = dict(retention.frozen or {})
        unsure = set()
        for event in self._events(retention, view.follow, self.models.holders(view)):
            if event.missed:
                unsure.update(event.before, event.after)
            else:
                self._apply_to_copy_rows(rows, event)
        unsure |= retention.unsure
        if {"created", "updated"} <= set(view.follow.events):
            rows |= standing
            unsure -= standing.keys()
        expected.rows = rows
        expected.optional = retention.expired - standing.keys()
        expected.retained[ROWS] = [
            (key, row) for key, row in rows.items() if not same(row, standing.get(key))
        ]
        for key in unsure:
            expected.unsure[key].add(ROWS)
        if retention.void or retention.unknown:
            expected.void.add(ROWS)

    def _apply_to_copy_rows(self, rows, event):
        """Changes `rows` by the table of rules for such views in docs/history.md."""
        followed_events = self.view.follow.events
        if followed_events == ("removed",):
            if event.followed:
                rows |= event.before
            return
        if event.followed:
            rows |= {key: row for key, row in event.after.items() if not same(row, event.before.get(key))}
        elif event.name == "updated" and "removed" in followed_events:
            rows |= {key: row for key, row in event.after.items() if key not in event.before}
        else:
            return
        if not self.view.history:
            for key in event.before.keys() - event.after.keys():
                rows.pop(key, None)
