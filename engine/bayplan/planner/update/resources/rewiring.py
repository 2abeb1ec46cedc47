"""What limits a server that is given other networks or addresses in place.

Nova attaches a port on the host that the server has, and before any move.
"""

from collections.abc import Iterator

from bayplan.model import member_ports, port_demands
from bayplan.model.cloud import Cloud
from bayplan.model.networking import PortNeeds
from bayplan.planner.fit import host_filters
from bayplan.planner.fit.columns import Columns
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.update.diff.pair import Pair


def obstacles(cloud: Cloud, pair: Pair) -> Iterator[str]:
    if not all(_segments(cloud, pair)):
        yield (
            f"{pair.member} cannot be given its networks or addresses in "
            "place: its host is on no segment that has them. Recreate it."
        )


def filters(columns: Columns, cloud: Cloud, pair: Pair) -> list[HostFilter]:
    """Keep a server that then moves to the segments that it has joined."""
    return list(host_filters.for_segments(columns, _segments(cloud, pair), ""))


def warnings(cloud: Cloud, pair: Pair) -> Iterator[str]:
    had = {port.guarantees for port in pair.ports}
    if any(p.guarantees and p.guarantees not in had for p in _of(cloud, pair)):
        yield (
            f"Whether the host of {pair.member} can guarantee the QoS minimum "
            "of its new port is not judged."
        )


def _segments(cloud: Cloud, pair: Pair) -> list[frozenset[str]]:
    """For each routed port, return its segments that the present host has."""
    if not (ports := _of(cloud, pair)):
        return []
    own = {each.name for each in cloud.fleet.aggregates_of(pair.host or "")}
    found = port_demands.segments(ports, cloud.fleet)
    return [names & own for names in found if names]


def _of(cloud: Cloud, pair: Pair) -> tuple[PortNeeds, ...]:
    if not (pair.is_rewired and pair.host):
        return ()
    requests = member_ports.requests(pair.group)
    return pair.new_ports or cloud.networking.needs(requests)
