"""The versions of the sink's tables. A table keeps its layout until a rebuild replaces its rows."""

from dataclasses import dataclass

import pyarrow as pa
from pyiceberg.table import Table

from tailrace.errors import SetupError

PROPERTY = "tailrace.layout"  # of tables, and in the summary of each snapshot that the sink commits


@dataclass(frozen=True)
class Layout:
    """What differs between the versions."""

    version: str
    writes_delete_files: bool  # or else a file is rewritten as soon as one of its rows changes
    lower_case_columns: bool  # Athena refuses a table in S3 Tables that has capitals in a column's name
    # How many shards' checkpoints are listed at most:
    shards_in_table: int | None
    shards_in_snapshot: int | None

    def columns(self, fields: pa.Schema) -> pa.Schema:
        """Returns the mapper's fields under the names of their columns."""
        if not self.lower_case_columns:
            return fields
        return pa.schema(field.with_name(field.name.lower()) for field in fields)


_FIRST = Layout(
    "1", writes_delete_files=False, lower_case_columns=False, shards_in_table=None, shards_in_snapshot=None
)
LATEST = Layout(
    "2", writes_delete_files=True, lower_case_columns=True, shards_in_table=512, shards_in_snapshot=16
)


def layout_of(table: Table) -> Layout:
    for layout in (_FIRST, LATEST):
        if table.properties.get(PROPERTY) == layout.version:
            return layout
    raise SetupError(
        f"Iceberg table {'.'.join(table.name())} was not made by this version of tailrace. "
        "Drop it, or give the sink another namespace or prefix."
    )
