"""What each projection should hold, recomputed plainly from the table and from every write to it."""

from collections import Counter, defaultdict
from decimal import Decimal

from boto3.dynamodb.types import TypeDeserializer

from tests.simulator import metering, several_tables

_deserialize = TypeDeserializer().deserialize
PREFIXES = {  # of each view's partition keys
    "group_stats": "STATS#",
    "author_stats": "AUTHOR#",
    "podium": "PODIUM#",
    "active": "ACTIVE#",
    "tagged": "TAG#",
    "closer": "CLOSER#",
    "doc_history": "HISTORY#",
    "lifetime": "LIFE#",
    "tally": "TALLY#",
    "leaders": "LEADERS",
    "extra_count": "EXTRAS#",
    "both": "BOTH#",
    "overall": "OVERALL",
    "variety": "VARIETY#",
    "spread": "SPREAD#",
    "seen": "SEEN#",
    **metering.EXPIRING,
}
# What an aggregate row holds besides its key fields once its last source has gone.
EMPTY = {
    "group_stats": {"entries": 0, "amount": 0, "newest": []},
    "author_stats": {"kind": "author", "board": "ALL", "total": 0, "large": 0, "largest": []},
    "podium": {"largest": []},
    "tag_count": {"entries": 0},
    "lifetime": {"now": 0, "ever": 0, "unexpired": 0},
    "tally": {"entries": 0, "amount": 0},
    "leaders": {"leaders": []},
    "extra_count": {"extras": 0},
    "both": {"entries": 0, "last": []},
    "sums": {"entries": 0, "extra": 0, "votes": 0, "largest": []},
    "overall": {"extra": 0, "votes": 0},
    "variety": {"ranks": 0, "amounts": 0},
    "seen": {"now": 0},
}


def plain(item):
    """Returns an item as Python values, without tailrace's bookkeeping."""
    if item is None:
        return None
    return {name: _deserialize(wire) for name, wire in item.items() if not name.startswith("_tr")}


def _only(row, *fields):
    return {field: row[field] for field in fields}


def _without(row, *fields):
    return {field: value for field, value in row.items() if field not in fields}


def is_entry(row):
    return row["SK"].startswith("E#") and row["PK"].startswith("G#")


def _grouped(rows, field):
    groups = defaultdict(list)
    for row in rows:
        groups[row[field]].append(row)
    return groups.items()


def _top(rows, by, *columns):
    """Returns these columns of the two highest rows."""
    ranked = sorted(rows, key=lambda row: (row[by], row["PK"], row["SK"]), reverse=True)
    return [_only(row, *columns) for row in ranked[:2]]


