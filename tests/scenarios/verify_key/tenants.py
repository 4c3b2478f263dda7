"""Tenants' events, with a view of each kind, and what the tests of `verify --key` do with them."""

import random
from typing import Any

import anyio

import tailrace as tr
from tailrace import Attr
from tailrace.admin.verify.by_key.operations import verify_selection
from tailrace.admin.verify.by_key.selection import parse_selection
from tests.support.world import World

main = tr.Table("main", pk="PK", sk="SK")
derived = tr.Table("derived", pk="PK", sk="SK")
billing = tr.Table("billing", pk="tenant", sk="id")


class Event(tr.Entity, table=main, pk="T#{tenant}", sk="E#{month}#{id}"):
    tenant: Attr[str]
    month: Attr[str]
    id: Attr[str]
    user: Attr[str]
    units: Attr[int]
    lines: Attr[list[dict[str, Any]]]


class Refund(tr.Entity, table=billing, pk="{tenant}", sk="{id}"):
    tenant: Attr[str]
    id: Attr[str]


class Line(tr.Element, of=Event.lines):
    sku: Attr[str]
    tenant = tr.inherit(Event.tenant)


class Tenant(tr.Entity, table=main, pk="T#{tenant}", sk="TENANT"):
    tenant: Attr[str]
    events: tr.Derived[int] = tr.derived(lambda: tr.count(Event))


class Big(tr.Item[Event]):
    id = tr.copy(Event.id)


def monthly(title, **options):
    class Monthly(tr.View, name=title, pk=title + "#{tenant}", sk="{month}", **options):
        tenant = tr.key(Event.tenant)
        month = tr.key(Event.month)
        events = tr.count(Event)
        units = tr.total(Event.units)
        mean = tr.average(Event.units)
        users = tr.distinct(Event.user)
        biggest = tr.top(2, Big, by=Event.units)

    return Monthly


def copied(title, **options):
    class Copied(tr.View, name=title, pk=title + "#{tenant}", sk="{month}#{id}", **options):
        tenant = tr.key(Event.tenant)
        month = tr.key(Event.month)
        id = tr.key(Event.id)
        events = tr.copy(Event.units)

    return Copied


def counted(title, **options):
    class Counted(tr.View, name=title, pk=title + "#{tenant}", sk="COUNT", **options):
        tenant = tr.key(Event.tenant)
        events = tr.count(Event)

    return Counted


class Expiring(tr.View, pk="expiring#{tenant}", sk="COUNT"):
    tenant = tr.key(Event.tenant)
    events = tr.count(Event)
    expiresAt = tr.expires(lambda tenant: 4_000_000_000)


class Skus(tr.View, pk="skus#{tenant}", sk="{sku}"):
    tenant = tr.key(Line.tenant)
    sku = tr.key(Line.sku)
    events = tr.count(Line)


Again = tr.alias(Event, "again")


class Joint(tr.View, table=derived, pk="joint#{tenant}", sk="COUNT"):
    tenant = tr.key(Event.tenant, Again.tenant, Refund.tenant)
    events = tr.count(Event)
    units = tr.total(Again.units)
    refunds = tr.count(Refund)


class OfField(tr.View, pk="of_field#{tenant}", sk="COUNT"):
    tenant = tr.key(Tenant.tenant)
    events = tr.total(Tenant.events)


Apart = monthly("apart", table=derived)


class OfView(tr.View, table=main, pk="of_view#{tenant}", sk="COUNT"):
    tenant = tr.key(Apart.tenant)
    events = tr.total(Apart.events)


MODELS = {
    "usage": monthly("usage"),
    "apart": Apart,
    "sparse": monthly("sparse", sparse=True),
    "copies": copied("copies"),
    "history": copied("history", history=True),
    "lifetime": counted("lifetime", lifetime=True),
    "tenant": Tenant,
    "expiring": Expiring,
    "skus": Skus,
    "joint": Joint,
    "of_field": OfField,
    "of_view": OfView,
}
TENANTS = ("t1", "t10", "t2")


def event(tenant, n, units=None):
    return Event(
        tenant=tenant,
        month=f"m{n % 2}",
        id=str(n),
        user=f"u{n % 3}",
        units=n if units is None else units,
        lines=[{"sku": "a"}, {"sku": "b"}],
    )


async def built(*models, **settings):
    """Returns a world in which each tenant has four events, and all is exact."""
    world = World([*models, Event], **settings)
    world.put(*(event(tenant, n) for tenant in TENANTS for n in range(4)))
    if {Tenant, OfField} & set(models):
        world.put(*(Tenant(tenant=tenant) for tenant in TENANTS))
    if Joint in models:
        world.put(*(Refund(tenant=tenant, id="r") for tenant in TENANTS))
    assert await world.catch_up()
    return world


async def by_key(world, name, *pairs, **options):
    """Verifies by key, and returns the report with the calls that it made."""
    app = world.app(only=[name])
    report = await verify_selection(app, parse_selection(world.plan.projections[name], pairs), **options)
    report.calls = app.dynamo.transport.calls
    return report


def rows_of(world, name, tenant):
    """Returns one tenant's rows of a view, with their bookkeeping."""
    rows = world.raw(world.plan.projections[name].table.name)
    if name == "tenant":
        return [row for row in rows if (row["PK"], row["SK"]) == (f"T#{tenant}", "TENANT")]
    return [row for row in rows if row["PK"] == f"{name}#{tenant}"]


def alter(world, name, row, **changes):
    world.put(row | changes, table=world.plan.projections[name].table.name)


async def traffic(world, tenants=TENANTS):
    """Creates, changes and deletes events for ever."""
    chance = random.Random(1)
    while True:
        one = event(chance.choice(tenants), chance.randrange(8), chance.randrange(100))
        (world.put if chance.random() < 0.7 else world.delete)(one)
        await anyio.sleep(chance.random() / 4)
