"""Which export a URI stands for, and which exports are refused from their manifests."""

import json
from dataclasses import replace

import anyio
import pytest

from tailrace.admin.exports import choose_exports
from tailrace.backfill.export.manifest import ExportRefused
from tailrace.backfill.export.s3 import S3, Denied
from tailrace.backfill.export.uri import parse_uri
from tailrace.dynamo.transport import Reply
from tailrace.errors import Transient, UsageError
from tests.scenarios.models import Takings, sale
from tests.support.exports import MemoryBucket, export_of
from tests.support.world import HOUR, World, refusal, virtual

ARN_OF_ANOTHER = "arn:aws:dynamodb:us-east-1:000000000000:table/other"


class Shop(World):
    def __init__(self):
        super().__init__([Takings])
        self.put(sale(1), sale(2))
        self.bucket = MemoryBucket()

    def export(self, **options):
        export = export_of(self.store, self.table, **options)
        self.bucket.add(export)
        return export

    async def chosen(self, *uris):
        exports = await self.bucket.chosen(self.app(), uris, "rebuild")
        return exports.by_table[self.table]

    async def refused(self, *uris):
        """Returns the refusal, which nothing may have been written before."""
        with pytest.raises(ExportRefused) as raised:
            await self.chosen(*uris)
        assert self.state_rows() == []
        return str(raised.value)

    def describe_export(self, reply):
        async def intercept(name, operation, body):
            return reply if operation == "DescribeExport" else None

        self.intercept = intercept


def described(**fields):
    description = {"ExportStatus": "COMPLETED", "ExportFormat": "DYNAMODB_JSON", **fields}
    return Reply(200, json.dumps({"ExportDescription": description}).encode(), 0)


@virtual
async def test_any_uri_in_an_export_or_above_it_finds_it():
    shop = Shop()
    export = shop.export(prefix="daily/sales/")
    inside = ["", "manifest-summary.json", "manifest-files.json", "data/", "data/0.json.gz"]
    above = ["", "/", "/daily", "/daily/sales/", "/daily/sales/AWSDynamoDB"]
    uris = [export.uri[:-1], *(export.uri + end for end in inside), *(f"s3://exports{end}" for end in above)]

    for uri in uris:
        chosen = await shop.chosen(uri)
        assert (chosen.uri, chosen.count, len(chosen.files)) == (export.uri, 2, 4)
    assert (await shop.chosen(*uris)).uri == export.uri


@pytest.mark.parametrize(
    "uri",
    [
        "",
        "bucket/key",
        "s3://",
        "s3:///key",
        "s3://a b/c",
        "https://b.s3.amazonaws.com/k?secret",
        "s3://bkt/\n",
    ],
)
def test_what_is_no_s3_uri_is_a_mistake_in_usage(uri):
    with pytest.raises(UsageError, match="--from-export takes s3://BUCKET") as raised:
        parse_uri(uri)

    assert "secret" not in str(raised.value)


@virtual
async def test_an_export_that_was_moved_to_another_folder_is_read_there():
    shop = Shop()
    export = shop.export()
    shop.bucket.objects = {key.replace(export.folder, "copy/"): one for key, one in export.objects().items()}

    chosen = await shop.chosen("s3://exports/copy")

    assert {file.key for file in chosen.files} == {key for key in shop.bucket.objects if "/data/" in key}


@virtual
async def test_under_a_prefix_the_newest_usable_export_of_the_table_is_taken():
    shop = Shop()
    for _ in range(5):
        await anyio.sleep(HOUR)
        wanted = shop.export()
    for unusable in ({"outputFormat": "ION"}, {"tableArn": ARN_OF_ANOTHER}, {}):
        await anyio.sleep(HOUR)
        last = shop.export(**unusable)
    del shop.bucket.objects[last.folder + "manifest-summary.json"]

    assert (await shop.chosen("s3://exports")).uri == wanted.uri


@virtual
async def test_a_prefix_says_why_none_of_its_exports_will_do():
    shop = Shop()
    assert "there is no export in or under s3://exports/daily/" in await shop.refused("s3://exports/daily")
    shop.export(tableArn=ARN_OF_ANOTHER)
    assert "is of another table (other); give an export of sales" in await shop.refused("s3://exports")
    unfinished = shop.export(s3Prefix="unfinished")
    del shop.bucket.objects[unfinished.folder + "manifest-summary.json"]
    assert "unfinished or has failed" in await shop.refused("s3://exports")
    shop.export(outputFormat="ION")
    assert "Amazon Ion" in await shop.refused("s3://exports")


