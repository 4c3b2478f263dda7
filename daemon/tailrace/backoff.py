"""Retry delays, random tokens, and the one source of randomness behind them."""

import os
import random

# Ours alone: a user's `random.seed` must not give two workers one name, and the simulator seeds it.
chance = random.Random()
if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=chance.seed)  # or forked writers would retry in step

FIRST_DELAY = 0.025
LONGEST_DELAY = 5.0
_MOST_DOUBLINGS = 16  # well past the longest delay


def delay(attempt: int) -> float:
    """Returns the seconds to wait after failure number `attempt`, counted from 0."""
    doubled = FIRST_DELAY * (1 << min(attempt, _MOST_DOUBLINGS))
    return min(LONGEST_DELAY, doubled) * chance.uniform(0.5, 1)


def token() -> str:
    """Returns eight random hexadecimal digits."""
    return f"{chance.getrandbits(32):08x}"
