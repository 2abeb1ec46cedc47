"""The waves and moves of `maintain --all`, and its time on larger clouds."""

import gc
import json
import math
import time
from collections import Counter

from bayplan.formats import move_plan, snapshot
from bayplan.model.campaign import Campaign
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose
from bayplan.planner.budget import Budget
from bayplan.planner.moves import move_requests
from bayplan.service import runtime
from benchmarks import lived_in
from benchmarks.rows import Row, duration, require

MOST_MOVES = 1.05
MOST_TIMES = 15
_SECONDS = 3600


def run(hosts=100, seeds=(1, 2, 3), sizes=(1000, 10_000), drawn_from=None):
    for fill in (0.5, 0.7, 0.85):
        for seed in seeds:
            doc = lived_in.snapshot(fill, seed, hosts, drawn_from)
            plan, (waves, moves) = maintain(snapshot.read(doc)), greedy(doc)
            ours = len(plan["waves"])
            yield Row(
                f"maintain {hosts} hosts at {fill:.0%}, with "
                f"{len(doc['servers'])} servers (seed {seed})",
                f"{ours} waves, {plan['moves']} moves; "
                f"no plan has under {plan['least_waves']} waves",
                "lightest first: "
                + (
                    f"{waves} waves, {moves} moves"
                    if waves < math.inf
                    else "stuck"
                ),
                plan["moves"] / moves or None,
                f"no more waves, and at most {MOST_MOVES} times the moves",
                ours <= waves and plan["moves"] <= moves * MOST_MOVES,
            )
    runtime.tune()
    small, large = (_timed(size, drawn_from) for size in sizes)
    most = MOST_TIMES * sizes[1] / sizes[0] / 10
    yield Row(
        f"maintain {sizes[1]:,} hosts at 70%, verified and written",
        duration(large),
        f"{sizes[0]:,} hosts: {duration(small)}",
        large / small,
        f"at most {most:g} times",
        large / small <= most,
    )


def maintain(cloud):
    hosts = tuple(cloud.fleet.position)
    request = MoveRequest(Purpose.MAINTAIN, hosts=hosts, campaign=Campaign())
    budget = Budget(_SECONDS, time.process_time)
    plan = move_plan.write(move_requests.plan(cloud, request, budget))
    require(plan["outcome"] == "planned", "some hosts are skipped")
    return plan


def _timed(hosts, drawn_from):
    cloud = snapshot.read(lived_in.snapshot(0.7, 1, hosts, drawn_from))
    gc.collect()
    began = time.process_time()
    json.dumps(maintain(cloud))
    return time.process_time() - began


def greedy(doc):
    """Return the waves and moves of the obvious planner.

    Each wave takes the lightest hosts whose servers fit on finished ones, by
    best fit. If there are none, the servers may go to any other host. Both
    are infinite if that fails too.
    """
    whole = lived_in.VCPUS, lived_in.RAM_MB
    group = {m: g["name"] for g in doc["server_groups"] for m in g["members"]}
    on = {host: [] for host in doc["hosts"]}
    for server in doc["servers"]:
        flavor = doc["flavors"][server["flavor"]]
        size = flavor["vcpus"] / whole[0], flavor["ram_mb"] / whole[1]
        on[server["host"]].append((*size, group.get(server["name"])))

    def load(servers):
        return sum(vcpus + ram for vcpus, ram, _ in servers)

    def fits(server, there):
        return not (server[2] and server[2] in [s[2] for s in there]) and all(
            server[at] + sum(s[at] for s in there) <= 1 + 1e-9 for at in (0, 1)
        )

    def emptied(host, targets):
        placed = []
        for server in sorted(on[host], key=lambda s: -load([s])):
            able = [each for each in targets if fits(server, on[each])]
            if not able:
                for each in placed:
                    on[each].pop()
                return None
            placed.append(max(able, key=lambda each: load(on[each])))
            on[placed[-1]].append(server)
        on[host] = []
        return placed

    def wave(targets):
        hosts, arrivals = [], Counter()
        for host in sorted(pending, key=lambda each: load(on[each])):
            others = [t for t in targets if t != host and t not in hosts]
            placed = None if host in arrivals else emptied(host, others)
            if placed is not None:
                hosts.append(host)
                arrivals.update(placed)
        return hosts, arrivals.total()

    pending, done, waves, moves = list(on), [], 0, 0
    while pending:
        hosts, count = wave(done)
        if not hosts:
            hosts, count = wave(list(on))
        if not hosts:
            return math.inf, math.inf
        pending = [host for host in pending if host not in hosts]
        done, waves, moves = done + hosts, waves + 1, moves + count
    return waves, moves
