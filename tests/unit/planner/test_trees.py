"""Child providers: a server fits whichever candidates Placement chooses."""

import dataclasses
import itertools
import random
from collections import Counter

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.formats import hold as hold_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.errors import InvalidInput
from bayplan.model.hardware.guest import Guest, RequestGroup
from bayplan.model.ledger import Hold
from bayplan.planner import hold_slots, planning, verify
from bayplan.planner.capacity import counting
from tests.unit import builders as b
from tests.unit.planner import trees
from tests.unit.planner.moves.story import drain
from tests.unit.planner.trees import cards, flavor

PAIR = {"resources1:VGPU": 1, "resources2:VGPU": 1}
FLAVORS = {f"v{n}": flavor({"resources:VGPU": n}) for n in (1, 2, 3)} | {
    "apart": flavor(PAIR | {"group_policy": "isolate"}),
    "pair": flavor(PAIR | {"group_policy": "none"}),
    "careless": flavor(PAIR),
    "t4": flavor({"resources:VGPU": 1, "trait:CUSTOM_T4": "required"}),
    "label": flavor({"trait:CUSTOM_T4": "required"}),
    "no-t4": flavor({"trait:CUSTOM_T4": "forbidden"}),
}


def snapshot(*each, flavors=(), **sections):
    hosts = {
        f"h{n}": b.host(256, providers=children)
        for n, children in enumerate(each, 1)
    }
    return b.snapshot(hosts, flavors=FLAVORS | dict(flavors), **sections)


def wanting(**counts):
    groups = {name: b.group(n, name) for name, n in counts.items()}
    return b.manifest(**groups)


def on(card, name, host="h1", units=1):
    return b.server(name, host, f"v{units}", providers={card: {"VGPU": units}})


def order(plan):
    return [step.takes.flavor for step in plan.steps if step.takes]


class CardsTest(testtools.TestCase):
    def test_one_request_is_served_by_one_card(self):
        plan = b.plan(snapshot(cards(2, 2)), wanting(v3=1))

        self.assertEqual("refused", plan.outcome)
        self.assertEqual(
            (("with no provider that could give 3 VGPU", 1),),
            plan.refusal.funnels[0].removed,
        )

    def test_the_large_servers_come_first_and_one_at_a_time(self):
        plan = b.plan(snapshot(cards(2, 2)), wanting(v1=2, v2=1))

        self.assertEqual(["v2", "v1", "v1"], order(plan))
        self.assertEqual([(), (1,), (2,)], [s.after for s in plan.steps])
        self.assertEqual(((), ()), (plan.warnings, plan.unchecked))

    def test_what_is_left_on_two_cards_is_no_room_for_one_server(self):
        servers = [on("card0", "x"), on("card1", "y")]
        cloud = snapshot(cards(2, 2), servers=servers)

        self.assertEqual("refused", b.plan(cloud, wanting(v2=1)).outcome)
        self.assertEqual("planned", b.plan(cloud, wanting(pair=1)).outcome)

    def test_a_packing_that_needs_luck_is_refused(self):
        plan = b.plan(snapshot(cards(3, 4)), wanting(v3=1, v2=2))

        self.assertEqual("refused", plan.outcome)
        self.assertEqual(("providers",), plan.refusal.conflict)

    def test_isolated_groups_need_a_card_each(self):
        cloud = snapshot(cards(8), cards(1, 1))

        found = b.plan(cloud, wanting(apart=1, pair=1))

        self.assertEqual({"apart": ["h2"], "pair": ["h1"]}, b.layout(found))
        self.assertEqual("refused", b.plan(cloud, wanting(apart=2)).outcome)

    def test_placement_rejects_several_groups_without_a_policy(self):
        plan = b.plan(snapshot(cards(2, 2)), wanting(careless=1))

        ((why, _),) = plan.refusal.funnels[0].removed
        self.assertIn("no group_policy", why)

    def test_a_trait_counts_only_on_a_provider_that_gives_something(self):
        children = cards(4) | {"t4": cards(1, traits=["CUSTOM_T4"])["card0"]}
        cloud = snapshot(children)

        for counts, outcome in (
            ({"t4": 1, "v1": 4}, "planned"),
            ({"t4": 2}, "refused"),
            ({"label": 1}, "refused"),
            ({"no-t4": 1}, "planned"),
        ):
            self.assertEqual(outcome, b.plan(cloud, wanting(**counts)).outcome)

    def test_an_ordinary_flavor_has_no_guest(self):
        doc = snapshot(cards(2, traits=["CUSTOM_T4"]))
        cloud = snapshot_format.read(doc)

        for name in ("c1", "no-t4"):
            demand = cloud.demand(cloud.flavors[name], False, None)
            self.assertIsNone(demand.guest)

    def test_many_cards_are_filled_to_the_last_unit(self):
        cloud = snapshot(cards(*[16] * 8), servers=[on("card3", "x")])

        self.assertEqual(83, len(b.plan(cloud, wanting(v2=44, v1=39)).steps))
        self.assertEqual("refused", b.plan(cloud, wanting(v2=64)).outcome)

    def test_many_isolated_pairs_are_not_tried_one_by_one(self):
        plan = b.plan(snapshot(cards(*[16] * 8)), wanting(apart=50))

        self.assertEqual(50, len(plan.steps))

    def test_a_server_that_came_by_an_open_choice_can_leave_again(self):
        cloud = snapshot_format.read(snapshot(cards(2, 2)))
        pair, whole = (
            cloud.demand(cloud.flavors[name], False, None).guest
            for name in ("pair", "v2")
        )
        empty = cloud.hardware_state("h1")
        used = empty.after(pair)

        self.assertIsNone(used.after(whole))
        self.assertEqual(empty, used.without(empty.claim_for(pair)))

    def test_capacity_counts_whole_cards(self):
        cloud = snapshot_format.read(snapshot(cards(3, 3), cards(5)))

        self.assertEqual(4, counting.of_flavor(cloud, "p", "v2").at_most)

    def test_a_port_s_groups_stay_in_one_subtree(self):
        def fits(parent):
            children = {
                "agent": {"capacity": {"CUSTOM_PPS": 9}},
                "other": {},
                "nic": {"capacity": {"CUSTOM_KBPS": 9}, "parent": parent},
            }
            groups = tuple(
                RequestGroup.of({name: 1})._replace(subtree=1)
                for name in ("CUSTOM_PPS", "CUSTOM_KBPS")
            )
            state = snapshot_format.read(snapshot(children)).hardware_state
            return state("h1").after(Guest(groups=groups)) is not None

        self.assertEqual([True, False], [fits("agent"), fits("other")])


