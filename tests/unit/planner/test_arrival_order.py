"""The placement search for servers that need cells or devices."""

import dataclasses
import pickle
import random
from collections import Counter

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.draft import Draft
from bayplan.model.plan import Outcome
from bayplan.planner import planning, simulation
from bayplan.planner.fit import cell_columns, measures
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.placement import bounds, exact, pricing, search
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.guests import arrival_order, host_by_host
from bayplan.planner.placement.guests.cell_search import CellSearch
from bayplan.planner.placement.problem import Verdict
from bayplan.planner.request import resolve
from tests.unit import builders as b
from tests.unit.planner import cells, random_cells

LAB_HOST = cells.host(8, 8, gpus=(0, 1))
seeds = st.integers(0, 100_000)


def compiled(snapshot, manifest):
    return compile_request(resolve(*b.read(snapshot, manifest)), b.endless())


def stack(*rules, **counts):
    """Each group is named after its flavor."""
    groups = {name: b.group(count, name) for name, count in counts.items()}
    return b.manifest(*rules, **groups)


def hosts_of(snapshot, manifest):
    plan = b.plan(snapshot, manifest)
    return Counter(server.host for server in plan.servers)


def exact_fill(seed, hosts, cpus):
    """Cut every cell of like hosts into servers of five flavors."""
    rng, counts = random.Random(seed), Counter()
    for whole in cpus * hosts:
        sizes = []
        while sum(sizes) != whole:
            sizes = rng.choices((3, 4, 5, 7, 10), k=rng.randint(1, 6))
        counts.update(f"p{size}" for size in sizes)
    return cells.snapshot(*[cells.host(*cpus)] * hosts), stack(**counts)


def random_problem(seed):
    """Its first host may have a server, and hold room for another."""
    problem, rng = compiled(*random_cells.request(seed)), random.Random(seed)
    state = problem.usage.hardware(0)
    for guest in problem.guests.values():
        if (after := state.after(guest)) and rng.random() < 0.25:
            state = rng.choice((after, state._replace(held=((guest,),))))
    problem.usage.set_hardware(0, state)
    return problem


def ordered(problem, layout):
    return Verdict(
        layout, order=arrival_order.find(problem, layout, b.endless())
    )


