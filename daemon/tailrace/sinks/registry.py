"""From a sink's name and settings to its descriptor, and to its code, which is imported on first use."""

import importlib
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

from tailrace.errors import UsageError
from tailrace.sinks import (
    bigquery,
    elasticsearch,
    eventbridge,
    graph,
    http,
    iceberg,
    ipfs,
    opensearch,
    postgres,
    s3,
    sns,
    sqs,
)
from tailrace.sinks.descriptor import SinkDescriptor, leave_grant_to_user
from tailrace.sinks.protocol import Destination, Sink, SinkFactory
from tailrace.sinks.settings import suggestion, variable

BUILT_IN = (
    opensearch.DESCRIPTOR,
    elasticsearch.DESCRIPTOR,
    iceberg.DESCRIPTOR,
    bigquery.DESCRIPTOR,
    graph.DESCRIPTOR,
    postgres.DESCRIPTOR,
    s3.DESCRIPTOR,
    ipfs.DESCRIPTOR,
    sqs.DESCRIPTOR,
    sns.DESCRIPTOR,
    eventbridge.DESCRIPTOR,
    http.DESCRIPTOR,
)

_BY_TYPE = {descriptor.type_name: descriptor for descriptor in BUILT_IN}


def sink_type(sink: str, settings: Mapping[str, str]) -> str:
    """Returns the type that a sink's settings or else its name ask for, which may be an unknown one."""
    explicit = settings.get("type")
    chosen = explicit or sink
    if is_custom(chosen):
        return chosen
    chosen = chosen.lower()
    for descriptor in BUILT_IN:
        if chosen in descriptor.aliases or (not explicit and chosen in descriptor.default_for):
            return descriptor.type_name
    return chosen


def descriptor_for(sink: str, settings: Mapping[str, str]) -> SinkDescriptor:
    """Returns the descriptor of a built-in sink or a user's own. Raises `UsageError` for an unknown type."""
    type_name = sink_type(sink, settings)
    if is_custom(type_name):
        return _custom_descriptor(sink, type_name)
    if type_name not in _BY_TYPE:
        advice = suggestion(type_name, list(_BY_TYPE), plural="built-in types")
        raise UsageError(
            f"Sink {sink} has no known type. Set {variable(sink, 'type')} to a built-in type, "
            f"or to module:factory for your own. {advice}"
        )
    return _BY_TYPE[type_name]


def relays(sink: str, settings: Mapping[str, str]) -> bool:
    """Returns whether the sink passes changes on as events."""
    descriptor = _BY_TYPE.get(sink_type(sink, settings))
    return descriptor is not None and descriptor.relays


def open_sink(destination: Destination) -> AbstractAsyncContextManager[Sink]:
    """Returns a context manager that gives the destination's sink.

    A mistake in the settings raises `UsageError`, here or on entering. Neither uses the network.
    """
    descriptor = descriptor_for(destination.sink, destination.settings)
    factory = _import_factory(destination.sink, descriptor)
    return factory(destination)


def how_to_set_up(sink: str) -> str:
    """Returns advice on the least that turns on a sink which has no settings."""
    descriptor = _BY_TYPE.get(sink_type(sink, {}))
    if descriptor is None:
        return f"set {variable(sink, 'type')} and that type's settings, which docs/sinks.md lists"
    return "set " + " and ".join(variable(sink, key) for key in descriptor.required_settings)


def is_custom(type_name: str) -> bool:
    """Returns whether the type is a user's own, which is spelled module:factory."""
    return ":" in type_name


def _custom_descriptor(sink: str, type_name: str) -> SinkDescriptor:
    module, _, function = type_name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), function]):
        raise UsageError(f"{variable(sink, 'type')} must be a built-in type or package.module:factory.")
    return SinkDescriptor(type_name=type_name, factory=type_name, grant_daemon=leave_grant_to_user)


def _import_factory(sink: str, descriptor: SinkDescriptor) -> SinkFactory:
    module, _, function = descriptor.factory.partition(":")
    try:
        factory: SinkFactory | None = getattr(importlib.import_module(module), function, None)
    except ImportError as error:
        if is_custom(descriptor.type_name):
            raise UsageError(f"{variable(sink, 'type')}: {module} cannot be imported ({error}).") from None
        extra = descriptor.extra
        if extra is None or (error.name or "").startswith("tailrace"):
            raise  # a bug, which no extra would fix
        raise UsageError(
            f'Sink {sink} needs the {extra} extra: run pip install ".[{extra}]" in your clone ({error}).'
        ) from None
    if not callable(factory):
        raise UsageError(f"{variable(sink, 'type')}: {module} has no function called {function}.")
    return factory