@virtual
async def test_the_search_under_a_prefix_is_bounded():
    shop = Shop()
    shop.bucket.objects = {f"lake/{number}/part": b"" for number in range(500)}

    assert "no export in the first 200 folders under" in await shop.refused("s3://exports")


@virtual
async def test_two_exports_of_one_table_are_a_mistake_in_usage():
    shop = Shop()

    with pytest.raises(UsageError, match="both exports of table sales"):
        await shop.chosen(shop.export().uri, shop.export(prefix="again/").uri)


INCREMENTAL = {"exportType": "INCREMENTAL_EXPORT", "exportTime": None, "exportToTime": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("summary", "cause"),
    [
        ({"tableArn": ARN_OF_ANOTHER}, "of another table (other); give an export of sales"),
        ({"tableArn": "arn:aws:dynamodb:eu-west-1:1:table/sales"}, "check the region and the account"),
        (INCREMENTAL, "is incremental"),
        ({"outputFormat": "ION"}, "with --export-format DYNAMODB_JSON"),
        ({"filterSpecification": {"projectionExpression": "PK"}}, "is filtered or projected"),
        ({"itemCount": 3}, "manifest-files.json counts 2 items, and the summary 3"),
        ({"itemCount": "two"}, "is not an export's summary"),
        ({"tableArn": None, "exportArn": None, "tableId": None}, "names no table"),
        ({"tableArn": None, "exportArn": None, "tableId": "x"}, "of another table (with the id x)"),
        ({"exportTime": "2999-01-01T00:00:00Z", "tableId": None}, "in the future"),
        ({"exportTime": None}, "has no exportTime"),
        ({"exportTime": "2999-01-01T00:00:00Z"}, "in the future"),
    ],
)
@virtual
async def test_an_export_is_refused_for_what_its_summary_says(summary, cause):
    shop = Shop()

    assert cause in await shop.refused(shop.export(**summary).uri)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (described(FilterSpecification={"FilterExpression": "a = b"}), "is filtered or projected"),
        (described(FilterSpecification={"ProjectionExpression": "PK"}), "is filtered or projected"),
        (described(FilterSpecification={"KeyConditionExpression": "PK = :a"}), "is filtered or projected"),
        (described(ExportType="INCREMENTAL_EXPORT"), "is incremental"),
        (described(ExportFormat="ION"), "Amazon Ion"),
        (described(ExportStatus="FAILED", FailureCode="S3AccessDenied"), "has failed (S3AccessDenied)"),
        (described(ExportTime=1000), "is too old"),
        (refusal("AccessDeniedException"), "`tailrace iam --from-export S3_URI`"),
    ],
)
@virtual
async def test_an_export_is_refused_for_what_dynamodb_says_of_it(reply, cause):
    shop = Shop()
    uri = shop.export().uri
    shop.describe_export(described(FilterSpecification={}))
    assert await shop.chosen(uri)

    shop.describe_export(reply)

    assert cause in await shop.refused(uri)


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("manifest-summary.json", None, "unfinished or has failed"),
        ("manifest-summary.json", lambda text: text[:-9], "is not an export's summary"),
        ("manifest-summary.json", lambda text: text.replace(b"AES", b"DES"), "does not match its MD5"),
        ("manifest-files.json", None, "manifest-files.json is missing"),
        ("manifest-files.json", lambda text: text[:-9], "is not a list of an export's files"),
        ("manifest-files.json", lambda text: text.partition(b"\n")[2], "counts 1 items"),
        ("manifest-files.json", lambda text: text.replace(b"1.json", b"0.json"), "lists a file twice"),
        ("manifest-files.json", lambda text: text.replace(b"0-1", b"0-2"), "does not match its MD5"),
        (f"data/{3:026}.json.gz", None, "3.json.gz is missing"),
    ],
)
@virtual
async def test_a_missing_or_damaged_manifest_and_a_missing_file_show_at_once(name, spoil, cause):
    shop = Shop()
    export = shop.export()
    text = shop.bucket.objects.pop(export.folder + name)
    if spoil:
        shop.bucket.objects[export.folder + name] = spoil(text)

    assert cause in await shop.refused(export.uri)


