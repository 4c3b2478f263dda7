"""All of a transaction's changes to one row, as the one action that DynamoDB allows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeAlias

from tailrace.dynamo import actions
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.calls import Action
from tailrace.dynamo.codec import decode, encode, encode_key
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import EXACT, Item, Key, Value

Assigned: TypeAlias = dict[str, Item | None]
"""Attributes to set, and with None to remove."""


@dataclass
class Edit:
    table: TablePlan
    key: Key
    name: str  # what the row is, for errors
    whole: bool = False  # `sets` is all that the row will hold
    deleted: bool = False
    sets: Assigned = field(default_factory=dict)
    amounts: dict[str, Decimal] = field(default_factory=dict)
    appended: dict[str, list[Value]] = field(default_factory=dict)
    prepended: dict[str, list[Value]] = field(default_factory=dict)
    exists: bool | None = None  # what the condition requires
    expected: Assigned = field(default_factory=dict)
    present: set[str] = field(default_factory=set)  # attributes that must be there, with any value
    at_least: dict[str, Decimal] = field(default_factory=dict)

    def expect(self, found: Item | None, names: Iterable[str]) -> None:
        self.expected |= {name: (found or {}).get(name) for name in names}

    @property
    def content(self) -> Item:
        """What is sent for the row, which is the least that it will hold."""
        lists = {name: encode(values) for name, values in (self.appended | self.prepended).items()}
        return (
            {name: wire for name, wire in self.sets.items() if wire}
            | lists
            | encode_key(self.table, self.key)
        )

    def applied_to(self, item: Item) -> Item:
        """What DynamoDB would make of these attributes."""
        result = {name: wire for name, wire in (item | self.sets).items() if wire is not None}
        for name, amount in self.amounts.items():
            result[name] = encode(EXACT.add(decode(result.get(name, encode(0))), amount))
        for name in self.appended | self.prepended:
            held = decode(result.get(name, encode([])))
            result[name] = encode([*self.prepended.get(name, ()), *held, *self.appended.get(name, ())])
        return result

    def action(self) -> Action | None:
        table, key, condition = self.table.name, encode_key(self.table, self.key), self._condition()
        if self.deleted:
            return actions.delete(table, key, condition)
        if self.whole and not (self.amounts or self.appended or self.prepended):
            return actions.put(table, self.content, condition)
        if change := self._change(key):
            return actions.update(table, key, change, condition)
        return actions.check(table, key, condition) if condition else None

    def _change(self, key: Item) -> Expression | None:
        words = _Words("a")
        sets = {name: wire for name, wire in self.sets.items() if name not in key}
        assignments = [f"{words.name(name)}={words.value(wire)}" for name, wire in sets.items() if wire]
        for name, values in (self.appended | self.prepended).items():
            place = words.name(name)
            lists = [f"if_not_exists({place},{words.value(encode([]))})", words.value(encode(values))]
            assignments.append(
                f"{place}=list_append({','.join(lists if name in self.appended else lists[::-1])})"
            )
        clauses = {
            "SET": assignments,
            "REMOVE": [words.name(name) for name, wire in sets.items() if not wire and not self.whole],
            "ADD": [f"{words.name(name)} {words.value(encode(n))}" for name, n in self.amounts.items()],
        }
        return words.expression(
            " ".join(f"{verb} {','.join(parts)}" for verb, parts in clauses.items() if parts)
        )

    def _condition(self) -> Expression | None:
        words = _Words("c")
        if self.exists is False:
            return words.expression(f"attribute_not_exists({words.name(self.table.key[0].name)})")
        tests = [f"attribute_exists({words.name(self.table.key[0].name)})"] if self.exists else []
        for name, wire in self.expected.items():
            place = words.name(name)
            tests.append(f"{place} = {words.value(wire)}" if wire else f"attribute_not_exists({place})")
        tests += [f"attribute_exists({words.name(name)})" for name in sorted(self.present)]
        tests += [f"{words.name(name)} >= {words.value(encode(n))}" for name, n in self.at_least.items()]
        return words.expression(" AND ".join(tests))


class _Words:
    """Placeholders, so that no attribute name or value is ever part of an expression's text."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._names: dict[str, str] = {}
        self._values: Item = {}

    def name(self, attribute: str) -> str:
        self._names[place := f"{self._prefix}{len(self._names)}"] = attribute
        return f"#{place}"

    def value(self, wire: Item) -> str:
        self._values[place := f":{self._prefix}{len(self._values)}"] = wire
        return place

    def expression(self, text: str) -> Expression | None:
        expression = Expression(text, self._names)
        expression.values = self._values
        return expression if text else None
