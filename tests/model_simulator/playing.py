"""Playing a scenario's steps against tailrace, with a check each time that the log is drained."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial

from tests.model_simulator import checks, steps, tampering
from tests.model_simulator.application import Application
from tests.model_simulator.comparing import compare, is_derived
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.images import image_of
from tests.model_simulator.ledger import Cause, Ledger, Order, fits, has_mutations, is_streamed
from tests.model_simulator.meaning import meaning
from tests.model_simulator.operating import Operator
from tests.model_simulator.oracle import remembering
from tests.model_simulator.product import Refused
from tests.model_simulator.specs import Function, View
from tests.model_simulator.values import literal, same, visible
from tests.model_simulator.writing import Writer

_RETENTION_HOURS = 24
_PAUSES = (0.03, 0.4, 1.1)  # before each write that is made during a command


class Play:
    def __init__(self, scenario, product, say):
        self.counts = Counter()
        self.step = 0
        self._scenario = scenario
        self._product = product
        self._say = say
        self._application = Application()
        self._ledger = Ledger(scenario, self._application)
        self._operator = Operator(self._ledger, product, self.counts, say)
        self._every_models = [
            scenario.models,
            *(s.models for s in scenario.steps if isinstance(s, steps.Deploy)),
        ]
        self._writer = Writer(self._ledger, product, self._every_models)
        self._earlier_versions = []  # of each deploy: its models and their versions
        self._tables = {}
        self._leftovers = {}  # the rows of views that were dropped and not purged, by table name and key
        self._left_by = []  # the meanings of those views
        self._drained = False

    async def run(self):
        acts = {
            steps.Put: self._write,
            steps.Delete: self._write,
            steps.Clear: self._clear,
            steps.Neighbour: self._neighbour,
            steps.Evict: self._evict,
            steps.Tamper: self._tamper,
            steps.Work: self._work,
            steps.Reshard: self._reshard,
            steps.Downtime: self._downtime,
            steps.Deploy: self._deploy,
            steps.Rebuild: self._rebuild,
            steps.Kill: self._kill,
            steps.Drop: self._drop,
            steps.Redrive: self._redrive,
            steps.Rival: self._rival,
            steps.LoseState: self._lose_state,
            steps.Check: self._check_step,
        }
        await self._roll_out()
        for place, step in enumerate(self._scenario.steps):
            self.step = place
            self._say(f"step {self.step}: {type(step).__name__}")
            self.counts[type(step).__name__] += 1
            await acts[type(step)](step)

    # The application.

    async def _write(self, step):
        self._drained = False
        await self._writer.write(step)

    async def _clear(self, step):
        self._drained = False
        for key in list(self._application.items):
            await self._writer.delete(key)

    async def _neighbour(self, step):
        self._drained = False
        tampering.add_neighbour(self._ledger, self._product, step, self._every_models)

    async def _evict(self, step):
        self._drained = False
        self._operator.evict()

    async def _tamper(self, step):
        if step.verify:
            await self._drain()
        if not tampering.tamper(self._ledger, self._product, step):
            return
        self._drained = False
        if step.verify:
            comparison = (await self._compare())[0][step.projection]
            verdict = (await self._verify())[step.projection]
            if not self._is_uncertain(step.projection, {}):
                checks.require_agreement(step.projection, comparison, verdict, suspect=True)

    @asynccontextmanager
    async def _meanwhile(self, writes, resetting=False):
        """Where a memory begins, only a creation means the same on either side of the cut."""
        ledger = self._ledger
        only_creations = resetting or any(map(ledger.restarts_memory, ledger.models.by_name))

        async def write():
            for pause, step in zip(_PAUSES, writes, strict=False):
                await asyncio.sleep(pause)
                await self._writer.write(step, only_creations)

        if self._scenario.client and not ledger.built:
            writes = ()  # they would bypass the client
        task = asyncio.create_task(write())
        yield
        await task

    # Time and the stream.

    async def _work(self, step):
        if self._ledger.built:
            self._product.start_daemon()
            await asyncio.sleep(step.seconds)

    async def _reshard(self, step):
        self._product.reshard(step.shard, step.split)

    async def _downtime(self, step):
        await self._drain()
        history = self._application.history
        mark = len(history)
        await asyncio.sleep(60)
        for write in step.writes:
            await self._writer.write(write)
        self._product.roll_shards()
        await asyncio.sleep(step.hours * 3600)
        self._product.roll_shards()
        if step.hours > _RETENTION_HOURS:
            self._note_gap(range(mark, len(history)))
        await self._check()

    def _note_gap(self, missed):
        ledger = self._ledger
        for name, projection in ledger.models.by_name.items():
            if ledger.log_of(projection) != "streams" or not is_streamed(projection):
                continue
            built = ledger.built[name]
            built.stops[Cause.GAP] = bool(missed)
            mutated = {member.attribute for member in getattr(projection, "kept", ()) if member.mutation}
            for part in built.memories.keys() - mutated:
                built.memories[part].missed.update(missed)
            if isinstance(projection, Function) and not projection.projector:
                self._operator.deliveries.skip()

    # People.

    async def _deploy(self, step):
        ledger = self._ledger
        if not ledger.built or self._needs_drain_before(step.models):
            await self._drain()
        await self._product.stop_daemon()
        before = ledger.models
        self._earlier_versions.append((before, ledger.versions))
        ledger.models = step.models
        self._choose_versions(step)
        self._tidy_before(before)
        await self._roll_out()
        for name in reversed(before.by_name):
            if name not in step.models.by_name:
                await self._retire(before, name, step.purge)
        if step.killed_after:
            await self._product.kill(self._product.catch_up, step.killed_after)
            for built in ledger.built.values():
                built.interrupted = True
        async with self._meanwhile(step.writes):
            if step.by_rebuild:
                await self._operator.carry_out(Order(rebuild=True))
            await self._operator.catch_up()
        await self._check(drained=not step.writes)

    def _needs_drain_before(self, models):
        """Under which definition an unread change counts is not promised."""
        ledger = self._ledger
        before, ledger.models = ledger.models, models
        restarts = any(ledger.restarts_memory(name) for name in models.by_name if name in ledger.built)
        retires = before.by_name.keys() - models.by_name.keys()
        moves = any(ledger.changed(name) for name in models.by_name if name in ledger.built)
        ledger.models = before
        spoiled = any(built.tampered or built.damaged for built in ledger.built.values())
        return restarts or (spoiled and (retires or moves)) or "notify" in retires

    def _choose_versions(self, step):
        ledger = self._ledger
        if step.versions == "as before":
            earlier = [versions for models, versions in self._earlier_versions if models == step.models]
            ledger.versions = earlier[-1] if earlier else ledger.versions
        for name, projection in step.models.by_name.items():
            if name not in ledger.built:
                continue
            built = ledger.built[name]
            mutated = has_mutations(projection) or has_mutations(built.models.by_name[name])
            stale = ledger.changed(name) or ledger.version(name) < built.version
            if stale and (step.versions == "raised" or mutated):
                ledger.versions = ledger.versions | {name: built.version + 1}

    def _tidy_before(self, before):
        """The application removes what the manual gives no meaning under the new models."""
        ledger, models = self._ledger, self._ledger.models
        for view in models.views:
            table, name = models.table_of(view), view.name.lower()
            returns = meaning(models, view) in self._left_by and not remembering(models, view)
            for place in [place for place in self._leftovers if fits(models, view, *place)]:
                del self._leftovers[place]
                if not returns:
                    self._product.delete(table, place[1])
            if name in before.by_name and models.storage(view) != "shared":
                for place in [place for place in ledger.extras if fits(models, view, *place)]:
                    row = self._product.get(table, place[1])
                    del row["owner"], ledger.extras[place]
                    self._product.put(table, row)

    async def _roll_out(self):
        models = self._ledger.models
        self._tables |= dict.fromkeys([models.table, *map(models.table_of, models.views)])
        await self._operator.deploy()

    async def _retire(self, models, name, purge):
        ledger, projection = self._ledger, models.by_name[name]
        built = ledger.built.pop(name)
        is_view = isinstance(projection, View)
        holds_extras = is_view and any(fits(models, projection, *place) for place in ledger.extras)
        purge = is_view and (purge or projection.hosted or bool(built.memories) or holds_extras)
        await self._must_drop(name, purge, reset=bool(built.memories))
        if purge:
            ledger.disown(models, projection)
        elif is_view:
            table = models.table_of(projection)
            self._left_by.append(meaning(models, projection))
            for key, item in self._product.items(table).items():
                if (
                    fits(models, projection, table.name, key)
                    and (table.name, key) not in self._application.neighbours
                ):
                    self._leftovers[table.name, key] = item

    async def _must_drop(self, name, purge, reset):
        try:
            await self._product.drop(name, purge, reset)
        except Refused as refusal:
            raise Failure(Kind.NEEDLESS_REFUSAL, name, f"drop: {refusal}") from None

    async def _drop(self, step):
        ledger, name = self._ledger, step.projection
        if name not in ledger.models.by_name:
            return
        await self._drain()
        projection, built = ledger.models.by_name[name], ledger.built[name]
        purge = step.purge and isinstance(projection, View)
        retains, _ = ledger.retention(name, list(built.memories))
        try:
            await self._product.drop(name, purge)
        except Refused as refusal:
            # A drop does not read the log, so it cannot tell that nothing has left the table.
            if not built.memories or "--reset" not in str(refusal):
                raise Failure(Kind.NEEDLESS_REFUSAL, name, f"drop: {refusal}") from None
            self.counts["stopped: retained"] += 1
            await self._check()
            await self._must_drop(name, purge=True, reset=True)
            purge, retains = True, False
        built.dropped = True
        built.had_gap = False
        if not retains:
            built.memories = {}
        if purge:
            ledger.disown(ledger.models, projection)
            self._require_purged(projection)
        await self._check()

    def _require_purged(self, view):
        self._operator.reclaim()
        models = self._ledger.models
        table = models.table_of(view)
        for key, item in self._product.items(table).items():
            is_row = fits(models, view, table.name, key) and key not in self._ledger.neighbours(view)
            owner = view.hosted and image_of(table, models.entity(view.name), key, item)
            if is_row or (owner and not owner.fault and any(map(is_derived, item))):
                raise Failure(Kind.STRAY_ROW, view.name.lower(), f"after a purge: {literal(visible(item))}")

    async def _rebuild(self, step):
        ledger = self._ledger
        if step.projection and step.projection not in ledger.models.by_name:
            return
        if not ledger.built or step.reset:
            await self._drain()
        names = (step.projection,) if step.projection else ()
        async with self._meanwhile(step.writes, step.reset):
            await self._operator.carry_out(Order(rebuild=True, names=names, reset=step.reset))
        await self._check()

    async def _kill(self, step):
        if not self._ledger.built:
            return
        self._drained = False
        command = partial(self._product.rebuild, ()) if step.rebuild else self._product.catch_up
        await self._product.kill(command, step.after)
        for built in self._ledger.built.values():
            built.interrupted |= step.rebuild

    async def _redrive(self, step):
        self._drained = False
        for name in self._ledger.built:
            await self._product.redrive(name)

    async def _rival(self, step):
        await self._drain()
        ledger, product = self._ledger, self._product
        for view in ledger.models.views:
            name, table = view.name.lower(), ledger.models.table_of(view)
            items = product.items(table)
            standing = ledger.recount(name, {}).expected.rows.keys() - ledger.neighbours(view)
            if view.hosted:
                owner = ledger.models.entity(view.name)
                standing = {key for key in standing if image_of(table, owner, key, items.get(key))}
            if has_mutations(view) or not any("_tr" in items.get(key, ()) for key in standing):
                continue
            await product.init("rival")
            stops = await product.catch_up(adopt=self._scenario.adopts, only=[name], state_table="rival")
            if name not in stops or not same(items, product.items(table)):
                raise Failure(Kind.MISSING_REFUSAL, name, "a second deployment takes its rows")
            self.counts["stopped: another deployment"] += 1
            return

    async def _lose_state(self, step):
        await self._drain()
        ledger = self._ledger
        consumers = [p for p in ledger.models.projections if isinstance(p, Function) and not p.projector]
        if self._scenario.client or consumers or any(built.memories for built in ledger.built.values()):
            return  # the state table holds more than the application's table can give back
        self._product.delete_state_table()
        self._left_by.clear()
        for built in ledger.built.values():
            built.dropped = True
        await self._operator.carry_out(Order(rebuild=True))
        await self._check()

    # Checking.

    async def _check_step(self, step):
        if step.writes:
            async with self._meanwhile(step.writes):
                await self._operator.catch_up()
        await self._check(step.verify, drained=self._drained and not step.writes)

    async def _drain(self):
        if not self._drained:
            await self._check()
        await self._product.stop_daemon()

    async def _check(self, verify=False, drained=False):
        ledger = self._ledger
        if not drained:
            await self._operator.catch_up()
        await self._product.stop_daemon()
        self._operator.reclaim()
        await self._check_notes()
        comparisons, lettered = await self._compare()
        damaged = {name for name, built in ledger.built.items() if built.damaged}
        checks.require_foreign_items_unchanged(ledger, self._product, self._tables, self._leftovers)
        for name, comparison in comparisons.items():
            upstream = ledger.models.upstream(ledger.models.by_name[name])
            if not damaged & {name, *upstream} and not self._is_uncertain(name, comparisons):
                checks.require_right_rows(name, comparison)
                checks.require_letters(name, comparison, lettered[name], self._upstream_neighbours(name))
        self._check_deliveries()
        for built in ledger.built.values():
            built.tampered &= built.damaged
            built.stops.clear()
            built.interrupted = False
        if verify or damaged:
            await self._check_verify(comparisons, damaged)
        if not damaged:
            checks.require_no_values_left(ledger, self._product, comparisons, lettered, self._every_models)
        self._drained = True

    async def _compare(self):
        ledger = self._ledger
        lettered = {name: await self._product.letters(name) for name in ledger.models.by_name}
        self._say(f"dead letters: {lettered}")
        compared = [n for n, p in ledger.models.by_name.items() if isinstance(p, View) or p.projector]
        return {name: compare(ledger, self._product, name, lettered) for name in compared}, lettered

    def _is_uncertain(self, name, comparisons):
        """Whether the oracle does not know all the rows that it reads."""
        ledger = self._ledger
        upstream = ledger.models.upstream(ledger.models.by_name[name])
        if not comparisons:
            return bool(upstream)
        return any(
            comparisons[other].uncertain or comparisons[other].blocked or self._hides_rows(comparisons[other])
            for other in upstream
        )

    def _hides_rows(self, comparison):
        return bool(comparison.neighbours & comparison.expected.rows.keys())

    def _upstream_neighbours(self, name):
        models = self._ledger.models
        views = [models.by_name[other] for other in models.upstream(models.by_name[name])]
        return {key for view in views for key in self._ledger.neighbours(view)}

    def _check_deliveries(self):
        models, deliveries = self._ledger.models, self._operator.deliveries
        delivered = self._product.take_deliveries()
        for name, function in models.by_name.items():
            if isinstance(function, Function) and not function.projector:
                deliveries.follow(models, function)
                deliveries.check(name, delivered)

    async def _check_notes(self):
        for name, built in self._ledger.built.items():
            if not built.memories or not (built.had_gap or built.tampered):
                continue
            note = await self._product.note(name)
            if note and not built.had_gap:
                built.had_gap = True
                for memory in built.memories.values():
                    memory.void = True
            if not note and any(memory.missed or memory.void for memory in built.memories.values()):
                raise Failure(Kind.SILENT_GAP, name, "status has no note")

    async def _verify(self):
        try:
            return await self._product.verify()
        except Refused as refusal:
            raise Failure(Kind.NEEDLESS_REFUSAL, "", f"verify: {refusal}") from None

    async def _check_verify(self, comparisons, damaged):
        ledger = self._ledger
        verdicts = await self._verify()
        for name, comparison in comparisons.items():
            upstream = ledger.models.upstream(ledger.models.by_name[name])
            if not damaged & upstream and not self._is_uncertain(name, comparisons):
                checks.require_agreement(name, comparison, verdicts[name], suspect=name in damaged)
        if not damaged:
            return
        for name in sorted(damaged):
            if verdicts[name].drift:
                self.counts["drift that only verify can tell"] += 1
                await self._operator.carry_out(Order(rebuild=True, names=(name,), repair=True))
            elif ledger.built[name].bypassed:
                # Its rows are right, but a stamp may be missing, or a letter or a shadow be left over.
                await self._operator.carry_out(Order(rebuild=True, names=(name,)))
            ledger.built[name].damaged = False
        await self._check()
