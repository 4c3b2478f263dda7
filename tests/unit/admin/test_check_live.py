"""What `check --live` finds, over the in-memory store."""

import re
from decimal import Decimal
from textwrap import dedent

import anyio
import pytest

from model_defs import chirp, forum, shop, social
from tailrace.admin.check.findings import Severity
from tailrace.admin.check.live import check_deployment
from tailrace.cli.check import sample_lines
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.tables import table_specification
from tailrace.state.generations import read_projection, store_halt
from tailrace.state.projection_state import Halt
from tailrace.state.table import state_schema
from tailrace.text import FOR_EXAMPLE
from tests.support.world import DAY, HOUR, World, refusal, virtual

HEAD = """
from typing import Any, TypedDict
import tailrace as tr
from tailrace import Attr

app = tr.Table("app", pk="PK", sk="SK")
other = tr.Table("other", pk="PK", sk="SK")
"""
ORDER = """
class Order(tr.Entity, table=app, pk="ORDER#{id}", sk="ORDER"):
    id: Attr[str]
    buyer: Attr[str]
    due: Attr[int] = tr.attr(default=0)
"""
TAGGED = ORDER.replace('sk="ORDER"', 'sk="ORDER", tag=("_et", "order")')
CONSUMER = """
@tr.consumer(Order)
async def notify(change):
    pass
"""
BUYER = """
class Buyer(tr.Entity, table=app, pk="BUYER#{buyer}", sk="BUYER"):
    buyer: Attr[str]
    due: tr.Derived[int] = tr.derived(lambda: tr.maximum(Order.due))
"""


def tally(options="", member="orders = tr.count(Order)"):
    """Returns the source of a view with an aggregate row for each buyer."""
    return f"""
class Tally(tr.View, pk="TALLY#{{buyer}}", sk="TALLY", {options}):
    buyer = tr.key(Order.buyer)
    {member}
"""


def card(options=""):
    """Returns the source of a view with a copy row for each order."""
    return f"""
class Card(tr.View, pk="CARD#{{id}}", sk="CARD", {options}):
    id = tr.key(Order.id)
    due = tr.copy(Order.due)
"""


def order(id, **attributes):
    return {"PK": f"ORDER#{id}", "SK": "ORDER", "id": str(id), "buyer": "b", "due": 1} | attributes


@pytest.fixture
def models(tmp_path):
    """A function that writes a new file of models from pieces of source, and returns its path."""

    def write(*parts):
        path = tmp_path / f"models_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(HEAD + "".join(map(dedent, parts)))
        return str(path)

    return write


async def check(world, sample=1000, **settings):
    return await check_deployment(world.app(**settings), sample)


async def assert_clean(world):
    found = await check(world)
    assert found.problems + found.warnings == []


def shown(found):
    """Returns all the text that the command would print of the findings."""
    counts = sample_lines(found.sample) if found.sample else []
    return "\n".join([*counts, *found.notes, *found.warnings, *found.problems])


def add_index(world, *key, table="app", local=False, roles=("HASH", "RANGE")):
    """Makes the table anew, with an index that the models need not declare. `key` has names and types."""
    specification = table_specification(world.plan.source_tables[0], stream=True) | {"TableName": table}
    types = {"PK": "S", "SK": "S"} | dict(key)
    specification["AttributeDefinitions"] = [
        {"AttributeName": name, "AttributeType": kind} for name, kind in types.items()
    ]
    schema = [{"AttributeName": name, "KeyType": role} for (name, _), role in zip(key, roles, strict=False)]
    index = {"IndexName": "theirs", "KeySchema": schema, "Projection": {"ProjectionType": "ALL"}}
    if local:
        specification["LocalSecondaryIndexes"] = [index]
    else:
        specification["GlobalSecondaryIndexes"] = [index]
    world.store.call("DeleteTable", TableName=table)
    world.store.call("CreateTable", **specification)


