"""What some seeds have in place of the usual views: distinct counts, averages, and rows that expire."""

from decimal import ROUND_HALF_EVEN, Context

import tailrace as tr
from tests.simulator import models
from tests.simulator.models import Entry, Line

NEVER = 4_000_000_000
LIFETIMES = (4, 8, 12, 16, 20, 30, 45)  # in seconds from the start, so that rows expire in mid-run
EXPIRING = {"bucket": "BUCKET#", "window": "WINDOW#", "slip": "SLIP#"}  # with their keys' prefixes
DISTINCTS = {
    "variety": ["ranks", "amounts"],
    "spread": ["ranks"],
    "bucket": ["authors"],
    "window": ["authors"],
}


def at_its_time(until):
    return until


class Variety(tr.View, pk="VARIETY#{author}", sk="ALL"):
    """Several shards feed one row, and one value of it."""

    author = tr.key(Entry.author)
    ranks = tr.distinct(Entry.rank)
    amounts = tr.distinct(Entry.amount)
    mean = tr.average(Entry.amount)


class Spread(tr.View, pk="SPREAD#{author}", sk="ALL", where=Entry.status.eq("closed")):
    """A distinct count in a shadow."""

    author = tr.key(Entry.author)
    ranks = tr.distinct(Entry.rank)


class Seen(tr.View, pk="SEEN#{author}", sk="ALL"):
    """A distinct count that retains values."""

    author = tr.key(Entry.author)
    now = tr.count(Entry)
    ever = tr.distinct(Entry.rank, lifetime=True)


class Bucket(tr.View, pk="BUCKET#{until}", sk="ALL"):
    """Aggregate rows that expire, with value counts and a top index."""

    until = tr.key(Entry.until)
    authors = tr.distinct(Entry.author)
    mean = tr.average(Entry.amount)
    largest = tr.top(2, Line, by=Entry.amount)
    expiresAt = tr.expires(at_its_time)


class Window(tr.View, pk="WINDOW#{until}", sk="ALL", sparse=True):
    """Sparse rows that expire."""

    until = tr.key(Entry.until)
    authors = tr.distinct(Entry.author)
    last = tr.maximum(Entry.serial)
    expiresAt = tr.expires(at_its_time)


class Slip(tr.View, pk="SLIP#{until}", sk="{group}#{rank}#{id}"):
    """Copy rows that expire."""

    until = tr.key(Entry.until)
    group = tr.key(Entry.group)
    rank = tr.key(Entry.rank)
    id = tr.key(Entry.id)
    serial = tr.copy(Entry.serial)
    expiresAt = tr.expires(at_its_time)


DECLARATIONS = [models.Group, Entry, models.Doc, Variety, Spread, Seen, Bucket, Window, Slip]


def draw_deadlines(rng, now):
    return [NEVER, *(int(now) + seconds for seconds in rng.sample(LIFETIMES, rng.randint(1, 3)))]


def may_have_expired(key, now):
    """Whether some worker's clock may have passed the time of the row with this key."""
    return int(key[0].partition("#")[2]) <= now + 2


def distinct(rows, field):
    return len({row[field] for row in rows})


def mean(rows):
    return Context(prec=38, rounding=ROUND_HALF_EVEN).divide(sum(row["amount"] for row in rows), len(rows))


def timed(until):
    return {"until": until, "expiresAt": until}


def bucket(until, rows):
    """Leaves the list empty."""
    row = timed(until) | {"authors": distinct(rows, "author"), "largest": []}
    return row | {"mean": mean(rows)} if rows else row
