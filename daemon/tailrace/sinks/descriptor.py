"""What the rest of tailrace knows of a type of sink without opening one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from tailrace.permissions import Policy


class Grant(Protocol):
    """Adds to an IAM policy what one projection needs of its sink.

    The settings have been validated, and their keys are in lower case. It returns notes for the user on
    whatever the settings cannot tell.
    """

    def __call__(self, policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]: ...


def grant_nothing(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    """The grant of a sink that never signs with the caller's AWS credentials."""
    return []


def leave_grant_to_user(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    """The grant of a sink whose use of AWS cannot be told from its settings."""
    return ["if it uses AWS, add what it needs"]


@dataclass(frozen=True, kw_only=True)
class SinkDescriptor:
    """One type of sink.

    A built-in sink has its descriptor in its package's `__init__.py`. Every command imports that, so it must
    import nothing that an extra installs.
    """

    type_name: str  # the value of the TYPE setting
    factory: str  # its `SinkFactory`, as module:function, which is imported when a sink is opened
    aliases: tuple[str, ...] = ()  # other values of TYPE that mean the same
    default_for: tuple[str, ...] = ()  # further names that give a sink this type when TYPE is not set
    extra: str | None = None  # the extra that installs its client library
    required_settings: tuple[str, ...] = ()  # what a user is told to set, to turn the sink on
    relays: bool = False  # it passes changes on as events, so it has no generations and takes nothing back
    searchable: bool = False  # whether it opens a `Searchable`
    grant_daemon: Grant = grant_nothing  # for the workers and every command
    grant_client: Grant = grant_nothing  # for an application that uses `tailrace.client`
