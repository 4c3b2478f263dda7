"""Models with a table for each entity. All are keyed by `id`, so any two may hold the very same key."""

from collections import Counter
from types import SimpleNamespace

import tailrace as tr


def table(name):
    return tr.Table(name, pk="id")


def declare(mode="stream"):
    """Returns the classes by name, and as `models` all that the outbox can serve."""

    class Order(tr.Entity, table=table("orders"), pk="{id}"):
        id: tr.Attr[str]
        customerId: tr.Attr[str]
        amount: tr.Attr[int]

    class Refund(tr.Entity, table=table("refunds"), pk="{id}"):
        id: tr.Attr[str]
        customerId: tr.Attr[str]
        amount: tr.Attr[int]

    class Customer(tr.Entity, table=table("customers"), pk="{id}"):
        id: tr.Attr[str]
        name: tr.Attr[str]
        orderCount: tr.Derived[int] = tr.derived(
            lambda: tr.count(Order, mode=mode), key=lambda: {"id": Order.customerId}
        )

    class Balance(tr.View, table=table("balances"), pk="{customerId}", mode=mode):
        customerId = tr.key(Order.customerId, Refund.customerId)
        spent = tr.total(Order.amount)
        refunded = tr.total(Refund.amount)
        refunds = tr.count(Refund)

    class Refunded(tr.View, table=table("refunded"), pk="ALL"):
        total = tr.total(Refund.amount)

    class Turnover(tr.View, table=table("turnover"), pk="ALL"):
        spent = tr.total(Balance.spent)

    models = [Customer, Order, Refund, Balance, Refunded]
    return SimpleNamespace(**{model.__name__: model for model in [*models, Turnover]}, models=models)


shop = declare()
MODELS = [*shop.models, shop.Turnover]


def order(id, amount=10, customer="c", of=shop):
    return of.Order(id=str(id), customerId=customer, amount=amount)


def refund(id, amount=3, customer="c", of=shop):
    return of.Refund(id=str(id), customerId=customer, amount=amount)


def balances(tables, of=shop):
    """Returns what the view shows as spent and refunded, by customer, without the empty rows."""
    rows = tables.rows(of.Balance)
    return {row.customerId: (row.spent, row.refunded) for row in rows if row.spent or row.refunded}


def recount(tables, of=shop):
    """Returns what `balances` should."""
    spent = Counter()
    refunded = Counter()
    for totals, model in ((spent, of.Order), (refunded, of.Refund)):
        for row in tables.rows(model):
            totals[row.customerId] += row.amount
    return {customer: (spent[customer], refunded[customer]) for customer in spent + refunded}
