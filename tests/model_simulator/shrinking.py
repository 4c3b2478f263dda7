"""From a failing scenario to a small one that fails in the same way."""

from dataclasses import MISSING, fields, replace
from itertools import chain

from tests.model_simulator import steps
from tests.model_simulator.failures import Kind
from tests.model_simulator.generator.legality import is_legal
from tests.model_simulator.runs import run_scenario
from tests.model_simulator.specs import SERIAL, Function, View, has_mutations, swapped

_STEP_OPTIONS = (
    "writes",
    "stock",
    "update",
    "flaw",
    "ttl",
    "verify",
    "by_rebuild",
    "versions",
    "reset",
    "old_handler",
    "killed_after",
)
_VIEW_OPTIONS = ("where", "follow", "history", "sparse", "mutation", "index", "renamed")
_MEMBER_OPTIONS = ("where", "follow", "mutation", "stored_as", "by", "descending")
_FUNCTION_OPTIONS = ("where", "follow", "fields", "keyed", "form", "backfill", "raw")
_TOLD_APART_BY_WORDS = (Kind.CRASHED, Kind.MODELS_REFUSED, Kind.NEEDLESS_REFUSAL, Kind.MISSING_REFUSAL)


def shrink(scenario):
    """Returns the small scenario, and its failure."""
    outcome = run_scenario(scenario)
    wanted = _signature(outcome.failure)
    scenario = _up_to(scenario, outcome.step)
    tried = []
    made_progress = True
    while made_progress:
        made_progress = False
        for simplify in (_fewer_steps, _simpler_models, _simpler_steps, _simpler_setting):
            candidates = list(simplify(scenario))
            place = 0
            while place < len(candidates):
                candidate = candidates[place]
                if candidate in tried:
                    place += 1
                    continue
                tried.append(candidate)
                attempt = run_scenario(candidate)
                if attempt.failure and _signature(attempt.failure) == wanted:
                    scenario = _up_to(candidate, attempt.step)
                    outcome = attempt
                    candidates = list(simplify(scenario))
                    made_progress = True
                else:
                    place += 1
    return scenario, outcome.failure


def _up_to(scenario, last_step):
    return replace(scenario, steps=scenario.steps[: last_step + 1])


def _signature(failure):
    """Returns what two failures have in common if they are the same one."""
    words = ""
    if failure.kind in _TOLD_APART_BY_WORDS:
        words = "".join(filter(str.isalpha, failure.detail))[:20]
    return failure.kind, words


def _with_defaults(spec, names):
    """Yields the spec with each of these options in turn set back to its default."""
    for field in fields(spec):
        has_default = field.default is not MISSING
        if field.name in names and has_default and getattr(spec, field.name) != field.default:
            yield replace(spec, **{field.name: field.default})


def _without(parts, place, count=1):
    return parts[:place] + parts[place + count :]


def _fewer_steps(scenario):
    for count in (8, 3, 1):
        for place in range(0, len(scenario.steps) - count, count):
            yield replace(scenario, steps=_without(scenario.steps, place, count))
    if not isinstance(scenario.steps[-1], steps.Check):
        yield replace(scenario, steps=(*scenario.steps[:-1], steps.Check(verify=True)))
    for place, step in enumerate(scenario.steps):
        if isinstance(step, steps.Deploy):
            yield replace(scenario, models=step.models, steps=_without(scenario.steps, place))
            break


def _simpler_steps(scenario):
    for place, step in enumerate(scenario.steps):
        writes = getattr(step, "writes", ())
        fewer = [replace(step, writes=_without(writes, n)) for n in range(len(writes))]
        for simpler in [*_with_defaults(step, _STEP_OPTIONS), *fewer]:
            yield replace(scenario, steps=(*scenario.steps[:place], simpler, *scenario.steps[place + 1 :]))


