"""Checks an entity's derived fields, and lowers them to a view with embedded rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from tailrace.compiler.aggregates import lower_aggregates
from tailrace.compiler.feeds import KeySource, feed_of, key_source
from tailrace.compiler.lookups import CheckedLookup, check_lookup, lower_lookups
from tailrace.compiler.members import VALUE_MEMBERS, CheckedMember, ValueMember, check_member
from tailrace.compiler.problems import AlreadyReported, DeclarationError, Problems, show, suggest
from tailrace.compiler.resolver import Resolver
from tailrace.errors import ModelError
from tailrace.model.entities import Derived, Entity
from tailrace.model.joins import LookupMember
from tailrace.model.members import ExpiresMember
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.members import Feed
from tailrace.plan.projections import Storage, ViewPlan
from tailrace.user_code.failures import is_ctrl_c, text_of, type_name


class DerivedFields:
    """One entity's derived fields. Each is checked when first needed, since one may read another."""

    def __init__(self, resolver: Resolver, model: type[Entity], owner: EntityPlan) -> None:
        self.model = model
        self._resolver = resolver
        self._owner = owner
        self._declared = {
            name: field for name, field in model._tr_fields.items() if isinstance(field, Derived)
        }
        self._taken = _application_attributes(owner)
        self._feeds: dict[tuple[object, ...], Feed] = {}  # members that find their row alike share one
        self._is_sound: dict[str, bool] = {}  # of those that have been checked
        self._members: dict[str, tuple[CheckedMember, Feed]] = {}
        self._lookups: list[CheckedLookup] = []

    @property
    def names(self) -> Iterable[str]:
        return self._declared

    def check(self, name: str) -> None:
        """Replaces a field's placeholder in its entity. Raises `AlreadyReported` if it is faulty."""
        if name not in self._is_sound:
            self._is_sound[name] = False
            with self._resolver.problems.at(f"{self._owner.name}.{name}"):
                row_field = self._add(name, self._declared[name])
                fields = cast(dict[str, FieldPlan], self._owner.fields)
                fields[name] = replace(row_field, optional=True, default=None, derived=True)
                self._is_sound[name] = True
        if not self._is_sound[name]:
            raise AlreadyReported

    def _add(self, name: str, field: Derived[Any]) -> FieldPlan:
        member = _member(field)
        if isinstance(member, LookupMember):
            return self._add_lookup(name, field, member)
        return self._add_aggregate(name, field, member)

    def _add_aggregate(self, name: str, field: Derived[Any], member: ValueMember) -> FieldPlan:
        resolver = self._resolver
        owner = self._owner
        checked = check_member(resolver, owner.name, name, member, defaults={})
        self._take(checked.attribute)
        binding = _binding(resolver, owner, checked.entity, field)
        feed = feed_of(resolver.original(checked.entity), binding, owner.key.cases)
        feed = self._feeds.setdefault((feed.rows, *feed.binding.items(), feed.each), feed)
        self._members[name] = checked, feed
        return checked.row_field

    def _add_lookup(self, name: str, field: Derived[Any], member: LookupMember[Any]) -> FieldPlan:
        if field.key is not None:
            raise DeclarationError("a lookup finds its item by via=; remove key=")
        checked = check_lookup(self._resolver, self._owner.name, name, member, self._owner)
        self._take(checked.column.attribute)
        self._lookups.append(checked)
        return checked.row_field

    def _take(self, attribute: str) -> None:
        if attribute in self._taken:
            raise DeclarationError(
                f"attribute {attribute} is written by something else too; give each its own"
            )
        self._taken.add(attribute)

    def lower(self) -> ViewPlan | None:
        """Returns the view that keeps the fields, if there are any. Each must have been checked."""
        if not self._declared:
            return None
        problems = self._resolver.problems
        owner = self._owner
        members = [member for name in self._declared if (member := self._members.get(name))]
        _check_transactions(problems, owner, members)
        inputs = [read for checked, feed in members for read in feed.inputs(checked.fields_read)]
        identity = self._resolver.identity(owner.name, self.model._tr_options)
        self._resolver.check_log(owner.name, identity.source, inputs)
        lookups = lower_lookups(self._resolver, self._lookups, owner, identity.source)
        feeds = sorted(self._feeds.values(), key=lambda feed: (feed.rows.name, *feed.binding.values()))
        return ViewPlan(
            name=identity.name,
            schema_version=identity.schema_version,
            source=identity.source,
            storage=Storage.EMBEDDED,
            table=owner.table,
            key=owner.key,
            key_attributes={},
            feeds=tuple(feeds),
            rows=owner,
            aggregates=tuple(lower_aggregates(problems, members)),
            lookups=lookups,
        )


