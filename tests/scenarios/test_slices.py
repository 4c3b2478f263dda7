"""The stages of a cluster, on a stand-in for Ray: what is done slice by slice must come out as the whole."""

import pickle
from contextlib import nullcontext

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.verify import listing
from tailrace.admin.verify.audit import Audit
from tailrace.admin.verify.cluster_audit import ClusterAudit
from tailrace.backfill.cluster import items
from tailrace.backfill.cluster.items import ChangedKeys, _digest
from tests.model_simulator import runs as model_runs
from tests.scenarios.models import Sale, Takings, counted, mirror, sale, takings_are_exact
from tests.scenarios.operating_joins.commands import verify
from tests.scenarios.operating_joins.models import keys, post, small_chirp
from tests.simulator import runs as fault_runs
from tests.simulator.joins import runs as join_runs
from tests.support.sliced import LocalCluster, in_slices
from tests.support.world import FickleSink, World, until, virtual


@pytest.mark.parametrize(
    ("runs", "seeds"),
    [(model_runs, range(300, 330)), (join_runs, range(300, 315)), (fault_runs, range(300, 308))],
    ids=["models", "joins", "faults"],
)
def test_the_simulators_find_every_row_right_when_builds_and_verifies_go_by_slices(runs, seeds):
    with in_slices() as clusters:
        failures = {seed: failure for seed in seeds if (failure := runs.run_seed(seed).failure)}
    assert not failures
    assert len(clusters) > len(seeds)


def test_changed_keys_leave_out_just_those_items():
    page = [((f"k{number}",), number) for number in range(2000)]  # some digests end in a zero byte
    changed = ChangedKeys(b"".join(_digest(key) for key, number in page if number % 3))
    assert changed.without(page) == page[::3]
    assert ChangedKeys().without(page) == page


@virtual
async def test_a_scan_that_ray_runs_again_after_the_cut_is_not_used(monkeypatch):
    world = World([Takings])
    world.put(*map(sale, range(30)))
    await world.running()
    run = LocalCluster.run
    scans = []
    losses = []

    async def losing_a_node(cluster, only, work, *inputs, **options):
        if work is not items._scan_some and not losses:
            losses.append(work)
            world.put(*map(sale, range(30, 60)))  # which the lanes will bring
            for outcome, scanned in scans:
                outcome.data.pickled = (await run(cluster, only, items._scan_some, *scanned)).data.pickled
        outcome = await run(cluster, only, work, *inputs, **options)
        if work is items._scan_some:
            scans.append((outcome, inputs))
        return outcome

    monkeypatch.setattr(LocalCluster, "run", losing_a_node)
    with in_slices() as clusters:
        await world.rebuild()
    await anyio.sleep(20)

    assert len(clusters) == 2
    assert counted(world) == 60


@virtual
async def test_a_segment_is_read_by_a_chain_of_tasks(monkeypatch):
    monkeypatch.setattr(items, "TASK_BYTES", 1)
    world = World([Takings])
    world.put(
        *(
            {"PK": f"SALE#{n}", "SK": "SALE", "id": str(n), "shop": "s", "amount": n, "notes": "n" * 300_000}
            for n in range(40)
        )
    )
    with in_slices():
        node = await world.running()
    await until(lambda: counted(world))

    assert node.calls["Scan"] > 9
    assert takings_are_exact(world)


here_and_in_slices = pytest.mark.parametrize("stages", [nullcontext, in_slices], ids=["here", "in slices"])


@here_and_in_slices
@virtual
async def test_a_load_that_the_sink_mostly_rejects_is_not_published(stages):
    world = World([mirror])
    world.put(*map(sale, range(150)))  # a flood, though no slice has one
    await world.rebuild()
    world.sinks["mirror"].rejects = lambda document: True

    with stages():
        refusals = await world.refusals()

    assert "most records are failing" in refusals["mirror"]
    assert len(world.sinks["mirror"].shown) == 150


@virtual
async def test_rejections_that_the_other_rows_make_up_for_are_no_flood():
    world = World([mirror])
    world.put(*(sale(number, amount=number % 3) for number in range(330)))
    world.sinks["mirror"].rejects = lambda document: document["amount"] == 0
    with in_slices():
        await world.rebuild()
    assert len(world.sinks["mirror"].shown) == 220


