"""Hosts freed in clouds that have been in use, beside Watcher and CP-SAT.

Watcher is installed in a venv of its own, the first time that this runs.
"""

import json
import math
import subprocess
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from ortools.sat.python import cp_model

from bayplan.formats import snapshot
from bayplan.model.moves import RebalanceGoal
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from benchmarks import lived_in
from benchmarks.rows import Row, duration, require
from tools import venvs

WATCHER = "python-watcher==17.0.0"
MOVES = 1000
TIME_LIMIT = 10
SHARE_OF_BOUND = 0.85
CAPACITY = lived_in.VCPUS, lived_in.RAM_MB


class Result(NamedTuple):
    freed: int
    moves: int
    # Server groups that end with two members on a host.
    broken: int
    seconds: float

    def __str__(self):
        return (
            f"{self.freed} hosts, {self.moves} moves, {self.broken} groups "
            f"broken, {duration(self.seconds)}"
        )


def _sizes(doc):
    flavors = {n: (f["vcpus"], f["ram_mb"]) for n, f in doc["flavors"].items()}
    return {each["name"]: flavors[each["flavor"]] for each in doc["servers"]}


def _homes(doc):
    return {server["name"]: server["host"] for server in doc["servers"]}


def _judged(doc, made, seconds):
    """Judge anyone's moves by the layout in which they end."""
    start, sizes = _homes(doc), _sizes(doc)
    end = start | dict(made)
    for at, capacity in enumerate(CAPACITY):
        used = Counter()
        for name, host in end.items():
            used[host] += sizes[name][at]
        require(max(used.values()) <= capacity, "a host is overfilled")
    broken = sum(
        len({end[name] for name in group["members"]}) < len(group["members"])
        for group in doc["server_groups"]
    )
    freed = len(set(start.values())) - len(set(end.values()))
    return Result(freed, len(made), broken, seconds)


def volume_bound(doc):
    totals = map(sum, zip(*_sizes(doc).values(), strict=True))
    shares = (n / each for n, each in zip(totals, CAPACITY, strict=True))
    return len(set(_homes(doc).values())) - math.ceil(max(shares))


def bayplan(doc):
    cloud, began = snapshot.read(doc), time.process_time()
    budget = Budget(TIME_LIMIT, time.monotonic)
    plan = moves.rebalance(cloud, RebalanceGoal.FREE_HOSTS, MOVES, budget)
    made = [(move.server, move.host) for move in plan.moves]
    return _judged(doc, made, time.process_time() - began)


def watcher(doc):
    python = venvs.ensure("watcher", [WATCHER]) / "python"
    done = subprocess.run(
        # Isolated, so that no module beside the script hides one of Watcher's.
        [python, "-I", venvs.ROOT / "benchmarks/watcher_peer.py"],
        input=json.dumps(doc),
        capture_output=True,
        text=True,
    )
    require(done.returncode == 0, f"Watcher failed: {done.stderr}")
    plans = json.loads(done.stdout)
    return {name: _judged(doc, *plan) for name, plan in plans.items()}


def _alike(doc):
    """Yield servers that may stand in for each other, and a host's most."""
    sizes, loose = _sizes(doc), defaultdict(list)
    for group in doc["server_groups"]:
        require(len(set(map(sizes.get, group["members"]))) == 1, "mixed group")
        yield group["members"], 1
    grouped = {name for g in doc["server_groups"] for name in g["members"]}
    for name in sorted(sizes.keys() - grouped):
        loose[sizes[name]].append(name)
    yield from ((names, len(names)) for names in loose.values())


def cp_sat(doc, seconds):
    """Choose hosts to free, and new hosts for their servers alone."""
    homes, sizes, model = _homes(doc), _sizes(doc), cp_model.CpModel()
    freed = {h: model.new_bool_var("") for h in sorted(set(homes.values()))}
    free = {host: list(CAPACITY) for host in freed}
    for name, host in homes.items():
        for at, amount in enumerate(sizes[name]):
            free[host][at] -= amount
    arrivals, loads = [], defaultdict(list)
    for names, most in _alike(doc):
        size, counts = sizes[names[0]], {}
        for host, room in free.items():
            here = sum(homes[name] == host for name in names)
            fit = (n // each for n, each in zip(room, size, strict=True))
            if (limit := min(most - here, *fit)) > 0:
                counts[host] = model.new_int_var(0, limit, "")
                loads[host].append((size, counts[host]))
        model.add(sum(counts.values()) == sum(freed[homes[n]] for n in names))
        arrivals.append((names, counts))
    for host, empty in freed.items():
        for at, room in enumerate(free[host]):
            load = sum(size[at] * count for size, count in loads[host])
            model.add(load <= room * (1 - empty))
    model.add(sum(freed[home] for home in homes.values()) <= MOVES)
    model.maximize(sum(freed.values()))
    solver, began, made = cp_model.CpSolver(), time.process_time(), []
    solver.parameters.max_time_in_seconds = seconds
    # One core, on which the solver's searches take turns.
    solver.parameters.num_workers = 1
    solver.parameters.interleave_search = True
    if solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        for names, counts in arrivals:
            leaving = [n for n in names if solver.value(freed[homes[n]])]
            hosts = [h for h in counts for _ in range(solver.value(counts[h]))]
            made += zip(leaving, hosts, strict=True)
    return _judged(doc, made, time.process_time() - began)


def run(
    fills=(0.5, 0.7, 0.85),
    seeds=(1, 2, 3),
    hosts=100,
    cp_sat_seconds=45,
    with_watcher=True,
    drawn_from=None,
):
    for fill in fills:
        for seed in seeds:
            doc = lived_in.snapshot(fill, seed, hosts, drawn_from)
            ours, bound = bayplan(doc), volume_bound(doc)
            peers = watcher(doc) if with_watcher else {}
            peers["CP-SAT"] = cp_sat(doc, cp_sat_seconds)
            best = max(each.freed for each in peers.values())
            yield Row(
                f"free hosts among {hosts}, {fill:.0%} full, seed {seed}",
                str(ours),
                "; ".join(f"{name}: {each}" for name, each in peers.items()),
                ours.freed / best if best else None,
                f"no fewer than the best, {SHARE_OF_BOUND:.0%} of the volume "
                f"bound of {bound}, and no group broken",
                ours.freed >= max(best, SHARE_OF_BOUND * bound)
                and not ours.broken,
            )
