"""Stories of drains and other moves that are carried out."""

import contextlib
import itertools
import json
import threading

from bayplan.formats import plan as plan_format
from bayplan.formats import run as run_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.errors import Conflict
from bayplan.model.image import Image
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import DEFAULT_MOVE_OPTIONS, Purpose
from bayplan.model.run import RunStatus
from bayplan.openstack.api import Refused
from bayplan.service.notifications import events
from tests.unit import builders as b
from tests.unit.executor.rig import Crash
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import APART, app


def unmanaged(*hosts, flavor="c2", **more):
    return [
        b.server(f"s{n}", host, flavor, project="other", **more)
        for n, host in enumerate(hosts)
    ]


class DrainTest(DayTwoCase):
    def test_the_hosts_are_closed_first_and_end_empty(self):
        rig = self.start(servers=unmanaged("h1", "h1", "h2"))
        self.machine("s1").state = "stopped"
        rig.notice()

        rig.begin_drain("h1", "h2")
        run = rig.finish()

        self.assert_ends("completed", run)
        self.assertEqual(
            ["/os-services/h1", "/os-services/h2"],
            sorted(path for _, path, _ in self.nova.calls[:2]),
        )
        self.assertLessEqual(set(self.places().values()), {"h3", "h4"})
        self.assertEqual(
            [("s0", "active"), ("s1", "stopped"), ("s2", "active")],
            self.states(),
        )
        self.assertEqual(
            ("drain", None, {}),
            (run["purpose"], run["project"], rig.state.ledger.held),
        )

    def test_the_room_that_it_will_need_is_held_meanwhile(self):
        rig = self.start(
            hosts=b.hosts(8, 8), servers=unmanaged("h1", flavor="c8")
        )

        rig.begin_drain("h1")

        cloud = rig.planner.view("default", None).cloud
        again = snapshot_format.read(snapshot_format.write(cloud))
        self.assertEqual({"h2": 8}, again.ledger.held["VCPU"])
        self.assertEqual("refused", rig.begin(app(1))["outcome"])

    def test_a_server_that_cannot_move_is_reported_and_the_rest_go(self):
        servers = [*unmanaged("h1"), b.server("big", "h1", "c6")]
        rig = self.start(hosts=b.hosts(8, 4), servers=servers)

        self.assertEqual("partial", rig.begin_drain("h1")["outcome"])
        run = rig.finish()

        self.assertEqual({"s0": "h2", "big": "h1"}, self.places())
        self.assertRegex(run["remaining"][0], "^big cannot move")

    def test_a_server_that_came_after_the_plan_is_moved_too(self):
        rig = self.start(servers=unmanaged("h1", "h2"))
        rig.begin_drain("h1")
        self.machine("s1").host = "h1"
        rig.tracker.sync()

        self.assert_ends("completed", rig.finish())

        self.assertNotIn("h1", self.places().values())

    def test_a_host_that_turns_a_server_down_is_planned_around(self):
        rig = self.start(servers=unmanaged("h1"))
        self.nova.rejecting.add(rig.begin_drain("h1")["servers"][0]["host"])

        self.assert_ends("completed", rig.finish())

        self.assertNotIn(self.places()["s0"], {"h1", *self.nova.rejecting})

    def test_one_server_s_failure_stops_no_other(self):
        for status in (400, 403):
            rig = self.start(servers=unmanaged("h1", "h1", "h1"))
            self.refusing(lambda m, path, body: "/s0/" in path, status)

            rig.begin_drain("h1", per_host=1)
            run = rig.finish()

            self.assert_ends("failed", run)
            self.assertEqual(
                ["s0"], [n for n, h in self.places().items() if h == "h1"]
            )
            self.assertEqual(
                ("s0", 1), (run["failure"]["server"], len(run["remaining"]))
            )

    def test_a_move_that_would_now_break_a_rule_is_planned_again(self):
        rig = self.start(app(2, APART))
        source = self.machine("w-0").host
        (planned,) = rig.begin_drain(source)["servers"]
        self.machine("w-1").host = planned["host"]
        rig.tracker.sync()

        self.assert_ends("completed", rig.finish())

        self.assertNotIn(self.machine("w-0").host, (source, planned["host"]))

    def test_one_that_is_deleted_on_its_way_is_no_failure(self):
        rig = self.start(servers=unmanaged("h1"))
        self.nova.watch = lambda: (
            self.machine("s0").task and (self.nova.machines.clear())
        )

        rig.begin_drain("h1")
        run = rig.finish()

        self.assertEqual(("completed", []), (run["status"], run["remaining"]))

    def test_two_plans_never_move_one_server(self):
        rig = self.start(servers=unmanaged("h1"))
        first = rig.begin_drain("h1")["id"]

        (stays,) = rig.begin_drain("h1")["stranded"]

        self.assertIn(first, stays["message"])

    def test_it_can_be_cancelled_and_not_rolled_back(self):
        rig = self.start(servers=unmanaged("h1", "h1"))
        rig.begin_drain("h1", per_host=1)
        rig.finish(until=lambda: set(self.places().values()) != {"h1"})

        self.assertRaises(Conflict, rig.roll_back)
        rig.run_actions.cancel(rig.keyed_call(), rig.id)

        self.assert_ends("cancelled", rig.finish())
        self.assertIn("h1", self.places().values())

    def test_a_proposal_is_carried_out_once_and_not_if_it_is_stale(self):
        rig = self.start(servers=unmanaged("h1", "h2"))
        sound, stale = (rig.begin_drain(h, act=False) for h in ("h1", "h2"))
        self.assertEqual([], self.nova.calls)
        self.machine("s1").host = "h3"
        rig.restart()

        error = self.assertRaises(
            Conflict, rig.move_manager.carry_out, rig.keyed_call(), stale
        )
        rig.id = rig.move_manager.carry_out(rig.keyed_call(), sound)["id"]

        self.assertIn("is stale: s1 is not on h2", str(error))
        self.assert_ends("completed", rig.finish())
        self.assertEqual(sound["servers"][0]["host"], self.places()["s0"])
        self.assertRaises(
            Conflict, rig.move_manager.carry_out, rig.keyed_call(), sound
        )

    def test_nor_twice_by_calls_that_overlap(self):
        rig = self.start(servers=unmanaged("h1"))
        proposal, read = rig.begin_drain("h1", act=False), rig.region.run
        outcomes = []

        def carry_out_and_cancel():
            with contextlib.suppress(Conflict):
                rig.move_manager.carry_out(rig.keyed_call(), proposal)
                outcomes.append("started")
                with rig.region.transaction() as tx:
                    tx.runs.end(read(proposal["id"]), RunStatus.CANCELLED)

        other = threading.Thread(target=carry_out_and_cancel)

        def read_and_be_overtaken(run_id):
            found, rig.region.run = read(run_id), read
            other.start()
            other.join(0.3)
            return found

        rig.region.run = read_and_be_overtaken
        rig.move_manager.carry_out(rig.keyed_call(), proposal)
        other.join()

        self.assertEqual([], outcomes)

    def test_a_rebalance_keeps_to_its_budget_even_if_planned_again(self):
        rig = self.start(servers=unmanaged("h1", "h2", "h3", "h4"))
        before = self.places()
        plan = rig.begin_move_request(
            MoveRequest(Purpose.REBALANCE, max_moves=2)
        )
        self.nova.rejecting.add(plan["steps"][0]["host"])

        self.assert_ends("completed", rig.finish())

        self.assertEqual(2, len(self.places().items() - before.items()))


