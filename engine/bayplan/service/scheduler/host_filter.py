"""Answers Nova's filter: which of its candidates one server may use."""

import dataclasses
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bayplan.executor.driver_api import STEP_HINT
from bayplan.executor.move_journal import under_way
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HOST, Fleet
from bayplan.model.run import StepStatus
from bayplan.model.server import Server
from bayplan.model.stack_record import StackRecord
from bayplan.model.step import Action
from bayplan.planner import suitable_hosts
from bayplan.planner.budget import Budget
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.scheduler import steering
from bayplan.service.scheduler.group_rules import Allowed, GroupRules
from bayplan.service.scheduler.host_binder import HostBinder
from bayplan.service.scheduler.pending_claims import PendingClaims
from bayplan.service.scheduler.request_spec import SEARCH, RequestSpec
from bayplan.service.state.region import Region
from bayplan.tracker.server_allocations import BUILDING

_MOVING = (Action.MIGRATE, Action.EVACUATE)


class Positions(NamedTuple):
    """As `Allowed`, but of Nova's candidates."""

    allowed: list[int]
    best: list[int]
    alone: bool
    # The cloud's, above the host.
    levels: list[str]


class HostFilter:
    def __init__(self, region: Region, planner: PlanningManager) -> None:
        self._region, self._planner = region, planner
        self._spare = PendingClaims()
        self._groups = GroupRules(region, planner)
        self.binder = HostBinder(region, planner, self._spare)
        self._names: weakref.WeakKeyDictionary[
            Fleet, dict[tuple[str, str], str]
        ] = weakref.WeakKeyDictionary()

    def filter(
        self, spec: RequestSpec, services: Sequence[str], nodes: Sequence[str]
    ) -> Positions:
        """Say which of the candidates it may use."""
        self._planner.require_fresh()
        cloud = self._planner.cloud(spec.project)
        names = self._names_in(cloud.fleet)
        offered = [
            names.get(pair, pair[0])
            for pair in zip(services, nodes, strict=True)
        ]
        server = cloud.servers.get(spec.server)
        levels = sorted(cloud.fleet.levels - {HOST})
        unnamed = cloud.fleet.pools or spec.hint(STEP_HINT)
        planned = self._unnamed_target(spec) if unnamed else set()
        if planned := planned or self._move_target(spec).intersection(offered):
            found = self._on_step_host(cloud, spec, planned & set(offered))
        elif record := self._stack_of(spec, server):
            found = self._groups.allowed(
                cloud,
                spec,
                set(offered),
                lambda _, able: self.binder.hosts_for(spec, record.id, able),
                planned=True,
            )
            # The planned host is first, so it wins a tie among the weighers.
            order = [offered.index(n) for n in found.hosts if n in offered]
            return Positions(order, [], found.alone, levels)
        elif planned := self._step_target(server, offered):
            found = self._on_step_host(cloud, spec, planned & set(offered))
        else:
            found = self._groups.allowed(
                cloud,
                spec,
                set(offered),
                lambda now, able: self._unplanned(now, spec, able),
            )
        allowed, best = (
            [at for at, name in enumerate(offered) if name in hosts]
            if hosts
            else []
            for hosts in (set(found.hosts), found.best)
        )
        return Positions(allowed, best, found.alone, levels)

    def host_called(self, service: str, node: str) -> str:
        names = self._names_in(self._planner.cloud().fleet)
        return names.get((service, node), service)

    def preferred(
        self,
        spec: RequestSpec,
        services: Sequence[str],
        nodes: Sequence[str],
        allowed: Iterable[int],
    ) -> list[int]:
        """Return those of the allowed positions that a campaign favours."""
        if not self._region.snapshot().unfinished_hosts:
            return []
        cloud = self._planner.cloud(spec.project)
        names = self._names_in(cloud.fleet)
        hosts = {
            at: names.get((services[at], nodes[at]), services[at])
            for at in allowed
        }
        # Heat's servers have planned hosts.
        stack = spec.hint("heat_root_stack_id")
        return [] if stack else steering.preferred(cloud, spec, hosts)

    def _on_step_host(
        self, cloud: Cloud, spec: RequestSpec, hosts: set[str]
    ) -> Allowed:
        """A boot may meet a pending choice. A move may be bending a rule."""
        server = cloud.servers.get(spec.server)
        if not hosts or (server and server.state != BUILDING):
            return Allowed(hosts)
        return self._groups.allowed(
            cloud, spec, hosts, lambda _, able: able, planned=True
        )

    def _unnamed_target(self, spec: RequestSpec) -> set[str]:
        """Return the host of a step that could not name it to Nova."""
        state = self._region.snapshot()
        for run in () if spec.named else state.runs.values():
            for entry in state.journal(run.id).having(StepStatus.STARTED):
                step = entry.step
                own = step.action in _MOVING and entry.server == spec.server
                if step.action is Action.CREATE:
                    own = spec.hint(STEP_HINT) == f"{run.id}.{step.id}"
                    own &= run.deployment.project == spec.project
                if own and step.host:
                    return {step.host}
        return set()

    def _move_target(self, spec: RequestSpec) -> set[str]:
        """Return where a plan is moving the server at this moment."""
        moves = under_way(self._region.snapshot().journals.values())
        return {m.host for m in moves if m.host and m.key == spec.server}

    def _stack_of(
        self, spec: RequestSpec, server: Server | None
    ) -> StackRecord | None:
        stacks = self._region.snapshot().stacks
        # It has no hints if it was built before Heat was set to give them.
        key = server.deployment if server else None
        record = stacks.get(key) if key else None
        if record and spec.server in record.servers:
            return record
        record = stacks.by_id(spec.hint("heat_root_stack_id"))
        own = record and record.key.project == spec.project
        # Heat allows no empty name, so such a path did not come from Heat.
        return record if own and all(spec.path.split("/")) else None

    def _step_target(
        self, server: Server | None, offered: Sequence[str]
    ) -> set[str]:
        """Return where a run's step is taking a manifest's server."""
        state, key = self._region.snapshot(), server and server.deployment
        if server and key and (run := state.first_run(key)):
            for entry in state.journal(run.id).having(StepStatus.STARTED):
                step = entry.step
                if step.server == str(server.member) and step.host in offered:
                    return {step.host or ""}
        return set()

    def _unplanned(
        self, cloud: Cloud, spec: RequestSpec, offered: set[str]
    ) -> set[str]:
        server = cloud.servers.get(spec.server)
        if server and server.deployment:
            return self._for_member(cloud, spec, server, set(offered))
        return self._for_non_member(cloud, spec, offered)

    def _for_member(
        self,
        cloud: Cloud,
        spec: RequestSpec,
        server: Server,
        offered: set[str],
    ) -> set[str]:
        """A manifest's server goes where its rules allow."""
        key, member = server.deployment, server.member
        assert key and member
        manifest = cloud.ledger.deployments.get(key)
        if run := self._region.snapshot().first_run(key):
            manifest = run.deployment
        if spec.named and not server.host and key in cloud.ledger.holds:
            return self._for_non_member(cloud, spec, offered)
        if manifest is None or member.group not in manifest.on_hosts().groups:
            return self._for_non_member(cloud, spec, offered)
        budget = Budget(SEARCH, time.monotonic)
        offered &= suitable_hosts.within_rules(cloud, manifest, server, budget)
        cloud = dataclasses.replace(
            cloud, ledger=cloud.ledger.without_hold(key)
        )
        if guest := spec.demand(cloud).guest:
            offered = suitable_hosts.with_cells_for(cloud, guest, offered)
        return self._spare.allowed_hosts(cloud, spec, offered)

    def _for_non_member(
        self, cloud: Cloud, spec: RequestSpec, offered: set[str]
    ) -> set[str]:
        # Whoever fills a hold names the host, before the server can be seen.
        for key, hold in cloud.ledger.holds.items() if spec.named else ():
            own = offered.intersection(slot.host for slot in hold.slots)
            if own and key.project == spec.project:
                return own
        return self._spare.allowed_hosts(
            cloud, spec, offered - suitable_hosts.exclusive_hosts(cloud)
        )

    def _names_in(self, fleet: Fleet) -> Mapping[tuple[str, str], str]:
        """Return the names of hosts that Nova knows by other names."""
        if fleet.origin not in self._names:
            self._names[fleet.origin] = {
                (host.service or host.name, host.node or host.name): host.name
                for host in fleet.hosts
                if host.service or host.node
            }
        return self._names[fleet.origin]