def expire(world, table="app", attribute="due"):
    """Turns TTL on."""
    ttl = {"Enabled": True, "AttributeName": attribute}
    world.store.call("UpdateTimeToLive", TableName=table, TimeToLiveSpecification=ttl)


# Sound deployments


@pytest.mark.parametrize(
    ("example", "rows"),
    [
        (
            forum,
            [
                forum.User(userId="U", displayName="U", bio="b"),
                forum.Thread(threadId="T", title="t"),
                forum.Post(threadId="T", postId="p", authorId="U", body="b", createdAt="1", score=Decimal(1)),
                forum.Revision(docId="d", version=1, body="b"),
            ],
        ),
        (
            shop,
            [
                shop.Customer(customerId="C", name="n"),
                shop.Order(orderId="o", customerId="C", placedAt="1", amount=Decimal(1)),
            ],
        ),
        (
            social,
            [
                social.Account(accountId="A", email="A@example.org"),
                social.Story(authorId="A", storyId="s", postedAt="2025-01-01", text="t", tags={"x"}),
            ],
        ),
        (
            chirp,
            [
                chirp.User(userId="U", name="n"),
                chirp.Follow(followerId="U", followeeId="U", since="1"),
                chirp.Post(postId="p", authorId="U", text="t", createdAt="2", hidden=False),
                chirp.Like(postId="p", userId="U"),
            ],
        ),
    ],
)
@virtual
async def test_the_examples_are_clean_before_and_after_their_build(example, rows):
    world = World(example)
    world.put(*rows)
    if example is social:
        expire(world, "social", "expiresAt")
    await assert_clean(world)

    assert await world.catch_up()

    await assert_clean(world)


@virtual
async def test_the_library_call_returns_findings_and_counts_and_prints_nothing(models, capsys):
    world = World(models(ORDER, tally("table=other")))
    world.put(order(1), order(2), order(3, buyer=7), {"PK": "SESSION#1", "SK": "SESSION"})
    world.store.put("other", encode_item({"PK": "TALLY#x", "SK": "TALLY"}))

    findings = await check_deployment(world.app())

    note, warning, problem = findings.found
    assert note == (Severity.NOTE, *findings.notes)
    assert warning == (Severity.WARNING, *findings.warnings)
    assert problem == (Severity.PROBLEM, *findings.problems)
    sample = findings.sample
    (counts,) = sample.tables
    assert (counts.table, counts.items, counts.unknown) == ("app", 4, 1)
    assert [(count.entity.name, count.matched) for count in counts.entities] == [("Order", 3)]
    assert [(count.projection, count.passed, count.failed) for count in sample.dead_letters] == [
        ("tally", 2, 1)
    ]
    assert capsys.readouterr() == ("", "")


# Attributes


def by_city(attribute):
    """Returns the source of an Order whose city is read from this attribute."""
    return f"""
    class Order(tr.Entity, table=app, pk="ORDER#{{id}}", sk="ORDER"):
        id: Attr[str]
        unread: Attr[str | None] = tr.attr(default=None)
        city: Attr[str | None] = tr.attr("{attribute}", default=None)

        @tr.computed
        def place(self) -> str:
            return self.city or "nowhere"
    """


READERS = {
    "key": tally().replace("Order.buyer", "Order.city"),
    "computed": tally().replace("Order.buyer", "Order.place"),
    "where": tally(member="n = tr.count(Order, where=Order.city.exists())").replace(
        "Order.buyer", "Order.id"
    ),
    "copy": card().replace("Order.due", "Order.city"),
    "mapper": '@tr.projector(Order, sink="memory", schema_version=1)\n'
    'def out(order):\n    return {"p": order.place}\n',
    "consumer": CONSUMER,
}


@pytest.mark.parametrize("reader", READERS)
@virtual
async def test_a_path_into_a_map_is_a_problem_whatever_reads_it(models, reader):
    world = World(models(by_city("address.city"), "\n" + READERS[reader]))
    world.put(order(1, address={"city": "Secretville"}))

    found = await check(world)

    (problem,) = found.problems
    assert re.search("attribute address.city, which no sampled item has.*map or list address does", problem)
    assert "Secretville" not in shown(found)
    assert ("Order.unread" in shown(found)) == (reader == "consumer")


