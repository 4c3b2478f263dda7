"""The PostgreSQL sink on a real server: columns, names, the version guard, rejected rows and verify.

test_postgres_rebuilds.py and test_postgres_connections.py have the rest.
"""

import asyncio
import random
from decimal import Decimal

import pytest

import tailrace as tr
from benchmarks.sinks import postgres as benchmark
from benchmarks.sizes import SMOKE
from benchmarks.workload import Inexact
from tailrace.engine.redrive import redrive
from tailrace.operators.delivery.identity import document_id
from tailrace.operators.protocols import LetterStays
from tailrace.sinks import Batch, Kind, Record, SetupError, UsageError
from tailrace.sinks.postgres import reading, writing
from tests.integration.sinks.cases_postgres import PostgresCase, quoted
from tests.support.postgres import USER
from tests.support.sinks import FIRST, SECOND, assert_holds, document, record
from tests.support.site import QUICK, Good, Site, good
from tests.support.world import World, until

HOSTILE = "'); DROP TABLE x; -- \"%s %(a)s $1 $$ {0} \\ \\u0000 é🐟"


@pytest.fixture
async def case(start_case):
    return await start_case(PostgresCase)


def noise(length, seed=0):
    """Returns text that hardly compresses."""
    chance = random.Random(seed)
    return "".join(chr(chance.randrange(33, 127)) for _ in range(length))


def titled(*titles, version=2):
    return [record(f"row {number}", version, document(title)) for number, title in enumerate(titles)]


def column_types(case):
    return case.server.query(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = $1::regclass ORDER BY attnum",
        case.view,
    )


def indexes(case):
    """Returns the method and the columns of each index."""
    definitions = case.server.query(
        "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = $1::regclass", case.table
    )
    return sorted(definition.partition(" USING ")[2] for (definition,) in definitions)


async def read_back(sink, ids=None):
    return [pair async for pair in sink.documents(FIRST, ids)]


# Columns


async def test_each_field_is_a_typed_column_of_a_relation_in_public(case):
    await case.published()
    assert case.view == f'"public"."{case.projection}"'
    assert column_types(case) == [
        ("_tr_id", "text"),
        ("title", "text"),
        ("count", "numeric"),
        ("price", "numeric"),
        ("blob", "bytea"),
        ("flag", "boolean"),
        ("tags", "jsonb"),
        ("extra", "jsonb"),
    ]


async def test_the_extremes_of_dynamodbs_numbers_are_exact_in_columns_json_and_verify(case):
    sink = await case.published()
    nines = "9." + "9" * 37
    numbers = [
        Decimal(text) for text in (f"{nines}E+125", f"-{nines}E+125", "1E-130", f"{nines}E-130", "0.1")
    ]
    rows = [
        record(str(place), 2, document("t", count=2**63 + place, price=number, extra={"n": number}))
        for place, number in enumerate(numbers)
    ]
    assert not await sink.write(Batch(FIRST, rows))
    found = case.server.query(f"SELECT count, price, (extra -> 'n')::numeric FROM {case.view} ORDER BY 1")
    assert found == [(2**63 + place, number, number) for place, number in enumerate(numbers)]
    assert [row["price"] for _, row in await read_back(sink)] == numbers
    assert await read_back(sink) == [(one.id, sink.stored_form(one.document)) for one in rows]


async def test_a_null_or_absent_field_is_sql_null_and_not_json_null(case):
    sink = await case.published()
    assert not await sink.write(Batch(FIRST, [record("a", 2, {"title": "null", "extra": None})]))
    nulls = "SELECT title, num_nulls(count, price, blob, flag, tags, extra)"
    assert case.server.query(f"{nulls} FROM {case.view}") == [("null", 6)]


async def test_a_plain_dict_is_one_column_of_json(case):
    case.columns = {}
    sink = await case.published()
    whole = {HOSTILE: HOSTILE, "": None, "x" * 300: [Decimal("0.1"), b"\x00"], "xmin": {"_tr_id": 1}}
    rows = [record("a", 2, whole), record("empty", 2, {})]
    assert not await sink.write(Batch(FIRST, rows))
    assert column_types(case) == [("_tr_id", "text"), ("document", "jsonb")]
    await assert_holds(case, rows)


