"""Finding the export of each table, from URIs that each name one export or a prefix above several."""

from collections import deque
from collections.abc import Collection, Sequence

from tailrace.app import App
from tailrace.backfill.export.checks import checked_export, is_too_old
from tailrace.backfill.export.manifest import Export, ExportRefused
from tailrace.backfill.export.s3 import S3, Denied, NoSuchObject
from tailrace.backfill.export.summary import Summary, read_summary
from tailrace.backfill.export.uri import EXPORTS_FOLDER, SUMMARY, Folder
from tailrace.dynamo.tables import describe_table
from tailrace.errors import SetupError, UsageError
from tailrace.plan.entities import TablePlan

_MOST_LISTINGS = 200  # under one URI, which may be a whole data lake
_MOST_SUMMARIES = 1000


class ExportFinder:
    """Looks for an export of each of the `needed` tables, and of the `useful` ones too."""

    def __init__(
        self, app: App, s3: S3, needed: Collection[TablePlan], useful: Collection[TablePlan]
    ) -> None:
        self._app = app
        self._s3 = s3
        self._needed = {table.name for table in needed}
        self._wanted = {table.name: table for table in (*needed, *useful)}
        self._found: dict[str, Export] = {}
        self._refusals: dict[str, SetupError] = {}  # of each table's newest export under a prefix
        self._unreadable: SetupError | None = None  # the newest there that names no table
        self._other_tables: set[str] = set()

    async def find(self, folders: Sequence[Folder]) -> dict[str, Export]:
        """Returns the usable exports by table, or raises why a needed one cannot be used.

        One that is named must be usable. Under a prefix, each table's newest usable one is taken.
        """
        candidates: list[Folder] = []
        for folder in dict.fromkeys(folders):
            if summary := await self._summary_in(folder):
                await self._take_named(summary)
            else:
                candidates += await self._exports_under(folder)
        # An export's id begins with the time at which it was asked for.
        await self._take_newest(sorted(set(candidates), key=lambda one: (one.name, one), reverse=True))
        for table in sorted(self._needed - self._found.keys()):
            if refusal := self._refusals.get(table) or self._unreadable:
                raise refusal
        if self._other_tables and not self._found:
            raise self._of_other_tables(" or ".join(map(str, folders)), self._other_tables)
        return self._found

    async def _summary_in(self, folder: Folder) -> Summary | None:
        """Returns None if the folder is not an export's. A copy of one may have any name."""
        try:
            return await read_summary(self._s3, folder)
        except NoSuchObject:
            if folder.is_an_export:
                raise _unfinished(folder) from None
        except Denied:
            if folder.is_an_export:
                raise
        return None

    async def _table_of(self, summary: Summary) -> str:
        """Returns the name of the table that was exported, or else its id."""
        if summary.table_arn:
            return summary.table_arn.rpartition(":table/")[2]
        for name in self._wanted:
            description = await describe_table(self._app.dynamo, name) or {}
            if description.get("TableId") == summary.fields.table_id:
                return name
        return f"with the id {summary.fields.table_id}"

    async def _take_named(self, summary: Summary) -> None:
        name = await self._table_of(summary)
        table = self._wanted.get(name)
        if table is None:
            if all(known.name != name for known in self._app.plan.tables):
                raise self._of_other_tables(str(summary.folder), [name])
            self._other_tables.add(name)  # so that one list of exports serves any names
        elif table.name in self._found:
            raise UsageError(
                f"{self._found[table.name].uri} and {summary.folder} are both exports of table "
                f"{table.name}; give only the newer"
            )
        else:
            self._found[table.name] = await checked_export(self._s3, self._app.dynamo, summary, table)

    async def _take_newest(self, candidates: list[Folder]) -> None:
        for folder in candidates[:_MOST_SUMMARIES]:
            if self._found.keys() == self._wanted.keys():
                return
            try:
                summary = await read_summary(self._s3, folder)
            except NoSuchObject:
                self._unreadable = self._unreadable or _unfinished(folder)
                continue
            except SetupError as error:
                self._unreadable = self._unreadable or error
                continue
            await self._consider(summary)
            all_are_seen = self._needed <= self._found.keys() | self._refusals.keys()
            if all_are_seen and is_too_old(summary.started, self._app.dynamo.clock.now()):
                return

    async def _consider(self, summary: Summary) -> None:
        name = await self._table_of(summary)
        table = self._wanted.get(name)
        if table is None:
            self._other_tables.add(name)
        elif table.name not in self._found:
            try:
                self._found[table.name] = await checked_export(self._s3, self._app.dynamo, summary, table)
            except SetupError as error:
                self._refusals.setdefault(table.name, error)

    async def _exports_under(self, top: Folder) -> list[Folder]:
        """Goes through the folders level by level. It never lists an export's files."""
        exports = []
        waiting: deque[tuple[str, str | None]] = deque([(top.prefix, None)])
        for _ in range(_MOST_LISTINGS):
            if not waiting:
                break
            prefix, token = waiting.popleft()
            page = await self._s3.folders(top.bucket, prefix, token)
            if page.token:
                waiting.append((prefix, page.token))
            for folder in (Folder(top.bucket, name) for name in page.folders):
                if folder.is_an_export:
                    exports.append(folder)
                elif folder.name + "/" == EXPORTS_FOLDER:
                    waiting.appendleft((folder.prefix, None))
                else:
                    waiting.append((folder.prefix, None))
        if not exports:
            where = f"the first {_MOST_LISTINGS} folders under" if waiting else "or under"
            raise ExportRefused(
                f"there is no export in {where} {top}; give the folder that holds its {SUMMARY}, which "
                "`aws dynamodb describe-export` shows as S3Bucket and ExportManifest"
            )
        return exports

    def _of_other_tables(self, where: str, tables: Collection[str]) -> ExportRefused:
        return ExportRefused(
            f"what {where} holds is of another table ({', '.join(sorted(tables))}); "
            f"give an export of {' and of '.join(sorted(self._needed))}"
        )


def _unfinished(folder: Folder) -> ExportRefused:
    return ExportRefused(
        f"{folder} has no {SUMMARY}, so the export is unfinished or has failed, or that file is missing; "
        "check the URI, and wait until `aws dynamodb describe-export` shows it as COMPLETED"
    )
