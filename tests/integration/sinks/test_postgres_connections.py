"""How the PostgreSQL sink connects: outages, PgBouncer, logins, and keeping the URL out of all output."""

import asyncio
import json
import logging
import traceback
from contextlib import suppress
from datetime import datetime, timedelta

import boto3
import pytest

from tailrace.sinks import Batch, SetupError, Transient, UsageError
from tailrace.sinks.postgres import connections
from tests.integration.sinks.cases_postgres import PostgresCase
from tests.support.postgres import PASSWORD, USER, pgbouncer
from tests.support.processes import Tailrace, eventually
from tests.support.services import free_port
from tests.support.sinks import FIRST, SECOND, assert_holds, busy_log, document, record
from tests.support.site import Site, Stock, good
from tests.support.world import until

SECRET = "hunter2"
ROWS = [record("a", 2, document("a")), record("b", 2, document("b"))]
MODELS = """
import tailrace as tr

table = tr.Table("app", pk="PK", sk="SK")

class Note(tr.Entity, table=table, pk="NOTE#{{id}}", sk="NOTE"):
    id: tr.Attr[str]

notes = tr.export(Note, sink="sql", name="{name}")
"""


@pytest.fixture
async def case(start_case):
    return await start_case(PostgresCase)


@pytest.fixture
def deploy(case, tmp_path, table_name):
    """Returns the commands of a deployment with one export, to a sink with these settings."""

    def commands(endpoint="http://127.0.0.1:1", **sink):
        models = tmp_path / f"{case.projection}.py"
        models.write_text(MODELS.format(name=case.projection))
        settings = {f"sinks__sql__{key}": value for key, value in {"type": "postgres", **sink}.items()}
        return Tailrace(endpoint, table_name, models, **settings)

    return commands


def sessions(case, what="pid"):
    """Returns something of each of the sink's sessions."""
    query = f"SELECT {what} FROM pg_stat_activity WHERE application_name = 'tailrace'"
    return [value for (value,) in case.server.query(query)]


async def end_sessions(case):
    sessions(case, "pg_terminate_backend(pid)")
    await until(lambda: not sessions(case), every=0.01)


async def with_patience(call):
    for _ in range(200):
        with suppress(Transient):
            return await call()
        await asyncio.sleep(0.05)
    return await call()