async def test_the_most_fields_that_postgres_takes_work_and_one_more_is_refused(case):
    case.columns = {f"f{number}": Kind("boolean") for number in range(1599)}
    sink = await case.published()
    row = record("a", 2, dict.fromkeys(case.columns, True))
    assert not await sink.write(Batch(FIRST, [row]))
    assert await read_back(sink) == [(row.id, row.document)]
    case.columns = case.columns | {"more": Kind("text")}
    with pytest.raises(UsageError, match="at most 1599 fields"):
        await case.open()


# Names


async def test_names_and_values_stay_text_through_writes_verify_and_rebuilds(case):
    fields = [HOSTILE, "xmin", "ctid", "select", "a", "A", "id", "cells", "stored", "excluded", "é" * 31]
    fields += ["x" * 62 + "1", "x" * 62 + "2"]
    case.schema = HOSTILE
    case.prefix = "\"'%s{}$1\\;"
    case.columns = dict.fromkeys(fields, Kind("text"))
    case.key_fields = ("xmin",)
    case.options = {"indexes": [[HOSTILE, "select"], *fields[-2:]]}
    case.server.query(f"CREATE SCHEMA {quoted(HOSTILE)} AUTHORIZATION {USER}")
    rows = [Record("'\"\\%s,{NULL}", {}, 2, {field: field + HOSTILE for field in fields})]
    sink = await case.published()
    assert not await sink.write(Batch(FIRST, rows))
    await assert_holds(case, rows)
    assert await read_back(sink, [rows[0].id]) == [(rows[0].id, rows[0].document)]

    case.server.query(f"CREATE INDEX {quoted(HOSTILE[:20])} ON {case.table} ({quoted(HOSTILE)})")
    case.server.query(f"GRANT SELECT ({quoted(HOSTILE)}, xmin) ON {case.view} TO PUBLIC")
    case.server.query(f"COMMENT ON VIEW {case.view} IS 'it''s \\ 100%'")
    del case.columns["a"], rows[0].document["a"]
    sink = await case.published(SECOND)
    assert not await sink.write(Batch(SECOND, rows))
    await assert_holds(case, rows)
    assert case.server.query("SELECT obj_description($1::regclass)", case.view) == [("it's \\ 100%",)]
    assert not await sink.write(Batch(SECOND, [Record(rows[0].id, {}, 4, None)]))
    await assert_holds(case, [])


async def test_the_longest_names_that_differ_only_at_the_end_stay_apart(start_case):
    cases = [await start_case(PostgresCase) for _ in range(3)]
    stem = cases[0].projection.ljust(62, "x")
    for one, last in zip(cases, "abA", strict=True):
        one.projection = stem + last
        assert not await (await one.published()).write(Batch(FIRST, titled(last)))
    for one in cases:
        await assert_holds(one, titled(one.projection[-1]))


@pytest.mark.parametrize("name", ["x" * 64, "é" * 32, "", "a\x00b", "\ud800", "_tr_id"], ids=ascii)
async def test_a_field_name_that_postgres_would_cut_or_refuse_is_refused_at_once(case, name):
    case.columns = {name: Kind("text")}
    with pytest.raises(UsageError, match=r"rename the field .* 63 bytes"):
        await case.open()


async def test_a_view_or_schema_name_that_postgres_would_cut_is_refused_at_once(case):
    with pytest.raises(UsageError, match=r"shorten its name, or change TAILRACE_SINKS__OUT__PREFIX"):
        await case.open(prefix="x" * (64 - len(case.projection)))
    with pytest.raises(UsageError, match=r"OUT__SCHEMA: .* 63 bytes"):
        await case.open(schema="x" * 64)


# Indexes


async def test_key_fields_and_declared_fields_are_indexed_in_every_generation(case):
    case.key_fields = ("title", "count", "not mapped")
    case.options = {"indexes": ["title", ["flag", "price"], "tags"]}
    wanted = ["btree (_tr_id)", "btree (count)", "btree (flag, price)", "btree (title)", "gin (tags)"]
    for generation in (FIRST, SECOND):
        sink = await case.published(generation)
        assert indexes(case) == wanted
    assert not await sink.write(Batch(SECOND, titled(*map(str, range(2000)))))
    plan = case.server.query(f"EXPLAIN SELECT * FROM {case.view} WHERE title = '7'")
    assert "_tr_index_title_" in str(plan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": ["title"]}, "no option 'index'"),
        ({"indexes": "title"}, "indexes is a list"),
        ({"indexes": ["titel"]}, "'titel' must name 1 to 32 of the fields title, count"),
        ({"indexes": [[]]}, "must name 1 to 32"),
        ({"indexes": [{"title": 1}]}, "must name 1 to 32"),
        ({"indexes": [["title", "tags"]]}, "an index of its own"),
    ],
)
async def test_a_mistake_in_the_options_is_refused_at_once(case, options, message):
    case.options = options
    with pytest.raises(UsageError, match=message):
        await case.open()