@virtual
async def test_the_fix_for_a_path_works(models):
    entity = """
    class Order(tr.Entity, table=app, pk="ORDER#{id}", sk="ORDER"):
        id: Attr[str]
        address: Attr[dict[str, Any]]

        @tr.computed
        def buyer(self) -> str:
            return self.address["city"]
    """
    world = World(models(entity, tally()))
    world.put(order(1, address={"city": "Oslo", "zip": 1}))

    await assert_clean(world)
    await world.catch_up()

    assert world.raw_row("TALLY#Oslo", "TALLY")["orders"] == 1


@pytest.mark.parametrize(
    ("declared", "stored", "level", "advice"),
    [
        ("homeCity", {"HomeCity": "x"}, "problems", 'write tr.attr("HomeCity")'),
        ("homeCity", {"home_city": "x"}, "problems", 'write tr.attr("home_city")'),
        ("stops[0].city", {"stops": [{"city": "x"}]}, "problems", "declare stops as a field"),
        ("homeCtiy", {"homeCity": "x"}, "warnings", 'did you mean tr.attr("homeCity")?'),
        ("version", {"_version": 1}, "warnings", 'did you mean tr.attr("_version")?'),
        ("city", {"address": {"city": "x"}}, "warnings", "the map address does"),
        ("city", {}, "warnings", "unless it is only rare"),
    ],
)
@virtual
async def test_an_attribute_that_no_item_has_is_given_its_near_miss(models, declared, stored, level, advice):
    world = World(models(by_city(declared), READERS["key"]))
    world.put(order(1, **stored))

    found = await check(world)

    (finding,) = found.problems + found.warnings
    assert finding in getattr(found, level)
    assert advice in finding


@virtual
async def test_one_item_with_the_attribute_is_enough_even_if_its_name_has_a_dot(models):
    world = World(models(by_city("address.city"), READERS["key"]))
    world.put(order(1, address={"city": "x"}), order(2, **{"address.city": "x"}))

    await assert_clean(world)


# Keys


def projects(owner_key="projectId", source_key="projectId"):
    """Returns the source of a Project that counts its tasks, with the fields that give its key."""
    return f"""
    class Keyed(tr.Entity):
        projectId: Attr[str]

        @tr.computed
        def lowered(self) -> str:
            return self.projectId.lower()

    class Project(Keyed, table=app, pk="$app#projectid_{{{owner_key}}}", sk="$project"):
        tasks: tr.Derived[int] = tr.derived(
            lambda: tr.count(Task), key=lambda: {{"{owner_key}": Task.{source_key}}}
        )

    class Task(Keyed, table=app, pk="$app#taskid_{{taskId}}", sk="$task"):
        taskId: Attr[str]
    """


APOLLO = [
    {"PK": "$app#projectid_apollo", "SK": "$project", "projectId": "Apollo"},
    {"PK": "$app#taskid_1", "SK": "$task", "projectId": "Apollo", "taskId": "1"},
    {"PK": "$app#taskid_2", "SK": "$task", "projectId": "Apollo", "taskId": "2"},
]


@virtual
async def test_an_owner_with_a_lower_case_key_is_a_problem_until_both_sides_are_lowered(models):
    world = World(models(projects()))
    world.put(*APOLLO)
    found = await check(world)
    assert re.search(
        "1 sampled item of Project .* derived fields .* write {projectId:lower} in", found.problems[0]
    )
    assert "apollo" not in shown(found).lower()

    world.use(models(projects("lowered")))
    (problem,) = (await check(world)).problems
    assert re.search("of Task give a key by projectId .* in lower case.* write {lowered:lower} in", problem)

    world.use(models(projects().replace("{projectId}", "{projectId:lower}")))
    await assert_clean(world)

    world.use(models(projects("lowered", "lowered")))
    await assert_clean(world)
    await world.catch_up()
    assert world.raw_row("$app#projectid_apollo", "$project")["tasks"] == 2