class LaterTest(testtools.TestCase):
    def test_a_hold_keeps_a_whole_card(self):
        cloud, first = b.read(snapshot(cards(2, 2)), wanting(v2=1))
        slots = hold_slots.slots(planning.plan(cloud, first, b.endless()))
        held = hold_format.write(Hold("held", first, slots))
        doc = snapshot(cards(2, 2), holds=[held])

        def other(count):
            return b.plan(doc, wanting(v1=count) | {"name": "other"}).outcome

        # Two small servers might take a card each.
        self.assertEqual(["planned", "refused"], [other(1), other(2)])

    def test_a_replacement_waits_for_the_card_that_it_needs(self):
        before = b.manifest(a=b.group(2, "v1"))
        servers = [on("card0", "app/a-0"), on("card1", "app/a-1")]
        doc = snapshot(cards(2, 2), servers=servers, deployments=[before])

        plan = b.plan(doc, b.manifest(a=b.group(1, "v1"), z=b.group(1, "v2")))

        steps = {step.action: step for step in plan.steps}
        self.assertIn(steps["delete"].id, steps["create"].after)

    def test_a_drain_passes_over_half_used_cards(self):
        servers = [on("card0", "big", units=2)]
        servers += [on(card, card, "h2") for card in cards(2, 2)]
        doc = snapshot(cards(2), cards(2, 2), cards(2, 2), servers=servers)

        plan = drain(snapshot_format.read(doc), "h1", allow_downtime=True)

        self.assertEqual(["h3"], [step.host for step in plan.steps])

    def test_usage_that_is_not_yet_read_may_be_on_any_card(self):
        unread = {"h1": {"x": {"VGPU": 1}, "y": {"VGPU": 1}}}
        doc = snapshot(cards(2, 2), allocations=unread)

        self.assertEqual("refused", b.plan(doc, wanting(v2=1)).outcome)
        self.assertEqual("planned", b.plan(doc, wanting(v1=2)).outcome)

    def test_the_verifier_rejects_the_small_servers_first(self):
        cloud, app = b.read(snapshot(cards(2, 2)), wanting(v1=2, v2=1))
        plan = planning.plan(cloud, app, b.endless())
        steps = tuple(
            dataclasses.replace(step, id=own.id, after=own.after)
            for step, own in zip(reversed(plan.steps), plan.steps, strict=True)
        )

        faults = verify.faults(
            cloud, app, dataclasses.replace(plan, steps=steps)
        )

        self.assertIn("app/v2-0 would not fit", " ".join(faults))


