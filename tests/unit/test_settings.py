"""Settings from flags, the environment and the file, and the messages for their mistakes."""

from pathlib import Path

import pytest

from tailrace.errors import UsageError
from tailrace.settings import Settings, load_settings, unknown_variables

EXAMPLE = Path(__file__).parents[2] / "config" / "tailrace.toml"
CLEAN = 'models = "modèles.py"\nlease_seconds = 4\n\n[sinks.search]\nurl = "http://search:9200"\n'


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The default file, in an otherwise empty working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config").mkdir()
    return tmp_path / "config" / "tailrace.toml"


def refusal(*arguments):
    """Returns the message with which `load_settings` fails."""
    with pytest.raises(UsageError) as raised:
        load_settings(*arguments)
    return str(raised.value)


def test_the_defaults_need_no_file(config):
    settings = load_settings()

    assert (settings.http_host, settings.http_port, settings.source) == ("127.0.0.1", 9464, "streams")
    assert (settings.lease_seconds, settings.settle_seconds) == (10, 10)
    assert settings.state_table_for("forum") == "forum-tailrace"


def test_the_example_file_names_the_forum(config):
    assert load_settings(EXAMPLE) == Settings(models="model_defs/forum.py")


def test_flags_override_the_environment_which_overrides_the_file(config, monkeypatch):
    config.write_text("lease_seconds = 1\nsettle_seconds = 1\nhttp_port = 1")
    monkeypatch.setenv("TAILRACE_SETTLE_SECONDS", "2")
    monkeypatch.setenv("TAILRACE_HTTP_PORT", "2")

    settings = load_settings(None, {"http_port": "3", "settle_seconds": None})

    assert (settings.lease_seconds, settings.settle_seconds, settings.http_port) == (1, 2, 3)


def test_a_named_file_replaces_the_default_one(config):
    config.write_text("lease_seconds = 1")
    Path("other.toml").write_text("http_port = 1")

    assert load_settings(Path("other.toml")) == Settings(http_port=1)


@pytest.mark.parametrize(("sink", "key"), [("search", "url"), ("Search", "URL")])
def test_a_sinks_settings_merge_key_by_key_in_any_case(config, monkeypatch, sink, key):
    config.write_text(
        f'[sinks.{sink}]\n{key} = "file"\ntimeout_seconds = 5\nverify = true\ncatalog.type = "sql"'
    )
    monkeypatch.setenv("TAILRACE_SINKS__SEARCH__URL", "environment")

    assert load_settings().sinks == {
        "search": {"url": "environment", "timeout_seconds": "5", "verify": "true", "catalog.type": "sql"}
    }


@pytest.mark.parametrize("secret", ["007", "1e3", "True", "null", '{"a": 1}', '"quoted"', "two words"])
def test_a_sinks_variable_arrives_as_it_was_written(config, monkeypatch, secret):
    monkeypatch.setenv("TAILRACE_SINKS__SEARCH__PASSWORD", secret)

    assert load_settings().sinks["search"]["password"] == secret


def test_secrets_stay_out_of_errors_and_reprs(config):
    assert "hunter2" not in repr(Settings(sinks={"search": {"password": "hunter2"}}))
    config.write_text('[sinks.search]\npassword = ["hunter2"]')
    assert refusal() == "sinks.search.password in config/tailrace.toml: Input should be a valid string"


def test_empty_variables_are_unset_and_stray_space_and_case_do_not_matter(config, monkeypatch):
    typed = {
        "TABLE": "",
        "SINKS__SEARCH__URL": "",
        "SOURCE": "Outbox\r",
        "HTTP_PORT": " 80\r",
        "MODELS": "m.py ",
    }
    for name, value in typed.items():
        monkeypatch.setenv(f"TAILRACE_{name}", value)

    assert load_settings() == Settings(source="outbox", http_port=80, models="m.py")


def test_every_mistake_is_reported_with_where_it_was_made(config, monkeypatch):
    config.write_text("lease_second = 5\nshard_readers = 3")
    monkeypatch.setenv("TAILRACE_SETTLE_SECONDS", "nan")

    assert sorted(refusal(None, {"http_port": "70000"}).splitlines()) == [
        "--http-port: Input should be less than or equal to 65535",
        "TAILRACE_SETTLE_SECONDS: Input should be a finite number",
        "lease_second in config/tailrace.toml: unknown setting; did you mean lease_seconds?",
        "shard_readers in config/tailrace.toml: Input should be less than or equal to 2",
    ]


@pytest.mark.parametrize("key", ["TAILRACE_STATE_TABLE", "state-table", "stateTable"])
def test_a_key_in_another_spelling_gets_a_suggestion(config, key):
    config.write_text(f'{key} = "state"')

    assert refusal().endswith("did you mean state_table?")