async def test_the_longest_random_keys_are_stored_and_indexed(case):
    case.columns = {"pk": Kind("text"), "sk": Kind("binary")}
    case.key_fields = ("pk", "sk")
    sink = await case.published()
    keys = [{"pk": noise(2048), "sk": random.Random(0).randbytes(1023) + last} for last in (b"a", b"b")]
    rows = [Record(document_id(key.values()), key, 2, key) for key in keys]
    assert not await sink.write(Batch(FIRST, rows))
    await assert_holds(case, rows)
    assert len(await case.read()) == 2


# The version guard


@pytest.mark.parametrize("seed", range(3))
async def test_the_highest_version_wins_in_any_order_even_within_a_batch(case, seed):
    chance = random.Random(seed)
    sink = await case.published()
    versions = [0, 1, 2, 2**40, 2**63 - 1]
    records = [
        record(str(row), version, chance.choice([None, document(f"{row} at {version}")]))
        for row in range(20)
        for version in chance.sample(versions, 3)
    ]
    arrivals = chance.sample(records * 2, len(records) * 2)
    for start in range(0, len(arrivals), 15):
        assert not await sink.write(Batch(FIRST, arrivals[start : start + 15]))
        await assert_holds(case, arrivals[: start + 15])


async def test_a_deletion_wins_a_tie_in_either_order(case):
    sink = await case.published()
    for name, documents in {"a": [document("a"), None], "b": [None, document("b")]}.items():
        for one in documents:
            assert not await sink.write(Batch(FIRST, [record(name, 2, one)]))
    assert await case.read() == {}


async def test_a_deletion_that_waits_for_an_insert_removes_its_row_at_any_default_isolation(case):
    sink = await case.published()
    other = await case.open(url=case.server.url + "?options=-cdefault_transaction_isolation%3Dserializable")
    blocker = case.session()
    with blocker.transaction():
        blocker.execute(f"LOCK {case.table} IN SHARE MODE")
        insert = asyncio.create_task(sink.write(Batch(FIRST, [record("a", 2, document("brief"))])))
        await until(lambda: case.waiting_sessions() == 1, every=0.01)
        deletion = asyncio.create_task(other.write(Batch(FIRST, [record("a", 4, None)])))
        await until(lambda: case.waiting_sessions() == 2, every=0.01)
    assert await asyncio.gather(insert, deletion) == [{}, {}]
    assert await case.read() == {}


async def test_batches_in_opposite_orders_do_not_deadlock(case):
    sinks = [await case.published(), await case.open()]
    assert not await sinks[0].write(Batch(FIRST, titled(*"abc")))
    newest = titled(*"ghi", version=6)
    batches = [titled(*"def", version=4), newest[::-1]]
    blocker = case.session()
    with blocker.transaction():  # so that each would hold one end, and wait for the middle
        blocker.execute(f"SELECT FROM {case.versions} WHERE id = $1 FOR UPDATE", [newest[1].id])
        writes = asyncio.gather(*(s.write(Batch(FIRST, b)) for s, b in zip(sinks, batches, strict=True)))
        await until(lambda: case.waiting_sessions() == 2, every=0.01)
    assert await writes == [{}, {}]
    await assert_holds(case, newest)


# Rejected rows


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"title": "private\x00"}, "Field title holds a NUL"),
        ({"title": "private\\\x00"}, "Field title holds a NUL"),
        ({"extra": {"private\x00": 1}}, "Field extra holds a NUL"),
        ({"tags": {"private\x00"}}, "Field tags holds a NUL"),
        ({"count": "12"}, "Field count is declared as integer, but holds str"),
        ({"count": True}, "Field count is declared as integer, but holds bool"),
        ({"flag": "yes"}, "Field flag is declared as boolean, but holds str"),
        ({"title": 12}, "Field title is declared as text, but holds int"),
        ({"price": Decimal("NaN")}, "NaN"),
        ({"private": 1}, "does not declare"),
        ({"title": "x" * (4 << 20)}, "larger than 4 MiB"),
    ],
    ids=range(11),
)
async def test_a_value_that_postgres_would_refuse_or_convert_is_rejected_alone(case, fields, reason):
    sink = await case.published()
    rows = titled("before", "after")
    rejected = await sink.write(Batch(FIRST, [rows[0], record("bad", 2, document("t") | fields), rows[1]]))
    assert list(rejected) == [1]
    assert reason in rejected[1]
    assert "private" not in rejected[1]
    await assert_holds(case, rows)


