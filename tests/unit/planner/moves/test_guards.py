"""Moves that Nova refuses for a kind of server, host or cloud."""

import dataclasses

from bayplan.formats import move_plan, move_request
from bayplan.formats.text import moves as text
from bayplan.model import consent
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose, RebalanceGoal
from bayplan.planner import moves
from bayplan.planner.verify import moves as verify
from tests.unit import builders as b
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    drain,
    nova_group,
    pair,
    repair,
)

TPM = {"properties": {"hw_tpm_version": "2.0"}}
PCI = {
    "vcpus": 2,
    "ram_mb": 2048,
    "extra_specs": {"pci_passthrough:alias": "nic:1"},
}


def desk(name="desk", host="h1", flavor="c1", **more):
    return b.server(name, host, flavor, image=TPM, **more)


def with_tpm(*sizes):
    offered = {"traits": ["COMPUTE_SECURITY_TPM_2_0"]}
    return {name: host | offered for name, host in b.hosts(*sizes).items()}


def versions(*numbers):
    return {
        f"h{n}": b.host(hypervisor="QEMU", hypervisor_version=version)
        for n, version in enumerate(numbers, 1)
    }


def cells(*names):
    return {
        f"h{n}": b.host(topology={"cell": name})
        for n, name in enumerate(names, 1)
    }


class ColdMoveTest(MovesTest):
    def test_the_refusal_names_the_way_that_would_work(self):
        plan = drain(cloud(with_tpm(4, 4), desk()), "h1")

        self.assert_stranded(plan, "needs-downtime", "desk")
        self.assertRegex(plan.refusal.message, "vTPM.*--allow-downtime")

    def test_with_leave_it_is_cold_migrated_and_the_plan_says_so(self):
        both = cloud(with_tpm(4, 4), desk(), ("web", "h1"))

        plan = drain(both, "h1", allow_downtime=True)

        shown = "\n".join(text.plan(move_plan.write(plan)))
        self.assertRegex(shown, r"cold-migrate +desk")
        self.assertRegex(shown, r"live-migrate +web")
        self.assertIn("Downtime: desk is cold-migrated", shown)
        self.assertEqual(
            ["downtime:desk"], [i.id for i in consent.impacts(plan.steps)]
        )

    def test_a_stored_plan_keeps_its_downtime(self):
        plan = drain(cloud(with_tpm(4, 4), desk()), "h1", allow_downtime=True)
        errand = move_request.dump_plan(plan, MoveRequest(Purpose.DRAIN))

        again, _ = move_request.load_plan(
            move_plan.write(plan) | {"errand": errand}
        )

        self.assertEqual(
            (plan.steps, plan.downtime), (again.steps, again.downtime)
        )

    def test_one_that_is_stopped_needs_no_leave(self):
        plan = drain(cloud(with_tpm(4, 4), desk(state="stopped")), "h1")

        self.assert_moves(plan, "desk h1>h2")
        self.assertEqual((), plan.downtime)

    def test_one_that_is_paused_moves_neither_way(self):
        paused = cloud(with_tpm(4, 4), desk(state="paused"))

        plan = drain(paused, "h1", allow_downtime=True)

        self.assert_stranded(plan, "nova-refuses", "desk")

    def test_servers_of_one_deployment_are_stopped_in_turn(self):
        two = cloud(with_tpm(4, 4), desk("app/w-0"), desk("app/w-1"))

        plan = drain(two, "h1", allow_downtime=True)

        self.assertEqual([(), (1,)], [step.after for step in plan.steps])

    def test_none_is_stopped_only_to_make_room(self):
        servers = ("big", "h1", "c4"), desk(host="h2", flavor="c2")

        plan = drain(
            cloud(with_tpm(4, 4, 2), *servers), "h1", allow_downtime=True
        )

        self.assert_stranded(plan, "capacity", "big")

    def test_a_repair_moves_the_one_that_can_go_live(self):
        servers = desk("app/w-0"), ("app/w-1", "h1")
        broken = cloud(with_tpm(4, 4), *servers, apps=[pair("anti-affinity")])

        for allowed in (False, True):
            plan = repair(broken, allow_downtime=allowed)
            self.assert_moves(plan, "app/w-1 h1>h2")

    def test_a_repair_says_when_only_downtime_would_do(self):
        servers = desk("app/w-0"), desk("app/w-1")
        broken = cloud(with_tpm(4, 4), *servers, apps=[pair("anti-affinity")])

        self.assertIn("--allow-downtime", repair(broken).warnings[0])
        (step,) = repair(broken, allow_downtime=True).steps
        self.assertTrue(step.cold)

    def test_a_rebalance_stops_nothing(self):
        two = cloud(with_tpm(4, 4), desk(), ("web", "h2", "c2"))

        plan = moves.rebalance(two, RebalanceGoal.FREE_HOSTS, 5, b.endless())

        self.assert_moves(plan, "web h2>h1")