class DevicesTest(testtools.TestCase):
    """PCI in Placement, on two cells of 8 CPUs that each have a device."""

    def snapshot(
        self, alias=(), classes=("CUSTOM_PCI_10DE_20B5",) * 2, **more
    ):
        def pinned(vcpus, **specs):
            return flavor({"hw:cpu_policy": "dedicated", **specs}, vcpus)

        gpu = {"pci_passthrough:alias": "gpu:1"}
        host = b.host(
            capacity={"PCPU": 16},
            providers={
                f"pci{n}": {
                    "capacity": {name: 1},
                    "traits": ["CUSTOM_FAST"] * n,
                }
                for n, name in enumerate(classes)
            },
            numa={
                "cells": [
                    {"ram_mb": 4096, "dedicated": cpus}
                    for cpus in ("0-7", "8-15")
                ]
            },
            pci=[
                {"device": "10de:20b5", "cell": n, "provider": f"pci{n}"}
                for n in (0, 1)
            ],
        )
        return b.snapshot(
            {"h1": host},
            flavors={"g5": pinned(5, **gpu), "p3": pinned(3), "p8": pinned(8)},
            pci_aliases={"gpu": dict(alias) or {"device": "10de:20b5"}},
            **{"policy": {"pci_in_placement": True}} | more,
        )

    def cell(self, doc):
        (server,) = b.plan(doc, wanting(g5=1)).servers
        return server.claim.cells[0].cell

    def test_the_cell_follows_the_device_with_the_trait_or_class(self):
        by_trait = {"device": "10de:20b5", "traits": ["fast"]}
        by_class = {"resource_class": "a100"}
        classes = "CUSTOM_T4", "CUSTOM_A100"

        self.assertEqual(1, self.cell(self.snapshot(by_trait)))
        self.assertEqual(1, self.cell(self.snapshot(by_class, classes)))

    def test_a_candidate_whose_cell_is_full_is_passed_over(self):
        full = b.server("x", "h1", "p8", cells=[{"cell": 0, "pinned": "0-7"}])

        self.assertEqual(1, self.cell(self.snapshot(servers=[full])))

    def test_a_tight_stack_fits_whichever_device_comes_first(self):
        plan = b.plan(self.snapshot(), wanting(g5=2, p3=2))

        self.assertEqual(4, len(plan.steps))
        self.assertEqual(
            "refused", b.plan(self.snapshot(), wanting(g5=3)).outcome
        )

    def test_unified_limits_count_the_devices_from_nova_34(self):
        def outcome(microversion):
            doc = self.snapshot(
                policy={
                    "pci_in_placement": True,
                    "quota_driver": "nova.quota.UnifiedLimitsDriver",
                },
                quota={"CUSTOM_PCI_10DE_20B5": 1},
                servers=[b.server("x", "h1", "g5", project="default")],
                default_project="default",
                compute_microversion=microversion,
            )
            return b.plan(doc, wanting(g5=1)).outcome

        self.assertEqual("refused", outcome("2.104"))
        self.assertEqual("planned", outcome("2.96"))

    def test_a_snapshot_is_read_as_it_was_written(self):
        alias = {"resource_class": "a100", "traits": ["fast"]}
        doc = self.snapshot(
            alias, ["CUSTOM_A100"] * 2, servers=[b.server("x", "h1", "g5")]
        )
        cloud = snapshot_format.read(doc)

        written = snapshot_format.write(cloud)

        again = snapshot_format.read(written)
        self.assertEqual(cloud.fleet.hosts, again.fleet.hosts)
        self.assertEqual(cloud.policy, again.policy)
        self.assertEqual(cloud.hardware_claims, again.hardware_claims)
        self.assertEqual(
            {"pci1": {"CUSTOM_A100": 1}}, written["servers"][0]["providers"]
        )


