"""Finds and describes the hard rules that a cloud's servers break now."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, assert_never

from bayplan.model.cloud import Cloud
from bayplan.model.moves import RuleKey, Violation
from bayplan.model.server import Server
from bayplan.planner import formatting
from bayplan.planner.fit.columns import Columns, Level
from bayplan.planner.rules.domain_counts import DomainCounts
from bayplan.planner.rules.instances import RuleIndex, RuleInstance
from bayplan.planner.rules.rule_types import Kind


class RuleReport(NamedTuple):
    broken: tuple[Violation, ...]
    # The others that were checked or asked for, whether or not they exist.
    unbroken: set[RuleKey]
    # Those that cannot be judged until a plan has been carried out.
    pending: set[RuleKey]


def verdict(
    cloud: Cloud,
    servers: Collection[str] | None = None,
    hosts: Collection[str] | None = None,
    rules: Collection[RuleKey] | None = None,
) -> RuleReport:
    """Check all the rules, or those that concern what is named.

    A server or host concerns the rules of the servers there, and exclusive
    rules over its domains. A server that is moving counts where it is now.
    To learn whether a broken rule holds again, name it in `rules`.
    """
    index = RuleIndex(cloud)
    if servers is None and hosts is None:
        instances = index.all() if rules is None else []
    else:
        instances = concerned(cloud, index, servers or (), hosts or ())
    instances += filter(None, map(index.called, rules or ()))
    found = tuple(each for _, each in broken(cloud, dict.fromkeys(instances)))
    sound = {*(rules or ()), *(instance.key for instance in instances)}
    sound -= {each.rule for each in found}
    pending = {each.key for each in instances if each.pending}
    return RuleReport(found, sound, pending)


def concerned(
    cloud: Cloud,
    index: RuleIndex,
    servers: Collection[str],
    hosts: Collection[str],
) -> list[RuleInstance]:
    """Return the rule instances that these servers and hosts can affect."""
    keys = {key for key in servers if key in cloud.servers}
    names = {*hosts, *(h for key in keys for h in cloud.servers[key].hosts)}
    keys.update(*(cloud.residents.get(host, ()) for host in hosts))
    instances, fleet = index.among(keys), cloud.fleet.origin
    for level in index.exclusive_levels:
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
            for instance in index.of_member(key)
            if instance.kind is Kind.EXCLUSIVE and instance.rule.level == level
        )
    return list(dict.fromkeys(instances))


def broken(
    cloud: Cloud, instances: Iterable[RuleInstance]
) -> list[tuple[RuleInstance, Violation]]:
    checker = RuleChecker(cloud)
    due = (each for each in instances if each.hard and not each.pending)
    found = [(each, v) for each in due if (v := checker.violation(each))]
    return sorted(found, key=lambda pair: pair[0].key)


class RuleChecker:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._columns = cloud, Columns(cloud.fleet)

    def violation(self, instance: RuleInstance) -> Violation | None:
        cloud, counts = self._cloud, DomainCounts(instance, self._columns)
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
        if instance.kind is Kind.EXCLUSIVE:
            for domain, members in list(counts.by_domain.items()):
                inside = self._servers_in(level, domain)
                everyone = {_identity(instance, server) for server in inside}
                counts.put(1, domain, len(everyone) - members)
        if not (excess := counts.excess()):
            return None
        domains = counts.broken_domains()
        involved = {s.key: s for s, domain in placed if domain in domains}
        if counts.kind is Kind.EXCLUSIVE:
            for domain in domains - {level.unlabelled}:
                involved |= {s.key: s for s in self._servers_in(level, domain)}
        return Violation(
            instance.key,
            instance.rule.type,
            level.name,
            excess,
            tuple(sorted(involved)),
            tuple(sorted({s.host or "" for s in involved.values()})),
            f"{instance.label} is broken: "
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
            names = formatting.listed(bare)
            return f"members are on {names}, with no {level} label"
        domains = {host.domain(level) or "" for host in hosts}
        where = formatting.listed(sorted(domains))
        limit = counts.instance.limit
        match counts.kind:
            case Kind.CAP:
                return f"over {limit} of its members share {level} {where}"
            case Kind.TOGETHER:
                return f"its members are divided between {level}s {where}"
            case Kind.SPREAD:
                return f"its members per {level} differ by more than {limit}"
            case Kind.APART:
                return f"its groups share {level} {where}"
            case Kind.EXCLUSIVE:
                return f"other servers are in {level} {where}"
            case _:
                assert_never(counts.kind)


def _identity(instance: RuleInstance, server: Server) -> object:
    """Return what counts as one server.

    Only Nova's groups count an original and its replacement as two.
    """
    if instance.server_group or server.member is None:
        return server.key
    return server.project, server.member
