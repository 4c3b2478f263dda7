"""The user's own headers, such as a gateway's API key. Each is a setting `HEADERS__<NAME>`."""

import re
from dataclasses import replace

from tailrace.errors import UsageError
from tailrace.sinks.protocol import Destination
from tailrace.sinks.settings import variable

_PREFIX = "headers."
_NAME = re.compile(r"[a-z0-9-]+")
_VALUE = re.compile(r"[ -~]*")
_OURS = re.compile(
    r"webhook-(id|timestamp|signature)|content-(length|encoding)|transfer-encoding|connection|expect|upgrade"
)


def split_off_headers(destination: Destination) -> tuple[dict[str, str], Destination]:
    """Returns the headers by lower-case name, and the destination with its other settings."""
    headers = {}
    others = {}
    problems = []
    for key, value in destination.settings.items():
        if key == "headers":
            problems.append(
                f"Set each header by itself, as {variable(destination.sink, 'headers__x_api_key')}."
            )
        elif key.startswith(_PREFIX):
            name = key.removeprefix(_PREFIX).replace("_", "-")  # a variable's name can hold no hyphen
            headers[name] = value
            if problem := _problem(name, value):
                problems.append(f"{variable(destination.sink, key.replace('.', '__'))}: {problem}.")
        else:
            others[key] = value
    if "authorization" in headers and others.keys() & {"token", "username"}:
        problems.append(f"Sink {destination.sink}: set one of TOKEN, USERNAME and HEADERS__AUTHORIZATION.")
    if problems:
        raise UsageError("\n".join(problems))
    return headers, replace(destination, settings=others)


def _problem(name: str, value: str) -> str | None:
    if not _NAME.fullmatch(name):
        return "a header's name must be letters and digits, with _ for each hyphen"
    if _OURS.fullmatch(name):
        return "the sink decides this header itself, so leave it out"
    if not _VALUE.fullmatch(value):
        return "must be printable ASCII, without a line break"
    return None
