"""`tr.lookup`, as a derived field and in a view."""

from decimal import Decimal

import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.testing import Harness
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.world import virtual


class Team(tr.Entity, table=table, pk="LEAGUE#{league:lower}", sk="TEAM#{number:03d}"):
    league: Attr[str]
    number: Attr[int]
    name: Attr[str | None] = tr.attr(default=None)
    colours: Attr[set[str] | None] = tr.attr(default=None)


class Player(tr.Entity, table=table, pk="LEAGUE#{league:lower}", sk="PLAYER#{id}"):
    league: Attr[str] = tr.from_key()
    id: Attr[str]
    team: Attr[int | None] = tr.attr(path=("plays", "for"), default=None)
    mentorId: Attr[str | None] = tr.attr(default=None)
    former: Attr[str | None] = tr.attr(default=None)
    rating: Attr[Decimal | None] = tr.attr(default=None)
    roles: Attr[list[str] | None] = tr.attr(default=None)
    teamName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(Team.name, via=TEAM))
    colours: tr.Derived[set[str] | None] = tr.derived(lambda: tr.lookup(Team.colours, via=TEAM))
    formerName: tr.Derived[str | None] = tr.derived(
        lambda: tr.lookup(Team.name, via=(Player.league, Player.formerTeam), stored_as="former name")
    )
    mentorTeam: tr.Derived[str | None] = tr.derived(
        lambda: tr.lookup(Player.teamName, via=(Player.league, Player.mentorId))
    )

    @tr.computed
    def formerTeam(self) -> int | None:
        return int(self.former) if self.former else None


TEAM = (Player.league, Player.team)


def team(number, name, **fields):
    return Team(league="East", number=number, name=name, **fields)


def player(name, **fields):
    return Player(league="east", id=name, **fields)


def card(options=None, /, **members):
    members = {"league": tr.key(Player.league), "id": tr.key(Player.id)} | members
    return view({"pk": "CARD#{league}", "sk": "{id}"} | (options or {}), **members)


@virtual
async def test_a_field_follows_its_parent_and_is_absent_while_there_is_none():
    def change(world):
        world.put(team(1, "Old", colours={"red"}), team(2, "Gone"), team(3, None))
        world.put(*(player(str(number), team=number) for number in range(1, 5)), player("free"))
        world.put(team(1, "New", colours={"red", "blue"}), player("moved", team=2), player("moved", team=1))
        world.delete(team(2, "Gone"))

    def check(world):
        assert {row.id: (row.teamName, row.colours) for row in world.rows(Player) if row.teamName} == {
            "1": ("New", {"red", "blue"}),
            "moved": ("New", {"red", "blue"}),
        }

    await holds_every_way([Player], change, check)


def test_a_copy_that_the_application_wipes_or_writes_back_stale_is_put_right():
    harness = Harness([Player])
    harness.put(team(1, "Right"), player("a", team=1))
    (item,) = [item for item in harness.items() if "id" in item]
    for damage in ({"teamName": "Stale"}, {"teamName": None}, {"teamName": 7}, {"former name": "Made up"}):
        harness.put(item | damage)
        assert item in harness.items()
    harness.put(player("a", team=1))
    assert item in harness.items()


def test_via_may_be_computed_and_the_parent_may_be_of_the_same_entity():
    harness = Harness([Player])
    harness.put(team(1, "One"), team(2, "Two"), player("a", team=1), player("b", mentorId="a", former="2"))
    harness.put(player("self", team=2, mentorId="self"), team(2, "Second"), team(1, "First"))
    found = {row.id: (row.mentorTeam, row.formerName) for row in harness.rows(Player)}
    assert found == {"a": (None, None), "b": ("First", "Second"), "self": ("Second", None)}


def test_a_malformed_parent_or_child_is_a_dead_letter_and_shows_no_stale_value():
    harness = Harness([Player])
    harness.put(team(1, "One"), team(2, "Two"), player("a", team=1), player("b", former="2"))
    (item,) = [item for item in harness.items() if item.get("id") == "b"]
    harness.put({"PK": "LEAGUE#east", "SK": "TEAM#001", "league": "East", "number": 1, "name": 1})
    harness.put(item | {"former": "two"})
    assert {letter.key[1] for letter in harness.dead_letters()} == {"TEAM#001", "PLAYER#b"}
    assert [(row.teamName, row.formerName) for row in harness.rows(Player)] == [(None, None)] * 2
    harness.put(team(1, "One"), item)
    assert harness.dead_letters() == []
    assert [(row.teamName, row.formerName) for row in harness.rows(Player)] == [("One", None), (None, "Two")]