@pytest.mark.parametrize("name", ["TAILRACE_SINKS", "TAILRACE_SINKS__SEARCH"])
def test_a_sink_variable_that_lacks_its_key_shows_the_form(config, monkeypatch, name):
    monkeypatch.setenv(name, "http://search")

    assert "TAILRACE_SINKS__<NAME>__<KEY>" in refusal()


def test_real_names_are_merged_from_all_three_places(config, monkeypatch):
    config.write_text('[tables]\nusers = "file"\nmy-posts = "Posts-1"\nshop.orders = "Orders-1"\n')
    monkeypatch.setenv("TAILRACE_TABLES__USERS", "User-x1")
    monkeypatch.setenv("TAILRACE_TABLES__A__B", "Double")
    monkeypatch.setenv("TAILRACE_TABLES__A", "Single")
    monkeypatch.setenv("TAILRACE_TABLES__MY_POSTS", "")

    assert load_settings(flags={"tables": {"a": "Given"}}).tables == {
        "USERS": "User-x1",
        "MY_POSTS": "Posts-1",
        "SHOP_ORDERS": "Orders-1",
        "A__B": "Double",
        "A": "Given",
    }
    assert not unknown_variables()


def test_a_mistake_in_a_real_name_says_where_it_is(config, monkeypatch):
    config.write_text('[tables]\na-b = "one"\na_b = "two"\n')
    assert "A_B is given two real names" in refusal()
    config.write_text('tables = "users"\n')
    assert "under [tables]" in refusal()
    config.write_text("")
    monkeypatch.setenv("TAILRACE_TABLES__USERS", "arn:aws:dynamodb:table/users")
    assert refusal().startswith("TAILRACE_TABLES__USERS: a table's name is")


def test_unknown_variables_are_only_warnings(config, monkeypatch):
    for name in ("PORT_9464_TCP", "LEASE_SECS", "SINKS__SEARCH__URL", "SINKS_SEARCH_URL", "TABLE__NAME"):
        monkeypatch.setenv(f"TAILRACE_{name}", "tcp://service:9464")

    assert load_settings().lease_seconds == 10
    assert unknown_variables() == [
        "TAILRACE_LEASE_SECS is not a setting; did you mean TAILRACE_LEASE_SECONDS?",
        "TAILRACE_PORT_9464_TCP is not a setting",
        "TAILRACE_SINKS_SEARCH_URL is not a setting; a sink's are TAILRACE_SINKS__<NAME>__<KEY>",
        "TAILRACE_TABLE__NAME is not a setting; a table's real name is TAILRACE_TABLES__<NAME>",
    ]


@pytest.mark.parametrize(
    "saved",
    [CLEAN.encode("utf-8-sig"), CLEAN.replace("\n", "\r\n").encode(), CLEAN.replace("\n", "\r").encode()],
    ids=["byte order mark", "CRLF", "CR"],
)
def test_a_file_saved_another_way_reads_the_same(config, saved):
    config.write_bytes(saved)

    sinks = {"search": {"url": "http://search:9200"}}
    assert load_settings() == Settings(models="modèles.py", lease_seconds=4, sinks=sinks)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (b"\nmodels: forum.py", "line 2"),
        (CLEAN.replace(" ", "\u00a0").encode(), "no-break spaces"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"[sinks" + b".a" * 5000 + b"]", "nested too deeply"),
        (b"#" * (64 * 1024 + 1), "over 64 KB"),
    ],
    ids=["UTF-16", "Windows-1252", "YAML", "pasted", "deep array", "deep table", "huge"],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(config, saved, message):
    config.write_bytes(saved)

    assert message in refusal()
    assert "tailrace.toml" in refusal()


@pytest.mark.parametrize("key", [".a" * 20_000, " . a" * 101])
def test_a_long_dotted_key_is_refused_before_it_is_parsed(key, tmp_path, monkeypatch):
    path = tmp_path / "tailrace.toml"
    path.write_text(f"# {'.' * 200}\nsinks{key} = 1")
    monkeypatch.delattr("tomllib.loads")
    with pytest.raises(UsageError, match="nested too deeply on line 2"):
        load_settings(path)


@pytest.mark.parametrize(
    "name", ["empty_pages", "batch_records", "buffer_megabytes", "cached_rows", "flood_rows"]
)
def test_a_count_fits_64_bits(name):
    assert getattr(load_settings(flags={name: 2**63 - 1}), name) == 2**63 - 1
    with pytest.raises(UsageError, match="less than or equal to"):
        load_settings(flags={name: "9" * 400})


@pytest.mark.parametrize("name", ["read_units_per_second", "write_units_per_second"])
def test_a_rate_at_which_no_build_would_end_is_refused(name):
    with pytest.raises(UsageError, match=r"greater than or equal to 0\.0+1"):
        load_settings(flags={name: "1e-300"})
