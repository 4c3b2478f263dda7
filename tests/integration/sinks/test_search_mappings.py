"""What a search can find in each type of field, and that a mapping stays small. On a real OpenSearch."""

import asyncio
import json
import random
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NotRequired, TypedDict
from urllib.parse import quote

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from tailrace.compiler.kinds import kind_of
from tailrace.sinks import Batch
from tests.integration.sinks.cases_search import CASES, OpenSearch
from tests.support.sinks import FIRST, SECOND, assert_holds, record
from tests.upgrade import release

STORED_ONLY = {"type": "object", "enabled": False}


class Address(TypedDict):
    city: str
    floor: NotRequired[int | None]
    extras: NotRequired[dict[str, str]]


@dataclass
class Line:
    name: str
    prices: list[Decimal | None]


class Reply(TypedDict):
    text: str
    replies: list["Reply"]


@pytest.fixture
async def case(start_case):
    return await start_case(OpenSearch)


@pytest.fixture(params=CASES, ids=lambda case: case.name)
async def each_client(request, start_case):
    return await start_case(request.param)


def declare(case, **hints):
    case.columns = {name: kind_of(hint, output=True) for name, hint in hints.items()}


async def write(sink, documents, generation=FIRST, version=0):
    rows = [record(name, version, document) for name, document in documents.items()]
    assert await sink.write(Batch(generation, rows)) == {}
    return rows


def matching(case, query):
    return sorted(id.partition(":")[2] for id in case.query(query))


async def with_word(case, sink, word):
    case.call("POST", f"/{case.projection}/_refresh")
    return sorted([candidate.key["SK"] async for candidate in sink.candidates(word)])


def fields(case):
    """Returns the mapping of each of the mapper's fields."""
    (index,) = case.call("GET", f"/{case.projection}/_mapping").values()
    return {name: field for name, field in index["mappings"]["properties"].items() if name[:3] != "_tr"}


# By name: the type, a value with the name as a word in it, and a query of the server's own that finds it.
TYPED = {
    "nulls": (list[str | None], [None, "two nulls"], {"match": {"nulls": "NULLS"}}),
    "maybe": (list[str | None] | None, ["or maybe", None], {"term": {"maybe.keyword": "or maybe"}}),
    "sets": (set[str | None], {"of sets"}, {"match": {"sets": "sets"}}),
    "deep": (list[list[str | None] | None], [None, ["so deep", None]], {"match": {"deep": "deep"}}),
    "tuples": (tuple[str | None, ...], ["of tuples"], {"match": {"tuples": "tuples"}}),
    "home": (Address | None, {"city": "My Home", "floor": 10}, {"range": {"home.floor": {"gt": 9}}}),
    "lines": (
        list[Line | None],
        [None, {"name": "two lines", "prices": [None, Decimal("1.5")]}],
        {"range": {"lines.prices": {"gt": 1.2}}},
    ),
    "either": (Address | Line, {"name": "either one", "prices": []}, {"match": {"either.name": "either"}}),
    "in": (Address, {"city": "x", "extras": {"7": "far in"}}, {"term": {"_trFlat.in.extras.7": "far in"}}),
    "stray": (Address, {"city": "x", "more": "a stray"}, {"term": {"_trFlat.stray.more": "a stray"}}),
    "thread": (
        Reply,
        {"text": "x", "replies": [{"text": "a thread", "replies": []}]},
        {"term": {"_trFlat.thread.replies.text": "a thread"}},
    ),
    "ids": (dict[str, Address], {"u1": {"city": "by ids"}}, {"term": {"_trFlat.ids.u1.city": "by ids"}}),
    "maps": (list[dict[str, Any]], [{"n": 5}, {"s": "of maps"}], {"term": {"_trFlat.maps.n": 5}}),
    "mixed": (tuple[str, int], ["so mixed", 3], {"term": {"_trFlat.mixed": 3}}),
    "anything": (Any, [{"a": "just anything"}, 2, b"x"], {"term": {"_trFlat.anything.a": "just anything"}}),
    "long": (Any, {"a": "long " * 9000, "n": 1}, {"term": {"_trFlat.long.n": 1}}),
}


