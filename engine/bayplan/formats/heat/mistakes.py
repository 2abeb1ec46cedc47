"""Names the mistakes for which Heat would refuse a stack.

One that decides which servers exist, or where they go, is an error. Any other
is kept with the stack, so that its servers can still be listed.
"""

import difflib
import functools
import graphlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from bayplan.formats import Doc, fields
from bayplan.formats.heat.faults import (
    BadAttribute,
    Fault,
    TooLarge,
    at,
    check_keys,
)
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.lazy import Lazy, Mark, given
from bayplan.formats.heat.language.parameters import Declaration
from bayplan.formats.heat.language.template import NEWTON, Template
from bayplan.formats.heat.read_context import ReadContext
from bayplan.formats.heat.resources import (
    block_devices,
    catalog,
    checks,
    ports,
    servers,
)
from bayplan.formats.heat.resources.resource import (
    LAUNCH_CONFIGURATION,
    NOVA_SERVER,
    Resource,
    if_valid,
    items,
)
from bayplan.formats.heat.resources.scope import Scope
from bayplan.model.errors import suggestion
from bayplan.model.stack import Details

_T = TypeVar("_T")
# The properties of a server that placement depends on.
_PLACING = "flavor", "availability_zone", "scheduler_hints"
_DELETION_POLICIES = "Delete", "Retain", "Snapshot"
# How alike two types' names are, if one is the other with a slip or two.
_SLIP = 0.93


def of_undefined_type(of: Resource, deciding: Collection[str]) -> None:
    """The cloud's plug-ins or global environment may define any type."""
    job, shown = of.job, fields.shown(of.type)
    own = {name.casefold(): name for name in deciding}
    meant = difflib.get_close_matches(of.type[:255].casefold(), own, 1, _SLIP)
    if job.validating and meant:
        raise Fault(f"unknown type {shown}; did you mean {own[meant[0]]!r}?")
    if job.validating and of.type.endswith((".yml", ".json", ".hot")):
        raise Fault(
            f"Heat takes {shown} for a type: a template's name must end in "
            ".yaml or .template"
        )
    advice = ""
    if job.validating and len(job.warnings) < 20:
        known = [*catalog.types(), *of.location.registry.by_type]
        close = difflib.get_close_matches(of.type[:255], known, 1, 0.85)
        advice = suggestion(of.type, set(close) - {of.type})
    job.warn(
        f"{of.family}: its type, {shown}, is neither Heat's own nor in the "
        "resource_registry. Heat refuses it unless the cloud defines it, and "
        f"any servers in it are not planned{advice}"
    )


def check_names(of: Resource) -> None:
    """Raise for an unknown property, before the lack of the right one does."""
    schemas = catalog.of_type(of.type).get("properties")
    if schemas and not of.is_external:
        keys = if_valid(of.properties.entries) or {}
        for fault in catalog.faults_of_keys(
            keys, schemas, of.properties.place
        ):
            raise fault


def check(
    resources: Sequence[Resource],
    scopes: Sequence[Scope],
    details: Details,
    deciding: Collection[str],
) -> None:
    job = scopes[0].job
    try:
        # A group's members are alike, so the last of each is enough.
        for scope in {id(s.template): s for s in scopes}.values():
            _check_scope(scope, details)
        alike = {(r.place, r.properties.place, r.type): r for r in resources}
        for each in alike.values():
            with at(each.place):
                _check_resource(each, each.type in deciding)
        _check_sharing(resources)
    except TooLarge:
        job.warn("template: is too large to be checked for every mistake")


def _check_sharing(resources: Sequence[Resource]) -> None:
    """Find the ports and volumes that two servers are given."""
    owners: dict[str, Resource] = {}
    for each in resources:
        if each.type != NOVA_SERVER or each.in_pattern or each.is_external:
            continue
        if each.definition.condition_unknown:
            continue
        for path in *ports.paths(each), *block_devices.volumes(each):
            if (first := owners.setdefault(path, each)) is not each:
                problem = f"{path} serves one server, and {first.path} has it"
                each.reject(Fault(problem, each.place))


