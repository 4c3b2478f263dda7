"""Range reads, against a plain filter."""

import random
from decimal import Decimal

import pytest

import tailrace as tr
from model_defs import forum
from model_defs.forum import Post, Thread
from model_defs.shop import Line
from tailrace import Attr
from tailrace.plan.values import sortable
from tests.support import league
from tests.support.clients import ClientWorld, line
from tests.support.league import Match, match
from tests.support.world import virtual

ORDER = {"orderId": "o"}
# Around the delimiters # and ~, and at the edges of Unicode and of its surrogates.
LETTERS = "\x00 !#$ab~\x7fé\ud7ff\ue000\U0010ffff"
WHOLE = [-1000, -100, -99, -10, -9, -1, 0, 1, 2, 9, 10, 11, 99, 100, 101, 500, 999, 1000, 1001, 5000, 10**20]


def some_text(chance):
    return "".join(chance.choices(chance.choice([LETTERS, "a !"]), k=chance.randrange(4)))


def some_bytes(chance):
    return bytes(chance.choices([0, 1, 0x23, 0xFF], k=chance.randrange(4)))


DRAW = {
    str: some_text,
    bytes: some_bytes,
    int: lambda chance: chance.choice(WHOLE),
    Decimal: lambda chance: Decimal(chance.choice(WHOLE)) / chance.choice([1, 4, 100]),
}
TEXT_TEMPLATES = ["{v}", "R#{v}", "{v}#{id}", "R#{v}#{id}", "R#{v}~{id}", "R#{v}#END", "{v}\U0010ffff"]
SORT_KEYS = [
    *[(kind, "S", template) for kind in DRAW for template in TEXT_TEMPLATES],
    *[(int, "S", template.replace("{v}", "{v:03d}")) for template in TEXT_TEMPLATES],
    (int, "N", "{v}"),
    (Decimal, "N", "{v}"),
    (bytes, "B", "{v}"),
]


def declare(kind, key_type, template, index):
    """Returns an entity that sorts by the template: in its table, or in an index of one or two attributes."""
    if index:
        sort, templates = (("sort", key_type),), (template,)
        if index == "several":
            sort, templates = ("first", *sort), ("{group}!", template)
        table = tr.Table("rows", pk="PK", sk="SK", indexes={index: tr.Index(pk="owner", sk=sort)})
        options = {"sk": "{id}", "indexes": {index: ("{group}", templates)}}
    else:
        table = tr.Table("rows", pk="PK", sk=("sort", key_type))
        options = {"sk": template}

    class Reading(tr.Entity, table=table, pk="{group}", tag=("type", "reading"), **options):
        group: Attr[str]
        id: Attr[str]
        v: Attr[kind]

    return Reading


async def every_page(client, *arguments, **options):
    rows = []
    cursor = None
    while True:
        page = await client.query(*arguments, cursor=cursor, **options)
        assert len(page.rows) <= options.get("limit", 100)
        rows += page.rows
        cursor = page.cursor
        if not cursor:
            return rows


@pytest.mark.parametrize("index", [None, "single", "several"])
@pytest.mark.parametrize(("kind", "key_type", "template"), SORT_KEYS, ids=ascii)
@virtual
async def test_a_range_gives_what_a_filter_does(kind, key_type, template, index):
    chance = random.Random(f"{kind.__name__} {key_type} {template!a} {index}")
    model = declare(kind, key_type, template, index)
    world = ClientWorld([model])
    entity = world.plan.entities["Reading"]
    sort_key = (entity.indexes[index] if index else entity.key).templates[-1]
    stored = {}
    for number in range(40):
        fields = {"group": "g", "id": f"i{number:02}", "v": DRAW[kind](chance)}
        key = sort_key.render(fields)
        if key in ("", b""):
            continue
        item = {"PK": "g", "SK": fields["id"], "owner": "g", "first": "g!", "sort": key, "type": "reading"}
        if number % 5 == 0:  # a neighbour, among the rows or beside them
            item["type"] = "other"
            if key_type == "S":
                item["sort"] = chance.choice([key, "R", "R$", "S"])
        world.put(item | fields)
        place = sortable(item["sort"], fields["id"]) if index else sortable(item["sort"])
        stored[place] = model(**fields) if item["type"] == "reading" else None
    rows = [stored[place] for place in sorted(stored) if stored[place]]

    client = world.client()
    found = 0
    for _ in range(25):
        low, high = (chance.choice([None, DRAW[kind](chance), *[chance.choice(rows).v] * 2]) for _ in "lh")
        descending = chance.random() < 0.5
        expected = [row for row in rows if (low is None or low <= row.v) and (high is None or row.v <= high)]
        options = {"index": index, "descending": descending, "limit": chance.choice([2, 7, 100])}
        got = await every_page(client, model, {"group": "g"}, between=(low, high), **options)
        assert got == (expected[::-1] if descending else expected), (low, high)
        found += len(got)
    assert found


