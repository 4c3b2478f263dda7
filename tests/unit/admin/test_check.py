"""`tailrace check` with no network: the endpoint here refuses connections."""

import re

import pytest

import tailrace as tr
from model_defs import forum
from tailrace.admin.check.offline import check_models
from tailrace.compiler.loading import load_plan
from tailrace.errors import UsageError
from tailrace.model.members import Accepts, SumMember
from tailrace.plan.entities import INTEGER
from tailrace.plan.measures import Measure
from tailrace.settings import Settings
from tests.support.processes import FORUM, ROOT, Tailrace

SHOP = str(ROOT / "model_defs" / "shop.py")
SOCIAL = str(ROOT / "model_defs" / "social.py")
AWKWARD = """
import tailrace as tr
from tailrace import Attr

table = tr.Table("things", pk="PK", sk="SK")

class Thing(tr.Entity, table=table, pk="THING#{id}", sk="THING"):
    id: Attr[str]

Thing.__name__ = 'T"]; click n0 <b>`#|'

class Copy(tr.View, pk="COPY\\x1b[2J#{id}", sk="COPY"):
    id = tr.key(Thing.id)

@tr.consumer(Thing, backfill=False)
async def notify(change):
    pass
"""


def check(*arguments, models=FORUM, expect=0, **settings):
    with Tailrace("http://127.0.0.1:1", "app", models, **settings) as tailrace:
        return tailrace.call("check", *arguments, expect=expect, AWS_ACCESS_KEY_ID=None)


def plans(**options):
    """Returns each paragraph of the output as one line, by its heading."""
    blocks = check(**options).stdout.split("\n\n")
    return {block.partition("\n")[0]: " ".join(block.split()) for block in blocks}


@pytest.fixture
def awkward(tmp_path):
    """The path of models whose names hold markup and escape codes."""
    (tmp_path / "awkward.py").write_text(AWKWARD)
    return str(tmp_path / "awkward.py")


def test_each_projection_has_its_plan_and_cost():
    shown = plans()

    assert "rows STATS#{threadId} / STATS in table app" in shown["thread_stats"]
    assert "Sum scoreSum: total of Post.score" in shown["thread_stats"]
    assert "Row for each Task where status eq 'active' with title" in shown["active_task"]
    assert re.search(r"write units per Post event: \d\.\d\d on a backlog", shown["author_stats"])
    assert len([block for block in shown.values() if "write cost" in block]) == 10
    assert len([block for block in shown.values() if "idle, each hour" in block]) == 1


def test_a_list_says_where_its_entries_come_from():
    shown = plans()

    assert "postId}; members come from the source's own partition" in shown["thread"]
    assert "(120)}; members come from a member index" in shown["user_feed"]


@pytest.mark.parametrize(
    ("models", "lost"),
    [
        (FORUM, {"doc_history": "rows whose source has gone"}),
        (SOCIAL, {"author_record": "everPosted, likesKept"}),
        (SHOP, {"price_history": "rows whose", "spending": "placed", "current_price": "amount, version"}),
    ],
)
def test_what_cannot_be_rebuilt_is_named(models, lost):
    shown = {name: block for name, block in plans(models=models).items() if "cannot be rebuilt" in block}

    assert shown.keys() == lost.keys()
    assert all(f"rebuild {what}" in shown[name] for name, what in lost.items())


def test_a_consumer_cannot_be_rebuilt(awkward):
    shown = plans(models=awkward)["notify"]

    assert "cannot be rebuilt" in shown
    assert "rows that exist already are not delivered" in shown


def test_a_sink_is_off_until_it_has_settings():
    assert "is off; set TAILRACE_SINKS__SEARCH__URL" in plans()["post_search"]
    assert "sink search (opensearch)" in plans(sinks__search__url="http://127.0.0.1:1")["post_search"]


