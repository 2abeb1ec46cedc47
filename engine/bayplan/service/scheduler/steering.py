"""Steers new servers to the hosts that a campaign will not empty again."""

import itertools
from collections.abc import Mapping

from bayplan.model.cloud import Cloud
from bayplan.planner.verify.fit import HostUsage
from bayplan.service.scheduler.request_spec import RequestSpec

# A preference must not fail a boot. So it leaves Nova a host and two
# alternates, each with room for the boots that may race with this one.
_LEAST_HOSTS = 3
_COPIES = 4
# A boot is waiting, so the search for those is short.
_MOST_TRIED = 50


def preferred(
    cloud: Cloud,
    spec: RequestSpec,
    allowed: Mapping[int, str],
) -> list[int]:
    """Return the positions of the better candidates, if there are enough."""
    server, demand = cloud.servers.get(spec.server), spec.demand(cloud)
    # Cells and devices are claimed late, and a race for them is lost late.
    if spec.named or demand.guest or (server and server.host):
        return []
    better = {
        at: name
        for at, name in allowed.items()
        if name in cloud.fleet and name not in cloud.unfinished
    }
    needed = {name: _COPIES * each for name, each in demand.resources.items()}
    roomy = (
        not HostUsage(cloud, cloud.fleet[name]).lacks(needed)
        for name in itertools.islice(better.values(), _MOST_TRIED)
    )
    enough = len(better) < len(allowed) and sum(roomy) >= _LEAST_HOSTS
    return list(better) if enough else []
