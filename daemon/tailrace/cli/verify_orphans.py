"""What `tailrace verify` prints of a cascade's orphans, and of deleting them."""

from collections.abc import Mapping
from dataclasses import asdict

from tailrace.admin.verify.orphans import OrphanOutcome, cascades_set_off
from tailrace.admin.verify.verdict import SHOWN_DIFFERENCES, Verdict
from tailrace.admin.wording import counted
from tailrace.cli.terminal import as_json
from tailrace.plan.projections import CascadePlan, Plan
from tailrace.plan.values import Values

_PRINTED_ORPHANS = 20


def orphan_lines(plan: Plan, name: str, verdict: Verdict) -> list[str]:
    cascade = plan.projections[name]
    if not verdict.orphans or not isinstance(cascade, CascadePlan):
        return []
    lines = [
        f"  {counted(verdict.orphans, 'orphan')}, whose {cascade.parent.name} was not seen to be removed:"
    ]
    printed = verdict.listed_orphans[:_PRINTED_ORPHANS]
    for orphan in printed:
        lines.append(f"    {as_json(orphan.key)} points to {as_json((orphan.found or {})['parent'])}")
    if verdict.orphans > len(printed):
        lines.append(
            f"    and {verdict.orphans - len(printed):,} more; --json lists up to {SHOWN_DIFFERENCES:,}"
        )
    effect = "clears their reference" if cascade.cleared else "deletes them for good"
    lines.append(f"  they are no drift; only --repair --delete-orphans {effect}")
    if following := _following(plan, cascade):
        lines.append(f"  that would set off {following}")
    return lines


def deletion_lines(plan: Plan, outcomes: Mapping[str, OrphanOutcome]) -> list[str]:
    lines = []
    for cascade in plan.cascades:
        if outcome := outcomes.get(cascade.name):
            lines += _outcome_lines(plan, cascade, outcome)
    return lines or ["this verify found no orphans to delete"]


def orphans_document(verdict: Verdict, outcome: OrphanOutcome | None) -> Values:
    outcome = outcome or OrphanOutcome(found=0)
    return {
        "orphans": verdict.orphans,
        "listed_orphans": [asdict(orphan) for orphan in verdict.listed_orphans],
        "orphans_deleted": outcome.taken,
        "orphans_spared": outcome.spared,
        "orphans_error": outcome.error,
    }


def _outcome_lines(plan: Plan, cascade: CascadePlan, outcome: OrphanOutcome) -> list[str]:
    done = "cleared" if cascade.cleared else "deleted"
    line = f"{cascade.name}: {done} {outcome.taken:,} of {counted(outcome.found, 'orphan')}"
    if outcome.error:
        line += f": {outcome.error}"
    elif outcome.spared:
        line += f"; {outcome.spared:,} had moved, gone or gained a parent since"
    following = _following(plan, cascade)
    if outcome.taken and following:
        return [line, f"  once workers read these removals, they set off {following}"]
    return [line]


def _following(plan: Plan, cascade: CascadePlan) -> str:
    return ", and ".join(
        f"{one.name}, which {'clears' if one.cleared else 'deletes'} each {one.child.name} of a removed "
        f"{one.parent.name}"
        for one in cascades_set_off(plan, cascade)
    )
