"""What a heartbeat says of a projection's fan-outs and deletes. Its size does not grow with their number."""

import msgspec

LISTED_FAN_OUTS = 10


class FanOutReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """One projection, on one worker."""

    under_way: int = 0
    reached: tuple[int, ...] = ()  # the entries that each has passed, for those that have come furthest
    children_taken: int = 0  # deleted or cleared by a cascade, since the process started

    def __bool__(self) -> bool:
        return bool(self.under_way or self.children_taken)