async def test_a_value_of_any_declared_type_is_found_by_a_word_and_by_a_query(each_client):
    case = each_client
    declare(case, numbers=list[int | None], flags=list[bool | None], **{n: t[0] for n, t in TYPED.items()})
    sink = await case.published()
    documents = {name: {name: value} for name, (_, value, _) in TYPED.items()}
    rows = await write(sink, documents | {"others": {"numbers": [None, 10], "flags": [True, None]}})

    await assert_holds(case, rows)
    assert {id: row async for id, row in sink.documents(FIRST)} == {r.id: case.form(r.document) for r in rows}
    alone = {name: [name] for name in TYPED}
    assert {name: await with_word(case, sink, name) for name in TYPED} == alone
    assert {name: matching(case, query) for name, (_, _, query) in TYPED.items()} == alone
    assert matching(case, {"range": {"numbers": {"gt": 9}}}) == ["others"]
    assert matching(case, {"term": {"flags": True}}) == ["others"]


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "plain dict"])
async def test_a_map_whose_keys_are_ids_is_one_field(each_client, typed):
    case = each_client
    declare(case, **({"votes": dict[str, str]} if typed else {}))
    sink = await case.published()
    await write(sink, {f"r{n}": {"votes": {f"u{n}_{k}": f"for w{n}" for k in range(50)}} for n in range(30)})

    assert fields(case) == {"votes": STORED_ONLY}
    assert matching(case, {"term": {"_trFlat.votes.u29_3": "for w29"}}) == ["r29"]
    assert await with_word(case, sink, "W7") == ["r7"]


