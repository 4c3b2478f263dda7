"""Checks a view's options and members, and finds its feeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tailrace.compiler.classes import check_class
from tailrace.compiler.feeds import KeySource, feed_of, key_source
from tailrace.compiler.kinds import kind_of_value
from tailrace.compiler.lookups import CheckedLookup, check_lookup
from tailrace.compiler.members import VALUE_MEMBERS, CheckedMember, check_member
from tailrace.compiler.options import MODES, attribute_name, flag, follows, one_of, several
from tailrace.compiler.problems import DeclarationError, Problems
from tailrace.compiler.resolver import Resolver
from tailrace.compiler.templates import declared_cases
from tailrace.model.joins import JoinOn, LookupMember
from tailrace.model.members import ConstantMember, ExpiresMember, KeyMember, Member
from tailrace.model.typos import Typo
from tailrace.model.views import View, ViewOptions
from tailrace.plan.entities import INTEGER, EntityPlan, FieldPlan
from tailrace.plan.members import Feed, Follows, Mode
from tailrace.plan.predicates import Condition
from tailrace.plan.values import Value


@dataclass
class CheckedView:
    """What the checks have found of a view. A faulty member or feed is reported, and left out."""

    model: type[View]
    mode: Mode = "stream"
    follows: Follows = field(default_factory=Follows)
    history: bool = False
    sparse: bool = False
    fields: dict[str, FieldPlan] = field(default_factory=dict)  # of its rows, by name
    by_attribute: dict[str, FieldPlan] = field(default_factory=dict)  # the same fields
    key_sources: dict[str, dict[EntityPlan, KeySource]] = field(default_factory=dict)  # by key field
    constants: dict[str, Value] = field(default_factory=dict)  # by attribute
    expires: tuple[str, ExpiresMember[Any]] | None = None  # with its name
    lookups: list[CheckedLookup] = field(default_factory=list)
    members: list[CheckedMember] = field(default_factory=list)  # all the others
    feeds: dict[EntityPlan, Feed] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.model.__name__

    @property
    def options(self) -> Mapping[str, Any]:
        return self.model._tr_options

    @property
    def sources(self) -> list[EntityPlan]:
        """What its keys and its members read, by name."""
        read_by_members = {member.entity for member in self.members}
        return sorted(read_by_members.union(*self.key_sources.values()), key=lambda entity: entity.name)

    @property
    def has_predicate(self) -> bool:
        return self.options.get("where") is not None

    @property
    def is_join(self) -> bool:
        return self.options.get("join") is not None

    @property
    def is_complete(self) -> bool:
        """Whether no member is faulty. Otherwise a check of the whole could report what is not so."""
        return len(self.fields) == len(self.model._tr_fields)


def check_view(resolver: Resolver, model: type[View]) -> CheckedView:
    problems = resolver.problems
    view = CheckedView(model)
    check_class(problems, model)
    if not view.is_join and any(isinstance(value, JoinOn) for value in vars(model).values()):
        raise DeclarationError("tr.join stands in its body; give it in the class line, as join=tr.join(...)")
    problems.check_options(view.label, view.options, ViewOptions.__annotations__)
    inherited: Mapping[str, Any] = {}  # stays empty if they are faulty, or each member would say so again
    with problems.at(view.label):
        view.history = flag("history", view.options.get("history", False))
        view.sparse = flag("sparse", view.options.get("sparse", view.has_predicate))
        if view.has_predicate and not view.sparse:
            raise DeclarationError(
                "where= makes a view sparse; remove sparse=False, or give where= to its members"
            )
        view.mode = one_of("mode", view.options.get("mode", "stream"), MODES)
        view.follows = follows(view.options)
        inherited = view.options
    for name in model._tr_fields:
        with problems.at(f"{view.label}.{name}"):
            _add_member(resolver, view, name, inherited)
    if not view.is_join:
        _add_feeds(resolver, view)
    return view


def _add_member(resolver: Resolver, view: CheckedView, name: str, inherited: Mapping[str, Any]) -> None:
    member = view.model._tr_fields[name]
    if isinstance(member, Typo):
        raise DeclarationError(member.advice)
    if not isinstance(member, Member):
        raise DeclarationError(
            "a view has no stored or computed fields; declare it on the entity and tr.copy it"
        )
    attribute = attribute_name(member.attribute(name))
    if attribute in view.by_attribute:
        other = view.by_attribute[attribute].name
        raise DeclarationError(f"{other} writes attribute {attribute} too; give each its own")
    if isinstance(member, KeyMember):
        sources = _key_sources(resolver, member)
        view.key_sources[name] = {source.entity: source for source in sources}
        row_field = FieldPlan(name, sources[0].kind, attribute)
    elif isinstance(member, ConstantMember):
        value = member.subject
        if value is None or value == set():
            raise DeclarationError(f"the constant {value!r} would store nothing; give a value")
        row_field = FieldPlan(name, kind_of_value(value), attribute, default=value)
        view.constants[attribute] = value
    elif isinstance(member, ExpiresMember):
        if view.expires:
            raise DeclarationError(f"{view.expires[0]} says when its rows expire too; keep one")
        view.expires = name, member
        row_field = FieldPlan(name, INTEGER, attribute, optional=True)
    elif isinstance(member, LookupMember):
        view.lookups.append(check_lookup(resolver, view.label, name, member))
        row_field = view.lookups[-1].row_field
    else:
        assert isinstance(member, VALUE_MEMBERS)
        checked = check_member(resolver, view.label, name, member, inherited)
        view.members.append(checked)
        row_field = checked.row_field
    view.fields[name] = row_field
    view.by_attribute[attribute] = row_field


def _key_sources(resolver: Resolver, member: KeyMember[Any]) -> list[KeySource]:
    sources = [key_source(resolver, given) for given in member.sources]
    if not sources:
        raise DeclarationError("tr.key() names no field; give one field of each source")
    if len({source.entity for source in sources}) < len(sources):
        raise DeclarationError(
            "tr.key() names two fields of one entity; keep one, or name the other through a tr.alias"
        )
    if len({source.kind for source in sources}) > 1:
        kinds = ", ".join(f"{source.entity.name}.{source.field} is {source.kind}" for source in sources)
        raise DeclarationError(f"its sources differ in type ({kinds}); convert one with a computed field")
    return sources


def _add_feeds(resolver: Resolver, view: CheckedView) -> None:
    read_by_members = {member.entity for member in view.members}
    entities = view.sources
    if view.is_complete and not entities:
        raise DeclarationError("it reads nothing; give it a tr.key and something to keep, such as a tr.count")
    conditions: dict[EntityPlan, Condition] = {}
    if view.is_complete and view.sparse:
        _check_sparse(resolver.problems, view)
    if view.is_complete and view.has_predicate:
        conditions = _conditions(resolver, view, entities)
    cases = declared_cases(view.options)
    must_all_be_read = view.is_complete and len(entities) > 1 and not view.sparse
    for entity in entities:
        with resolver.problems.at(view.label):
            binding = _binding(view, entity)
            if must_all_be_read and entity not in read_by_members:
                raise DeclarationError(f"it keeps nothing from {entity.name}; remove that from its tr.key()")
            view.feeds[entity] = feed_of(resolver.original(entity), binding, cases, conditions.get(entity))


def _binding(view: CheckedView, entity: EntityPlan) -> dict[str, KeySource]:
    unbound = [name for name, sources in view.key_sources.items() if entity not in sources]
    if unbound:
        raise DeclarationError(
            f"{entity.name} does not bind {', '.join(unbound)}, and every source must bind the "
            f"same key fields; add a field of {entity.name} to that tr.key(), or for pairs give join="
        )
    return {name: sources[entity] for name, sources in view.key_sources.items()}


def _check_sparse(problems: Problems, view: CheckedView) -> None:
    if view.mode == "mutation" or any(checked.mode == "mutation" for checked in view.members):
        problems.add(view.label, 'a sparse view cannot be kept in mutation mode; use mode="stream"')


def _conditions(
    resolver: Resolver, view: CheckedView, entities: list[EntityPlan]
) -> dict[EntityPlan, Condition]:
    """Returns the condition that the view's `where` puts on each source, up to the first faulty one."""
    conditions: dict[EntityPlan, Condition] = {}
    with resolver.problems.at(view.label):
        for predicate in several(view.options["where"]):
            entity, condition = resolver.condition(predicate)
            if entity not in entities:
                raise DeclarationError(
                    f"where= tests {entity.name}, which is not a source; test a source's field"
                )
            if entity in conditions:
                raise DeclarationError(f"where= has two predicates on {entity.name}; join them with & or |")
            conditions[entity] = condition
        untested = [entity.name for entity in entities if entity not in conditions]
        if untested:
            raise DeclarationError(
                f"where= has no predicate on {', '.join(untested)}; give a tuple, one for each source"
            )
    return conditions


def check_history(problems: Problems, view: CheckedView) -> None:
    """Checks that a view with `history=True` is a plain copy of each version."""
    for checked in view.members:
        if not checked.is_copy:
            problems.add(checked.place, "history is a plain snapshot; use tr.copy or tr.preview")
    if view.has_predicate:
        problems.add(view.label, "history keeps every version, with no predicate; remove where=")
    elif view.sparse:
        problems.add(view.label, "history never removes a row; remove sparse=")
    if len(view.feeds) > 1:
        problems.add(view.label, "history has one source; make a view for each")
    elif view.feeds and view.is_complete:
        (feed,) = view.feeds.values()
        source = feed.entity
        lacking = ", ".join(name for name in source.key.fields if name not in feed.binding.values())
        if feed.element:
            problems.add(
                view.label,
                f"history needs a key for each row, and {feed.element.name} has none; "
                f"keep the history of {source.name}",
            )
        elif lacking:
            problems.add(
                view.label, f"its key lacks {lacking} of {source.name}, so versions would collide; add it"
            )
        elif not feed.one_to_one:
            problems.add(
                view.label,
                f"its key ignores a case that {source.name}'s does not, so versions would collide; "
                "remove :lower or :upper",
            )