RAISING = """
    CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF starts_with(coalesce(NEW.title, OLD.title), 'private') THEN
            RAISE '%', coalesce(NEW.title, OLD.title) USING ERRCODE = '42501';
        END IF;
        RETURN NULL;
    END $$;
"""
REFUSALS = {
    "check": (
        "ALTER TABLE {table} ADD CONSTRAINT decent CHECK (NOT starts_with(title, 'private'))",
        "the constraint or index decent does not allow it",
    ),
    "cast": ("CREATE INDEX ON {table} ((title::int))", "InvalidTextRepresentation, SQLSTATE 22P02"),
    "called a syntax error": ("CREATE INDEX ON {table} (to_tsquery('simple', title))", "SQLSTATE 42601"),
    "called a missing table": (
        "ALTER TABLE {table} ADD CHECK (title !~ '^private' OR left(title, 7)::regclass > 0)",
        "SQLSTATE 42P01",
    ),
    "a limit that quotes": (
        "CREATE INDEX ON {table} ((regexp_replace(title, '[^a-z0-9]', 'x', 'g')::tsquery))",
        "SQLSTATE 54000",
    ),
    "long index entry": ("CREATE INDEX ON {table} (title)", "exceeds btree version 4 maximum 2704"),
    "trigger": (
        RAISING + "CREATE TRIGGER t AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()",
        "a trigger or function raised an error",
    ),
    "at commit": (
        RAISING + "CREATE CONSTRAINT TRIGGER t AFTER INSERT ON {table} INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION {name}()",
        "a trigger or function raised an error",
    ),
}


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_rows_that_the_server_rejects_are_found_and_the_rest_of_the_batch_lands(case, refusal):
    statement, reason = REFUSALS[refusal]
    sink = await case.published()
    case.server.query(statement.format(table=case.table, name=f"f{case.projection}"))
    bad = {0, 500, 501, writing.CHUNK_ROWS + 9}
    private = "private" + noise(3500)
    rows = titled(*(private if place in bad else str(place) for place in range(writing.CHUNK_ROWS + 10)))
    rejected = await sink.write(Batch(FIRST, rows))
    assert rejected.keys() == bad
    assert all(reason in text and "private" not in text for text in rejected.values()), rejected
    await assert_holds(case, [one for place, one in enumerate(rows) if place not in bad])
    assert list(await sink.write(Batch(FIRST, rows[:2]))) == [0], "a crash may have lost its dead letter"


async def test_a_character_that_the_databases_encoding_lacks_is_one_rejection(case):
    case.server.query(f"CREATE DATABASE {case.projection} OWNER {USER} TEMPLATE template0 ENCODING LATIN1")
    sink = await case.published(url=case.server.url.removesuffix("postgres") + case.projection)
    assert list(await sink.write(Batch(FIRST, titled("é", "🐟")))) == [1]
    assert [row["title"] for _, row in await read_back(sink)] == ["é"]


async def test_a_refused_deletion_pauses_since_a_dead_letter_would_leave_the_row_in_sight(case):
    sink = await case.published()
    (row,) = titled("private")
    assert not await sink.write(Batch(FIRST, [row]))
    trigger = RAISING + "CREATE TRIGGER t AFTER DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"
    case.server.query(trigger.format(table=case.table, name=f"f{case.projection}"))
    deletion = Batch(FIRST, [record("row 0", 4, None)])
    with pytest.raises(SetupError, match="refuses to delete") as refusal:
        await sink.write(deletion)
    assert "private" not in str(refusal.value)
    case.server.query(f"DROP TRIGGER t ON {case.table}")
    assert not await sink.write(deletion)
    assert await case.read() == {}


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ("ALTER TABLE {table} DROP CONSTRAINT {key}", "42P10.* Undo what was changed by hand"),
        (
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW = NEW.gone; END';"
            "CREATE TRIGGER t BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()",
            "42703.* Correct or drop the trigger or function",
        ),
    ],
    ids=["no primary key", "a broken trigger"],
)
async def test_a_table_that_would_refuse_any_row_pauses_and_rejects_none(case, change, advice):
    sink = await case.published()
    key = case.table.partition(".")[2].removesuffix('"') + '_pkey"'
    case.server.query(change.format(table=case.table, key=key, name=f"f{case.projection}"))
    with pytest.raises(SetupError, match=advice):
        await sink.write(Batch(FIRST, titled("a", "b")))


