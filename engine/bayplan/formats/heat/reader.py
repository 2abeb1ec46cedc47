"""Walks a stack's resources, and collects what affects placement."""

from collections.abc import Collection, Mapping

from bayplan.formats import fields
from bayplan.formats.heat import groups, nested, pending, rules, servers
from bayplan.formats.heat.faults import Fault, TooLarge, at
from bayplan.formats.heat.parameters import Declaration
from bayplan.formats.heat.read_context import ReadContext
from bayplan.formats.heat.registry import Registry, is_template
from bayplan.formats.heat.resource import Definition, Location, Resource
from bayplan.formats.heat.scope import Scope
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
    "OS::Magnum::Cluster",
    "OS::Trove::Cluster",
    "OS::Trove::Instance",
}
_PLACED_TYPES = {*servers.TYPES, servers.SERVER_GROUP, RULE_RESOURCE}
_SERVICES = (
    "Aodh Barbican Blazar Ceilometer Cinder Designate Glance Heat Ironic "
    "Keystone Magnum Manila Metering Mistral Monasca Neutron Nova Octavia "
    "Quantum Sahara Senlin Swift Trove Vitrage Zaqar Zun"
)
_CURRENT_TYPES = ("AWS::", *(f"OS::{name}::" for name in _SERVICES.split()))


def read(bundle: object, existing: Collection[str] = ()) -> Stack:
    """Expand a stack as Heat will, from its own files and nothing else.

    `existing` is the paths of its servers now, the oldest first: those are
    the ones that a shrinking scaling group loses.
    """
    try:
        job = ReadContext(bundle, existing)
        return _Collector(job, _root(job).resources).stack()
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
        job.warn(
            f"environment: the template has no parameter {fields.shown(name)}"
            "; Heat is likely to refuse this"
        )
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
    def __init__(self, job: ReadContext, top: Mapping[str, Resource]) -> None:
        self._job, self._top = job, top
        self._servers: list[stack.StackServer] = []
        self._patterns: list[stack.StackServer] = []
        self._groups: list[stack.StackServerGroup] = []
        self._rules: list[Rule] = []
        self._rolling: list[stack.RollingGroup] = []

    def stack(self) -> Stack:
        for each in self._top.values():
            self._visit(each)
        return Stack(
            tuple(self._servers),
            tuple(self._patterns),
            tuple(self._groups),
            tuple(self._rules),
            tuple(self._job.unknowns),
            tuple(self._job.warnings),
            tuple(self._rolling),
        )

    def _visit(self, of: Resource) -> None:
        with at(of.place):
            try:
                self._take(of)
            except nested.RemoteTemplate as remote:
                self._job.unknowns[
                    f"{of.family}: its template is at {remote.url}, which is "
                    "not fetched"
                ] = None
            except pending.NotYet:
                self._job.cannot_know(of.family, _what_is_unknown(of))

    def _take(self, of: Resource) -> None:
        in_pattern = stack.ANY in of.path.split("/")
        is_parent = isinstance(of, nested.Parent)
        if of.type in _HAVE_SERVERS_ELSEWHERE:
            self._job.cannot_know(of.family, f"the servers of an {of.type}")
        elif not is_parent and of.type not in _PLACED_TYPES:
            if not of.type.startswith(_CURRENT_TYPES):
                self._job.warn(
                    f"{of.family}: its type is neither Heat's own nor in the "
                    "resource_registry, and is taken to have no servers"
                )
        elif of.definition.condition_unknown:
            self._job.cannot_know(of.family, "whether its condition holds")
        elif servers.is_external(of):
            self._job.warn(f"{of.family}: is external, so it is not planned")
        elif is_parent:
            self._descend(of, in_pattern)
        elif of.type == servers.SERVER_GROUP:
            self._groups.append(servers.server_group(of))
        elif of.type != RULE_RESOURCE:
            found = self._patterns if in_pattern else self._servers
            found.append(servers.server(of))
        elif of.path == of.family and (rule := rules.rule(of, self._top)):
            self._rules.append(rule)

    def _descend(self, of: Resource, in_pattern: bool) -> None:
        if isinstance(of, groups.ScalingGroup):
            if of.path == of.family:
                self._visit(of.pattern)
            if in_pattern:
                return
        if isinstance(of, groups.Group) and (rolling := of.rolling()):
            self._rolling.append(rolling)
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
