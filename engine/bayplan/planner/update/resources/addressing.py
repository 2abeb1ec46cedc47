"""Which addresses each server is to have, and whether they can be had."""

import bisect
import dataclasses
from collections import Counter
from collections.abc import Iterator

from bayplan.model.addresses import Address, Span
from bayplan.model.deployment import Member, Reserving
from bayplan.model.errors import InvalidInput
from bayplan.model.privilege import Privilege
from bayplan.model.project_resources import MemberResources, Network, Port
from bayplan.planner.update.resources.current import (
    CurrentResources,
    Unobtainable,
)
from bayplan.planner.words import counted, listed

_MOST_NAMED = 3


class _Listed:
    """A group's static addresses on one network."""

    def __init__(self, wish: Reserving) -> None:
        # In the manifest's order.
        self.families: dict[int, list[Span]] = {}
        for span in sorted(wish.static, key=lambda span: span.version):
            self.families.setdefault(span.version, []).append(span)
        self._rising = sorted(wish.static, key=lambda s: _rank(s.first))

    def among(self, port: Port) -> dict[int, Address]:
        """Return a port's listed addresses, by family."""
        return {a.version: a for a in port.addresses if self._has(a)}

    def _has(self, address: Address) -> bool:
        at = bisect.bisect(
            self._rising, _rank(address), key=lambda s: _rank(s.first)
        )
        return at > 0 and address in self._rising[at - 1]


def _rank(address: Address) -> tuple[int, int]:
    return address.version, int(address)