@virtual
async def test_a_source_whose_owner_does_not_exist_is_no_finding(models):
    world = World(models(projects()))
    world.put(*APOLLO[1:])

    await assert_clean(world)


@pytest.mark.parametrize(("id", "fix"), [("A", "write {id:lower}"), ("z", "tr.from_key()")])
@virtual
async def test_a_key_that_the_fields_do_not_give_is_a_problem_for_copy_rows(models, id, fix):
    world = World(models(ORDER, card(), tally()))
    world.put(order("a") | {"id": id}, order("b"), order("c"))

    (problem,) = (await check(world)).problems
    aggregated = await check(world, only=["tally"])

    assert "dead letters of card;" in problem
    assert fix in problem
    assert not aggregated.problems
    assert fix in aggregated.warnings[0]


# Indexes


@pytest.mark.parametrize(("options", "table"), [("", "app"), ("table=other", "other")])
@pytest.mark.parametrize(
    ("key", "finding"),
    [
        ([("buyer", "S"), ("orders", "N")], "writes buyer, orders, so its rows would enter index theirs"),
        ([("SK", "S"), ("buyer", "S")], "writes buyer, so its rows would enter index theirs"),
        ([("status", "S"), ("orders", "S")], "writes orders as N, but index theirs .* only as S"),
        ([("SK", "S"), ("PK", "S")], None),
        ([("buyer", "S"), ("placedAt", "S")], None),
    ],
)
@virtual
async def test_a_view_is_held_against_indexes_that_the_models_lack(models, options, table, key, finding):
    world = World(models(ORDER, tally(options)))
    add_index(world, *key, table=table)

    if finding:
        (problem,) = (await check(world)).problems
        assert re.search(finding, problem)
    else:
        await assert_clean(world)


@virtual
async def test_both_ways_out_of_an_index_work(models):
    declared = 'app = tr.Table("app", pk="PK", sk="SK", indexes={"theirs": tr.Index(pk=("orders", "N"))})\n'
    for parts in (
        [ORDER, tally(member='orders = tr.count(Order, stored_as="n")')],
        [declared, ORDER, tally('indexes={"theirs": "{orders}"}')],
    ):
        world = World(models(*parts))
        add_index(world, ("orders", "N"))
        await assert_clean(world)


@virtual
async def test_a_derived_field_may_be_an_index_s_key_if_it_has_the_type(models):
    world = World(models(ORDER, BUYER))
    add_index(world, ("region", "S"), ("due", "N"))
    found = await check(world)
    assert not found.problems
    assert "writes due on Buyer items, which puts them in index theirs" in found.warnings[0]

    add_index(world, ("region", "S"), ("due", "S"))
    assert "writes due as N" in (await check(world)).problems[0]


@virtual
async def test_a_local_index_counts_toward_the_size_of_the_rows_that_enter_it(models):
    world = World(models(ORDER, tally(), card()))
    add_index(world, ("PK", "S"), ("due", "N"), local=True)

    found = await check(world)

    (note,) = found.notes
    assert re.search("local index theirs .* rows of card, .*400 KB", note)
    assert "card writes due, so its rows would enter" in found.problems[0]


@virtual
async def test_a_value_that_an_undeclared_index_would_refuse_is_a_dead_letter(models):
    world = World(models(ORDER, card().replace("Order.due", "Order.buyer")))
    add_index(world, ("region", "S"), ("due", "S"))
    for length in range(3):
        item = order(length, buyer="b" * length)
        del item["due"]
        world.put(item)

    assert "1: due is a key of an index" in shown(await check(world))


# TTL

LATEST_DUE = "due = tr.maximum(Order.due)"


