"""Keys that hold a field in one case."""

import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.compiler.loading import load_plan
from tailrace.plan.projections import Storage
from tailrace.testing import Harness
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.clients import ClientWorld
from tests.support.world import World, virtual


class User(tr.Entity, table=table, pk="user#{name:lower}", sk="user"):
    name: tr.Attr[str]
    notes: tr.Derived[int] = tr.derived(lambda: tr.count(Note), key=lambda: {"name": Note.author})


class Note(tr.Entity, table=table, pk="by#{author}", sk="note#{at}"):
    author: tr.Attr[str]
    at: tr.Attr[str]


class Author(tr.View, pk="AUTHOR#{author:upper}", sk="AUTHOR"):
    author = tr.key(Note.author)
    notes = tr.count(Note)
    last = tr.maximum(Note.at)


class Directory(tr.View, pk="ALL", sk="{name:lower}"):
    name = tr.key(User.name)


class Spelling(tr.Entity, table=table, pk="word#{word:lower}", sk="as#{word}"):
    word: tr.Attr[str] = tr.from_key()


@virtual
async def test_values_that_give_one_key_reach_one_row():
    def change(world):
        world.put(User(name="Ann"), Note(author="ann", at="1"), Note(author="Ann", at="2"))
        world.put(Note(author="Ann", at="3"), Note(author="McKay", at="1"))
        world.delete(Note(author="Ann", at="3"))

    def check(world):
        assert (world.raw_row("user#ann", "user")["name"], world.get(User, name="ANN").notes) == ("Ann", 2)
        row = world.raw_row("AUTHOR#ANN", "AUTHOR")
        assert (row["notes"], row["last"]) == (2, "2")
        assert row["author"] in ("ann", "Ann")
        assert world.raw_row("AUTHOR#MCKAY", "AUTHOR")["author"] == "McKay"
        assert world.raw_row("ALL", "ann")["name"] == "Ann"

    await holds_every_way([User, Author, Directory], change, check)


def test_a_view_is_a_copy_only_if_its_key_tells_the_items_apart():
    def storage(pk):
        keys = {"author": tr.key(Note.author), "at": tr.key(Note.at), "seen": tr.copy(Note.at)}
        return load_plan([view({"pk": pk, "sk": "V#{at}"}, **keys)]).projections["v"].storage

    assert (storage("V#{author}"), storage("V#{author:lower}")) == (Storage.COPY, Storage.AGGREGATE)
    assert load_plan([Directory]).projections["directory"].storage is Storage.COPY


def test_a_key_may_hold_a_field_both_as_it_is_and_in_one_case():
    mirror = view({"pk": "V#{word}", "sk": "V#{word:upper}"}, word=tr.key(Spelling.word))
    harness = Harness([mirror])
    harness.put(Spelling(word="Tea"), {"PK": "word#tea", "SK": "as#Milk"})
    assert [row.word for row in harness.rows(mirror)] == ["Tea"]


def test_the_case_is_part_of_the_definition():
    one, other = (
        view({"pk": pk}, a=tr.key(Note.author), n=tr.count(Note)) for pk in ("V#{a}", "V#{a:lower}")
    )
    assert differ(one, other)


def test_a_misuse_names_the_fix():
    def members():
        return {"a": tr.key(Note.author), "n": tr.count(Note)}

    assert "lower or upper" in problem_of(view({"pk": "V#{a:title}"}, **members()))
    assert "both cases" in problem_of(view({"pk": "V#{a:lower}", "sk": "{a:upper}"}, **members()))
    bare = view({"pk": "{PK:lower}"}, PK=tr.key(Note.author), n=tr.count(Note))
    assert "store the field under another name" in problem_of(bare)


class Login(tr.Entity, table=table, pk="login#{name:lower}", sk="{at}"):
    name: tr.Attr[str]
    at: tr.Attr[str]


def logins(pk, version=1, **options):
    options |= {"pk": pk, "schema_version": version}
    return view(options, name=tr.key(Login.name), n=tr.count(Login))


def counts(world):
    return {item["PK"]: item["n"] for item in world.raw() if item["SK"] == "V"}


@virtual
async def test_the_client_reaches_a_row_by_any_spelling():
    world = ClientWorld([Login])
    client = world.client()
    await client.put(Login(name="Ann", at="1"))
    await client.put(Login(name="ANN", at="1"))
    assert [item["name"] for item in world.raw()] == ["ANN"]
    await client.delete(Login, {"name": "ann", "at": "1"})
    assert world.raw() == []


@pytest.mark.parametrize("mode", ["stream", "mutation"])
@virtual
async def test_rows_move_to_another_case_and_can_be_purged(mode):
    world = World([logins("V#{name:upper}", mode=mode)])
    world.put(Login(name="Ann", at="1"), Login(name="ann", at="2"))
    await world.rebuild()
    assert counts(world) == {"V#ANN": 2}

    world.use([logins("V#{name:lower}", version=2, mode=mode)])
    await world.rebuild()
    assert counts(world) == {"V#ann": 2}

    world.use([Login])
    await drop(world.app(), "v", purge=True)
    assert counts(world) == {}
