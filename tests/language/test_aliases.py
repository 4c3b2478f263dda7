"""One entity in two roles."""

import tailrace as tr
from tailrace.testing import Harness
from tests.language.support import holds_every_way, problem_of, table, view
from tests.support.world import virtual


class Transfer(tr.Entity, table=table, pk="TRANSFER#{id}", sk="TRANSFER"):
    id: tr.Attr[str]
    payer: tr.Attr[str]
    payee: tr.Attr[str]
    amount: tr.Attr[int]


Incoming = tr.alias(Transfer, "incoming")


class Balance(tr.View, pk="ACCOUNT#{account}", sk="BALANCE"):
    account = tr.key(Transfer.payer, Incoming.payee)
    paid = tr.total(Transfer.amount)
    received = tr.total(Incoming.amount, where=Incoming.amount.gt(0))
    largest = tr.maximum(Incoming.amount)


@virtual
async def test_a_view_reads_an_entity_in_both_roles_even_into_one_row():
    def change(world):
        world.put(Transfer(id="1", payer="a", payee="b", amount=5))
        world.put(Transfer(id="2", payer="a", payee="a", amount=7))
        world.put(Transfer(id="1", payer="b", payee="a", amount=2))
        world.put({"PK": "TRANSFER#3", "SK": "TRANSFER", "id": "3", "payer": "a", "amount": 100})

    def check(world):
        rows = [(row.account, row.paid, row.received, row.largest) for row in world.rows(Balance)]
        assert rows == [("a", 7, 9, 7), ("b", 2, 0, None)]

    world = await holds_every_way([Incoming, Balance], change, check)
    assert len(await world.letters("balance")) == 1


async def test_both_roles_may_hit_one_row_in_mutation_mode():
    kept = view(
        {"pk": "V#{account}", "mode": "mutation"},
        account=tr.key(Transfer.payer, Incoming.payee),
        paid=tr.count(Transfer),
        received=tr.count(Incoming),
    )
    harness = Harness([kept])
    async with harness.connect() as client:
        await client.put(Transfer(id="1", payer="a", payee="a", amount=1))
        await client.put(Transfer(id="2", payer="a", payee="b", amount=1))
    await harness.drain()
    assert [(row.paid, row.received) for row in harness.rows(kept)] == [(2, 1), (0, 1)]


def test_a_misuse_names_the_fix():
    twice = view({"pk": "V#{a}"}, a=tr.key(Transfer.payer, Transfer.payee), n=tr.count(Transfer))
    assert "tr.alias" in problem_of(twice)
    assert "use a field of incoming" in problem_of(view(n=tr.count(Incoming, where=Transfer.amount.gt(0))))
    assert "name its entity" in problem_of(Transfer, tr.children(Transfer, Incoming))
