"""Taking a scenario's steps one by one, with a check each time that the log is drained."""

import asyncio
from collections import Counter
from functools import partial

from tests.model_simulator import steps
from tests.model_simulator.driver.admin import Admin
from tests.model_simulator.driver.checking import Checker
from tests.model_simulator.driver.deploying import Deployer
from tests.model_simulator.driver.tampering import add_neighbour, tamper
from tests.model_simulator.driver.writing import Writer
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.keys import fits_view
from tests.model_simulator.oracle.deployment import Deployment, Invocation
from tests.model_simulator.oracle.expiry import expires_at
from tests.model_simulator.oracle.images import image_of
from tests.model_simulator.oracle.stops import StopCause
from tests.model_simulator.specs import EXPIRY_TIMES, View, has_mutations, is_consumer, is_streamed
from tests.model_simulator.values import same

_STREAM_HOURS = 24  # how long the stream keeps a record
_AROUND_A_LAPSE = 4  # seconds, before the time and after it


class ScenarioRunner:
    """Runs one scenario on a system. `say` is given a line of text about each thing that happens."""

    def __init__(self, scenario, system, say):
        self.counts = Counter()  # of steps and stops
        self.step = 0  # the place of the last that began
        self._scenario = scenario
        self._system = system
        self._say = say
        deployment = Deployment(scenario, system.tables)
        self._deployment = deployment
        self._admin = Admin(deployment, system, self.counts, say)
        self._writer = Writer(deployment, system)
        self._checker = Checker(deployment, system, self._admin, self.counts, say)
        self._deployer = Deployer(deployment, system, self._admin, self._writer, self._checker, self.counts)

    async def run(self):
        handlers = {
            steps.Put: self._write,
            steps.Delete: self._write,
            steps.Clear: self._clear,
            steps.Neighbour: self._neighbour,
            steps.Evict: self._evict,
            steps.Tamper: self._tamper,
            steps.Work: self._work,
            steps.Reshard: self._reshard,
            steps.Downtime: self._downtime,
            steps.Lapse: self._lapse,
            steps.Sweep: self._sweep,
            steps.Deploy: self._deployer.deploy,
            steps.Drop: self._deployer.drop,
            steps.LoseState: self._deployer.lose_state,
            steps.Rebuild: self._rebuild,
            steps.Kill: self._kill,
            steps.Redrive: self._redrive,
            steps.Rival: self._rival,
            steps.Check: self._check,
        }
        await self._admin.deploy()
        for place, step in enumerate(self._scenario.steps):
            self.step = place
            self._say(f"step {place}: {type(step).__name__}")
            self.counts[type(step).__name__] += 1
            await handlers[type(step)](step)

    # The application, and other writers.

    async def _write(self, step):
        self._checker.drained = False
        await self._writer.write(step)

    async def _clear(self, step):
        self._checker.drained = False
        await self._writer.delete_everything()

    async def _neighbour(self, step):
        self._checker.drained = False
        add_neighbour(self._deployment, self._system.tables, step)

    async def _evict(self, step):
        self._checker.drained = False
        for view in self._deployment.models.views:
            self._admin.evict(view)

    async def _tamper(self, step):
        if step.verify:
            await self._checker.drain()
        if not tamper(self._deployment, self._system, step):
            return
        self._checker.drained = False
        if step.verify:
            await self._checker.check_verify_sees_tampering(step.projection)

    # Time and the stream.

    async def _work(self, step):
        if self._deployment.builds:
            self._system.start_daemon()
            await asyncio.sleep(step.seconds)

    async def _reshard(self, step):
        self._system.tables.reshard(step.shard, step.split)

    async def _downtime(self, step):
        await self._checker.drain()
        history = self._deployment.application.history
        began_at = len(history)
        await asyncio.sleep(60)
        for write in step.writes:
            await self._writer.write(write)
        self._system.tables.roll_shards()
        await asyncio.sleep(step.hours * 3600)
        self._system.tables.roll_shards()
        if step.hours > _STREAM_HOURS:
            self._record_gap(lost=range(began_at, len(history)))
        await self._checker.check()

    async def _lapse(self, step):
        now = self._system.tables.now
        coming = [time for time in EXPIRY_TIMES[:-1] if time > now() + _AROUND_A_LAPSE]
        if not coming or not self._deployment.builds:
            return
        self._checker.drained = False
        await self._system.stop_daemon()
        await asyncio.sleep(coming[0] - _AROUND_A_LAPSE - now())
        if step.writes:
            self._system.start_daemon()
        for write in step.writes:
            await asyncio.sleep(2 * _AROUND_A_LAPSE / len(step.writes))
            await self._writer.write(write)
        await asyncio.sleep(max(0, coming[0] + _AROUND_A_LAPSE - now()))
        self.counts["rows that passed their time"] += sum(
            time == coming[0] for _, _, time in self._lapsed_rows()
        )

    async def _sweep(self, step):
        self._checker.drained = False
        for table, key, _ in self._lapsed_rows()[:: step.stride]:
            self._system.tables.delete(table, key, ttl=True)
            self.counts["expired rows that TTL removed"] += 1

    def _lapsed_rows(self):
        """Returns the table, the key and the time of each row that stands though its time has passed."""
        models = self._deployment.models
        tables = self._system.tables
        rows = []
        for view in models.views:
            table = models.table_of(view)
            for key in sorted(tables.items(table)) if view.expiry else ():
                if fits_view(models, view, table.name, key):
                    rows.append((table, key, expires_at(models, view, key)))
        return [(table, key, time) for table, key, time in rows if time <= tables.now()]

    def _record_gap(self, lost):
        """Records that the stream has forgotten the writes at these places in the history."""
        deployment = self._deployment
        for name, projection in deployment.models.by_name.items():
            if deployment.log_of(projection) != "streams" or not is_streamed(projection):
                continue
            build = deployment.builds[name]
            tables = [table.name for table in deployment.models.tables_read(projection)]
            missed = [place for place in lost if deployment.application.history[place].place[0] in tables]
            build.stops[StopCause.GAP] = bool(missed)
            if isinstance(projection, View):
                by_client = {member.attribute for member in projection.maintained if member.mutation}
                for part in build.retentions.keys() - by_client:
                    build.retentions[part].missed.update(missed)
                    # The derived fields of any item may change before the view is rebuilt.
                    build.retentions[part].unknown |= bool(deployment.models.derived_read(projection))
            elif is_consumer(projection):
                self._admin.deliveries.skip()

    # Commands.

    async def _rebuild(self, step):
        deployment = self._deployment
        if step.projection and step.projection not in deployment.models.by_name:
            return
        if not deployment.builds or step.reset:
            await self._checker.drain()
        self._checker.purging |= step.reset
        names = (step.projection,) if step.projection else ()
        async with self._writer.meanwhile(step.writes, resetting=step.reset):
            await self._admin.carry_out(Invocation(rebuild=True, names=names, reset=step.reset))
        await self._checker.check()

    async def _kill(self, step):
        builds = self._deployment.builds
        if not builds:
            return
        self._checker.drained = False
        if not step.rebuild:
            await self._system.kill(self._system.catch_up, step.after)
            return
        await self._system.kill(partial(self._system.rebuild, names=()), step.after)
        for build in builds.values():
            build.interrupted = True

    async def _redrive(self, step):
        self._checker.drained = False
        for name in self._deployment.builds:
            await self._system.redrive(name)

    async def _rival(self, step):
        await self._checker.drain()
        system = self._system
        models = self._deployment.models
        for view in models.views:
            name = view.name.lower()
            table = models.table_of(view)
            items = system.tables.items(table)
            if not self._has_stamped_row(view, items) or has_mutations(view):
                continue
            await system.init(state_table="rival")
            stops = await system.catch_up(adopt=self._scenario.adopts, only=[name], state_table="rival")
            if name not in stops or not same(items, system.tables.items(table)):
                raise Failure(Kind.MISSING_REFUSAL, name, "a second deployment takes its rows")
            self.counts["stopped: another deployment"] += 1
            return

    def _has_stamped_row(self, view, items):
        """Whether a row that a second deployment would write bears this one's stamp."""
        deployment = self._deployment
        models = deployment.models
        expected = deployment.recompute(view.name.lower()).expected
        row_keys = expected.rows.keys() - deployment.neighbours(view)
        if view.embedded:
            owner = models.entity(view.name)
            row_keys = {key for key in row_keys if image_of(owner, (owner.table.name, key), items.get(key))}
        return any("_tr" in items.get(key, ()) for key in row_keys)

    async def _check(self, step):
        if step.writes:
            async with self._writer.meanwhile(step.writes):
                await self._admin.catch_up()
        await self._checker.check(verify=step.verify, caught_up=self._checker.drained and not step.writes)
