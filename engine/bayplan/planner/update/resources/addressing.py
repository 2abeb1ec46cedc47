"""Assigns reserved IP addresses to members, and checks that they are free."""

import bisect
import dataclasses
from collections import Counter
from collections.abc import Iterator

from bayplan.model.addresses import Address, Span
from bayplan.model.deployment import Member, Reserving
from bayplan.model.errors import InvalidInput
from bayplan.model.plan_options import PlanOptions
from bayplan.model.privilege import Privilege
from bayplan.model.project_resources import MemberResources, Network, Port
from bayplan.planner.formatting import counted, listed
from bayplan.planner.update.resources.current import (
    CurrentResources,
    Unobtainable,
)

_MAX_NAMED = 3


class _StaticAddresses:
    """A group's static addresses on one network."""

    def __init__(self, spec: Reserving) -> None:
        # In the manifest's order.
        self.families: dict[int, list[Span]] = {}
        for span in sorted(spec.static, key=lambda span: span.version):
            self.families.setdefault(span.version, []).append(span)
        self._sorted = sorted(spec.static, key=lambda s: _rank(s.first))

    def among(self, port: Port) -> dict[int, Address]:
        """Return a port's listed addresses, by family."""
        return {a.version: a for a in port.addresses if self._has(a)}

    def _has(self, address: Address) -> bool:
        at = bisect.bisect(
            self._sorted, _rank(address), key=lambda s: _rank(s.first)
        )
        return at > 0 and address in self._sorted[at - 1]


def _rank(address: Address) -> tuple[int, int]:
    return address.version, int(address)


