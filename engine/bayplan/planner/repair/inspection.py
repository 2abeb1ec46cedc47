"""Which hard rules are broken, at the cost of those that are looked at."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.moves import RuleKey, Violation
from bayplan.model.rule import RuleType
from bayplan.model.server import Server
from bayplan.planner import words
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import Level
from bayplan.planner.repair.census import Census
from bayplan.planner.repair.ties import CAPS, Rulebook, Tie


class Verdict(NamedTuple):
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
) -> Verdict:
    """Do as `violations`, and say also which rules are not broken."""
    book = Rulebook(cloud)
    if servers is None and hosts is None:
        ties = book.all() if rules is None else []
    else:
        ties = concerned(cloud, book, servers or (), hosts or ())
    ties += filter(None, map(book.called, rules or ()))
    found = tuple(each for _, each in broken(cloud, dict.fromkeys(ties)))
    sound = {*(rules or ()), *(tie.key for tie in ties)}
    sound -= {each.rule for each in found}
    return Verdict(found, sound, {tie.key for tie in ties if tie.pending})


def concerned(
    cloud: Cloud,
    book: Rulebook,
    servers: Collection[str],
    hosts: Collection[str],
) -> list[Tie]:
    keys = {key for key in servers if key in cloud.servers}
    names = {*hosts, *(h for key in keys for h in cloud.servers[key].hosts)}
    keys.update(*(cloud.residents.get(host, ()) for host in hosts))
    ties, fleet = book.among(keys), cloud.fleet.origin
    for level in book.exclusive_levels:
        domains = {fleet[h].domain(level) for h in names if h in fleet}
        neighbours = {
            key
            for domain in filter(None, domains)
            for host in fleet.domains(level)[domain]
            for key in cloud.residents.get(host.name, ())
        }
        ties += (
            tie
            for key in neighbours
            for tie in book.of_member(key)
            if tie.rule.type is RuleType.EXCLUSIVE and tie.rule.level == level
        )
    return list(dict.fromkeys(ties))


def broken(cloud: Cloud, ties: Iterable[Tie]) -> list[tuple[Tie, Violation]]:
    inspector = Inspector(cloud)
    return sorted(
        (
            (tie, found)
            for tie in ties
            if tie.hard and not tie.pending
            if (found := inspector.violation(tie))
        ),
        key=lambda pair: pair[0].key,
    )


class Inspector:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._columns = cloud, Columns(cloud.fleet)

    def violation(self, tie: Tie) -> Violation | None:
        cloud, columns = self._cloud, self._columns
        census = Census(
            tie,
            columns,
            columns.in_state(HostState.UP),
            lambda level, domain: len(
                {_identity(tie, s) for s in self._servers_in(level, domain)}
            ),
        )
        level, position = census.level, cloud.fleet.position
        placed = [
            (server, int(level.codes[position[server.host]]))
            for server in map(cloud.servers.__getitem__, tie.sides)
            if server.host is not None and server.host in position
        ]
        for _, side, domain in {
            (_identity(tie, server), tie.sides[server.key], domain)
            for server, domain in placed
        }:
            census.put(side, domain)
        if not (excess := census.excess()):
            return None
        troubled = census.troubled()
        involved = {s.key: s for s, domain in placed if domain in troubled}
        if census.type is RuleType.EXCLUSIVE:
            for domain in troubled - {census.unlabelled}:
                involved |= {s.key: s for s in self._servers_in(level, domain)}
        return Violation(
            tie.key,
            census.type,
            level.name,
            excess,
            tuple(sorted(involved)),
            tuple(sorted({s.host or "" for s in involved.values()})),
            f"{tie.key} is broken: {self._wrong(census, involved.values())}.",
        )

    def _servers_in(self, level: Level, domain: int) -> Iterator[Server]:
        cloud = self._cloud
        for at in level.hosts_in(domain).tolist():
            name = cloud.fleet.hosts[at].name
            for key in cloud.residents.get(name, ()):
                if cloud.servers[key].host == name:
                    yield cloud.servers[key]

    def _wrong(self, census: Census, involved: Iterable[Server]) -> str:
        level, fleet = census.level.name, self._cloud.fleet
        hosts = [fleet[server.host or ""] for server in involved]
        if bare := sorted({h.name for h in hosts if not h.domain(level)}):
            return (
                f"members are on {words.listed(bare)}, with no {level} label"
            )
        where = words.listed(sorted({h.domain(level) or "" for h in hosts}))
        if census.type in CAPS:
            return (
                f"over {census.tie.limit} of its members share {level} {where}"
            )
        if census.type is RuleType.AFFINITY:
            return f"its members are divided between {level}s {where}"
        if census.type is RuleType.SPREAD:
            skew = census.tie.rule.max_skew
            return f"its members per {level} differ by more than {skew}"
        if census.type is RuleType.APART:
            return f"its groups share {level} {where}"
        return f"other servers are in {level} {where}"


def _identity(tie: Tie, server: Server) -> object:
    """Only Nova counts a server and its replacement as two."""
    if tie.nova or server.member is None:
        return server.key
    return server.project, server.member
