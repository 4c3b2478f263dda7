"""Which parts of the language a scenario draws on, so that a run can show that it left none out."""

from itertools import combinations, pairwise

from tests.model_simulator import steps
from tests.model_simulator.oracle.definitions import definition_of
from tests.model_simulator.specs import Function, Other, Storage, View, cases_in, is_consumer, original

COMPARISONS = ("gt", "ge", "lt", "le", "between", "is_in", "begins_with", "contains")
FEATURES = (
    "several tables",
    "comparison with a value",
    "comparison with a field",
    "average",
    "distinct",
    "path",
    "key in one case",
    "several tags",
    "element",
    "alias",
    "derived field as a source",
    "sparse=True",
    "expires",
)
"""These are counted once more for each seed that edits a definition which has them."""
DETAILS = (
    *COMPARISONS,
    "three tables",
    "the same keys in two tables",
    "real names",
    "a deploy gains a table",
    "view over several tables",
    "view in another table as a source",
    "{field:lower}",
    "{field:upper}",
    "element of a stored list",
    "element of a computed list",
    "equal maps",
    "inherit",
    "element read by a mapper",
    "element read by a consumer",
    "derived field read by a view",
    "derived field read by a derived field",
    "derived field read by one of its own entity",
    "derived field read by a mapper",
    "derived field read by a consumer",
    "where= beside top",
    "raw images",
)
ALL = {*FEATURES, *DETAILS, *(f"edited: {feature}" for feature in FEATURES)}


def drawn_on(scenario):
    """Returns those of ALL that a scenario has."""
    found = _true(_in_scenario(scenario))
    for models in scenario.all_models:
        for projection in models.projections:
            found |= _true(_in_projection(models, projection))
    for before, after in pairwise(scenario.all_models):
        for name in before.by_name.keys() & after.by_name.keys():
            versions = [(models, models.by_name[name]) for models in (before, after)]
            if definition_of(*versions[0]) != definition_of(*versions[1]):
                had = set().union(*(_true(_in_projection(*version)) for version in versions))
                found |= {f"edited: {feature}" for feature in had.intersection(FEATURES)}
    return found


def _true(pairs):
    return {name for name, holds in pairs if holds}


def _in_scenario(scenario):
    versions = scenario.all_models
    yield "real names", scenario.real_names
    yield "a deploy gains a table", any(len(b.entities) > len(a.entities) for a, b in pairwise(versions))
    for models in versions:
        read = {table for projection in models.projections for table in models.tables_read(projection)}
        yield "three tables", len(read) >= 3
        for one, other in combinations(models.entities, 2):
            are_read = len({one.table, other.table} & read) == 2
            yield "the same keys in two tables", are_read and one.key == other.key
    if any(models.element(source) for models in versions for source in models.sources):
        for step in scenario.steps:
            maps = step.values.get("lines", ()) if isinstance(step, steps.Put) else ()
            yield "equal maps", any(maps.count(each) > 1 for each in maps)


def _in_projection(models, projection):
    yield "several tables", len({entity.table for entity in models.entities}) > 1
    yield from _in_sources(models, projection)
    for source, name in projection.reads():
        for _, field in models.origins(source, name):
            yield "path", field.path
            yield "inherit", field.inherits
            yield "derived field as a source", field.derived
    for predicate in _predicates(projection):
        with_field = any(isinstance(operand, Other) for operand in predicate.operands)
        yield predicate.operator, predicate.operator in COMPARISONS
        yield "comparison with a field", with_field
        yield "comparison with a value", predicate.operator in COMPARISONS and not with_field
    derived = models.derived_read(projection)
    if isinstance(projection, Function):
        reader = "consumer" if is_consumer(projection) else "mapper"
        yield f"derived field read by a {reader}", derived
        yield f"element read by a {reader}", models.element(projection.source)
        yield "raw images", projection.raw
        return
    view = projection
    verbs = {member.verb for member in view.members}
    yield from ((verb, verb in verbs) for verb in ("average", "distinct", "expires"))
    yield f"derived field read by a {'derived field' if view.embedded else 'view'}", derived
    yield "derived field read by one of its own entity", any(entity == view.name for entity, _ in derived)
    yield "view over several tables", len(models.tables_read(view)) > 1
    yield "sparse=True", view.sparse and models.storage(view) is Storage.SPARSE
    yield "where= beside top", view.where and "top" in verbs


def _in_sources(models, projection):
    templates = list(models.key_of(projection)) if isinstance(projection, View) else []
    for source in projection.sources:
        holder = models.holder(source)
        templates += holder.key
        yield "alias", original(source) != source
        yield "several tags", holder.tag and len(holder.tag_values) > 1
        if element := models.element(source):
            is_computed = models.field(element.holder, element.listed_in).formula
            yield "element", True
            yield f"element of a {'computed' if is_computed else 'stored'} list", True
        if holder.is_view:
            its_sources = models.tables_read(models.by_name[holder.name.lower()])
            yield "view in another table as a source", holder.table not in its_sources
    for template in templates:
        for case in cases_in([template]).values():
            yield "key in one case", True
            yield f"{{field:{case}}}", True


def _predicates(projection):
    """Returns every predicate of a projection, and every part of one."""
    if isinstance(projection, Function):
        found = [projection.where]
    else:
        found = [*dict(projection.where).values(), *(member.where for member in projection.members)]
    found = list(filter(None, found))
    for predicate in found:
        found += predicate.parts
    return found
