"""The application's writes, straight to the table or through the client."""

from tests.model_simulator import keys, steps
from tests.model_simulator.application import item_for, key_for
from tests.model_simulator.checks import own_attributes
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.images import image_of
from tests.model_simulator.ledger import fits, has_mutations
from tests.model_simulator.oracle import Recount, remembering
from tests.model_simulator.product import InvalidWrite, NoOwner, Refused
from tests.model_simulator.specs import View, slots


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
            if not await self._send(self._product.client_delete(image.entity.name, values), key, None):
                return
            ttl = False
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
            ledger.built[projection.name.lower()].damaged = True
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
            return
        found = self._product.get(self._table, key) or {}
        if put.update:
            item |= {name: value for name, value in found.items() if name not in own_attributes(found)}
        self._product.put(self._table, item)
        self._note(key, item)

    def _note(self, key, item):
        self._application.note(key, own_attributes(item))
        self._application.carried[key] = item

    async def _send(self, call, key, image):
        """Returns whether it was written."""
        ledger = self._ledger
        mutated = [view for view in ledger.models.views if has_mutations(view)]
        unbuilt = any(ledger.needs_build(v.name.lower()) or ledger.changed(v.name.lower()) for v in mutated)
        try:
            await call
        except InvalidWrite as refusal:
            if image is not None and not self._is_awkward(image, mutated):
                raise Failure(Kind.NEEDLESS_REFUSAL, "", f"the client: {refusal}") from None
        except NoOwner as refusal:
            if not any(view.hosted for view in mutated):
                raise Failure(Kind.NEEDLESS_REFUSAL, "", f"the client: {refusal}") from None
        except Refused as refusal:
            if not unbuilt:
                raise Failure(Kind.NEEDLESS_REFUSAL, "", f"the client: {refusal}") from None
        else:
            return True
        return False

    def _is_awkward(self, image, mutated):
        """Whether the manual lets the client refuse it."""
        if image.fault or image.doubtful or not keys.is_legal(image.key):
            return True
        models = self._ledger.models
        return any(Recount(models, view, {}).is_refused(image) for view in mutated)