@pytest.mark.parametrize("index", [None, "single"])
@pytest.mark.parametrize("template", ["{v:lower}", "R#{v:lower}#{id}", "R#{v:upper}#{id}"])
@virtual
async def test_a_field_in_one_case_is_listed_and_ranged_as_its_key_spells_it(template, index):
    chance = random.Random(template)
    spell = str.upper if "upper" in template else str.lower
    model = declare(str, "S", template, index)
    world = ClientWorld([model])

    def text():  # with letters that lie between the cases, grow, or change at the end of a word
        return "".join(chance.choices("aAbBZ_ßΣσİ", k=chance.randint(1, 3)))

    world.put(*(model(group="g", id=f"i{number:02}", v=text()) for number in range(60)))
    client = world.client()
    rows = await every_page(client, model, {"group": "g"}, index=index, limit=7)
    assert sorted(row.id for row in rows) == sorted(row.id for row in world.rows(model))
    assert [spell(row.v) for row in rows] == sorted(spell(row.v) for row in rows)
    for _ in range(25):
        low, high = (chance.choice([None, text(), text()]) for _ in "lh")
        expected = [row for row in rows if spell(low or row.v) <= spell(row.v) <= spell(high or row.v)]
        got = await every_page(client, model, {"group": "g"}, index=index, between=(low, high), limit=3)
        assert got == expected, (low, high)
        given = spell(chance.choice(rows).v)
        given = given.swapcase() if given.isascii() else given
        got = await every_page(client, model, {"group": "g", "v": given}, index=index, limit=1)
        assert got == [row for row in rows if spell(row.v) == spell(given)] != []


def post(created, id="p"):
    return Post(threadId="t", postId=id, authorId="a", body="b" * 4000, createdAt=created, score=Decimal(1))


@virtual
async def test_the_range_is_of_the_first_field_that_is_not_given():
    world = ClientWorld(forum)
    world.put(Thread(threadId="t", title="T"), *(post(day, id) for day in "123" for id in "abc"))
    page = await world.client().query(Post, {"threadId": "t", "createdAt": "2"}, between=("b", None))
    assert page.rows == [post("2", "b"), post("2", "c")]


@virtual
async def test_a_range_follows_the_given_attributes_of_an_index():
    world = ClientWorld(league)
    matches = [match("a", round=2), match("b", round=9), match("c", round=10), match("d", round=10)]
    world.put(*matches, match("e", "final", 9))
    client = world.client()
    group = {"city": "Oslo", "season": 2030, "stage": "group"}
    assert await every_page(client, Match, group, index="byVenue", between=(9, 10), limit=1) == matches[1:]
    last = await client.query(Match, group | {"round": 10}, index="byVenue", between=("d", "z" * 5000))
    assert last.rows == matches[3:]


@pytest.mark.parametrize("between", [("100", "102"), ("197", None), (None, "002")])
@virtual
async def test_a_range_reads_only_its_own_stretch_of_the_partition(between):
    world = ClientWorld(forum)
    world.put(*(post(f"{number:03}") for number in range(200)))
    page = await world.client().query(Post, {"threadId": "t"}, between=between)
    assert (len(page.rows), page.cursor) == (3, None)
    assert world.store.meter.read_units[world.table] <= 4


@virtual
async def test_a_page_is_filled_past_many_keys_outside_the_range():
    model = declare(int, "S", "{v}", index=None)
    world = ClientWorld([model])
    world.put(*(model(group="g", id="i", v=number) for number in range(300)))
    page = await world.client().query(model, {"group": "g"}, between=(90, 95), limit=2)
    assert [row.v for row in page.rows] == [90, 91]


@pytest.mark.parametrize("letter", ["a", "é", "\x7f", "\U0010ffff"])
@virtual
async def test_an_end_may_be_longer_than_any_key(letter):
    model = declare(str, "S", "{v}", index=None)
    world = ClientWorld([model])
    longest = letter * (1024 // len(letter.encode()))
    rows = [model(group="g", id="i", v=value) for value in (longest[:-1], longest)]
    world.put(*rows)
    client = world.client()
    assert (await client.query(model, {"group": "g"}, between=(None, longest * 2))).rows == rows
    assert (await client.query(model, {"group": "g"}, between=(longest * 2, None))).rows == []
    assert (await client.query(model, {"group": "g"}, between=(longest, longest))).rows == rows[1:]


@virtual
async def test_a_row_whose_field_is_malformed_is_placed_by_its_key():
    world = ClientWorld()
    for number in (5, 1000):
        world.put(
            {"PK": "ORDER#o", "SK": f"LINE#{number:03}", "orderId": "o", "number": "?", "sku": f"s{number}"}
        )
    page = await world.client().query(Line, ORDER, between=(0, 500))
    assert [row.sku for row in page.rows] == ["s5"]


@pytest.mark.parametrize(
    ("fields", "between", "message"),
    [
        (ORDER, ("1", "2"), "Line.number should be integer, but is text"),
        (ORDER, (1, Decimal("2.5")), "has a fraction"),
        (ORDER, (True, None), "but is boolean"),
        (ORDER, (None, 2.0), "an end is a float"),
        (ORDER, (None, Decimal("NaN")), "a DynamoDB number"),
        (ORDER, (1,), "takes a pair"),
        (ORDER, "12", "takes a pair"),
        (ORDER | {"number": 1}, (1, 2), "has none left"),
    ],
)
@virtual
async def test_a_range_that_makes_no_sense_is_refused(fields, between, message):
    with pytest.raises(tr.UsageError, match=message):
        await ClientWorld().client().query(Line, fields, between=between)


@virtual
async def test_a_cursor_from_outside_the_range_is_refused():
    world = ClientWorld()
    world.put(*(line(number=number) for number in range(9)))
    client = world.client()
    page = await client.query(Line, ORDER, between=(1, 3), limit=1)
    with pytest.raises(tr.UsageError, match="not from this listing"):
        await client.query(Line, ORDER, between=(5, 8), cursor=page.cursor)
