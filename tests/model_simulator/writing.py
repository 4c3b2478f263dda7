"""The application's writes, straight to the table or through the client."""

from dataclasses import replace

from tests.model_simulator import steps
from tests.model_simulator.application import item_for, key_for
from tests.model_simulator.checks import own_attributes
from tests.model_simulator.comparing import is_derived
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.images import Invalid, image_of
from tests.model_simulator.ledger import fits, has_mutations
from tests.model_simulator.oracle import Memory, Recount, remembering, table_after
from tests.model_simulator.product import InvalidWrite, NoOwner, Refused
from tests.model_simulator.specs import SUMS, View, slots


class Writer:
    def __init__(self, ledger, product, every_models):
        self._ledger = ledger
        self._product = product
        self._application = ledger.application
        self._every_models = every_models
        self._table = ledger.models.table

    async def write(self, step, only_creations=False):
        key = key_for(self._ledger.models, step)
        if key is None or self._is_among_rows(key):
            return
        exists = key in self._application.items
        if isinstance(step, steps.Put):
            if not (only_creations and exists):
                await self._put(step, key)
        elif exists and not only_creations:
            await self.delete(key, step.ttl)

    async def delete(self, key, ttl=False):
        models, item = self._ledger.models, self._application.items[key]
        if self._through_client and ttl and self._note_bypass():
            self._product.delete(self._table, key, ttl)
        elif self._through_client:
            images = [image_of(self._table, entity, key, item) for entity in models.entities]
            image = next(
                (image for image in images if image and not image.fault and not image.doubtful), None
            )
            if image is None:
                return
            values = {name: image[name] for name in slots(image.entity.key)}
            if not await self._send(
                self._product.client_delete(image.entity.name, values), key, is_put=False
            ):
                return
            self._application.note(key, None)
            self._require_right_sums()
            return
        else:
            self._product.delete(self._table, key, ttl)
        self._application.note(key, None, ttl)

    @property
    def _through_client(self):
        """What stands in the table before tailrace comes was written without it."""
        return self._ledger.scenario.client and bool(self._ledger.built)

    def _is_among_rows(self, key):
        return any(fits(m, view, self._table.name, key) for m in self._every_models for view in m.views)

    def _note_bypass(self):
        """The client does not see a delete by TTL. Returns False if that would lose a retained value."""
        ledger = self._ledger
        blind = [p for p in ledger.models.projections if has_mutations(p) or ledger.log_of(p) == "outbox"]
        for projection in blind:
            if (
                remembering(ledger.models, projection)
                if isinstance(projection, View)
                else not projection.projector
            ):
                return False
        if any(ledger.needs_build(name) or ledger.changed(name) for name in ledger.models.by_name):
            return False
        for projection in blind:
            built = ledger.built[projection.name.lower()]
            built.damaged = True
            built.bypassed = True
        return True

    async def _put(self, put, key):
        models = self._ledger.models
        item = item_for(models, put, key)
        if self._through_client:
            stored = [field.name for field in models.entity(put.entity).fields if not field.formula]
            values = {name: put.values[name] for name in stored if name in put.values}
            call = self._product.client_put(put.entity, values)
            if await self._send(call, key, image_of(self._table, models.entity(put.entity), key, item)):
                self._note(key, self._product.get(self._table, key))
                self._require_right_sums()
            return
        found = self._product.get(self._table, key) or {}
        if put.update:
            item |= self._carried(put, found)
        self._product.put(self._table, item)
        self._note(key, item)

    def _carried(self, put, found):
        """What an update leaves on the item. An owner keeps no derived fields of another entity's."""
        carried = {name: value for name, value in found.items() if name not in own_attributes(found)}
        if hosted := self._ledger.models.by_name.get(put.entity.lower()):
            own = {member.attribute for member in hosted.members}
            entity = self._ledger.models.entity(put.entity)
            if entity.tag and found.get(entity.tag[0]) not in entity.tag[1:]:
                return {name: value for name, value in carried.items() if name in own or not is_derived(name)}
        return carried

    def _note(self, key, item):
        self._application.note(key, own_attributes(item))
        self._application.carried[key] = item

    async def _send(self, call, key, image=None, is_put=True):
        """Returns whether it was written."""
        ledger = self._ledger
        mutated = [view for view in ledger.models.views if has_mutations(view)]
        may_need_rebuild = self._may_need_rebuild()
        try:
            await call
        except InvalidWrite as refusal:
            allowed = (is_put and self._is_awkward(image, mutated)) or self._is_awkward_now(key)
            message = str(refusal)
        except NoOwner as refusal:
            allowed = self._lacks_owner(image, mutated)
            message = str(refusal)
        except Refused as refusal:
            message = str(refusal)
            allowed = (may_need_rebuild or self._may_need_rebuild()) and "tailrace " in message
        else:
            return True
        if not allowed:
            raise Failure(Kind.NEEDLESS_REFUSAL, "", f"the client: {message}")
        return False

    def _may_need_rebuild(self):
        ledger = self._ledger
        for name, projection in ledger.models.by_name.items():
            built = ledger.built.get(name)
            was_mutated = built is not None and has_mutations(built.models.by_name[name])
            if not (was_mutated or has_mutations(projection)):
                continue
            if ledger.needs_build(name) or ledger.changed(name) or built.bypassed or built.interrupted:
                return True
        return False

    def _is_awkward_now(self, key):
        """Whether the item that stands at the key is another entity's, or cannot be written back."""
        item = self._application.items.get(key)
        images = [image_of(self._table, entity, key, item) for entity in self._ledger.models.entities]
        return item is not None and any(image is None or image.fault or image.doubtful for image in images)

    def _lacks_owner(self, image, mutated):
        models = self._ledger.models
        for view in mutated:
            if image is not None and view.hosted and image.entity.name in view.sources:
                for key in Recount(models, view, {}).parts(image)[0]:
                    owner = image_of(
                        self._table, models.entity(view.name), key, self._application.items.get(key)
                    )
                    if owner is None or owner.fault or owner.doubtful:
                        return True
        return False

    def _require_right_sums(self):
        """The client's counts and totals change with the write itself, and never go on from a wrong value."""
        ledger, models = self._ledger, self._ledger.models
        for view in filter(has_mutations, models.views):
            built = ledger.built.get(view.name.lower())
            sums = [m for m in view.kept if m.mutation and m.verb in SUMS and view.follow_of(m).mirrors_table]
            if not sums or (built and built.bypassed):
                continue
            view = replace(view, index=(), members=tuple(m for m in view.members if m.mutation))
            after = _live_rows(models, view, self._application.items)
            before = _live_rows(models, view, table_after(self._application.history[:-1]))
            for key in sorted(before.keys() | after.keys()):
                row = self._product.get(models.table_of(view), key)
                for member in sums if row else ():
                    was, wanted = (rows.get(key, {}).get(member.attribute, 0) for rows in (before, after))
                    found = row.get(member.attribute, 0)
                    if was != wanted and found != wanted and self._holds_it(view, key):
                        problem = f"after a write, {member.name} at {key} is {found}, not {wanted}"
                        raise Failure(Kind.WRONG_ROW, view.name.lower(), problem)

    def _holds_it(self, view, key):
        if not view.hosted:
            return True
        owner = image_of(
            self._table, self._ledger.models.entity(view.name), key, self._application.items.get(key)
        )
        return owner is not None and not owner.fault and not owner.doubtful

    def _is_awkward(self, image, mutated):
        """Whether the manual lets the client refuse it."""
        if image is None or image.fault or image.doubtful:
            return True
        if any(isinstance(image[name], str) and "#" in image[name] for name in slots(image.entity.key)):
            return True
        try:
            for field in image.entity.fields:
                if not field.formula:
                    image[field.name]
        except Invalid:
            return True  # a required set is empty
        models = self._ledger.models
        return any(Recount(models, view, {}).is_refused(image) for view in mutated)


def _live_rows(models, view, items):
    memories = {part: Memory(0) for part in remembering(models, view)}
    return Recount(models, view, items, memories=memories).run().rows
