"""Phrases that the explanations of several kinds of projection share."""

from collections.abc import Iterable

from tailrace.plan.members import Column


def column_names(columns: Iterable[Column]) -> str:
    names = []
    for column in columns:
        if column.preview is None:
            names.append(column.attribute)
        else:
            names.append(f"{column.attribute} ({column.preview})")
    return ", ".join(names)
