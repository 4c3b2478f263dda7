"""Making a run's few, slow writes meet the rules for hot rows, and counting how often they do."""

from contextlib import contextmanager
from unittest.mock import patch

from tailrace.operators.aggregate import hot_rows
from tailrace.operators.aggregate.lane_folds import LaneFolds
from tailrace.operators.aggregate.lane_holds import LaneHolds

_TICK_SECONDS = 2  # several polls


@contextmanager
def every_row_hot(world):
    held_by_others = LaneFolds._held_by_others
    tell_lane = LaneHolds._tell_lane

    def count_joint_folds(folds, key, row):
        runs = held_by_others(folds, key, row)
        if runs:
            view = folds._rows.view
            world.count(f"joint fold of {view.storage.name.lower()} rows")
            if view.distincts:
                world.count("joint fold with value counts")
        return runs

    def count_holds(holds, tick):
        tell_lane(holds, tick)
        if holds._lane.held:
            world.count("batch that left effects held")

    with (
        patch.multiple(hot_rows, BURST=0, TICK_SECONDS=_TICK_SECONDS),
        patch.object(LaneFolds, "_held_by_others", count_joint_folds),
        patch.object(LaneHolds, "_tell_lane", count_holds),
    ):
        yield
