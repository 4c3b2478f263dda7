"""What a log's id says. That of a stream is its ARN, and that of several streams together lists theirs."""

import re
from collections.abc import Iterable

_JOINT = "joint:"
_STREAM_ARN = re.compile(r":table/([^/]+)/stream/")


def joint_id(logs: Iterable[str]) -> str:
    """Returns the id of these logs together, which for a single one is its own."""
    ids = sorted(set(logs))
    if len(ids) == 1:
        return ids[0]
    return _JOINT + " ".join(ids)


def logs_in(log_id: str) -> list[str]:
    """Returns the ids that `joint_id` was given."""
    if log_id.startswith(_JOINT):
        return log_id.removeprefix(_JOINT).split(" ")
    return [log_id]


def table_in(log_id: str) -> str:
    """Returns the real name of a stream's table. It is empty for the outbox, which serves all tables."""
    match = _STREAM_ARN.search(log_id)
    return match[1] if match else ""


def logs_not_in(log_id: str, other: str) -> str:
    """Returns, for a message, the logs under one id that the other lacks, or else all of them."""
    logs = logs_in(log_id)
    return " and ".join([log for log in logs if log not in logs_in(other)] or logs)
