"""The parts of a view that retain what the table cannot give back.

A part is a member, named by its attribute, or else PRESENCE or ROWS.
"""

from dataclasses import dataclass, field

from tests.model_simulator.specs import Member, Storage

PRESENCE = Member("(presence)", "count")
"""Stands for the source items that keep a sparse row in being."""
ROWS = "(rows)"
"""Stands for the whole of a view of copy rows, which retains rows and not members."""


@dataclass
class Retention:
    """What one retaining part has been through since its first backfill."""

    since: int  # the length of the history at its first backfill
    missed: set = field(default_factory=set)  # the places in the history of the writes that it never saw
    gap_at: int = 0  # the length of the history at its last rebuild after a gap
    unsure: set = field(default_factory=set)  # rows of which the manual promises nothing more
    expired: set = field(default_factory=set)  # copy rows that TTL took
    frozen: dict | None = None  # the copy rows, by key, when their definition last changed
    frozen_at: int = 0  # the length of the history then
    void: bool = False  # tailrace has said that it can no longer tell the retained part
    unknown: bool = False  # it began from something that the history of writes does not show
    earlier: list = field(default_factory=list)  # the definitions that its view has had meanwhile

    @property
    def is_in_doubt(self):
        return bool(self.unsure or self.void or self.unknown or self.missed or self.expired)


def retaining_parts(models, view):
    """Returns the parts of a view that are no function of the table, each with the events that it follows."""
    storage = models.storage(view)
    if storage is Storage.COPY:
        if view.history or not view.follow.everything:
            return {ROWS: view.follow}
        return {}
    follows = {member.attribute: view.follow_of(member) for member in view.maintained}
    if storage is Storage.SPARSE:
        follows[PRESENCE.name] = view.follow
    return {part: follow for part, follow in follows.items() if not follow.mirrors_table}
