"""One small model with every kind of declaration, and few enough keys that they collide."""

from decimal import Decimal
from typing import TypedDict

import anyio

import tailrace as tr
from tailrace import Attr

table = tr.Table("sim", pk="PK", sk="SK", indexes={"board": tr.Index(pk="board", sk=("total", "N"))})
side = tr.Table("side", pk="id")


class Group(tr.Entity, table=table, pk="G#{group}", sk="META"):
    """An owner of derived fields."""

    group: Attr[str]
    title: Attr[str]
    newest: tr.Derived[list["Ref"]] = tr.derived(lambda: tr.top(2, Ref, by=Entry.rank))
    entries: tr.Derived[int] = tr.derived(lambda: tr.count(Entry))


class Entry(tr.Entity, table=table, pk="G#{group}", sk="E#{rank}#{id}"):
    """The source of nearly every projection."""

    group: Attr[str]
    rank: Attr[str]
    id: Attr[str]
    serial: Attr[int]
    author: Attr[str]
    amount: Attr[Decimal]
    status: Attr[str] = tr.attr("st", default="open")
    tags: Attr[set[str] | None] = tr.attr(default=None)
    until: Attr[int | None] = tr.attr(default=None)

    @tr.computed
    def large(self) -> bool:
        return self.amount > 4

    @tr.computed
    def handle(self) -> str:
        return self.author.upper()


class Doc(tr.Entity, table=table, pk="DOC#{docId}", sk="DOC"):
    """The source of a history."""

    docId: Attr[str] = tr.from_key()
    version: Attr[int]
    body: Attr[str]


class Ref(tr.Item[Entry]):
    id = tr.copy(Entry.id)


class Line(tr.Item[Entry]):
    id = tr.copy(Entry.id)
    amount = tr.copy(Entry.amount)


class GroupStats(tr.View, pk="STATS#{group}", sk="STATS"):
    """Aggregate rows, each fed by one partition."""

    group = tr.key(Entry.group)
    entries = tr.count(Entry)
    amount = tr.total(Entry.amount)
    first = tr.minimum(Entry.rank)
    newest = tr.top(2, Line, by=Entry.rank)


class AuthorStats(tr.View, pk="AUTHOR#{author}", sk="STATS", indexes={"board": ("ALL", "{total}")}):
    """Aggregate rows that several shards feed, with an index key."""

    author = tr.key(Entry.author)
    kind = tr.constant("author")
    total = tr.total(Entry.amount)
    large = tr.count(Entry, where=Entry.large.truthy())
    largest = tr.top(2, Line, by=Entry.amount)


class Podium(tr.View, pk="PODIUM#{author}", sk="TOP"):
    """A list alone, fed by several shards, so that an effect can leave the row looking the same."""

    author = tr.key(Entry.author)
    largest = tr.top(2, Line, by=Entry.amount)


class Active(tr.View, pk="ACTIVE#{author}", sk="{group}#{rank}#{id}", where=Entry.status.eq("open")):
    """Copy rows that come and go with a condition."""

    author = tr.key(Entry.author)
    group = tr.key(Entry.group)
    rank = tr.key(Entry.rank)
    id = tr.key(Entry.id)
    amount = tr.copy(Entry.amount)


class Tagged(tr.View, pk="TAG#{tag}", sk="E#{group}#{rank}#{id}"):
    """Several copy rows for each item."""

    tag = tr.each(Entry.tags)
    group = tr.key(Entry.group)
    rank = tr.key(Entry.rank)
    id = tr.key(Entry.id)


class TagCount(tr.View, pk="{tag}", table=side):
    """Aggregate rows in another table."""

    tag = tr.each(Entry.tags)
    entries = tr.count(Entry)


class Closer(tr.View, pk="CLOSER#{handle}", sk="ONE", where=Entry.status.eq("closed")):
    """Sparse rows."""

    handle = tr.key(Entry.handle)
    serial = tr.copy(Entry.serial)


class DocHistory(tr.View, pk="HISTORY#{docId}", sk="V#{version:04d}", history=True):
    """Copy rows that outlive their item."""

    docId = tr.key(Doc.docId)
    version = tr.key(Doc.version)
    body = tr.copy(Doc.body)


class Lifetime(tr.View, pk="LIFE#{group}", sk="LIFE"):
    """Retained counts beside a plain one."""

    group = tr.key(Entry.group)
    now = tr.count(Entry)
    ever = tr.count(Entry, lifetime=True)
    unexpired = tr.count(Entry, ignore_ttl=True)


class Tally(tr.View, pk="TALLY#{author}", sk="TALLY"):
    """One row with members of both modes, so it is right only where the client writes."""

    author = tr.key(Entry.author)
    entries = tr.count(Entry, mode="mutation")
    amount = tr.total(Entry.amount)


class Leader(tr.Item[AuthorStats]):
    author = tr.copy(AuthorStats.author)
    total = tr.copy(AuthorStats.total)


class Leaders(tr.View, pk="LEADERS", sk="ALL", source="streams"):
    """A view of a view."""

    leaders = tr.top(2, Leader, by=AuthorStats.total)


class Mirrored(TypedDict):
    id: str
    amount: Decimal


@tr.projector(Entry, sink="mirror", schema_version=1)
def mirror(entry: Entry) -> Mirrored:
    return Mirrored(id=entry.id, amount=entry.amount)


consumed = []
_CALL_SECONDS = (0, 0.01, 0, 0.3, 0.01, 0, 2)


@tr.consumer(Entry)
async def notifier(change: tr.Change[Entry]) -> None:
    """A change counts only once its call has ended, and some calls are slow, so that others pass them."""
    if not change.backfill:
        serials = tuple(image and image.serial for image in (change.old, change.new))
        await anyio.sleep(_CALL_SECONDS[sum(filter(None, serials)) % len(_CALL_SECONDS)])
        consumed.append((serials, change.expired, change.idempotency_key))
