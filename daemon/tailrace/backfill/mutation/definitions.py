"""Comparing the client's part of a view with its record: what a build must do, and what it may not."""

from typing import Literal

import msgspec

from tailrace.backfill.versions import VersionMismatch
from tailrace.errors import SetupError
from tailrace.operators.mutation.rows import MutationRows, is_live
from tailrace.plan.definition_text import part_name
from tailrace.plan.definitions import alike_but_for_mode, changes_kind, to_store
from tailrace.plan.members import attributes_of
from tailrace.state.mutation_records import BUILT, CHECKING, MutationFootprint, MutationRecord, StoredKey
from tailrace.state.real_tables import TABLES_PART, changes_since, real_tables
from tailrace.state.stored_tables import stored_table_names

BuildStatus = Literal["built", "not built", "being checked", "being built", "built for other models"]


class NotAllowed(SetupError):
    """A refusal of a build that needs a person's word. Trying again would find the same."""


def mutation_footprint(rows: MutationRows) -> MutationFootprint:
    """Returns where the client puts these rows, and what it writes on them."""
    view = rows.view
    retained = attributes_of(member for member in rows.members if not is_live(member))
    table, home = stored_table_names(view)
    return MutationFootprint(
        table=table,
        home=home,
        key=StoredKey.of(view.rows),
        is_embedded=rows.is_embedded,
        attributes=tuple(sorted(rows.declared)),
        members=tuple(name for name in rows.attributes if name not in retained),
        retained=retained,
        keeps_history=rows.rows_outlive_items,
        is_copy=view.copy is not None,
    )


def record_of(rows: MutationRows, phase: str) -> MutationRecord:
    """Returns a record of this definition that owes nothing to an earlier one."""
    stored = to_store(rows.definition)
    return MutationRecord(
        name=rows.view.name,
        phase=phase,
        schema_version=stored.schema_version,
        definition=stored.text,
        definition_data=stored.data,
        sources=tuple(
            msgspec.structs.replace(StoredKey.of(source), table=source.table.declared)
            for source in rows.definition.sources
        ),
        footprint=mutation_footprint(rows),
        real_tables=real_tables(rows.definition),
    )


def changes(rows: MutationRows, record: MutationRecord) -> dict[str, str]:
    """Returns a description of each part of the definition that differs from the record's, by part."""
    return changes_since(record, rows.definition)


def is_built(rows: MutationRows, record: MutationRecord | None) -> bool:
    """Returns whether the record shows a finished build of this definition."""
    return record is not None and record.phase == BUILT and not changes(rows, record)


def build_status(rows: MutationRows, record: MutationRecord | None) -> BuildStatus:
    if record is None or not record.sources:
        return "not built"
    if changes(rows, record):
        return "built for other models"
    if record.phase == BUILT:
        return "built"
    if record.phase == CHECKING:
        return "being checked"
    return "being built"


def unversioned_members(rows: MutationRows, record: MutationRecord) -> VersionMismatch | None:
    """Returns the error for members that have changed under one schema version, which no worker builds.

    Nothing says which models are newer, so two workers could undo each other.
    """
    version = rows.view.schema_version
    if version != record.schema_version or _only_adds_members(rows, record):
        return None
    return VersionMismatch(
        f"its mutation members have changed, but its schema version is still {version}: "
        f"{'; '.join(changes(rows, record).values())}. Raise schema_version, "
        f"or run `tailrace rebuild {rows.view.name}`"
    )


def _only_adds_members(rows: MutationRows, record: MutationRecord) -> bool:
    known = {*record.footprint.members, *record.footprint.retained}
    added = {part_name(member) for member in rows.members if known.isdisjoint(member.attributes)}
    return added >= changes(rows, record).keys()


def can_be_accepted(rows: MutationRows, record: MutationRecord) -> bool:
    """Returns whether clients can go on from the rows as they are, if each item gives what it gave."""
    built = record.footprint
    footprint = mutation_footprint(rows)
    same_kind = footprint.is_copy == built.is_copy and footprint.keeps_history == built.keeps_history
    if not footprint.same_place(built) or not same_kind or TABLES_PART in changes(rows, record):
        return False
    members_are_built = set(footprint.members) <= set(built.members) and footprint.retained == built.retained
    if not footprint.is_copy and not members_are_built:
        return False
    return not changes_kind(record.built_from, rows.definition)


def successor(rows: MutationRows, record: MutationRecord, phase: str, reset: bool) -> MutationRecord:
    """Returns the record of a build that replaces this one.

    Raises `NotAllowed` for older models, and without `reset` for a loss of retained values.
    """
    view = rows.view
    if view.schema_version < record.schema_version and changes(rows, record):
        raise NotAllowed(
            f"these models have {view.name} at schema version {view.schema_version}, but it was built at "
            f"version {record.schema_version}, so it is left alone; deploy the newer models"
        )
    following = record_of(rows, phase)
    if not reset:
        _require_retained_values_stay(rows, record, following.footprint)
    former = record.former
    # The items at a key that was still being checked are not known to be the client's, so they stay.
    unchecked = record.phase == CHECKING and not following.footprint.same_place(record.footprint)
    if following.footprint != record.footprint and not unchecked:
        former += (record.footprint,)
    started = _started_retained(record)
    restart = [m.attribute for m in rows.members if not is_live(m) and started.isdisjoint(m.attributes)]
    version = max(following.schema_version, record.schema_version)
    return msgspec.structs.replace(following, schema_version=version, former=former, afresh=tuple(restart))


def _started_retained(record: MutationRecord) -> set[str]:
    """Returns the retained attributes, without those that a build has yet to start from the table."""
    return set(record.footprint.retained).difference(record.afresh)


def _require_retained_values_stay(rows: MutationRows, record: MutationRecord, new: MutationFootprint) -> None:
    old = record.footprint
    changed = changes(rows, record)
    drops_attributes = not set(old.attributes) <= set(new.attributes)
    columns = rows.view.copy.columns if rows.view.copy else ()
    kept_columns = [f"attribute {one.attribute}" for one in columns if one.attribute in old.attributes]
    changes_meaning = not changed.keys().isdisjoint(["key", "rows", *kept_columns])
    if old.keeps_history and (changes_meaning or drops_attributes or not new.keeps_history):
        raise _loss_refusal(rows, "its rows hold")
    retained = _started_retained(record)
    redefined = attributes_of(m for m in rows.members if "key" in changed or part_name(m) in changed)
    reinterpreted = retained.intersection(redefined)
    dropped = retained.difference(rows.attributes, alike_but_for_mode(record.built_from, rows.view))
    if reinterpreted or dropped:
        raise _loss_refusal(rows, f"{', '.join(sorted(reinterpreted | dropped))} holds")


def _loss_refusal(rows: MutationRows, what_holds: str) -> NotAllowed:
    return NotAllowed(
        f"{what_holds} what the table cannot give back, and these models would lose or reinterpret it. "
        "Nothing was changed. To rename a member, keep its attribute with stored_as=. "
        f"`tailrace rebuild {rows.view.name} --reset` starts again from the table"
    )
