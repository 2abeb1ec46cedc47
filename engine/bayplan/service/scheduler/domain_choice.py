"""Chooses the domains for the next servers under some rule instances.

Nova's weighers choose among the hosts that the filter allows, and its
conductor turns to the rest after a failed build. So a server is allowed the
hosts of one domain only, and can be counted there before it lands.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.resources import MEMORY_MB, Amounts
from bayplan.model.server import Server
from bayplan.planner.fit.columns import Columns, Ints, Level, Mask
from bayplan.planner.rules.domain_counts import DomainCounts
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.verify.fit import HostUsage
from bayplan.service.scheduler.pending_choices import Choice
from bayplan.tracker.server_allocations import BUILDING

# A boot is waiting, so the search for a host with room is short.
_MOST_TRIED = 50


class Chosen(NamedTuple):
    # One for each server.
    hosts: list[str]
    # Whether each is known to have room, and to pass Nova's own rule.
    sure: bool
    # The soft instances that the first server breaks.
    broken: list[RuleInstance]


class DomainChoice:
    """For one server, and any that follow it in the same request.

    Each of the `occupied` hosts has a member, which the cloud may lack.
    """

    def __init__(
        self,
        cloud: Cloud,
        instances: Iterable[RuleInstance],
        key: str,
        pending: Mapping[str, Choice],
        occupied: Collection[str] = (),
    ) -> None:
        self._cloud, self._columns = cloud, Columns(cloud.fleet)
        self._key, self._pending = key, pending
        server = cloud.servers.get(key)
        self._own = server.hosts if server else ()
        moving = server and server.state != BUILDING
        self._source = server.host if server and moving else None
        self._at_source = self._columns.mask(filter(None, [self._source]))
        others = set(occupied).difference(self._own)
        counts = [self._counted(each, others) for each in instances]
        # Nova keeps its own, and Bayplan only avoids running into them.
        self._novas = [
            c for c in counts if c.instance.nova and c.instance.hard
        ]
        self._soft_novas = [
            c for c in counts if c.instance.nova and not c.instance.hard
        ]
        self._counts = [c for c in counts if not c.instance.nova]

    def open_among(self, offered: Iterable[str]) -> set[str]:
        """Return the hosts that keep the hard rules, or make none worse."""
        return self._names(self._columns.mask(offered) & self._open())

    def choose(
        self,
        offered: Iterable[str],
        count: int,
        needs: Amounts,
        coming: Mapping[str, Choice],
    ) -> Chosen | None:
        """Return None if the hard rules leave too few places. Call it once.

        The choices that are `coming`, under any rules, take room.
        """
        cloud, columns = self._cloud, self._columns
        able, failing = columns.mask(offered), columns.mask(cloud.failing)
        used = cloud.used.get(MEMORY_MB, 0)
        free = columns.usable(MEMORY_MB, cloud.policy) - used
        taken = Counter(
            host
            for key, choice in coming.items()
            if not ((server := cloud.servers.get(key)) and server.host)
            for host in choice.hosts
        )
        hosts: list[str] = []
        sure, broken = True, []
        for _ in range(count):
            if not len(at := np.flatnonzero(able & self._open())):
                return None
            barred = ~self._passing(self._novas)
            penalties = self._penalties(self._counts)
            # As among Nova's weighers, a failed build outweighs a soft rule.
            ranks = (
                barred,
                failing,
                ~self._passing(self._counts),
                *self._penalties(self._soft_novas).values(),
                *penalties.values(),
                self._at_source,
                ~self._beside([self._source or ""], hard_only=True),
                -free,
            )
            best = at[np.lexsort([rank[at] for rank in reversed(ranks)])]
            roomy = (
                each
                for each in best[:_MOST_TRIED].tolist()
                if not barred[each] and self._has_room(each, needs, taken)
            )
            found = next(roomy, None)
            sure &= found is not None
            found = int(best[0]) if found is None else found
            if not hosts:
                broken = [
                    instance
                    for instance, penalty in penalties.items()
                    if penalty[found] and not instance.hard
                ]
            hosts.append(cloud.fleet.hosts[found].name)
            taken[hosts[-1]] += 1
            for counts in (*self._novas, *self._soft_novas, *self._counts):
                counts.put(self._side(counts), int(counts.level.codes[found]))
        return Chosen(hosts, sure, broken)

    def beside(self, hosts: Sequence[str], hard_only: bool) -> set[str]:
        """Return the hosts that the rules do not tell from one of these."""
        return self._names(self._beside(hosts, hard_only))

    def _counted(
        self, instance: RuleInstance, occupied: Collection[str]
    ) -> DomainCounts:
        """Count all members but this one, wherever they are or may go."""
        counts = DomainCounts(instance, self._columns)
        places = [(side, [host]) for side, host in instance.held]
        for key in {*instance.sides, *self._pending} - {self._key}:
            server, side = (
                self._cloud.servers.get(key),
                instance.sides.get(key),
            )
            hosts = self._hosts_of(server) if server else []
            if choice := self._pending.get(key):
                first, *later = choice.hosts
                landed = hosts and choice.state == BUILDING
                hosts += [] if landed else [first]
                places += [(side or 0, [host]) for host in later]
            places.append((side or 0, hosts))
        for side, hosts in places:
            for domain in set(self._domains(counts.level, hosts)):
                counts.put(side, domain)
        least = Counter(self._domains(counts.level, occupied))
        for domain, members in least.items():
            if (unseen := members - counts.by_domain.get(domain, 0)) > 0:
                counts.put(0, domain, unseen)
        return counts

    def _hosts_of(self, server: Server) -> list[str]:
        """An evacuated server has only an allocation on its dead host."""
        fleet = self._cloud.fleet
        return [
            name
            for name in server.hosts
            if name == server.host
            or (name in fleet and fleet[name].state is not HostState.DOWN)
        ]

    def _open(self) -> Mask:
        hosts = np.ones(len(self._cloud.fleet), np.bool_)
        for counts in self._counts:
            if counts.instance.hard:
                sources = self._domains(counts.level, [self._source or ""])
                hosts &= self._keeping(counts, next(iter(sources), None))
        return hosts | self._at_source

    def _passing(self, every: Iterable[DomainCounts]) -> Mask:
        """Return where hard rules hold, with no allowance for a source."""
        hosts = np.ones(len(self._cloud.fleet), np.bool_)
        for counts in every:
            if counts.instance.hard:
                hosts &= self._keeping(counts, None)
        return hosts

    def _keeping(self, counts: DomainCounts, source: int | None) -> Mask:
        if counts.instance.holds_throughout:
            domains = counts.open_domains(self._side(counts), source)
        else:
            excess = counts.excess_by_target(None)
            now = counts.excess() if source is None else excess[source]
            domains = excess <= now
        domains[counts.level.unlabelled] = False
        hosts: Mask = domains[counts.level.codes]
        return hosts

    def _penalties(
        self, every: Iterable[DomainCounts]
    ) -> dict[RuleInstance, Ints]:
        return {
            counts.instance: found[counts.level.codes]
            for counts in every
            if (found := counts.penalties(self._side(counts), None))
            is not None
        }

    def _beside(self, hosts: Sequence[str], hard_only: bool) -> Mask:
        position = self._cloud.fleet.position
        found = np.zeros(len(position), np.bool_)
        for at in {position[host] for host in hosts if host in position}:
            alike = np.ones(len(position), np.bool_)
            for counts in self._counts:
                if counts.instance.hard or not hard_only:
                    alike &= counts.level.codes == counts.level.codes[at]
            found |= alike
        return found

    def _has_room(self, at: int, needs: Amounts, taken: Counter[str]) -> bool:
        """Nova has offered it, so it has room unless others are coming."""
        host = self._cloud.fleet.hosts[at]
        if not (others := taken[host.name]):
            return True
        together = {name: n * (others + 1) for name, n in needs.items()}
        return not HostUsage(self._cloud, host).lacks(together)

    def _side(self, counts: DomainCounts) -> int:
        return counts.instance.sides.get(self._key, 0)

    def _domains(self, level: Level, hosts: Iterable[str]) -> list[int]:
        position = self._cloud.fleet.position
        return [int(level.codes[position[h]]) for h in hosts if h in position]

    def _names(self, mask: Mask) -> set[str]:
        hosts = self._cloud.fleet.hosts
        return {hosts[at].name for at in np.flatnonzero(mask).tolist()}
