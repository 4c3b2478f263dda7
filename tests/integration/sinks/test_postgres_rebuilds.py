"""What a rebuild does to PostgreSQL's readers, and to what they have built and been granted."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import replace

import psycopg
import pytest

from tailrace.sinks import Batch, Generation, Kind, SetupError, Superseded, Transient
from tailrace.sinks.registry import open_sink
from tests.integration.sinks.cases_postgres import PostgresCase
from tests.support.postgres import USER
from tests.support.sinks import COLUMNS, FIRST, NEW_EPOCH, SECOND, assert_holds, document, record
from tests.support.world import until

THIRD = replace(FIRST, number=3)
SHAPES = {
    "the same fields": COLUMNS,
    "a new first field": {"added": Kind("text")} | COLUMNS,
    "a field less": {name: kind for name, kind in COLUMNS.items() if name != "flag"},
    "another type": COLUMNS | {"flag": Kind("text")},
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture
async def case(start_case):
    """Its first generation is published, with one row."""
    case = await start_case(PostgresCase)
    case.first = await loaded(case, FIRST, "old")
    await case.first.publish(FIRST)
    return case


async def loaded(case, generation, *titles, **settings):
    """Returns a sink that has filled the generation, and not yet published it."""
    sink = await case.open(**settings)
    await sink.create(generation)
    rows = [record(title, 0, {"title": title, "count": 1}) for title in titles]
    assert not await sink.write(Batch(generation, rows))
    return sink


async def rebuild(case, generation, *titles, **settings):
    sink = await loaded(case, generation, *titles, **settings)
    await sink.publish(generation)
    return sink


def titles(session, relation):
    return sorted(title for (title,) in session.execute(f"SELECT title FROM {relation}"))


def additions(case):
    """Returns the names of the constraints, indexes, triggers and policies that users gave the table."""
    names = case.server.query(
        "SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass AND contype <> 'n' "
        "UNION SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1 "
        "UNION SELECT tgname FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal "
        "UNION SELECT polname FROM pg_policy WHERE polrelid = $1",
        case.table,
    )
    return {name.removesuffix(case.projection) for (name,) in names if not name.endswith("_pkey")}


# Readers


async def test_a_busy_reader_sees_one_whole_generation_or_the_next_and_no_error(case):
    await rebuild(case, SECOND, *(f"2 {row}" for row in range(50)))
    case.server.query(f"CREATE VIEW over_{case.projection} AS SELECT title FROM {case.view}")
    case.server.query(f"ALTER VIEW over_{case.projection} OWNER TO {USER}")
    seen = set()
    done = threading.Event()

    def read(session, relation):
        session.prepare_threshold = 0
        while not done.wait(0.001):
            query = f"SELECT count(*), min(left(title, 1)), max(left(title, 1)) FROM {relation}"
            seen.add(session.execute(query).fetchone())

    relations = [case.view, f"over_{case.projection}"]
    readers = asyncio.gather(*(asyncio.to_thread(read, case.session(), one) for one in relations))
    try:
        for number, columns in enumerate(SHAPES.values(), 3):
            case.columns = columns
            rows = [f"{number} {row}" for row in range(50)]
            await rebuild(case, replace(FIRST, number=number), *rows, lock_seconds="20")
            await until(lambda number=number: readers.done() or (50, str(number), str(number)) in seen)
    finally:
        done.set()
        await readers
    assert seen | {(50, "2", "2")} == {(50, number, number) for number in "23456"}


@every_shape
async def test_readers_keep_their_grants_and_gain_none(case, shape):
    query = case.server.query
    users = [case.new_user() for _ in range(3)]
    (whole, _), (partial, _), (revoked, _) = users
    query(f"GRANT SELECT ON {case.view} TO {whole} WITH GRANT OPTION")
    query(f"GRANT SELECT (title) ON {case.view} TO {partial}")
    defaults = f"ALTER DEFAULT PRIVILEGES FOR ROLE {USER}"
    query(f"{defaults} GRANT SELECT ON TABLES TO {revoked}")
    case.cleanup.callback(query, f"{defaults} REVOKE SELECT ON TABLES FROM {revoked}")
    case.columns = SHAPES[shape]
    await rebuild(case, SECOND, "new")

    sessions = {name: case.session(url) for name, url in users}
    assert titles(sessions[whole], case.view) == titles(sessions[partial], case.view) == ["new"]
    assert query("SELECT has_table_privilege($1, $2, 'SELECT WITH GRANT OPTION')", whole, case.view)[0][0]
    for user, relation in [(partial, case.view), (revoked, case.view), (revoked, case.table)]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sessions[user].execute(f"SELECT count FROM {relation}")


@pytest.mark.parametrize("shape", ["the same fields", "a new first field"])
async def test_what_another_user_built_on_the_view_follows_a_rebuild(case, shape):
    user, url = case.new_user()
    case.server.query(f"GRANT SELECT ON {case.view} TO {user}; CREATE SCHEMA AUTHORIZATION {user}")
    reader = case.session(url)
    reader.execute(
        f"CREATE VIEW plain AS SELECT * FROM {case.view};"
        f"CREATE MATERIALIZED VIEW stored AS SELECT * FROM {case.view};"
        f"CREATE FUNCTION called() RETURNS SETOF {case.view} LANGUAGE sql AS 'SELECT * FROM {case.view}'"
    )
    case.columns = SHAPES[shape]
    await rebuild(case, SECOND, "new")
    reader.execute("REFRESH MATERIALIZED VIEW stored")
    assert [titles(reader, one) for one in ("plain", "stored", "called()")] == [["new"]] * 3


@every_shape
async def test_the_view_keeps_its_options_comments_and_order_of_columns(case, shape):
    case.server.query(
        f"ALTER VIEW {case.view} SET (security_barrier); COMMENT ON VIEW {case.view} IS 'about';"
        f"COMMENT ON COLUMN {case.view}.count IS 'how many'"
    )
    case.columns = dict(reversed(SHAPES[shape].items()))
    await rebuild(case, SECOND, "new")
    about = "SELECT reloptions, obj_description(oid), col_description(oid, 3) FROM pg_class"
    assert case.server.query(f"{about} WHERE oid = $1::regclass", case.view) == [
        (["security_barrier=true"], "about", "how many")
    ]
    (row,) = (await case.read()).values()
    assert list(row) == [name for name in [*COLUMNS, "added"] if name in case.columns]


@pytest.mark.parametrize(
    ("kind", "definition"),
    [
        ("VIEW", "AS SELECT flag FROM {view}"),
        ("MATERIALIZED VIEW", "AS SELECT title FROM {view}"),
        ("FUNCTION", "() RETURNS SETOF {view} LANGUAGE sql AS 'SELECT * FROM {view}'"),
        ("VIEW", "AS SELECT title FROM {table}"),
        ("TABLE", "(id text REFERENCES {table})"),
    ],
    ids=["on a field that goes", "materialized", "of its row type", "on the table", "a foreign key"],
)
async def test_what_cannot_follow_is_named_and_is_never_dropped(case, kind, definition):
    name = f"mine_{case.projection}"
    case.server.query(f"CREATE {kind} {name} {definition.format(view=case.view, table=case.table)}")
    case.server.query(f"ALTER {kind} {name} OWNER TO {USER}")
    case.columns = SHAPES["a field less"]
    sink = await loaded(case, SECOND, "new")
    with pytest.raises(SetupError, match=f"{name}.* Drop what is in the way"):
        await sink.publish(SECOND)
    assert titles(case.session(), case.view) == ["old"]
    case.server.query(f"DROP {kind} {name}")
    await sink.publish(SECOND)
    assert titles(case.session(), case.view) == ["new"]


@pytest.mark.parametrize(
    ("columns", "statement"),
    [
        (COLUMNS | {"count": Kind("text")}, "CREATE VIEW {name} AS SELECT title FROM {view} ORDER BY count"),
        # Without such a column, PostgreSQL reads v.count as count(v).
        ({"title": Kind("text")}, "CREATE VIEW {name} AS SELECT v.count::bigint AS n FROM {view} v, pg_am"),
        ({"title": Kind("text")}, "CREATE RULE {name} AS ON DELETE TO {view} DO INSTEAD NOTHING"),
        (
            {"title": Kind("text")},
            "CREATE TRIGGER {name} INSTEAD OF UPDATE ON {view} FOR EACH ROW "
            "EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        ),
    ],
    ids=["another order", "another number", "a rule", "a trigger"],
)
async def test_what_would_change_its_meaning_or_vanish_with_a_field_stops_the_swap(case, columns, statement):
    name = f"mine_{case.projection}"
    case.session(case.server.url).execute(statement.format(name=name, view=case.view))
    case.columns = columns
    sink = await loaded(case, SECOND)
    with pytest.raises(SetupError, match=f"{name}.* Drop what is in the way"):
        await sink.publish(SECOND)
    assert titles(case.session(), case.view) == ["old"]


async def test_a_swap_waits_its_lock_seconds_even_past_the_timeout(case):
    sink = await loaded(case, SECOND, "new", lock_seconds="60", timeout_seconds="1")
    reader = case.session()
    with reader.transaction():
        assert titles(reader, case.view) == ["old"]
        swap = asyncio.create_task(sink.publish(SECOND))
        await asyncio.wait([swap], timeout=1.5)
    await swap
    assert titles(reader, case.view) == ["new"]


async def test_a_swap_gives_way_to_an_open_transaction_and_does_not_keep_other_readers_waiting(case):
    sink = await loaded(case, SECOND, "new", lock_seconds="0.05")
    reader = case.session()
    with reader.transaction():
        assert titles(reader, case.view) == ["old"]
        with pytest.raises(Transient, match="readers' open transactions"):
            await sink.publish(SECOND)
        assert case.waiting_sessions() == 0
        assert titles(case.session(), case.view) == titles(reader, case.view) == ["old"]
    await sink.publish(SECOND)
    assert titles(reader, case.view) == ["new"]


async def test_the_planner_knows_the_new_table_as_soon_as_readers_see_it(case):
    await rebuild(case, SECOND, *"abc")
    assert case.server.query("SELECT reltuples FROM pg_class WHERE oid = $1::regclass", case.table) == [(3,)]


# What users add to the table


def add_one_of_each(case):
    name = case.projection
    case.server.query(
        f"""
        CREATE TABLE log_{name} (title text); GRANT INSERT ON log_{name} TO {USER};
        CREATE FUNCTION note_{name}() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO log_{name} VALUES (NEW.title); RETURN NULL; END';
        CREATE TRIGGER noting AFTER INSERT ON {case.table} FOR EACH ROW EXECUTE FUNCTION note_{name}();
        CREATE TRIGGER off AFTER INSERT ON {case.table} FOR EACH ROW EXECUTE FUNCTION note_{name}();
        CREATE INDEX lowered{name} ON {case.table} (lower(title)) WHERE count > 0;
        CREATE INDEX flagged{name} ON {case.table} (flag);
        CREATE POLICY no_secrets ON {case.table} USING (title <> 'secret');
        ALTER TABLE {case.table} ADD CONSTRAINT few CHECK (count < 10), ALTER count SET NOT NULL,
            ADD CONSTRAINT once{name} UNIQUE (title), ENABLE ROW LEVEL SECURITY, DISABLE TRIGGER off
        """
    )


def breaking_each_rule():
    documents = [{"title": "many", "count": 10}, {"title": "no count"}, {"title": "new", "count": 1}]
    return [record(f"bad {place}", 2, one) for place, one in enumerate(documents)]


async def test_additions_to_the_table_are_inherited_and_judge_the_rows_of_a_rebuild(case):
    user, url = case.new_user()
    case.server.query(f"GRANT SELECT ON {case.table} TO {user}")
    add_one_of_each(case)
    before = additions(case)
    sink = await loaded(case, SECOND, "new", "secret")
    assert list(await sink.write(Batch(SECOND, breaking_each_rule()))) == [0, 1, 2]
    await sink.publish(SECOND)
    assert additions(case) == before == {"noting", "off", "lowered", "flagged", "no_secrets", "few", "once"}
    assert titles(case.session(url), case.table) == ["new"]
    assert titles(case.session(), f"log_{case.projection}") == ["new", "secret"]

    case.columns = SHAPES["a field less"]
    await rebuild(case, THIRD, "newer")
    assert additions(case) == before - {"flagged"}


async def test_what_is_added_or_changed_during_a_load_is_inherited_as_it_stands_at_the_swap(case):
    user, url = case.new_user()
    case.server.query(f"CREATE POLICY no_secrets ON {case.table} USING (true)")
    case.server.query(f"ALTER TABLE {case.table} ADD CONSTRAINT few CHECK (count < 99)")
    sink = await loaded(case, SECOND, "new", "secret")
    case.server.query(f"DROP POLICY no_secrets ON {case.table}; ALTER TABLE {case.table} DROP CONSTRAINT few")
    case.server.query(f"GRANT SELECT ON {case.table} TO {user}")
    add_one_of_each(case)
    before = additions(case)
    await sink.publish(SECOND)
    assert additions(case) == before
    assert titles(case.session(url), case.table) == ["new"]
    assert list(await sink.write(Batch(SECOND, breaking_each_rule()))) == [0, 1, 2]


async def test_what_is_dropped_during_a_load_does_not_come_back(case):
    user, url = case.new_user()
    case.server.query(f"GRANT SELECT ON {case.table} TO {user}")
    add_one_of_each(case)
    sink = await loaded(case, SECOND, "new")
    name = case.projection
    case.server.query(
        f"DROP FUNCTION note_{name} CASCADE; DROP INDEX lowered{name}, flagged{name};"
        f"DROP POLICY no_secrets ON {case.table};"
        f"ALTER TABLE {case.table} DROP CONSTRAINT few, ALTER count DROP NOT NULL,"
        f"DROP CONSTRAINT once{name}, DISABLE ROW LEVEL SECURITY"
    )
    await sink.publish(SECOND)
    assert additions(case) == set()
    assert titles(case.session(url), case.table) == ["new"]
    assert not await sink.write(Batch(SECOND, breaking_each_rule()))


async def test_an_addition_that_a_loaded_row_breaks_is_named_without_the_row(case):
    sink = await loaded(case, SECOND, "private words")
    case.server.query(f"CREATE INDEX words ON {case.table} (to_tsquery('simple', title))")
    with pytest.raises(SetupError, match="The index words on") as refusal:
        await sink.publish(SECOND)
    assert "private" not in str(refusal.value)


async def test_an_addition_that_does_not_fit_the_new_fields_is_named(case):
    case.server.query(f"ALTER TABLE {case.table} ADD CONSTRAINT raised CHECK (flag)")
    case.columns = SHAPES["another type"]
    with pytest.raises(SetupError, match=r"The constraint raised on .* does not fit the rebuilt table"):
        await loaded(case, SECOND)
    assert await case.generations() == {FIRST.label}


@pytest.mark.parametrize("shape", ["the same fields", "a field less"])
async def test_row_security_holds_through_the_view_after_a_rebuild(case, shape):
    user, url = case.new_user()
    case.server.query(
        f"GRANT SELECT ON {case.view}, {case.table} TO {user}; ALTER VIEW {case.view} SET (security_invoker);"
        f"CREATE POLICY own ON {case.table} TO {user} USING (title = current_user);"
        f"ALTER TABLE {case.table} ENABLE ROW LEVEL SECURITY"
    )
    case.columns = SHAPES[shape]
    await rebuild(case, SECOND, user, "another's")
    assert titles(case.session(url), case.view) == [user]


async def test_row_security_that_hides_rows_from_the_sink_pauses_it_and_loses_no_deletion(case):
    case.server.query(f"ALTER TABLE {case.table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    deletion = Batch(FIRST, [record("old", 2, None)])
    with pytest.raises(SetupError, match="NO FORCE ROW LEVEL SECURITY"):
        await case.first.write(deletion)
    with pytest.raises(SetupError, match="NO FORCE ROW LEVEL SECURITY"):
        await case.first.check()
    case.server.query(f"ALTER TABLE {case.table} NO FORCE ROW LEVEL SECURITY")
    assert not await case.first.write(deletion)
    assert await case.read() == {}


# Generations and owners


async def test_a_publish_drops_older_and_abandoned_tables_and_spares_a_newer_load(case):
    await loaded(case, SECOND, "abandoned")
    fourth = replace(FIRST, number=4)
    sink = await loaded(case, THIRD, "third")
    await loaded(case, fourth, "still loading")
    await sink.publish(THIRD)
    assert await case.generations() == {THIRD.label, fourth.label}
    tables = "SELECT count(*) FROM pg_tables WHERE starts_with(tablename, $1)"
    assert case.server.query(tables, f"_tr_{case.projection}") == [(4,)]
    with pytest.raises(Superseded):
        await case.first.write(Batch(FIRST, [record("late", 2, document("late"))]))


async def test_workers_that_create_and_publish_at_once_agree(case):
    async def build(generation):
        sink = await case.open(connections="20")
        with suppress(Superseded):
            await sink.create(generation)
            await sink.write(Batch(generation, [record("a", 0, document(generation.label))]))
            await sink.publish(generation)

    await asyncio.gather(*map(build, [SECOND, THIRD] * 3))
    await assert_holds(case, [record("a", 0, document(THIRD.label))])
    assert await case.generations() == {THIRD.label}


async def test_a_late_worker_of_a_lost_state_table_cannot_take_the_view_back(case):
    await rebuild(case, NEW_EPOCH, "new")
    await rebuild(case, Generation(NEW_EPOCH.epoch, 2), "newer")
    for late_call in (case.first.create, case.first.publish):
        with pytest.raises(SetupError, match="another state table"):
            await late_call(FIRST)
    assert titles(case.session(), case.view) == ["newer"]


async def test_another_deployment_cannot_take_the_name(case):
    async with open_sink(replace(case.destination(), state_table="staging")) as rival:
        for call in (rival.check(), rival.create(NEW_EPOCH), rival.publish(FIRST)):
            with pytest.raises(SetupError, match=r"belongs to .* app-tailrace.*OUT__SCHEMA"):
                await call
    assert titles(case.session(), case.view) == ["old"]


@pytest.mark.parametrize("taken", ["TABLE {} (a int)", "VIEW {} AS SELECT 1", "TYPE {} AS ENUM ()"])
async def test_a_name_that_a_user_has_taken_is_left_alone(start_case, taken):
    case = await start_case(PostgresCase)
    case.session(case.server.url).execute("CREATE " + taken.format(case.view))
    sink = await case.open()
    for call in (sink.check(), sink.create(FIRST)):
        with pytest.raises(SetupError, match="something that tailrace did not make"):
            await call
    assert await case.generations() == set()


async def test_a_table_that_was_made_for_other_fields_is_not_written(case):
    case.columns = SHAPES["another type"]
    with pytest.raises(SetupError, match="other fields or types"):
        await (await case.open()).write(Batch(FIRST, [record("a", 2, {"flag": "yes"})]))


async def test_a_layout_of_a_later_release_is_refused(case):
    case.server.query(f"""COMMENT ON TABLE {case.versions} IS '{{"tailrace": 2}}'""")
    with pytest.raises(SetupError, match="newer tailrace"):
        await case.first.check()


@every_shape
async def test_a_second_login_is_told_what_it_lacks_and_its_rebuild_leaves_the_first_the_owner(case, shape):
    user, url = case.new_user()
    case.columns = SHAPES[shape]
    sink = await case.open(url=url)
    with pytest.raises(SetupError, match=f'Run GRANT USAGE, CREATE ON SCHEMA "public" TO {user}'):
        await sink.check()
    case.server.query(f"GRANT CREATE ON SCHEMA public TO {user}")
    with pytest.raises(SetupError, match=f"Run GRANT {USER} TO {user}"):
        await sink.check()
    case.server.query(f"GRANT {USER} TO {user}")
    await rebuild(case, SECOND, "new", url=url)
    first = await case.open()
    await first.check()
    assert not await first.write(Batch(SECOND, [record("more", 2, {"title": "more"})]))
    assert titles(case.session(), case.view) == ["more", "new"]
