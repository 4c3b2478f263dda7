"""Joins, lookups and cascades on the emulator: chirp under SIGKILL, and expressions that it leaves out."""

from contextlib import closing, contextmanager

import boto3

from tests.acceptance.chirpers import KEYS, Chirpers, scan
from tests.support.processes import ROOT, Tailrace, eventually

FANS = 120  # three transactions of a spread, and two of a purge
CRAWLING = {"TAILRACE_WRITE_UNITS_PER_SECOND": "20"}  # seconds pass between two of them
BRISK = {"settle_seconds": 0, "empty_pages": 2, "checkpoint_seconds": 0.1, "lease_seconds": 2}

OFFICE = """
import tailrace as tr
from tailrace import Attr

teams = tr.Table("teams", pk="teamId")
staff = tr.Table("staff", pk="personId")
badges = tr.Table("badges", pk="personId")


class Team(tr.Entity, table=teams, pk="{teamId}"):
    teamId: Attr[str]
    name: Attr[str]


class Person(tr.Entity, table=staff, pk="{personId}"):
    personId: Attr[str]
    teamId: Attr[str | None] = tr.attr(path=("job", "team.id"), default=None)
    teamName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(Team.name, via=Person.teamId))


class Badge(tr.View, table=badges, pk="{personId}"):
    personId = tr.key(Person.personId)
    team = tr.lookup(Team.name, via=Person.teamId)


disband = tr.cascade(Team, Person, clear=True, name="disband")
"""


@contextmanager
def deployed(url, prefix, models, declared):
    """Yields the commands, and boto3's tables by their declared names, once `init` has created them."""
    settings = {f"tables__{name}": f"{prefix}-{name}" for name in declared}
    settings |= {"state_table": f"{prefix}-state"} | BRISK
    dynamo = boto3.resource("dynamodb", endpoint_url=url)
    with (
        Tailrace(url, prefix, models, **settings) as tailrace,
        closing(dynamo.meta.client),
    ):
        del tailrace.environment["TAILRACE_TABLE"]
        tailrace.call("init", "--create-table")
        yield tailrace, {name: dynamo.Table(f"{prefix}-{name}") for name in (*declared, "state")}


def test_chirp_stays_exact_while_its_workers_are_killed(on_emulator, table_name):
    with deployed(on_emulator, table_name, ROOT / "model_defs/chirp.py", KEYS) as (tailrace, tables):
        app = Chirpers(tables)
        app.put("users", userId="star", name="Star")
        app.put("posts", postId="old", authorId="star", text="before any follow", createdAt="day 0")
        for number in range(FANS):
            app.put("follows", followerId=f"fan{number}", followeeId="star", since="day 1")
            app.put("likes", postId="old", userId=f"fan{number}")
        for _ in range(40):
            app.act()

        def rows_of(table, post):
            return sum(row["postId"] == post for row in scan(tables[table]))

        def require_exact():
            assert app.found() == app.expected()
            return True

        with app.acting(per_second=4):
            worker = tailrace.start("run")
            eventually(lambda: len(worker.logged("projection built")) == 5)
        eventually(require_exact)
        worker.kill()

        worker = tailrace.start("run", **CRAWLING)
        app.put("posts", postId="new", authorId="star", text="to all", createdAt="day 2")
        app.delete("posts", "old")
        eventually(lambda: rows_of("timelines", "new") and rows_of("likes", "old") < FANS)
        worker.kill()
        assert 0 < rows_of("timelines", "new") < FANS
        assert 0 < rows_of("likes", "old") < FANS

        # The spread has reached some of these. The post is left alone, since an edit would spread it anew.
        for number in range(0, FANS, 10):
            app.delete("follows", f"fan{number}", "star")
        app.removes_parents = True
        with app.acting(per_second=20):
            workers = [tailrace.start("run"), tailrace.start("run")]
            for _ in range(3):
                worker = workers.pop(0).ready()
                enough = app.done.total() + 50
                eventually(lambda enough=enough: app.done.total() >= enough)
                worker.kill()
                if not workers:
                    workers.append(tailrace.start("run"))

        eventually(require_exact)
        tailrace.call("verify")
        assert len(app.done) == 11, "every kind of write was made"
        assert len(app.expected()["timelines"]) > FANS


def test_a_reference_inside_a_map_is_looked_up_and_cleared(on_emulator, table_name, tmp_path):
    models = tmp_path / "office.py"
    models.write_text(OFFICE)
    with deployed(on_emulator, table_name, models, ("teams", "staff", "badges")) as (tailrace, tables):

        def hire(person, team):
            tables["staff"].put_item(Item={"personId": person, "job": {"team.id": team, "title": "cook"}})

        def require(**teams):
            """Takes each person's team, as its id and its name, or None."""
            staff = {person: {"personId": person, "job": {"title": "cook"}} for person in teams}
            badges = {person: {"personId": person} for person in teams}
            for person, team in teams.items():
                if team:
                    staff[person]["job"]["team.id"], name = team
                    staff[person]["teamName"] = badges[person]["team"] = name
            assert {item["personId"]: item for item in scan(tables["staff"])} == staff
            assert {item["personId"]: item for item in scan(tables["badges"])} == badges
            return True

        def cursors():
            return {item["PK"] for item in scan(tables["state"]) if item["PK"].startswith("CURSOR#")}

        tables["teams"].put_item(Item={"teamId": "a", "name": "Soups"})
        tables["teams"].put_item(Item={"teamId": "b", "name": "Cakes"})
        hire("ann", "a")
        worker = tailrace.start("run")
        eventually(lambda: len(worker.logged("projection built")) == 3)
        hire("bob", "a")
        hire("cy", "a")
        eventually(lambda: require(ann=("a", "Soups"), bob=("a", "Soups"), cy=("a", "Soups")))

        hire("cy", "b")
        tables["teams"].put_item(Item={"teamId": "b", "name": "Pies"})
        tables["teams"].delete_item(Key={"teamId": "a"})
        hire("dee", "a")
        eventually(lambda: require(ann=None, bob=None, cy=("b", "Pies"), dee=None))
        worker.kill()

        retired = cursors()
        assert {cursor.split("#")[1] for cursor in retired} == {"person", "badge", "disband"}
        tailrace.call("rebuild")
        assert not cursors() & retired
        tables["teams"].put_item(Item={"teamId": "b", "name": "Tarts"})
        hire("eve", "a")  # the team's tombstone outlasts the rebuild
        tailrace.start("run")
        eventually(lambda: require(ann=None, bob=None, cy=("b", "Tarts"), dee=None, eve=None))
        tailrace.call("verify")
