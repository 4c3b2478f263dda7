"""`--from-export`, which `rebuild`, `verify` and `iam` take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tailrace.backfill.export.uri import Folder, parse_uri

F = TypeVar("F", bound=Callable[..., Any])

_READ_FROM_IT = "Read this DynamoDB export, or the newest under this prefix, and not the table. Repeatable."


def from_export_option(help_text: str = _READ_FROM_IT) -> Callable[[F], F]:
    """Returns the option, which passes the command its `folders`."""

    def parse(
        context: click.Context, parameter: click.Parameter, uris: tuple[str, ...]
    ) -> tuple[Folder, ...]:
        return tuple(map(parse_uri, uris))

    return click.option(
        "--from-export", "folders", multiple=True, metavar="S3_URI", callback=parse, help=help_text
    )