def _application_attributes(entity: EntityPlan) -> set[str]:
    """Returns the attributes that the application writes."""
    names = {field.attribute for field in entity.fields.values() if field.attribute and not field.derived}
    for shape in (entity.key, *entity.indexes.values()):
        names.update(shape.attributes)
    if entity.tag:
        names.add(entity.tag[0])
    return names


def _call_lambda(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except ModelError as error:
        raise DeclarationError(str(error)) from None
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        raise DeclarationError(f"its lambda raised {type_name(error)}: {text_of(error)}") from None


def _member(field: Derived[Any]) -> ValueMember | LookupMember[Any]:
    if not callable(field.definition):
        raise DeclarationError("tr.derived takes a lambda; write tr.derived(lambda: ...)")
    member = _call_lambda(field.definition)
    if isinstance(member, ExpiresMember):
        raise DeclarationError(
            "TTL would delete your own item by it; keep the values that expire in a tr.View"
        )
    if not isinstance(member, (*VALUE_MEMBERS, LookupMember)):
        raise DeclarationError(
            "its lambda gives nothing to keep; return a member such as a count, total, top or latest"
        )
    return member


def _key_option(field: Derived[Any]) -> Mapping[str, object]:
    if field.key is None:
        return {}
    if callable(field.key):
        given = _call_lambda(field.key)
        if isinstance(given, Mapping):
            return given
    raise DeclarationError(f'key= is {show(field.key)}; write key=lambda: {{"userId": Post.authorId}}')


def _binding(
    resolver: Resolver, owner: EntityPlan, source: EntityPlan, field: Derived[Any]
) -> dict[str, KeySource]:
    """Returns the source's field for each of the owner's key fields: the one in `key=`, or its namesake."""
    given = _key_option(field)
    for name in given:
        if name not in owner.key.fields:
            raise DeclarationError(
                f"key= names {name!r}, which is not in {owner.key}; {suggest(name, owner.key.fields)}"
            )
    binding = {}
    for name in owner.key.fields:
        if name in given:
            found = key_source(resolver, given[name])
        elif name in source.fields and not source.fields[name].derived:
            found = KeySource(source, name, resolver.settled_field(source, name).kind, each=False)
        else:
            raise DeclarationError(
                f"{source.name} has no {name} to find the {owner.name} by; "
                f'add key=lambda: {{"{name}": {source.name}.<field>}}'
            )
        if found.entity is not source:
            raise DeclarationError(f"key= takes {name} from another entity; use a field of {source.name}")
        wanted = owner.fields[name].kind
        if found.kind != wanted:
            raise DeclarationError(
                f"{source.name}.{found.field} is {found.kind} and {owner.name}.{name} is {wanted}; "
                "convert it with a computed field"
            )
        binding[name] = found
    return binding


def _check_transactions(
    problems: Problems, owner: EntityPlan, members: list[tuple[CheckedMember, Feed]]
) -> None:
    """A transaction may touch a row only once. Members that share a feed share one update."""
    first_by_source: dict[EntityPlan, tuple[CheckedMember, Feed]] = {}
    for checked, feed in members:
        if checked.mode != "mutation":
            continue
        first, first_feed = first_by_source.setdefault(feed.entity, (checked, feed))
        if feed.entity is owner:
            rival = "the write itself"
        elif feed is not first_feed:
            rival = first.place
        else:
            continue
        problems.add(
            checked.place,
            f"it and {rival} could hit one row from one write of {feed.entity.name}, "
            'which a transaction refuses; use mode="stream"',
        )
