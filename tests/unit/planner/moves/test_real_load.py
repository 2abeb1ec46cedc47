"""Balancing by measured load, over snapshots."""

import dataclasses

import hypothesis
from hypothesis import strategies as st

from bayplan.formats import snapshot
from bayplan.model.errors import InvalidInput
from bayplan.model.load import Span, Usage
from bayplan.model.moves import RebalanceGoal
from bayplan.planner import moves
from bayplan.planner.moves import results
from bayplan.planner.verify import load as verify
from tests.unit import builders as b
from tests.unit.planner.moves import story


def host(cpu, memory=1000, cores=10):
    return {"cores": cores, "ram_mb": 10_000, "cpu": cpu, "memory_mb": memory}


def cloud(hosts, servers, sections=(), **load):
    """Each server is its host, its CPU and, if it matters, its memory."""
    measured = {
        name: {"cpu": cpu, "memory_mb": memory[0] if memory else 100}
        for name, (_, cpu, *memory) in servers.items()
        if cpu is not None
    }
    sections = dict(sections)
    return story.cloud(
        sections.pop("hosts", None) or dict.fromkeys(hosts, b.host(32)),
        *((name, each[0]) for name, each in servers.items()),
        load={
            "hosts": {name: each for name, each in hosts.items() if each},
            "servers": measured,
            **load,
        },
        **sections,
    )


def plan(cloud, most=100, budget=None):
    goal = RebalanceGoal.REAL_LOAD
    return moves.rebalance(cloud, goal, most, budget or b.endless())


def moved(name, seconds, *hosts):
    return {"server": name, "hosts": list(hosts), "seconds_ago": seconds}


BUSY = {"h1": host(9), "h2": host(1)}
TWO = {"big": ("h1", 4), "small": ("h1", 2)}


class RealLoadTest(story.MovesTest):
    def assert_stays(self, cloud, *warnings):
        found = plan(cloud)
        self.assert_moves(found, outcome="unchanged")
        for each in warnings:
            self.assertIn(each, found.warnings)

    def test_the_move_that_evens_both_ends_is_made_and_explained(self):
        found = plan(cloud(BUSY, TWO))

        self.assert_moves(found, "big h1>h2")
        self.assertEqual(
            "h1 CPU 90% to 50%, h2 10% to 50%", found.steps[0].reason
        )

    def test_a_spike_moves_nothing(self):
        self.assert_stays(cloud(BUSY | {"h1": host([3, 10])}, TWO))
        self.assert_stays(cloud(BUSY, {"a": ("h1", [0, 4])}))

    def test_a_target_is_judged_by_its_peak_and_the_servers(self):
        self.assert_stays(cloud(BUSY | {"h2": host([1, 6])}, TWO))
        self.assert_stays(
            cloud(BUSY, {"a": ("h1", [2, 7])}), "Still busy: h1."
        )

    def test_cores_weigh_more_on_a_small_host(self):
        hosts = {
            "h1": host(9),
            "h2": host(0, cores=2),
            "h3": host(32, cores=64),
        }

        self.assert_moves(plan(cloud(hosts, TWO)), "big h1>h3")

    def test_memory_limits_a_target_and_can_make_a_host_busy(self):
        servers = {"big": ("h1", 4, 3000), "small": ("h1", 2, 500)}
        tight = BUSY | {"h2": host(1, 7000)}
        full = BUSY | {"h1": host(6, 9500)}

        self.assert_moves(plan(cloud(tight, servers)), "small h1>h2")
        self.assert_moves(plan(cloud(full, servers)), "big h1>h2")

    def test_several_moves_may_make_the_least_gain_but_idle_ones_never(self):
        hosts = BUSY | {"h1": host(7.75)}
        light = dict.fromkeys("abc", ("h1", 0.25))
        idle = {f"s{n}": ("h1", 0.04) for n in range(20)}

        self.assert_moves(plan(cloud(hosts, light)), "a h1>h2", "b h1>h2")
        self.assert_moves(plan(cloud(hosts, light), 1), outcome="unchanged")
        self.assert_stays(cloud(hosts, light, least_gain=0.1))
        self.assert_stays(cloud(hosts, idle))

    def test_a_server_waits_for_its_cooldown(self):
        lately, long_ago = moved("big", 3600), moved("big", 6 * 3600)

        self.assert_moves(
            plan(cloud(BUSY, TWO, moves=[lately])), "small h1>h2"
        )
        self.assert_moves(
            plan(cloud(BUSY, TWO, moves=[long_ago])), "big h1>h2"
        )

    def test_a_window_with_a_move_is_stale_for_both_hosts(self):
        for name in BUSY:
            self.assert_stays(
                cloud(BUSY, TWO, moves=[moved("gone", 1799, name)]),
                f"Left out for a move within the window: {name}.",
            )

    def test_what_is_not_measured_is_left_out(self):
        self.assert_stays(
            cloud(BUSY | {"h2": None}, TWO),
            "Left out for missing or stale load: h2.",
        )
        self.assert_stays(
            cloud(BUSY, {"a": ("h1", None)}),
            "Not moved, for missing or stale load: a.",
        )
        nothing = plan(cloud(dict.fromkeys(BUSY), TWO))
        self.assertEqual("not-measured", nothing.undecided.code)

    def test_rules_come_first(self):
        servers = TWO | {"peer": ("h2", 1)}
        groups = [story.nova_group("anti-affinity", "big", "peer")]

        found = plan(cloud(BUSY, servers, {"server_groups": groups}))

        self.assert_moves(found, "small h1>h2")

    def test_a_server_that_has_just_stopped_stays(self):
        doc = snapshot.write(cloud(BUSY, TWO))
        doc["servers"][0]["state"] = "stopped"

        self.assert_moves(plan(snapshot.read(doc)), "small h1>h2")

    def test_servers_that_share_a_host_move_and_are_weighed_together(self):
        def paired(cpu):
            servers = {"app/w-0": ("h1", cpu), "app/w-1": ("h1", cpu)}
            return cloud(BUSY, servers, {"apps": [story.pair("affinity")]})

        self.assert_moves(plan(paired(2)), "app/w-0 h1>h2", "app/w-1 h1>h2")
        self.assert_stays(paired(4))

    def test_idle_dedicated_cpus_are_no_room(self):
        sizes = {"h1": b.host(32), "h2": b.host(32, capacity={"PCPU": 7})}

        self.assert_stays(cloud(BUSY, TWO, {"hosts": sizes}))

    def test_a_host_takes_a_server_only_once_it_has_been_relieved(self):
        hosts = {"h1": host(9), "h2": host(8), "h3": host(0, 8000)}
        servers = {"a": ("h1", 7), "b": ("h2", 3, 2000)}

        found = plan(cloud(hosts, servers))

        self.assert_moves(found, "a h1>h3", "b h2>h1")
        self.assertEqual((1,), found.steps[1].after)

    def test_whenever_time_runs_out_the_plan_is_sound(self):
        light = dict.fromkeys("abcdef", ("h1", 0.25))
        counts = {
            len(plan(cloud(BUSY, light), budget=story.ticking(n)).moves)
            for n in range(1, 60, 3)
        }

        self.assertEqual({0, 2, 4, 6}, counts)

    def test_the_verifier_rejects_what_other_load_forbids(self):
        made = plan(cloud(BUSY, TWO)).moves
        for fault, other in {
            "h1 is not busy": cloud(BUSY | {"h1": host(7)}, TWO),
            "big would leave h2 short of CPU": cloud(
                BUSY | {"h2": host(4)}, TWO
            ),
            "the load of h2 is not known": cloud(BUSY | {"h2": None}, TWO),
            "big has been moved too recently": cloud(
                BUSY, TWO, moves=[moved("big", 9)]
            ),
        }.items():
            self.assertEqual([fault], verify.faults(other, made))

    def test_a_snapshot_keeps_its_load(self):
        first = cloud(BUSY, TWO, moves=[moved("big", 5, "h1")], window=60)

        self.assertEqual(first.load, snapshot.read(snapshot.write(first)).load)

    def test_bad_load_is_named(self):
        for words, bad in {
            "load.hosts.h1.cpu: expected a number": {"h1": host(float("nan"))},
            "the least and the most": {"h1": host([2, 1])},
            "cores: must be above 0": {"h1": host(1, cores=0)},
        }.items():
            error = self.assertRaises(InvalidInput, cloud, bad, {})
            self.assertIn(words, str(error))
        error = self.assertRaises(InvalidInput, plan, story.cloud(b.hosts(8)))
        self.assertIn("needs measured load", str(error))


