"""An error must reach the parent of a process pool as it was raised."""

import copy
import importlib
import inspect
import pickle
import pkgutil
from types import SimpleNamespace

import psycopg
import pytest

import tailrace
from tailrace.client.aggregate_rows import DamagedRow
from tailrace.client.loop_thread import Closed, CutOff
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import ModelError, TailraceError
from tailrace.operators.mutation.rows import MutationRows

ARGUMENTS = {
    str: "text",
    int: 1000,
    float: 1.5,
    MutationRows: SimpleNamespace(view=SimpleNamespace(name="totals")),
    psycopg.Error: psycopg.errors.UndefinedTable(),
}


def family(kind):
    return {kind}.union(*map(family, kind.__subclasses__()))


def example(kind):
    if not inspect.isfunction(kind.__init__):
        return kind("the cause; the fix")
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    return kind(*(ARGUMENTS.get(parameter.annotation, ["one", "two"]) for parameter in parameters))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
def test_every_error_survives_pickling_and_copying(clone):
    for module in pkgutil.walk_packages(tailrace.__path__, "tailrace."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    kinds = {kind for kind in family(TailraceError) if kind.__module__.startswith("tailrace.")}
    assert {Closed, CutOff, DamagedRow, ModelError, ServiceError} < kinds
    for kind in kinds:
        error = example(kind)
        error.add_note("a note")
        cloned = clone(error)
        assert (type(cloned), str(cloned), vars(cloned)) == (kind, str(error), vars(error))
