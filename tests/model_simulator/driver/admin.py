"""The person who runs tailrace: gives a command, checks each refusal, and does what its message says."""

from dataclasses import replace

from tests.model_simulator.checks.deliveries import Deliveries
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.oracle.deployment import Invocation
from tests.model_simulator.oracle.stops import StopCause, expected_stops
from tests.model_simulator.rendering import render
from tests.model_simulator.specs import is_consumer
from tests.model_simulator.system.refusals import Refused
from tests.model_simulator.values import same

_MOST_ATTEMPTS = 10


class Admin:
    """Runs commands on the system, and records in the deployment what they did."""

    def __init__(self, deployment, system, counts, say):
        self.deliveries = Deliveries(system.tables.commits)
        self._deployment = deployment
        self._system = system
        self._counts = counts
        self._say = say

    async def deploy(self):
        """Loads the deployment's models, and creates their tables."""
        deployment = self._deployment
        models = deployment.models
        for table in models.tables:
            if table not in deployment.tables:
                deployment.tables.append(table)
        await self._system.stop_daemon()
        self._system.load(render(models, deployment.versions), models.tables)
        await self._system.init()
        if deployment.builds:
            await self._system.record_if_empty()

    async def catch_up(self):
        await self._system.stop_daemon()
        if not self._deployment.builds:
            await self._system.record_if_empty()
        await self.carry_out(Invocation())

    async def rebuild(self, name, **options):
        await self.carry_out(Invocation(rebuild=True, names=(name,), **options))

    async def carry_out(self, invocation):
        """Runs a command, and follows the advice of each refusal until nothing stops it."""
        deployment = self._deployment
        for _ in range(_MOST_ATTEMPTS):
            self.reclaim_adopted_items()
            names = invocation.names or tuple(deployment.models.by_name)
            expected = {name: expected_stops(deployment, name, invocation) for name in names}
            began_at = len(deployment.application.history)
            commits = len(self._system.tables.commits)
            stops = await self._invoke(invocation, names)
            self._say(f"{invocation} gives {stops or 'no stop'}")
            causes = _causes_of(stops, expected)
            for name in names:
                if name not in stops:
                    self._expect_backfill(name, invocation, commits)
                    deployment.record_run(name, invocation, began_at)
            if not causes:
                return
            name, cause = next(iter(causes.items()))
            self._counts[f"stopped: {cause.name.lower()}"] += 1
            invocation = await self._follow_advice(invocation, name, cause)
        raise Failure(Kind.NEEDLESS_REFUSAL, name, f"its advice leads nowhere: {stops[name]}")

    def reclaim_adopted_items(self):
        """Counts an item that was adopted as history as the application's, once a purge has stripped it."""
        adopted = self._deployment.adopted_as_history
        application = self._deployment.application
        for (table, key), item in list(adopted.items()):
            if same(item, self._system.tables.get(table, key)):
                application.neighbours[table.name, key] = adopted.pop((table, key))

    def evict(self, view):
        """Has the application delete its items from among a view's rows."""
        deployment = self._deployment
        table = deployment.models.table_of(view)
        build = deployment.builds.get(view.name.lower())
        for key in sorted(deployment.neighbours(view)):
            del deployment.application.neighbours[table.name, key]
            self._system.tables.delete(table, key)
            if build and not deployment.sees_tampering(view):
                build.damaged = True

    async def _invoke(self, invocation, names):
        """Runs a command once. Returns the message of each projection that stopped."""
        try:
            if invocation.repair:
                return await self._system.repair(invocation.names, invocation.adopt)
            if invocation.rebuild:
                return await self._system.rebuild(invocation.names, invocation.adopt, invocation.reset)
            return await self._system.catch_up(invocation.adopt)
        except Refused as refusal:
            return dict.fromkeys(names, str(refusal))

    def _expect_backfill(self, name, invocation, began_at):
        deployment = self._deployment
        projection = deployment.models.by_name[name]
        build = deployment.builds.get(name)
        if is_consumer(projection):
            if build is None or build.dropped:
                self.deliveries.begin(deployment.models, projection, began_at)
            elif name in invocation.names:
                self.deliveries.backfill(deployment.models, projection, began_at)
                if StopCause.GAP in build.stops:
                    # Its gap takes in what other rebuilds have written since.
                    self.deliveries.follow(deployment.models, projection, required=False)

    async def _follow_advice(self, invocation, name, cause):
        """Removes the cause of a stop. Returns the command to try next."""
        deployment = self._deployment
        projection = deployment.models.by_name[name]
        build = deployment.builds.get(name)
        if cause is StopCause.UNVERSIONED:
            deployment.versions = deployment.versions | {name: build.version + 1}
            await self.deploy()
        elif cause is StopCause.RETAINED:
            await self.rebuild(name, reset=True)
        elif cause is StopCause.GAP:
            for retention in build.retentions.values():
                retention.void |= build.tampered
                retention.gap_at = len(deployment.application.history)
            build.had_gap = True
            await self.rebuild(name)
        elif cause is StopCause.REPLACED:
            self.evict(projection)
            await self.rebuild(name)
        elif deployment.neighbours(projection) and not deployment.scenario.adopts:
            self.evict(projection)
            if not invocation.rebuild:
                await self.rebuild(name)
        elif invocation.rebuild or deployment.needs_build(name):
            return replace(invocation, adopt=True)
        else:
            await self.rebuild(name, adopt=True)
        return invocation


def _causes_of(stops, expected):
    """Returns the cause of each stop, and fails on a stop that is missing or needless.

    A projection that only waits for another has no cause of its own.
    """
    causes = {}
    for name, allowed in expected.items():
        if name in stops:
            fitting = [cause for cause in StopCause if cause in allowed and cause.is_named_in(stops[name])]
            if fitting:
                causes[name] = fitting[0]
        else:
            required = [cause for cause, must in allowed.items() if must]
            if required:
                raise Failure(Kind.MISSING_REFUSAL, name, required[0].name.lower())
    explained = set(causes)
    for _ in stops:  # once for each link that a chain of waiting projections can have
        for name, message in stops.items():
            if any(other in message or stops[other] == message for other in explained):
                explained.add(name)
    unexplained = stops.keys() - explained
    if unexplained:
        name = min(unexplained)
        raise Failure(Kind.NEEDLESS_REFUSAL, name, stops[name])
    return causes
