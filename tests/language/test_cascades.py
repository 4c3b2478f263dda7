"""`tr.cascade`: which children go, and the declarations that it refuses."""

import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.compiler.loading import load_plan
from tailrace.plan.definitions import changed_parts, to_store
from tailrace.testing import Harness
from tests.language.support import problem_of, view

table = tr.Table("work", pk="PK", sk="SK", indexes={"byOwner": tr.Index(pk="GSI1PK", sk="GSI1SK")})


class Project(tr.Entity, table=table, pk="PROJECT#{tenant}#{projectId}", sk="ITEM", tag=("type", "project")):
    tenant: Attr[str]
    projectId: Attr[str]
    title: Attr[str | None] = tr.attr(default=None)


class Archive(tr.Entity, table=table, pk="PROJECT#{tenant}#{projectId}", sk="ITEM", tag=("type", "archive")):
    tenant: Attr[str]
    projectId: Attr[str]


class Task(
    tr.Entity,
    table=table,
    pk="TASKS#{tenant}",
    sk="TASK#{id}",
    indexes={"byOwner": ("IN#{projectId}", "{id}")},
):
    tenant: Attr[str] = tr.from_key()
    id: Attr[str]
    projectId: Attr[str | None] = tr.attr(default=None)
    parentId: Attr[str | None] = tr.attr(path=("tree", "parent"), default=None)
    isKept: Attr[bool | None] = tr.attr(default=None)
    code: Attr[str] = tr.attr(default="p-1")
    rank: Attr[int | None] = tr.attr(default=None)

    @tr.computed
    def coded(self) -> str:
        return self.code.partition("-")[0]


P = Project(tenant="t", projectId="p")
TREE = {Task.tenant: Task.tenant, Task.parentId: Task.id}
BY_CODE = {Task.tenant: Project.tenant, Task.coded: Project.projectId}


def task(name, projectId="p", tenant="t", **fields):
    return Task(tenant=tenant, id=name, projectId=projectId, **fields)


def left(harness):
    return "".join(sorted(row.id for row in harness.rows(Task)))


def test_the_children_of_a_removed_parent_go_and_no_others():
    harness = Harness([tr.cascade(Project, Task)])
    harness.put(
        P, task("a"), task("b", "q"), task("c", None), task("d", tenant="u"), task("e"), task("e", "q")
    )
    harness.delete(P)
    assert left(harness) == "bcde"
    harness.put(task("f"), task("b"))  # late, and re-pointed
    assert left(harness) == "cde"
    harness.put(P, task("g"))
    assert left(harness) == "cdeg"


def test_a_parent_that_is_back_in_time_keeps_its_children():
    harness = Harness([tr.cascade(Project, Task)])
    harness.put(P, task("a"))
    harness.delete(P)
    harness.put(P)
    assert left(harness) == "a"


def test_where_picks_among_the_children_as_they_are_now():
    harness = Harness([tr.cascade(Project, Task, where=~Task.isKept.truthy())])
    harness.put(P, task("a"), task("b"), task("c", isKept=True))
    assert left(harness) == "abc"
    harness.delete(P)
    harness.put(task("b", isKept=True))
    assert left(harness) == "bc"


def test_a_computed_reference_is_guarded_by_what_it_reads_and_by_nothing_else():
    harness = Harness([tr.cascade(Project, Task, bind=BY_CODE)])
    harness.put(P, task("a"), task("b", code="p-2"), task("c", code="p-2"), task("d"))
    assert left(harness) == "abcd"
    harness.delete(P)
    harness.put(task("b", code="q-2"), task("c", code="p-2", rank=1), task("d", code="q"))
    assert left(harness) == "bd"


def test_a_tree_goes_down_to_its_leaves():
    harness = Harness([tr.cascade(Task, Task, bind=TREE)])
    harness.put(*(task(name, parentId=parent) for name, parent in ["aa", "ba", "cb", "dc", "eb", "xy", "yx"]))
    harness.delete(task("a"))
    assert left(harness) == "xy"
    harness.delete(task("x"))
    assert left(harness) == ""


def test_clear_takes_the_reference_and_its_index_key_and_leaves_the_rest():
    harness = Harness([tr.cascade(Project, Task, clear=True), tr.cascade(Task, Task, bind=TREE, clear=True)])
    harness.put(P, task("a"), task("b", parentId="a"))
    harness.delete(P, task("a"))
    assert harness.items() == [
        {"PK": "TASKS#t", "SK": "TASK#b", "GSI1SK": "b", "id": "b", "code": "p-1", "tree": {}}
    ]


@pytest.mark.parametrize(("ignore_ttl", "expected"), [(False, ""), (True, "ab")])
def test_a_delete_by_ttl_is_a_removal_unless_it_is_ignored(ignore_ttl, expected):
    harness = Harness([tr.cascade(Project, Task, ignore_ttl=ignore_ttl)])
    harness.put(P)
    harness.delete(P)  # whose tombstone must not count for the parent's next life
    assert left(harness) == ""
    harness.put(P, task("a"))
    harness.expire(P)
    assert left(harness) == expected[:1]
    harness.put(task("b"))
    assert left(harness) == expected


