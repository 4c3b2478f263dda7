"""What each projection should hold, recomputed plainly from the table and from every write to it."""

from collections import defaultdict
from decimal import Decimal

from boto3.dynamodb.types import TypeDeserializer

_deserialize = TypeDeserializer().deserialize
PREFIXES = {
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
}
# What a shared row holds besides its key fields once its last member has gone.
EMPTY = {
    "group_stats": {"entries": 0, "amount": 0, "newest": []},
    "author_stats": {"kind": "author", "board": "ALL", "total": 0, "large": 0, "largest": []},
    "podium": {"largest": []},
    "tag_count": {"entries": 0},
    "lifetime": {"now": 0, "ever": 0, "unexpired": 0},
    "tally": {"entries": 0, "amount": 0},
    "leaders": {"leaders": []},
}


def plain(item):
    return item and {name: _deserialize(wire) for name, wire in item.items() if not name.startswith("_tr")}


def is_entry(row):
    return row["SK"].startswith("E#") and row["PK"].startswith("G#")


def _grouped(rows, field):
    groups = defaultdict(list)
    for row in rows:
        groups[row[field]].append(row)
    return groups.items()


def _top(rows, by, *columns):
    ranked = sorted(rows, key=lambda row: (row[by], row["PK"], row["SK"]), reverse=True)
    return [{column: row[column] for column in columns} for row in ranked[:2]]


class Oracle:
    def __init__(self, store):
        self.rows = [plain(item) for item in store.items("sim")]
        self.side = [plain(item) for item in store.items("side")]
        self.entries = [row for row in self.rows if is_entry(row)]
        self.priced = [row for row in self.entries if isinstance(row["amount"], Decimal)]
        self.in_place = [row for row in self.entries if row["SK"] == f"E#{row['rank']}#{row['id']}"]

    def wrong_rows(self, name):
        """The keys of the rows that differ, each with what it should be and what it is."""
        expected, found = getattr(self, name)(), self.found(name)
        wrong = {}
        for key in expected | found:
            want, got = expected.get(key), found.get(key)
            if want is None and name in EMPTY:
                want = {**{k: v for k, v in got.items() if k in ("group", "author", "tag")}, **EMPTY[name]}
            if name == "lifetime" and got:
                want, got = {"now": want["now"]}, {"now": got.get("now")}
            if want != got:
                wrong[key] = want, got
        return wrong

    def found(self, name):
        if name == "tag_count":
            return {(row["id"],): {k: v for k, v in row.items() if k != "id"} for row in self.side}
        if name == "group":
            owners = [row for row in self.rows if row["SK"] == "META"]
            return {(r["PK"], "META"): {k: r.get(k) for k in ("newest", "entries")} for r in owners}
        return {
            (row["PK"], row["SK"]): {k: v for k, v in row.items() if k not in ("PK", "SK")}
            for row in self.rows
            if row["PK"].startswith(PREFIXES[name])
        }

    def group(self):
        members = dict(_grouped(self.entries, "PK"))
        return {
            key: {
                "newest": _top(members.get(key[0], []), "rank", "id"),
                "entries": len(members.get(key[0], [])),
            }
            for key in self.found("group")
        }

    def group_stats(self):
        return {
            (f"STATS#{group}", "STATS"): {
                "group": group,
                "entries": len(rows),
                "amount": sum(row["amount"] for row in rows),
                "first": min(row["rank"] for row in rows),
                "newest": _top(rows, "rank", "id", "amount"),
            }
            for group, rows in _grouped(self.priced, "group")
        }

    def author_stats(self):
        return {
            (f"AUTHOR#{author}", "STATS"): {
                "author": author,
                "kind": "author",
                "board": "ALL",
                "total": sum(row["amount"] for row in rows),
                "large": sum(row["amount"] > 4 for row in rows),
                "largest": _top(rows, "amount", "id", "amount"),
            }
            for author, rows in _grouped(self.priced, "author")
        }

    def podium(self):
        return {
            (f"PODIUM#{author}", "TOP"): {"author": author, "largest": _top(rows, "amount", "id", "amount")}
            for author, rows in _grouped(self.priced, "author")
        }

    def active(self):
        return {
            (f"ACTIVE#{r['author']}", f"{r['group']}#{r['rank']}#{r['id']}"): {
                field: r[field] for field in ("author", "group", "rank", "id", "amount")
            }
            for r in self.in_place
            if r in self.priced and r.get("st", "open") == "open"
        }

    def tagged(self):
        return {
            (f"TAG#{tag}", f"E#{r['group']}#{r['rank']}#{r['id']}"): {"tag": tag}
            | {field: r[field] for field in ("group", "rank", "id")}
            for r in self.in_place
            for tag in r.get("tags", ())
        }

    def tag_count(self):
        tags = [tag for row in self.entries for tag in row.get("tags", ())]
        return {(tag,): {"tag": tag, "entries": tags.count(tag)} for tag in tags}

    def closer(self):
        closed = [
            row | {"handle": row["author"].upper()} for row in self.entries if row.get("st") == "closed"
        ]
        return {
            (f"CLOSER#{handle}", "ONE"): {"handle": handle} | _top(rows, "PK", "serial")[0]
            for handle, rows in _grouped(closed, "handle")
        }

    def doc_history(self):
        """The versions in the table. Older ones are checked against the writes."""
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
        # A row whose last member has gone is no source.
        authors = [row for row in self.rows if row["PK"].startswith("AUTHOR#") and row.get("largest")]
        return {("LEADERS", "ALL"): {"leaders": _top(authors, "total", "author", "total")}} if authors else {}

    def mirror(self):
        return {(row["PK"], row["SK"]): {"id": row["id"], "amount": row["amount"]} for row in self.priced}


def history_row(doc):
    name, version = doc["PK"].removeprefix("DOC#"), doc["version"]
    return (f"HISTORY#{name}", f"V#{int(version):04}"), {
        "docId": name,
        "version": version,
        "body": doc["body"],
    }
