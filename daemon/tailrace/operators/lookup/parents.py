"""Reading what parents lend, as they are now."""

from collections.abc import Iterable

from tailrace.dynamo.images import image_of
from tailrace.operators.lookup.children import lent_or_nothing
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import fetch_items
from tailrace.plan.joins import Lookup
from tailrace.plan.values import Item, Key


async def lent_now(
    context: OperatorContext, lookup: Lookup, keys: Iterable[Key | None]
) -> dict[Key | None, Item]:
    """Returns what the children of each of these keys should hold."""
    parent = lookup.reference.parent
    wanted = dict.fromkeys(keys)
    items = await fetch_items(context, parent.table, [key for key in wanted if key])

    def lent() -> dict[Key | None, Item]:
        return {key: lent_or_nothing(lookup, image_of(parent, key, item)) for key, item in items.items()}

    found = await context.derive(lent) if items else {}
    return {key: found.get(key, {}) for key in wanted}
