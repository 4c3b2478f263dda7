"""JSON whose numbers come through EventBridge unchanged. It parses each event, and writes it anew."""

from decimal import Decimal

from tailrace.plan.values import Value, plain
from tailrace.sinks import canonical_json

_INT64 = range(-(2**63), 2**63)


def dumps(value: Value) -> bytes:
    """Returns canonical JSON, but with text for each number that is too long.

    That is an integer past 64 bits, which EventBridge refuses, or a fraction that a double would round.
    """
    return canonical_json.dumps(_long_numbers_as_text(canonical_json.round_trip(value)))


def _long_numbers_as_text(value: Value) -> Value:
    if isinstance(value, dict):
        return {name: _long_numbers_as_text(field) for name, field in value.items()}
    if isinstance(value, list):
        return [_long_numbers_as_text(element) for element in value]
    if isinstance(value, int) and value not in _INT64:
        return plain(value)
    if isinstance(value, Decimal) and Decimal(repr(float(value))) != value:
        return plain(value)
    return value
