"""What is wrong with a cloud now, and which failures it would not survive."""

from collections.abc import Collection, Iterator

from bayplan.model.cloud import UNREAD, Cloud
from bayplan.model.fleet import HOST, Host, HostState
from bayplan.model.moves import USUAL, Answer, Audit, Headroom, Orphan
from bayplan.planner.budget import Budget
from bayplan.planner.repair import bounds, search, stranding
from bayplan.planner.repair.ground import Ground
from bayplan.planner.repair.inspection import broken
from bayplan.planner.repair.recovery import check_level
from bayplan.planner.repair.task import Task

_LEVELS = (HOST, "rack")


def audit(
    cloud: Cloud,
    budget: Budget,
    levels: Collection[str] | None = None,
) -> Audit:
    """Headroom is for each domain in use: by default, each host and rack.

    Raises InvalidInput for a level that no host has.
    """
    for level in levels or ():
        check_level(cloud.fleet, level)
    ground = Ground(cloud, USUAL)
    ties = ground.book.all()
    expected = cloud.fleet.levels.union(tie.rule.level for tie in ties)
    lacking = {
        host.name: tuple(sorted(expected - {HOST} - host.topology.keys()))
        for host in cloud.fleet.hosts
    }
    return Audit(
        tuple(violation for _, violation in broken(cloud, ties)),
        tuple(_orphans(ground)),
        {host: levels for host, levels in lacking.items() if levels},
        tuple(_headroom(ground, dict.fromkeys(levels or _LEVELS), budget)),
    )


def _orphans(ground: Ground) -> Iterator[Orphan]:
    cloud = ground.cloud
    for host, consumers in sorted(cloud.allocations.items()):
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
    ground: Ground, levels: Collection[str], budget: Budget
) -> list[Headroom]:
    """Give every domain a quick look before any gets a long one."""
    fleet = ground.cloud.fleet
    domains = [
        (level, name, hosts)
        for level in levels
        for name, hosts in sorted(fleet.domains(level).items())
        if any(host.state is not HostState.DOWN for host in hosts)
    ]
    quick = budget.part(budget.left)
    quick.quick = True
    found = [_if_it_failed(ground, *domain, quick) for domain in domains]
    return [
        _if_it_failed(ground, *domain, budget)
        if first.answer is Answer.UNDECIDED and not budget.quick
        else first
        for domain, first in zip(domains, found, strict=True)
        if first.servers
    ]


def _if_it_failed(
    ground: Ground,
    level: str,
    domain: str,
    hosts: Collection[Host],
    budget: Budget,
) -> Headroom:
    position = ground.cloud.fleet.position
    servers = sum(len(ground.residents(position[h.name])) for h in hosts)
    if servers and budget.left > 0:
        task = Task(ground, [host.name for host in hosts], failing=True)
        board, least, _ = search.solve(task, budget, any_plan=True)
        if not (waiting := board.waiting()):
            return Headroom(level, domain, servers, Answer.YES)
        if least.stranded:
            key = max(waiting, key=lambda key: bounds.hopeless(board, key))
            why = stranding.explained(board, key, proved=True).message
            return Headroom(level, domain, servers, Answer.NO, why)
    return Headroom(level, domain, servers, Answer.UNDECIDED)
