"""Refusals, fixes and counts, where cells and devices are the limit."""

import copy
import json

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import plan as plan_format
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.request import resolve
from tests.unit import builders as b
from tests.unit.planner import cells, fixing, random_cells
from tests.unit.planner.test_capacity import copies, servers, span

SEEDS = st.integers(0, 10**6)


def split(**more):
    """Each of h1's cells has three CPUs free."""
    running = [b.server(name, "h1", "p5") for name in "xy"]
    return cells.snapshot(cells.host(8, 8, **more), servers=running)


def cards():
    """Each of h1's two cards has room for one server, and a vGPU more."""
    children = {name: {"capacity": {"VGPU": 3}} for name in "ab"}
    flavors = {"vgpu2": cells.flavor(1, **{"resources:VGPU": "2"})}
    return b.snapshot({"h1": b.host(8, providers=children)}, flavors=flavors)


def built(cloud, host, demand):
    """Boot one server after another, and count those that Nova takes."""
    at, state = cloud.fleet.position[host], cloud.hardware_state(host)
    inventories = cloud.fleet[host].inventories
    room = min(
        (
            inventories[c].capacity
            - (cloud.used[c][at] if c in cloud.used else 0)
        )
        // n
        for c, n in demand.resources.items()
    )
    count = 0
    while count < room and (
        not demand.guest or (state := state.after(demand.guest))
    ):
        count += 1
    return count


class Refusals(testtools.TestCase):
    def refusal(self, cloud, *rules, **groups):
        found = b.plan(cloud, b.manifest(*rules, **groups))
        public = json.dumps(plan_format.for_tenant(plan_format.write(found)))
        self.assertNotRegex(
            public, r"(?i)\bh\d|cell|numa|pci|providers|pinned|`gpu`"
        )
        return found.refusal

    def test_cpus_that_are_free_in_the_wrong_cells(self):
        found = self.refusal(split(), a=b.group(1, "p5"))

        self.assertEqual(("capacity", ("numa",)), (found.code, found.conflict))
        self.assertIn(
            "h1 has 6 pinned CPUs free, 3 in each cell.", found.message
        )
        self.assertEqual(
            (("with too few pinned CPUs free in a cell", 1),),
            found.funnels[0].removed,
        )
        fix, hosts = found.fixes
        self.assertEqual("Add 1 host like h1.", hosts.message)
        self.assertRegex(fix.message, r"^Move or delete [xy] from h1\.$")

    def test_nine_servers_for_eight_gpus(self):
        cloud = cells.snapshot(*[cells.host(8, 8, gpus=[0, 1])] * 4)

        for groups in (
            {"a": b.group(9, "g1")},
            {"a": b.group(5, "g1"), "z": b.group(4, "g2")},
        ):
            found = self.refusal(cloud, **groups)
            self.assertEqual(("pci",), found.conflict)
            self.assertIn(
                "9 servers need a `gpu`, and 8 are free", found.message
            )
            self.assertEqual("lower-count", found.fixes[0].code)

    def test_pages(self):
        found = self.refusal(
            cells.snapshot(cells.host(8, 8, pages=5)), a=b.group(3, "paged")
        )

        self.assertIn("in 1G pages free, 5120 in each cell", found.message)

    def test_a_packing_that_no_order_reaches(self):
        cloud = cells.snapshot(cells.host(8, 6, gpus=[0, 0, 1]))

        found = self.refusal(cloud, a=b.group(2, "p4"), z=b.group(1, "g6"))

        self.assertIn("in no order of arrival", found.message)

    def test_cards(self):
        found = self.refusal(cards(), a=b.group(3, "vgpu2"))

        self.assertEqual(("providers",), found.conflict)
        self.assertIn("h1 has 6 VGPU free, at most 3 on one", found.message)

    def test_an_update_that_has_no_cell_to_start_in(self):
        update = {"replace": True, "max_unavailable": 0}
        old = b.manifest(a=b.group(2, "p5", image="one", update=update))
        cloud = split() | {"deployments": [old]}
        cloud["servers"] = [b.server(f"app/a-{n}", "h1", "p5") for n in (0, 1)]

        found = self.refusal(cloud, a=old["groups"]["a"] | {"image": "two"})

        self.assertEqual(("a.update.max_unavailable", "numa"), found.conflict)
        self.assertIn("h1 has 6 pinned CPUs free, 3 in each", found.message)

    def test_a_rule_counts_the_hosts_whose_cells_have_room(self):
        cloud = cells.snapshot(cells.host(8, 8), cells.host(4, 4))
        rule = b.rule("anti-affinity", "a", name="apart")

        found = self.refusal(cloud, rule, a=b.group(2, "p6"))

        self.assertEqual("rule", found.code)
        self.assertIn("needs 2 hosts with room for `p6`; 1 has", found.message)
        self.assertIn("h2 has 8 pinned CPUs free, 4 in each", found.message)

    def test_a_rule_that_is_called_pci_keeps_its_name(self):
        rule = b.rule("anti-affinity", "a", name="pci")
        found = b.plan(b.snapshot(b.hosts(8)), b.manifest(rule, a=b.group(2)))

        doc = plan_format.for_tenant(plan_format.write(found))

        self.assertEqual(["pci"], doc["refusal"]["conflict"])

    @hypothesis.settings(max_examples=15)
    @hypothesis.given(SEEDS)
    def test_every_fix_works(self, seed):
        case = in_use(seed)
        found = b.plan(*case)

        for fix in found.refusal.fixes if found.refusal else ():
            again = b.plan(*fixing.changed(case, fix.changes))
            self.assertEqual("planned", again.outcome, fix)


