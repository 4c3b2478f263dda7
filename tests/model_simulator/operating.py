"""The person who runs tailrace: gives a command, judges each refusal, and does what its message says."""

from dataclasses import replace

from tests.model_simulator.deliveries import Deliveries
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.ledger import Cause, Order
from tests.model_simulator.product import Refused
from tests.model_simulator.rendering import render
from tests.model_simulator.specs import Function
from tests.model_simulator.values import same

_MOST_ATTEMPTS = 10


class Operator:
    def __init__(self, ledger, product, counts, say):
        self.ledger = ledger
        self.product = product
        self.deliveries = Deliveries(ledger.application.history)
        self._counts = counts
        self._say = say

    async def deploy(self):
        await self.product.stop_daemon()
        self.product.load(render(self.ledger.models, self.ledger.versions))
        await self.product.init()
        if self.ledger.built:
            await self.product.record_if_empty()

    async def catch_up(self):
        await self.product.stop_daemon()
        if not self.ledger.built:
            await self.product.record_if_empty()
        await self.carry_out(Order())

    async def carry_out(self, order):
        """Until nothing stops it."""
        ledger = self.ledger
        for _ in range(_MOST_ATTEMPTS):
            self.reclaim()
            names = order.names or tuple(ledger.models.by_name)
            due = {name: ledger.due(name, order) for name in names}
            mark = len(ledger.application.history)
            stops = await self._give(order, names)
            self._say(f"{order} gives {stops or 'no stop'}")
            causes = self._judge(due, stops)
            for name in names:
                if name not in stops:
                    self._ran(name, order, mark)
            if not causes:
                return
            name, cause = next(iter(causes.items()))
            self._counts[f"stopped: {cause.name.lower()}"] += 1
            order = await self._remedy(order, name, cause)
        raise Failure(Kind.NEEDLESS_REFUSAL, name, f"its advice leads nowhere: {stops[name]}")

    def reclaim(self):
        """An item that was adopted as history is the application's again once a purge has stripped it."""
        ledger = self.ledger
        for (table, key), item in list(ledger.adopted_as_history.items()):
            if same(item, self.product.get(table, key)):
                ledger.application.neighbours[table.name, key] = ledger.adopted_as_history.pop((table, key))

    def evict(self, view=None):
        """The application deletes its items from among a view's rows, or from among all."""
        ledger = self.ledger
        for one in [view] if view else ledger.models.views:
            table = ledger.models.table_of(one)
            for key in sorted(ledger.neighbours(one)):
                del ledger.application.neighbours[table.name, key]
                self.product.delete(table, key)
                if built := ledger.built.get(one.name.lower()):
                    built.damaged |= not ledger.is_seen(one)

    async def _give(self, order, names):
        try:
            if order.repair:
                return await self.product.repair(order.names, order.adopt)
            if order.rebuild:
                return await self.product.rebuild(order.names, order.adopt, order.reset)
            return await self.product.catch_up(order.adopt)
        except Refused as refusal:
            return dict.fromkeys(names, str(refusal))

    def _judge(self, due, stops):
        """The cause of each stop. One that only waits for another has none."""
        causes = {}
        for name, allowed in due.items():
            fitting = [c for c in Cause if c in allowed and any(w in stops.get(name, "") for w in c.value)]
            if fitting:
                causes[name] = fitting[0]
            elif name not in stops and any(allowed.values()):
                cause = next(cause for cause, must in allowed.items() if must)
                raise Failure(Kind.MISSING_REFUSAL, name, cause.name.lower())
        explained = set(causes)
        for _ in stops:
            for name, reason in stops.items():
                if any(other in reason or stops[other] == reason for other in explained):
                    explained.add(name)
        for name in sorted(stops.keys() - explained):
            raise Failure(Kind.NEEDLESS_REFUSAL, name, stops[name])
        return causes

    def _ran(self, name, order, mark):
        ledger = self.ledger
        projection, built = ledger.models.by_name[name], ledger.built.get(name)
        if isinstance(projection, Function) and not projection.projector:
            if built is None or built.dropped:
                self.deliveries.begin(ledger.models, projection, mark)
            elif name in order.names:
                self.deliveries.backfill(ledger.models, projection, mark)
        ledger.ran(name, order, mark)

    async def _remedy(self, order, name, cause):
        """Returns the order to give next."""
        ledger = self.ledger
        projection, built = ledger.models.by_name[name], ledger.built.get(name)
        if cause is Cause.UNVERSIONED:
            ledger.versions = ledger.versions | {name: built.version + 1}
            await self.deploy()
        elif cause is Cause.RETAINED:
            await self.carry_out(Order(rebuild=True, names=(name,), reset=True))
        elif cause is Cause.GAP:
            for memory in built.memories.values():
                memory.void |= built.tampered
            built.had_gap = True
            await self.carry_out(Order(rebuild=True, names=(name,)))
        elif cause is Cause.REPLACED:
            self.evict(projection)
            await self.carry_out(Order(rebuild=True, names=(name,)))
        elif ledger.neighbours(projection) and not ledger.scenario.adopts:
            self.evict(projection)
            if not order.rebuild:
                await self.carry_out(Order(rebuild=True, names=(name,)))
        elif order.rebuild or ledger.needs_build(name):
            return replace(order, adopt=True)
        else:
            await self.carry_out(Order(rebuild=True, names=(name,), adopt=True))
        return order
