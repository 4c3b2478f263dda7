"""When the manual lets tailrace stop a projection, and when it has to."""

from enum import Enum
from typing import NamedTuple

from tests.model_simulator.oracle.retention import ROWS, Retention
from tests.model_simulator.specs import Storage, has_mutations
from tests.model_simulator.values import same


class StopCause(Enum):
    """A reason to stop, with words that its message must hold. The first that fits is taken."""

    RETAINED = ("--reset",)
    FOREIGN = ("--adopt",)
    UNVERSIONED = ("schema_version", "schema version")
    GAP = ("gap",)
    REPLACED = ("rebuild",)

    def is_named_in(self, message):
        return any(words in message for words in self.value)


class Loss(NamedTuple):
    """Whether some retained value would be lost."""

    possible: bool
    certain: bool


def expected_stops(deployment, name, invocation):
    """Returns the causes for which a command may stop the projection, each with whether it must."""
    projection = deployment.models.by_name[name]
    build = deployment.builds.get(name)
    building = invocation.rebuild or deployment.needs_build(name)
    causes = {}
    if build and not build.dropped:
        version = deployment.version(name)
        if version < build.version or (version == build.version and deployment.changed(name)):
            return {StopCause.UNVERSIONED: True}
        upstream = deployment.models.upstream(projection)
        if version == build.version and any(map(deployment.changed, upstream)):
            causes[StopCause.UNVERSIONED] = False  # the fields that it reads may be of another kind now
        if not building:
            causes |= build.stops
            if deployment.changed_log(name):
                causes[StopCause.GAP] = False
        elif not invocation.reset and deployment.changed(name):
            loss = _loss_by_redefinition(deployment, name)
            if loss.possible:
                causes[StopCause.RETAINED] = loss.certain
        if _may_meet_foreign_rows(deployment, name, invocation, building):
            causes.setdefault(StopCause.FOREIGN, False)
    if building and not invocation.adopt and deployment.neighbours(projection):
        causes[StopCause.FOREIGN] = True
    return causes


def loss_if_forgotten(deployment, name, parts):
    """Returns whether anything is lost if these retaining parts begin again from the table."""
    if not parts:
        return Loss(possible=False, certain=False)
    build = deployment.builds[name]
    kept = deployment.recompute(name)
    now = len(deployment.application.history)
    fresh = deployment.recompute(name, retentions=build.retentions | {part: Retention(now) for part in parts})
    if build.tampered or kept.view.expiry or any(build.retentions[part].is_in_doubt for part in parts):
        return Loss(possible=True, certain=False)
    for key in (kept.expected.rows.keys() | fresh.expected.rows.keys()) - deployment.bare_rows(name):
        absent = None
        if kept.storage in (Storage.AGGREGATE, Storage.EMBEDDED):
            absent = kept.builder.empty_row(key)
        if not same(kept.expected.rows.get(key, absent), fresh.expected.rows.get(key, absent)):
            return Loss(possible=True, certain=True)
    # The client keeps one number for what is live and what is retained, so it cannot tell them apart.
    view = kept.view
    by_client = view.mutation or any(m.mutation and m.attribute in parts for m in view.maintained)
    return Loss(possible=by_client or any(kept.expected.retained[part] for part in parts), certain=False)


def _loss_by_redefinition(deployment, name):
    redefined = deployment.redefined_parts(name)
    loss = loss_if_forgotten(deployment, name, redefined)
    if loss.possible:
        return loss
    possible = False
    if deployment.reshapes_retained_rows(name) or deployment.changed_tables(name):
        possible = loss_if_forgotten(deployment, name, list(deployment.builds[name].retentions)).possible
    if not possible and ROWS in redefined:
        # A row that the new models do not give looks like one that has outlived its item.
        # So does any row, where no update reaches it.
        follows_updates = "updated" in deployment.models.by_name[name].follow.events
        standing = deployment.standing_rows(name) if follows_updates else {}
        possible = bool(deployment.recompute(name).expected.rows.keys() - standing.keys())
    return Loss(possible, certain=False)


def _may_meet_foreign_rows(deployment, name, invocation, building):
    """Whether tailrace may find, among the rows of a built projection, one that it cannot call its own."""
    build = deployment.builds[name]
    before = build.models.by_name[name]
    projection = deployment.models.by_name[name]
    if build.tampered or build.damaged:
        return True  # a row may have lost its stamp
    # A killed build is finished by the next worker. And a dead letter would lose a retained value.
    if (build.interrupted or build.retentions) and deployment.neighbours(projection):
        return True
    if not building or not has_mutations(before):
        return False
    if _takes_over_from_client(before, projection):
        return True  # what the client wrote has no stamp
    # The client's copy rows may hold only their key's fields, and then nothing shows that they are its own.
    return build.models.storage(before) is Storage.COPY and (invocation.reset or deployment.changed(name))


def _takes_over_from_client(before, view):
    """Whether the daemon is to keep something that the client kept before."""
    if not has_mutations(view):
        return True
    streamed = {member.attribute for member in view.maintained if not member.mutation}
    return any(member.mutation and member.attribute in streamed for member in before.maintained)
