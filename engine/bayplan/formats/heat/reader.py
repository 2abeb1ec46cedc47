"""Walks a stack's resources, and collects what affects placement."""

import dataclasses
from collections.abc import Collection, Mapping

from bayplan.formats import fields
from bayplan.formats.heat import dependencies, details, mistakes
from bayplan.formats.heat.faults import Fault, TooLarge, at
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.parameters import Declaration
from bayplan.formats.heat.read_context import ReadContext
from bayplan.formats.heat.registry import Registry, is_template
from bayplan.formats.heat.resources import (
    block_devices,
    catalog,
    groups,
    nested,
    nova_resources,
    ports,
    resource,
    rules,
    servers,
)
from bayplan.formats.heat.resources.resource import (
    Definition,
    Location,
    Resource,
    known_name,
)
from bayplan.formats.heat.resources.scope import Scope
from bayplan.model import stack
from bayplan.model.errors import suggestion
from bayplan.model.heat_names import RULE_RESOURCE
from bayplan.model.rule import Rule
from bayplan.model.stack import Stack

_CLASSES: Mapping[str, type[Resource]] = {
    "AWS::AutoScaling::AutoScalingGroup": groups.AwsScalingGroup,
    "AWS::CloudFormation::Stack": nested.CfnStack,
    "AWS::ElasticLoadBalancing::LoadBalancer": groups.LoadBalancer,
    "OS::Heat::AutoScalingGroup": groups.ScalingGroup,
    "OS::Heat::InstanceGroup": groups.InstanceGroup,
    "OS::Heat::ResourceChain": groups.ResourceChain,
    "OS::Heat::ResourceGroup": groups.ResourceGroup,
}
# Their servers are made by another stack or service, or by the operator's
# own template.
_HAVE_SERVERS_ELSEWHERE = {
    "AWS::RDS::DBInstance",
    "OS::Heat::Stack",
    "OS::Magnum::Bay",
    "OS::Magnum::Cluster",
    "OS::Sahara::Cluster",
    "OS::Senlin::Cluster",
    "OS::Senlin::Node",
    "OS::Trove::Cluster",
    "OS::Trove::Instance",
}
_PLACED_TYPES = {
    *servers.TYPES,
    *nova_resources.TYPES,
    servers.SERVER_GROUP,
    RULE_RESOURCE,
}
# A mistake in one of these changes which servers exist, or where they go.
_DECIDING = {*_CLASSES, *_PLACED_TYPES, resource.LAUNCH_CONFIGURATION}


def read(bundle: object, existing: Collection[str] = ()) -> Stack:
    """Expand a stack as Heat will, from its own files and nothing else.

    `existing` is the paths of its servers now, the oldest first: those are
    the ones that a shrinking scaling group loses.
    """
    try:
        job = ReadContext(bundle, existing)
        return _Collector(job, _root(job)).stack()
    except RecursionError:
        raise TooLarge(
            "template: values refer to one another in too long a chain"
        ) from None


def _build(location: Location, name: str, definition: Definition) -> Resource:
    sort, _ = location.registry.follow(definition.type, name)
    if is_template(sort):
        return nested.Provider(location, name, definition)
    return _CLASSES.get(sort, Resource)(location, name, definition)


def _root(job: ReadContext) -> Scope:
    declared = job.root.section("parameters")
    for name in job.arguments.keys() - declared:
        raise Fault(
            f"the template has no parameter {fields.shown(name)}"
            + suggestion(name, declared)
        )
    for name in sorted(job.settings.keys() - declared):
        problem = f"the template has no parameter {fields.shown(name)}"
        problem += suggestion(name, declared)
        job.note(Fault(problem, "environment"), certain=True)
    passed = job.settings | job.arguments
    missing = [
        name
        for name in declared
        if Declaration(job.root, name).default is None
        and passed.get(name) is None
        and job.defaults.get(name) is None
    ]
    if missing:
        others = f", as do {', '.join(missing[1:20])}" if missing[1:] else ""
        place = job.root.place_in("parameters", missing[0])
        raise Fault(f"needs a value{others}", place)
    location = Location(job, _build, {}, Registry.of(job.registry, job.meter))
    return Scope(location, job.root, lambda name, _: passed.get(name))


