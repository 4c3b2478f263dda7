"""On real OpenSearch. The worker is stopped while the table changes, so the index is stale on purpose."""

import asyncio
import json
import uuid
from decimal import Decimal

import pytest

from model_defs import forum as models
from tailrace.client import connect
from tests.support.forum import Forum, post
from tests.support.processes import Tailrace, eventually
from tests.support.services import fetch, opensearch_server, shared

# Escaping puts these in another order by document id than by key.
TIED = ["a", "b", "~", "é"]


class IndexedForum:
    """A forum with a search index, which can be searched by command or from Python."""

    def __init__(self, tailrace, forum, sink):
        self.tailrace = tailrace
        self.forum = forum
        self.sink = sink

    def search(self, query, *options):
        return self.tailrace.json("search", "post_search", query, *options)

    def ids(self, query, *options):
        return [hit["document"]["postId"] for hit in self.search(query, *options)["hits"]]

    def in_python(self, *queries):
        async def search():
            async with connect(models, table=self.forum.name, sinks={"search": self.sink}) as client:
                return [await client.search(models.post_search, query) for query in queries]

        return asyncio.run(search())


@pytest.fixture(scope="module")
def indexed(emulator_url):
    name = f"t{uuid.uuid4().hex[:12]}"
    url = shared(opensearch_server).url
    with Tailrace(emulator_url, name, sinks__search__url=url, sinks__search__alias=name) as tailrace:
        tailrace.call("init", "--create-table")
        forum = Forum(emulator_url, name)
        forum.put(
            post("t", 1, body="walrus"),
            post("t", 2, body="walrus walrus", score=Decimal("0.1234567890123456789012345")),
            post("t", 3, body="a walrus among a great many other words \x1b[31m\x9b"),
            *(post("t", n, body="otter") for n in range(10, 16)),
            *(post(thread, 20, body="heron") for thread in TIED),
            *(post("many", n, body="minnow") for n in range(100, 230)),
        )
        tailrace.catch_up("--only", "post_search")
        fetch(f"{url}/{name}/_refresh", method="POST")
        forum.delete(post("t", 10))
        forum.put(post("t", 11, body="changed"), post("t", 12, body="otter", score="no number"))
        forum.put(post("t", 13, body="otter") | {"unmapped": "makes no difference"})
        yield IndexedForum(tailrace, forum, {"url": url, "alias": name})
        fetch(f"{url}/{name}*", method="DELETE")


def test_hits_come_best_first_with_their_keys_and_exact_numbers(indexed):
    printed = indexed.tailrace.call("search", "post_search", "walrus", "--json").stdout
    found = json.loads(printed, parse_float=Decimal)
    assert [hit["document"]["postId"] for hit in found["hits"]] == ["p2", "p1", "p3"]
    assert found["hits"][0]["key"] == {"PK": "THREAD#t", "SK": "POST#000002#p2"}
    assert found["hits"][0]["document"]["score"] == Decimal("0.1234567890123456789012345")
    assert (found["candidates"], found["rejected"]) == (3, 0)


def test_deleted_changed_and_invalid_rows_are_dropped_and_the_next_best_fill_the_limit(indexed):
    found = indexed.search("otter", "--limit", "2")
    assert [hit["document"]["postId"] for hit in found["hits"]] == ["p13", "p14"]
    assert (found["candidates"], found["rejected"]) == (5, 3)


def test_ties_are_broken_by_source_key_at_any_limit(indexed):
    for limit in (1, 4):
        hits = indexed.search("heron", "--limit", str(limit))["hits"]
        assert [hit["document"]["threadId"] for hit in hits] == TIED[:limit]
    assert indexed.ids("minnow", "--limit", "120") == [f"p{n}" for n in range(100, 220)]


def test_the_server_can_sort_ties_by_the_tables_key(indexed):
    (index,) = json.loads(fetch("{url}/{alias}/_mapping".format(**indexed.sink))).values()
    assert list(index["mappings"]["properties"]["_trKey"]["properties"]) == ["PK", "SK"]


