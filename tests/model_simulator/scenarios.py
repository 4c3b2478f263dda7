"""A scenario from a seed: models, and what the application and its people then do."""

import random
from dataclasses import replace

from tests.model_simulator import steps
from tests.model_simulator.generator.dice import Dice
from tests.model_simulator.generator.editing import edited
from tests.model_simulator.generator.pools import LONG_AMOUNT, pool_of, value_for
from tests.model_simulator.generator.projections import draw_models
from tests.model_simulator.oracle.application import FLAWS, as_stored
from tests.model_simulator.specs import LISTS_OF_MAPS, SERIAL, placeholders


def invent(seed):
    """Returns the scenario that a seed stands for."""
    return _ScenarioBuilder(random.Random(seed)).scenario()


class _ScenarioBuilder:
    """Draws a scenario: traffic, with a few incidents between, and a last check."""

    def __init__(self, rng):
        self.rng = rng
        self.dice = Dice(rng)
        self.chance = self.dice.chance
        self.deployed = [draw_models(self.dice)]
        self.awkward_share = rng.choice([0, 0.1, 0.3])  # of the values
        self.flawed_share = 0  # of the items
        if not self.dice.uses_client:
            self.flawed_share = rng.choice([0, 0, 0.2])
        self.standing = []  # the puts whose items may still be there
        self.serial = 0

    @property
    def models(self):
        return self.deployed[-1]

    def scenario(self):
        rng = self.rng
        first = self.models
        script = self._writes(rng.choice([0, 2, 5]))
        if self.chance(0.15):
            script += self._neighbours()
        script.append(steps.Check(writes=self._meanwhile()))
        incidents = [self._deploy] * 5 + [self._tamper] * 3 + [self._rebuild, self._neighbours] * 2
        incidents += [
            self._downtime,
            self._downtime,
            self._drop,
            self._roll_back,
            self._redrive,
            self._mishap,
        ]
        incidents.append(self._kill)
        for _ in range(rng.choice([1, 2, 2, 3])):
            script += self._traffic()
            script += rng.choice(incidents)()
            script += self._expiry()
        script += self._traffic()
        if self.chance(0.3):
            script.append(steps.Clear())
        script.append(steps.Check(verify=True))
        shards = rng.choice([1, 1, 2, 3])
        log = "streams"
        if self.dice.uses_client and self.chance(0.5):
            log = "outbox"
        return steps.Scenario(
            first,
            tuple(script),
            shards=shards,
            client=self.dice.uses_client,
            log=log,
            adopts=self.chance(0.6),
            batch_records=rng.choice([1, 3, 1000, 1000]),
            real_names=self.dice.leans_to("tables", 0.5),
        )

    def _draw(self, kind, name=None):
        pool = pool_of(kind, name)
        value = self.rng.choice(pool if self.chance(self.awkward_share) else pool[:3])
        if kind == "str" and self.dice.leans_to("cases", 0.3):
            return value.swapcase()
        if name == "amount" and not self.dice.uses_client and self.dice.leans_to("averages", 0.3):
            return LONG_AMOUNT  # the client's sums must fit in 38 digits
        if kind == "Any" and self.dice.leans_to("comparisons", 0.5):
            return self.rng.choice(pool)
        return value

    def _value(self, entity, field):
        if field.name == SERIAL:
            return self.serial
        if field.name == "note":
            return f"~note{self.serial}~"
        if field.type in LISTS_OF_MAPS:
            return self._maps(entity, field)
        return value_for(field, self._draw(field.type, field.name))

    def _values(self, entity):
        values = {}
        for field in entity.fields:
            may_lack = field.optional or field.default is not None
            if not field.formula and not field.inherits and not (may_lack and self.chance(0.25)):
                values[field.name] = self._value(entity, field)
        return values

    def _maps(self, entity, field):
        """Returns a list of elements, of which two may be equal, and one may be faulty."""
        element = next(
            e for e in self.models.elements if (e.holder, e.listed_in) == (entity.name, field.name)
        )
        maps = [as_stored(element, self._values(element)) for _ in range(self.rng.choice([0, 1, 2, 2, 3]))]
        if maps and self.chance(0.3):
            maps.append(maps[0])
        if self.chance(self.flawed_share):
            values = self._values(element)
            flawed = as_stored(element, values, self.rng.choice(FLAWS), self.rng.choice([*values, None]))
            maps.insert(self.rng.randrange(len(maps) + 1), self.rng.choice([flawed, flawed, "no map", None]))
        return maps

    def _put(self, entity=None):
        rng = self.rng
        self.serial += 1
        entity = entity or rng.choice(self.models.entities)
        values = self._values(entity)
        if self.standing and self.chance(0.4):
            values = self._as_overwrite(entity, values, earlier=rng.choice(self.standing))
        put = steps.Put(entity.name, values, update=self.chance(0.5))
        if self.chance(self.flawed_share):
            flawed_field = rng.choice([name for name in values if name != SERIAL])
            put = replace(put, flaw=rng.choice(FLAWS), flawed_field=flawed_field)
        self.standing.append(put)
        return put

    def _as_overwrite(self, entity, fresh, earlier):
        """Returns the values with the key of an earlier put, and some of its other values."""
        in_key = placeholders(entity.key)
        kept = [name for name in earlier.values if name in in_key or self.chance(0.6)]
        values = fresh | {name: earlier.values[name] for name in kept if name in fresh}
        values[SERIAL] = self.serial
        if "lines" in fresh and (earlier.entity != entity.name or self.chance(0.3)):
            values["lines"] = fresh["lines"]  # another entity's are of another element
        elif "lines" in fresh and self.chance(0.5):
            values["lines"] = self.rng.choice([values["lines"][1:], values["lines"][::-1]])
        if "labels" in values:  # the earlier put's entity may hold them as another type
            values["labels"] = value_for(self.models.field(entity.name, "labels"), sorted(values["labels"]))
        return values

    def _write(self):
        if not self.standing or self.chance(0.68):
            return self._put()
        put = self.standing.pop(self.rng.randrange(len(self.standing)))
        in_key = {name: put.values[name] for name in placeholders(self.models.entity(put.entity).key)}
        return steps.Delete(put.entity, in_key, ttl=self.chance(0.35))

    def _writes(self, count):
        return [self._write() for _ in range(count)]

    def _meanwhile(self):
        """Returns the writes to make during a command, which are often none."""
        if self.chance(0.3):
            return tuple(self._writes(3))
        return ()

    def _traffic(self):
        """Returns some writes, perhaps around a reshard or beside a running worker."""
        rng = self.rng
        script = self._writes(rng.choice([1, 3, 6]))
        if self.chance(0.25):
            script.append(steps.Reshard(rng.randrange(9), split=self.chance(0.4)))
            script += self._writes(2)
        if self.chance(0.2):
            script.append(steps.Work(rng.choice([0.1, 2])))
            script += self._writes(2)
        elif self.chance(0.3):
            script.append(steps.Check())
        return script

    def _name(self):
        return self.rng.choice(list(self.models.by_name))

    # The incidents. Each returns a list of steps.

    def _deploy(self):
        before = self.models
        self.deployed.append(edited(self.dice, before))
        gained = self.models.entities[len(before.entities) :]
        deploy = steps.Deploy(
            self.models,
            versions=self.rng.choice(["raised", "raised", "kept"]),
            by_rebuild=self.chance(0.2),
            purge=self.chance(0.7),
            stock=tuple(self._put(entity) for entity in gained * 2),
            writes=self._meanwhile(),
        )
        if self.chance(0.2):
            deploy = replace(deploy, killed_after=self.rng.randrange(2, 16))
        return [deploy]

    def _roll_back(self):
        before = self.models
        script = self._deploy() + self._writes(2)
        self.deployed.append(before)
        self.standing = [put for put in self.standing if before.entity(put.entity)]
        return [*script, steps.Deploy(before, versions="as before")]

    def _tamper(self):
        rng = self.rng
        how = rng.choice(["delete", "delete", "expire", "edit", "edit", "unstamp", "replace"])
        tamper = steps.Tamper(
            self._name(), row=rng.randrange(6), how=how, member=rng.randrange(3), verify=self.chance(0.35)
        )
        if self.chance(0.7):
            return [steps.Check(), tamper]
        return [tamper]

    def _rebuild(self):
        if self.chance(0.4):
            return [steps.Rebuild(writes=self._meanwhile())]
        return [steps.Rebuild(self._name(), reset=self.chance(0.3), writes=self._meanwhile())]

    def _neighbours(self):
        views = [view for view in self.models.views if not view.embedded]
        if not views:
            return []
        view = self.rng.choice(views)
        script = []
        for _ in range(self.rng.choice([1, 2])):
            types = self.models.key_types(view)
            values = {name: self._draw(kind) for name, kind in types.items()}
            script.append(
                steps.Neighbour(
                    view.name.lower(), values, old_handler=self.chance(0.3), near_miss=self.chance(0.2)
                )
            )
        if self.chance(0.3):
            script += [*self._writes(3), steps.Check(verify=self.chance(0.5)), steps.Evict()]
        return script

    def _downtime(self):
        return [steps.Downtime(hours=self.rng.choice([3, 30, 30]), writes=tuple(self._writes(4)))]

    def _expiry(self):
        """Returns, for models whose rows expire, the passing of a time and TTL's removals."""
        script = []
        if any(view.expiry for view in self.models.views):
            if self.chance(0.7):
                script += [steps.Lapse(writes=self._meanwhile()), *self._traffic()]
            if self.chance(0.6):
                script.append(steps.Sweep(stride=self.rng.choice([1, 2])))
        return script

    def _drop(self):
        return [steps.Drop(self._name(), purge=self.chance(0.6))]

    def _kill(self):
        return [steps.Kill(self.rng.randrange(2, 16), rebuild=self.chance(0.7))]

    def _redrive(self):
        return [steps.Redrive()]

    def _mishap(self):
        return [self.rng.choice([steps.Rival(), steps.LoseState()])]
