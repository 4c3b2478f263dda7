"""A model of a lookup in a view: a derived field on the view's own row.

One lane puts the row whole, with its parent's key and a guess that it read earlier. Every change to the row
comes back on a stream, and a second lane then moves the row's entry and checks its copy. A third gives a
parent's changes to the rows that have an entry under it.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from tests.protocol.search import Actor, Move


class Rule(Enum):
    PUT_MOVES_CURSOR = auto()
    GUESS_IS_CHECKED = auto()  # also where the row keeps its parent
    OWN_COPY_IS_CHECKED = auto()
    ENTRY_BEFORE_CHECK = auto()
    COPY_NEEDS_ROW_OF_THAT_PARENT = auto()
    COPY_NEEDS_EXPECTED_VALUE = auto()


class Row(NamedTuple):
    parent: str
    copy: int
    revision: int  # the place of the source's record that put it


class RowChange(NamedTuple):
    old: Row | None
    new: Row | None
    is_put: bool


@dataclass(frozen=True)
class Store:
    """A parent is "a" or "b". The value of "a" rises from 0, and that of "b" is always 0."""

    source_log: tuple  # the item's parent after each of its writes, or None after a delete
    cursor: int = 0  # how many of those the row holds
    value: int = 0  # of "a"
    lent: int = 0  # the last value that has been fanned out
    row: Row | None = None
    row_log: tuple = ()  # the changes that their lane has yet to finish
    entry: str | None = None  # the parent under which the row is listed
    harm: str = ""

    def value_of(self, parent):
        return self.value if parent == "a" else 0

    def with_row(self, row, is_put):
        if row == self.row:
            return self
        return replace(self, row=row, row_log=(*self.row_log, RowChange(self.row, row, is_put)))


def is_drained(store):
    return store.cursor == len(store.source_log) and store.lent == store.value and not store.row_log


def fault_in(store):
    if store.harm or not is_drained(store):
        return store.harm or None
    parent = store.source_log[-1]
    right = parent and Row(parent, store.value_of(parent), len(store.source_log))
    if store.row != right or store.entry != parent:
        return f"the row is {store.row}, listed under {store.entry}, and should be {right}"
    return None


def _copied(store, rules, parent, expected, value):
    """Returns the store after one plain update of the row's copy."""
    row = store.row
    is_its_child = row is not None and row.parent == parent
    if not is_its_child and Rule.COPY_NEEDS_ROW_OF_THAT_PARENT in rules:
        return store
    if (row and row.copy) != expected and Rule.COPY_NEEDS_EXPECTED_VALUE in rules:
        return store
    if not is_its_child:
        return replace(store, harm=f"{value} was written to {row}")
    if value < row.copy:
        return replace(store, harm=f"a copy took {row} back to {value}")
    return store.with_row(row._replace(copy=value), is_put=False)


@dataclass(frozen=True)
class Application(Actor):
    """Changes the parent "a" a few times."""

    changes: int
    step: str = "change"

    def change(self, store, rules):
        if store.value < self.changes:
            yield Move("change the parent", replace(store, value=store.value + 1), self)


@dataclass(frozen=True)
class SourceLane(Actor):
    """Puts or deletes the row for each record of its source. A second is a worker that was frozen."""

    step: str = "guess"
    place: int = 0
    row: Row | None = None

    def guess(self, store, rules):
        if store.cursor < len(store.source_log):
            parent = store.source_log[store.cursor]
            row = parent and Row(parent, store.value_of(parent), store.cursor + 1)
            yield Move(f"guess {row}", store, SourceLane("put", store.cursor, row))

    def put(self, store, rules):
        if store.cursor == self.place or Rule.PUT_MOVES_CURSOR not in rules:
            store = replace(store.with_row(self.row, is_put=True), cursor=max(store.cursor, self.place + 1))
        yield Move("put the row", store, SourceLane())


@dataclass(frozen=True)
class RowLane(Actor):
    """Follows the row's own changes. Its cursor fences the entry, so one such lane stands for all."""

    step: str = "take"
    parent: str | None = None
    value: int = 0

    def take(self, store, rules):
        if not store.row_log:
            return
        old, new, is_put = store.row_log[0]
        parent = new and new.parent
        moved = not old or not new or old.parent != new.parent
        rule = Rule.GUESS_IS_CHECKED if is_put else Rule.OWN_COPY_IS_CHECKED
        is_checked = parent and (moved or (old.copy != new.copy and rule in rules))
        if Rule.ENTRY_BEFORE_CHECK in rules:
            store = replace(store, entry=parent)
        yield Move("move the entry", store, RowLane("read" if is_checked else "finish", parent))

    def read(self, store, rules):
        value = store.value_of(self.parent)
        step = "finish" if value == store.row_log[0].new.copy else "copy"
        yield Move(f"read {value}", store, RowLane(step, self.parent, value))

    def copy(self, store, rules):
        copied = _copied(store, rules, self.parent, store.row_log[0].new.copy, self.value)
        yield Move(f"copy {self.value}", copied, RowLane("finish", self.parent))

    def finish(self, store, rules):
        yield Move("finish", replace(store, entry=self.parent, row_log=store.row_log[1:]), RowLane())


@dataclass(frozen=True)
class ParentLane(Actor):
    """Gives each new value of "a" to the row, if that is listed and holds the one before."""

    step: str = "list_entries"

    def list_entries(self, store, rules):
        if store.lent < store.value and store.entry == "a":
            yield Move("find the entry", store, ParentLane("copy"))
        elif store.lent < store.value:
            yield Move("find no entry", replace(store, lent=store.lent + 1), self)

    def copy(self, store, rules):
        copied = _copied(store, rules, "a", store.lent, store.lent + 1)
        yield Move("fan out", replace(copied, lent=store.lent + 1), ParentLane())
