"""The ways in which a run can fail."""

from enum import Enum


class Kind(Enum):
    """A kind of failure, with what it means."""

    WRONG_ROW = "a derived row is wrong, and tailrace has not stopped"
    STRAY_ROW = "a row stays that no projection accounts for"
    FOREIGN_ITEM_CHANGED = "an item that tailrace did not write has changed"
    VALUE_LEFT_BEHIND = "a value outlives its item"
    EXPIRED_ROW_CHANGED = "tailrace has written or deleted a row whose time had passed"
    WRONG_DELIVERY = "a function missed a change, or got one that it should not"
    MISSING_LETTER = "an item was left out with no dead letter"
    NEEDLESS_LETTER = "a dead letter is about an item that is valid or gone"
    VERIFY_MISSED = "verify says exact about a wrong row"
    VERIFY_FALSE_ALARM = "verify reports drift in right rows"
    VERIFY_MISCOUNTED = "verify gives a wrong number of rows"
    MISSING_REFUSAL = "tailrace went on where the manual has it stop"
    NEEDLESS_REFUSAL = "tailrace stopped, and the manual does not call for that"
    NEEDLESS_REBUILD = "a deploy rebuilds a projection that it does not change"
    MODELS_REFUSED = "legal models do not load"
    SILENT_GAP = "nothing says that a gap may have hidden removals"
    STALLED = "a command does not end"
    CRASHED = "an unexpected error"


class Failure(Exception):
    """A difference between tailrace and the oracle. `projection` is None if it concerns no single one."""

    def __init__(self, kind, projection, detail):
        super().__init__(kind, projection, detail)
        self.kind = kind
        self.projection = projection
        self.detail = detail

    def __str__(self):
        place = f" in {self.projection}" if self.projection else ""
        return f"{self.kind.name}{place}: {self.detail}"