class _Collector:
    def __init__(self, job: ReadContext, root: Scope) -> None:
        self._job, self._top = job, root.resources
        self._servers: list[stack.StackServer] = []
        self._patterns: list[stack.StackServer] = []
        self._groups: list[stack.StackServerGroup] = []
        self._rules: list[Rule] = []
        self._rolling: list[stack.RollingGroup] = []
        self._flavors: list[stack.StackFlavor] = []
        self._aggregates: list[stack.StackAggregate] = []
        self._quotas: list[stack.StackQuota] = []
        self._removed: dict[str, tuple[str, ...]] = {}
        self._sizes: list[stack.GroupSize] = []
        self._unread: set[str] = set()
        self._undefined: set[str] = set()
        self._external: dict[str, str] = {}
        self._volumes: dict[str, tuple[str, ...]] = {}
        self._batch_sizes: dict[str, int] = {}
        self._scopes, self._visited = [root], list[Resource]()

    def stack(self) -> Stack:
        job = self._job
        for each in self._top.values():
            self._visit(each)
        found = details.read(self._visited, self._scopes, self._servers)
        own_ports = ports.Ports(self._visited)
        if job.validating:
            mistakes.check(self._visited, self._scopes, found, _DECIDING)
        doubts = (
            f"{mistake}; Heat is likely to refuse this"
            for mistake, certain in job.mistakes.items()
            if not certain
        )
        return Stack(
            tuple(map(own_ports.added_to, self._servers)),
            tuple(map(own_ports.added_to, self._patterns)),
            tuple(self._groups),
            tuple(self._rules),
            tuple(job.unknowns),
            (*doubts, *job.warnings),
            tuple(self._rolling),
            tuple(self._flavors),
            tuple(self._aggregates),
            tuple(self._quotas),
            self._removed,
            dependencies.read(self._visited, self._scopes, self._servers),
            dataclasses.replace(
                found,
                sizes=tuple(self._sizes),
                unread=frozenset(self._unread),
                undefined=frozenset(self._undefined),
                external=self._external,
                volumes=self._volumes,
                batch_sizes=self._batch_sizes,
                mistakes=tuple(m for m, sure in job.mistakes.items() if sure),
                unseen=job.validating,
            ),
        )

    def _visit(self, of: Resource) -> None:
        self._visited.append(of)
        with at(of.place):
            try:
                if self._job.validating and of.type in _DECIDING:
                    mistakes.check_names(of)
                self._take(of)
            except nested.RemoteTemplate as remote:
                self._unread.add(of.path)
                self._job.unknowns[
                    f"{of.family}: its template is at {remote.url}, which is "
                    "not fetched"
                ] = None
            except pending.NotYet:
                self._cannot_know(of, _what_is_unknown(of))

    def _cannot_know(self, of: Resource, what: str) -> None:
        self._unread.add(of.path)
        self._job.cannot_know(of.family, what)

    def _take(self, of: Resource) -> None:
        is_parent = isinstance(of, nested.Parent)
        if of.type in _HAVE_SERVERS_ELSEWHERE:
            self._cannot_know(of, f"the servers of an {of.type}")
        elif not is_parent and of.type not in _PLACED_TYPES:
            if not catalog.has(of.type):
                mistakes.of_undefined_type(of, _DECIDING)
                self._unread.add(of.path)
                self._undefined.add(of.path)
        elif of.definition.condition_unknown:
            self._cannot_know(of, "whether its condition holds")
        elif of.is_external:
            self._job.warn(f"{of.family}: is external, so it is not planned")
            uuid = known_name(of.definition.whole["external_id"])
            if uuid and of.type in servers.TYPES:
                self._external[of.path] = uuid
        elif is_parent:
            self._descend(of)
        elif of.type == servers.SERVER_GROUP:
            self._groups.append(servers.server_group(of))
        elif of.type == nova_resources.FLAVOR:
            self._flavors.append(nova_resources.flavor(of))
        elif of.type == nova_resources.AGGREGATE:
            self._aggregates.append(nova_resources.aggregate(of))
        elif of.type == nova_resources.QUOTA:
            self._quotas.append(nova_resources.quota(of))
        elif of.type != RULE_RESOURCE:
            found = self._patterns if of.in_pattern else self._servers
            found.append(servers.server(of))
            if volumes := block_devices.volumes(of):
                self._volumes[of.path] = volumes
        elif of.path == of.family and (rule := rules.rule(of, self._top)):
            self._rules.append(rule)

    def _descend(self, of: Resource) -> None:
        if isinstance(of, groups.ScalingGroup):
            if of.path == of.family:
                self._visit(of.pattern)
            if of.in_pattern:
                return
        if isinstance(of, groups.Group) and (rolling := of.rolling()):
            self._rolling.append(rolling)
        if isinstance(of, groups.Group) and (size := of.size()):
            self._sizes.append(size)
        if isinstance(of, groups.ResourceGroup):
            self._removed[of.path] = tuple(sorted(of.skipped))
            if batch := resource.if_valid(of.creation_batch):
                self._batch_sizes[of.path] = batch
        if isinstance(of, nested.Nested):
            self._scopes.append(of.scope)
        for child in of.children.values():
            self._visit(child)


def _what_is_unknown(of: Resource) -> str:
    if isinstance(of, groups.Group):
        return "the number or kind of its members"
    if of.type == RULE_RESOURCE:
        return "the rule's members or settings"
    if of.type == servers.SERVER_GROUP:
        return "its policy"
    return "its properties"
