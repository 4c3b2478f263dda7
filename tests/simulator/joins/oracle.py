"""What each projection should hold, recomputed plainly from the tables."""

import json
from collections import Counter, defaultdict

from tests.simulator.joins.definitions import (
    CARD_LOOKUPS,
    CASCADES,
    DERIVED,
    DERIVED_LOOKUPS,
    JOINS,
    can_read,
    is_sound,
    key_in,
    key_of,
    kind_at,
)


class Oracle:
    """A projection that reads another is compared with that one as it stands."""

    def __init__(self, tables, gone, deleted_malformed):
        self._tables = tables
        self._gone = gone  # by cascade, the parents whose children must have followed
        self._deleted_malformed = deleted_malformed  # their letters stay until someone discards them

    def wrong_rows(self, names):
        """Returns (expected, found) for each row that differs, by the projection's name and the row's key."""
        wrong = {}
        for name in names:
            expected, found = self._expected_and_found(name)
            for key in expected | found:
                if expected.get(key) != found.get(key):
                    wrong[name, *key] = expected.get(key), found.get(key)
        return wrong

    def wrong_entries(self, names):
        """Returns (expected, found) by projection. Keys are digests, so it compares what each list holds."""
        wrong = {}
        for name in names:
            lists = defaultdict(list)
            for entry in self._tables.in_state(f"ENTRY#{name}#"):
                *_, value, role = entry["PK"].split("#")
                lists[value].append(_held_by(entry, role))
            expected = _unordered(self._entries(name))
            if _unordered(lists) != expected:
                wrong[name] = expected, _unordered(lists)
        return wrong

    def wrong_letters(self, names):
        """Returns the dead letters of well-formed items, and the malformed ones that lack theirs."""
        letters = [one for one in self._tables.in_state("LETTER#") if "projection" in one]
        filed = {_subject(one) for one in letters if one["kind"] != "change"}
        of_orphans = {_subject(one) for one in letters if one["kind"] == "change"}
        needless = {(name, key) for name, key in filed if not _is_malformed(self._tables.rows.get(key))}
        needless |= of_orphans - self._deleted_malformed
        needed = {(name, key_in(row)) for name in names for row in self._unusable(name)}
        return {"needless": needless, "missing": needed - filed} if needless or needed - filed else {}

    def _sound(self, kind):
        return list(filter(is_sound, self._tables.of_kind(kind)))

    def _expected_and_found(self, name):
        if name in CASCADES:
            cascade = CASCADES[name]
            children = self._sound(cascade.reference.child)
            return {}, {key_in(row): row for row in children if cascade.parent_of(row) in self._gone[name]}
        if name.title() in DERIVED:
            owners = self._sound(name.title())
            return (
                {key_in(row): self._derived_fields(name, row) for row in owners},
                {key_in(row): _only(row, DERIVED[name.title()]) for row in owners},
            )
        rows = self._pairs(JOINS[name]) if name in JOINS else getattr(self, f"_{name}")()
        found = {key_in(row): _only(row, row.keys() - {"PK", "SK"}) for row in self._tables.of_kind(name)}
        return {key_of(name, row): row for row in rows}, found

    def _derived_fields(self, name, owner):
        fields = self._lent(DERIVED_LOOKUPS[name], owner) if name in DERIVED_LOOKUPS else {}
        if name == "user":
            fields["posts"] = sum(post.get("author") == owner["userId"] for post in self._sound("Post"))
        if name == "post":
            fields["likes"] = sum(like["PK"] == owner["PK"] for like in self._sound("Like"))
        return fields

    def _lent(self, lookup, child):
        return lookup.lent_by(self._tables.rows.get(lookup.reference.parent_of(child)))

    def _candidates(self, side):
        return [row for row in self._sound(side.kind) if side.where(row) and row.keys() >= {*side.on}]

    def _members(self, side):
        """Returns a side's rows, each with its join value."""
        rows = [row for row in self._candidates(side) if can_read(row, [*side.on, *side.fields])]
        return [(tuple(row[field] for field in side.on), row) for row in rows]

    def _pairs(self, join):
        return [
            {ours: left[theirs] for ours, theirs in join.left.gives.items()}
            | {ours: right[theirs] for ours, theirs in join.right.gives.items()}
            for value, left in self._members(join.left)
            for other_value, right in self._members(join.right)
            if value == other_value and join.where(left, right)
        ]

    def _output(self):
        counts = Counter(post.get("author") for post in self._sound("Post"))
        return [{"author": author, "posts": n} for author, n in counts.items() if isinstance(author, str)]

    def _inbox(self):
        levels = defaultdict(list)
        for row in self._sound("timeline"):
            levels[row["fan"]].append(row["level"])
        return [{"fan": fan, "posts": len(each), "levels": sum(each)} for fan, each in levels.items()]

    def _carded_posts(self):
        shown = [post for post in self._sound("Post") if not post.get("hidden")]
        return [post for post in shown if can_read(post, ["text", "author"])]

    def _card(self):
        author, zone = CARD_LOOKUPS
        return [
            _only(post, ["postId", "text"]) | self._lent(author, post) | self._lent(zone, post)
            for post in self._carded_posts()
        ]

    def _entries(self, name):
        """Returns what the entries of each join value or parent should hold."""
        lists = defaultdict(list)
        if name in JOINS:
            for role in ("left", "right"):
                side = getattr(JOINS[name], role)
                for value, row in self._members(side):
                    lists[value].append((role, frozenset(row[field] for field in side.fields)))
        elif name == "card":
            for lookup in CARD_LOOKUPS:
                for post in self._carded_posts():
                    lists[lookup.reference.parent_of(post)].append(key_of("card", post))
        elif name in CASCADES:
            for child in self._sound(CASCADES[name].reference.child):
                lists[CASCADES[name].parent_of(child)].append(key_in(child))
        elif name in DERIVED_LOOKUPS:
            reference = DERIVED_LOOKUPS[name].reference
            for child in self._sound(reference.child):
                lists[reference.parent_of(child)].append(key_in(child))
        lists.pop(None, None)
        return lists

    def _unusable(self, name):
        """Returns the items that a projection has to read, and cannot."""
        if name in JOINS:
            sides = JOINS[name].left, JOINS[name].right
            return [
                row
                for side in sides
                for row in self._candidates(side)
                if not can_read(row, [*side.on, *side.fields])
            ]
        if name in CASCADES:
            reference = CASCADES[name].reference
            children = filter(reference.where, self._sound(reference.child))
            return [row for row in children if not can_read(row, ["author"])]
        if name in ("post", "note", "card"):
            return [user for user in self._sound("User") if not can_read(user, ["name"])]
        return []


def _subject(letter):
    return letter["projection"], tuple(json.loads(letter["key"]))


def _only(row, fields):
    return {field: row[field] for field in fields if field in row}


def _held_by(entry, role):
    if role == "child":
        return tuple(json.loads(entry["child"]))
    if entry["digest"] == "leaving":
        return "leaving"
    return role, frozenset(value for name, value in entry.items() if name not in ("PK", "SK", "digest"))


def _unordered(lists):
    return Counter(frozenset(Counter(entries).items()) for entries in lists.values())


def _is_malformed(row):
    if row is None or kind_at(key_in(row)).islower():
        return False
    return not is_sound(row) or not can_read(row, row)
