"""What a plan's steps do, worked out from the cloud and the manifest."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group, Member
from bayplan.model.draft import Draft
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import Host
from bayplan.model.networking import PortNeeds
from bayplan.model.plan import Plan
from bayplan.model.server import Server, ServerGroup
from bayplan.model.step import Action, Step
from bayplan.planner.verify.order import Change, InvalidPlan

MOVES = (Action.MIGRATE, Action.RESIZE)
_ARRIVALS = (Action.CREATE, *MOVES)

_Ports = tuple[PortNeeds, ...]


class Arrival(NamedTuple):
    """A step that creates a server on a host, or brings one there."""

    step: Step
    member: Member
    group: Group
    flavor: Flavor
    host: Host
    # The server that is moving, if it is not a new one.
    server: Server | None
    demand: Demand
    # Those that it would have as a new server.
    ports: _Ports

    def as_change(self, project: str) -> Change:
        host, member = self.host.name, self.member
        new = Server("", member.name, self.flavor, host, (), project, member)
        demand = self.demand
        return Change(self.step, new, host, demand.resources, 1, demand.guest)


class Effects:
    """A plan's arrivals and departures.

    `cloud` is the cloud before them, with adoptions made and the plan's own
    hold left out. `remaining` is that cloud after the departures alone.
    """

    def __init__(self, cloud: Cloud, manifest: Deployment, plan: Plan) -> None:
        self.manifest, self.plan = manifest, plan
        self.deployment = manifest.on_hosts()
        # The steps that do not create a server. Most plans have none.
        self.others = [s for s in plan.steps if s.action is not Action.CREATE]
        ledger = cloud.ledger.without_hold(manifest.key)
        self.cloud = self._with_adoptions(
            dataclasses.replace(cloud, ledger=ledger)
        )
        # By step, or by group for new servers with nothing of their own.
        self._needs: dict[int | str, tuple[Demand, _Ports]] = {}
        arriving = (step for step in plan.steps if step.action in _ARRIVALS)
        self.arrivals = list(map(self._arrival, arriving))
        self.entries = [a.as_change(manifest.project) for a in self.arrivals]
        self.departures = list(self._departures())
        draft = Draft(self.cloud)
        for step in self.others:
            if step.action in (Action.DELETE, *MOVES):
                draft.remove(self.server(step).key)
            elif step.action is Action.CONFIRM:
                draft.confirm(self.server(step).key)
        self.remaining = draft.build()

    def server(self, step: Step) -> Server:
        server = self.cloud.servers.get(step.key or "")
        if (
            server is None
            or server.deployment != self.deployment.key
            or str(server.member) != step.server
        ):
            raise InvalidPlan(f"step {step.id} acts on no {step.server}")
        return server

    def by_server_group(self) -> dict[ServerGroup, list[Arrival]]:
        """Return the arrivals that are members of each Nova server group."""
        by_name: dict[str, list[Arrival]] = {}
        for arrival in self.arrivals:
            if name := arrival.group.server_group:
                by_name.setdefault(name, []).append(arrival)
        found: dict[ServerGroup, list[Arrival]] = {}
        project = self.deployment.project
        for name, arrivals in by_name.items():
            groups = self.cloud.server_groups_called(name, project)
            if len(groups) != 1:
                raise InvalidPlan(f"there is no one server group {name}")
            found.setdefault(groups[0], []).extend(arrivals)
        return found

    def _with_adoptions(self, cloud: Cloud) -> Cloud:
        steps = [s for s in self.others if s.action is Action.ADOPT]
        if not steps:
            return cloud
        draft, project = Draft(cloud), self.deployment.project
        for step in steps:
            server = cloud.servers.get(step.key or "")
            if (
                not server
                or server.member
                or server.project not in (None, project)
            ):
                raise InvalidPlan(f"{step.server} has no server to adopt")
            member = Member.parse(step.server or "")
            draft.put(
                dataclasses.replace(server, member=member, project=project)
            )
        return draft.build()

    def _arrival(self, step: Step) -> Arrival:
        member, deployment = Member.parse(step.server or ""), self.deployment
        if (
            member is None
            or member.deployment != deployment.name
            or member.group not in deployment.groups
        ):
            raise InvalidPlan(f"{step.server} is not of this deployment")
        group = deployment.groups[member.group]
        flavor = self.cloud.flavor(group.flavor)
        if (
            not flavor
            or (flavor.disabled and step.action is not Action.MIGRATE)
            or not flavor.open_to(deployment.project)
        ):
            raise InvalidPlan(f"there is no flavor {group.flavor}")
        if (at := self.cloud.fleet.position.get(step.host or "")) is None:
            raise InvalidPlan(f"there is no host {step.host}")
        server = self.server(step) if step.action in MOVES else None
        host = self.cloud.fleet.hosts[at]
        own = step.member_resources.ports or step.kept or step.attachments
        key = step.id if server or own else member.group
        if key not in self._needs:
            ports = self.cloud.new_ports(group, step)
            if server and step.action is Action.MIGRATE:
                demand = self.cloud.demand_of(server)
            else:
                _, demand = self.cloud.scheduled_as(
                    group, flavor, server, ports
                )
            self._needs[key] = demand, ports
        return Arrival(
            step, member, group, flavor, host, server, *self._needs[key]
        )

    def _departures(self) -> Iterator[Change]:
        def leaves(step: Step, host: str, consumer: str) -> Change:
            amounts = self.cloud.allocations.get(host, {}).get(consumer, {})
            server = self.server(step)
            claim = self.cloud.hardware_claim(host, consumer, server.key)
            return Change(step, server, host, amounts, -1, claim=claim)

        resizing: set[str | None] = set()
        for step in self.others:
            confirms = step.action is Action.CONFIRM
            if step.action is Action.RESIZE:
                resizing.add(step.key)
            elif confirms and step.key not in resizing:
                server = self.server(step)
                if left := self.cloud.left_behind(server):
                    yield leaves(step, *left)
            elif confirms or step.action in (Action.DELETE, Action.MIGRATE):
                resizing.discard(step.key)
                server = self.server(step)
                for host in server.hosts[:1]:
                    yield leaves(step, host, server.key)
        if resizing:
            raise InvalidPlan("a resize is never confirmed")