class GuardTest(DayTwoCase):
    def unlabelled_cells(self):
        """Only the last host of seven shares a cell with the first."""
        self.start(hosts=b.hosts(*[8] * 7), servers=unmanaged("h1", "h2"))
        self.nova.other_cell = {"h1", "h7"}

    def test_a_drain_finds_the_server_s_cell_however_many_hosts_refuse(self):
        self.unlabelled_cells()

        self.rig.begin_drain("h1", "h2")

        self.assert_ends("completed", self.rig.finish())
        self.assertEqual({"s0": "h7", "s1": "h3"}, self.places())

    def test_so_does_an_evacuation_which_nova_answers_with_a_500(self):
        self.unlabelled_cells()
        self.nova.set_service("h1", forced_down=True, alive=False)
        self.rig.notice()

        self.rig.begin_move_request(MoveRequest(Purpose.REPAIR))

        self.assert_ends("completed", self.rig.finish())
        self.assertEqual("h7", self.places()["s0"])

    def test_a_server_with_a_share_is_found_out_and_moved_cold(self):
        host = b.host(traits=["COMPUTE_STORAGE_VIRTIO_FS"])
        self.start(hosts={"h1": host, "h2": host}, servers=unmanaged("h1"))
        self.nova.sharing.add("s0")

        refused = self.rig.begin_drain("h1")
        self.rig.begin_drain("h1", allow_downtime=True)

        self.assertEqual("needs-downtime", refused["stranded"][0]["code"])
        self.assert_ends("completed", self.rig.finish())
        self.assertEqual([("s0", "active")], self.states())
        self.assertEqual(
            ["create", "migrate", "confirmResize"],
            [each["action"] for each in self.machine("s0").actions],
        )

    def test_a_new_server_s_image_is_read_before_it_is_moved(self):
        host = b.host(traits=["COMPUTE_SECURITY_TPM_2_0"])
        self.start(app(1), hosts={"h1": host, "h2": host})
        machine = self.machine("w-0")
        self.nova.built_from[machine.id] = Image({"hw_tpm_version": "2.0"})

        refused = self.rig.begin_drain(machine.host)

        self.assertIn("vTPM", refused["stranded"][0]["message"])

    def test_a_manifest_does_not_rebuild_a_server_with_a_share(self):
        host = b.host(traits=["COMPUTE_STORAGE_VIRTIO_FS"])
        self.start(app(1), hosts={"h1": host, "h2": host})
        self.nova.sharing.add(self.machine("w-0").id)

        plan = self.rig.begin(app(1, image="two"))

        actions = {step["action"] for step in plan["steps"]}
        self.assertEqual({"create"}, actions & {"create", "rebuild"})

    def test_a_refusal_for_the_kind_of_server_is_not_tried_again(self):
        rig, asked = self.start(servers=unmanaged("h1")), []

        def refuse(method, path, body, do):
            if "os-migrateLive" not in body:
                return do()
            asked.append(path)
            raise Refused("no", 409, "Operation not supported for vTPM")

        self.nova.intercept = refuse
        rig.begin_drain("h1")

        self.assertIn("not supported for vTPM", rig.finish()["remaining"][0])
        self.assertEqual(1, len(asked))

    def test_a_service_is_disabled_only_with_all_of_its_nodes(self):
        node = b.host(service="ironic")
        rig = self.start(hosts={"n1": node, "n2": node})

        rig.begin_drain("n1")

        self.assert_ends("completed", rig.finish())
        self.assertEqual([], self.nova.calls)


