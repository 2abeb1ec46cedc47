"""Tight packing instances, put to Bayplan and to two plain baselines."""

import enum
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from bayplan.model.builder import CloudBuilder
from bayplan.model.deployment import Deployment, Group
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Fleet, Host
from bayplan.model.plan import Outcome
from bayplan.model.resources import Inventory
from bayplan.model.rule import Rule, RuleType
from bayplan.planner import planning
from bayplan.planner.budget import Budget
from benchmarks.rows import require

Vector = tuple[int, ...]


@dataclass(frozen=True)
class Instance:
    name: str
    hosts: Sequence[Vector]
    items: Sequence[Vector]
    # Sets of items that need a host each.
    conflicts: Sequence[Sequence[int]] = ()


class Result(enum.Enum):
    PACKED = enum.auto()
    GAVE_UP = enum.auto()
    CALLED_IMPOSSIBLE = enum.auto()


Packer = Callable[[Instance, float], Result]


def tally(
    packer: Packer, instances: Iterable[Instance], seconds: float
) -> Counter[Result]:
    return Counter(packer(instance, seconds) for instance in instances)


def bayplan(
    instance: Instance,
    seconds: float,
    clock: Callable[[], float] = time.monotonic,
) -> Result:
    """Each dimension is a custom resource class, and each item a group."""
    classes = [f"CUSTOM_D{n}" for n in range(len(instance.hosts[0]))]
    builder = CloudBuilder(
        Fleet(
            Host(
                f"h{n}", dict(zip(classes, map(Inventory, size), strict=True))
            )
            for n, size in enumerate(instance.hosts)
        )
    )
    groups = {}
    for n, size in enumerate(instance.items):
        amounts = dict(zip(classes, size, strict=True), VCPU=0, MEMORY_MB=0)
        specs = {f"resources:{c}": str(a) for c, a in amounts.items()}
        builder.put_flavor(Flavor(f"f{n}", 1, 1, extra_specs=specs))
        groups[f"g{n}"] = Group(f"g{n}", f"f{n}")
    rules = tuple(
        Rule(f"r{n}", RuleType.ANTI_AFFINITY, tuple(f"g{i}" for i in items))
        for n, items in enumerate(instance.conflicts)
    )
    plan = planning.plan(
        builder.build(),
        Deployment("packing", groups=groups, rules=rules),
        Budget(seconds, clock),
    )
    if plan.outcome is Outcome.PLANNED:
        return _checked(instance, [int(s.host[1:]) for s in plan.servers])
    if plan.outcome is Outcome.REFUSED:
        return Result.CALLED_IMPOSSIBLE
    return Result.GAVE_UP


def first_fit_decreasing(instance: Instance, seconds: float) -> Result:
    free, items = np.array(instance.hosts), np.array(instance.items)
    sizes = (items / np.maximum(free.mean(axis=0), 1)).sum(axis=1)
    rivals = {i: others for others in instance.conflicts for i in others}
    placed: dict[int, int] = {}
    for item in np.argsort(-sizes, kind="stable").tolist():
        fits = (free >= items[item]).all(axis=1)
        fits[[placed[i] for i in rivals.get(item, ()) if i in placed]] = False
        if not fits.any():
            return Result.GAVE_UP
        placed[item] = int(fits.argmax())
        free[placed[item]] -= items[item]
    return _checked(instance, [placed[item] for item in sorted(placed)])


def plain_cp_sat(instance: Instance, seconds: float) -> Result:
    """One Boolean for each item and host, and one core, like Bayplan."""
    ends_at = time.monotonic() + seconds
    model, hosts = cp_model.CpModel(), range(len(instance.hosts))
    on = [[model.new_bool_var("") for _ in hosts] for _ in instance.items]
    for choices in on:
        model.add_exactly_one(choices)
    dimensions = list(zip(*instance.items, strict=True))
    for host, capacities in enumerate(instance.hosts):
        here = [choices[host] for choices in on]
        for sizes, capacity in zip(dimensions, capacities, strict=True):
            model.add(
                cp_model.LinearExpr.weighted_sum(here, sizes) <= capacity
            )
        for items in instance.conflicts:
            model.add_at_most_one(here[item] for item in items)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_time_in_seconds = max(
        0.01, ends_at - time.monotonic()
    )
    status = solver.solve(model)
    if status == cp_model.INFEASIBLE:
        return Result.CALLED_IMPOSSIBLE
    if status == cp_model.UNKNOWN:
        return Result.GAVE_UP
    chosen = [[solver.value(v) for v in choices].index(1) for choices in on]
    return _checked(instance, chosen)


def _checked(instance: Instance, host_of: Sequence[int]) -> Result:
    free = np.array(instance.hosts)
    for size, host in zip(instance.items, host_of, strict=True):
        free[host] -= size
    require(bool((free >= 0).all()), f"{instance.name}: a host is overfull")
    for items in instance.conflicts:
        apart = len({host_of[item] for item in items}) == len(items)
        require(apart, f"{instance.name}: a conflict shares a host")
    return Result.PACKED
