"""How often lanes store their checkpoints. The lanes' timers and `check` both go by this."""

from tailrace.plan.projections import Projection, ViewPlan
from tailrace.settings import Settings

RECORDS_WORTH_A_CHECKPOINT = 100
"""A lane that has applied so many since its last checkpoint does not wait for its turn."""

_LONGEST_TURN_SECONDS = 60  # well under the time after which a lane counts as stuck


def is_unhurried(projection: Projection) -> bool:
    """Whether its checkpoints may come late: no client waits for them, and a replay changes nothing."""
    return isinstance(projection, ViewPlan) and projection.source == "streams" and not projection.has_entries


def seconds_between_turns(settings: Settings, open_shards: int) -> float:
    """Returns how long an unhurried lane waits, so that all of its view's store one checkpoint a second.

    It is 0 if `checkpoint_seconds` is set, since that is then the wait of each lane.
    """
    if "checkpoint_seconds" in settings.model_fields_set:
        return 0
    return min(open_shards * settings.checkpoint_seconds, _LONGEST_TURN_SECONDS)