def test_an_item_keeps_its_letter_until_both_its_count_and_its_lookup_can_read_it():
    class Fan(tr.Entity, table=table, pk="FAN#{id}", sk="FAN"):
        id: Attr[str]
        friendId: Attr[str | None] = tr.attr(default=None)
        idolId: Attr[str | None] = tr.attr(default=None)
        admirers: tr.Derived[int] = tr.derived(lambda: tr.count(Fan), key=lambda: {"id": Fan.idolId})
        friendsIdol: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(Fan.id, via=Fan.friendId))

    harness = Harness([Fan])
    key = {"PK": "FAN#a", "SK": "FAN", "id": "a"}
    for fields in ({"friendId": 1}, {"idolId": 1}, {"friendId": 1, "idolId": 1}, {"friendId": 1}):
        harness.put(key | fields)
        assert len(harness.dead_letters()) == 1
    harness.put(key)
    assert harness.dead_letters() == []


class Strength(tr.View, pk="STRENGTH#{league}", sk="{team}"):
    league = tr.key(Player.league)
    team = tr.key(Player.team)
    players = tr.count(Player, where=Player.rating.exists())


@virtual
@pytest.mark.parametrize("home", [table, tr.Table("cards", pk="PK", sk="SK")])
async def test_a_view_looks_up_several_parents_and_a_views_row(home):
    cards = card(
        {"table": home},
        rating=tr.copy(Player.rating),
        team=tr.lookup(Team.name, via=TEAM),
        rated=tr.lookup(Strength.players, via=TEAM),
    )

    def change(world):
        world.put(team(1, "One"), team(2, "Two"), player("a", team=1, rating=Decimal(1)), player("b", team=1))
        world.put(player("c", team=2, rating=Decimal(1)), player("c", team=2), team(1, "First"), player("d"))

    def check(world):
        found = [(row.id, row.rating, row.team, row.rated) for row in world.rows(cards)]
        assert found == [
            ("a", 1, "First", 1),
            ("b", None, "First", 1),
            ("c", None, "Two", None),
            ("d", None, None, None),
        ]

    await holds_every_way([cards], change, check)


def test_a_views_row_is_never_written_without_its_lookups():
    cards = card(rating=tr.copy(Player.rating), team=tr.lookup(Team.name, via=TEAM))

    @tr.consumer(cards)
    async def reader(change):
        pass

    harness = Harness([reader])
    harness.put(team(1, "One"), player("a", team=1))
    harness.replay()
    harness.put(player("a", team=1, rating=Decimal(2)))
    assert {(change.new.rating, change.new.team) for change in harness.calls(reader)} == {
        (None, "One"),
        (2, "One"),
    }


@pytest.mark.parametrize("nobody", ["", "a#b", "x" * 2000])
def test_a_reference_that_no_key_can_hold_matches_nothing(nobody):
    class Mentor(tr.Entity, table=tr.Table("mentors", pk="PK", sk="SK", delimiter="#"), pk="ALL", sk="{id}"):
        id: Attr[str]

    cards = card({"table": table}, mentor=tr.lookup(Mentor.id, via=Player.mentorId))
    harness = Harness([cards])
    harness.put(player("a", mentorId=nobody))
    assert [(row.id, row.mentor) for row in harness.rows(cards)] == [("a", None)]
    assert harness.dead_letters() == []


def test_a_copy_that_does_not_fit_is_absent_with_a_letter_until_the_parent_is_mended():
    harness = Harness([Player])
    harness.put(team(1, "One"), player("a", team=1, roles=["r" * 250_000]))
    assert harness.get(Player, league="east", id="a").teamName == "One"
    harness.put(team(1, "n" * 250_000))
    assert harness.get(Player, league="east", id="a").teamName is None
    assert ["mend it on the parent" in letter.reason for letter in harness.dead_letters()] == [True]
    harness.put(team(1, "Short"))
    assert (harness.get(Player, league="east", id="a").teamName, harness.dead_letters()) == ("Short", [])


