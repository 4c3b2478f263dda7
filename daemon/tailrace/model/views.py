"""Views, whose rows tailrace writes, and the items in their lists."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar, Unpack

from tailrace.model.fields import Predicate
from tailrace.model.joins import JoinOn
from tailrace.model.members import EventOptions, Member
from tailrace.model.rows import Row
from tailrace.model.tables import IndexTemplates, Table
from tailrace.model.typos import mark_typos, take_unassigned
from tailrace.plan.changes import SourceName
from tailrace.plan.members import Mode
from tailrace.plan.values import Values

E = TypeVar("E", bound=Row)


class ViewOptions(EventOptions, total=False):
    """The keywords of a view's class statement."""

    pk: str
    sk: str
    join: JoinOn
    where: Predicate[Any] | Sequence[Predicate[Any]]  # one for each source
    sparse: bool
    history: bool
    mode: Mode
    table: Table
    indexes: IndexTemplates
    name: str
    schema_version: int
    source: SourceName


class View(Row):
    """A kind of row that tailrace writes. A subclass with no options only lends its members."""

    def __init_subclass__(cls, **options: Unpack[ViewOptions]) -> None:
        super().__init_subclass__()
        _declare(cls, options)


class Item(Row, Generic[E]):
    """One entry of a list: copies and previews of one source row."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _declare(cls, {})

    @classmethod
    def _tr_from_map(cls, stored: Values) -> Self:
        """Returns the entry that a stored map holds."""
        values = {}
        for name, member in cls._tr_fields.items():
            if isinstance(member, Member):
                values[name] = stored.get(member.attribute(name))
        return cls._tr_wrap(values)


def _declare(model: type[Row], options: Mapping[str, Any]) -> None:
    unassigned = take_unassigned(model)
    mark_typos(model, is_entity=False)
    model._tr_declare(options, unassigned)
