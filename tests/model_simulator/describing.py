"""A scenario as a person reads it: a models file, and steps."""

import difflib
from dataclasses import fields

from tests.model_simulator import steps
from tests.model_simulator.rendering import render
from tests.model_simulator.values import literal


def describe(scenario):
    """Returns a scenario as text. Each deploy shows the lines of the models that it changes."""
    source = render(scenario.models, versions={})
    without_imports = source.partition("import Attr\n\n")[2]
    lines = [without_imports, f"# {_as_call(scenario, hidden=('models', 'steps'))}"]
    for step in scenario.steps:
        lines.append(_as_call(step, hidden=("models", "writes", "stock")))
        if isinstance(step, steps.Deploy):
            deployed = render(step.models, versions={})
            changes = difflib.ndiff(source.splitlines(), deployed.splitlines())
            lines += [f"    {line}" for line in changes if line[0] in "+-" and line[1:].strip()]
            source = deployed
        lines += [f"    before: {_as_call(write)}" for write in getattr(step, "stock", ())]
        lines += [f"    meanwhile: {_as_call(write)}" for write in getattr(step, "writes", ())]
    return "\n".join(lines)


def _as_call(spec, hidden=()):
    """Returns a dataclass as a call of its constructor, without the arguments that are at their defaults."""
    arguments = []
    for field in fields(spec):
        value = getattr(spec, field.name)
        if field.name not in hidden and value != field.default:
            arguments.append(f"{field.name}={literal(value)}")
    return f"{type(spec).__name__}({', '.join(arguments)})"
