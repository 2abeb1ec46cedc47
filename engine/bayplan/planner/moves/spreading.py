"""Keeps the servers of a Heat stack apart as they move, as they were built.

A stack with no rules may still count on not being on one host.
"""

from collections import Counter

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.policy import Fill
from bayplan.model.server import Server
from bayplan.model.stack import PREFIX
from bayplan.planner.fit.columns import Ints
from bayplan.planner.fit.host_usage import NOWHERE

# A server of the same group counts for this many others of the stack.
_GROUP_WEIGHT = 8


def applies(cloud: Cloud, server: Server) -> bool:
    owner = server.deployment
    return (
        owner is not None
        and owner.name.startswith(PREFIX)
        and cloud.heat.fill is Fill.SPREAD
    )


class StackCounts:
    """How many servers each stack, and each of its groups, has on a host."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._counts: dict[object, Counter[int]] = {}

    def move(self, server: Server, source: int, host: int) -> None:
        if applies(self._cloud, server):
            for counts in self._of(server):
                counts[source] -= 1
                counts[host] += 1

    def crowding(self, server: Server, own: int) -> Ints:
        """Weigh the other servers of its stack on each host."""
        found = np.zeros(len(self._cloud.fleet), np.int64)
        weights = 1, _GROUP_WEIGHT
        for counts, weight in zip(self._of(server), weights, strict=True):
            for host, count in counts.items():
                if host != NOWHERE:
                    found[host] += weight * (count - (host == own))
        return found

    def _of(self, server: Server) -> tuple[Counter[int], Counter[int]]:
        """Count a stack when it is first needed, before any of it moves."""
        cloud, stack, counts = self._cloud, server.deployment, self._counts
        assert stack and server.member
        if stack not in counts:
            for each in cloud.servers_of(stack):
                assert each.member
                host = cloud.fleet.position.get(each.host or "", NOWHERE)
                for key in (stack, (stack, each.member.group)):
                    counts.setdefault(key, Counter())[host] += 1
        return counts[stack], counts[stack, server.member.group]