@pytest.mark.parametrize(
    ("view", "table", "level", "outcome"),
    [
        (tally(member=LATEST_DUE), "app", "warnings", "each time TTL takes one, tailrace puts it back"),
        (tally("where=Order.id.exists()", LATEST_DUE), "app", "warnings", "while it has sources"),
        (card(), "app", "warnings", "while it has sources"),
        (card("table=other"), "other", "problems", "nothing would put them back"),
        (card('mode="mutation", ignore_ttl=True'), "app", "problems", "nothing would put them back"),
        (BUYER, "app", "problems", "would delete your own Buyer items"),
    ],
)
@virtual
async def test_a_view_that_writes_the_ttl_attribute_is_told_what_follows(models, view, table, level, outcome):
    world = World(models(ORDER, view))
    expire(world, table)

    found = await check(world)

    (finding,) = found.problems + found.warnings
    assert finding in getattr(found, level)
    assert re.search(f"writes due, the TTL attribute of table {table}.*{outcome}", finding)


@virtual
async def test_ttl_passes_over_text_and_over_other_tables(models):
    world = World(models(ORDER, tally(member="due = tr.maximum(Order.id)"), card("table=other")))
    expire(world)

    await assert_clean(world)


@pytest.mark.parametrize(
    ("view", "refused"),
    [
        (tally('mode="mutation"'), "orders of tally"),
        (tally('mode="mutation", table=other'), "orders of tally"),
        (tally(member=f'n = tr.count(Order, mode="mutation"); {LATEST_DUE}'), "n of tally"),
        (card('mode="mutation"'), "the rows of card"),
        (tally('mode="mutation", ignore_ttl=True'), None),
        (tally('mode="mutation", lifetime=True'), None),
        (card('mode="mutation", history=True'), None),
    ],
)
@virtual
async def test_the_client_cannot_follow_ttl(models, view, refused):
    world = World(models(ORDER, view))
    await assert_clean(world)
    expire(world, attribute="expires")

    if refused:
        (problem,) = (await check(world)).problems
        assert f"client cannot take what it deletes out of {refused};" in problem
    else:
        await assert_clean(world)


@pytest.mark.parametrize(("options", "level"), [("", "warnings"), ('mode="mutation"', "problems")])
@virtual
async def test_a_policy_that_hides_ttl_is_a_problem_only_where_ttl_would_be(models, options, level):
    async def deny(name, operation, body):
        if operation == "DescribeTimeToLive" and b'"app"' in body:
            return refusal("AccessDeniedException")
        return None

    world = World(models(ORDER, tally(options)))
    world.intercept = deny

    found = await check(world)

    (finding,) = found.problems + found.warnings
    assert finding in getattr(found, level)
    assert "tailrace iam" in finding


# Whose rows they are


@pytest.mark.parametrize("options", ["", "table=other", 'source="outbox"', 'mode="mutation"'])
@virtual
async def test_only_verify_can_tell_of_rows_that_have_no_log(models, options):
    found = await check(World(models(ORDER, tally(options))))

    assert any(note.startswith("only `tailrace verify` can tell") for note in found.notes) == bool(options)


@pytest.mark.parametrize(("options", "table"), [("", "app"), ("table=other", "other")])
@virtual
async def test_a_foreign_item_stops_a_build_that_is_due_and_is_a_warning_otherwise(models, options, table):
    theirs = encode_item({"PK": "TALLY#x", "SK": "TALLY", "theirs": 1})
    world = World(models(ORDER, tally(options)))
    world.put(order(1))
    world.store.put(table, theirs)
    (problem,) = (await check(world)).problems
    assert problem.startswith(f"in table {table}, 1 sampled item at the keys of tally came from something")

    world.store.delete(table, encode_item({"PK": "TALLY#x", "SK": "TALLY"}))
    await world.catch_up()
    await assert_clean(world)
    world.store.put(table, theirs)
    found = await check(world)
    assert not found.problems
    assert "its next rebuild will be refused" in found.warnings[0]

    world.use(models(ORDER, tally(f"schema_version=2, {options}")))
    assert "a build will not overwrite them" in (await check(world)).problems[0]


