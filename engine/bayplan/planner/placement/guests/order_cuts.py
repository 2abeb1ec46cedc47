"""Tells a CP-SAT model of each filling of a host that no order reaches."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ortools.sat.python import cp_model

from bayplan.planner.budget import Budget
from bayplan.planner.placement.guests import arrival_order
from bayplan.planner.placement.problem import Layout, Problem


class OrderCuts:
    """`on` has the model's count of each group on each host that it suits."""

    def __init__(
        self,
        problem: Problem,
        model: cp_model.CpModel,
        on: Sequence[Mapping[int, cp_model.IntVar]],
    ) -> None:
        self._problem, self._model, self._on = problem, model, on
        self._orders = arrival_order.HostOrders(problem)
        self._equal: dict[tuple[int, int, int], cp_model.IntVar] = {}
        # False once it has forbidden a filling that might have an order.
        self.proved = True

    def forbid(self, layout: Layout, budget: Budget) -> bool:
        """Forbid the fillings that have no order, and say if there are any."""
        orders, failed = self._orders, {}
        guests = arrival_order.guests_by_host(self._problem, layout)
        for host, groups in guests.items():
            found = orders.search(host, groups, budget)
            if found.kinds is None:
                self.proved &= found.impossible
                kinds = sorted(orders.kind_of[group] for group in groups)
                failed[orders.likeness(host), *kinds] = Counter(kinds)
        for (likeness, *_), counts in failed.items():
            for host in range(self._problem.hosts):
                if orders.likeness(host) == likeness:
                    budget.check()
                    self._forbid(host, counts)
        return bool(failed)

    def _forbid(self, host: int, counts: Counter[int]) -> None:
        """Forbid only these counts: with more guests, an order may work."""
        present: dict[int, list[cp_model.IntVar]] = {}
        for group, kind in self._orders.kind_of.items():
            if host in self._on[group]:
                present.setdefault(kind, []).append(self._on[group][host])
        if not counts.keys() <= present.keys():
            return
        model, differs = self._model, []
        for kind, variables in present.items():
            if (key := (host, kind, counts[kind])) not in self._equal:
                self._equal[key] = equal = model.new_bool_var("")
                total = cp_model.LinearExpr.sum(variables)
                model.add(total == counts[kind]).only_enforce_if(equal)
                model.add(total != counts[kind]).only_enforce_if(~equal)
            differs.append(~self._equal[key])
        model.add_bool_or(differs)