def letters(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


@pytest.mark.parametrize(("name", "most"), [("u{}".format, 20), (letters, 200)], ids=["digits", "letters"])
async def test_ids_at_the_top_of_a_plain_dict_share_one_field(case, name, most):
    case.columns = {}
    workers = [await case.published(), await case.open()]
    rows = []
    for turn in range(4):
        numbers = range(turn * 6, turn * 6 + 6)
        batch = {f"r{n}": {name(n * 50 + k): f"w{n}" for k in range(50)} | {"title": "t"} for n in numbers}
        rows += await write(workers[turn % 2], batch)

    await assert_holds(case, rows)
    assert most <= len(fields(case)) <= most + 1
    assert len(matching(case, {"term": {"title.keyword": "t"}})) == 24
    assert matching(case, {"term": {f"_trFlat.{name(23 * 50)}": "w23"}}) == ["r23"]
    assert [await with_word(case, workers[0], word) for word in ("w0", "w23")] == [["r0"], ["r23"]]


async def test_a_name_gets_its_field_after_many_ids_and_after_nulls(case):
    case.columns = {}
    chosen = {"secret": {"type": "object", "enabled": False}, "lines": {"type": "nested"}}
    case.options = {"mappings": {"properties": chosen}}
    sink = await case.published()
    await write(sink, {"ids": {f"u{n}": n for n in range(50)} | {"price": None, "tags": []}})
    late = {"price": 2, "tags": [None, "a b"], "odd": [1, {"a": "walrus"}], "a@b.org": "heron"}
    await write(sink, {"late": late | {"secret": "otter", "lines": [{"name": "minnow"}]}})

    assert matching(case, {"range": {"price": {"gt": 1.5}}}) == ["late"]
    assert matching(case, {"match": {"tags": "b"}}) == ["late"]
    assert matching(case, {"nested": {"path": "lines", "query": {"match": {"lines.name": "minnow"}}}})
    found = [await with_word(case, sink, word) for word in ("walrus", "heron", "minnow", "otter")]
    assert found == [["late"], ["late"], ["late"], []]


async def test_workers_that_meet_the_servers_limit_on_fields_lose_nothing(case):
    case.columns = {}
    case.options = {"settings": {"index.mapping.total_fields.limit": 16}}
    workers = [await case.published(), await case.open()]
    documents = [{f"r{w}": {letters(w * 10 + k): f"w{w}x{k}" for k in range(4)}} for w in range(2)]
    await asyncio.gather(*map(write, workers, documents))

    assert 0 < len(fields(case)) < 8
    for w in range(2):
        assert [await with_word(case, workers[0], f"w{w}x{k}") for k in range(4)] == [[f"r{w}"]] * 4


async def test_dynamic_options_leave_a_plain_dict_to_the_server(case):
    case.columns = {}
    template = {"days": {"match": "*At", "mapping": {"type": "date"}}}
    case.options = {"mappings": {"dynamic_templates": [template]}}
    await write(await case.published(), {"a": {"createdAt": "2020-01-01"}})
    assert fields(case) == {"createdAt": {"type": "date"}}


async def test_a_mapping_that_the_server_has_filled_names_the_way_out(case):
    case.columns = {}
    case.options = {"mappings": {"dynamic": True}, "settings": {"index.mapping.total_fields.limit": 16}}
    rows = [record("a", 0, {f"u{n}": n for n in range(20)})]
    assert "`tailrace rebuild`" in (await (await case.published()).write(Batch(FIRST, rows)))[0]


async def test_a_record_with_more_fields_than_the_server_allows_is_flat(case):
    declare(case, home=Address, wide=TypedDict("Wide", {f"f{n}": str for n in range(600)}))
    sink = await case.published()
    await write(sink, {"a": {"wide": {"f599": "a walrus"}}})
    assert fields(case)["wide"] == STORED_ONLY
    assert "city" in fields(case)["home"]["properties"]
    assert await with_word(case, sink, "walrus") == ["a"]


async def test_a_wide_record_does_not_shorten_the_queries_that_the_server_takes(case):
    declare(case, wide=TypedDict("Wide", {f"f{n}": str for n in range(120)}))
    sink = await case.published()
    await write(sink, {"a": {"wide": {"f119": "a walrus"}}})
    assert await with_word(case, sink, "walrus" + "".join(f" w{n}" for n in range(50))) == ["a"]


async def test_a_long_path_is_not_indexed_again_with_each_value_under_it(case):
    declare(case, m=dict[str, Any])
    sink = await case.published()
    await write(sink, {"a": {"m": {"k" * 497: 1, "k" * 498: ["walrus", *range(1000)]}}})
    (source,) = case.query({"term": {"_trFlat.m." + "k" * 497: 1}}).values()
    assert source["_trFlat"] == {"m": {"k" * 497: 1}}
    assert await with_word(case, sink, "walrus") == ["a"]


async def test_a_field_that_a_nested_type_gains_is_searched_without_a_rebuild(case):
    declare(case, home=TypedDict("Before", {"street": str}))
    await case.published()
    declare(case, home=Address)
    sink = await case.open()
    await write(sink, {"a": {"home": {"city": "Oslo"}}})
    assert await with_word(case, sink, "oslo") == ["a"]


async def test_a_type_that_changes_with_no_new_definition_is_reported(case):
    declare(case, home=Address, tags=list[int | None], same=Address)
    await case.published()
    declare(case, home=TypedDict("After", {"city": str, "floor": str}), tags=list[str | None], same=Address)
    with capture_logs() as logs:
        await (await case.open()).check()
    assert [entry["fields"] for entry in logs if "fields" in entry] == ["home.floor, tags"]


ODD_NAMES = ["", " ", ".", "a", "a.b", "a.", ".a", "a..b", "_id", "_value", "é\n", "\0", "7", "k" * 300]
ODD_NAMES += ["city.x", "a.\0.b", "😀" * 490, "k" * 40_000]
ODD_SCALARS = [
    None,
    True,
    "",
    "walrus",
    "\0",
    "é" * 9000,
    "😀" * 7500,
    "😀" * 8200,
    b"\xff",
    10**38 - 1,
    Decimal("-1E-130"),
    {"a"},
    {1},
]


def odd_value(chance, depth):
    shape = chance.randrange(3) if depth else 0
    if shape == 0:
        return chance.choice(ODD_SCALARS)
    if shape == 1:
        return [odd_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    return odd_map(chance, depth - 1)


def odd_map(chance, depth):
    return {name: odd_value(chance, depth) for name in chance.sample(ODD_NAMES, chance.randrange(4))}


@pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")
@pytest.mark.parametrize("hint", [dict[str, Any], list[dict[str, Any] | None], Any, Address, None], ids=str)
async def test_no_legal_map_is_rejected_or_hides_its_words(case, hint):
    declare(case, **({"field": hint} if hint else {}))
    sink = await case.published()
    chance = random.Random(17)
    deepest = "deep"
    for _ in range(30):
        deepest = {"a": deepest}
    maps = [odd_map(chance, 3) for _ in range(150)] + [deepest]
    if hint == list[dict[str, Any] | None]:
        maps = [[None, one, {}] for one in maps]
    if hint is Address:
        maps = [{"city": "x", **one} for one in maps]
    rows = await write(sink, {f"r{n}": {"field": one} for n, one in enumerate(maps)})

    assert {id: row async for id, row in sink.documents(FIRST)} == {r.id: case.form(r.document) for r in rows}
    if hint is not Address:  # whose odd keys are set aside
        await assert_holds(case, rows)
    assert await with_word(case, sink, "walrus") == sorted(
        f"r{n}" for n, one in enumerate(maps) if "walrus" in repr(one)
    )


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "plain dict"])
async def test_a_text_too_long_for_a_flat_field_is_stored_whole_and_found_by_its_words(case, typed):
    declare(case, **({"notes": dict[str, str]} if typed else {}))
    sink = await case.published()
    rows = await write(sink, {"a": {"notes": {"long": "filler " * 5000 + "walrus", "short": "an otter"}}})

    await assert_holds(case, rows)
    assert await with_word(case, sink, "walrus") == ["a"]
    assert matching(case, {"term": {"_trFlat.notes.short": "an otter"}}) == ["a"]