@pytest.mark.parametrize("view", [tally(), card(), card("table=other"), BUYER])
@virtual
async def test_rows_of_another_state_table_are_a_problem(models, view):
    world = World(models(ORDER, view))
    world.put(order(1), {"PK": "BUYER#b", "SK": "BUYER", "buyer": "b"})
    await world.catch_up()
    world.store.call("CreateTable", **table_specification(state_schema("second"), stream=False))

    (problem,) = (await check(world, state_table="second")).problems

    assert "another deployment may own them, and `tailrace run` will refuse" in problem


@virtual
async def test_a_renamed_view_is_told_whose_rows_it_stands_on(models):
    world = World(models(ORDER, tally()))
    await world.catch_up()
    world.use(models(ORDER, tally('name="renamed"')))

    (problem,) = (await check(world)).problems

    assert problem.startswith("renamed cannot be built: its rows belong to tally")


# Tags and dead letters


@pytest.mark.parametrize(("reader", "name"), [(tally(), "tally"), (CONSUMER, "notify")])
@virtual
async def test_items_that_lack_the_tag_are_dead_letters_and_those_with_another_are_not(models, reader, name):
    world = World(models(TAGGED, reader))
    world.put(*(order(n, _et="order") for n in range(4)), order("theirs", _et="secret"))
    await assert_clean(world)
    world.put(order("x"), order("y", _et=None), order("z", _et=7))

    found = await check(world)

    (problem,) = found.problems
    assert re.search(f"_et is missing from 3 sampled items .* dead letters of {name};", problem)
    assert re.search(
        r"4  Order\n +3  have the key of Order, but no _et\n.*\n +1  match no model", shown(found)
    )
    assert re.search(rf"3  {name}.*\n +3: .*no text in the attribute _et", shown(found))
    assert "secret" not in shown(found)


@virtual
async def test_any_of_the_tag_s_values_counts_and_the_tag_on_another_key_is_a_dead_letter(models):
    world = World(models(TAGGED.replace('"order")', '("order", "refund"))'), CONSUMER))
    world.put(order(1, _et="order"), order(2, _et="refund"))
    await assert_clean(world)
    world.put(order(3, _et="refund", SK="OLD"))

    found = await check(world)

    assert re.search(r"2  Order\n +1  resemble Order.*\n.*\n +0  match no model", shown(found))
    assert "1 of the 3 sampled rows of notify would be dead letters" in found.warnings[0]


@virtual
async def test_a_tag_that_no_item_has_is_a_warning(models):
    world = World(models(TAGGED, BUYER))
    world.put(order(1, _et="Order"), {"PK": "BUYER#b", "SK": "BUYER", "buyer": "b"})

    (warning,) = (await check(world)).warnings

    assert "with the key of Order has another _et" in warning


@virtual
async def test_a_flood_is_a_problem_unless_the_view_has_run_well(models):
    sink = '\n@tr.projector(Order, sink="memory", schema_version=1)\ndef out(o):\n    return {"b": o.buyer}\n'
    bad = [order(n, buyer=7) for n in "xy"]
    world = World(models(ORDER, tally(), sink))
    world.put(order(1), *bad)
    view, projector = sorted((await check(world)).problems, key=lambda problem: "of out" in problem)
    assert "2 of the 3 sampled rows of tally would be dead letters, and a first build pauses" in view
    assert "a sink pauses" in projector

    world.delete(*bad)
    await world.catch_up()
    world.put(*bad)
    found = await check(world)
    assert found.problems == [projector]
    assert "of tally would be dead letters, while its good rows go on" in found.warnings[0]

    world.use(models(ORDER, tally("schema_version=2")))
    assert "a new definition pauses" in (await check(world)).problems[0]


