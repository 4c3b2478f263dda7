"""The write units that each event should take: by the protocol, and by the model behind `tailrace check`."""

import math

from benchmarks.joins.application import TEXT_BYTES
from benchmarks.joins.store import PROJECTIONS, plan
from tailrace.operators.cascade.costs import CascadeCosts
from tailrace.operators.join.costs import JoinCosts
from tailrace.operators.lookup.costs import LookupCosts


def counted(kind: str, event: str, matches: int) -> int:
    """Returns an event's write units as counted on paper, from the protocol's steps."""

    def cursor_moves(at_once: int) -> int:
        return 2 * math.ceil(matches / at_once)

    spread = 4 + 4 * matches + cursor_moves(49)
    sweep = 8 + 2 * matches + cursor_moves(99)
    child_deleted = 4
    return {
        ("join", "insert"): spread,
        ("join", "update"): spread,
        ("join", "move"): sweep + spread,
        ("join", "removal"): sweep,
        ("lookup", "child created"): 5,
        ("lookup", "child re-pointed"): 7,
        ("lookup", "child overwritten"): 1,
        ("lookup", "child deleted"): child_deleted,
        ("lookup", "parent changed"): matches + cursor_moves(99),
        ("cascade", "child created"): 4,
        ("cascade", "child re-pointed"): 6,
        ("cascade", "child deleted"): child_deleted,
        ("cascade", "parent removed"): 4 + (2 + child_deleted) * matches + cursor_moves(99),
    }[kind, event]


def predicted(kind: str, event: str, matches: int) -> float:
    """Returns an event's write units as `check` reckons them."""
    projections = {name: plan().projections[projection] for name, projection in PROJECTIONS.items()}
    text_bytes = {"text": TEXT_BYTES}
    join = JoinCosts(projections["join"], text_bytes)
    posts = projections["join"].join.right
    lookup = LookupCosts(projections["lookup"], projections["lookup"].lookups[0], text_bytes)
    cascade = CascadeCosts(projections["cascade"], text_bytes)
    return {
        ("join", "insert"): join.inserted(posts, matches),
        ("join", "update"): join.updated(posts, matches),
        ("join", "move"): join.moved(posts, matches, matches),
        ("join", "removal"): join.removed(posts, matches),
        ("lookup", "child created"): lookup.child_created(),
        ("lookup", "child re-pointed"): lookup.child_repointed(),
        ("lookup", "child overwritten"): lookup.child_overwritten(),
        ("lookup", "child deleted"): lookup.child_deleted(),
        ("lookup", "parent changed"): lookup.parent_changed(matches),
        ("cascade", "child created"): cascade.child_created(),
        ("cascade", "child re-pointed"): cascade.child_repointed(),
        ("cascade", "child deleted"): cascade.child_deleted(),
        ("cascade", "parent removed"): cascade.parent_removed(matches),
    }[kind, event].write