def in_use(seed):
    """A random request, with one server of each flavor that fits running."""
    cloud, manifest = random_cells.request(seed)
    cloud["servers"] = []
    manifest["rules"] = [each | {"name": "r"} for each in manifest["rules"]]
    for name in manifest["groups"]:
        alone = b.plan(cloud, b.manifest(a=b.group(1, name)), quick=True)
        for server in plan_format.write(alone)["servers"]:
            own = {k: server[k] for k in server.keys() & {"cells", "pci"}}
            cloud["servers"].append(
                b.server(name, server["host"], name, **own)
            )
    return cloud, manifest


class Counts(testtools.TestCase):
    def test_a_flavor_is_counted_by_cells(self):
        found = servers(cells.snapshot(cells.host(8, 8)), "p5")

        self.assertEqual(
            "2 more `p5` servers fit. The limit is numa.", found.message
        )

    def test_and_by_devices(self):
        found = servers(cells.snapshot(cells.host(8, 8, gpus=[1])), "g2")

        self.assertEqual(((1, 1), ("pci",)), (span(found), found.limits))

    def test_and_by_whole_cards(self):
        cloud = cards()

        found = servers(cloud, "vgpu2")

        self.assertEqual(((2, 2), ("providers",)), (span(found), found.limits))
        one = b.manifest(a=b.group(1, "vgpu2"))
        self.assertEqual((2, 2), span(copies(cloud, one)))

    def test_an_image_may_pin_it(self):
        images = [
            {"name": "dpdk", "properties": {"hw_cpu_policy": "dedicated"}}
        ]
        cloud = cells.snapshot(cells.host(8, 8), images=images)

        self.assertEqual((2, 2), span(servers(cloud, "c3")))
        self.assertEqual((4, 4), span(servers(cloud, "c3", image="dpdk")))

    def test_unknown_or_inferred_room_counts_only_at_most(self):
        for cloud, flavor, expected in (
            (
                cells.snapshot(cells.host(8, 8), cells.unknown(16)),
                "p5",
                (2, 5),
            ),
            (cells.snapshot(cells.unknown(16)), "p5", (0, 3)),
            (split(inferred=True), "p4", (0, 1)),
        ):
            one = b.manifest(a=b.group(1, flavor))
            self.assertEqual(expected, span(servers(cloud, flavor)))
            self.assertEqual(expected, span(copies(cloud, one)))

    def test_growth_is_judged_by_cells_and_doubted_without_them(self):
        wish = b.manifest(a={"flavor": "p5", "min": 1, "max": 3})

        for host, reachable in (
            (cells.host(8, 8), False),
            (cells.unknown(16), None),
        ):
            (growth,) = b.plan(cells.snapshot(host), wish).growth
            self.assertIs(reachable, growth.reachable)

    @hypothesis.given(SEEDS)
    def test_a_flavors_count_is_what_nova_would_build(self, seed):
        doc, manifest = in_use(seed)
        cloud, _ = b.read(doc, manifest)

        for name in manifest["groups"]:
            demand = cloud.demand(cloud.flavors[name], False, None)
            total = sum(
                built(cloud, host.name, demand)
                for host in cloud.fleet.hosts
                if host.traits >= demand.required_traits
                and host.traits.isdisjoint(demand.forbidden_traits)
            )
            self.assertEqual((total, total), span(servers(doc, name)))

    @hypothesis.settings(max_examples=15)
    @hypothesis.given(SEEDS)
    def test_at_least_fits_and_more_than_at_most_does_not(self, seed):
        doc, manifest = random_cells.request(seed)
        groups = {n: manifest["groups"][n] for n in ("g0", "g1")}
        for group in groups.values():
            group.update(count=1, depends_on=[])

        found = copies(doc, b.manifest(**groups))

        hypothesis.assume(found.at_most < 5)
        for count in (found.at_least, found.at_most + 1, found.at_most + 2):
            many = copy.deepcopy(groups)
            for group in many.values():
                group["count"] = count
            request = resolve(*b.read(doc, b.manifest(**many)))
            problem = compile_request(request, b.endless())
            self.assertEqual(
                count == found.at_least, random_cells.fits_somehow(problem)
            )
