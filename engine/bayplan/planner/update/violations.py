"""Which of the servers that stay on their hosts break a rule."""

from collections.abc import Collection, Sequence

import numpy as np

from bayplan.model.draft import Draft
from bayplan.model.rule import Rule
from bayplan.model.server import Server
from bayplan.planner.fit.columns import Columns, Ints, Mask
from bayplan.planner.request import Request
from bayplan.planner.rules import instances
from bayplan.planner.rules.domain_counts import DomainCounts
from bayplan.planner.rules.rule_types import Kind


class Violations:
    """Judges one rule for any subset of a list of servers.

    `servers` are the positions in that list of those that the rule binds.
    Masks that are passed in cover the list, and results cover `servers`.
    """

    def __init__(
        self, counts: DomainCounts, servers: Ints, domains: Ints, sides: Ints
    ) -> None:
        self.rule, self.kind = counts.instance.rule, counts.kind
        self.servers, self.domains, self.sides = servers, domains, sides
        self.level = counts.level
        self._counts, self._counted = counts, np.zeros(len(servers), np.bool_)

    def offenders(self, staying: Mask) -> Mask:
        """Return servers whose leaving would help; none if the rule holds."""
        self._count(here := staying[self.servers])
        return here & self._counts.misplaced(self.domains, self.sides)

    def count_all(self) -> None:
        self._count(np.ones(len(self.servers), np.bool_))

    def _count(self, here: Mask) -> None:
        changed = np.flatnonzero(here != self._counted)
        rows = self.sides[changed], self.domains[changed], here[changed]
        for side, domain, stays in np.transpose(rows).tolist():
            self._counts.put(side, domain, 1 if stays else -1)
        self._counted = here

    def remove(self, row: int) -> None:
        """Stop counting one of `servers`, after `count_all`."""
        self._counts.put(int(self.sides[row]), int(self.domains[row]), -1)
        self._counted[row] = False

    def misplaced(self, rows: Ints) -> Mask:
        """Like `offenders`, for some of `servers` as they are counted now."""
        return self._counts.misplaced(self.domains[rows], self.sides[rows])


def of_rules(
    request: Request, servers: Sequence[Server], rules: Sequence[Rule]
) -> list[Violations]:
    """Return one for each rule that has a member among the servers."""
    if not servers or not rules:
        return []
    fleet, deployment = request.cloud.fleet, request.deployment.on_hosts()
    hosts = np.array([fleet.position[s.hosts[0]] for s in servers], np.int64)
    by_group: dict[str, list[int]] = {}
    for at, server in enumerate(servers):
        assert server.member
        by_group.setdefault(server.member.group, []).append(at)
    columns, found, shared = Columns(fleet), [], None
    for rule in rules:
        if by_group.keys().isdisjoint(rule.members):
            continue
        instance = instances.in_deployment(rule, deployment)
        by_side = [
            [at for name in names for at in by_group.get(name, ())]
            for names in instance.groups_by_side(by_group)
        ]
        bound = np.array([at for side in by_side for at in side], np.int64)
        sides = np.repeat(np.arange(len(by_side)), list(map(len, by_side)))
        counts = DomainCounts(instance, columns)
        domains = counts.level.codes[hosts[bound]]
        if instance.kind is Kind.EXCLUSIVE:
            # Others' servers cannot be moved, so a member that shares a
            # domain with one has to leave, as from an unlabelled host.
            if shared is None:
                shared = columns.mask(_hosts_used_by_others(request))
            must_leave = counts.level.total(shared)[domains] > 0
            domains[must_leave & (sides == 0)] = counts.level.unlabelled
        found.append(Violations(counts, bound, domains, sides))
    return found


def _hosts_used_by_others(request: Request) -> Collection[str]:
    draft = Draft(request.cloud)
    for key in request.cloud.members.get(request.deployment.key, ()):
        draft.remove(key)
    cloud = draft.build()
    return {*cloud.allocations, *cloud.residents}.union(
        *cloud.ledger.held.values()
    )
