"""The order in which a stack's pinned servers arrive on each host."""

import graphlib

import testtools
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from bayplan.formats import snapshot
from bayplan.model.errors import InvalidInput
from bayplan.model.plan import Outcome
from tests.unit.formats.heat.stacks import attr, group, hot, of_type
from tests.unit.planner.stacks.previews import hosts_in, plan, running, server

PINNED = {"hw:cpu_policy": "dedicated"}
GPU = {"pci_passthrough:alias": "gpu:1"}


def cloud_doc(hosts=1, **sections):
    """Each host has two cells, each with 8 CPUs to pin and a GPU."""
    cells = [{"ram_mb": 16384, "dedicated": cpus} for cpus in ("0-7", "8-15")]
    host = {
        "capacity": {
            "PCPU": 16,
            "VCPU": 16,
            "MEMORY_MB": 32768,
            "DISK_GB": 1000,
        },
        "numa": {"cells": cells},
        "pci": [{"device": "10de:20b5", "cell": n} for n in (0, 1)],
    }
    flavors = {
        f"{kind}{n}": {
            "vcpus": n,
            "ram_mb": 1024,
            "disk_gb": 1,
            "extra_specs": specs,
        }
        for kind, specs in (("p", PINNED), ("g", PINNED | GPU), ("plain", {}))
        for n in range(1, 9)
    }
    images = [
        "debian",
        {"name": "dpdk", "properties": {"hw_cpu_policy": "dedicated"}},
        {"name": "huge", "properties": {"hw_mem_page_size": "1GB"}},
    ]
    return {
        "version": 1,
        "default_project": "p",
        "pci_aliases": {"gpu": {"device": "10de:20b5"}},
        "flavors": flavors,
        "images": images,
        "hosts": {f"h{n}": host for n in range(hosts)},
        **sections,
    }


def cloud(hosts=1, **sections):
    return snapshot.read(cloud_doc(hosts, **sections))


def after(resource, *names):
    return resource | {"depends_on": list(names)}


def order(found, host="h0"):
    return [s.server for s in found.steps if s.host == host]


class OrderTest(testtools.TestCase):
    def test_the_large_server_is_not_last_and_each_waits_for_the_last(self):
        found = plan(
            cloud(), hot(a=server("p4"), b=server("p4"), c=server("p8"))
        )

        self.assertNotEqual("c", order(found)[-1])
        self.assertEqual([(), (1,), (2,)], [s.after for s in found.steps])
        cells = {s.id: s.claim.cells[0].cell for s in found.servers}
        self.assertEqual(cells["a"], cells["b"])

    def test_an_image_alone_may_pin_them(self):
        five = server("plain5", image="dpdk")

        found = plan(cloud(), hot(a=five, b=five, c=five))

        self.assertIs(Outcome.REFUSED, found.outcome)

    def test_an_image_that_its_flavor_forbids_is_bad_input(self):
        template = hot(a=server("p4", image="huge"))

        error = self.assertRaises(InvalidInput, plan, cloud(), template)

        self.assertRegex(str(error), "^a: .*hw_mem_page_size")

    def test_a_flavor_that_is_not_known_conflicts_with_no_image(self):
        late = server(attr("name", "value"), image="huge")
        name = of_type("OS::Heat::RandomString")

        self.assertTrue(plan(cloud(), hot(name=name, a=late)).fits)

    def test_the_order_follows_the_template(self):
        template = hot(
            a=server("p4"),
            b=after(server("p4"), "c"),
            c=after(server("p8"), "a"),
        )

        self.assertEqual(["a", "c", "b"], order(plan(cloud(), template)))

    def test_servers_that_cannot_share_a_host_in_that_order_are_parted(self):
        template = hot(
            small=group(4, server("p4")),
            large=after(group(2, server("p8")), "small"),
        )

        hosts = hosts_in(plan(cloud(2), template))

        self.assertEqual(hosts["large/0"], hosts["large/1"])

    def test_with_no_order_that_the_template_allows_it_is_undecided(self):
        small = group(2, server("p4"))

        found = plan(cloud(), hot(s=small, large=after(server("p8"), "s")))

        self.assertEqual("server-order", found.undecided.code)

    def test_a_later_batch_is_not_waited_for(self):
        member = hot(x=server("p5"), y=server("p3"))
        pairs = group(2, {"type": "pair.yaml"})
        pairs["update_policy"] = {"batch_create": {"max_batch_size": 1}}

        found = plan(cloud(), hot(g=pairs), files={"pair.yaml": member})

        self.assertEqual(list("0011"), [path[2] for path in order(found)])

    def test_a_rolling_update_begins_with_the_last_member(self):
        def members(flavor):
            one = server(flavor, flavor_update_policy="REPLACE")
            policy = {"rolling_update": {"max_batch_size": 1}}
            return hot(g=group(3, one) | {"update_policy": policy})

        found = plan(cloud(), members("p2"), members("p1"))

        created = [s.server for s in found.steps if s.action == "create"]
        self.assertEqual(["g/2", "g/1", "g/0"], created)

    def test_no_batch_counts_on_the_room_of_a_server_that_was_not_pinned(self):
        def members(image):
            one = server("plain5", image=image, image_update_policy="REPLACE")
            policy = {"rolling_update": {"max_batch_size": 1}}
            return hot(g=group(3, one) | {"update_policy": policy})

        found = plan(cloud(), members("dpdk"), members("debian"))

        self.assertIs(Outcome.REFUSED, found.outcome)

    def test_it_works_whenever_a_deleted_server_leaves(self):
        """Once its GPU is free, the small one would take the empty cell."""
        there = [running("old", "h0", "g2"), running("other", "h0", "p2")]
        before = hot(old=server("g2", name="old"))
        small_first = hot(a=server("p2"), b=after(server("p8"), "a"))

        def update(template):
            return plan(cloud(servers=there), template, before)

        found = update(hot(a=server("p2"), b=server("p8")))

        self.assertEqual(["b", "a"], [p for p in order(found) if p != "old"])
        self.assertEqual("server-order", update(small_first).undecided.code)

    @seed(15)
    @settings(max_examples=40, deadline=None, database=None)
    @given(st.data())
    def test_no_order_makes_a_cycle_with_the_template(self, data):
        sizes = data.draw(st.lists(st.integers(2, 8), min_size=3, max_size=6))
        names = data.draw(
            st.permutations([f"s{n}" for n in range(len(sizes))])
        )
        needs = {
            name: data.draw(st.sets(st.sampled_from(names[:at]), max_size=2))
            if at
            else set()
            for at, name in enumerate(names)
        }
        template = {
            name: after(server(f"p{size}"), *needs[name])
            for name, size in zip(names, sizes, strict=True)
        }

        found = plan(where := cloud(2), hot(**template))

        claims = {each.id: each for each in found.servers}
        for host in "h0", "h1":
            state, earlier = where.hardware_state(host), []
            for name in order(found, host):
                flavor = where.flavor(claims[name].flavor)
                guest = where.demand(flavor, False, None).guest
                self.assertEqual(state.claim_for(guest), claims[name].claim)
                state = state.after(guest)
                needs[name].update(earlier)
                earlier.append(name)
        graphlib.TopologicalSorter(needs).prepare()