async def assert_every_call_is_transient(sink, match):
    calls = [sink.check(), sink.create(SECOND), sink.write(Batch(FIRST, ROWS)), sink.publish(FIRST)]
    outcomes = await asyncio.gather(*calls, anext(sink.documents(FIRST)), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [Transient] * 5
    assert any(match in str(outcome) for outcome in outcomes), outcomes


# Outages


@pytest.mark.parametrize(
    ("outage", "message"),
    [
        ("stopped", "cannot be reached"),
        ("suspended", "within 0.3 seconds"),
        ("as_standby", "takes no writes"),
    ],
)
async def test_an_outage_is_transient_and_the_same_sink_goes_on_after_it(case, outage, message):
    patient = await case.published()
    hasty = await case.open(timeout_seconds="0.3")
    with getattr(case.server, outage)():
        await assert_every_call_is_transient(hasty if outage == "suspended" else patient, message)
    assert not await patient.write(Batch(FIRST, ROWS))
    await assert_holds(case, ROWS)


async def test_a_restart_between_writes_goes_unnoticed_and_one_during_a_write_is_transient(case):
    sink = await case.published()
    await end_sessions(case)
    assert not await sink.write(Batch(FIRST, ROWS[:1]))
    blocker = case.session()
    blocker.execute(f"BEGIN; LOCK {case.table}")
    write = asyncio.create_task(sink.write(Batch(FIRST, ROWS)))
    await until(case.waiting_sessions, every=0.01)
    await end_sessions(case)
    with case.server.stopped(), pytest.raises(Transient):
        await write
    blocker.close()
    assert not await sink.write(Batch(FIRST, ROWS)), "its version must not have stayed behind without it"
    await assert_holds(case, ROWS)


async def test_a_deadlock_with_a_users_transaction_is_transient(case):
    sink = await case.published()
    assert not await sink.write(Batch(FIRST, ROWS))
    newer = [record(name, 4, document("newer")) for name in "ab"]
    user, blocker = case.session(), case.session()
    locking = f"SELECT FROM {case.table} WHERE title = $1 FOR UPDATE"
    user.execute("BEGIN; SET deadlock_timeout = '1min'")
    user.execute(locking, ["b"])
    with blocker.transaction():  # so that the sink closes the circle, and is the one to be rolled back
        blocker.execute(locking, ["a"])
        write = asyncio.create_task(sink.write(Batch(FIRST, newer)))
        await until(case.waiting_sessions, every=0.01)
        rest = asyncio.create_task(asyncio.to_thread(user.execute, f"LOCK {case.versions}; COMMIT"))
        await until(lambda: case.waiting_sessions() == 2, every=0.01)
    await rest
    with pytest.raises(Transient, match="conflicted with another"):
        await write
    assert not await sink.write(Batch(FIRST, newer))
    await assert_holds(case, newer)


async def test_a_write_that_waits_too_long_is_transient_and_leaves_no_session_waiting(case):
    await case.published()
    sink = await case.open(timeout_seconds="0.3")
    blocker = case.session()
    with blocker.transaction():
        blocker.execute(f"LOCK {case.table}")
        with pytest.raises(Transient):
            await sink.write(Batch(FIRST, ROWS))
        await until(lambda: not case.waiting_sessions(), within=10, every=0.01)


async def test_a_locked_table_leaves_connections_to_other_projections(case, start_case):
    other = await start_case(PostgresCase)
    stuck, free = await case.published(), await other.published()
    blocker = case.session()
    with blocker.transaction():
        blocker.execute(f"LOCK {case.table}")
        writes = asyncio.gather(*(stuck.write(Batch(FIRST, ROWS)) for _ in range(8)))
        await until(lambda: case.waiting_sessions() >= 2, every=0.01)
        assert not await asyncio.wait_for(free.write(Batch(FIRST, ROWS)), 20)
        assert len(sessions(case)) <= 4
    assert await writes == [{}] * 8
    await other.cleanup.aclose()
    await case.cleanup.aclose()
    await until(lambda: not sessions(case), within=10, every=0.01)


async def test_a_frozen_workers_locks_do_not_stop_its_successor(case, monkeypatch):
    frozen = await case.published()
    with monkeypatch.context() as patch:
        patch.setattr(connections, "IDLE_SECONDS", 0.5)
        transaction = frozen._database.transaction()
        connection = await transaction.__aenter__()
    await connection.execute(f"LOCK {case.table}")
    assert not await (await case.open(timeout_seconds="10")).write(Batch(FIRST, ROWS))
    with pytest.raises(Transient):
        await transaction.__aexit__(None, None, None)


async def test_a_commit_waits_for_the_disk_whatever_the_sessions_default_is(case):
    sink = await case.published(url=case.server.url + "?options=-csynchronous_commit%3Doff")
    case.server.query(f"ALTER TABLE {case.table} ADD CHECK (current_setting('synchronous_commit') = 'on')")
    assert not await sink.write(Batch(FIRST, ROWS))


async def test_a_server_with_no_connection_to_spare_is_transient(case):
    user, url = case.new_user()
    case.server.query(f"ALTER ROLE {user} CONNECTION LIMIT 0")
    await assert_every_call_is_transient(await case.open(url=url), "no connection to spare")


async def test_a_view_stays_current_while_postgres_is_down_and_the_rows_then_catch_up(case):
    site = Site(case)
    site.world.put(good("before"), good("removed"))
    async with site.running():
        with case.server.stopped():
            site.world.put(good("during"), good("too"), good("before", count=2))
            site.world.delete(good("removed"))
            await site.wait(lambda: site.world.get(Stock).goods == 3 and site.report().errors["transient"])
        await site.drained()
    await site.assert_mirrors()
    assert await site.world.letters(site.name) == []


# PgBouncer


async def test_writes_rejections_verify_and_rebuilds_work_through_pgbouncer_and_leave_it_nothing(case):
    with pgbouncer(case.server) as url:
        sinks = [await case.published(url=url), await case.open(url=url)]
        case.server.query(f"ALTER TABLE {case.table} ADD CHECK (title <> 'bad')")
        log = busy_log(1, length=60)
        await asyncio.gather(*(log.deliver(sink, page=page) for sink in sinks for page in (2, 3)))
        await assert_holds(case, log.records)
        assert {id async for id, _ in sinks[0].documents(FIRST)} == (await case.read()).keys()
        sink = await case.published(SECOND, url=url)
        assert list(await sink.write(Batch(SECOND, [*ROWS, record("c", 2, document("bad"))]))) == [2]
        await assert_holds(case, ROWS)

        left_behind = """
            SELECT name FROM pg_prepared_statements
            UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory'
            UNION ALL SELECT name FROM pg_settings WHERE setting <> reset_val AND name LIKE '%timeout'
        """
        clients = [case.session(url), case.session(url)]
        with clients[0].transaction(), clients[1].transaction():  # so each has one of the two sessions
            assert [client.execute(left_behind).fetchall() for client in clients] == [[], []]

        with pytest.raises(SetupError, match="refused the login"):
            await (await case.open(url=url, password=SECRET)).check()
        hasty = await case.open(url=url, timeout_seconds="0.3")
        with case.server.stopped():
            await assert_every_call_is_transient(hasty, "PostgreSQL")
        later = [*ROWS, record("later", 2, document("later"))]
        assert not await with_patience(lambda: sink.write(Batch(SECOND, later)))
        await assert_holds(case, later)
        await case.cleanup.aclose()


# Logins


async def test_any_password_works_in_a_url_in_keywords_or_apart(case):
    password = "p@ss/w?rd%41 #:'\\é"
    user, url = case.new_user(password)
    case.server.query(f"GRANT {USER} TO {user}")
    keywords = f"host=127.0.0.1 port={case.server.port} dbname=postgres user={user}"
    escaped = password.replace("\\", "\\\\").replace("'", "\\'")
    for login in [{"url": url}, {"url": f"{keywords} password='{escaped}'"}]:
        await (await case.open(**login)).check()
    await (await case.open(url=keywords, password=password)).check()
    assert sessions(case, "usename").count(user) == 3


async def test_of_several_hosts_it_takes_one_that_is_up(case):
    url = case.server.url.replace("@", f"@127.0.0.1:{free_port()},")
    assert not await (await case.published(url=url)).write(Batch(FIRST, ROWS))
    await assert_holds(case, ROWS)


async def test_iam_signs_a_new_token_for_each_connection_and_sends_it_only_over_tls(case, monkeypatch):
    """The server's password for the user is the token that boto3 makes at that moment."""
    server = case.server
    server.query(f"CREATE ROLE signer LOGIN IN ROLE {USER}")
    url = f"postgresql://signer@127.0.0.1:{server.port}/postgres"
    login = {"auth": "iam", "region": "eu-west-1"}
    sink = await case.open(url=url, **login)
    with pytest.raises(SetupError, match="TLS to PostgreSQL could not be set up"):
        await sink.check()
    certificate = case.cleanup.enter_context(server.serving_tls())

    rds = boto3.client("rds", region_name="eu-west-1", endpoint_url="http://127.0.0.1:1")
    for minutes in (0, 16):
        now = datetime(2030, 1, 1) + timedelta(minutes=minutes)
        monkeypatch.setattr("botocore.auth.get_current_datetime", lambda now=now: now)
        await end_sessions(case)
        with pytest.raises(SetupError, match=r"refused the login.*rds-db:connect") as refusal:
            await sink.check()
        assert "X-Amz" not in str(refusal.value)
        token = rds.generate_db_auth_token("127.0.0.1", server.port, "signer")
        server.query(f"ALTER ROLE signer PASSWORD '{token}'")
        await sink.check()
    await (await case.open(url=f"{url}?sslmode=verify-full&sslrootcert={certificate}", **login)).check()
    rds.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": f"postgresql://me:{SECRET}@x@127.0.0.1:1/db"}, "URL: must look like"),
        ({"url": f"postgresql://127.0.0.1:1/{SECRET}@127.0.0.1:1/db"}, "URL: must look like"),
        ({"url": f"postgresql://127.0.0.1:{SECRET}/db"}, "URL: must look like"),
        ({"url": f"postgresql://me:{SECRET}%zz@127.0.0.1:1/db"}, "URL: must look like"),
        ({"url": f"postgresql://me:{SECRET}%ff@127.0.0.1:1/db"}, "URL: must look like"),
        ({"url": f"postgresql+psycopg://me:{SECRET}@127.0.0.1:1/db"}, "URL: must start with postgresql://"),
        ({"url": f'"postgresql://me:{SECRET}@127.0.0.1:1/db"'}, "with no quotes"),
        ({"url": f"postgresql://127.0.0.1:1/db?{SECRET}=1"}, "URL: has a parameter that libpq does not know"),
        ({"url": f"host=127.0.0.1 port=1 user= password={SECRET}"}, "URL: must look like"),
        ({"url": f"host=127.0.0.1 port=1 password=a {SECRET}"}, "URL: must look like"),
        ({"url": " "}, "URL: must look like"),
        ({"password": f"{SECRET}\x00"}, "PASSWORD: must be UTF-8"),
        ({"auth": "iam", "password": SECRET}, "AUTH=iam takes no password"),
        ({"auth": "iam", "url": "postgresql://127.0.0.1:1/db"}, "AUTH=iam needs a user and one host"),
    ],
    ids=range(14),
)
async def test_a_malformed_login_is_refused_at_once_and_not_shown(case, settings, message):
    with pytest.raises(UsageError, match=message) as refusal:
        await case.open(**settings)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        (f"{USER}:{SECRET}@{{server}}/postgres", SetupError, "refused the login"),
        (f"{SECRET}:{SECRET}@{{server}}/postgres", SetupError, "refused the login"),
        (f"{USER}:{PASSWORD}@{{server}}/{SECRET}", SetupError, "database in the sink's URL does not exist"),
        (f"signer:{SECRET}@{{server}}/postgres?sslmode=disable", SetupError, "pg_hba.conf"),
        (
            f"{USER}:{PASSWORD}@{{server}}/postgres?sslmode={SECRET}",
            SetupError,
            "parameter in the sink's URL",
        ),
        (f"{USER}:{PASSWORD}@{{server}}/postgres?connect_timeout={SECRET}", SetupError, "parameter in the"),
        (f"{USER}:{PASSWORD}@{{server}}/postgres?options=-c{SECRET}%3D1", SetupError, "parameter in the"),
        (f"{USER}:{PASSWORD}@{{server}}/postgres?require_auth=md5", SetupError, "parameter in the"),
        (f"{USER}:{SECRET}@127.0.0.1:1/postgres", Transient, "cannot be reached"),
    ],
    ids=range(9),
)
async def test_a_failed_login_says_why_and_quotes_nothing_of_the_url(case, caplog, url, kind, message):
    caplog.set_level(logging.INFO)
    sink = await case.open(url="postgresql://" + url.format(server=f"127.0.0.1:{case.server.port}"))
    with pytest.raises(kind, match=message) as failure:
        await sink.check()
    shown = "".join(traceback.format_exception(failure.value)) + caplog.text
    assert [part for part in (SECRET, PASSWORD, "127.0.0.1") if part in shown] == []


