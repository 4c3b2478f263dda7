"""The exports that one command takes in place of scans."""

from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.backfill.export.files import ReceivePage, read_file
from tailrace.backfill.export.manifest import Export, ExportFile, ExportRefused
from tailrace.backfill.export.s3 import S3
from tailrace.backfill.log_catch_up import LogCatchUp
from tailrace.plan.entities import TablePlan
from tailrace.tasks import for_each


@dataclass(eq=False)
class Exports:
    """Some checked exports, and the client that reads them."""

    s3: S3
    by_table: Mapping[str, Export]  # by real name
    files_at_once: int
    are_whole: bool = False  # every file has been read to its end, and found to be sound

    def __contains__(self, table: TablePlan) -> bool:
        return table.name in self.by_table

    def of(self, table: TablePlan) -> Export:
        if table not in self:
            raise ExportRefused(f"no export of table {table.name} was given; add a --from-export for it")
        return self.by_table[table.name]

    async def rewind(self, reader: LogCatchUp, table: TablePlan) -> None:
        """Sets a reader of the table's stream to where the export may end."""
        export = self.of(table)
        if reader.log.id != export.stream:
            raise ExportRefused(
                f"table {table.name} or its stream has been replaced since the export in {export.uri}; "
                "export the table again, as of two minutes or more after that"
            )
        await reader.open_since(export)

    async def read(self, table: TablePlan, receive: ReceivePage) -> None:
        """Hands over all of an export's items. Nothing of them may be written before this returns."""
        export = self.of(table)

        async def read(file: ExportFile) -> None:
            await read_file(self.s3, export, file, table, receive)

        await for_each(export.files, read, self.files_at_once)