class OrderOfArrival(testtools.TestCase):
    def assert_placed(self, problem):
        # As for a worker.
        sent = pickle.loads(pickle.dumps(problem))
        verdict = search.solve(sent, b.endless())
        self.assertTrue(
            verdict.layout and random_cells.works(problem, verdict)
        )
        return [problem.needs[group].name for group, _ in verdict.order]

    def assert_impossible(self, problem):
        self.assertTrue(search.solve(problem, b.endless()).impossible)

    def test_the_server_that_needs_a_whole_cell_does_not_come_last(self):
        problem = compiled(cells.snapshot(cells.host(8, 8)), stack(p4=2, p8=1))
        self.assertNotEqual("p8", self.assert_placed(problem)[-1])

    def test_stacks_that_take_every_cpu_and_gpu_need_no_deep_search(self):
        for manifest in (stack(g5=8, p3=8), stack(g8=4, p4=8), stack(g4=8)):
            plan = b.plan(
                cells.snapshot(*[LAB_HOST] * 4), manifest, quick=True
            )
            self.assertEqual(Outcome.PLANNED, plan.outcome)

    def test_nine_servers_for_eight_gpus_are_refused_by_counting(self):
        for manifest in (stack(g1=9), stack(g1=4, g2=4, gpu=1)):
            problem = compiled(cells.snapshot(*[LAB_HOST] * 4), manifest)
            found = bounds.shortage(problem, b.endless())
            self.assertEqual((9, 8), (found.needed, found.available))

    def test_unlike_servers_that_each_take_a_cell_are_counted_together(self):
        problem = compiled(cells.snapshot(*[LAB_HOST] * 4), stack(p5=5, p6=4))
        found = bounds.shortage(problem, b.endless())
        self.assertEqual((9, 8), (found.needed, found.available))

    def test_a_packing_that_no_order_reaches_is_refused_on_many_hosts(self):
        hosts = [cells.host(8, 6, gpus=(0, 0, 1))] * 50
        problem = compiled(cells.snapshot(*hosts), stack(p4=100, g6=50))
        self.assertIsNone(bounds.shortage(problem, b.endless()))
        self.assert_impossible(problem)

    def test_one_more_server_can_make_an_order_work(self):
        # Once a cell's GPU is taken, both small servers are sent to that cell.
        manifest = stack(p4=2, p8=1, gpu=1)
        manifest["groups"]["p8"]["depends_on"] = ["p4"]
        problem = compiled(cells.snapshot(LAB_HOST), manifest)
        self.assertEqual("p8", self.assert_placed(problem)[-1])

        pinned = [g for g, n in enumerate(problem.needs) if n.name != "gpu"]
        part = problem.only(pinned)
        self.assertEqual(Verdict(), search.solve(part, b.endless()))
        self.assert_impossible(dataclasses.replace(part, all_arrivals=True))

    def test_dependencies_count_through_ordinary_servers(self):
        manifest = stack(p4=2, c1=1, p8=1)
        manifest["groups"]["c1"]["depends_on"] = ["p4"]
        manifest["groups"]["p8"]["depends_on"] = ["c1"]
        self.assert_impossible(compiled(cells.snapshot(LAB_HOST), manifest))

    def test_two_hosts_orders_may_not_wait_for_each_other(self):
        def crossed(one, other):
            return b.manifest(
                large1=b.group(1, "p8", zones=one, depends_on=["small2"]),
                small1=b.group(2, "p4", zones=one),
                large2=b.group(1, "p8", zones=other, depends_on=["small1"]),
                small2=b.group(2, "p4", zones=other),
            )

        cloud = cells.snapshot(*(cells.host(8, 8, zone=z) for z in "ab"))
        self.assert_impossible(compiled(cloud, crossed(["a"], ["b"])))
        self.assert_placed(compiled(cloud, crossed(["a", "b"], ["a", "b"])))

    def test_hosts_with_equal_sums_and_unlike_cells_are_told_apart(self):
        hosts = [cells.host(8, 8)] * 5 + [cells.host(12, 4)]
        hosts[-1]["numa"]["fill"] = "pack"
        manifest = stack(b.rule("affinity", "p4", "p8"), p4=2, p8=1)
        manifest["groups"]["p8"]["depends_on"] = ["p4"]
        self.assertEqual({"h6": 3}, hosts_of(cells.snapshot(*hosts), manifest))

    def test_every_cpu_of_six_hosts_is_filled(self):
        for seed in range(3):
            self.assert_placed(compiled(*exact_fill(seed, 6, (16, 16))))

    def test_every_cpu_of_many_hosts_is_filled_one_host_at_a_time(self):
        snapshot, manifest = exact_fill(0, 12, (32, 32))
        manifest["rules"] = [b.rule("anti-affinity", "p10", max=3)]
        problem = compiled(snapshot, manifest)
        layout = host_by_host.pack(problem, 8, b.endless())
        self.assertTrue(random_cells.works(problem, ordered(problem, layout)))
        self.assertEqual(3, max(Counter(layout[0]).values()))

    def test_the_local_search_packs_cells_for_servers_of_one_and_two(self):
        manifest = stack(wide=4, g3=8, p3=8)
        problem = compiled(cells.snapshot(*[LAB_HOST] * 4), manifest)
        nothing = [[] for _ in problem.needs]
        layout = CellSearch(problem, nothing, b.endless()).run(10**7)
        self.assertTrue(random_cells.works(problem, ordered(problem, layout)))


