"""What the check of a deployment returns: findings with a severity, and the counts of its sample."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tailrace.errors import SetupError
from tailrace.plan.entities import EntityPlan

_EXCEPTION_TEXT = re.compile(r"( raised [\w.]+)[(:].*", re.DOTALL)


class Severity(Enum):
    """How much a finding matters."""

    NOTE = auto()  # worth knowing about a sound deployment
    WARNING = auto()  # may be a mistake; only the user can tell
    PROBLEM = auto()  # would stop `run`, or make a result wrong


class Finding(NamedTuple):
    """One thing that was found. Its message names the cause and the fix, and holds no item contents."""

    severity: Severity
    message: str


@dataclass
class EntityCount:
    """How many sampled items are one entity's, and how many only resemble it."""

    entity: EntityPlan
    matched: int = 0
    untagged: int = 0  # dead letters that have its key, but no tag
    misshapen: int = 0  # dead letters whose key does not fit
    tagged_otherwise: int = 0  # have its key, and a tag that no entity declares


@dataclass
class DeadLetterCount:
    """How many sampled items one projection would take, and why it would not take the others."""

    projection: str
    is_consumer: bool  # its function is not called, so more may fail than are counted
    passed: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def failed(self) -> int:
        return self.reasons.total()


@dataclass
class TableCounts:
    """What the sampled items of one table are to the models."""

    table: str
    entities: list[EntityCount]
    items: int = 0
    derived_rows: int = 0
    unknown: int = 0  # match no model


@dataclass
class SampleCounts:
    """What the samples of the tables that are read have shown."""

    tables: list[TableCounts]
    dead_letters: list[DeadLetterCount]


@dataclass
class Findings:
    """All that one check of a deployment has found."""

    found: list[Finding] = field(default_factory=list)  # in the order of the steps
    sample: SampleCounts | None = None  # None if no table that is read was sampled

    @property
    def notes(self) -> list[str]:
        return self._messages(Severity.NOTE)

    @property
    def warnings(self) -> list[str]:
        return self._messages(Severity.WARNING)

    @property
    def problems(self) -> list[str]:
        return self._messages(Severity.PROBLEM)

    def add_note(self, message: str) -> None:
        self.found.append(Finding(Severity.NOTE, message))

    def add_warning(self, message: str) -> None:
        self.found.append(Finding(Severity.WARNING, message))

    def add_problem(self, message: str) -> None:
        self.found.append(Finding(Severity.PROBLEM, message))

    @contextmanager
    def refusal_as_problem(self) -> Iterator[None]:
        """Records a step's `SetupError` as one more problem, so that the other steps still run."""
        try:
            yield
        except SetupError as error:
            self.add_problem(str(error))

    def _messages(self, severity: Severity) -> list[str]:
        return [finding.message for finding in self.found if finding.severity is severity]


def without_exception_text(reason: str) -> str:
    """Keeps only the type of what a user's function raised, since its text may quote the item."""
    return _EXCEPTION_TEXT.sub(r"\1", reason)
