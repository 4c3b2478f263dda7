"""Which model each sampled item belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.admin.check.findings import EntityCount, Findings, TableCounts
from tailrace.admin.wording import counted
from tailrace.dynamo.images import Image, image_of
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.projections import Plan, Projection, ViewPlan
from tailrace.plan.recognition import misfit
from tailrace.plan.values import Item, Key


class Match(NamedTuple):
    """What one item is to the models."""

    images: list[Image]  # one for each entity that it belongs to
    misfits: dict[EntityPlan, BadRecord]  # entities that it only resembles, and why it is their dead letter


class Census:
    """A count of one table's sampled items by entity, which also finds tags that are missing or mistaken."""

    def __init__(self, plan: Plan, table: TablePlan, projections: Sequence[Projection]) -> None:
        self._projections = projections
        self._views_in_table = [
            view
            for view in plan.projections.values()
            if isinstance(view, ViewPlan) and view.table == table and view.storage.owns_items
        ]
        entities = [entity for entity in plan.entities.values() if not entity.view and entity.table == table]
        self._declared_tags: set[str] = set()
        for entity in entities:
            self._declared_tags.update(entity.tag_values)
        self.counts = TableCounts(table.name, [EntityCount(entity) for entity in entities])

    def add(self, key: Key, item: Item) -> Match:
        """Counts an item, and returns what it is to the models."""
        match = Match(images=[], misfits={})
        for count in self.counts.entities:
            image = image_of(count.entity, key, item)
            if image is not None:
                match.images.append(image)
                count.matched += 1
            elif fault := self._count_unmatched(count, key, item):
                match.misfits[count.entity] = fault
        self.counts.items += 1
        if match.images or match.misfits:
            return match
        if any(view.key.fits(key) for view in self._views_in_table):
            self.counts.derived_rows += 1
        else:
            self.counts.unknown += 1
        return match

    def _count_unmatched(self, count: EntityCount, key: Key, item: Item) -> BadRecord | None:
        """Counts an item that is not the entity's. Returns why it is a dead letter, if it is one."""
        entity = count.entity
        tag = _tag_of(entity, item)
        fault = misfit(entity, key, tag)
        if fault is None:
            has_undeclared_tag = tag is not None and tag not in self._declared_tags
            if has_undeclared_tag and entity.key.fits(key):
                count.tagged_otherwise += 1
        elif entity.tag and tag is None:
            count.untagged += 1
        else:
            count.misshapen += 1
        return fault

    def report(self, findings: Findings) -> None:
        for count in self.counts.entities:
            self._report_tags(count, findings)
        any_matched = any(count.matched for count in self.counts.entities)
        has_own_items = self.counts.items > self.counts.derived_rows
        if has_own_items and self.counts.entities and not any_matched:
            findings.add_warning(
                "no sampled item matches any entity, so nothing would be built from them; compare the "
                f"entities' pk=, sk= and tag= with an item of table {self.counts.table}, and check its name"
            )

    def _report_tags(self, count: EntityCount, findings: Findings) -> None:
        entity = count.entity
        readers = ", ".join(reader.name for reader in self._projections if entity in reader.entities)
        if not entity.tag or not readers:
            return
        attribute = entity.tag[0]
        if count.untagged:
            findings.add_problem(
                f"the tag attribute {attribute} is missing from {counted(count.untagged, 'sampled item')} "
                f"with the key of {entity.name}, which would be dead letters of {readers}; give each item "
                f"its tag, or take tag= off {entity.name} if its key alone tells it apart"
            )
        if count.tagged_otherwise and not count.matched:
            findings.add_warning(
                f"every tagged item in the sample with the key of {entity.name} has another {attribute}, "
                f"so none would reach {readers}; compare its tag= with an item of the table"
            )


def _tag_of(entity: EntityPlan, item: Item) -> str | None:
    """Returns the text in the entity's tag attribute, or None if there is no such attribute or text."""
    if not entity.tag:
        return None
    tag: str | None = item.get(entity.tag[0], {}).get("S")
    return tag