@here_and_in_slices
@virtual
async def test_a_letter_that_is_redriven_after_the_second_look_is_no_drift(stages, monkeypatch):
    world = World([mirror])
    world.sinks["mirror"].rejects = lambda document: True
    world.put(sale(1))
    assert await world.catch_up()
    world.sinks["mirror"].rejects = lambda document: False
    audit_kind = ClusterAudit if stages is in_slices else Audit
    read_again = audit_kind.read_suspects_again

    async def read_and_redrive(audit):
        await read_again(audit)
        (letter,) = await world.letters("mirror")
        assert not await world.redrive(letter)

    monkeypatch.setattr(audit_kind, "read_suspects_again", read_and_redrive)
    with stages():
        assert not await world.drift()
    assert not await world.letters("mirror")


@here_and_in_slices
@virtual
async def test_a_load_marks_no_row_that_expired_before_it(stages):
    class Amounts(tr.View, pk="AMOUNTS#{shop}", sk="AMOUNTS"):
        shop = tr.key(Sale.shop)
        amounts = tr.distinct(Sale.amount)
        expiresAt = tr.expires(lambda shop: 9 * 10**9 if shop == "open" else 2 * 10**8)

    world = World([Amounts])
    world.put(sale("x", shop="open"), *(sale(number, shop=f"closed{number}") for number in range(9)))
    with stages():
        await world.rebuild()
    assert len(world.state_rows("EXPIRY#")) == 1


@virtual
async def test_a_sink_that_keeps_changes_is_loaded_by_the_driver_alone():
    world = World([mirror])
    world.sinks["mirror"] = FickleSink("changes")
    world.put(*map(sale, range(30)))
    with in_slices():
        await world.rebuild()
    assert len(world.sinks["mirror"].changes) == 30  # a task that ran twice would have repeated some


@virtual
async def test_the_orphans_that_are_to_go_are_not_in_the_results_that_the_driver_holds(monkeypatch):
    monkeypatch.setattr(listing, "SHOWN_DIFFERENCES", 1)
    world = small_chirp()
    world.put(*(post(f"x{number}", "gone") for number in range(200)))
    assert await world.catch_up()
    run = LocalCluster.run
    sizes = []

    async def measuring(*arguments, **options):
        outcome = await run(*arguments, **options)
        sizes.append(len(pickle.dumps(outcome.result)))
        return outcome

    monkeypatch.setattr(LocalCluster, "run", measuring)
    with in_slices():
        _, text = await verify(world, "user_posts", delete_orphans=True)

    assert "deleted 200 of 200 orphans" in text
    assert keys(world, "posts", "postId") == ["a1", "a2", "b1"]
    assert max(sizes) < 2000


@virtual
async def test_a_child_gets_what_each_of_its_parents_lends_whichever_slices_they_are_in():
    table = tr.Table("letters", pk="PK", sk="SK")

    class Person(tr.Entity, table=table, pk="PERSON#{id}", sk="PERSON"):
        id: Attr[str]
        name: Attr[str]

    class Letter(tr.Entity, table=table, pk="LETTER#{id}", sk="LETTER"):
        id: Attr[str]
        sender: Attr[str]
        receiver: Attr[str]

    class Envelope(tr.View, pk="ENVELOPE#{id}", sk="ENVELOPE"):
        id = tr.key(Letter.id)
        senderName = tr.lookup(Person.name, via=Letter.sender)
        receiverName = tr.lookup(Person.name, via=Letter.receiver)

    world = World([Envelope])
    world.put(*(Person(id=str(n), name=f"name {n}") for n in range(10)))
    world.put(*(Letter(id=str(n), sender=str(n), receiver=str(n + 1)) for n in range(9)))
    with in_slices():
        assert await world.catch_up()
        assert not await world.drift()
    assert {(row.senderName, row.receiverName) for row in world.rows(Envelope)} == {
        (f"name {n}", f"name {n + 1}") for n in range(9)
    }
