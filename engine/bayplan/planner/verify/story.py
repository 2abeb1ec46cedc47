"""What a plan's steps do, worked out from the cloud and the manifest."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group, Member
from bayplan.model.draft import Draft
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import Host
from bayplan.model.plan import Plan
from bayplan.model.server import Server
from bayplan.model.step import Action, Step

MOVES = (Action.MIGRATE, Action.RESIZE)


class Meaningless(Exception):
    """The plan names something that is not there."""


class Arrival(NamedTuple):
    step: Step
    member: Member
    group: Group
    flavor: Flavor
    host: Host
    # The server that is moving, if it is not a new one.
    server: Server | None

    @property
    def demand(self) -> Demand:
        if self.server and self.step.action is Action.MIGRATE:
            return self.server.demand
        return self.flavor.demand(self.group.boot_from_volume)


class Departure(NamedTuple):
    """Room on a host that is given up when a step ends."""

    step: Step
    server: Server
    host: str
    consumer: str


class Story:
    """`rest` is the cloud without what leaves, and before what arrives."""

    def __init__(self, cloud: Cloud, manifest: Deployment, plan: Plan) -> None:
        self.manifest, self.plan = manifest, plan
        self.deployment = manifest.on_hosts()
        ledger = cloud.ledger.without_hold(manifest.key)
        self.cloud = self._adopting(dataclasses.replace(cloud, ledger=ledger))
        self.arrivals = [
            self._arrival(step)
            for step in plan.steps
            if step.action in (Action.CREATE, *MOVES)
        ]
        self.departures = list(self._departures())
        draft = Draft(self.cloud)
        for step in plan.steps:
            if step.action in (Action.DELETE, *MOVES):
                draft.remove(self.server(step).key)
            elif step.action is Action.CONFIRM:
                draft.confirm(self.server(step).key)
        self.rest = draft.build()

    def server(self, step: Step) -> Server:
        server = self.cloud.servers.get(step.key or "")
        if (
            server is None
            or server.deployment != self.deployment.key
            or str(server.member) != step.server
        ):
            raise Meaningless(f"step {step.id} acts on no {step.server}")
        return server

    def _adopting(self, cloud: Cloud) -> Cloud:
        steps = [s for s in self.plan.steps if s.action is Action.ADOPT]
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
                raise Meaningless(f"{step.server} has no server to adopt")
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
            raise Meaningless(f"{step.server} is not of this deployment")
        group = deployment.groups[member.group]
        flavor = self.cloud.flavor(group.flavor)
        if (
            not flavor
            or (flavor.disabled and step.action is not Action.MIGRATE)
            or not flavor.open_to(deployment.project)
        ):
            raise Meaningless(f"there is no flavor {group.flavor}")
        if step.host is None or step.host not in self.cloud.fleet:
            raise Meaningless(f"there is no host {step.host}")
        server = self.server(step) if step.action in MOVES else None
        host = self.cloud.fleet[step.host]
        return Arrival(step, member, group, flavor, host, server)

    def _departures(self) -> Iterator[Departure]:
        resizing: set[str | None] = set()
        for step in self.plan.steps:
            confirms = step.action is Action.CONFIRM
            if step.action is Action.RESIZE:
                resizing.add(step.key)
            elif confirms and step.key not in resizing:
                server = self.server(step)
                if left := self.cloud.left_behind(server):
                    yield Departure(step, server, *left)
            elif confirms or step.action in (Action.DELETE, Action.MIGRATE):
                resizing.discard(step.key)
                server = self.server(step)
                for host in server.hosts[:1]:
                    yield Departure(step, server, host, server.key)
        if resizing:
            raise Meaningless("a resize is never confirmed")