def _simpler_setting(scenario):
    yield from _with_defaults(scenario, ("shards", "log", "adopts", "batch_records", "real_names"))
    mutated = any(any(map(has_mutations, models.views)) for models in scenario.all_models)
    if scenario.client and scenario.log == "streams" and not mutated:
        yield replace(scenario, client=False)


def _simpler_models(scenario):
    """Yields the scenario with each simplification, made in every version of the models that it fits."""
    versions = scenario.all_models
    by_version = [dict(_simplifications(models)) for models in versions]
    for change in dict.fromkeys(chain.from_iterable(by_version)):
        simpler = [changes.get(change, models) for changes, models in zip(by_version, versions, strict=True)]
        if all(map(is_legal, simpler)):
            yield _with_models(scenario, simpler)


def _with_models(scenario, versions):
    """Returns the scenario with these versions of the models in place of its own."""
    first, *later = versions
    deployed = first
    script = []
    for step in scenario.steps:
        if isinstance(step, steps.Deploy):
            step = replace(step, models=later.pop(0))
            deployed = step.models
        script += _for_models(deployed, [step])
    return replace(scenario, models=first, steps=tuple(script))


def _for_models(models, script):
    """Yields the steps without the entities and the fields that these models lack."""
    for step in script:
        if getattr(step, "stock", ()):
            step = replace(step, stock=tuple(_for_models(models, step.stock)))
        if getattr(step, "writes", ()):
            yield replace(step, writes=tuple(_for_models(models, step.writes)))
        elif not isinstance(step, steps.Put | steps.Delete):
            yield step
        elif entity := models.entity(step.entity):
            known = [field.name for field in entity.fields]
            yield replace(step, values={name: value for name, value in step.values.items() if name in known})


def _simplifications(models):
    """Yields simpler models, each with a name for the change that is the same in every version."""
    for place, projection in enumerate(models.projections):
        yield projection.name, replace(models, projections=_without(models.projections, place))
    for place, entity in enumerate(models.entities):
        yield ("entity", entity.name), replace(models, entities=_without(models.entities, place))
    for projection in models.projections:
        for change, simpler in _simpler_projections(projection):
            yield (projection.name, change), models.having(simpler)
    for entity in models.entities + models.elements:
        for change, simpler in _simpler_entities(entity):
            yield ("entity", entity.name, change), models.having_entity(simpler)
    for table in models.tables:
        if not any(entity.index for entity in models.entities if entity.table == table):
            for option, simpler in _each_with_default(table, ("index", "delimiter")):
                yield ("table", table.name, option), models.having_table(simpler)


def _simpler_projections(projection):
    options = _VIEW_OPTIONS
    if isinstance(projection, Function):
        options = _FUNCTION_OPTIONS
    yield from _each_with_default(projection, options)
    if isinstance(projection, View):
        for place, member in enumerate(projection.members):
            yield member.name, replace(projection, members=_without(projection.members, place))
            for change, simpler in _simpler_members(member):
                yield (member.name, change), replace(projection, members=swapped(projection.members, simpler))


def _simpler_members(member):
    yield from _each_with_default(member, _MEMBER_OPTIONS)
    for place, column in enumerate(member.columns):
        yield column.field, replace(member, columns=_without(member.columns, place))


def _simpler_entities(entity):
    yield from _each_with_default(entity, ("tag", "index"))
    for place, field in enumerate(entity.fields):
        if field.name != SERIAL:
            yield field.name, replace(entity, fields=_without(entity.fields, place))
        if field.path:
            plain = replace(field, stored_as=None, path=())
            yield (field.name, "path"), replace(entity, fields=swapped(entity.fields, plain))
            continue
        for option, simpler in _each_with_default(field, ("stored_as", "from_key")):
            yield (field.name, option), replace(entity, fields=swapped(entity.fields, simpler))


def _each_with_default(spec, options):
    """Yields each option that is set, with the spec that has it at its default."""
    for option in options:
        for simpler in _with_defaults(spec, [option]):
            yield option, simpler
