"""Draining the log, and checking everything against the oracle."""

from tests.model_simulator.checks import invariants
from tests.model_simulator.checks.comparing import compare
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.specs import is_consumer
from tests.model_simulator.system.refusals import Refused


class Checker:
    """Runs the checks, and repairs the damage that only verify can find."""

    def __init__(self, deployment, system, admin, counts, say):
        self.drained = False  # nothing has happened since the last check
        self.purging = False  # since then, a command has had cause to delete expired rows
        self._deployment = deployment
        self._system = system
        self._admin = admin
        self._counts = counts
        self._say = say
        self._commits_checked = 0

    async def drain(self):
        """Leaves the log drained and checked, and no worker running."""
        if not self.drained:
            await self.check()
        await self._system.stop_daemon()

    async def check(self, verify=False, caught_up=False):
        deployment = self._deployment
        tables = self._system.tables
        if not caught_up:
            await self._admin.catch_up()
        await self._system.stop_daemon()
        self._admin.reclaim_adopted_items()
        await self._check_notes()
        letters = await self._letters()
        comparisons = self._compare(letters)
        damaged = {name for name, build in deployment.builds.items() if build.damaged}
        invariants.require_foreign_items_unchanged(deployment, tables)
        self._check_expired_rows()
        for name, comparison in comparisons.items():
            if name not in damaged and self._knows_sources(name, comparisons, damaged):
                invariants.require_right_rows(name, comparison)
                invariants.require_letters(name, comparison, letters[name], self._upstream_neighbours(name))
        self._check_deliveries()
        for build in deployment.builds.values():
            if not build.damaged:
                build.tampered = False
            build.stops.clear()
            build.interrupted = False
        if verify or damaged:
            await self._check_verify(comparisons, damaged)
        if not damaged:
            invariants.require_no_values_left(deployment, tables, comparisons, letters)
        self.drained = True

    async def check_verify_sees_tampering(self, name):
        """Checks verify on a projection that was tampered with, before any worker has seen that."""
        comparisons = self._compare(await self._letters())
        verdicts = await self._verify()
        if not self._deployment.views_read(name):
            invariants.require_agreement(name, comparisons[name], verdicts[name], suspect=True)

    def _check_expired_rows(self):
        commits = self._system.tables.commits
        unchecked = commits[self._commits_checked :]
        invariants.require_expired_rows_untouched(self._deployment.models, unchecked, self.purging)
        self._commits_checked = len(commits)
        self.purging = False

    async def _letters(self):
        letters = {name: await self._system.letters(name) for name in self._deployment.models.by_name}
        self._say(f"dead letters: {letters}")
        return letters

    def _compare(self, letters):
        deployment = self._deployment
        return {
            name: compare(deployment, self._system, name, letters)
            for name, projection in deployment.models.by_name.items()
            if not is_consumer(projection)
        }

    def _knows_sources(self, name, comparisons, damaged):
        """Whether the oracle knows every row of the views that a projection reads."""
        for other in self._deployment.views_read(name):
            comparison = comparisons[other]
            hidden_by_neighbours = comparison.neighbours & comparison.expected.rows.keys()
            if other in damaged or comparison.uncertain or comparison.blocked or hidden_by_neighbours:
                return False
            if comparison.hides_sources:
                return False
        return True

    def _upstream_neighbours(self, name):
        deployment = self._deployment
        neighbours = set()
        for other in deployment.views_read(name):
            neighbours |= deployment.neighbours(deployment.models.by_name[other])
        return neighbours

    def _check_deliveries(self):
        models = self._deployment.models
        deliveries = self._admin.deliveries
        delivered = self._system.outputs.take_deliveries()
        for name, projection in models.by_name.items():
            if is_consumer(projection):
                deliveries.follow(models, projection)
                deliveries.check(name, delivered)

    async def _check_notes(self):
        """Checks that `status` says so where a gap has put retained values in doubt."""
        for name, build in self._deployment.builds.items():
            retentions = build.retentions.values()
            if not retentions or not (build.had_gap or build.tampered):
                continue
            note = await self._system.note(name)
            if note and not build.had_gap:
                build.had_gap = True
                for retention in retentions:
                    retention.void = True
            if not note and any(retention.missed or retention.void for retention in retentions):
                raise Failure(Kind.SILENT_GAP, name, "status has no note")

    async def _verify(self):
        try:
            return await self._system.verify()
        except Refused as refusal:
            raise Failure(Kind.NEEDLESS_REFUSAL, None, f"verify: {refusal}") from None

    async def _check_verify(self, comparisons, damaged):
        verdicts = await self._verify()
        for name, comparison in comparisons.items():
            if self._knows_sources(name, comparisons, damaged):
                invariants.require_agreement(name, comparison, verdicts[name], suspect=name in damaged)
        if damaged:
            await self._repair(damaged, verdicts)
            await self.check()

    async def _repair(self, damaged, verdicts):
        builds = self._deployment.builds
        for name in sorted(damaged):
            if verdicts[name].drift:
                self._counts["drift that only verify can tell"] += 1
                await self._admin.rebuild(name, repair=True)
            elif builds[name].bypassed:
                # Its rows are right, but a stamp may be missing, or a letter or a shadow be left over.
                await self._admin.rebuild(name)
            builds[name].damaged = False