class BadInputTest(testtools.TestCase):
    def test_each_mistake_is_named(self):
        circle = {"a": {"parent": "b"}, "b": {"parent": "a"}}
        for doc, words in (
            (snapshot(circle), "h1.providers.a.parent: 'a' leads round"),
            (snapshot({"a": {"parent": "z"}}), "'z' is not listed"),
            (snapshot(cards(2), servers=[on("z", "x")]), "has no 'z' with"),
            (
                snapshot(cards(2, 2), servers=[b.server("x", "h1", "v3")]),
                "does not fit the providers",
            ),
        ):
            error = self.assertRaises(InvalidInput, snapshot_format.read, doc)
            self.assertIn(words, str(error))


class RandomTreesTest(testtools.TestCase):
    """Against trying every candidate, host and order."""

    @given(st.integers(0, 2**32))
    def test_a_server_fits_if_it_does_after_every_earlier_choice(self, seed):
        pick = random.Random(seed)
        children = trees.random_children(pick)
        specs = [trees.random_specs(pick) for _ in range(8)]
        flavors = {f"f{n}": flavor(each) for n, each in enumerate(specs)}
        cloud = snapshot_format.read(snapshot(children, flavors=flavors))
        state, usages = cloud.hardware_state("h1"), [Counter()]
        for name, each in zip(flavors, specs, strict=True):
            demand = cloud.demand(cloud.flavors[name], False, None)
            # A host filter sees to a trait that no child has.
            known = demand.required_traits <= cloud.fleet.traits
            found = known and demand.guest and state.after(demand.guest)
            expected = trees.after(children, usages, each)
            self.assertEqual(bool(expected), bool(found), (children, specs))
            state, usages = found or state, expected or usages

    @given(st.integers(0, 2**32))
    def test_a_stack_is_planned_if_any_hosts_and_order_work(self, seed):
        pick = random.Random(seed)
        hosts = [trees.random_children(pick) for _ in range(2)]
        specs = {f"f{n}": trees.random_specs(pick) for n in range(2)}
        counts = {name: pick.randint(1, 2) for name in specs}
        servers = list(Counter(counts).elements())

        def works(children, names):
            return trees.always_succeed(children, [specs[n] for n in names])

        possible = any(
            works(hosts[0], each[:cut]) and works(hosts[1], each[cut:])
            for each in set(itertools.permutations(servers))
            for cut in range(len(servers) + 1)
        )
        flavors = {name: flavor(each) for name, each in specs.items()}
        plan = b.plan(snapshot(*hosts, flavors=flavors), wanting(**counts))

        self.assertEqual("planned" if possible else "refused", plan.outcome)
        for n, children in enumerate(hosts, 1):
            names = [s.takes.flavor for s in plan.steps if s.host == f"h{n}"]
            self.assertTrue(works(children, names))

    @given(st.integers(0, 2**32))
    def test_an_update_or_a_drain_survives_every_choice(self, seed):
        pick = random.Random(seed)
        hosts = {
            f"h{n}": cards(*pick.choices([2, 3, 4], k=2)) for n in (1, 2, 3)
        }
        used, servers = {name: Counter() for name in hosts}, []
        size = pick.randint(1, 2)
        for host in pick.choices(list(hosts), k=6):
            specs = FLAVORS[f"v{size}"]["extra_specs"]
            if found := trees.candidates(hosts[host], used[host], specs):
                used[host] += (taken := pick.choice(found))
                ((card, _),) = taken
                servers.append(on(card, f"app/a-{len(servers)}", host, size))
        doc = snapshot(
            *hosts.values(),
            servers=servers,
            deployments=[b.manifest(a=b.group(len(servers), f"v{size}"))],
        )
        wanted = b.manifest(
            a=b.group(pick.randint(1, 4), f"v{pick.randint(1, 2)}"),
            z=b.group(pick.randint(0, 3), pick.choice(["v2", "v3", "apart"])),
        )
        moves = drain(snapshot_format.read(doc), "h1", allow_downtime=True)

        for steps in b.plan(doc, wanted).steps, moves.steps:
            usages = {name: [used[name]] for name in hosts}
            for step in steps:
                if slot := step.takes:
                    specs = FLAVORS[slot.flavor]["extra_specs"]
                    host = slot.host
                    usages[host] = trees.after(
                        hosts[host], usages[host], specs
                    )
                    self.assertIsNotNone(usages[host], step)
                if (slot := step.frees) and slot.claim:
                    gone = Counter({s[:2]: s[2] for s in slot.claim.providers})
                    usages[slot.host] = [u - gone for u in usages[slot.host]]