@virtual
async def test_an_export_that_is_named_needs_no_right_to_list_and_no_md5_files():
    shop = Shop()
    export = shop.export()

    async def deny(key):
        if key.endswith(".md5") or key not in shop.bucket.objects:
            raise Denied("denied")

    shop.bucket.intercept = deny

    assert await shop.chosen(export.uri)


@pytest.mark.parametrize("kept", ["tableId", "tableArn", "exportArn"])
@virtual
async def test_a_summary_needs_only_its_table_its_time_and_its_list_of_files(kept):
    shop = Shop()
    export = shop.export()
    export.summary = {name: export.summary[name] for name in (kept, "exportTime", "manifestFilesS3Key")}
    shop.bucket.add(export)

    for uri in (export.uri, "s3://exports"):
        assert (await shop.chosen(uri)).count == 2
    shop.describe_export(described(FilterSpecification={"FilterExpression": "a = b"}))
    assert "is filtered" in await shop.refused(export.uri)


@virtual
async def test_an_empty_list_of_files_is_refused_unless_the_summary_counts_no_items():
    shop = Shop()
    assert (await shop.chosen(shop.export(files=[]).uri)).count == 0

    assert "lists no file" in await shop.refused(shop.export(files=[], itemCount=None).uri)


@pytest.mark.parametrize(
    "reply",
    [
        refusal("ValidationException"),
        refusal("AccessDeniedException"),
        Reply(500, b"not implemented", 0),
        Reply(404, b"<html>", 0),
        Reply(200, b"{}", 0),
    ],
)
@virtual
async def test_an_emulator_need_not_describe_the_export(reply):
    shop = Shop()
    folder = parse_uri(shop.export().uri)
    shop.describe_export(reply)

    with anyio.fail_after(10):
        assert await choose_exports(shop.app(), S3(shop.bucket, is_emulated=True), [folder], "rebuild")


@virtual
async def test_aws_must_describe_the_export():
    shop = Shop()
    folder = parse_uri(shop.export().uri)
    shop.describe_export(Reply(500, b"", 0))
    app = shop.app()
    app.dynamo = replace(app.dynamo, patience=5)

    with pytest.raises(Transient, match="DescribeExport"):
        await choose_exports(app, S3(shop.bucket), [folder], "rebuild")


@virtual
async def test_an_export_cannot_be_much_older_than_its_table():
    shop = Shop()
    assert await shop.chosen(shop.export(time=shop.store.clock() - 60).uri)

    assert "older than the stream reaches" in await shop.refused(
        shop.export(time=shop.store.clock() - HOUR).uri
    )


@virtual
async def test_a_stream_that_was_replaced_in_the_second_of_its_tables_creation_is_not_its_first():
    shop = Shop()
    await anyio.sleep(0.01)
    uri = shop.export().uri
    await anyio.sleep(0.01)
    shop.set_stream("NEW_AND_OLD_IMAGES")

    assert "stream was enabled or replaced at" in await shop.refused(uri)


@pytest.mark.parametrize("summary", [{}, {"tableId": None}])
@virtual
async def test_an_export_of_a_table_that_was_deleted_and_created_again_is_refused(summary):
    shop = Shop()
    uri = shop.export(**summary).uri
    await anyio.sleep(10)
    shop.store.call("DeleteTable", TableName=shop.table)
    await shop.create_missing_tables()

    with pytest.raises(ExportRefused, match="another table named sales, which has since been deleted"):
        await shop.chosen(uri)


@virtual
async def test_an_export_is_too_old_once_its_two_minutes_are_beyond_the_streams_lifetime():
    shop = Shop()
    uri = shop.export().uri
    await anyio.sleep(23.5 * HOUR - 125)
    assert await shop.chosen(uri)

    await anyio.sleep(10)

    assert "is too old" in await shop.refused(uri)


@virtual
async def test_a_replaced_stream_must_be_two_minutes_older_than_the_export():
    shop = Shop()
    await anyio.sleep(HOUR)
    shop.set_stream("NEW_AND_OLD_IMAGES")
    await anyio.sleep(119)
    assert "stream was enabled or replaced at" in await shop.refused(shop.export().uri)

    await anyio.sleep(2)

    assert await shop.chosen(shop.export().uri)
