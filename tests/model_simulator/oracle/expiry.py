"""When the rows of a view with `expires` stop being kept."""

import math

from tests.model_simulator import keys
from tests.model_simulator.specs import EXPIRY_TIMES


def time_given(member, key_fields):
    """Returns what the member's function gives for these key fields."""
    value = key_fields[member.field]
    if isinstance(value, str):
        value = value.upper().encode()
    digest = sum(value) if isinstance(value, bytes) else int(value)
    return EXPIRY_TIMES[(digest + member.value) % len(EXPIRY_TIMES)]


def expires_at(models, view, key):
    """Returns the time of the row at this key, which is infinite in a view that keeps its rows."""
    if not view.expiry:
        return math.inf
    return time_given(view.expiry, keys.key_fields(models, view, key))


def may_expire(scenario, table, key):
    """Whether a run can reach the time of a row at this key, under any version of the models."""
    return any(
        keys.fits_view(models, view, table.name, key) and expires_at(models, view, key) < EXPIRY_TIMES[-1]
        for models in scenario.all_models
        for view in models.views
        if view.expiry
    )
