"""Reading one file of an export, whole or damaged."""

import gzip
import pickle
import random
import tracemalloc
from decimal import Decimal

import pytest

from tailrace.backfill.export import s3
from tailrace.backfill.export.files import read_file
from tailrace.backfill.export.manifest import Export, ExportFile, ExportRefused
from tailrace.plan.entities import KeyAttribute, TablePlan
from tests.support.exports import BUCKET, MemoryBucket, md5, packed
from tests.support.world import virtual

TABLE = TablePlan("things", (KeyAttribute("id", "B"), KeyAttribute("rank", "N")))
LINE = b'{"Item":{"id":{"B":"YQ=="},"rank":{"N":"1"}}}'
GOOD = gzip.compress(LINE + b"\n", mtime=0)


def thing(rank, text=""):
    return {"id": {"B": "YQ=="}, "rank": {"N": str(rank)}, "text": {"S": text}}


async def keys_in(data, count, checksum=None):
    bucket = MemoryBucket()
    if data is not None:
        bucket.objects["data.gz"] = data
    file = ExportFile("data.gz", count, checksum or md5(data or b""))
    export = pickle.loads(pickle.dumps(Export(TABLE.name, 0, BUCKET, "", (file,))))
    keys = []

    async def receive(page):
        keys.extend(key for key, _ in page)

    await read_file(s3.S3(bucket), export, export.files[0], TABLE, receive)
    return keys


@pytest.mark.parametrize("range_bytes", [1, 50, len(GOOD), 1 << 20])
@pytest.mark.parametrize(
    ("data", "count"),
    [(b"", 0), (packed([]), 0), (GOOD, 1), (GOOD * 3, 3), (gzip.compress(LINE + b"\r\n\n" + LINE), 2)],
    ids=["no bytes", "no items", "one", "several gzip members", "no last line break"],
)
@virtual
async def test_a_whole_file_gives_its_items_however_it_is_cut_into_ranges(
    monkeypatch, range_bytes, data, count
):
    monkeypatch.setattr(s3, "RANGE_BYTES", range_bytes)

    assert await keys_in(data, count) == [(b"a", Decimal(1))] * count


@virtual
async def test_items_of_any_size_come_whole_and_in_order():
    chance = random.Random(1)
    items = [
        thing(rank, chance.choice(["\0", "é", "x"]) * chance.choice([0, 999, 400_000])) for rank in range(20)
    ]

    assert [rank for _, rank in await keys_in(packed(items), 20)] == list(range(20))


@pytest.mark.parametrize(
    ("data", "count", "checksum", "fault"),
    [
        (None, 1, None, "is missing"),
        (GOOD, 1, md5(b"other"), "does not match its MD5 checksum"),
        (GOOD, 2, None, "has an item count of 1, and the manifest says 2"),
        (GOOD * 2, 1, None, "has an item count of 2"),
        (GOOD[:-4], 1, None, "is cut short"),
        (GOOD[:-8] + bytes(8), 1, None, "is not valid gzip"),
        (GOOD + b"more", 1, None, "is not valid gzip"),
        (LINE, 1, None, "is not valid gzip"),
        (gzip.compress(LINE[:-1]), 1, None, "has a line that is not an item"),
        (gzip.compress(b"$ion_1_0 {Item:{rank:6d2}}"), 1, None, "has a line that is not an item"),
        (gzip.compress(b'{"Keys":{},"NewImage":{}}'), 1, None, "has a line that is not an item"),
        (gzip.compress(LINE[:-2] + b',"a":{"S":"\xff"}}}'), 1, None, "has a line that is not an item"),
        (packed([thing(1) | {"text": "secret"}]), 1, None, "has a line that is not an item"),
        (packed([thing(1) | {"text": {"S": 5}}]), 1, None, "has a line that is not an item"),
        (packed([{"id": {"B": "YQ=="}}]), 1, None, "has an item without the key"),
        (packed([thing(1) | {"id": {"S": "secret"}}]), 1, None, "has an item without the key"),
        (packed([thing("secret")]), 1, None, "has an item without the key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@virtual
async def test_a_damaged_file_is_refused_by_name_and_no_item_is_quoted(data, count, checksum, fault):
    with pytest.raises(
        ExportRefused, match=f"s3://exports/data.gz {fault}.*export the table again"
    ) as refusal:
        await keys_in(data, count, checksum)

    assert "secret" not in str(refusal.value)


@virtual
async def test_a_file_with_no_line_break_is_refused_before_it_fills_the_memory():
    data = gzip.compress(bytes(1 << 20)) * 500
    tracemalloc.start()
    try:
        with pytest.raises(ExportRefused, match="longer than any item"):
            await keys_in(data, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 40 << 20
