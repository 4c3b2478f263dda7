"""The application's writes, straight to the table or through the client."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from tests.model_simulator import steps
from tests.model_simulator.driver.checked_client import CheckedClient
from tests.model_simulator.keys import fits_view
from tests.model_simulator.oracle.application import item_for, key_for
from tests.model_simulator.oracle.retention import retaining_parts
from tests.model_simulator.specs import View, has_mutations, is_consumer
from tests.model_simulator.values import derived_attributes, is_derived, own_attributes, without

_PAUSES = (0.03, 0.4, 1.1)  # before each write that is made during a command


class Writer:
    """Makes the application's writes, and records each in its history."""

    def __init__(self, deployment, system):
        self._deployment = deployment
        self._application = deployment.application
        self._tables = system.tables
        self._client = CheckedClient(deployment, system)

    async def write(self, step, only_creations=False):
        entity = self._deployment.models.entity(step.entity)
        key = entity and key_for(self._deployment.models, step)
        if key is None or self._is_among_rows(entity.table, key):
            return
        exists = (entity.table.name, key) in self._application.items
        if exists and only_creations:
            return
        if isinstance(step, steps.Put):
            await self._put(step, entity.table, key)
        elif exists:
            await self._delete(entity.table, key, step.ttl)

    async def stock(self, writes):
        """Fills a table that the deployment has just gained."""
        if not self._uses_client:
            for step in writes:
                await self.write(step)

    async def delete_everything(self):
        tables = {table.name: table for table in self._deployment.tables}
        for table_name, key in list(self._application.items):
            await self._delete(tables[table_name], key, ttl=False)

    @asynccontextmanager
    async def meanwhile(self, writes, resetting=False):
        """Makes these writes while the block runs a command."""
        deployment = self._deployment
        # Where a retention begins, only a creation means the same on either side of the cut.
        only_creations = resetting or any(map(deployment.restarts_retention, deployment.models.by_name))
        if deployment.scenario.client and not deployment.builds:
            writes = ()  # they would bypass the client

        async def write_all():
            for pause, step in zip(_PAUSES, writes, strict=False):
                await asyncio.sleep(pause)
                if self._uses_client and isinstance(step, steps.Delete):
                    step = replace(step, ttl=False)  # a build may or may not see what bypasses the client
                await self.write(step, only_creations)

        task = asyncio.create_task(write_all())
        yield
        await task

    @property
    def _uses_client(self):
        # What stands in the table before tailrace comes was written without it.
        return self._deployment.scenario.client and bool(self._deployment.builds)

    def _is_among_rows(self, table, key):
        """Whether the key fits a view in any version of the models."""
        for models in self._deployment.scenario.all_models:
            if any(fits_view(models, view, table.name, key) for view in models.views):
                return True
        return False

    async def _put(self, put, table, key):
        item = item_for(self._deployment.models, put, key)
        place = (table.name, key)
        if self._uses_client:
            if await self._client.put(put, place, item):
                self._record(place, self._tables.get(table, key))
                self._client.require_right_sums()
            return
        if put.update:
            item |= self._left_by_update(put, self._tables.get(table, key) or {})
        self._tables.put(table, item)
        self._record(place, item)

    def _left_by_update(self, put, found):
        """Returns the attributes that an update leaves, but for the derived fields of another entity."""
        models = self._deployment.models
        left = without(found, own_attributes(found))
        derived_fields = models.by_name.get(put.entity.lower())
        entity = models.entity(put.entity)
        if derived_fields and entity.tag and found.get(entity.tag_attribute) not in entity.tag_values:
            own = {member.attribute for member in derived_fields.members}
            return {name: value for name, value in left.items() if name in own or not is_derived(name)}
        return left

    def _record(self, place, item, ttl=False):
        """Records the write that has just left this item at the place, or None."""
        before = self._application.items.get(place)
        replaced = (commit.old for commit in reversed(self._tables.commits) if commit.place == place)
        last = next((old for old in replaced if old and own_attributes(old) == before), {}) if before else {}
        self._application.record(place, item and own_attributes(item), ttl, derived_attributes(last))
        if item:
            self._application.carried[place] = item

    async def _delete(self, table, key, ttl):
        place = (table.name, key)
        if self._uses_client:
            if ttl and self._may_bypass_client():
                self._record_bypass()
            else:
                if await self._client.delete(place):
                    self._record(place, None)
                    self._client.require_right_sums()
                return
        self._tables.delete(table, key, ttl)
        self._record(place, None, ttl)

    def _fed_by_client(self):
        """Returns the projections that learn of a write only through the client, and so never of TTL."""
        deployment = self._deployment
        return [
            projection
            for projection in deployment.models.projections
            if has_mutations(projection) or deployment.log_of(projection) == "outbox"
        ]

    def _may_bypass_client(self):
        """Whether a repair could make up for a delete that the client does not see."""
        deployment = self._deployment
        for projection in self._fed_by_client():
            if is_consumer(projection):
                return False
            if isinstance(projection, View) and retaining_parts(deployment.models, projection):
                return False
        return not any(
            deployment.needs_build(name) or deployment.changed(name) for name in deployment.models.by_name
        )

    def _record_bypass(self):
        for projection in self._fed_by_client():
            build = self._deployment.builds[projection.name.lower()]
            build.damaged = True
            build.bypassed = True
