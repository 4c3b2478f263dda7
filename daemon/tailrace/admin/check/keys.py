"""Sampled items whose key is not what their fields give, as when keys are stored in lower case."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from tailrace.admin.check.findings import Findings
from tailrace.admin.wording import counted
from tailrace.dynamo import reads
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.elements import source_rows
from tailrace.dynamo.images import Image, image_of
from tailrace.errors import BadRecord
from tailrace.plan.entities import TEXT, EntityPlan
from tailrace.plan.keys import Case, Slot
from tailrace.plan.members import Feed
from tailrace.plan.projections import MAX_ELEMENTS, CascadePlan, Projection, ProjectorPlan, ViewPlan
from tailrace.plan.values import Key, Values
from tailrace.rows.keys import elements_for_keys

_MAX_OWNER_LOOKUPS = 25  # for each feed of an embedded view


@dataclass
class _Mismatches:
    """The sampled items of one entity whose key is not what their fields give."""

    items: int = 0
    fields: set[str] = field(default_factory=set)  # those that the key spells otherwise
    cases: set[Case] = field(default_factory=lambda: {"lower", "upper"})  # that would give each key


class KeySpelling:
    """The check that an item's fields spell its own key, and the key of the owner that it feeds.

    An owner is the application's item that holds an embedded row.
    """

    def __init__(self, projections: Sequence[Projection]) -> None:
        self._projections = projections
        self._embedded = [
            view for view in projections if isinstance(view, ViewPlan) and not view.storage.owns_items
        ]
        self._mismatches: defaultdict[EntityPlan, _Mismatches] = defaultdict(_Mismatches)
        # Keys of owners that the sources' fields give, each with its spelling in lower case.
        self._owners: defaultdict[tuple[ViewPlan, Feed], dict[Key, Key]] = defaultdict(dict)

    def add(self, image: Image) -> None:
        # A field that cannot be read is reported as a dead letter or as a missing attribute.
        with suppress(BadRecord):
            self._compare_with_own_key(image)
        for view in self._embedded:
            for feed in view.feeds:
                if feed.entity is image.entity:
                    with suppress(BadRecord):
                        for row in islice(source_rows(feed.rows, image), MAX_ELEMENTS):
                            self._note_owners(view, feed, row)

    def _compare_with_own_key(self, image: Image) -> None:
        entity = image.entity
        if any(image[name] is None for name in entity.key.fields):
            return
        given = entity.key.render(image)
        if given == image.key:
            return
        mismatches = self._mismatches[entity]
        mismatches.items += 1
        in_key = entity.key.parse(image.key)
        in_fields = entity.key.parse(given) if entity.key.fits(given) else {}
        names = [name for name in entity.key.fields if in_key.get(name) != in_fields.get(name)]
        mismatches.fields.update(names)
        mismatches.cases = {
            case
            for case in mismatches.cases
            if entity.key.render(_in_case(image, entity, names, case)) == image.key
        }

    def _note_owners(self, view: ViewPlan, feed: Feed, image: Image) -> None:
        owners = self._owners[view, feed]
        fields = {name: image[source] for name, source in feed.binding.items()}
        if None in fields.values():
            return
        bindings = [fields]
        if feed.each:
            elements = sorted(elements_for_keys(feed, fields[feed.each]))
            bindings = [fields | {feed.each: element} for element in elements]
        for binding in bindings:
            given = view.key.render_checked(binding)
            lowered = view.key.render_checked(_in_case(binding, view.rows, view.key.fields, "lower"))
            if given != lowered and len(owners) < _MAX_OWNER_LOOKUPS:
                owners[given] = lowered

    def report(self, findings: Findings) -> None:
        for entity, mismatches in self._mismatches.items():
            fields = sorted(mismatches.fields or entity.key.fields)
            names = ", ".join(fields)
            subject = (
                f"the key of {counted(mismatches.items, 'sampled item')} of {entity.name} is not what "
                f"{entity.key} gives with the item's own {names}"
            )
            fix = _how_to_fix(fields, mismatches.cases)
            consequences = self._consequences(entity)
            if consequences:
                findings.add_problem(f"{subject}, so {' and '.join(consequences)}; {fix}")
            else:
                findings.add_warning(f"{subject}, so the client cannot find or write them; {fix}")

    def _consequences(self, entity: EntityPlan) -> list[str]:
        """Returns what the entity's misspelled keys would do to the projections."""
        consequences = []
        if any(view.rows is entity and view.feeds for view in self._embedded):
            consequences.append("its derived fields would miss their sources")
        failing = [projection.name for projection in self._projections if _needs_own_key(projection, entity)]
        if failing:
            consequences.append(f"they would be dead letters of {', '.join(failing)}")
        return consequences

    async def report_missed_owners(self, dynamo: Dynamo, findings: Findings) -> None:
        """Reports sources whose owner exists only under the lower case of the key that they give.

        A sample seldom holds both a source and its owner, so the owners are read by key.
        """
        for (view, feed), spellings in self._owners.items():
            keys = dict.fromkeys([*spellings, *spellings.values()])
            items = await reads.get_many(dynamo, view.table, [encode_key(view.table, key) for key in keys])
            owners = {key for key, item in items.items() if image_of(view.rows, key, item) is not None}
            if any(given not in owners and lowered in owners for given, lowered in spellings.items()):
                names = ", ".join(feed.binding.values())
                texts = [name for name in view.key.fields if view.rows.fields[name].kind == TEXT]
                findings.add_problem(
                    f"sampled items of {feed.rows.name} give a key by {names} that no {view.rows.name} "
                    f"has, though one has it in lower case, so {view.name} would miss them; "
                    f"write {_slots(texts, 'lower')} in the key template of {view.rows.name}"
                )


def _how_to_fix(fields: list[str], cases: set[Case]) -> str:
    if cases:
        return f"they differ only in case, so write {_slots(fields, min(cases))} in the key template"
    return (
        f"correct the items or the template, declare {', '.join(fields)} with tr.from_key(), or add a "
        "@tr.computed field that spells it as the key does, and use that in the key template, and in key= "
        "and tr.key wherever the key is meant"
    )


def _slots(fields: Iterable[str], case: Case) -> str:
    return ", ".join(str(Slot(name, case=case)) for name in fields)


def _in_case(values: Values, rows: EntityPlan, names: Iterable[str], case: Case) -> Values:
    """Returns the key fields, with the named ones in this case if they are text."""
    fields = {name: values[name] for name in rows.key.fields}
    texts = [name for name in names if isinstance(fields[name], str)]
    return fields | {name: Slot(name, case=case).text(fields[name]) for name in texts}


def _needs_own_key(projection: Projection, entity: EntityPlan) -> bool:
    """Returns whether it knows the entity's items by their key fields, which must then spell the key."""
    if isinstance(projection, ProjectorPlan):
        return projection.entity is entity and bool(projection.key)
    if isinstance(projection, CascadePlan):
        return projection.parent is entity
    if entity in projection.parents or (projection.join and entity in projection.sources):
        return True
    return any(feed.entity is entity and feed.one_to_one for feed in projection.feeds)