@st.composite
def busy_clouds(draw):
    """Loads are eighths, so that sums are exact in any order."""
    sizes = draw(st.lists(st.sampled_from([6, 8, 16]), min_size=2, max_size=5))
    hosts, servers = {}, {}
    for n, cores in enumerate(sizes):
        low = high = memory = 0
        for _ in range(draw(st.integers(0, 6))):
            cpu, more = (
                draw(st.integers(0, 24)) / 8,
                draw(st.integers(0, 2)) / 8,
            )
            own = draw(st.integers(0, 6)) * 500
            servers[f"s{len(servers)}"] = f"h{n}", [cpu, cpu + more], own
            low, high, memory = low + cpu, high + cpu + more, memory + own
        hosts[f"h{n}"] = host([low, high], memory, cores)
    groups = [
        story.nova_group("anti-affinity", *list(servers)[n::5])
        | {"name": f"g{n}"}
        for n in range(draw(st.integers(0, 2)))
    ]
    kind = draw(st.sampled_from(["affinity", "anti-affinity", "spread"]))
    level = draw(st.sampled_from(["host", "rack"]))
    members = list(servers)[2::5][:2]
    for n, name in enumerate(members):
        servers[f"app/w-{n}"] = servers.pop(name)
    sections = {
        "hosts": {h: b.host(7, rack=f"r{n % 2}") for n, h in enumerate(hosts)},
        "apps": [story.pair(kind, level=level)],
        "server_groups": groups,
    }
    return cloud(hosts, servers, sections)


def predicted(cloud, made):
    """The cloud once the window and every cooldown have passed.

    A source is sure to lose only the server's least from its peak, and may
    lose the server's peak from its own least.
    """
    hosts = dict(cloud.load.hosts)
    for move in made:
        own = cloud.load.servers[move.key]
        for name, sign in (move.source, -1), (move.host, 1):
            spans = (
                Span(
                    *(
                        h + sign * n
                        for h, n in zip(had, its[::sign], strict=True)
                    )
                )
                for had, its in zip(hosts[name].usage, own, strict=True)
            )
            hosts[name] = hosts[name]._replace(usage=Usage(*spans))
    load = dataclasses.replace(cloud.load, hosts=hosts)
    return dataclasses.replace(results.after(cloud, made), load=load)


class SteadyLoadTest(story.MovesTest):
    @hypothesis.given(busy_clouds())
    def test_a_second_plan_is_empty(self, cloud):
        made = plan(cloud).moves

        self.assert_moves(plan(predicted(cloud, made)), outcome="unchanged")

    @hypothesis.given(busy_clouds(), st.integers(1, 3))
    def test_no_server_moves_twice_over_many_short_plans(self, cloud, most):
        gone = set()
        while made := plan(cloud, most).moves:
            keys = {move.key for move in made}
            self.assertEqual(set(), gone & keys)
            gone, cloud = gone | keys, predicted(cloud, made)
