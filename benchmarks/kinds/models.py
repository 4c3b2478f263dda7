"""A view of each kind, in which an event feeds the one row of its group."""

from decimal import Decimal
from typing import Any

import tailrace as tr
from tailrace import Attr

table = tr.Table("events", pk="PK", sk="SK")


class Event(tr.Entity, table=table, pk="GROUP#{group}", sk="EVENT#{id}"):
    group: Attr[str]
    id: Attr[str]
    amount: Attr[Decimal]
    state: Attr[str]
    parts: Attr[list[dict[str, Any]]]


class Part(tr.Element, of=Event.parts):
    group: Attr[str]
    amount: Attr[Decimal]


class Line(tr.Item[Event]):
    id = tr.copy(Event.id)
    amount = tr.copy(Event.amount)


class Embedded(tr.Entity, table=table, pk="EMBEDDED#{group}", sk="ROW"):
    group: Attr[str]
    events: tr.Derived[int] = tr.derived(lambda: tr.count(Event))
    amount: tr.Derived[Decimal] = tr.derived(lambda: tr.total(Event.amount))


class EmbeddedTop(tr.Entity, table=table, pk="EMBEDDED_TOP#{group}", sk="ROW"):
    group: Attr[str]
    last: tr.Derived[list[Line]] = tr.derived(lambda: tr.top(1, Line, by=Event.id))


class Sum(tr.View, pk="SUM#{group}", sk="ROW"):
    group = tr.key(Event.group)
    events = tr.count(Event)
    amount = tr.total(Event.amount)


class Sparse(tr.View, pk="SPARSE#{group}", sk="ROW", sparse=True):
    group = tr.key(Event.group)
    events = tr.count(Event)
    amount = tr.total(Event.amount)


class SparseTop(tr.View, pk="SPARSE_TOP#{group}", sk="ROW", sparse=True):
    group = tr.key(Event.group)
    last = tr.top(1, Line, by=Event.id)


class Where(tr.View, pk="WHERE#{group}", sk="ROW", where=Event.state.eq("open")):
    group = tr.key(Event.group)
    amount = tr.total(Event.amount)


class TopByPartition(tr.View, pk="TOP_BY_PARTITION#{group}", sk="ROW"):
    group = tr.key(Event.group)
    last = tr.top(1, Line, by=Event.id)


class TopByIndex(tr.View, pk="TOP_BY_INDEX#{group}", sk="ROW"):
    group = tr.key(Event.group)
    largest = tr.top(1, Line, by=Event.amount)


class Latest(tr.View, pk="LATEST#{group}", sk="ROW"):
    group = tr.key(Event.group)
    amount = tr.latest(Event.amount, by=Event.id)


class Average(tr.View, pk="AVERAGE#{group}", sk="ROW"):
    group = tr.key(Event.group)
    amount = tr.average(Event.amount)


class Distinct(tr.View, pk="DISTINCT#{group}", sk="ROW"):
    group = tr.key(Event.group)
    amounts = tr.distinct(Event.amount)


def in_2100(group: str) -> int:
    return 4_102_444_800


class Expiring(tr.View, pk="EXPIRING#{group}", sk="ROW"):
    group = tr.key(Event.group)
    amount = tr.total(Event.amount)
    expiresAt = tr.expires(in_2100)


class ExpiringSparse(tr.View, pk="EXPIRING_SPARSE#{group}", sk="ROW", sparse=True):
    group = tr.key(Event.group)
    amount = tr.total(Event.amount)
    expiresAt = tr.expires(in_2100)


class Elements(tr.View, pk="ELEMENTS#{group}", sk="ROW"):
    group = tr.key(Part.group)
    amount = tr.total(Part.amount)


class Copy(tr.View, pk="COPY#{group}", sk="ROW#{id}"):
    group = tr.key(Event.group)
    id = tr.key(Event.id)
    amount = tr.copy(Event.amount)


class History(tr.View, pk="HISTORY#{group}", sk="ROW#{id}", history=True):
    group = tr.key(Event.group)
    id = tr.key(Event.id)
    amount = tr.copy(Event.amount)


class Edge(tr.View, pk="EDGE#{id}", sk="ROW#{group}"):
    id = tr.key(Event.id)
    group = tr.key(Event.group)
