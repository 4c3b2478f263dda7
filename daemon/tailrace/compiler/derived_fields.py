"""Checks an entity's derived fields, and lowers them to a view with embedded rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

from tailrace.compiler.aggregates import lower_aggregates
from tailrace.compiler.feeds import KeySource, feed_of, key_source
from tailrace.compiler.members import VALUE_MEMBERS, CheckedMember, ValueMember, check_member
from tailrace.compiler.problems import DeclarationError, Problems, show, suggest
from tailrace.compiler.resolver import Resolver
from tailrace.errors import ModelError
from tailrace.model.entities import Derived, Entity
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.projections import Feed, Storage, ViewPlan
from tailrace.user_code.failures import is_ctrl_c, text_of, type_name


def lower_derived_fields(resolver: Resolver, model: type[Entity], owner: EntityPlan) -> ViewPlan | None:
    """Returns the view that keeps the derived fields, if any, and replaces their placeholders in `owner`."""
    derived = {name: field for name, field in model._tr_fields.items() if isinstance(field, Derived)}
    if not derived:
        return None
    owner_fields = cast(dict[str, FieldPlan], owner.fields)
    taken = _application_attributes(owner)
    feeds: dict[tuple[object, ...], Feed] = {}  # members that find their row in the same way share one
    members: list[tuple[CheckedMember, Feed]] = []
    for name, field in derived.items():
        with resolver.problems.at(f"{owner.name}.{name}"):
            checked = check_member(resolver, owner.name, name, _member(field), defaults={})
            if checked.attribute in taken:
                raise DeclarationError(
                    f"attribute {checked.attribute} is written by something else too; give each its own"
                )
            taken.add(checked.attribute)
            feed = feed_of(checked.entity, _binding(resolver, owner, checked.entity, field))
            feed = feeds.setdefault((feed.entity, *feed.binding.items(), feed.each), feed)
            members.append((checked, feed))
            owner_fields[name] = replace(checked.row_field, optional=True, default=None, derived=True)
    _check_transactions(resolver.problems, owner, members)

    in_order = sorted(feeds.values(), key=lambda feed: (feed.entity.name, *feed.binding.values()))
    identity = resolver.identity(owner.name, model._tr_options, [feed.entity for feed in in_order])
    return ViewPlan(
        name=identity.name,
        schema_version=identity.schema_version,
        source=identity.source,
        storage=Storage.EMBEDDED,
        table=owner.table,
        key=owner.key,
        key_attributes={},
        feeds=tuple(in_order),
        rows=owner,
        aggregates=tuple(lower_aggregates(resolver.problems, members)),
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


def _member(field: Derived[Any]) -> ValueMember:
    if not callable(field.definition):
        raise DeclarationError("tr.derived takes a lambda; write tr.derived(lambda: ...)")
    member = _call_lambda(field.definition)
    if not isinstance(member, VALUE_MEMBERS):
        raise DeclarationError(
            "its lambda gives nothing to keep; return a count, total, maximum, minimum, top or latest"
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
            found = KeySource(source, name, source.fields[name].kind, each=False)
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