@virtual
async def test_what_a_function_raises_is_shown_without_its_text(models):
    computed = "\n    @tr.computed\n    def number(self) -> int:\n        return int(self.buyer)\n"
    world = World(models(ORDER + computed, tally(member="total = tr.total(Order.number)")))
    world.put(order(1, buyer="hunter2"), order(2, buyer="hunter3"))

    text = shown(await check(world))

    assert "2: Order.number raised ValueError\n" in text
    assert "hunter" not in text


# Stored state


@pytest.mark.parametrize(("kind", "level"), [("gap", "problems"), ("refused", "problems"), ("void", "notes")])
@virtual
async def test_a_stored_halt_is_shown(models, kind, level):
    world = World(models(ORDER, tally()))
    await world.catch_up()
    table = await world.app().state()
    reason = f"the stored reason{FOR_EXAMPLE}(PK='ann@example.org')"
    await store_halt(table, await read_projection(table, "tally"), Halt(kind, reason, 0))

    (finding,) = getattr(await check(world), level)
    assert re.fullmatch("tally .*: the stored reason", finding)

    await world.disable("tally")
    await assert_clean(world)


@virtual
async def test_a_change_of_log_is_a_gap_before_any_worker_has_met_it(models):
    world = World(models(ORDER, tally()))
    await world.catch_up()
    world.set_stream("NEW_AND_OLD_IMAGES")
    (problem,) = (await check(world)).problems
    assert re.match("tally cannot go on: gap.*`tailrace rebuild tally`", problem)
    assert not (await check(world, rebuild_on_gap=True)).problems

    await world.rebuild()
    await assert_clean(world)

    world.use(models(ORDER, tally('source="outbox"')))
    assert "gap" in (await check(world)).problems[0]


@virtual
async def test_a_stream_that_was_unread_for_a_day_is_a_gap(models):
    world = World(models(ORDER, tally()))
    await world.catch_up()
    await anyio.sleep(DAY - 2 * HOUR)
    await assert_clean(world)

    await anyio.sleep(2 * HOUR)

    (problem,) = (await check(world)).problems
    assert "gap: a shard has been unread for 24.0 hours" in problem


# Builds that would be refused


async def with_a_renamed_lifetime_count(models, mode, gone):
    """Returns a world that was built, lost the orders in `gone`, and then had its count renamed."""
    world = World(models(ORDER, tally(f"lifetime=True, mode={mode!r}")))
    world.put(order(1), order(2), order(3))
    assert await world.catch_up()
    world.delete(*map(order, gone))
    assert await world.catch_up()
    world.use(models(ORDER, tally(f"lifetime=True, mode={mode!r}, schema_version=2", "n = tr.count(Order)")))
    return world


@pytest.mark.parametrize("mode", ["stream", "mutation"])
@virtual
async def test_a_definition_that_would_lose_lifetime_values_is_a_problem(models, mode):
    world = await with_a_renamed_lifetime_count(models, mode, gone=[1])

    (problem,) = (await check(world)).problems

    assert "tailrace rebuild tally --reset" in problem
    assert not await world.catch_up()


@virtual
async def test_it_is_none_while_nothing_has_left_the_table(models):
    world = await with_a_renamed_lifetime_count(models, "stream", gone=[])

    await assert_clean(world)
    assert await world.catch_up()


@virtual
async def test_past_the_sample_it_is_a_warning_that_names_the_dry_run(models):
    world = await with_a_renamed_lifetime_count(models, "stream", gone=[1])

    found = await check(world, sample=1)

    assert any("tailrace rebuild tally --dry-run" in warning for warning in found.warnings)


@virtual
async def test_mutation_members_that_changed_under_the_same_version_are_a_problem(models):
    world = World(models(ORDER, tally('mode="mutation"')))
    world.put(order(1))
    assert await world.catch_up()
    world.use(models(ORDER, tally('mode="mutation"', "orders = tr.total(Order.due)")))

    (problem,) = (await check(world)).problems

    assert "Raise schema_version" in problem
