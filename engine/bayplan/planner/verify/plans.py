"""Check a deployment's plan: a first placement, or an update."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from bayplan.model import guards, scope
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.plan import Plan, Shortfall
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.model.server import Server
from bayplan.model.step import Action
from bayplan.planner.verify import member_resources, operations, rules
from bayplan.planner.verify.effects import Arrival, Effects
from bayplan.planner.verify.fit import Requirements, unmet_in_rebuild
from bayplan.planner.verify.members import Index, group_name
from bayplan.planner.verify.order import InvalidPlan, Order
from bayplan.planner.verify.rules import Occupants, RuleInstance
from bayplan.planner.verify.transitions import Transitions


def faults(
    cloud: Cloud,
    deployment: Deployment,
    plan: Plan,
    options: PlanOptions = DEFAULT_OPTIONS,
    check: Callable[[], None] = lambda: None,
) -> list[str]:
    """Say what is wrong with carrying the plan out on this cloud.

    `check` is called as work goes on, and may raise to abandon it.
    """
    cloud, deployment = scope.narrowed(cloud, deployment, options.scope)
    try:
        effects, order = Effects(cloud, deployment, plan), Order(plan, check)
        end = _EndState(effects, order.worked)
        found = [
            *end.wrong_servers(),
            *end.wrong_hosts(),
            *_refused_by_nova(effects),
            *_unsuited_images(effects),
            *(() if options.partial else end.wrong_zones()),
            *_out_of_scope(effects, options.scope),
            *Transitions(effects, order).faults(),
            *rules.intrusions(
                effects.remaining,
                deployment.key,
                [a.host.name for a in effects.arrivals],
            ),
            *end.clashes_with_moves(),
            *order.faults(effects.deployment),
            *member_resources.faults(effects, order, options),
            *(f"{name} is broken" for name, _ in end.broken_rules(soft=False)),
            *(() if options.force else _protection_faults(effects)),
        ]
    except InvalidPlan as error:
        return [str(error)]
    return list(dict.fromkeys(found))


def _refused_by_nova(effects: Effects) -> Iterator[str]:
    cloud, resized = effects.cloud, dict[str | None, Server]()
    for step in filter(operations.of, effects.others):
        server = resized.get(step.key) or effects.server(step)
        for why in (
            *operations.server_faults(cloud, step, server),
            *operations.host_faults(cloud, step, step.source, step.host or ""),
        ):
            yield f"{step.server}: {why}"
        if step.action is Action.RESIZE and step.spec:
            flavor = cloud.flavor(step.spec.flavor) or server.flavor
            resized[step.key] = dataclasses.replace(server, flavor=flavor)
    built = {a.member.group: a for a in effects.arrivals if not a.server}
    for name, a in built.items():
        image, from_volume = a.group.image, a.group.boot_from_volume
        if refusal := guards.of_build(
            a.flavor, cloud.image(image), from_volume
        ):
            yield f"{name}: {refusal}"


def _unsuited_images(effects: Effects) -> Iterator[str]:
    """Find rebuilds that the scheduler would refuse on the server's host."""
    cloud = effects.cloud
    moved = {a.step.key: a.host.name for a in effects.arrivals}
    for step in effects.others:
        if step.action is not Action.REBUILD:
            continue
        host = moved.get(step.key) or effects.server(step).host
        if step.spec and host and host in cloud.fleet:
            image = step.spec.image
            for why in unmet_in_rebuild(cloud, cloud.fleet[host], image):
                yield f"{step.server}: {host} {why}"


def _protection_faults(effects: Effects) -> Iterator[str]:
    """Find protected servers whose disks would be lost."""
    cloud, manifest = effects.cloud, effects.manifest
    recorded = cloud.ledger.deployments.get(manifest.key)
    for step in effects.others:
        if step.action not in (Action.DELETE, Action.REBUILD):
            continue
        server = effects.server(step)
        assert server.member
        name = server.member.group
        group = effects.deployment.groups.get(name) or (
            (recorded and recorded.groups.get(name)) or cloud.applied(server)
        )
        spared = step.keeps and server.boot_from_volume
        adopted = cloud.was_adopted(server) and not (
            group and group.unprotected
        )
        if (adopted or (group and group.protected)) and not spared:
            yield f"{step.server} is protected"


