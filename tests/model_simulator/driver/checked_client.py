"""Writing through tailrace's client, and checking what it refuses and what it sums."""

from dataclasses import replace

from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.oracle.history import table_after
from tests.model_simulator.oracle.images import Invalid, image_of
from tests.model_simulator.oracle.retention import Retention, retaining_parts
from tests.model_simulator.oracle.rows import RowBuilder
from tests.model_simulator.oracle.views import ViewOracle
from tests.model_simulator.specs import SUMS, has_mutations, placeholders
from tests.model_simulator.system.refusals import InvalidWrite, NoOwner, Refused


class CheckedClient:
    """Sends writes to the client. A refusal that the manual does not allow fails the run."""

    def __init__(self, deployment, system):
        self._deployment = deployment
        self._application = deployment.application
        self._system = system

    async def put(self, put, place, item):
        """Returns whether the client wrote the item."""
        entity = self._deployment.models.entity(put.entity)
        stored = [field.name for field in entity.fields if not field.formula]
        values = {name: put.values[name] for name in stored if name in put.values}
        image = image_of(self._deployment.models.source(entity.name), place, item)
        return await self._send(self._system.client.put(put.entity, values), place, image, is_put=True)

    async def delete(self, place):
        """Returns whether the client deleted the item. It is not asked to unless the item is sound."""
        sound = [image for image in self._stored_images(place) if image and image.is_sound]
        if not sound:
            return False
        image = sound[0]
        values = {name: image[name] for name in placeholders(image.entity.key)}
        call = self._system.client.delete(image.entity.name, values)
        return await self._send(call, place, image=None, is_put=False)

    def require_right_sums(self):
        """Checks that each count and total that the last write changed is right at once."""
        for view in self._mutated_views():
            build = self._deployment.builds.get(view.name.lower())
            if not (build and build.bypassed):
                self._require_right_sums_of(view)

    def _require_right_sums_of(self, view):
        models = self._deployment.models
        mutated = tuple(member for member in view.members if member.mutation)
        sums = [member for member in mutated if member.verb in SUMS and view.follow_of(member).mirrors_table]
        if not sums:
            return
        view = replace(view, index=(), members=mutated)
        after = _live_rows(models, view, self._application.items)
        before = _live_rows(models, view, table_after(self._application.history[:-1]))
        for key in sorted(before.keys() | after.keys()):
            row = self._system.tables.get(models.table_of(view), key)
            if not row or (view.embedded and not self._has_sound_owner(view, key)):
                continue
            for member in sums:
                was = before.get(key, {}).get(member.attribute, 0)
                wanted = after.get(key, {}).get(member.attribute, 0)
                found = row.get(member.attribute, 0)
                if was != wanted and found != wanted:
                    problem = f"after a write, {member.name} at {key} is {found}, not {wanted}"
                    raise Failure(Kind.WRONG_ROW, view.name.lower(), problem)

    async def _send(self, call, place, image, is_put):
        """Awaits a call of the client. Returns whether it was written."""
        mutated = self._mutated_views()
        needed_rebuild = self._may_need_rebuild()
        try:
            await call
        except Refused as refusal:
            if isinstance(refusal, InvalidWrite):
                allowed = (is_put and self._may_be_refused(image, mutated)) or self._holds_awkward_item(place)
            elif isinstance(refusal, NoOwner):
                allowed = image is not None and self._lacks_owner(image, mutated)
            else:
                names_a_command = "tailrace " in str(refusal)
                allowed = names_a_command and (needed_rebuild or self._may_need_rebuild())
            if not allowed:
                raise Failure(Kind.NEEDLESS_REFUSAL, None, f"the client: {refusal}") from None
            return False
        return True

    def _mutated_views(self):
        return list(filter(has_mutations, self._deployment.models.views))

    def _stored_images(self, place):
        """Returns the item at a place as each entity of its table, with None where it is not one."""
        item = self._application.items.get(place)
        entities = self._deployment.models.entities
        return [image_of(entity, place, item) for entity in entities if entity.table.name == place[0]]

    def _may_need_rebuild(self):
        deployment = self._deployment
        for name, projection in deployment.models.by_name.items():
            build = deployment.builds.get(name)
            was_mutated = build is not None and has_mutations(build.models.by_name[name])
            if not was_mutated and not has_mutations(projection):
                continue
            if (
                deployment.needs_build(name)
                or deployment.changed(name)
                or build.bypassed
                or build.interrupted
            ):
                return True
        return False

    def _may_be_refused(self, image, mutated):
        """Whether the manual lets the client refuse to put this image."""
        if image is None or not image.is_sound:
            return True
        in_key = (image[name] for name in placeholders(image.entity.key))
        if any(isinstance(value, str) and "#" in value for value in in_key):
            return True
        try:
            for field in image.entity.fields:
                if not field.formula and not field.derived:
                    image[field.name]
        except Invalid:
            return True  # a required set is empty
        return any(RowBuilder(self._deployment.models, view).client_refuses(image) for view in mutated)

    def _holds_awkward_item(self, place):
        """Whether the item that stands at the place is another entity's, or cannot be written back."""
        if place not in self._application.items:
            return False
        return any(image is None or not image.is_sound for image in self._stored_images(place))

    def _lacks_owner(self, image, mutated):
        """Whether the image feeds a derived field of an item that is not there to hold it."""
        for view in mutated:
            if view.embedded and image.entity in self._deployment.models.holders(view):
                contributions, _ = RowBuilder(self._deployment.models, view).contributions(image)
                if not all(self._has_sound_owner(view, key) for key in contributions):
                    return True
        return False

    def _has_sound_owner(self, view, key):
        entity = self._deployment.models.entity(view.name)
        place = (entity.table.name, key)
        owner = image_of(entity, place, self._application.items.get(place))
        return owner is not None and owner.is_sound


def _live_rows(models, view, items):
    """Returns the rows that these items give, with nothing retained."""
    retentions = {part: Retention(since=0) for part in retaining_parts(models, view)}
    return ViewOracle(models, view, items, retentions=retentions).run().rows