def _check_scope(scope: Scope, details: Details) -> None:
    template, parent = scope.template, scope.location.parent
    made = not (parent and parent.in_pattern)
    for name in template.section("parameters"):
        declared = Declaration(template, name)
        declared.check_keys()
        if name in scope.resources:
            raise Fault("a resource has the same name", declared.place)
        if value := scope.parameter(name):
            if parent is None:
                value.value()
            _attempt(scope.job, value.value, made)
        if declared.default is not None and name not in scope.job.defaults:
            _attempt(
                scope.job, functools.partial(_check_default, declared), made
            )
    _attempt(scope.job, lambda: _check_groups(template), made)
    for name in template.section("outputs"):
        _attempt(
            scope.job, functools.partial(_check_output, scope, name), made
        )
    needs = {
        name: set(_needs(each, scope, details))
        for name, each in scope.resources.items()
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        names = error.args[1][::-1]
        problem = f"depends on itself: {' needs '.join(names)}"
        raise Fault(problem, scope.resources[names[0]].place) from None


def _check_default(of: Declaration) -> None:
    """Heat checks a default even if a value is given in its place."""
    if of.is_constrained:
        with at(f"{of.place}.default"):
            of.accept(of.default, patterns=True)


def _check_groups(template: Template) -> None:
    place, seen = template.place("parameter_groups"), set[str]()
    declared = template.section("parameters")
    for group in items(given(template.parameter_groups() or None, place)):
        names = given(group, place)["parameters"]
        if names.value() is None:
            raise Fault("is required", names.place)
        for name in map(str, items(names)):
            shown = fields.shown(name)
            if name in seen:
                raise Fault(f"has the parameter {shown} twice", place)
            if name not in declared and not name.startswith("OS::"):
                raise Fault(f"no parameter {shown}", place)
            seen.add(name)


def _check_output(scope: Scope, name: str) -> None:
    template, output = scope.template, scope.output(name)
    assert output
    written = template.entry("outputs", name, "value")
    if version := template.dialect.hot_version:
        keys = ["description", "value", *["condition"] * (version >= NEWTON)]
        check_keys(written, keys, output.place)
    try:
        output.value()
    except (BadAttribute, TooLarge):
        raise
    except Fault as fault:
        # Heat makes a stack even if an output cannot be worked out.
        scope.job.note(fault, certain=False)


def _needs(of: Resource, scope: Scope, details: Details) -> Iterator[str]:
    """Yield the resources beside it that Heat makes first."""
    written = of.definition.part("depends_on")
    value, names = written.value(), scope.template.section("resources")
    listed = value if isinstance(value, list) else [value] * bool(value)
    if listed and of.is_external:
        raise Fault("cannot go with external_id", written.place)
    for name in listed:
        if not isinstance(name, str) or name not in names:
            advice = suggestion(str(name), names)
            problem = f"no resource {fields.shown(name)}{advice}"
            of.reject(Fault(problem, written.place))
        elif name in scope.resources:
            yield name
    prefix = of.path.removesuffix(of.name)
    for paths in details.resources[of.path].references.values():
        beside = (p[len(prefix) :] for p in paths if p.startswith(prefix))
        yield from (name for name in beside if name in scope.resources)


def _check_resource(of: Resource, deciding: bool) -> None:
    _check_deletion_policy(of)
    if of.is_external or of.definition.condition_unknown:
        return
    kind = catalog.of_type(of.type)
    makes_server = of.type in (*servers.TYPES, LAUNCH_CONFIGURATION)
    _attempt(of.job, of.definition.part("metadata").entries, not of.in_pattern)
    for part, schemas in (
        (of.properties, kind.get("properties")),
        (of.definition.part("update_policy"), kind.get("update_policy")),
    ):
        for key, fault in _faults(of, part, schemas):
            if deciding and (key in _PLACING or not makes_server):
                raise fault
            of.reject(fault)
    if faults := checks.BY_TYPE.get(of.type):
        for fault in if_valid(lambda: list(faults(of))) or ():
            of.reject(fault)


def _faults(
    of: Resource, part: Lazy, schemas: Doc | None
) -> Iterator[tuple[str | None, Fault]]:
    """Yield the faults in some properties, each with its property's name."""
    job, made = of.job, not of.in_pattern
    if (entries := _attempt(job, part.entries, made)) is None:
        return
    results = {
        k: _attempt(job, each.result, made) for k, each in entries.items()
    }
    values = {k: v for k, v in results.items() if v is not Mark.OMITTED}
    if schemas is None:
        return
    for fault in catalog.faults_of_keys(values, schemas, part.place):
        yield None, fault
    for fault in catalog.missing(values, schemas, part.place):
        yield None, fault
    for key in sorted(values.keys() & schemas):
        place = entries[key].place
        for fault in catalog.faults(values[key], schemas[key], place):
            yield key, fault


def _check_deletion_policy(of: Resource) -> None:
    written = of.definition.part("deletion_policy")
    if (policy := written.value()) is None or not pending.is_settled(policy):
        return
    if of.definition.written_in.template.dialect.hot_version >= NEWTON:
        policy = str(policy).title() if str(policy).islower() else policy
    if policy not in _DELETION_POLICIES:
        choices = ", ".join(_DELETION_POLICIES)
        raise Fault(f"is not one of {choices}", written.place)
    if policy == "Snapshot" and not catalog.of_type(of.type).get(
        "snapshots", True
    ):
        raise Fault(f"an {of.type} has no snapshots", written.place)


def _attempt(
    job: ReadContext, read: Callable[[], _T], certain: bool
) -> _T | None:
    """Read a value, or keep its fault."""
    try:
        return read()
    except TooLarge:
        raise
    except Fault as fault:
        job.note(fault, certain)
    except pending.NotYet:
        pass
    return None