def _out_of_scope(effects: Effects, name: str | None) -> Iterator[str]:
    """Find steps on other groups, except a load balancer's list update."""
    for step in effects.plan.steps if name else ():
        member = Member.parse(step.server or "")
        if member and member.group != name and step.action is not Action.JOIN:
            yield f"{step.server} is not of {name}"


def shortfalls(
    cloud: Cloud, deployment: Deployment, plan: Plan
) -> tuple[Shortfall, ...]:
    """Say how far a plan with no faults is from keeping the soft rules."""
    if not any(rule.soft for rule in deployment.rules) and not any(
        group.server_group for group in deployment.groups.values()
    ):
        return ()
    end = _EndState(Effects(cloud, deployment, plan))
    why = "is not fully kept: {} of its servers would have to be elsewhere."
    return tuple(
        Shortfall(name, count, f"{name} {why.format(count)}")
        for name, count in end.broken_rules(soft=True)
    )


class _EndState:
    """The cloud as the plan's steps would leave it."""

    def __init__(
        self, effects: Effects, worked: Callable[[int], None] = lambda _: None
    ) -> None:
        self.cloud, self.deployment = effects.remaining, effects.deployment
        self.plan, self.arrivals = effects.plan, effects.arrivals
        self._effects, self._worked = effects, worked
        # By group. Those that arrive have no key.
        self._servers: dict[str, list[Server]] = defaultdict(list)
        fleet, new = self.cloud.fleet, (c.server for c in effects.entries)
        for server in (*self.cloud.servers_of(self.deployment.key), *new):
            if server.member and server.hosts and server.hosts[0] in fleet:
                self._servers[server.member.group].append(server)

    def wrong_servers(self) -> Iterator[str]:
        deployment = self.deployment
        servers = [each.server for each in self._effects.entries]
        servers += self.cloud.servers_of(deployment.key)
        labelled = [(server.label, server) for server in servers]
        hosts = {n: s.host or "".join(s.also_on[:1]) for n, s in labelled}
        if len(hosts) != len(servers):
            yield "a server would exist twice"
        if hosts != {s.id: s.host for s in self.plan.servers}:
            yield "the steps do not lead to the servers that the plan lists"
        flavors = {server.id: server.flavor for server in self.plan.servers}
        for name, server in labelled:
            if flavors.get(name) not in (None, server.flavor.name):
                yield f"{name} is listed with another flavor"
        claims = {
            name: self.cloud.hardware_claim(server.host, server.key)
            for name, server in labelled
        }
        for step in (each.step for each in self.arrivals):
            claims[step.server or ""] = (
                step.takes.claim if step.takes else None
            )
        for each in self.plan.servers:
            if each.claim and each.claim != claims.get(each.id):
                yield f"{each.id} is listed with other cells or devices"
        wanted = deployment.groups
        for name in sorted(wanted.keys() | self._servers.keys()):
            count = len(self._servers[name])
            if count != (wanted[name].count if name in wanted else 0):
                yield f"{name} would have {count} servers"

    def wrong_hosts(self) -> Iterator[str]:
        cloud, project = self._effects.cloud, self.deployment.project
        # Check each host once for all the arrivals that need the same of it.
        alike: dict[object, dict[str, Arrival]] = defaultdict(dict)
        for a in self.arrivals:
            volumes = a.step.member_resources.volume, a.step.attachments
            key = a.member.group, a.step.key, volumes, a.ports
            alike[key][a.host.name] = a
        for by_host in alike.values():
            self._worked(len(by_host))
            a = next(iter(by_host.values()))
            needs = Requirements.of_step(cloud, project, a.group, a.step)
            for a in by_host.values():
                for why in needs.unmet_by(cloud, a.host):
                    yield f"{a.member}: {why}"
        for a in self.arrivals:
            if a.server is None:
                continue
            source = a.server.hosts[0] if a.server.hosts else ""
            may_stay = (
                a.step.action is Action.RESIZE
                and cloud.policy.allow_resize_to_same_host
            )
            if source == a.host.name and not may_stay:
                yield f"{a.member} is on {source} already"
            if source not in cloud.fleet or (
                cloud.fleet[source].state is HostState.DOWN
            ):
                yield f"{a.member} cannot leave its host"

    def wrong_zones(self) -> Iterator[str]:
        """One that Nova has pinned, or cannot migrate, stays as drift."""
        for name, servers in self._servers.items():
            group = self.deployment.groups.get(name)
            zones = {
                self.cloud.fleet[server.hosts[0]].domain(ZONE)
                for server in servers
                if server.key and not server.pinned_zone
                if group and group.zones
                if guards.migration_of(self.cloud, server)
            }
            if group and group.zones and not zones.issubset(group.zones):
                yield f"{name} would stay outside its zones"

    def clashes_with_moves(self) -> Iterator[str]:
        """Check arrivals against both ends of each move that is under way."""
        groups = self._servers.values()
        moving = any(s.hosts[1:] for servers in groups for s in servers)
        if not moving:
            return
        servers = [each.server for each in self._effects.entries]
        new = Index(servers, group_name)
        for rule in self.deployment.rules:
            instance = RuleInstance.of(self.cloud, self.deployment, rule)
            there = self._occupants(instance, ends=None)
            entering = servers if instance.exclusive else new.of(rule.members)
            entered = instance.occupants(entering)
            if not rule.soft and any(
                instance.excess(there[domain]) for domain in entered if domain
            ):
                yield f"{rule.name} may be broken by a server that is moving"

    def broken_rules(self, soft: bool) -> Iterator[tuple[str, int]]:
        """Yield each rule or server group, with how many servers break it."""
        cloud = self.cloud
        for rule in self.deployment.rules:
            if rule.soft == soft:
                instance = RuleInstance.of(cloud, self.deployment, rule)
                if count := instance.misplaced(self._occupants(instance)):
                    yield rule.name, count
        for group, arrivals in self._effects.by_server_group().items():
            new, counts = (
                Counter(a.host.name for a in arrivals),
                Counter[str](),
            )
            for instance in RuleInstance.of_server_group(cloud, group):
                if (rule := instance.rule).soft == soft:
                    there = Counter(cloud.group_hosts(group, rule.level))
                    count = instance.rejected(new, there)
                    # A group's own rules share its name.
                    counts[rule.name] = max(counts[rule.name], count)
            yield from (+counts).items()

    def _occupants(
        self, instance: RuleInstance, ends: int | None = 1
    ) -> Occupants:
        """Count a moving server on its first host, or with None on all."""

        def of(names: Iterable[str]) -> Occupants:
            servers = (each for name in names for each in self._servers[name])
            return instance.occupants(servers, lambda each: each.hosts[:ends])

        cloud, rule = self.cloud, instance.rule
        found = of(rule.members)
        self._worked(1 + sum(map(len, found.values())))
        if not instance.exclusive:
            return found
        names = set(rule.members)
        own = self._keys if rule.soft else self._keys_of(names)
        for domain in filter(None, found):
            hosts = instance.hosts_in(domain)
            self._worked(len(hosts))
            # If anything there cannot be moved, every member has to leave.
            fixed = any(
                cloud.occupants(host) - own
                or any(host in held for held in cloud.ledger.held.values())
                for host in hosts
            )
            others = {
                id(server)
                for host, server in self._by_host.of(hosts)
                if group_name(server) not in names
                and host in server.hosts[:ends]
            }
            found[domain] += [None] * len(found[domain] if fixed else others)
        return found

    def _keys_of(self, groups: Iterable[str]) -> set[str]:
        return {each.key for name in groups for each in self._servers[name]}

    @functools.cached_property
    def _keys(self) -> set[str]:
        return self._keys_of(self._servers)

    @functools.cached_property
    def _by_host(self) -> Index[tuple[str, Server]]:
        servers = (s for group in self._servers.values() for s in group)
        placed = [(host, each) for each in servers for host in each.hosts]
        return Index(placed, lambda pair: pair[0])
