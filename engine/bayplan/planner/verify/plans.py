"""A whole plan against a whole cloud."""

from collections import Counter
from collections.abc import Iterator

from bayplan.model import scope
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.plan import Plan, Shortfall
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.model.server import GroupPolicy, ServerGroup
from bayplan.model.step import Action
from bayplan.planner.verify import belongings, hosts, rules
from bayplan.planner.verify.order import Order
from bayplan.planner.verify.rules import Standing
from bayplan.planner.verify.story import Meaningless, Story
from bayplan.planner.verify.transit import Transit


def faults(
    cloud: Cloud,
    deployment: Deployment,
    plan: Plan,
    options: PlanOptions = DEFAULT_OPTIONS,
) -> list[str]:
    """Say what is wrong with carrying the plan out on this cloud."""
    cloud, deployment = scope.narrowed(cloud, deployment, options.scope)
    try:
        story, order = Story(cloud, deployment, plan), Order(plan)
        outcome = _Outcome(story)
        found = [
            *outcome.wrong_servers(),
            *outcome.wrong_hosts(),
            *(() if options.partial else outcome.wrong_zones()),
            *_out_of_scope(story, options.scope),
            *Transit(story, order).faults(),
            *hosts.trespasses(
                story.rest, deployment.key, [a.host for a in story.arrivals]
            ),
            *outcome.clashes_with_moves(),
            *order.faults(story.deployment),
            *belongings.faults(story, order, options),
            *(f"{name} is broken" for name, _ in outcome.unkept(soft=False)),
            *(() if options.force else _violations(story)),
        ]
    except Meaningless as error:
        return [str(error)]
    return list(dict.fromkeys(found))


def _violations(story: Story) -> Iterator[str]:
    """Find protected servers whose disks would be lost."""
    cloud, manifest = story.cloud, story.manifest
    recorded = cloud.ledger.deployments.get(manifest.key)
    for step in story.plan.steps:
        if step.action not in (Action.DELETE, Action.REBUILD):
            continue
        server = story.server(step)
        assert server.member
        name = server.member.group
        group = story.deployment.groups.get(name) or (
            (recorded and recorded.groups.get(name)) or cloud.applied(server)
        )
        spared = step.keeps and server.boot_from_volume
        adopted = cloud.was_adopted(server) and not (
            group and group.unprotected
        )
        if (adopted or (group and group.protected)) and not spared:
            yield f"{step.server} is protected"


def _out_of_scope(story: Story, name: str | None) -> Iterator[str]:
    """A balancer's own `join` only renews its list of members."""
    for step in story.plan.steps if name else ():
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
    return tuple(
        Shortfall(
            name,
            count,
            f"{name} is not fully kept: {count} of its servers would have "
            "to be elsewhere.",
        )
        for name, count in _Outcome(Story(cloud, deployment, plan)).unkept(
            soft=True
        )
    )


