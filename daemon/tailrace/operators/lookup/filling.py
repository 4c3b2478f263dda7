"""Giving a view's row its looked-up fields as it is put, so that no reader sees it without them.

This is only a good guess. The row comes back on the stream, and is checked then.
"""

from collections.abc import Sequence

import msgspec

from tailrace.dynamo.codec import decode_item, too_big
from tailrace.errors import BadRecord
from tailrace.operators.lookup.children import parent_named_on
from tailrace.operators.lookup.parents import lent_now
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.values import Item
from tailrace.rows.layout import RowLayout

_MOST_BYTES = 3 << 20  # that the rows of one transaction may gain, within DynamoDB's 4 MB


async def filled(layout: RowLayout, context: OperatorContext, rows: Sequence[Item]) -> list[Item]:
    """Returns each row with what its parents lend, if DynamoDB will take it so."""
    rows = list(rows)
    room = _MOST_BYTES
    for lookup in layout.view.lookups:
        parents = [parent_named_on(row, lookup) for row in rows]
        lent = await lent_now(context, lookup, parents)
        for place, parent in enumerate(parents):
            size = len(msgspec.json.encode(lent[parent]))
            row = rows[place] | lent[parent]
            if size <= room and not too_big(row) and _is_indexable(layout, lent[parent]):
                rows[place] = row
                room -= size
    return rows


def _is_indexable(layout: RowLayout, lent: Item) -> bool:
    try:
        layout.require_indexable(
            decode_item({name: lent[name] for name in layout.index_keys if name in lent})
        )
    except BadRecord:
        return False
    return True
