"""Whether what a Query found could be explained by strays: source items that lie outside its range.

A row is made from its sources' fields, so an item counts towards it even if its key says otherwise.
"""

from collections.abc import Sequence
from decimal import Decimal

from tailrace.admin.verify.by_key.examination import SelectionAudit
from tailrace.admin.verify.by_key.routes import Route
from tailrace.operators.comparison import Difference
from tailrace.plan.members import Sum
from tailrace.plan.projections import ViewPlan


async def needs_confirming(audit: SelectionAudit, routes: Sequence[Route], repairing: bool) -> bool:
    """Returns whether to look again, presuming nothing. A repair writes only what was found in that way."""
    if not any(route.presumed for route in routes):
        return False
    if any(route.presumes_padding for route in routes) and not audit.selected.sources:
        return True  # the application may pad every number in another way than the template
    view = audit.staged.projection
    async for output, _, difference in audit.drift():
        if repairing:
            return True
        if difference.kind == "missing":
            continue
        if output.internal or not isinstance(view, ViewPlan):
            return True
        if not _counts_rule_out_strays(view, difference, audit.caught_up):
            return True
    return False


def _counts_rule_out_strays(view: ViewPlan, difference: Difference, caught_up: bool) -> bool:
    """A stray can only raise a count. So a row is wrong if one is too low, or if none has room for any."""
    expected = difference.expected or {}
    found = difference.found or {}
    sums = [one for one in view.aggregates if isinstance(one, Sum) and not one.follows.retains]
    counts = [one for one in sums if one.is_count and one.attribute in view.written_attributes]
    for count in counts:
        shown = found.get(count.attribute)
        if isinstance(shown, Decimal) and shown < expected.get(count.attribute, shown):
            return True
    if difference.kind != "wrong" or not caught_up:
        return False  # a count that agrees may then only be within bounds
    agreeing = [one for one in counts if one.attribute not in {*expected, *found} and one.mode == "stream"]
    return all(any(one.feed is feed and one.where is None for one in agreeing) for feed in view.feeds)
