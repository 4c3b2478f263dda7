"""Invariants that must hold once the log is drained."""

from collections import Counter
from decimal import Decimal

from tests.simulator import models
from tests.simulator.oracle import Oracle, history_row, is_entry
from tests.simulator.world import STATE


def wrong_rows(world, names=None):
    oracle, wrong = Oracle(world.store), {}
    for name in names or world.names:
        if name == "mirror":
            expected = oracle.mirror()
            found = {tuple(record.key.values()): record.document for record in world.documents.live()}
            rows = {
                k: (expected.get(k), found.get(k))
                for k in expected | found
                if expected.get(k) != found.get(k)
            }
        else:
            rows = {} if name == "notifier" else oracle.wrong_rows(name)
        wrong |= {(name, *key): difference for key, difference in rows.items()}
    return wrong


def require_exact(world, lossless):
    """`lossless`: no record was lost to the log, so what the table cannot give back must be right too."""
    assert not world.watch.broken, world.watch.broken
    assert not (wrong := wrong_rows(world)), f"(expected, found): {wrong}"
    oracle = Oracle(world.store)
    _require_dead_letters(world, oracle)
    if "doc_history" in world.names:
        _require_history(world, oracle, lossless)
    if "notifier" in world.names:
        _require_notifications(world, lossless)
    if "lifetime" in world.names and lossless:
        _require_lifetime(world, oracle)


def require_tidy(world):
    for item in world.store.items(STATE):
        if item["PK"]["S"].startswith("LANE#"):
            state = world.projection_item(item["projection_name"]["S"])
            if state["phase"] != {"S": "ready"}:
                continue  # a rebuild has just woken, and is at work
            assert int(item["SK"]["S"][:10]) == int(state["generation"]["N"]), "an old lane item is left"
            assert int(item["shard"]["N"]) >= int(state["floor"]["N"]), "a finished lane item is left"
    for item in world.store.items("sim"):
        stamp = item.get("_tr", {}).get("M", {})
        floor = int(stamp.get("f", {}).get("N", 0))
        assert all(int(shard) >= floor for shard in stamp.get("w", {}).get("M", {})), (
            "a stale watermark is left"
        )


def _require_dead_letters(world, oracle):
    letters = [item for item in world.store.items(STATE) if item["PK"]["S"].startswith("LETTER#")]
    filed = {(item["projection"]["S"], item["key"]["S"]) for item in letters}
    for name in {"group_stats", "author_stats", "mirror"}.intersection(world.names):
        for row in oracle.entries:
            reported = (name, f'["{row["PK"]}","{row["SK"]}"]') in filed
            assert reported or isinstance(row["amount"], Decimal), f"{name} has no dead letter for {row}"


def _require_history(world, oracle, lossless):
    docs = [(new, following) for _, new, following in world.watch.changes if new and not is_entry(new)]
    found, last = oracle.found("doc_history"), dict(history_row(doc) for doc, _ in docs)
    assert found.keys() <= last.keys(), "history has a version that never was"
    for key in [history_row(doc)[0] for doc, following in docs if following and lossless]:
        assert found.get(key) == last[key], f"history has {found.get(key)} for {last[key]}"


def _require_notifications(world, lossless):
    keys = {}
    for serials, _, key in models.consumed:
        assert keys.setdefault(serials, key) == key, f"change {serials} came under two keys"
    assert len(set(keys.values())) == len(keys), "two changes shared a key"
    for old, new, following in world.watch.changes:
        serials = tuple(row and row["serial"] for row in (old, new)) if is_entry(old or new) else None
        assert serials in keys or not (serials and following and lossless), f"change {serials} never came"


def _require_lifetime(world, oracle):
    """Nothing is removed before the first backfill, so the totals do not depend on where its cut fell."""
    created = Counter(new["group"] for old, new, _ in world.watch.changes if not old and is_entry(new))
    expired = Counter(world.application.expired_groups)
    for row in oracle.found("lifetime").values():
        group = row.get("group")
        assert row["ever"] == created[group], (row, created)
        assert row["unexpired"] == row["now"] + expired[group], (row, expired)