async def test_only_the_keys_that_the_server_would_refuse_are_set_aside(case):
    declare(case, homes=list[TypedDict("Home", {"at": Address}) | None])
    sink = await case.published()
    taken = {"city": "Oslo", "a@b.org": 1}
    document = {"homes": [None, {"at": taken | {"": "walrus", "a..b": [2], "city.x": None}}]}
    (row,) = await write(sink, {"a": document})

    source = case.query({"match": {"homes.at.city": "oslo"}})[row.id]
    assert source["homes"] == [None, {"at": taken}]
    assert source["_trAside"][0] == {"path": ["homes", 1, "at", ""], "value": "walrus"}
    assert [found.document async for found in sink.candidates("walrus")] == [document]

    for version, edit in enumerate([{"homes": []}, {"_trAside": 5}, {"_trAside": []}], start=1):
        target = f"/{case.projection}/_doc/{quote(row.id)}?version={version}&version_type=external"
        case.call("PUT", target, source | edit)
        (stored,) = [stored async for _, stored in sink.documents(FIRST, [row.id])]
        assert stored != document


@pytest.mark.parametrize("name", ["x^y", "x^2", "*", "_tr*"])
async def test_a_fields_name_is_no_operator_in_a_search(case, name):
    case.columns = {}
    sink = await case.published()
    (row,) = await write(sink, {"a": {"title": "fox", name: "otter"}})
    found = [await with_word(case, sink, word) for word in ("fox", "otter", row.id)]
    assert found == [["a"], ["a"], []]


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "plain dict"])
@pytest.mark.parametrize(
    ("chosen", "query"),
    [
        ({"meta.day": {"type": "date"}}, {"range": {"meta.day": {"lt": "now"}}}),
        ({"meta": {"type": "flat_object"}}, {"term": {"meta.note": "an otter"}}),
        ({"meta": {"type": "nested"}}, {"nested": {"path": "meta", "query": {"match_all": {}}}}),
    ],
    ids=["dotted", "flat", "nested"],
)
async def test_a_chosen_mapping_hides_no_words(case, typed, chosen, query):
    declare(case, **({"meta": TypedDict("Meta", {"day": str, "note": str})} if typed else {}))
    case.options = {"mappings": {"properties": chosen}}
    sink = await case.published()
    await write(sink, {"a": {"meta": {"day": "2020-01-01", "note": "an otter"}}})
    assert await with_word(case, sink, "otter") == ["a"]
    assert matching(case, query) == ["a"]