class AffinityGroupTest(DayTwoCase):
    def begin(self):
        group = {
            "name": "pair",
            "policy": "affinity",
            "project": "other",
            "members": ["s0", "s1"],
        }
        self.start(servers=unmanaged("h1", "h1"), server_groups=[group])
        self.machine("s1").state = "stopped"
        self.rig.notice()
        return self.rig.begin_drain("h1", allow_downtime=True, per_host=1)

    def assert_together_as_they_were(self):
        self.assertEqual([("s0", "active"), ("s1", "stopped")], self.states())
        self.assertEqual(1, len(set(self.places().values()) - {"h1"}))

    def test_it_moves_whole_whenever_the_engine_dies(self):
        for nth in itertools.count(1):
            self.begin()
            self.nova.intercept = fault = Fault(nth, Crash(), after=True)

            self.assert_ends("completed", self.rig.finish())

            self.assert_together_as_they_were()
            if not fault.struck:
                return

    def test_one_that_its_owner_stops_after_the_plan_stays_stopped(self):
        self.begin()
        self.machine("s0").state = "stopped"

        self.assert_ends("completed", self.rig.finish())

        self.assertEqual([("s0", "stopped"), ("s1", "stopped")], self.states())

    def test_once_one_is_shelved_a_cancel_lets_the_group_arrive(self):
        self.begin()
        self.rig.finish(until=lambda: None in self.places().values())

        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)

        self.assert_ends("cancelled", self.rig.finish())
        self.assert_together_as_they_were()

    def test_if_its_new_host_fails_it_goes_back_and_tries_another(self):
        self.nova_rejects(self.begin()["servers"][0]["host"])

        run = self.rig.finish()

        self.assertEqual([("s0", "active"), ("s1", "stopped")], self.states())
        self.assertEqual(("completed", []), (run["status"], run["remaining"]))

    def test_alone_in_its_cell_it_ends_running_where_it_was(self):
        self.begin()
        self.nova.other_cell = {"h1"}

        run = self.rig.finish()

        self.assertIn("label the hosts' cells", run["remaining"][0])
        self.assertEqual([("s0", "active"), ("s1", "stopped")], self.states())
        self.assertEqual({"s0": "h1", "s1": "h1"}, self.places())
        self.assertTrue(self.nova.compute["h1"].disabled)

    def test_one_that_stays_shelved_is_reported(self):
        self.begin()
        self.nova_rejects("h1", "h2", "h3", "h4")

        run = self.rig.finish()

        self.assert_ends("failed", run)
        self.assertEqual(
            2, sum("still shelved" in line for line in run["remaining"])
        )

    def nova_rejects(self, *hosts):
        self.nova.rejecting.update(hosts)