class AgainstAllHostsAndOrders(testtools.TestCase):
    @given(seeds)
    def test_the_search_has_the_same_verdict(self, seed):
        problem = random_problem(seed)
        verdict = search.solve(problem, b.endless())
        self.assertEqual(
            not random_cells.fits_somehow(problem), verdict.impossible
        )
        self.assertTrue(
            verdict.impossible or random_cells.works(problem, verdict)
        )

    @given(seeds)
    def test_so_has_each_deep_tier_that_gives_one(self, seed):
        problem, budget = random_problem(seed), b.endless()
        fits = random_cells.fits_somehow(problem)
        verdict = exact.Model(problem, budget).solve(10)
        if not arrival_order.stricter(problem):
            self.assertEqual(not fits, verdict.impossible)
        if fits:
            self.assertFalse(verdict.impossible)
            self.assertFalse(pricing.disproves(problem, 20, budget))


class Packing(testtools.TestCase):
    def test_servers_without_devices_go_first_to_hosts_without_any(self):
        cloud = cells.snapshot(cells.host(4, 4, gpus=(0,)), cells.host(8, 8))
        for manifest in (stack(p2=3), stack(c2=3)):
            self.assertEqual({"h2": 3}, hosts_of(cloud, manifest))

    def test_each_free_gpu_keeps_cpus_for_the_smallest_flavor(self):
        cloud = cells.snapshot(*[LAB_HOST] * 3)
        cloud["flavors"] = {name: cells.FLAVORS[name] for name in ("p2", "g4")}
        before, first = b.read(cloud, stack(p2=12))
        plan = planning.plan(before, first, b.endless())
        _, second = b.read(cloud, stack(g4=6) | {"name": "later"})
        after = simulation.of(before, first, plan)
        self.assertTrue(planning.plan(after, second, b.endless()).fits)

    def test_the_cpus_that_count_are_those_in_the_gpus_cell(self):
        # h1 would be left with 4 CPUs, but none beside its GPU.
        cloud = cells.snapshot(
            cells.host(6, 4, gpus=(0,)), cells.host(8, 8, gpus=(0,))
        )
        self.assertEqual({"h2": 1}, hosts_of(cloud, stack(p6=1)))

    def test_a_vgpu_is_not_stranded_behind_used_up_memory(self):
        hosts = {n: b.host(8, capacity={"VGPU": 1}) for n in ("h1", "h2")}
        flavor = cells.flavor(1, 4096, **{"resources:VGPU": "1"})
        cloud = b.snapshot(hosts, flavors={"vgpu": flavor})
        self.assertEqual({"h1": 2, "h2": 2}, hosts_of(cloud, stack(c2=4)))

    def test_devices_are_stranded_if_nothing_else_fits(self):
        cloud = cells.snapshot(LAB_HOST)
        self.assertEqual({"h1": 2}, hosts_of(cloud, stack(p8=2)))

    def test_a_host_of_unknown_hardware_is_the_last_choice(self):
        cloud = cells.snapshot(cells.unknown(8), LAB_HOST)
        self.assertEqual({"h2": 2}, hosts_of(cloud, stack(p8=2)))
        self.assertEqual({"h1": 1, "h2": 2}, hosts_of(cloud, stack(p8=3)))


class CellColumns(testtools.TestCase):
    def test_they_follow_usage_back_and_forth(self):
        empty, app = b.read(cells.snapshot(*[LAB_HOST] * 3), stack(g3=3, p4=2))
        plan = planning.plan(empty, app, b.endless())
        built = simulation.of(empty, app, plan)
        draft = Draft(built)
        draft.remove(min(built.servers))
        guest = empty.demand(empty.flavors["g3"], False, None).guest
        gpus = []
        for cloud in (built, draft.build(), empty, built):
            states = list(map(cloud.hardware_state, cloud.fleet.position))
            for measure in measures.of(guest):
                table = HostUsage.of(cloud).table(measure)
                afresh = cell_columns.of_states(states, measure)
                self.assertEqual(afresh.tolist(), table.tolist())
            gpus.append(table[0].sum())
        self.assertEqual([3, 4, 6, 3], gpus)
