"""Publishing rows that are folded in shadows: what embedded and sparse rows have in common."""

from abc import abstractmethod
from collections.abc import Collection, Mapping

from tailrace.dynamo.errors import ServiceError
from tailrace.operators.aggregate.row_state import RowState, without_lists
from tailrace.operators.aggregate.rows import AggregateRows, Shown, failure_of
from tailrace.operators.aggregate.shadows import mark_empty
from tailrace.plan.values import Item, Key, Values
from tailrace.rows.expiry import with_time
from tailrace.state.failures import RecordFailure
from tailrace.tasks import for_each


class ShadowedRows(AggregateRows):
    """Copies each shadow to where readers look for it, in the fullest form that DynamoDB takes."""

    async def publish(
        self, rows: Mapping[Key, RowState], fields: Mapping[Key, Values], adopted: Collection[Key] = ()
    ) -> list[RecordFailure]:
        failures = []

        async def publish_one(key: Key) -> None:
            shown = await self.show(key, fields[key], rows[key], adopt=key in adopted)
            if failure := failure_of(self.view, key, rows[key], shown):
                failures.append(failure)

        await for_each(rows, publish_one, self.context.settings.row_concurrency)
        await self.list_if_empty(rows)
        return failures

    async def list_if_empty(self, rows: Mapping[Key, RowState]) -> None:
        empty = [key for key, row in rows.items() if row.exists and row.blank]
        await mark_empty(self.layout, empty, self.context.settings.row_concurrency)

    async def show(self, key: Key, fields: Values, row: RowState, adopt: bool) -> Shown:
        fields = with_time(fields, await self.layout.expiry.time(key))
        forms = [Shown.SUMS, Shown.NOTHING]
        if not row.too_big:
            forms.insert(0, Shown.WHOLE)
        for form in forms:
            try:
                return await self._write(key, row, form, self._content(fields, row, form), adopt)
            except ServiceError as error:
                if not error.refuses_item:
                    raise
        return Shown.NOTHING

    def _content(self, fields: Values, row: RowState, form: Shown) -> Item | None:
        if form is Shown.NOTHING:
            return None
        if form is Shown.SUMS:
            row = without_lists(row)
        return self.layout.shown(fields, row)

    @abstractmethod
    async def _write(self, key: Key, row: RowState, form: Shown, content: Item | None, adopt: bool) -> Shown:
        """Publishes one form of the row, and returns `form` if that is what readers then see."""
