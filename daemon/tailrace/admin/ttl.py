"""What views whose rows expire need of their table's TTL."""

import shlex
from collections.abc import Iterable

from tailrace.plan.entities import NUMBERS, TablePlan
from tailrace.plan.projections import Plan, Projection, ViewPlan


def expiry_attributes(projections: Iterable[Projection], table: TablePlan) -> dict[str, list[str]]:
    """Returns the names of the table's views that expire, by the attribute that holds their rows' time."""
    views: dict[str, list[str]] = {}
    for view in projections:
        if isinstance(view, ViewPlan) and view.expiry and view.table == table:
            views.setdefault(view.expiry.attribute, []).append(view.name)
    return views


def fields_that_ttl_reads(plan: Plan, table: TablePlan, attribute: str) -> list[str]:
    """Returns the fields by which TTL on this attribute would also delete rows that have no `tr.expires`."""
    expiring = expiry_attributes(plan.projections.values(), table).get(attribute, ())
    return [
        f"{rows.name}.{field.name}"
        for rows in plan.models
        if rows.table == table and rows.view not in expiring
        for field in rows.fields.values()
        if field.attribute == attribute and not field.path and field.kind.name in (*NUMBERS, "any")
    ]


def ttl_problems(
    plan: Plan, projections: Iterable[Projection], table: TablePlan, present: str | None
) -> list[str]:
    """Returns why expired rows would stay, given the attribute that TTL is on, with the fix."""
    problems = []
    wanted = expiry_attributes(projections, table)
    for attribute, views in wanted.items():
        if attribute == present:
            continue
        stay = f"so the expired rows of {', '.join(views)} would stay for good"
        if present:
            problems.append(
                f"table {table.name} has TTL on {present} and not on {attribute}, {stay}; "
                f'write tr.expires(..., stored_as="{present}")'
            )
        elif len(wanted) > 1:
            problems.append(
                f"table {table.name} has no TTL on {attribute}, {stay}; a table has one TTL attribute, "
                "so give each tr.expires in it the same stored_as=, and turn TTL on for that"
            )
        else:
            problems.append(
                f"table {table.name} has no TTL, {stay}; {_how_to_turn_on(plan, table, attribute)}"
            )
    return problems


def _how_to_turn_on(plan: Plan, table: TablePlan, attribute: str) -> str:
    others = fields_that_ttl_reads(plan, table, attribute)
    victims = f"by {', '.join(others)}" if others else f"that has a past time in {attribute}"
    specification = shlex.quote(f"Enabled=true,AttributeName={attribute}")
    return (
        f"turn it on with `aws dynamodb update-time-to-live --table-name {table.name} "
        f"--time-to-live-specification {specification}`. It then deletes any other item "
        f"{victims} too; if that is not meant, give tr.expires another stored_as= first"
    )
