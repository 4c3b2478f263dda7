"""The workers' scratch deployment: its settings, the application's writes, and a recount of its views."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec

from tailrace.admin.selftest import shop_models
from tailrace.admin.selftest.stream_timing import settle_seconds_for, slowest_delay
from tailrace.admin.selftest.trial import Trial, item_key
from tailrace.app import App
from tailrace.compiler.loading import load_plan
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action
from tailrace.dynamo.codec import decode_item, encode_item
from tailrace.plan.values import Value
from tailrace.settings import Settings

_LEASE_SECONDS = 4  # which is how long a killed worker's shards stand still
_RECOUNT_SECONDS = 1
_CATCH_UP_SECONDS = 90
_COMPARED = {"TAKINGS": ("sales", "revenue", "largest"), "RECEIPT": ("amount",)}


@contextmanager
def open_shop(trial: Trial) -> Iterator[App]:
    """Yields the deployment. Its settings are made anew, so that none of the user's can name a table."""
    defaults = Settings()
    # It waits as long as this stream needs, so that a slow stream is reported once, and not here again.
    delay = slowest_delay(trial.require_records())
    settle = max(min(trial.settings.settle_seconds, defaults.settle_seconds), settle_seconds_for(delay))
    with tempfile.TemporaryDirectory(
        prefix="tailrace-selftest-", dir=trial.settings.spill_directory
    ) as folder:
        settings = Settings(
            models=shop_models.__name__,
            table=trial.tables.shop,
            state_table=trial.tables.state,
            log_level=trial.settings.log_level,
            settle_seconds=settle,
            lease_seconds=_LEASE_SECONDS,
            idle_poll_seconds=defaults.poll_seconds,
            spill_directory=Path(folder),  # a killed worker tidies nothing up
        )
        yield App(load_plan(shop_models, table=settings.table), settings, trial.dynamo)


def put_sale(app: App, sale: str, shop: str, amount: Decimal) -> Action:
    fields = encode_item({"saleId": sale, "shopId": shop, "amount": amount})
    return actions.put(app.plan.source_tables[0].name, item_key(f"SALE#{sale}", "SALE") | fields)


def delete_sale(app: App, sale: str) -> Action:
    return actions.delete(app.plan.source_tables[0].name, item_key(f"SALE#{sale}", "SALE"))


class Recount(NamedTuple):
    """How the derived rows compare with the sales."""

    rows: int
    wrong: int


async def recount(app: App) -> Recount:
    """Works the views out from a scan, with none of the code that derives or verifies them."""
    expected: dict[str, list[Value]] = {}
    found: dict[str, list[Value]] = {}
    amounts_by_shop = defaultdict(list)
    for item in await _all_items(app):
        if item["SK"] == "SALE":
            expected[f"RECEIPT#{item['saleId']}"] = [item["amount"]]
            amounts_by_shop[item["shopId"]].append(item["amount"])
        else:
            found[item["PK"]] = [item.get(name) for name in _COMPARED[item["SK"]]]
    for shop, amounts in amounts_by_shop.items():
        expected[f"TAKINGS#{shop}"] = [len(amounts), sum(amounts), max(amounts)]
    keys = expected.keys() | found.keys()
    return Recount(len(keys), wrong=sum(expected.get(key) != found.get(key) for key in keys))


async def wait_for_exact_rows(app: App) -> bool:
    """Returns whether the rows came to match the recount in good time."""
    with anyio.move_on_after(_CATCH_UP_SECONDS + 2 * app.settings.settle_seconds):
        while (await recount(app)).wrong:
            await anyio.sleep(_RECOUNT_SECONDS)
        return True
    return False


async def _all_items(app: App) -> list[dict[str, Value]]:
    items: list[dict[str, Value]] = []

    async def keep(page: reads.ScanPage) -> None:
        items.extend(decode_item(msgspec.json.decode(item)) for _, item in page)

    await reads.scan(app.dynamo, app.plan.source_tables[0], segments=1, receive=keep)
    return items
