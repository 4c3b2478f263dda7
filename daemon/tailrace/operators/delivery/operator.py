"""The sink and consumer operators, put together, with their cost and permissions.

What a sink itself needs of IAM is in its descriptor, in `sinks/`.
"""

from typing import TypeGuard

from tailrace.operators.delivery.compare import SinkComparer
from tailrace.operators.delivery.consumer import CALLS, ConsumerCaller
from tailrace.operators.delivery.mapping import DOCUMENTS
from tailrace.operators.delivery.sink import SinkWriter, is_public
from tailrace.operators.protocols import Operator, OperatorContext, OperatorType, Output
from tailrace.permissions import Policy
from tailrace.plan.projections import ProjectorPlan
from tailrace.settings import Settings
from tailrace.sinks.protocol import Sink, Verifiable

# The most that a backfill hands over together, if they are small.
_DOCUMENTS_AT_ONCE = 10_000
_CALLS_AT_ONCE = 100


def can_be_read_back(sink: Sink) -> TypeGuard[Verifiable]:
    return isinstance(sink, Verifiable) and not is_public(sink)


def _open_sink(projector: ProjectorPlan, context: OperatorContext) -> Operator:
    assert context.sink is not None, f"the sink of {projector.name} is not open"
    writer = SinkWriter(projector, context, context.sink)
    comparer = None
    if can_be_read_back(context.sink):
        comparer = SinkComparer(writer, context.sink, context)
    documents = Output(
        DOCUMENTS,
        lister=comparer,
        loader=writer,
        before_load=writer.create,
        after_load=writer.publish,
        rows_at_once=_DOCUMENTS_AT_ONCE,
        sender=writer if projector.relays else None,
        comparer=comparer,
    )
    return Operator(writer.mapper, [documents], applier=writer, redriver=writer)


def _open_consumer(projector: ProjectorPlan, context: OperatorContext) -> Operator:
    caller = ConsumerCaller(projector, context)
    calls = Output(CALLS, loader=caller, rows_at_once=_CALLS_AT_ONCE, sender=caller)
    return Operator(caller, [calls], applier=caller, redriver=caller)


def _describe_cost(projector: ProjectorPlan, settings: Settings, projections: int) -> list[str]:
    seconds = max(settings.checkpoint_seconds, settings.flush_seconds, settings.poll_seconds)
    return [f"no units per event; at most one checkpoint write per busy shard every {seconds:g} s"]


def _grant_worker(policy: Policy, projector: ProjectorPlan) -> None:
    policy.allow_on_table(projector.entity.table.name, "GetItem")  # a redrive reads the source item again


SINK = OperatorType(_open_sink, _describe_cost, _grant_worker)
CONSUMER = OperatorType(_open_consumer, _describe_cost, _grant_worker)
