"""What is wrong with a cloud now, and which failures it would not survive."""

from collections.abc import Collection, Iterator

from bayplan.model.cloud import UNREAD, Cloud
from bayplan.model.fleet import HOST, Host, HostState
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    Audit,
    Headroom,
    Orphan,
    Survival,
)
from bayplan.model.plan import UNCHECKED
from bayplan.planner import formatting
from bayplan.planner.budget import Budget
from bayplan.planner.moves import bounds, search, stranded_servers
from bayplan.planner.moves.drain_and_repair import check_level
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.broken_rules import broken

_LEVELS = (HOST, "rack")


def audit(
    cloud: Cloud, budget: Budget, levels: Collection[str] | None = None
) -> Audit:
    """Headroom is for each domain in use: by default, each host and rack.

    Raises InvalidInput for a level that no host has.
    """
    for level in levels or ():
        check_level(cloud.fleet, level)
    inputs = SearchInputs(cloud, DEFAULT_MOVE_OPTIONS)
    instances = inputs.rules.all()
    expected = cloud.fleet.levels.union(each.rule.level for each in instances)
    lacking = {
        host.name: tuple(sorted(expected - {HOST} - host.topology.keys()))
        for host in cloud.fleet.hosts
    }
    return Audit(
        tuple(violation for _, violation in broken(cloud, instances)),
        tuple(_orphans(inputs)),
        {host: levels for host, levels in lacking.items() if levels},
        tuple(_headroom(inputs, dict.fromkeys(levels or _LEVELS), budget)),
    )


def _orphans(inputs: SearchInputs) -> Iterator[Orphan]:
    cloud = inputs.cloud
    for host, consumers in sorted(cloud.allocations.items()):
        if host in cloud.fleet.sharing_providers:
            continue
        residents = [cloud.servers[k] for k in cloud.residents.get(host, ())]
        known = {UNREAD, *(server.key for server in residents)}
        # A move's source is allocated to the migration, whose id we lack.
        moving = sum(
            bool(server.also_on) and server.key not in consumers
            for server in residents
        )
        unknown = sorted(consumers.keys() - known)
        if len(unknown) > moving:
            yield from (Orphan(host, key, consumers[key]) for key in unknown)


def _headroom(
    inputs: SearchInputs, levels: Collection[str], budget: Budget
) -> list[Headroom]:
    """Run the quick search on every domain before any full search."""
    fleet = inputs.cloud.fleet
    domains = [
        (level, name, hosts)
        for level in levels
        for name, hosts in sorted(fleet.domains(level).items())
        if any(host.state is not HostState.DOWN for host in hosts)
    ]
    quick = budget.part(budget.left)
    quick.quick = True
    found = [_if_it_failed(inputs, *domain, quick) for domain in domains]
    return [
        _if_it_failed(inputs, *domain, budget)
        if first.answer is Survival.UNDECIDED
        and not (first.code or budget.quick)
        else first
        for domain, first in zip(domains, found, strict=True)
        if first.servers
    ]


def _if_it_failed(
    inputs: SearchInputs,
    level: str,
    domain: str,
    hosts: Collection[Host],
    budget: Budget,
) -> Headroom:
    position = inputs.cloud.fleet.position
    servers = sum(len(inputs.residents(position[h.name])) for h in hosts)
    if servers and budget.left > 0:
        task = Task(inputs, [host.name for host in hosts], failing=True)
        state, least, _ = search.solve(task, budget, any_plan=True)
        if not (waiting := state.waiting()):
            if not (names := _unchecked(state)):
                return Headroom(level, domain, servers, Survival.YES)
            message = (
                f"The fit of {formatting.listed(names)} in NUMA cells and PCI "
                "devices cannot be checked."
            )
            return Headroom(
                level, domain, servers, Survival.UNDECIDED, message, UNCHECKED
            )
        if least.stranded:
            key = max(waiting, key=lambda key: bounds.fits_nowhere(state, key))
            why = stranded_servers.explained(state, key, proved=True)
            return Headroom(
                level, domain, servers, Survival.NO, why.message, why.code
            )
    return Headroom(level, domain, servers, Survival.UNDECIDED)


def _unchecked(state: SearchState) -> list[str]:
    inputs = state.inputs
    return [
        inputs.cloud.servers[key].label
        for key, host in state.moved.items()
        if inputs.uses_hardware(key) and (guest := inputs.guest(key))
        if not inputs.hardware(host).judges(guest)
    ]
