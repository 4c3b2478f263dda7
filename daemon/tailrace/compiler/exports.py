"""What an export sends, in place of a mapper's document."""

from dataclasses import replace

from tailrace.compiler.options import flag
from tailrace.compiler.problems import DeclarationError
from tailrace.compiler.resolver import Resolver
from tailrace.model.projectors import Export
from tailrace.plan.functions import UserFunction
from tailrace.plan.meaning import describe_field, fingerprint
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Value, Values


def with_exported_fields(resolver: Resolver, declared: Export, plan: ProjectorPlan) -> ProjectorPlan:
    """Returns the plan with a mapper of the fields that `tr.to_json` gives, or with none if it is whole."""
    rows = plan.rows
    names = [name for name, field in rows.fields.items() if field.compute is None]
    fields = [resolver.settled_field(rows, name) for name in names]
    if flag("whole", declared.options.get("whole", False)):
        if plan.element:
            raise DeclarationError(
                f"whole=True sends items, and a {rows.name} is a map in one; export {plan.entity.name}, or "
                "leave whole= out"
            )
        return replace(plan, reads_raw=True)
    if not fields:
        raise DeclarationError(f"{rows.name} has no field to send; declare some, or set whole=True")

    def declared_fields(values: Values) -> dict[str, Value]:
        return {name: values[name] for name in names}

    digest = fingerprint([[name, describe_field(rows, name)] for name in sorted(names)])
    derived = frozenset(field.name for field in fields if field.derived)
    return replace(
        plan,
        mapper=UserFunction(declared_fields, digest, frozenset(names), derived),
        code=f"the declared fields ({digest[:8]})",
        columns={field.name: field.kind for field in fields},
    )
