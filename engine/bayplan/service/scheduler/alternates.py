"""The hosts, besides its planned one, that a stack's new server may use.

Nova's weighers may choose any of them, and its conductor turns to the rest
after a failed build without asking again. So every choice of hosts by all the
stack's servers must keep the rules, and leave what is held alone.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.policy import Fill
from bayplan.model.resources import MEMORY_MB
from bayplan.model.rule import Rule, RuleType
from bayplan.model.stack_record import StackRecord
from bayplan.planner import suitable_hosts
from bayplan.planner.verify.fit import HostUsage
from bayplan.service.state import stack_cache
from bayplan.service.state.stack_cache import StackCache


class Alternates:
    """For the server at one path of a record that has a host for it."""

    def __init__(
        self, cloud: Cloud, stacks: StackCache, record: StackRecord, path: str
    ) -> None:
        self._cloud, self._record, self._path = cloud, record, path
        self._setting = stacks.setting(record.key.project)
        deployment, self._members = stacks.grouping(record)
        own = self._members[path].group
        self._rules = [r for r in deployment.rules if own in r.members]
        self._rules += self._of_server_group()

    def taken(self) -> set[str]:
        """Return the hosts that other servers' alternates rule out."""
        record, fleet = self._record, self._cloud.fleet
        given = [
            (path, (each.slot.host, *each.alternates))
            for hosts in (record.planned_hosts, record.building)
            for path, each in hosts.items()
            if each.alternates and path != self._path
        ]
        return {
            host.name
            for rule in self._rules
            if rule.type is RuleType.ANTI_AFFINITY
            and rule.max == 1
            and not rule.soft
            for path, names in given
            if self._binds(rule, path)
            for domain in self._domains(rule, names)
            for host in fleet.domains(rule.level).get(domain or "", ())
        }

    def among(self, offered: set[str], roam: bool) -> Iterator[str]:
        """Yield them, the best first.

        Each is in the planned host's domain for every rule. If the server may
        `roam`, an anti-affinity rule also allows it one free domain, but
        never the last.
        """
        cloud, own = self._cloud, self._record.planned_hosts[self._path]
        if own.slot.host not in cloud.fleet or self._is_hinted_at():
            return
        home, hosts = cloud.fleet[own.slot.host], self._others_hosts()
        crowd = Counter(host for each in hosts.values() for host in each)
        closed = {home.name, *cloud.failing, *self._exclusive()}
        names = [n for n in offered - closed if n in cloud.fleet]
        if home.name not in cloud.unfinished:
            # Nova's weighers might choose one that a campaign will empty.
            names = [n for n in names if n not in cloud.unfinished] or names
        if self._setting.fill is Fill.PACK and MEMORY_MB in cloud.used:
            # Nova's weighers would choose an emptier one.
            used, at = cloud.used[MEMORY_MB], cloud.fleet.position
            names = [n for n in names if used[at[n]] >= used[at[home.name]]]
        occupied = {
            rule.name: {
                domain
                for path, each in hosts.items()
                if self._binds(rule, path)
                for domain in self._domains(rule, each)
            }
            for rule in self._rules
            if roam and self._lets_roam(rule)
        }
        one_is_left = False
        # Each server starts after its own host, so that few share one.
        for name in sorted(names, key=lambda n: (crowd[n], n < home.name, n)):
            host = cloud.fleet[name]
            left = [
                (rule, host.domain(rule.level))
                for rule in self._rules
                if host.domain(rule.level) != home.domain(rule.level)
            ]
            if not left:
                yield name
            elif all(
                rule.name in occupied
                and domain
                and domain not in occupied[rule.name]
                for rule, domain in left
            ) and not HostUsage(cloud, host).lacks(own.slot.resources):
                if one_is_left:
                    occupied = {}
                    yield name
                    continue
                # Heat retries a server that had no alternate, and needs it.
                one_is_left = True
                for rule, domain in left:
                    occupied[rule.name].add(domain)

    def _is_hinted_at(self) -> bool:
        """Say whether another server's planned host depends on this one's."""
        return any(
            self._path in (*spec.same_host, *spec.different_host)
            for spec in self._record.templates.wanted.servers
            if spec.path in self._record.planned_hosts
        )

    def _of_server_group(self) -> Iterator[Rule]:
        """Yield those of its server group's rules that the record lacks."""
        templates = self._record.templates
        group = stack_cache.spec_at(self._record, self._path).server_group
        if not group:
            return
        own = [g for g in templates.wanted.server_groups if g.path == group]
        uuid = templates.groups.get(group, group)
        if own and group not in templates.groups:
            rules = self._cloud.group_rules(own[0].in_nova())[1:]
        elif found := self._cloud.server_groups.get(uuid):
            rules = self._cloud.group_rules(found)
        else:
            rules = [Rule("", RuleType.AFFINITY, ())]
        members = {
            member.group
            for path, member in self._members.items()
            if stack_cache.spec_at(self._record, path).server_group == group
        }
        for rule in rules:
            name = f"/{group}@{rule.level}"
            yield dataclasses.replace(rule, name=name, members=tuple(members))

    def _lets_roam(self, rule: Rule) -> bool:
        # Other stacks would not know of an alternate under a shared rule.
        return (
            rule.type is RuleType.ANTI_AFFINITY
            and rule.max == 1
            and rule.name not in self._setting.named
        )

    def _binds(self, rule: Rule, path: str) -> bool:
        member = self._members.get(path)
        return member is not None and member.group in rule.members

    def _domains(self, rule: Rule, hosts: Iterable[str]) -> set[str | None]:
        fleet = self._cloud.fleet
        return {fleet[h].domain(rule.level) for h in hosts if h in fleet}

    def _others_hosts(self) -> Mapping[str, set[str]]:
        """Return where each of the stack's other servers is, or may go."""
        record = self._record
        found: dict[str, set[str]] = {}
        for uuid, path in record.servers.items():
            if server := self._cloud.servers.get(uuid):
                found.setdefault(path, set()).update(server.hosts)
        for hosts in (record.planned_hosts, record.building):
            for path, each in hosts.items():
                names = each.slot.host, *each.alternates
                found.setdefault(path, set()).update(names)
        found.pop(self._path, None)
        return found

    def _exclusive(self) -> Iterator[str]:
        """Yield the hosts that are exclusive under any rule but its own."""
        key, own = self._record.key, {rule.name for rule in self._rules}
        for owner, rule, hosts in suitable_hosts.exclusive_claims(self._cloud):
            if owner.key != key or rule.name not in own:
                yield from hosts