def test_a_child_with_a_long_reference_follows_its_parent():
    harness = Harness([Player])
    harness.put(team(2, "Two"), player("a", former=" " * 1000 + "2"))
    assert harness.get(Player, league="east", id="a").formerName == "Two"
    harness.put(team(2, "Second"))
    assert harness.get(Player, league="east", id="a").formerName == "Second"


def test_a_put_that_wipes_a_copy_and_changes_an_undeclared_attribute_is_the_applications_update():
    edits = view(updates=tr.count(Player, on="updated"))
    harness = Harness([edits])
    harness.put(team(1, "One"), player("a", team=1))
    for number in range(3):
        (item,) = [item for item in harness.items() if "id" in item]
        del item["teamName"]
        harness.put(item | {"undeclared": number})
    assert harness.get(edits).updates == 3


def test_each_row_of_an_item_has_the_lookup():
    roles = card({"sk": "{id}#{role}"}, role=tr.each(Player.roles), team=tr.lookup(Team.name, via=TEAM))
    harness = Harness([roles])
    harness.put(team(1, "One"), player("a", team=1, roles=["back", "wing"]))
    assert len(harness.rows(roles)) == 2
    harness.put(team(1, "First"))
    assert [row.team for row in harness.rows(roles)] == ["First", "First"]


def entity_with(definition, key=None, **options):
    namespace = {"__annotations__": {"id": Attr[str]}, "found": tr.derived(definition, key=key)}
    return type("E", (tr.Entity,), namespace, table=table, pk="E#{id}", sk="E", **options)


def name():
    return tr.lookup(Team.name, via=TEAM)


indexed = tr.Table("cards", pk="PK", sk="SK", indexes={"byTeam": tr.Index(pk="GSI1PK")})
Circular = entity_with(lambda: tr.lookup(Circular.found, via=Circular.id))
Keyed = entity_with(lambda: tr.lookup(Keyed.id, via=Keyed.id), key=lambda: {"id": Keyed.id})
Outboxed = entity_with(lambda: tr.lookup(Outboxed.id, via=Outboxed.id), source="outbox")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (card(team=tr.lookup(Team.name, via=Player.team)), "in order: league, number"),
        (card(team=tr.lookup(Team.name, via=(Player.league, name()))), "make it a derived field"),
        (card(team=tr.lookup(Team.name, via=TEAM[::-1])), "convert one with a computed field"),
        (card(team=tr.lookup(Team.name, via=(Player.roles, Player.team))), "keep a view with tr.each"),
        (card(team=tr.lookup(Team.name, via=(Player.league, Team.number))), "from another entity"),
        (card(team=tr.lookup(Team.name, via=(Team.league, Team.number))), "use a field of Player"),
        (card(team=tr.lookup(Team, via=TEAM)), "is not a field"),
        (card(team=name(), players=tr.count(Player)), "make it a derived field of the source"),
        (view({"pk": "L#{league}"}, league=tr.key(Player.league), team=name()), "several source rows"),
        (card({"history": True}, team=name()), "do not follow every change"),
        (card({"ignore_ttl": True}, team=name()), "do not follow every change"),
        (card({"mode": "mutation"}, team=name()), "the client keeps its rows"),
        (card({"source": "outbox"}, team=name()), 'set source="streams"'),
        (card({"table": indexed, "indexes": {"byTeam": "T#{team}"}}, team=name()), "cannot build GSI1PK"),
        (entity_with(name), "use a field of E"),
        (Circular, "depends on itself"),
        (Keyed, "remove key="),
        (Outboxed, 'set source="streams"'),
    ],
)
def test_a_lookup_that_cannot_be_kept_is_refused_with_the_fix(model, words):
    assert words in problem_of(model)


def test_a_deploy_notices_another_field_or_another_way_to_the_parent():
    assert not differ(card(team=name()), card(other=tr.lookup(Team.name, via=TEAM, stored_as="team")))
    assert differ(card(team=name()), card(team=tr.lookup(Team.league, via=TEAM)))
    assert differ(card(team=name()), card(team=tr.lookup(Team.name, via=(Player.league, Player.formerTeam))))