async def test_a_server_without_flat_fields_still_finds_the_words_in_a_map(case):
    async def refuse(request, body):
        for name in ("flat_object", "flattened"):
            if name.encode() in body:
                reason = f"No handler for type [{name}] declared on field [votes]"
                error = {"type": "mapper_parsing_exception", "reason": reason}
                return web.json_response({"error": error}, status=400)
        return None

    (await case.relayed()).answer = refuse
    declare(case, votes=dict[str, str])
    sink = await case.published()
    await write(sink, {"a": {"votes": {"u1": "a walrus"}}})
    assert await with_word(case, sink, "walrus") == ["a"]


BUILD_WITH_THE_RELEASE = """
import asyncio, json, sys
from tailrace.sinks import Batch, Destination, Generation, Kind, Record
from tailrace.sinks.search.opensearch import open_sink

url, projection, document = sys.argv[1:]
TYPED = {"title": Kind("text"), "tags": Kind("list"), "home": Kind("map")}

async def build(name, columns):
    generation = Generation("5eed01aa", 1)
    async with open_sink(Destination(name, 1, "out", {"url": url}, None, columns)) as sink:
        await sink.create(generation)
        old = Record("THREAD%23a:old", {"PK": "THREAD#a", "SK": "old"}, 0, json.loads(document))
        assert not await sink.write(Batch(generation, [old]))
        await sink.publish(generation)

asyncio.run(build(projection + "t", TYPED))
asyncio.run(build(projection + "p", {}))
"""


async def test_the_releases_indexes_go_on_as_they_are_until_a_rebuild(case, tmp_path):
    document = {"title": "fox", "tags": [None, "otter"], "home": {"city": "Oslo"}}
    stem = case.projection
    release.python(
        release.unpack(tmp_path), "-c", BUILD_WITH_THE_RELEASE, case.url, stem, json.dumps(document)
    )
    typed = {"title": str, "tags": list[str | None], "home": Address}

    for case.projection, hints, unindexed in [(stem + "t", typed, ["tags, home"]), (stem + "p", {}, [])]:
        declare(case, **hints)
        sink = await case.open()
        with capture_logs() as logs:
            await sink.check()
            await write(sink, {"new": document}, version=2)
            assert await with_word(case, sink, "fox") == ["new", "old"]
        assert [entry["fields"] for entry in logs if "fields" in entry] == unindexed
        assert [row async for _, row in sink.documents(FIRST)] == [document, document]
        # The release's clients would take any further field for a difference from the table.
        assert {len(source) for source in case.query({"match_all": {}}).values()} == {len(document) + 2}

        await sink.create(SECOND)
        await write(sink, {"new": document}, SECOND)
        await sink.publish(SECOND)
        assert [await with_word(case, sink, word) for word in ("otter", "oslo")] == [["new"], ["new"]]
        assert await case.generations() == {SECOND.label}