def test_the_python_call_returns_rows_as_they_stand(indexed, on_emulator):
    (found,) = indexed.in_python("otter")
    assert [hit.row.postId for hit in found.hits] == ["p13", "p14", "p15"]
    assert isinstance(found.hits[0].row, models.Post)
    assert (found.candidates, found.rejected) == (6, 3)


def test_a_query_is_only_words_and_a_document_only_text(indexed):
    assert indexed.ids('body:* OR "') == indexed.ids("") == []
    result = indexed.tailrace.call("search", "post_search", "great")
    assert "\\u001b[31m\\u009b" in result.stdout
    assert "1 confirmed, 0 rejected" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["thread_stats", "x"], {}, "has no search index"),
        (["post_serch", "x"], {}, "did you mean post_search"),
        (["post_search", "x" * 1001], {}, "at most 1,000 characters"),
        (["post_search", "caf\udce9"], {}, "not valid text"),
        (
            ["post_search", "x"],
            {"TAILRACE_SINKS__SEARCH__URL": None, "TAILRACE_SINKS__SEARCH__ALIAS": None},
            "set TAILRACE_SINKS__SEARCH__URL",
        ),
    ],
)
def test_a_mistake_exits_2_with_its_fix(indexed, arguments, environment, message):
    assert message in indexed.tailrace.call("search", *arguments, expect=2, **environment).stderr


def test_a_worker_exports_the_counts_of_searches_made_elsewhere(indexed, on_emulator):
    # With the projection disabled, the index stays stale for the other tests.
    indexed.tailrace.call("disable", "post_search")
    worker = indexed.tailrace.start("run", "--only", "post_search").ready()

    def counts():
        return [
            worker.metric(f"search_{kind}_total", projection="post_search")
            for kind in ("candidates", "rejected")
        ]

    candidates, rejected = counts()
    indexed.search("otter")
    indexed.in_python("otter", "walrus", "otter")
    eventually(lambda: counts() == [candidates + 21, rejected + 9])
    assert worker.stop() == 0


def test_a_hit_s_row_carries_undeclared_attributes_back(indexed, on_emulator):
    (found,) = indexed.in_python("otter")

    async def put_back():
        async with connect(models, table=indexed.forum.name) as client:
            await client.delete(models.Post, found.hits[0].row)
            await client.put(found.hits[0].row)

    asyncio.run(put_back())
    assert indexed.forum.get("THREAD#t", "POST#000013#p13")["unmapped"] == "makes no difference"


LINES = """
from typing import Any

import tailrace as tr

class Order(tr.Entity, table=tr.Table("orders", pk="id"), pk="{id}"):
    id: tr.Attr[str]
    lines: tr.Attr[list[dict[str, Any]]]

class Line(tr.Element, of=Order.lines):
    name: tr.Attr[str]

@tr.projector(Line, sink="search")
def lines(line: Line) -> dict[str, Any]:
    return {"name": line.name}
"""


def test_each_element_is_a_hit_of_its_own_while_its_place_holds_it(emulator_url, tmp_path):
    name = f"t{uuid.uuid4().hex[:12]}"
    url = shared(opensearch_server).url
    (tmp_path / "lines.py").write_text(LINES)
    sink = {"sinks__search__url": url, "sinks__search__alias": name}
    with Tailrace(emulator_url, name, tmp_path / "lines.py", **sink) as tailrace:

        def order(*names):
            Forum(emulator_url, name).put({"id": "1", "lines": [{"name": one} for one in names]})

        def found():
            fetch(f"{url}/{name}/_refresh", method="POST")
            return [hit["document"]["name"] for hit in tailrace.json("search", "lines", "tea")["hits"]]

        tailrace.call("init", "--create-table")
        order("green tea", "milk", "black tea")
        tailrace.catch_up()
        assert found() == ["green tea", "black tea"]
        order("green tea", "mint tea")
        assert found() == ["green tea"]
        tailrace.catch_up()
        assert found() == ["green tea", "mint tea"]
        tailrace.call("verify")
        fetch(f"{url}/{name}*", method="DELETE")