class AddressAllocator:
    """Assigns each address at most once. Raises Unobtainable."""

    def __init__(
        self, current: CurrentResources, options: PlanOptions
    ) -> None:
        self._current = current
        self._may_choose = Privilege.CHOOSE_ADDRESSES not in options.withheld
        self._released = {(p.owner, p.network): p for p in options.released}
        ours = (port for has in current.has.values() for port in has.ports)
        self._owners = {
            (port.network, address): port.owner
            for port in (*(current.project_resources.ports or ()), *ours)
            for address in port.addresses
            if port.owner
        }
        self._dynamic: dict[str | None, list[Port]] = {}
        for port in current.project_resources.ports or ():
            if port.server and not port.owner:
                self._dynamic.setdefault(port.server, []).append(port)
        self._assigned: dict[str, set[Address]] = {}
        # Keyed by identity, since hashing a long address list is slow.
        self._lists: dict[int, tuple[Reserving, _StaticAddresses]] = {}
        self._unused: dict[tuple[str, str, int], Iterator[Address]] = {}
        # By network, then group: how many ports need an address from Neutron.
        self._pool_demand: dict[str, Counter[str]] = {}

    def existing(
        self,
        member: Member,
        spec: Reserving,
        has: MemberResources,
        server: str | None,
    ) -> Port | None:
        """Find a suitable port: the member's, or its server's dynamic one."""
        network = self._current.network(member.group, spec.network)
        static = self._static(spec)
        unproven = self._current.unproven.get(member, ())
        for port in (*has.ports, *self._dynamic.get(server, ()), *unproven):
            matches = static.among(port).keys() == static.families.keys()
            if port.network == network.id and matches:
                return dataclasses.replace(port, owner=member)
        return None

    def amended(
        self,
        member: Member,
        spec: Reserving,
        has: MemberResources,
        server: str | None,
    ) -> tuple[Port, Port] | None:
        """Return a port that matches in one IP version, and its new form."""
        static = self._static(spec)
        network = self._current.network(member.group, spec.network)
        for port in (*has.ports, *self._dynamic.get(server, ())):
            if port.network == network.id and (good := static.among(port)):
                addresses = tuple(
                    good.get(version)
                    or self._next(member, spec, network, spans)
                    for version, spans in static.families.items()
                )
                return port, Port(network.id, addresses, member, port.server)
        return None

    def relabelled(self, port: Port, server: str | None) -> Port | None:
        """Find a reserved port that its server has, but with other labels."""
        for each in self._dynamic.get(server, ()) if port.id else ():
            if port.id == each.id and port.addresses == each.addresses:
                return dataclasses.replace(each, owner=port.owner)
        return None

    def restore(self, port: Port, spec: Reserving) -> None:
        """Claim a deleted port's addresses, so that it can be recreated."""
        assert port.owner
        network = self._current.network(port.owner.group, spec.network)
        if taken := sorted(map(str, network.taken & set(port.addresses))):
            raise _refusal(
                port.owner.group,
                f"The port of {port.owner} on {spec.network} was deleted, "
                f"and another has taken {listed(taken)}. Free that, or take "
                "the network out of the manifest for one apply.",
            )
        self._assigned.setdefault(network.id, set()).update(port.addresses)

    def new(self, member: Member, spec: Reserving) -> Port:
        network = self._current.network(member.group, spec.network)
        if port := self._as_released(member, spec, network):
            return port
        addresses = tuple(
            self._next(member, spec, network, spans)
            for spans in self._static(spec).families.values()
        )
        if not addresses:
            self.count_dynamic(member.group, spec.network)
        return Port(network.id, addresses, member)

    def count_dynamic(self, group: str, name: str) -> None:
        """Count one more port whose addresses Neutron is to choose."""
        network = self._current.network(group, name)
        self._pool_demand.setdefault(network.id, Counter())[group] += 1

    def check_pools(self) -> None:
        for network in self._current.project_resources.networks or ():
            if not (demand := self._pool_demand.get(network.id)):
                continue
            used = network.taken | self._assigned.get(network.id, set())
            for version in (4, 6):
                subnets = [
                    subnet
                    for subnet in network.subnets
                    if subnet.cidr.version == version and not subnet.automatic
                ]
                free = sum(
                    pool.size - sum(address in pool for address in used)
                    for subnet in subnets
                    for pool in subnet.pools
                )
                if subnets and free < demand.total():
                    prefix = (
                        f"The new servers of {listed(demand)} need "
                        f"{demand.total():,} more of the IPv{version} "
                        f"addresses of {network.name or network.id}, and its "
                        "pools have"
                    )
                    raise _refusal(
                        demand.most_common(1)[0][0],
                        f"{prefix} {free:,} left.",
                        # Only admins may see usage of a shared network.
                        f"{prefix} too few left." if network.foreign else "",
                    )

    def check_listed(self, group: str, spec: Reserving) -> None:
        """Check all static addresses now, before the group grows into them."""
        network = self._current.network(group, spec.network)
        for span in spec.static if network.subnets else ():
            inside = (s for s in network.subnets if span.first in s.cidr)
            subnet = next(inside, None)
            if subnet is None or span.last not in subnet.cidr:
                cidrs = listed(str(each.cidr) for each in network.subnets)
                problem = f"is outside the subnets of {spec.network} ({cidrs})"
            elif subnet.automatic:
                problem = f"is in {subnet.cidr}, where SLAAC chooses addresses"
            elif next(_candidates(network, [span]), None) is None:
                problem = (
                    f"is outside the pools of {spec.network}, which another "
                    "project owns"
                    if network.foreign
                    else f"is the gateway or an end of {subnet.cidr}"
                )
            else:
                continue
            raise _refusal(group, f"{span}, listed for {group}, {problem}.")

    def _as_released(
        self, member: Member, spec: Reserving, network: Network
    ) -> Port | None:
        """Return a released port that a rollback can give back as it was."""
        port, static = (
            self._released.get((member, network.id)),
            self._static(spec),
        )
        if not port or static.among(port).keys() != static.families.keys():
            return None
        # One that Bayplan had borrowed has outlived its release.
        free = Port(network.id, port.addresses, id=port.id)
        if free in (self._current.project_resources.ports or ()):
            return dataclasses.replace(free, owner=member)
        if network.foreign and not self._may_choose:
            return None
        assigned = self._assigned.setdefault(network.id, set())
        if any(a in assigned or a in network.taken for a in port.addresses):
            return None
        assigned.update(port.addresses)
        return Port(network.id, port.addresses, member)

    def _static(self, spec: Reserving) -> _StaticAddresses:
        if id(spec) not in self._lists:
            self._lists[id(spec)] = spec, _StaticAddresses(spec)
        return self._lists[id(spec)][1]

    def _next(
        self,
        member: Member,
        spec: Reserving,
        network: Network,
        spans: list[Span],
    ) -> Address:
        if network.foreign and not self._may_choose:
            raise InvalidInput(
                f"groups.{member.group}.networks: another project owns "
                f"{spec.network}, so use addresses: reserved (policy does not "
                f"allow bayplan:{Privilege.CHOOSE_ADDRESSES})"
            )
        assigned = self._assigned.setdefault(network.id, set())
        unused = self._unused.setdefault(
            (member.group, network.id, spans[0].version),
            _candidates(network, spans),
        )
        for address in unused:
            if not (
                address in assigned
                or address in network.taken
                or (network.id, address) in self._owners
            ):
                assigned.add(address)
                self._owners[network.id, address] = member
                return address
        why = self._why_none_left(member, spec, network, spans)
        raise _refusal(member.group, why)

    def _why_none_left(
        self,
        member: Member,
        spec: Reserving,
        network: Network,
        spans: list[Span],
    ) -> str:
        own, clashes = 0, []
        for address in _candidates(network, spans):
            owner = self._owners.get((network.id, address))
            if owner and owner != member and owner[:2] == member[:2]:
                own += 1
            elif owner:
                clashes.append(f"{address} is reserved for {owner}")
            else:
                clashes.append(f"{address} is in use by another port")
        if more := len(clashes[_MAX_NAMED:]):
            clashes[_MAX_NAMED:] = [f"{more:,} more are taken"]
        if own:
            clashes.append(f"the group needs {counted(own, 'other')} already")
        return (
            f"No listed IPv{spans[0].version} address on {spec.network} is "
            f"left for {member}: {'; '.join(clashes)}."
        )


def _refusal(group: str, message: str, for_tenant: str = "") -> Unobtainable:
    return Unobtainable("address", f"{group}.networks", message, for_tenant)


def _candidates(network: Network, spans: list[Span]) -> Iterator[Address]:
    for span in spans:
        for part in _allowed(network, span):
            yield from (each for each in part if _usable(network, each))


def _allowed(network: Network, span: Span) -> list[Span]:
    """Limit a span to the allocation pools on another project's network."""
    if not network.foreign:
        return [span]
    pools = (pool for subnet in network.subnets for pool in subnet.pools)
    return [
        Span(
            max(pool.first, span.first, key=int),
            min(pool.last, span.last, key=int),
        )
        for pool in pools
        if pool.first in span or span.first in pool
    ]


def _usable(network: Network, address: Address) -> bool:
    for subnet in network.subnets:
        block = subnet.cidr
        last = block[-1] if block.version == 4 else None
        if address in (subnet.gateway, block[0], last) and not any(
            address in pool for pool in subnet.pools
        ):
            return False
    return True
