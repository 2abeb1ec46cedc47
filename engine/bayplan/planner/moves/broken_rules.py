"""Which hard rules are broken, at the cost of those that are looked at."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.moves import RuleKey, Violation
from bayplan.model.rule import RuleType
from bayplan.model.server import Server
from bayplan.planner import words
from bayplan.planner.moves.domain_counts import DomainCounts
from bayplan.planner.moves.rule_instances import CAPS, RuleIndex, RuleInstance
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import Level


class RuleReport(NamedTuple):
    broken: tuple[Violation, ...]
    # The others that were looked at or for, whether or not they exist.
    unbroken: set[RuleKey]
    # Those that cannot be judged until a plan has been carried out.
    pending: set[RuleKey]


def violations(
    cloud: Cloud,
    *,
    servers: Collection[str] | None = None,
    hosts: Collection[str] | None = None,
    rules: Collection[RuleKey] | None = None,
) -> tuple[Violation, ...]:
    """Return all the broken rules, or those that concern what is named.

    A server or host concerns the rules of the servers there, and exclusive
    rules over its domains. A server that is moving counts where it is now.
    To learn whether a broken rule holds again, name it in `rules`.
    """
    return verdict(cloud, servers, hosts, rules).broken


def verdict(
    cloud: Cloud,
    servers: Collection[str] | None,
    hosts: Collection[str] | None,
    rules: Collection[RuleKey] | None,
) -> RuleReport:
    """Do as `violations`, and say also which rules are not broken."""
    book = RuleIndex(cloud)
    if servers is None and hosts is None:
        instances = book.all() if rules is None else []
    else:
        instances = concerned(cloud, book, servers or (), hosts or ())
    instances += filter(None, map(book.called, rules or ()))
    found = tuple(each for _, each in broken(cloud, dict.fromkeys(instances)))
    sound = {*(rules or ()), *(instance.key for instance in instances)}
    sound -= {each.rule for each in found}
    return RuleReport(
        found,
        sound,
        {instance.key for instance in instances if instance.pending},
    )


def concerned(
    cloud: Cloud,
    book: RuleIndex,
    servers: Collection[str],
    hosts: Collection[str],
) -> list[RuleInstance]:
    keys = {key for key in servers if key in cloud.servers}
    names = {*hosts, *(h for key in keys for h in cloud.servers[key].hosts)}
    keys.update(*(cloud.residents.get(host, ()) for host in hosts))
    instances, fleet = book.among(keys), cloud.fleet.origin
    for level in book.exclusive_levels:
        domains = {fleet[h].domain(level) for h in names if h in fleet}
        neighbours = {
            key
            for domain in filter(None, domains)
            for host in fleet.domains(level)[domain]
            for key in cloud.residents.get(host.name, ())
        }
        instances += (
            instance
            for key in neighbours
            for instance in book.of_member(key)
            if instance.rule.type is RuleType.EXCLUSIVE
            and instance.rule.level == level
        )
    return list(dict.fromkeys(instances))


def broken(
    cloud: Cloud, instances: Iterable[RuleInstance]
) -> list[tuple[RuleInstance, Violation]]:
    inspector = RuleChecker(cloud)
    return sorted(
        (
            (instance, found)
            for instance in instances
            if instance.hard and not instance.pending
            if (found := inspector.violation(instance))
        ),
        key=lambda pair: pair[0].key,
    )


class RuleChecker:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._columns = cloud, Columns(cloud.fleet)

    def violation(self, instance: RuleInstance) -> Violation | None:
        cloud, columns = self._cloud, self._columns
        counts = DomainCounts(
            instance,
            columns,
            columns.in_state(HostState.UP),
            lambda level, domain: len(
                {
                    _identity(instance, s)
                    for s in self._servers_in(level, domain)
                }
            ),
        )
        level, position = counts.level, cloud.fleet.position
        placed = [
            (server, int(level.codes[position[server.host]]))
            for server in map(cloud.servers.__getitem__, instance.sides)
            if server.host is not None and server.host in position
        ]
        for _, side, domain in {
            (_identity(instance, server), instance.sides[server.key], domain)
            for server, domain in placed
        }:
            counts.put(side, domain)
        if not (excess := counts.excess()):
            return None
        troubled = counts.troubled()
        involved = {s.key: s for s, domain in placed if domain in troubled}
        if counts.type is RuleType.EXCLUSIVE:
            for domain in troubled - {counts.unlabelled}:
                involved |= {s.key: s for s in self._servers_in(level, domain)}
        return Violation(
            instance.key,
            counts.type,
            level.name,
            excess,
            tuple(sorted(involved)),
            tuple(sorted({s.host or "" for s in involved.values()})),
            f"{instance.key} is broken: "
            f"{self._wrong(counts, involved.values())}.",
        )

    def _servers_in(self, level: Level, domain: int) -> Iterator[Server]:
        cloud = self._cloud
        for at in level.hosts_in(domain).tolist():
            name = cloud.fleet.hosts[at].name
            for key in cloud.residents.get(name, ()):
                if cloud.servers[key].host == name:
                    yield cloud.servers[key]

    def _wrong(self, counts: DomainCounts, involved: Iterable[Server]) -> str:
        level, fleet = counts.level.name, self._cloud.fleet
        hosts = [fleet[server.host or ""] for server in involved]
        if bare := sorted({h.name for h in hosts if not h.domain(level)}):
            return (
                f"members are on {words.listed(bare)}, with no {level} label"
            )
        where = words.listed(sorted({h.domain(level) or "" for h in hosts}))
        if counts.type in CAPS:
            limit = counts.instance.limit
            return f"over {limit} of its members share {level} {where}"
        if counts.type is RuleType.AFFINITY:
            return f"its members are divided between {level}s {where}"
        if counts.type is RuleType.SPREAD:
            skew = counts.instance.rule.max_skew
            return f"its members per {level} differ by more than {skew}"
        if counts.type is RuleType.APART:
            return f"its groups share {level} {where}"
        return f"other servers are in {level} {where}"


def _identity(instance: RuleInstance, server: Server) -> object:
    """Only Nova counts a server and its replacement as two."""
    if instance.nova or server.member is None:
        return server.key
    return server.project, server.member