class _Outcome:
    """The cloud as the plan's steps would leave it."""

    def __init__(self, story: Story) -> None:
        self.cloud, self.deployment = story.rest, story.deployment
        self.plan, self.arrivals = story.plan, story.arrivals
        self.servers = _existing(self.cloud, self.deployment)
        for arrival in self.arrivals:
            self.servers.setdefault(arrival.group.name, []).append(
                Standing(arrival.group.name, arrival.host)
            )

    def wrong_servers(self) -> Iterator[str]:
        deployment = self.deployment
        end = [(str(a.member), a.host.name) for a in self.arrivals]
        end += (
            (str(server.member), server.hosts[0] if server.hosts else "")
            for server in self.cloud.servers_of(deployment.key)
        )
        if len(dict(end)) != len(end):
            yield "a server would exist twice"
        if dict(end) != {s.id: s.host for s in self.plan.servers}:
            yield "the steps do not lead to the servers that the plan lists"
        flavors = {server.id: server.flavor for server in self.plan.servers}
        for a in self.arrivals:
            if flavors.get(str(a.member), a.flavor.name) != a.flavor.name:
                yield f"{a.member} is listed with another flavor"
        for server in self.cloud.servers_of(deployment.key):
            if flavors.get(str(server.member)) not in (
                None,
                server.flavor.name,
            ):
                yield f"{server.member} is listed with another flavor"
        wanted = deployment.groups
        for name in sorted(wanted.keys() | self.servers.keys()):
            count = len(self.servers.get(name, ()))
            if count != (wanted[name].count if name in wanted else 0):
                yield f"{name} would have {count} servers"

    def wrong_hosts(self) -> Iterator[str]:
        cloud, project = self.cloud, self.deployment.project
        alike = {(a.host.name, a.group.name): a for a in self.arrivals}
        for (name, _), a in alike.items():
            for why in hosts.objections(
                cloud, project, a.group, a.flavor, a.host
            ):
                yield f"{a.member}: {name} {why}"
        for a in self.arrivals:
            if a.server is None:
                continue
            source = a.server.hosts[0] if a.server.hosts else ""
            if source == a.host.name:
                yield f"{a.member} is on {source} already"
            if source not in cloud.fleet or (
                cloud.fleet[source].state is HostState.DOWN
            ):
                yield f"{a.member} cannot leave its host"
            if a.server.pinned_zone not in (None, a.host.domain(ZONE)):
                yield f"{a.member} is pinned to another zone"

    def wrong_zones(self) -> Iterator[str]:
        """A server that Nova has pinned elsewhere stays, as drift."""
        for name, servers in self.servers.items():
            group = self.deployment.groups.get(name)
            zones = {
                s.host.domain(ZONE)
                for s in servers
                if s.key and not self.cloud.servers[s.key].pinned_zone
            }
            if group and group.zones and not zones.issubset(group.zones):
                yield f"{name} would stay outside its zones"

    def clashes_with_moves(self) -> Iterator[str]:
        """A move may be completed or undone; new servers allow for both."""
        cloud, deployment = self.cloud, self.deployment
        far_ends = [
            Standing(server.member.group, cloud.fleet[host], server.key)
            for server in cloud.servers_of(deployment.key)
            for host in server.hosts[1:]
            if server.member and host in cloud.fleet
        ]
        for rule in deployment.rules if far_ends else ():
            if not rule.soft and rules.spoiled(
                cloud, deployment, rule, self.servers, far_ends
            ):
                yield f"{rule.name} may be broken by a server that is moving"

    def unkept(self, soft: bool) -> Iterator[tuple[str, int]]:
        """Yield the rules and server groups that do not hold, and by what."""
        for rule in self.deployment.rules:
            if rule.soft == soft and (
                count := rules.misplaced(
                    self.cloud, self.deployment, rule, self.servers
                )
            ):
                yield rule.name, count
        for group, new in self._joining().items():
            if group.policy.startswith("soft-") == soft and (
                count := self._out_of_place(group, new)
            ):
                yield f"server-group:{group.name}", count

    def _joining(self) -> dict[ServerGroup, Counter[str]]:
        """Return the hosts of the new members of each Nova server group."""
        by_name: dict[str, Counter[str]] = {}
        for arrival in self.arrivals:
            if name := arrival.group.server_group:
                by_name.setdefault(name, Counter())[arrival.host.name] += 1
        joining: dict[ServerGroup, Counter[str]] = {}
        project = self.deployment.project
        for name, new in by_name.items():
            found = self.cloud.server_groups_called(name, project)
            if len(found) != 1:
                raise Meaningless(f"there is no one server group {name}")
            joining.setdefault(found[0], Counter()).update(new)
        return joining

    def _out_of_place(self, group: ServerGroup, new: Counter[str]) -> int:
        """Count the new members that Nova's own filter would turn away."""
        cloud = self.cloud
        there = Counter(
            host
            for key in group.members
            if key in cloud.servers
            for host in cloud.servers[key].hosts
        )
        there.update(
            slot.host
            for hold in cloud.ledger.holds.values()
            for slot in hold.slots
            if slot.server_group == group.id
        )
        if group.policy in (GroupPolicy.AFFINITY, GroupPolicy.SOFT_AFFINITY):
            if there:
                return sum(n for host, n in new.items() if host not in there)
            return new.total() - max(new.values())
        return sum(
            min(n, max(0, there[host] + n - group.max_per_host))
            for host, n in new.items()
        )


def _existing(
    cloud: Cloud, deployment: Deployment
) -> dict[str, list[Standing]]:
    found: dict[str, list[Standing]] = {}
    for server in cloud.servers_of(deployment.key):
        if server.member and server.hosts and server.hosts[0] in cloud.fleet:
            group, host = server.member.group, cloud.fleet[server.hosts[0]]
            found.setdefault(group, []).append(
                Standing(group, host, server.key)
            )
    return found