async def test_a_revoked_privilege_pauses_and_rejects_no_row(case):
    sink = await case.published()
    case.server.query(f"REVOKE INSERT ON {case.table} FROM {USER}")
    with pytest.raises(SetupError, match="permission denied for table"):
        await sink.write(Batch(FIRST, titled("a")))
    with pytest.raises(SetupError, match="Run GRANT ALL ON") as refusal:
        await sink.check()
    case.server.query(str(refusal.value).partition("Run ")[2].rstrip("."))
    assert not await sink.write(Batch(FIRST, titled("a")))
    await assert_holds(case, titled("a"))


# Verify, and a real worker


async def test_reading_back_goes_by_pages_of_few_rows_or_few_bytes(case, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_ROWS", 40)
    monkeypatch.setattr(reading, "PAGE_BYTES", 50_000)
    pages = []

    async def noting(*arguments, fetch=reading.fetch):
        pages.append(await fetch(*arguments))
        return pages[-1]

    monkeypatch.setattr(reading, "fetch", noting)
    sink = await case.published()
    rows = titled(*["x" * 30_000] * 10, *map(str, range(250)))
    assert not await sink.write(Batch(FIRST, rows))
    wanted = sorted((one.id, sink.stored_form(one.document)) for one in rows)
    assert await read_back(sink) == wanted
    assert await read_back(sink, [one.id for one in rows * 2]) == wanted
    assert max(map(len, pages)) == 40
    assert max(sum(len(cells) for _, cells in page) for page in pages) < 50_000 + 31_000


async def test_verify_finds_what_was_changed_by_hand_and_a_rebuild_repairs_it(case):
    site = Site(case)
    site.world.put(good("kept", price=Decimal("0.10"), blob=bytes(range(256))), good("lost"), good("bent"))
    async with site.running():
        (verdict,) = await site.command("verify")
        assert (verdict.rows, verdict.drift, verdict.skipped) == (3, 0, "")
        case.server.query(
            f"DELETE FROM {case.view} WHERE title = 'lost';"
            f"UPDATE {case.view} SET price = price + 1e-37 WHERE title = 'bent';"
            f"INSERT INTO {case.view} (_tr_id) VALUES ('stray'), ('')"
        )
        (verdict,) = await site.command("verify")
        found = {difference.key["id"]: difference.kind for difference in verdict.differences}
        assert found == {"lost:r": "missing", "bent:r": "wrong", "stray": "extra", "": "extra"}
        case.server.query(f"DROP VIEW {case.view}")
        assert await site.command("rebuild") == {site.name: None}
    await site.assert_mirrors()


@pytest.mark.parametrize("dropped", ["VIEW {view}", "TABLE {table} CASCADE"], ids=["view", "table"])
async def test_what_was_dropped_by_hand_is_reported_and_does_not_stop_a_rebuild(case, dropped):
    sink = await case.published()
    case.server.query("DROP " + dropped.format(view=case.view, table=case.table))
    with pytest.raises(SetupError, match=f"is gone. Run `tailrace rebuild {case.projection}`"):
        await read_back(sink)
    await sink.check()
    sink = await case.published(SECOND)
    assert not await sink.write(Batch(SECOND, titled("back")))
    await assert_holds(case, titled("back"))
    assert await case.generations() == {SECOND.label}


@pytest.mark.parametrize(
    "change",
    [
        "CREATE OR REPLACE VIEW {view} AS SELECT * FROM {table} WHERE title <> 'a'",
        "CREATE OR REPLACE VIEW {view} AS SELECT _tr_id, upper(title) AS title FROM {table}",
        "ALTER VIEW {view} RENAME title TO name",
    ],
    ids=["fewer rows", "other values", "another name"],
)
async def test_a_view_that_was_redefined_by_hand_is_reported_and_a_rebuild_restores_it(case, change):
    case.columns = {"title": Kind("text")}
    rows = [record("a", 2, {"title": "a"})]
    sink = await case.published()
    case.server.query(f"ALTER VIEW {case.view} SET (security_barrier)")
    assert await read_back(sink) == []
    case.server.query(change.format(view=case.view, table=case.table))
    with pytest.raises(SetupError, match=f"changed by hand.* Run `tailrace rebuild {case.projection}`"):
        await read_back(sink)
    sink = await case.published(SECOND)
    assert not await sink.write(Batch(SECOND, rows))
    assert [pair async for pair in sink.documents(SECOND)] == [(rows[0].id, {"title": "a"})]
    await assert_holds(case, rows)


async def test_a_rejected_row_is_one_dead_letter_leaves_the_view_and_can_be_redriven(case):
    site = Site(case)
    site.world.put(good("turns bad"))
    async with site.running():
        case.server.query(f"ALTER TABLE {case.table} ADD CONSTRAINT few CHECK (count < 10)")
        site.world.put(good("before"), good("turns bad", count=99), good("after"))
        await site.drained()
    await site.assert_mirrors(but=["turns bad"])
    (letter,) = await site.world.letters(site.name)
    assert "the constraint or index few" in letter.reason
    assert [one.kind for one in (await site.command("verify"))[0].differences] == ["rejected"]
    async with site.deployed() as app:
        with pytest.raises(LetterStays, match="few"):
            await redrive(app, letter)
        case.server.query(f"ALTER TABLE {case.table} DROP CONSTRAINT few")
        await redrive(app, letter)
    await site.assert_mirrors()
    assert await site.world.letters(site.name) == []


@pytest.mark.parametrize("whole", [False, True], ids=["fields", "whole"])
async def test_an_export_shows_the_live_items_that_pass_its_filter(case, whole):
    site = Site(case)
    export = tr.export(Good, sink="out", name=site.name, where=Good.count.lt(10), whole=whole)
    site.world = World.in_real_time([export], sinks=site.world.settings["sinks"], **QUICK)
    site.world.put(good("stays"), good("removed"), good("filtered"))
    async with site.running():
        site.world.put(good("filtered", count=10), good("new", price=Decimal("0.1")))
        site.world.delete(good("removed"))
        await site.drained()
    if whole:
        assert (await site.command("verify"))[0].drift == 0
        shown = "document ->> 'PK', (document -> 'price')::numeric"
    else:
        shown = "'GOOD#' || \"left\", price"
        assert indexes(case) == ['btree ("left")', 'btree ("right")', "btree (_tr_id)"]
    rows = case.server.query(f"SELECT {shown} FROM {case.view} ORDER BY 1")
    assert rows == [("GOOD#new", Decimal("0.1")), ("GOOD#stays", Decimal("2.5"))]


def test_the_benchmark_notices_a_sink_that_skips_its_updates(monkeypatch):
    monkeypatch.setattr(writing, "_CLAIM", writing._CLAIM.replace(") > (", ") < ("))
    with pytest.raises(Inexact, match=f"{SMOKE.sql_rows} differ"):
        benchmark.measure(SMOKE)


@pytest.mark.parametrize("mishap", ["DROP COLUMN words", "ALTER COLUMN words TYPE text"])
async def test_a_built_in_trigger_that_fails_for_every_row_blames_none(case, mishap):
    sink = await case.published()
    case.server.query(
        f"ALTER TABLE {case.table} ADD COLUMN words tsvector; "
        f"CREATE TRIGGER indexing BEFORE INSERT ON {case.table} FOR EACH ROW "
        "EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.english', title)"
    )
    assert not await sink.write(Batch(FIRST, titled("a")))
    case.server.query(f"ALTER TABLE {case.table} {mishap}")
    with pytest.raises(SetupError, match="trigger"):
        await sink.write(Batch(FIRST, titled("b", "c", "d")))


async def test_a_login_that_may_only_read_can_read_the_sink_back(case):
    sink = await case.published()
    await sink.write(Batch(FIRST, titled("a")))
    name, url = case.new_user()
    case.server.query(f"GRANT pg_read_all_data TO {name}")
    assert len(await read_back(await case.open(url=url))) == 1
