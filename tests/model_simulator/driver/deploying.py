"""The steps that deploy other models, or take a projection away."""

from tests.model_simulator import steps
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.keys import fits_view
from tests.model_simulator.oracle.definitions import definition_of
from tests.model_simulator.oracle.deployment import Invocation
from tests.model_simulator.oracle.images import image_of
from tests.model_simulator.oracle.retention import retaining_parts
from tests.model_simulator.oracle.stops import loss_if_forgotten
from tests.model_simulator.specs import Storage, View, has_mutations, is_consumer
from tests.model_simulator.system.refusals import Refused
from tests.model_simulator.values import is_derived, literal, visible


class Deployer:
    """Takes the steps Deploy, Drop and LoseState."""

    def __init__(self, deployment, system, admin, writer, checker, counts):
        self._deployment = deployment
        self._system = system
        self._admin = admin
        self._writer = writer
        self._checker = checker
        self._counts = counts
        self._earlier_deploys = []  # the models and the versions of each
        self._leftover_definitions = []  # of the views that were dropped and not purged

    async def deploy(self, step):
        deployment = self._deployment
        leaving = [view for view in reversed(deployment.models.views) if self._loses_table(view, step.models)]
        if not deployment.builds or leaving or self._needs_drain_before(step.models):
            await self._checker.drain()
        await self._system.stop_daemon()
        before = deployment.models
        untouched = await self._untouched_builds(step)
        self._checker.purging = True
        for view in leaving:
            await self._retire(before, view.name.lower(), purge=True)
        self._earlier_deploys.append((before, deployment.versions))
        deployment.models = step.models
        self._choose_versions(step)
        self._clear_the_way(before)
        await self._admin.deploy()
        await self._writer.stock(step.stock)
        for name in reversed(before.by_name):
            if name not in step.models.by_name and name in deployment.builds:
                await self._retire(before, name, step.purge)
        if step.killed_after:
            await self._system.kill(self._system.catch_up, step.killed_after)
            for build in deployment.builds.values():
                build.interrupted = True
        async with self._writer.meanwhile(step.writes):
            if step.by_rebuild:
                await self._admin.carry_out(Invocation(rebuild=True))
            await self._admin.catch_up()
        await self._require_not_rebuilt(untouched)
        await self._checker.check(caught_up=not step.writes)

    async def drop(self, step):
        deployment = self._deployment
        name = step.projection
        if name not in deployment.models.by_name:
            return
        await self._checker.drain()
        projection = deployment.models.by_name[name]
        build = deployment.builds[name]
        purge = step.purge and isinstance(projection, View)
        self._checker.purging = True
        retains = loss_if_forgotten(deployment, name, list(build.retentions)).possible
        try:
            await self._system.drop(name, purge)
        except Refused as refusal:
            # A drop does not read the log, so it cannot tell that nothing has left the table.
            if not build.retentions or "--reset" not in str(refusal):
                raise Failure(Kind.NEEDLESS_REFUSAL, name, f"drop: {refusal}") from None
            self._counts["stopped: retained"] += 1
            await self._checker.check()
            self._checker.purging = True
            await self._must_drop(name, purge=True, reset=True)
            purge = True
            retains = False
        build.dropped = True
        build.had_gap = False
        if not retains:
            build.retentions = {}
        if purge:
            deployment.record_purge(deployment.models, projection)
            self._require_purged(projection)
        await self._checker.check()

    async def lose_state(self, step):
        await self._checker.drain()
        deployment = self._deployment
        has_consumer = any(map(is_consumer, deployment.models.projections))
        retains = any(build.retentions for build in deployment.builds.values())
        if deployment.scenario.client or has_consumer or retains:
            return  # the state table holds more than the application's table can give back
        self._system.tables.delete_state_table()
        self._leftover_definitions.clear()
        for build in deployment.builds.values():
            build.dropped = True
        await self._admin.carry_out(Invocation(rebuild=True))
        await self._checker.check()

    async def _untouched_builds(self, step):
        """Returns each build that nothing but a change of its definition should end, with its generation."""
        builds = self._deployment.builds
        if step.by_rebuild or any(build.tampered or build.interrupted for build in builds.values()):
            return {}
        if any(isinstance(other, steps.Neighbour) for other in self._deployment.scenario.steps):
            return {}  # a view is built again once a neighbour has left the place of its row
        generations = await self._system.generations()
        before = self._deployment.models
        return {
            name: (build, generations[name])
            for name, build in builds.items()
            if _kinds_of_rows_read(before, name) == _kinds_of_rows_read(step.models, name)
        }

    async def _require_not_rebuilt(self, untouched):
        deployment = self._deployment
        kept = {name for name, (build, _) in untouched.items() if deployment.builds.get(name) is build}
        generations = await self._system.generations() if kept else {}
        for name in sorted(kept):
            if generations[name] != untouched[name][1]:
                raise Failure(Kind.NEEDLESS_REBUILD, name, f"it is now at generation {generations[name]}")

    def _loses_table(self, view, after):
        """Whether tailrace could not find a view's rows after a deploy, so that they must be purged first."""
        before = self._deployment.models
        table = before.table_of(view)
        successor = after.by_name.get(view.name.lower())
        if successor is None or after.table_of(successor) == table:
            return False
        return before.tables_read(view) == [table] and after.tables_read(successor) == [
            after.table_of(successor)
        ]

    def _needs_drain_before(self, models):
        """Whether it matters under which definition an unread change counts, which is not promised."""
        deployment = self._deployment
        after = deployment.with_models(models)
        staying = [name for name in models.by_name if name in deployment.builds]
        retired = deployment.models.by_name.keys() - models.by_name.keys()
        if "notify" in retired or any(map(after.restarts_retention, staying)):
            return True
        for consumer in filter(is_consumer, deployment.models.projections):
            # What an element holds and inherits decides its changes, and is no part of the definition.
            if deployment.models.element(consumer.source) and _declared(deployment.models) != _declared(
                models
            ):
                return True
        if any(view.expiry for view in (*models.views, *deployment.models.views)):
            return True
        spoiled = any(build.tampered or build.damaged for build in deployment.builds.values())
        return spoiled and (bool(retired) or any(map(after.changed, staying)))

    def _choose_versions(self, step):
        deployment = self._deployment
        if step.versions == "as before":
            for models, versions in self._earlier_deploys:
                if models == step.models:
                    deployment.versions = versions
        for name, projection in step.models.by_name.items():
            build = deployment.builds.get(name)
            if build is None:
                continue
            mutated = has_mutations(projection) or has_mutations(build.models.by_name[name])
            stale = deployment.changed(name) or deployment.version(name) < build.version
            if stale and (step.versions == "raised" or mutated):
                deployment.versions = deployment.versions | {name: build.version + 1}

    def _clear_the_way(self, before):
        """Has the application remove what the manual gives no meaning under the new models."""
        models = self._deployment.models
        for view in models.views:
            self._remove_leftovers(view)
            if view.name.lower() in before.by_name and models.storage(view) is not Storage.AGGREGATE:
                self._remove_extras(view)

    def _remove_leftovers(self, view):
        """Deletes the rows of dropped views that fit this one's key, unless it is that view come back."""
        models = self._deployment.models
        leftovers = self._deployment.leftovers
        was_dropped = definition_of(models, view) in self._leftover_definitions
        takes_them_back = was_dropped and not retaining_parts(models, view)
        for table_name, key in list(leftovers):
            if fits_view(models, view, table_name, key):
                del leftovers[table_name, key]
                if not takes_them_back:
                    self._system.tables.delete(models.table_of(view), key)

    def _remove_extras(self, view):
        models = self._deployment.models
        extras = self._deployment.extras
        tables = self._system.tables
        table = models.table_of(view)
        for table_name, key in list(extras):
            if fits_view(models, view, table_name, key):
                del extras[table_name, key]
                row = tables.get(table, key)
                del row["owner"]
                tables.put(table, row)

    async def _retire(self, models, name, purge):
        """Drops a projection that `models` had, and the deployed ones lack."""
        deployment = self._deployment
        projection = models.by_name[name]
        retains = bool(deployment.builds.pop(name).retentions)
        if not isinstance(projection, View):
            await self._must_drop(name, purge=False, reset=retains)
            return
        holds_extras = any(fits_view(models, projection, *place) for place in deployment.extras)
        purge = purge or projection.embedded or retains or holds_extras
        await self._must_drop(name, purge, reset=retains)
        if purge:
            deployment.record_purge(models, projection)
            return
        table = models.table_of(projection)
        self._leftover_definitions.append(definition_of(models, projection))
        for key, item in self._system.tables.items(table).items():
            is_neighbour = (table.name, key) in deployment.application.neighbours
            if fits_view(models, projection, table.name, key) and not is_neighbour:
                deployment.leftovers[table.name, key] = item

    async def _must_drop(self, name, purge, reset):
        try:
            await self._system.drop(name, purge, reset)
        except Refused as refusal:
            raise Failure(Kind.NEEDLESS_REFUSAL, name, f"drop: {refusal}") from None

    def _require_purged(self, view):
        self._admin.reclaim_adopted_items()
        models = self._deployment.models
        table = models.table_of(view)
        neighbours = self._deployment.neighbours(view)
        for key, item in self._system.tables.items(table).items():
            if view.embedded:
                owner = image_of(models.entity(view.name), (table.name, key), item)
                is_left = owner and not owner.malformed and any(map(is_derived, item))
            else:
                is_left = fits_view(models, view, table.name, key) and key not in neighbours
            if is_left:
                raise Failure(Kind.STRAY_ROW, view.name.lower(), f"after a purge: {literal(visible(item))}")


def _declared(models):
    return models.entities, models.elements, [view for view in models.views if view.embedded]


def _kinds_of_rows_read(models, name):
    """Returns what tells the empty rows of each view that a projection reads. A change rebuilds it."""
    sources = models.by_name[name].sources if name in models.by_name else ()
    views = [models.by_name.get(models.holder(source).name.lower()) for source in sources]
    return [
        (models.storage(view), has_mutations(view), {member.attribute for member in view.maintained})
        for view in views
        if isinstance(view, View) and not view.embedded
    ]
