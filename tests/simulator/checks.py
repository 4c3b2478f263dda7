"""Invariants that must hold once the log is drained."""

from base64 import b64decode
from collections import Counter
from decimal import Decimal

from tests.simulator import metering, models
from tests.simulator.oracle import Oracle, history_row, is_entry
from tests.simulator.world import STATE_TABLE

_READERS_OF_AMOUNT = {"group_stats", "author_stats", "mirror"}


def wrong_rows(world, names=None):
    """Returns (expected, found) for each row that differs, by the projection's name and the row's key."""
    oracle = Oracle(world.store)
    wrong = {}
    for name in names or world.names:
        if name == "notifier":
            continue
        if name == "mirror":
            differences = _wrong_documents(world, oracle)
        else:
            differences = oracle.wrong_rows(name)
        for key, difference in differences.items():
            wrong[name, *key] = difference
    return wrong


def _wrong_documents(world, oracle):
    expected = oracle.mirror()
    found = {tuple(record.key.values()): record.document for record in world.documents.live()}
    return {
        key: (expected.get(key), found.get(key))
        for key in expected | found
        if expected.get(key) != found.get(key)
    }


def require_exact(world, lossless):
    """Checks every projection. If `lossless`, the log lost no record, so retained values are checked too."""
    assert not world.monitor.violations, world.monitor.violations
    wrong = wrong_rows(world)
    assert not wrong, f"(expected, found): {wrong}"
    oracle = Oracle(world.store)
    _require_dead_letters(world, oracle)
    if "doc_history" in world.names:
        _require_history(world, oracle, lossless)
    if "notifier" in world.names:
        _require_notifications(world, lossless)
    if "lifetime" in world.names and lossless:
        _require_lifetime(world, oracle)
    if "seen" in world.names and lossless:
        _require_seen(world, oracle)
    if "both" in world.names and lossless:
        ever = Counter({row["group"]: row["ever"] for row in oracle.found("both").values()})
        assert ever == world.monitor.extras_created, (ever, world.monitor.extras_created)


def require_tidy(world):
    """Checks that no lane item or watermark has outlived its use."""
    for lane in _state_items(world, "LANE#"):
        projection = world.projection_item(lane["projection_name"]["S"])
        if projection["phase"] != {"S": "ready"}:
            continue  # a rebuild has just woken, and is at work
        generation = int(lane["SK"]["S"][:10])
        assert generation == int(projection["generation"]["N"]), "an old lane item is left"
        assert int(lane["shard"]["N"]) >= int(projection["floor"]["N"]), "a finished lane item is left"
    for item in world.store.items("sim"):
        stamp = item.get("_tr", {}).get("M", {})
        floor = int(stamp.get("f", {}).get("N", 0))
        watermarks = stamp.get("w", {}).get("M", {})
        assert all(int(shard) >= floor for shard in watermarks), "a stale watermark is left"


def require_no_spent_bookkeeping(world):
    """Checks that the state table holds what the rows that are kept need, and nothing for any other."""
    oracle = Oracle(world.store)
    for name, members in metering.DISTINCTS.items():
        if name not in world.names:
            continue
        kept = [
            row
            for key, row in getattr(oracle, name)().items()
            if name not in metering.EXPIRING or not metering.may_have_expired(key, oracle.now)
        ]
        values = sum(row[member] for row in kept for member in members)
        assert len(_state_items(world, f"VALUE#{name}#")) == values, f"{name} has other value counts"
    for name, entries in (("bucket", oracle.with_amount), ("window", oracle.entries)):
        if name not in world.names:
            continue
        listed = [row for row in entries if row["until"] == metering.NEVER]
        assert len(_state_items(world, f"MEMBER#{name}#")) == len(listed), f"{name} has another top index"
        times = {int(mark["SK"]["S"].partition("#")[0]) for mark in _state_items(world, f"EXPIRY#{name}")}
        assert times <= {metering.NEVER}, f"a mark of {name} outlived its row"
        for item in _state_items(world, f"SHADOW#{name}#"):
            assert str(metering.NEVER).encode() in b64decode(item["of"]["B"]), (
                f"{item['PK']} outlived its row"
            )


def _require_seen(world, oracle):
    """Checks a distinct count that keeps the values of removed entries."""
    removed = [old for old, new, _ in world.monitor.changes if not new and is_entry(old)]
    expected = Counter(
        author for author, _ in {(row["author"], row["rank"]) for row in oracle.entries + removed}
    )
    found = Counter({row["author"]: row["ever"] for row in oracle.found("seen").values()})
    assert found == expected, (found, expected)


def _state_items(world, prefix):
    return [item for item in world.store.items(STATE_TABLE) if item["PK"]["S"].startswith(prefix)]


def _require_dead_letters(world, oracle):
    filed = {(item["projection"]["S"], item["key"]["S"]) for item in _state_items(world, "LETTER#")}
    for name in _READERS_OF_AMOUNT.intersection(world.names):
        for row in oracle.entries:
            reported = (name, f'["{row["PK"]}","{row["SK"]}"]') in filed
            assert reported or isinstance(row["amount"], Decimal), f"{name} has no dead letter for {row}"


def _require_history(world, oracle, lossless):
    writes = [change for change in world.monitor.changes if change.new and not is_entry(change.new)]
    last_written = dict(history_row(change.new) for change in writes)
    found = oracle.found("doc_history")
    assert found.keys() <= last_written.keys(), "history has a version that never was"
    for change in writes:
        if lossless and change.after_backfill:
            key, _ = history_row(change.new)
            assert found.get(key) == last_written[key], (
                f"history has {found.get(key)} for {last_written[key]}"
            )


def _require_notifications(world, lossless):
    idempotency_keys = {}
    for serials, _, key in models.consumed:
        assert idempotency_keys.setdefault(serials, key) == key, f"change {serials} came under two keys"
    assert len(set(idempotency_keys.values())) == len(idempotency_keys), "two changes shared a key"
    first_came = {serials: place for place, serials in enumerate(idempotency_keys)}
    latest_of_item = {}
    for old, new, after_backfill in world.monitor.changes:
        if lossless and after_backfill and is_entry(old or new):
            serials = tuple(row and row["serial"] for row in (old, new))
            assert serials in idempotency_keys, f"change {serials} never came"
            item = (old or new)["PK"], (old or new)["SK"]
            assert first_came[serials] >= latest_of_item.get(item, 0), f"change {serials} came too soon"
            latest_of_item[item] = first_came[serials]


def _require_lifetime(world, oracle):
    """Checks the retained counts.

    Nothing is removed before the first backfill, so they do not depend on where its cut fell.
    """
    created = Counter(new["group"] for old, new, _ in world.monitor.changes if not old and is_entry(new))
    expired = Counter(world.application.expired_groups)
    for row in oracle.found("lifetime").values():
        group = row.get("group")
        assert row["ever"] == created[group], (row, created)
        assert row["unexpired"] == row["now"] + expired[group], (row, expired)
