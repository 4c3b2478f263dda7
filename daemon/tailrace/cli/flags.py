"""The options that every command takes: `--config`, `--only`, and one for each setting."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import click

from tailrace.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])

_CONTEXT_KEY = "tailrace.flags"
_BOOLEAN_WORDS = {"true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0"}
# The flags of all other settings are left out of --help.
_SETTINGS_HELP = {
    "models": "File path or module name of the models.",
    "table": "The entities' only table, if not the one that the models name.",
    "state_table": "The state table.  [default: <table>-tailrace]",
    "source": "streams or outbox, for projections that name none.",
}


def global_options(command: F) -> F:
    """Adds the options to a command or a group, so that they may stand before or after a command's name."""
    option = partial(click.option, expose_value=False, callback=_remember)
    options = [
        option(
            "--config",
            type=click.Path(path_type=Path),
            help="TOML file of settings.  [default: config/tailrace.toml]",
        ),
        option("--only", multiple=True, metavar="NAME", help="Only this projection; repeatable."),
    ]
    for name in Settings.model_fields:
        if name not in ("sinks", "tables"):
            options.append(
                option(_flag(name), help=_SETTINGS_HELP.get(name), hidden=name not in _SETTINGS_HELP)
            )
    for add_option in reversed(options):
        command = add_option(command)
    return command


def given_flags() -> dict[str, Any]:
    """Returns the global options that were given anywhere on the command line, by name."""
    return dict(click.get_current_context().meta.get(_CONTEXT_KEY, {}))


def spell_out_booleans(arguments: list[str]) -> list[str]:
    """Gives each bare boolean setting the value true, so that it does not take the next word for one."""
    boolean_flags = {_flag(name) for name, field in Settings.model_fields.items() if field.annotation is bool}
    spelled = list(arguments)
    for index, (argument, following) in enumerate(pairwise([*arguments, ""])):
        if argument == "--":
            break
        if argument in boolean_flags and following.lower() not in _BOOLEAN_WORDS:
            spelled[index] = f"{argument}=true"
    return spelled


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    """Keeps an option's value where the group and its command both reach it."""
    flags = context.meta.setdefault(_CONTEXT_KEY, {})
    if isinstance(value, tuple):
        flags[option.name] = flags.get(option.name, ()) + value
    elif value is not None:
        flags[option.name] = value
