"""The table's real indexes, declared or not: what views do to them, and what they give the client."""

from collections.abc import Mapping

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.tables import Description
from tailrace.admin.check.view_rows import RENAME_MEMBER, written_types
from tailrace.dynamo.tables import SecondaryIndex, secondary_indexes
from tailrace.plan.projections import Plan, ViewPlan
from tailrace.plan.relations import EdgePlan


def check_indexes(view: ViewPlan, description: Description, findings: Findings) -> None:
    """Reports the indexes that the view's rows would enter by accident, or be refused or limited by."""
    for index in secondary_indexes(description).values():
        # The indexes of an embedded view's rows are the application's, and not the view's.
        is_declared = index.name in view.rows.indexes and view.storage.owns_items
        if not is_declared:
            _check_undeclared(view, index, findings)
        if _counts_toward_row_size(view, index):
            findings.add_note(
                f"the local index {index.name} keeps a copy of what it projects from the rows of "
                f"{view.name}, which counts toward each row's 400 KB, so a row may hold as little as half"
            )


def _counts_toward_row_size(view: ViewPlan, index: SecondaryIndex) -> bool:
    if not index.local or index.keys_only or not written_types(view):
        return False
    # The application's own item may hold the key's other attributes.
    return not view.storage.owns_items or _holds_whole_key(view, index)


def _holds_whole_key(view: ViewPlan, index: SecondaryIndex) -> bool:
    """Returns whether the view's rows have every attribute of the index's key, which puts them in it."""
    held = {*written_types(view), *view.key.attributes}
    return all(attribute.name in held for attribute in index.key.attributes)


def _check_undeclared(view: ViewPlan, index: SecondaryIndex, findings: Findings) -> None:
    types = written_types(view)
    # An index on the table's own key attributes alone has none here: it takes every item anyway.
    written = [attribute for attribute in index.key.attributes if attribute.name in types]
    if not written:
        return
    place = f"index {index.name} of table {view.table.name}"

    # DynamoDB checks the type of a key attribute even on an item that lacks the rest of the key.
    mistyped = [attribute for attribute in written if types[attribute.name] not in (attribute.type, None)]
    for attribute in mistyped:
        findings.add_problem(
            f"{view.name} writes {attribute.name} as {types[attribute.name]}, but {place} takes it only as "
            f"{attribute.type}, so DynamoDB would refuse those rows; {RENAME_MEMBER}"
        )
    if mistyped:
        return

    names = ", ".join(attribute.name for attribute in written)
    if not view.storage.owns_items:
        findings.add_warning(
            f"{view.name} writes {names} on {view.rows.name} items, which puts them in {place} or moves them "
            f"there; if that is not meant, {RENAME_MEMBER}"
        )
    elif _holds_whole_key(view, index):
        findings.add_problem(
            f"{view.name} writes {names}, so its rows would enter {place}, which it does not declare, and "
            f"the application's queries would return them; {RENAME_MEMBER}, or if that is meant, declare "
            "the index in `tr.Table` and in the view's `indexes=`"
        )


def check_projections(plan: Plan, tables: Mapping[str, Description], findings: Findings) -> None:
    """Reports the indexes that lack attributes of the rows that the client can read through them."""
    followed = set()
    for edge in plan.relations.values():
        if isinstance(edge, EdgePlan) and edge.inverse:
            followed.add((edge.inverse.rows, edge.inverse.index))
    indexes = {table: secondary_indexes(description) for table, description in tables.items()}
    for rows in plan.models:
        table = rows.table.name
        for name in rows.indexes:
            index = indexes.get(table, {}).get(name)
            if index is None or not index.lacks(rows.attributes):
                continue
            message = (
                f"index {name} of table {table} does not project {', '.join(index.lacks(rows.attributes))} "
                f"of {rows.name}, so the client reads each row that it finds there again from the table; "
                "to save those reads, create the index anew with these attributes, or with ProjectionType ALL"
            )
            if (rows, name) in followed:
                findings.add_warning(message)
            else:
                findings.add_note(message)  # the client may never be asked to query it
