"""Rows that outgrow DynamoDB's 400 KB."""

import pytest

import tailrace as tr
from tailrace import Attr
from tests.scenarios.models import table
from tests.support.world import World, virtual


class Page(tr.Entity, table=table, pk="BOOK#{book}", sk="PAGE#{number:04d}"):
    book: Attr[str]
    number: Attr[int]
    text: Attr[str]


class Text(tr.Item[Page]):
    text = tr.copy(Page.text)


class Shared(tr.View, pk="BOOK#{book}", sk="PAGES", name="pages"):
    book = tr.key(Page.book)
    count = tr.count(Page)
    texts = tr.top(10, Text, by=Page.number)


class Hosted(tr.Entity, table=table, pk="BOOK#{book}", sk="PAGES", name="pages"):
    book: Attr[str]
    count: tr.Derived[int] = tr.derived(lambda: tr.count(Page))
    texts: tr.Derived[list[Text]] = tr.derived(lambda: tr.top(10, Text, by=Page.number))


@pytest.mark.parametrize("backfilled", [False, True])
@pytest.mark.parametrize("model", [Shared, Hosted])
@virtual
async def test_a_collection_past_400_kb_is_marked_and_reported_and_its_count_stays_exact(model, backfilled):
    world = World([model])
    pages = [Page(book="b", number=n, text="x" * 90_000) for n in range(7)]
    if model is Hosted:
        world.put(Hosted(book="b"))
    if not backfilled:
        await world.rebuild()
    for some in (pages[:6], pages[6:]):
        world.put(*some)
        assert await world.catch_up()
    row = world.raw_row("BOOK#b", "PAGES")
    assert (row["count"], row["_trTooBig"], "texts" in row) == (7, True, False)
    (letter,) = await world.letters("pages")
    assert "BOOK#b" in letter.key
    assert "the row is still too big" in await world.redrive(letter)
    assert await world.drift() == {}

    world.delete(*pages[2:])
    assert await world.catch_up()
    row = world.raw_row("BOOK#b", "PAGES")
    assert (row["count"], len(row["texts"]), "_trTooBig" in row) == (2, 2, False)
    assert await world.letters("pages") == []


@virtual
async def test_an_owner_with_no_room_for_its_list_keeps_its_count_and_is_reported():
    world = World([Hosted])
    await world.rebuild()
    world.put({"PK": "BOOK#b", "SK": "PAGES", "book": "b", "cover": "x" * 350_000})
    world.put(Page(book="b", number=1, text="x" * 90_000))
    assert await world.catch_up()
    assert (world.get(Hosted, book="b").count, len(await world.letters("pages"))) == (1, 1)