KEY = {"PK": "PROJECT#t#p", "SK": "ITEM"}


@pytest.mark.parametrize(
    "last",
    [
        Archive(tenant="t", projectId="p"),
        KEY,
        KEY | {"type": "project", "tenant": "t"},
        KEY | {"type": "project", "tenant": "t", "projectId": 1},
        KEY | {"type": "project", "tenant": "t", "projectId": "other"},
        KEY | {"type": "project", "tenant": "t", "projectId": "p", "title": 7},
    ],
)
def test_a_parent_that_has_become_something_else_deletes_nothing_even_when_that_goes(last):
    harness = Harness([tr.cascade(Project, Task), Archive])
    harness.put(P, task("a"), task("b", "other"), last)
    assert left(harness) == "ab"
    harness.delete(KEY)
    harness.put(task("c"))
    assert left(harness) == "abc"


def test_an_item_that_only_resembles_a_child_is_a_dead_letter_and_stays():
    harness = Harness([tr.cascade(Project, Task)])
    harness.put(P, task("a"), {"PK": "TASKS#t", "SK": "TASK#a#INVOICE", "id": "a", "projectId": "p"})
    harness.delete(P)
    assert [item["SK"] for item in harness.items()] == ["TASK#a#INVOICE"]
    assert [letter.key[1] for letter in harness.dead_letters()] == ["TASK#a#INVOICE"]


def test_a_child_whose_tested_field_is_large_goes_by_what_that_holds_now():
    harness = Harness([tr.cascade(Project, Task, bind=BY_CODE)])
    large = "é" * 190_000
    harness.put(P, task("a", code=f"p-{large}"), task("b", code=f"p-{large}"), task("c"))
    assert left(harness) == "abc"
    harness.delete(P)
    harness.put(task("b", code=f"q-{large}"))
    assert (left(harness), harness.dead_letters()) == ("b", [])


def test_a_removal_does_not_count_once_the_parent_has_come_back_in_the_same_batch():
    harness = Harness([tr.cascade(Project, Task, ignore_ttl=True)])
    harness.put(P)
    harness.delete(P)
    harness.put(P, task("a"))
    harness.expire(P)
    assert left(harness) == "a"


def test_a_key_that_splits_in_two_ways_deletes_no_child_of_the_other_reading():
    harness = Harness([tr.cascade(Project, Task)])
    parent = Project(tenant="t#x", projectId="p")
    harness.put(parent, task("a", "x#p"))
    assert len(harness.dead_letters()) == 1
    harness.delete(parent)
    assert left(harness) == "a"


class Only(tr.Entity, table=table, pk="ONLY", sk="ONLY"):
    pass


class Member(tr.Entity, table=table, pk="MEMBERS#{tenant}", sk="{projectId}"):
    tenant: Attr[str]
    projectId: Attr[str]
    tasks: tr.Derived[int] = tr.derived(lambda: tr.count(Task))

    @tr.computed
    def label(self) -> str:
        return str(self.tasks)


class Note(tr.Entity, table=table, pk="NOTE#{id}", sk="NOTE"):
    tenant: Attr[str]
    id: Attr[str]
    projectId: Attr[str | None] = tr.attr(default=None)


class Ticket(tr.Entity, table=table, pk="TICKET#{id}", sk="TICKET"):
    id: Attr[str]
    projectId: Attr[str]
    tenant: Attr[str | None] = tr.attr(default=None)


class Category(tr.Entity, table=table, pk="CATEGORY#{slug}", sk="CATEGORY"):
    slug: Attr[str]


class Product(tr.Entity, table=table, pk="PRODUCT#{slug}", sk="PRODUCT"):
    slug: Attr[str]


def test_an_item_with_a_longer_key_stays_where_only_its_attributes_can_tell():
    class Offer(tr.Entity, table=table, pk="CATEGORY#{slug}", sk="OFFER#{id}"):
        slug: Attr[str] = tr.from_key()
        id: Attr[str] = tr.from_key()
        price: Attr[int]

    harness = Harness([tr.cascade(Category, Offer)])
    harness.put(
        Category(slug="c"), Offer(slug="c", id="1", price=1), {"PK": "CATEGORY#c", "SK": "OFFER#1#TERMS"}
    )
    harness.delete(Category(slug="c"))
    assert [item["SK"] for item in harness.items()] == ["OFFER#1#TERMS"]
    assert len(harness.dead_letters()) == 1


@pytest.mark.parametrize("children", ["", "a"])
def test_the_delete_of_a_malformed_parent_leaves_a_letter_if_it_leaves_children(children):
    harness = Harness([tr.cascade(Project, Task)])
    harness.put(KEY | {"type": "project", "tenant": "t", "projectId": "p", "title": 7}, *map(task, children))
    assert len(harness.dead_letters()) == 1
    harness.delete(P)
    harness.replay()
    assert left(harness) == children
    assert ["its children stay" in letter.reason for letter in harness.dead_letters()] == [True] * len(
        children
    )


