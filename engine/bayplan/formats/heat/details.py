"""Digests of resources and parameters, to tell what an update changes."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from bayplan.formats.heat.faults import TooLarge
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.registry import is_template
from bayplan.formats.heat.resources import catalog, nested, resource
from bayplan.formats.heat.resources.resource import Resource, if_valid
from bayplan.formats.heat.resources.scope import Scope
from bayplan.model.stack import (
    Details,
    StackResource,
    StackServer,
    UpdateAction,
)

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}", re.IGNORECASE)


def read(
    resources: Sequence[Resource],
    scopes: Sequence[Scope],
    of_servers: Sequence[StackServer],
) -> Details:
    """Read what a server refers to, and what may forbid an update."""
    found = {each.path: _outline(each) for each in resources}
    by_path = {each.path: each for each in resources}
    wanted = [
        path
        for path, each in found.items()
        if each.restricted or each.immutable or by_path[path].job.validating
    ]
    wanted += (p for s in of_servers for v in s.references.values() for p in v)
    parameters, immutable = {}, set()
    # A stack is not refused for the cost of this, and Heat has the last word.
    with contextlib.suppress(TooLarge):
        for scope in scopes:
            for path, digest, fixed in _parameters(scope):
                parameters[path] = digest
                immutable.update([path] * fixed)
        while wanted:
            path = wanted.pop()
            if path in found and found[path].digests is None:
                found[path] = each = _traced(by_path[path], found[path])
                wanted += (p for v in each.references.values() for p in v)
    return Details(found, parameters, frozenset(immutable))


def _outline(of: Resource) -> StackResource:
    always = UpdateAction.NOTHING
    if isinstance(of, nested.Parent):
        always = UpdateAction.IN_PLACE
    elif of.type == "OS::Heat::UpdateWaitConditionHandle" or (
        of.type == "OS::Neutron::Port"
        and if_valid(lambda: of.properties["replacement_policy"].value())
        == "REPLACE_ALWAYS"
    ):
        always = UpdateAction.REPLACE
    external = if_valid(lambda: of.definition.whole["external_id"].value())
    name = None
    if of.type == resource.NOVA_SERVER:
        name = if_valid(lambda: resource.known_text(of.properties["name"]))
    fixed, immutable = catalog.unchangeable(of.type)
    return StackResource(
        # To Heat, all templates are of one class.
        "template" if is_template(of.type) else catalog.real_name(of.type),
        fixed=fixed,
        immutable=immutable,
        always=always,
        restricted=of.location.registry.restricted(of.name),
        external_id=str(external) if external else None,
        name=name,
    )


def _traced(of: Resource, outline: StackResource) -> StackResource:
    schemas = catalog.of_type(of.type).get("properties", {})
    digests, references, vague, with_ids = {}, {}, set(), set()
    for key, written in (if_valid(of.properties.entries) or {}).items():
        if if_valid(written.result) is None:
            vague.add(key)
            continue
        if written.omitted:
            continue
        value = written.value()
        if schema := schemas.get(key):
            with contextlib.suppress(OverflowError, ValueError):
                value = catalog.converted(value, schema)
            if value == schema.get("default"):
                continue
            if schema.get("former"):
                # Heat takes it for the property that has succeeded it.
                vague.update(schemas)
        digests[key], sources = of.job.placeholders.trace(value)
        if sources:
            references[key] = tuple(sorted(sources))
        if pending.has_unknown(value):
            vague.add(key)
        if _UUID.search(pending.as_json(value)):
            with_ids.add(key)
    return dataclasses.replace(
        outline,
        digests=digests,
        references=references,
        vague=frozenset(vague),
        with_ids=frozenset(with_ids),
    )


def _parameters(scope: Scope) -> Iterator[tuple[str, str, bool]]:
    """Yield paths and digests, and whether each is immutable."""
    parent = scope.location.parent
    for name, written in scope.template.section("parameters").items():
        fixed = isinstance(written, dict) and bool(written.get("immutable"))
        lazy = scope.parameter(name) if fixed or not parent else None
        value = lazy and if_valid(lazy.value)
        if value is not None and pending.is_settled(value):
            digest, _ = scope.job.placeholders.trace(value)
            yield f"{parent.path}/{name}" if parent else name, digest, fixed