class NoWayTest(MovesTest):
    def test_a_vtpm_is_not_evacuated_and_an_audit_knows(self):
        hosts = b.hosts(4, 4)
        (risk,) = moves.audit(cloud(hosts, desk()), b.endless()).headroom
        hosts["h1"]["state"] = "down"

        plan = repair(cloud(hosts, desk()), allow_downtime=True)

        self.assert_stranded(plan, "nova-refuses", "desk")
        self.assertEqual("no", risk.answer)
        self.assertIn("does not evacuate", risk.message)

    def test_an_audit_knows_the_states_that_nova_does_not_evacuate(self):
        answers = {}
        for state in "stopped", "building", "paused", "suspended", "rescued":
            found = cloud(b.hosts(4, 4), b.server("a", "h1", state=state))
            (risk,) = moves.audit(found, b.endless()).headroom
            answers.setdefault(risk.answer, []).append(state)

        self.assertEqual(["stopped", "building"], answers["yes"])
        self.assertEqual(["paused", "suspended", "rescued"], answers["no"])

    def test_downtime_names_the_older_hypervisor_that_causes_it(self):
        hosts = {f"h{n}": b.host(hypervisor_version=9 - n) for n in (1, 2)}

        plan = drain(cloud(hosts, ("a", "h1")), "h1", allow_downtime=True)

        self.assertIn("h2 is on an older hypervisor", plan.downtime[0].message)

    def test_bare_metal_stays_and_its_other_nodes_are_warned_of(self):
        node = {"capacity": {"CUSTOM_GOLD": 1}, "service": "ironic"}
        specs = {f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB")}
        specs["resources:CUSTOM_GOLD"] = "1"
        gold = {"vcpus": 8, "ram_mb": 8192, "extra_specs": specs}
        metal = cloud(
            {"n1": node, "n2": node},
            ("db", "n1", "gold"),
            flavors={"gold": gold},
        )

        plan = drain(metal, "n1", allow_downtime=True)

        self.assert_stranded(plan, "nova-refuses", "db")
        self.assertIn("Nova may still build on n1", plan.warnings[0])


class ShelvingTest(MovesTest):
    def drain(self, second, allow_downtime=True, more=(), **sections):
        both = cloud(
            {name: b.host() | dict(more) for name in ("h1", "h2")},
            ("web", "h1"),
            second,
            server_groups=[nova_group("affinity", "web", "desk")],
            flavors={"pci": PCI},
            **sections,
        )
        return drain(both, "h1", allow_downtime=allow_downtime)

    def test_none_is_shelved_if_one_cannot_be(self):
        for allowed in (False, True):
            plan = self.drain(desk(), allowed)

            self.assert_stranded(plan, "nova-affinity", "desk", "web")
            self.assertIn("does not shelve", plan.stranded[1].message)
            self.assertNotIn("--allow-downtime", plan.refusal.message)

    def test_one_that_cannot_move_live_is_shelved_like_the_rest(self):
        nic = {"device": "8086:1572"}
        plan = self.drain(
            ("desk", "h1", "pci"),
            more={"pci": [nic]},
            pci_aliases={"nic": nic},
        )

        self.assertEqual(
            [(True, False)] * 4, [(s.shelved, s.cold) for s in plan.steps]
        )

    def test_none_is_shelved_for_a_device_that_may_not_be_there(self):
        plan = self.drain(("desk", "h1", "pci"))

        self.assertEqual(
            ("undecided", (), ("desk",)),
            (plan.outcome, plan.steps, plan.unchecked),
        )

    def test_a_cloud_that_cannot_unshelve_on_a_host_shelves_nothing(self):
        old = self.drain(("desk", "h1"), compute_microversion="2.90")
        new = self.drain(("desk", "h1"), compute_microversion="2.91")

        self.assertEqual(("refused", "planned"), (old.outcome, new.outcome))
        self.assertIn("this cloud ends at 2.90", old.refusal.message)


class HostsTest(MovesTest):
    def test_a_server_stays_in_its_cell(self):
        hosts = cells("one", "two", "one")
        servers = ("web", "h1"), ("full", "h2", "c7")

        self.assert_moves(drain(cloud(hosts, *servers), "h1"), "web h1>h3")
        hosts["h1"]["state"] = "down"
        self.assert_moves(repair(cloud(hosts, *servers)), "web h1>h3")

    def test_room_in_another_cell_is_no_headroom(self):
        apart = cloud(cells("one", "two"), ("web", "h1"))

        (risk,) = moves.audit(apart, b.endless(), ["host"]).headroom

        self.assertIn("1 in another cell", risk.message)

    def test_a_live_move_to_a_newer_hypervisor_beats_a_cold_one(self):
        mixed = cloud(versions(8, 7, 9), ("web", "h1"), ("full", "h2", "c7"))

        for allowed in (False, True):
            plan = drain(mixed, "h1", allow_downtime=allowed)
            self.assert_moves(plan, "web h1>h3")
            self.assertEqual((), plan.downtime)

    def test_two_live_moves_beat_one_cold_move(self):
        servers = ("big", "h1", "c8"), ("small", "h3")
        hosts = versions(8, 7, 8, 8)
        hosts["h4"]["capacity"]["VCPU"] = 1

        plan = drain(cloud(hosts, *servers), "h1", allow_downtime=True)

        self.assert_moves(plan, "small h3>h4", "big h1>h3")

    def test_only_a_cold_move_reaches_an_older_hypervisor(self):
        older = cloud(versions(8, 7), ("web", "h1"))

        refused = drain(older, "h1")
        planned = drain(older, "h1", allow_downtime=True)

        self.assert_stranded(refused, "needs-downtime", "web")
        self.assertIn("1 on an older hypervisor", refused.refusal.message)
        self.assertTrue(planned.steps[0].cold)

    def test_nova_may_be_told_to_skip_that_check(self):
        policy = {"skip_hypervisor_version_check_on_lm": True}
        older = cloud(versions(8, 7), ("web", "h1"), policy=policy)

        self.assert_moves(drain(older, "h1"), "web h1>h2")


class VerifierTest(MovesTest):
    def test_a_plan_is_checked_against_the_cloud_as_it_has_become(self):
        plan = drain(cloud(b.hosts(8, 8), ("desk", "h1")), "h1")

        for changed, fault in [
            (cloud(b.hosts(8, 8), desk()), "vTPM"),
            (cloud(cells("a", "b"), ("desk", "h1")), "h2 is in another cell"),
            (cloud(versions(8, 7), ("desk", "h1")), "an older hypervisor"),
        ]:
            self.assertIn(fault, verify.faults(changed, plan)[0])

    def test_a_cold_move_must_be_allowed_and_stated(self):
        now = cloud(b.hosts(8, 8), ("web", "h1"))
        plan = drain(now, "h1")
        steps = (dataclasses.replace(plan.steps[0], cold=True),)

        self.assertEqual(
            [
                "step 1, web: downtime is not allowed",
                "the downtime is not as the plan states it",
            ],
            verify.faults(now, dataclasses.replace(plan, steps=steps)),
        )


class StackTest(MovesTest):
    def stack(self, hosts, *places, others=(), **sections):
        members = [(f"heat:s/w-{n}", host) for n, host in enumerate(places)]
        return cloud(hosts, *members, *others, **sections)

    def test_drains_keep_a_stack_on_hosts_of_its_own(self):
        spread = self.stack(b.hosts(8, 8, 8, 8, 8), "h1", "h2", "h3")

        plan = drain(spread, "h1", "h2")

        self.assertEqual({"h4", "h5"}, {move.host for move in plan.moves})

    def test_it_takes_the_empty_host_before_the_one_that_it_would_fill(self):
        others = [("big", "h2", "c7")]
        spread = self.stack(b.hosts(8, 8, 8), "h1", others=others)
        packed = self.stack(
            b.hosts(8, 8, 8), "h1", others=others, heat={"fill": "pack"}
        )

        self.assert_moves(drain(spread, "h1"), "heat:s/w-0 h1>h3")
        self.assert_moves(drain(packed, "h1"), "heat:s/w-0 h1>h2")

    def test_it_is_gathered_where_there_is_no_choice(self):
        plan = drain(self.stack(b.hosts(8, 8), "h1", "h2"), "h1")

        self.assert_moves(plan, "heat:s/w-0 h1>h2")

    def test_a_rebalance_does_not_gather_it_to_free_a_host(self):
        spread = self.stack(b.hosts(8, 8, 8), "h1", "h2", "h3")

        plan = moves.rebalance(
            spread, RebalanceGoal.FREE_HOSTS, 5, b.endless()
        )

        self.assert_moves(plan, outcome="unchanged")
