"""What some seeds add to the models: two more tables, views over all three, and a view of one of those."""

from collections import Counter, defaultdict
from decimal import Decimal

import tailrace as tr
from tailrace import Attr
from tests.simulator import models
from tests.simulator.models import Entry

annex = tr.Table("annex", pk="PK", sk="SK")
far = tr.Table("far", pk=("number", "N"))
sums = tr.Table("sums", pk="id")

REAL_NAMES = {"annex": "Annex-x1"}


class Extra(tr.Entity, table=annex, pk="G#{group}", sk="E#{rank}#{id}"):
    """It has the very keys that entries have."""

    group: Attr[str]
    rank: Attr[str]
    id: Attr[str]
    author: Attr[str]
    amount: Attr[Decimal]


class Vote(tr.Entity, table=far, pk="{number}"):
    number: Attr[int]
    author: Attr[str]


class ExtraLine(tr.Item[Extra]):
    id = tr.copy(Extra.id)
    amount = tr.copy(Extra.amount)


class ExtraCount(tr.View, pk="EXTRAS#{group}", sk="EXTRAS", table=models.table):
    """It reads one of the added tables alone."""

    group = tr.key(Extra.group)
    extras = tr.count(Extra)


class Both(tr.View, pk="BOTH#{group}", sk="BOTH", table=models.table):
    """It stands in one of its two tables, refills from a partition of the other, and retains a count."""

    group = tr.key(Entry.group, Extra.group)
    entries = tr.count(Entry)
    ever = tr.count(Extra, lifetime=True)
    last = tr.top(2, ExtraLine, by=Extra.rank)


class Sums(tr.View, pk="{author}", table=sums):
    """It reads three tables, and stands in a fourth."""

    author = tr.key(Entry.author, Extra.author, Vote.author)
    entries = tr.count(Entry)
    extra = tr.total(Extra.amount)
    votes = tr.count(Vote)
    largest = tr.top(2, ExtraLine, by=Extra.amount)


class Overall(tr.View, pk="OVERALL", sk="ALL", table=models.table, source="streams"):
    """A view of a view in another table."""

    extra = tr.total(Sums.extra)
    votes = tr.total(Sums.votes)


VIEWS = ("extra_count", "both", "sums", "overall")
OVER_SEVERAL = ("both", "sums")
DECLARATIONS = [
    *(models.Group, Entry, models.Doc, Extra, Vote, ExtraCount, Both, Sums, Overall),
    *(models.GroupStats, models.AuthorStats, models.Podium, models.Active, models.Tagged, models.TagCount),
    *(models.Closer, models.DocHistory, models.Lifetime, models.Leaders, models.mirror, models.notifier),
]


def extra_count(extras):
    counts = Counter(row["group"] for row in extras)
    return {(f"EXTRAS#{group}", "EXTRAS"): {"group": group, "extras": n} for group, n in counts.items()}


def both(entries, extras):
    """Leaves out the retained count, which is checked against the writes."""
    rows = defaultdict(lambda: {"entries": 0, "last": []})
    for row in entries:
        rows[row["group"]]["entries"] += 1
    for row in sorted(extras, key=lambda row: (row["rank"], row["PK"], row["SK"]), reverse=True):
        _offer(rows[row["group"]]["last"], row)
    return {(f"BOTH#{group}", "BOTH"): {"group": group} | row for group, row in rows.items()}


def sums_by_author(entries, extras, votes):
    rows = defaultdict(lambda: {"entries": 0, "extra": 0, "votes": 0, "largest": []})
    for row in entries:
        rows[row["author"]]["entries"] += 1
    for row in votes:
        rows[row["author"]]["votes"] += 1
    for row in sorted(extras, key=lambda row: (row["amount"], row["PK"], row["SK"]), reverse=True):
        rows[row["author"]]["extra"] += row["amount"]
        _offer(rows[row["author"]]["largest"], row)
    return {(author,): {"author": author} | row for author, row in rows.items()}


def overall(sums_rows):
    totals = {name: sum(row[name] for row in sums_rows) for name in ("extra", "votes")}
    has_sources = any(row["entries"] or row["votes"] or row["largest"] for row in sums_rows)
    return {("OVERALL", "ALL"): totals} if has_sources else {}


def _offer(top, extra):
    if len(top) < 2:
        top.append({"id": extra["id"], "amount": extra["amount"]})