# Commands


def test_check_live_names_each_problem_and_creates_nothing(case, deploy, on_emulator):
    url = case.server.url
    with deploy(on_emulator, url=url) as tailrace:
        tailrace.call("init", "--create-table")
        tailrace.call("check", "--live")
        problems = {
            "cannot be reached": {"URL": url.replace(str(case.server.port), "1")},
            "refused the login": {"PASSWORD": SECRET},
            'no schema "absent"': {"SCHEMA": "absent"},
            "GRANT USAGE, CREATE ON SCHEMA": {"URL": case.new_user(SECRET)[1]},
        }
        for message, settings in problems.items():
            environment = {f"TAILRACE_SINKS__SQL__{key}": value for key, value in settings.items()}
            output = tailrace.call("check", "--live", expect=1, **environment).output
            assert message in " ".join(output.split())
            assert [part for part in (SECRET, PASSWORD, "postgresql://") if part in output] == []
    assert case.server.query("SELECT relname FROM pg_class WHERE relname ~ $1", case.projection) == []


def test_a_worker_with_a_wrong_password_says_so_and_shows_no_part_of_the_url(case, deploy, on_emulator):
    with deploy(on_emulator, url=case.server.url_of(USER, SECRET)) as tailrace:
        tailrace.call("init", "--create-table")
        worker = tailrace.start("run", TAILRACE_LOG_LEVEL="debug")
        eventually(lambda: "refused the login" in worker.stderr)
        shown = [worker.get(page)[1] for page in ("/", "/metrics", "/readyz")]
        worker.stop()
        shown += [worker.stdout, worker.stderr]
        for command in (["check"], ["status", "--json"], ["verify"], ["rebuild"], ["iam"]):
            shown.append(tailrace.call(*command, expect=None).output)
    hidden = (SECRET, "postgresql://", f"127.0.0.1:{case.server.port}")
    assert [part for part in hidden if part in "".join(shown)] == []


@pytest.mark.parametrize(
    ("sink", "resources"),
    [
        ({"url": f"postgresql://me:{SECRET}@127.0.0.1:1/db"}, []),
        (
            {"url": "postgresql://me@db.abc.eu-west-1.rds.amazonaws.com/db", "auth": "iam"},
            ["arn:aws:rds-db:eu-west-1:*:dbuser:*/me"],
        ),
        (
            {"url": "postgresql://m*e@127.0.0.1:1/db", "auth": "iam", "region": "us-west-2"},
            ["arn:aws:rds-db:us-west-2:*:dbuser:*/m${*}e"],
        ),
    ],
    ids=["password", "the host's region", "a wildcard in the name"],
)
def test_iam_allows_connecting_as_the_one_user(deploy, sink, resources):
    with deploy(**sink) as tailrace:
        result = tailrace.call("iam")
    statements = [one for one in json.loads(result.stdout)["Statement"] if "rds-db" in str(one)]
    assert statements == [
        {"Effect": "Allow", "Action": ["rds-db:connect"], "Resource": [r]} for r in resources
    ]
    assert SECRET not in result.output
