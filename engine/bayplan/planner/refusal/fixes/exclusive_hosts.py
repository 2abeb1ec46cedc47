"""Suggests hosts to empty so that an exclusive rule can be met."""

from collections.abc import Iterator, Sequence

from bayplan.model.fleet import HOST, HostState
from bayplan.model.plan import Fix
from bayplan.planner.refusal.fixes.remedy import Remedy, with_cloud
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request
from bayplan.planner.words import listed


def emptied_hosts(
    request: Request, level: str, trials: Trials
) -> Remedy | None:
    """Find domains to empty, among those that have the fewest servers."""
    domains = [name for _, name in sorted(_occupied(request, level))]

    def enough(some: Sequence[str]) -> bool:
        return bool(some) and trials.fits(
            _empty(request, level, some).apply(request)
        )

    count = trials.least(len(domains), lambda n: enough(domains[:n]))
    if count is None:
        return None
    needed, _ = trials.fewest(domains[:count][::-1], enough)
    return _empty(request, level, sorted(needed))


def _occupied(request: Request, level: str) -> Iterator[tuple[int, str]]:
    """Yield the server count and name of each domain that can be emptied."""
    cloud = request.cloud
    # Moving one of these would change the request itself.
    staying = set(cloud.members.get(request.deployment.key, ())).union(
        *(
            wanted.server_group.members
            for wanted in request.groups.values()
            if wanted.server_group
        )
    )
    for name, hosts in cloud.fleet.domains(level).items():
        occupants = set[str]().union(*(cloud.occupants(h.name) for h in hosts))
        usable = any(host.state is HostState.UP for host in hosts)
        if occupants and usable and staying.isdisjoint(occupants):
            yield len(occupants), name


def _empty(request: Request, level: str, domains: Sequence[str]) -> Remedy:
    fleet = request.cloud.fleet
    hosts = [
        host.name
        for name in domains
        for host in fleet.domains(level)[name]
        if request.cloud.occupants(host.name)
    ]

    def apply(request: Request) -> Request:
        cloud = request.cloud
        allocations, residents = dict(cloud.allocations), dict(cloud.residents)
        used = {name: column.copy() for name, column in cloud.used.items()}
        for host in hosts:
            allocations.pop(host, None)
            residents.pop(host, None)
            for column in used.values():
                column[fleet.position[host]] = 0
        return with_cloud(
            request, allocations=allocations, residents=residents, used=used
        )

    which = listed(d if level == HOST else f"{level} {d}" for d in domains)
    changes = tuple({"host": host, "empty": True} for host in hosts)
    return Remedy(Fix("empty-hosts", f"Empty {which}.", True, changes), apply)
