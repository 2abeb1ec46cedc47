"""Names the mistakes for which Heat would refuse a stack.

One that decides which servers exist, or where they go, is an error. Any other
is kept with the stack, so that its servers can still be listed.
"""

import difflib
import graphlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from bayplan.formats import Doc, fields
from bayplan.formats.heat.faults import Fault, TooLarge, at
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.lazy import Lazy, Mark
from bayplan.formats.heat.language.parameters import Declaration
from bayplan.formats.heat.language.template import NEWTON
from bayplan.formats.heat.read_context import ReadContext
from bayplan.formats.heat.resources import block_devices, catalog, servers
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
_NETWORK_SOURCES = "allocate_network", "network", "port", "subnet", "uuid"
# With any of these, Heat knows the port of a server's interface.
_OWN_PORT = "port", "port_extra_properties", "subnet"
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
    except TooLarge:
        job.warn("template: is too large to be checked for every mistake")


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
    for name in template.section("outputs"):
        if output := scope.output(name):
            # Heat makes a stack even if an output cannot be worked out.
            _attempt(scope.job, output.value, certain=False)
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
    if faults := _OF_TYPE.get(of.type):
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


def _of_server(of: Resource) -> Iterator[Fault]:
    yield from block_devices.faults(of)
    networks = of.properties["networks"]
    groups = of.properties["security_groups"]
    listed = [each for each in items(networks) if isinstance(each, dict)]
    for each in listed:
        keys = {
            key
            for key, value in each.items()
            if value not in (None, "") and not pending.is_unknown(value)
        }
        if each.keys().isdisjoint(_NETWORK_SOURCES):
            problem = "each needs a network, port, subnet or allocate_network"
            yield Fault(problem, networks.place)
        if "allocate_network" in keys and len(keys) + len(listed) > 2:
            problem = "allocate_network cannot go with anything else"
            yield Fault(problem, networks.place)
        if keys >= {"port", "fixed_ip"}:
            yield Fault("fixed_ip cannot go with a port", networks.place)
        if keys >= {"floating_ip", "network"} and each.keys().isdisjoint(
            _OWN_PORT
        ):
            problem = "floating_ip needs a port or a subnet"
            yield Fault(problem, networks.place)
        if "port" in keys and items(groups):
            yield Fault("cannot go with a port in networks", groups.place)
    if (files := of.properties["personality"]).value():
        yield Fault("Nova has dropped it; use user_data", files.place)
    metadata = of.definition.part("metadata")
    configured = of.properties["user_data_format"].value() == "SOFTWARE_CONFIG"
    if configured and "deployments" in metadata.entries():
        yield Fault(
            "SOFTWARE_CONFIG keeps the key deployments for itself",
            metadata.place,
        )


def _of_aws_group(of: Resource) -> Iterator[Fault]:
    properties = of.properties
    if len(items(subnets := properties["VPCZoneIdentifier"])) > 1:
        yield Fault("Heat takes just one subnet", subnets.place)
    sources = properties["InstanceId"], properties["LaunchConfigurationName"]
    if all(e.value() and not pending.is_unknown(e.value()) for e in sources):
        yield Fault("cannot go with InstanceId", sources[1].place)


# The checks that a type makes beyond those of each property.
_OF_TYPE = {
    NOVA_SERVER: _of_server,
    "AWS::AutoScaling::AutoScalingGroup": _of_aws_group,
}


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