def test_settings_for_a_sink_that_no_projector_uses_are_a_warning():
    result = check(sinks__serch__url="http://127.0.0.1:1")

    assert "sink serch has settings, but the projectors use search" in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sinks__search__ulr": "http://u:hunter2@127.0.0.1:1"}, "Did you mean url?"),
        ({"lease_seconds": "soon"}, "TAILRACE_LEASE_SECONDS"),
        ({"state_table": "app"}, "the state table cannot be the application's table"),
        ({"models": "nowhere.py"}, "nowhere.py"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(settings, message):
    result = check(expect=2, **settings)

    assert message in result.stderr
    assert "hunter2" not in result.output
    assert not result.stdout


def test_the_graph_joins_entities_to_projections_and_sinks():
    graph = check("--graph", "--only=sales", "--only=spending", models=SHOP).stdout

    assert [line.strip() for line in graph.splitlines()] == [
        "flowchart LR",
        'n0("sales")',
        'n1["Order"]',
        'n2[("lake")]',
        'n3("spending")',
        'n1 -->|"outbox: record"| n0',
        "n0 --> n2",
        'n1 -->|"outbox: Top(1)"| n3',
        'n1 -.->|"client: Top(all), Sum"| n3',
    ]


def test_a_view_that_feeds_another_is_one_node():
    graph = check("--graph", models=SOCIAL).stdout

    (totals,) = re.findall(r'(n\d+)\("author_totals"\)', graph)
    (leaders,) = re.findall(r'(n\d+)\("leaderboard"\)', graph)
    assert f'{totals} -->|"streams: Top(10)"| {leaders}' in graph


def test_text_from_the_models_stays_text(awkward):
    assert '["T#34;#93;#59; click n0 #60;b#62;#96;#35;#124;"]' in check("--graph", models=awkward).stdout
    assert "COPY\\u001b[2J#{id}" in check(models=awkward).stdout


def test_each_table_that_will_be_written_is_named(tmp_path):
    elsewhere = AWKWARD.replace('sk="COPY"', 'sk="COPY", table=tr.Table("copies", pk="PK", sk="SK")')
    (tmp_path / "elsewhere.py").write_text(elsewhere)

    shown = check("--table=staging", models=str(tmp_path / "elsewhere.py")).stdout.split("\n\n")[1]

    assert [line.split(maxsplit=1) for line in shown.splitlines()[1:]] == [
        ["copies", "copy (by table=)"],
        ["staging-tailrace", "tailrace's own state"],
    ]
    assert re.search("written app .*thread_stats", plans()["Tables that will be written"])


def test_a_rebuild_is_said_to_keep_what_is_retained():
    shown = plans(models=SOCIAL)["author_record"]

    assert re.search("the live part from the table; the retained part .* only `rebuild --reset`", shown)


async def test_the_library_call_returns_each_explanation_and_prints_nothing(capsys):
    settings = Settings(sinks={"serch": {"url": "http://127.0.0.1:1"}})

    report = await check_models(load_plan(forum), settings, only=["thread_stats"])

    (explanation,) = report.explanations
    assert explanation.projection == "thread_stats"
    assert list(explanation.topics) == ["source", "rows", "storage", "effects", "rebuild", "write cost"]
    assert "Sum scoreSum: total of Post.score" in explanation.topics["effects"]
    assert [view.name for view in report.views_by_table[report.tables[0]]] == ["thread_stats"]
    assert report.graph.startswith("flowchart LR")
    assert report.warnings == ["sink serch has settings, but the projectors use search"]
    assert capsys.readouterr() == ("", "")


async def test_the_library_call_raises_for_a_mistake_in_a_sink_s_settings():
    settings = Settings(sinks={"search": {"ulr": "http://127.0.0.1:1"}})

    with pytest.raises(UsageError, match="Did you mean url"):
        await check_models(load_plan(forum), settings)


async def test_a_new_sum_is_explained_by_its_measure():
    measure = Measure("total_length", len)
    text = Accepts(["text"], otherwise="has no length")

    class Stats(tr.View, pk="S#{threadId}", sk="S"):
        threadId = tr.key(forum.Post.threadId)
        length = SumMember("length", forum.Post.body, {}, measure=measure, accepts=text, kind=INTEGER)

    report = await check_models(load_plan([Stats]), Settings())

    (explanation,) = report.explanations
    assert explanation.topics["effects"] == ["Sum length: total length of Post.body"]
