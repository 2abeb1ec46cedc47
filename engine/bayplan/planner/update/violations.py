"""Which of the servers that stay put are in a rule's way."""

from collections.abc import Collection, Mapping, Sequence
from typing import assert_never

import numpy as np

from bayplan.model.deployment import Deployment
from bayplan.model.rule import Rule, RuleType
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import Ints, Mask
from bayplan.planner.placement.rules import quorum_limit, spread_domains


class Violations:
    """One rule over existing servers, given by their groups and hosts.

    Servers still to be placed are taken to go wherever the rule likes.
    """

    def __init__(
        self,
        rule: Rule,
        deployment: Deployment,
        columns: Columns,
        hosts: Ints,
        by_group: Mapping[str, Sequence[int]],
        strangers: Collection[str],
    ) -> None:
        self.rule = rule
        exclusive = rule.type is RuleType.EXCLUSIVE
        names = list(by_group if exclusive else rule.members)
        listed = [by_group.get(name, ()) for name in names]
        # Positions among all the servers, of those that the rule is about.
        self.servers = np.array([at for ats in listed for at in ats], np.int64)
        sides = [n not in rule.members for n in names]
        self._sides = np.repeat(
            np.array(sides if exclusive else range(len(names)), np.int64),
            [len(each) for each in listed],
        )
        level = columns.level(rule.level)
        codes = level.codes[hosts[self.servers]]
        self._unlabelled = codes == level.size - 1
        domains, self._domains = np.unique(codes, return_inverse=True)
        groups = [deployment.groups[name] for name in rule.members]
        self._final = sum(group.count for group in groups)
        if exclusive:
            self._shared = level.total(columns.mask(strangers))[codes] > 0
        if rule.type is RuleType.SPREAD:
            floored = spread_domains(columns, level, groups)
            self._floored = floored[domains]
            self._width = int(floored.sum())

    def crowding(self, staying: Mask) -> Ints:
        """Return how many share each server's domain, where fewer is best."""
        counts = self._counts(staying[self.servers])[self._domains]
        together = (RuleType.AFFINITY, RuleType.EXCLUSIVE, RuleType.APART)
        return counts * (self.rule.type not in together)

    def offenders(self, staying: Mask) -> Mask:
        """Return servers whose leaving would help; none if the rule holds."""
        here = staying[self.servers]
        if not here.any():
            return here
        rule, unlabelled = self.rule, self._unlabelled
        counts = self._counts(here & ~unlabelled)
        company = counts[self._domains]
        match rule.type:
            case RuleType.ANTI_AFFINITY:
                wrong = company > rule.max
            case RuleType.QUORUM:
                wrong = company > quorum_limit(self._final)
            case RuleType.AFFINITY:
                wrong = self._domains != counts.argmax()
            case RuleType.SPREAD:
                wrong = (company == counts.max()) & self._lopsided(counts)
            case RuleType.APART:
                wrong = self._outnumbered(here)
            case RuleType.EXCLUSIVE:
                members = self._sides == 0
                must_go = members & (self._shared | unlabelled)
                sharing = self._outnumbered(here & ~must_go) & ~unlabelled
                wrong, unlabelled = sharing, must_go
            case _:
                assert_never(rule.type)
        found: Mask = here & (wrong | unlabelled)
        return found

    def _counts(self, here: Mask) -> Ints:
        size = int(self._domains.max(initial=0)) + 1
        return np.bincount(self._domains[here], minlength=size)

    def _lopsided(self, counts: Ints) -> bool:
        """Whether too few servers are left to fill the emptier domains."""
        floor = max(0, int(counts.max()) - self.rule.max_skew)
        inside = counts[self._floored]
        lacking = int(np.maximum(floor - inside, 0).sum())
        lacking += floor * (self._width - len(inside))
        return lacking > max(0, self._final - int(counts.sum()))

    def _outnumbered(self, here: Mask) -> Mask:
        """Find those who are not of the largest side in their domain."""
        cells, cell_of = np.unique(
            np.stack([self._domains, self._sides]), axis=1, return_inverse=True
        )
        cell_of = cell_of.reshape(-1)
        # A tie goes to the earlier side.
        size = np.bincount(cell_of[here], minlength=cells.shape[1])
        rank = size * cells.shape[1] - np.arange(cells.shape[1])
        best = np.full(int(self._domains.max()) + 1, -len(rank), np.int64)
        np.maximum.at(best, cells[0], rank)
        found: Mask = rank[cell_of] < best[self._domains]
        return found