class MakeRoomTest(DayTwoCase):
    def begin(self):
        self.start(hosts=b.hosts(8, 8), servers=unmanaged("h1", "h2"))
        self.assertEqual(
            "refused", self.rig.begin(app(1, flavor="c8"))["outcome"]
        )
        self.before = self.places()
        return self.rig.begin(
            app(1, flavor="c8"), make_room=DEFAULT_MOVE_OPTIONS
        )

    def test_another_project_s_server_moves_and_the_tenant_is_not_told_whose(
        self,
    ):
        plan = self.begin()
        self.rig.restart()

        self.assert_ends("completed", self.rig.finish())

        self.assertEqual(self.places()["s0"], self.places()["s1"])
        self.assert_tenant_is_told_nothing(plan)

    def test_nor_by_what_nova_says_when_it_fails(self):
        plan = self.begin()

        def refuse(method, path, body, do):
            raise Refused("no", 403, f'"{path.split("/")[2]}" is locked')

        self.nova.intercept = refuse
        run = self.rig.finish()

        self.assertIn("is locked", run["failure"]["detail"])
        self.assert_tenant_is_told_nothing(plan)

    def assert_tenant_is_told_nothing(self, plan):
        stored, _ = self.rig.store.events(0, "default", 1000, 2**30)
        steps = list(map(run_format.write_entry, self.rig.steps()))
        seen = json.dumps(
            [
                plan_format.for_tenant(plan),
                list(map(run_format.step_for_tenant, steps)),
                list(map(events.for_tenant, stored)),
            ]
        )
        self.assertNotRegex(seen, r'\b(s[01]|h[12])\b|"other"')

    def test_a_rollback_moves_it_back(self):
        self.begin()
        self.refuse_to_create("w-0")

        self.assert_ends("rolled-back", self.rig.finish())

        self.assertEqual(self.before, self.places())

    def test_a_move_that_is_turned_down_is_made_the_other_way(self):
        self.begin()
        self.nova.intercept = Fault(1, Refused("no", 400), after=False)

        self.assert_ends("completed", self.rig.finish())

        self.assertEqual(self.places()["s0"], self.places()["s1"])
