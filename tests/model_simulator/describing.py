"""A scenario as a person reads it: a models file, and steps."""

import difflib
from dataclasses import fields

from tests.model_simulator import steps
from tests.model_simulator.rendering import render
from tests.model_simulator.values import literal


def describe(scenario):
    source = render(scenario.models, {})
    lines = [source.partition("import Attr\n\n")[2], f"# {_call(scenario, ('models', 'steps'))}"]
    for step in scenario.steps:
        lines.append(_call(step, ("models", "writes")))
        if isinstance(step, steps.Deploy):
            before, source = source, render(step.models, {})
            changes = difflib.ndiff(before.splitlines(), source.splitlines())
            lines += [f"    {line}" for line in changes if line[0] in "+-" and line[1:].strip()]
        lines += [f"    meanwhile: {_call(write)}" for write in getattr(step, "writes", ())]
    return "\n".join(lines)


def _call(spec, hidden=()):
    given = [f for f in fields(spec) if f.name not in hidden and getattr(spec, f.name) != f.default]
    arguments = ", ".join(f"{field.name}={literal(getattr(spec, field.name))}" for field in given)
    return f"{type(spec).__name__}({arguments})"