class AddressBook:
    """Hands each address out once. Raises Unobtainable."""

    def __init__(
        self, current: CurrentResources, withheld: frozenset[Privilege]
    ) -> None:
        self._current = current
        self._may_choose = Privilege.CHOOSE_ADDRESSES not in withheld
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
        self._given: dict[str, set[Address]] = {}
        # By identity, since to hash a wish is to read all of it.
        self._lists: dict[int, tuple[Reserving, _Listed]] = {}
        self._offers: dict[tuple[str, str, int], Iterator[Address]] = {}
        # By network, then group: the ports for which Neutron is to choose.
        self._draws: dict[str, Counter[str]] = {}

    def existing(
        self,
        member: Member,
        wish: Reserving,
        has: MemberResources,
        server: str | None,
    ) -> Port | None:
        """Find a port that will do: its own, or its server's dynamic one."""
        network = self._current.network(member.group, wish.network)
        static = self._listed(wish)
        doubtful = self._current.doubtful.get(member, ())
        for port in (*has.ports, *self._dynamic.get(server, ()), *doubtful):
            suits = static.among(port).keys() == static.families.keys()
            if port.network == network.id and suits:
                return dataclasses.replace(port, owner=member)
        return None

    def amended(
        self,
        member: Member,
        wish: Reserving,
        has: MemberResources,
        server: str | None,
    ) -> tuple[Port, Port] | None:
        """Return a port that suits in one family, and it with the other."""
        static = self._listed(wish)
        network = self._current.network(member.group, wish.network)
        for port in (*has.ports, *self._dynamic.get(server, ())):
            if port.network == network.id and (good := static.among(port)):
                addresses = tuple(
                    good.get(version)
                    or self._next(member, wish, network, spans)
                    for version, spans in static.families.items()
                )
                return port, Port(network.id, addresses, member, port.server)
        return None

    def restore(self, port: Port, wish: Reserving) -> None:
        """A port that was deleted is made again, with the same addresses."""
        assert port.owner
        network = self._current.network(port.owner.group, wish.network)
        if stolen := sorted(
            map(str, network.taken.intersection(port.addresses))
        ):
            raise _refusal(
                port.owner.group,
                f"The port of {port.owner} on {wish.network} was deleted, "
                f"and another has taken {listed(stolen)}. Free that, or take "
                "the network out of the manifest for one apply.",
            )
        self._given.setdefault(network.id, set()).update(port.addresses)

    def new(self, member: Member, wish: Reserving) -> Port:
        network = self._current.network(member.group, wish.network)
        addresses = tuple(
            self._next(member, wish, network, spans)
            for spans in self._listed(wish).families.values()
        )
        if not addresses:
            self.draw(member.group, wish.network)
        return Port(network.id, addresses, member)

    def draw(self, group: str, word: str) -> None:
        """Count one more port whose addresses Neutron is to choose."""
        network = self._current.network(group, word)
        self._draws.setdefault(network.id, Counter())[group] += 1

    def check_pools(self) -> None:
        for network in self._current.project_resources.networks or ():
            if not (draws := self._draws.get(network.id)):
                continue
            used = network.taken | self._given.get(network.id, set())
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
                if subnets and free < draws.total():
                    told = (
                        f"The new servers of {listed(draws)} need "
                        f"{draws.total():,} more of the IPv{version} "
                        f"addresses of {network.name or network.id}, and its "
                        "pools have"
                    )
                    raise _refusal(
                        draws.most_common(1)[0][0],
                        f"{told} {free:,} left.",
                        # Neutron tells only admins how full another's is.
                        f"{told} too few left." if network.foreign else "",
                    )

    def check_listed(self, group: str, wish: Reserving) -> None:
        """A mistake is refused now, and not when the group has grown."""
        network = self._current.network(group, wish.network)
        for span in wish.static if network.subnets else ():
            subnet = next(
                (s for s in network.subnets if span.first in s.cidr), None
            )
            if subnet is None or span.last not in subnet.cidr:
                cidrs = listed(str(each.cidr) for each in network.subnets)
                problem = f"is outside the subnets of {wish.network} ({cidrs})"
            elif subnet.automatic:
                problem = f"is in {subnet.cidr}, where SLAAC chooses addresses"
            elif next(_candidates(network, [span]), None) is None:
                problem = (
                    f"is outside the pools of {wish.network}, which another "
                    "project owns"
                    if network.foreign
                    else f"is the gateway or an end of {subnet.cidr}"
                )
            else:
                continue
            raise _refusal(group, f"{span}, listed for {group}, {problem}.")

    def _listed(self, wish: Reserving) -> _Listed:
        if id(wish) not in self._lists:
            self._lists[id(wish)] = wish, _Listed(wish)
        return self._lists[id(wish)][1]

    def _next(
        self,
        member: Member,
        wish: Reserving,
        network: Network,
        spans: list[Span],
    ) -> Address:
        if network.foreign and not self._may_choose:
            raise InvalidInput(
                f"groups.{member.group}.networks: another project owns "
                f"{wish.network}, so use addresses: reserved (policy does not "
                f"allow bayplan:{Privilege.CHOOSE_ADDRESSES})"
            )
        given = self._given.setdefault(network.id, set())
        offers = self._offers.setdefault(
            (member.group, network.id, spans[0].version),
            _candidates(network, spans),
        )
        for address in offers:
            if not (
                address in given
                or address in network.taken
                or (network.id, address) in self._owners
            ):
                given.add(address)
                self._owners[network.id, address] = member
                return address
        raise _refusal(
            member.group, self._why_none(member, wish, network, spans)
        )

    def _why_none(
        self,
        member: Member,
        wish: Reserving,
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
        if more := len(clashes[_MOST_NAMED:]):
            clashes[_MOST_NAMED:] = [f"{more:,} more are taken"]
        if own:
            clashes.append(f"the group needs {counted(own, 'other')} already")
        return (
            f"No listed IPv{spans[0].version} address on {wish.network} is "
            f"left for {member}: {'; '.join(clashes)}."
        )


def _refusal(group: str, message: str, for_tenant: str = "") -> Unobtainable:
    return Unobtainable("address", f"{group}.networks", message, for_tenant)


def _candidates(network: Network, spans: list[Span]) -> Iterator[Address]:
    for span in spans:
        for part in _allowed(network, span):
            yield from (each for each in part if _usable(network, each))


def _allowed(network: Network, span: Span) -> list[Span]:
    """On another's network a project gets only what Neutron might give it."""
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