def test_clear_leaves_a_required_field_of_the_reference():
    harness = Harness([tr.cascade(Project, Note, clear=True)])
    harness.put(P, Note(tenant="t", id="n", projectId="p"))
    harness.delete(P)
    assert harness.rows(Note) == [Note(tenant="t", id="n")]


def test_a_bare_id_binds_by_default_in_a_partition_that_the_two_share():
    class Remark(tr.Entity, table=table, pk="NOTE#{id}", sk="REMARK#{number}"):
        id: Attr[str]
        number: Attr[int]

    assert load_plan([tr.cascade(Note, Remark)]).projections["note_remark"].reference.via == ("id",)


counted = view(tasks=tr.count(Task))


@pytest.mark.parametrize(
    ("declarations", "words"),
    [
        ([tr.cascade(Project, counted)], "V is a view"),
        ([tr.cascade(counted, Task)], "V is a view"),
        ([tr.cascade("Project", Task)], "the parent's class and the child's"),
        ([tr.cascade(Only, Task)], "every Task would be its child"),
        ([tr.cascade(Task, Task)], "its own parent"),
        ([tr.cascade(Task, Project)], "nothing of Project gives Task.id"),
        ([tr.cascade(Project, Task, bind={Task.projectId: Project.projectId})], "whole key"),
        ([tr.cascade(Project, Task, bind={})], "whole key"),
        ([tr.cascade(Project, Task, bind={Project.tenant: Task.tenant})], "the child's field first"),
        ([tr.cascade(Project, Task, bind=[Task.tenant])], "write bind={"),
        ([tr.cascade(Project, Task, bind=BY_CODE | {Task.code: Project.projectId})], "a cascade for each"),
        ([tr.cascade(Task, Task, bind=TREE | {Task.code: Task.code})], "is not in the key"),
        ([tr.cascade(Task, Task, bind={Task.tenant: Task.tenant, Task.rank: Task.id})], "convert one"),
        ([tr.cascade(Project, Task, where=Project.tenant.eq("t"))], "use a field of Task"),
        ([tr.cascade(Project, Member, where=Member.tasks.falsy())], "name a stored field"),
        (
            [tr.cascade(Task, Member, bind={Member.tenant: Task.tenant, Member.label: Task.id})],
            "Member.tasks",
        ),
        ([tr.cascade(Category, Product)], "Product.slug may be its own slug"),
        ([tr.cascade(Project, Ticket, clear=True)], "removes Ticket.projectId"),
        (
            [tr.cascade(Member, Task, clear=True), tr.cascade(Project, Task), tr.cascade(Project, Member)],
            "would win",
        ),
        ([tr.cascade(Task, Note)], "Note.id may be its own id"),
        (
            [
                tr.cascade(Project, Task, where=Task.rank.exists()),
                tr.cascade(Project, Task, clear=True, name="rest"),
            ],
            "would win",
        ),
        ([tr.cascade(Project, Task, clear="yes")], "give True or False"),
        ([tr.cascade(Project, Task, clean=True)], "did you mean clear?"),
        ([tr.cascade(Project, Member, clear=True)], "none of it can be cleared"),
        ([tr.cascade(Project, Task, bind=BY_CODE, clear=True)], "must be stored"),
        (
            [tr.cascade(Task, Task, bind={Task.tenant: Task.tenant, Task.code: Task.id}, clear=True)],
            "optional",
        ),
        ([tr.cascade(Project, Task), tr.cascade(Project, Task, bind=BY_CODE)], "its own name="),
        ([tr.cascade(Project, Task), view({"source": "outbox"}, tasks=tr.count(Task))], "by the outbox"),
        ([tr.cascade(Project, Task), view(tasks=tr.count(Task, mode="mutation"))], "a mutation member of v"),
    ],
)
def test_a_cascade_that_is_in_doubt_is_refused_with_the_fix(declarations, words):
    assert words in problem_of(*declarations)


@pytest.mark.parametrize("statement", ["{}", "gone = {},", "all = [{}]", "gone = {}\ngone = None"])
def test_a_cascade_that_the_models_would_lose_is_reported(statement, tmp_path):
    models = tmp_path / "models.py"
    cascade = statement.format("tr.cascade(User, Post, bind={Post.authorId: User.userId})")
    models.write_text(f"import tailrace as tr\nfrom model_defs.forum import Post, User\n{cascade}\n")
    with pytest.raises(tr.ModelError, match=r"line 3: tr.cascade\(User, Post\) has no name"):
        load_plan(models)


def test_a_deploy_notices_each_change_to_what_would_be_deleted():
    def plan(**options):
        return load_plan([tr.cascade(Project, Task, **options)]).projections["project_task"]

    built = to_store(plan())
    assert not changed_parts(
        built, plan(bind={Task.projectId: Project.projectId, Task.tenant: Project.tenant})
    )
    for edit in ({"bind": BY_CODE}, {"where": Task.rank.exists()}, {"clear": True}, {"ignore_ttl": True}):
        assert changed_parts(built, plan(**edit))