class Oracle:
    """A snapshot of the tables. The method named after a projection returns its right rows, by key."""

    def __init__(self, store):
        self.now = store.clock()
        self.rows = [plain(item) for item in store.items("sim")]
        self.side, self.extras, self.votes, self.sums_rows = (
            [plain(item) for item in store.items(table)] if table in store.tables else []
            for table in ("side", several_tables.REAL_NAMES["annex"], "far", "sums")
        )
        self.entries = [row for row in self.rows if is_entry(row)]
        # The application spoils some entries. A projection leaves out those that are spoiled for it.
        self.with_amount = [row for row in self.entries if isinstance(row["amount"], Decimal)]
        self.with_right_key = [row for row in self.entries if row["SK"] == f"E#{row['rank']}#{row['id']}"]

    def wrong_rows(self, name):
        """Returns (expected, found) for each row of a view that differs, by its key."""
        expected_rows = getattr(self, name)()
        found_rows = self.found(name)
        wrong = {}
        for key in expected_rows | found_rows:
            expected = expected_rows.get(key)
            found = found_rows.get(key)
            if expected is None and name in EMPTY:
                key_fields = {field: found[field] for field in ("group", "author", "tag") if field in found}
                expected = key_fields | EMPTY[name]
            if name == "lifetime" and found:  # its retained counts are checked against the writes
                expected = {"now": expected["now"]}
                found = {"now": found.get("now")}
            if name == "both" and found:  # likewise
                found = _without(found, "ever")
            if name == "seen" and found:  # likewise
                found = _without(found, "ever")
            if name in metering.EXPIRING:
                if metering.may_have_expired(key, self.now):
                    continue
                if name == "bucket" and expected is None:
                    expected = metering.bucket(found["until"], [])
            if expected != found:
                wrong[key] = (expected, found)
        return wrong

    def found(self, name):
        """Returns the rows that a view has now, by key."""
        if name == "tag_count":
            return {(row["id"],): _without(row, "id") for row in self.side}
        if name == "sums":
            return {(row["id"],): _without(row, "id") for row in self.sums_rows}
        if name == "group":
            return {
                (row["PK"], "META"): {"newest": row.get("newest"), "entries": row.get("entries")}
                for row in self.rows
                if row["SK"] == "META"
            }
        return {
            (row["PK"], row["SK"]): _without(row, "PK", "SK")
            for row in self.rows
            if row["PK"].startswith(PREFIXES[name])
        }

    def group(self):
        by_partition = dict(_grouped(self.entries, "PK"))
        expected = {}
        for partition, sort in self.found("group"):
            rows = by_partition.get(partition, [])
            expected[partition, sort] = {"newest": _top(rows, "rank", "id"), "entries": len(rows)}
        return expected

    def group_stats(self):
        return {
            (f"STATS#{group}", "STATS"): {
                "group": group,
                "entries": len(rows),
                "amount": sum(row["amount"] for row in rows),
                "first": min(row["rank"] for row in rows),
                "newest": _top(rows, "rank", "id", "amount"),
            }
            for group, rows in _grouped(self.with_amount, "group")
        }

    def author_stats(self):
        return {
            (f"AUTHOR#{author}", "STATS"): {
                "author": author,
                "kind": "author",
                "board": "ALL",
                "total": sum(row["amount"] for row in rows),
                "large": sum(1 for row in rows if row["amount"] > 4),
                "largest": _top(rows, "amount", "id", "amount"),
            }
            for author, rows in _grouped(self.with_amount, "author")
        }

    def podium(self):
        return {
            (f"PODIUM#{author}", "TOP"): {"author": author, "largest": _top(rows, "amount", "id", "amount")}
            for author, rows in _grouped(self.with_amount, "author")
        }

    def active(self):
        expected = {}
        for row in self.with_right_key:
            if row in self.with_amount and row.get("st", "open") == "open":
                key = (f"ACTIVE#{row['author']}", f"{row['group']}#{row['rank']}#{row['id']}")
                expected[key] = _only(row, "author", "group", "rank", "id", "amount")
        return expected

    def tagged(self):
        expected = {}
        for row in self.with_right_key:
            for tag in row.get("tags", ()):
                key = (f"TAG#{tag}", f"E#{row['group']}#{row['rank']}#{row['id']}")
                expected[key] = {"tag": tag} | _only(row, "group", "rank", "id")
        return expected

    def tag_count(self):
        counts = Counter()
        for row in self.entries:
            counts.update(row.get("tags", ()))
        return {(tag,): {"tag": tag, "entries": count} for tag, count in counts.items()}

    def closer(self):
        closed = [
            row | {"handle": row["author"].upper()} for row in self.entries if row.get("st") == "closed"
        ]
        return {
            (f"CLOSER#{handle}", "ONE"): {"handle": handle} | _top(rows, "PK", "serial")[0]
            for handle, rows in _grouped(closed, "handle")
        }

    def doc_history(self):
        """Expects the versions that are in the table. Older ones are checked against the writes."""
        docs = [row for row in self.rows if row["SK"] == "DOC"]
        return self.found("doc_history") | dict(map(history_row, docs))

    def lifetime(self):
        return {
            (f"LIFE#{group}", "LIFE"): {"now": len(rows)} for group, rows in _grouped(self.entries, "group")
        }

    def tally(self):
        return {
            (f"TALLY#{author}", "TALLY"): {
                "author": author,
                "entries": len(rows),
                "amount": sum(row["amount"] for row in rows),
            }
            for author, rows in _grouped(self.entries, "author")
        }

    def leaders(self):
        # An aggregate row whose last source has gone is no source itself.
        authors = [row for row in self.rows if row["PK"].startswith("AUTHOR#") and row.get("largest")]
        if not authors:
            return {}
        return {("LEADERS", "ALL"): {"leaders": _top(authors, "total", "author", "total")}}

    def extra_count(self):
        return several_tables.extra_count(self.extras)

    def both(self):
        return several_tables.both(self.entries, self.extras)

    def sums(self):
        return several_tables.sums_by_author(self.entries, self.extras, self.votes)

    def overall(self):
        return several_tables.overall(self.sums_rows)

    def variety(self):
        return {
            (f"VARIETY#{author}", "ALL"): {
                "author": author,
                "ranks": metering.distinct(rows, "rank"),
                "amounts": metering.distinct(rows, "amount"),
                "mean": metering.mean(rows),
            }
            for author, rows in _grouped(self.with_amount, "author")
        }

    def spread(self):
        closed = [row for row in self.entries if row.get("st") == "closed"]
        return {
            (f"SPREAD#{author}", "ALL"): {"author": author, "ranks": metering.distinct(rows, "rank")}
            for author, rows in _grouped(closed, "author")
        }

    def seen(self):
        return {
            (f"SEEN#{author}", "ALL"): {"author": author, "now": len(rows)}
            for author, rows in _grouped(self.entries, "author")
        }

    def bucket(self):
        return {
            (f"BUCKET#{until}", "ALL"): metering.bucket(until, rows)
            | {"largest": _top(rows, "amount", "id", "amount")}
            for until, rows in _grouped(self.with_amount, "until")
        }

    def window(self):
        return {
            (f"WINDOW#{until}", "ALL"): metering.timed(until)
            | {"authors": metering.distinct(rows, "author"), "last": max(row["serial"] for row in rows)}
            for until, rows in _grouped(self.entries, "until")
        }

    def slip(self):
        return {
            (f"SLIP#{row['until']}", f"{row['group']}#{row['rank']}#{row['id']}"): metering.timed(
                row["until"]
            )
            | _only(row, "group", "rank", "id", "serial")
            for row in self.with_right_key
        }

    def mirror(self):
        return {
            (row["PK"], row["SK"]): {"id": row["id"], "amount": row["amount"]} for row in self.with_amount
        }


def history_row(doc):
    """Returns the key and the content of the row that `doc_history` keeps for this version."""
    doc_id = doc["PK"].removeprefix("DOC#")
    key = (f"HISTORY#{doc_id}", f"V#{int(doc['version']):04}")
    return key, {"docId": doc_id, "version": doc["version"], "body": doc["body"]}
