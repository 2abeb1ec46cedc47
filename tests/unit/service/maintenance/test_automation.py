"""Stories of what the engine notices, and does about it."""

from unittest import mock

from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, InvalidInput
from bayplan.service.maintenance import dirty_set
from bayplan.service.notifications import events
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import ABSENT, APART, app

EVENTS = "rule", "host", "automation", "plan.proposed", "plan.completed"


class ViolationTest(DayTwoCase):
    def break_it(self):
        self.machine("w-1").host = self.machine("w-0").host
        self.rig.settle()

    def test_by_default_a_repair_is_proposed_and_can_be_applied(self):
        rig = self.start(app(3, APART))
        calls = len(self.nova.calls)

        self.break_it()

        self.assertEqual(
            ["rule.violated", "plan.proposed"], self.heard(*EVENTS)
        )
        self.assertEqual(
            1, len({data["request_id"] for data in self.told.values()})
        )
        proposal = rig.store.plan(self.told["plan.proposed"]["plan_id"])
        self.assertEqual((1, calls), (proposal["moves"], len(self.nova.calls)))
        rig.move_manager.carry_out(rig.keyed_call(), proposal)
        rig.settle()
        self.assertEqual(
            ["plan.completed", "rule.restored"], self.heard(*EVENTS)
        )

    def test_it_is_told_once_even_across_a_restart(self):
        rig = self.start(app(2, APART))
        self.break_it()
        self.heard()

        rig.restart()
        rig.wait(86_400)
        rig.settle()
        self.assertEqual([], self.heard(*EVENTS))
        self.machine("w-1").host = "h4"
        rig.restart()
        rig.settle()

        self.assertEqual(["rule.restored"], self.heard(*EVENTS))

    def test_off_still_tells_and_a_tenant_hears_of_no_host(self):
        rig = self.start(app(2, APART), automation={"repair": "off"})

        self.break_it()

        self.assertEqual(["rule.violated"], self.heard(*EVENTS))
        (*_, event), _ = rig.store.events(0, "default", 1000, 2**30)
        self.assertIn("'h1'", str(event))
        self.assertNotIn("h1", str(events.for_tenant(event)["payload"]))

    def test_a_plain_server_group_is_fixed_too(self):
        group = {
            "name": "g",
            "policy": "anti-affinity",
            "project": "other",
            "members": ["s0", "s1"],
        }
        rig = self.start(
            servers=unmanaged("h1", "h2"),
            server_groups=[group],
            automation={"repair": "act"},
        )

        self.machine("s1").host = "h1"
        rig.settle()

        self.assertEqual(
            ["rule.violated", "plan.completed", "rule.restored"],
            self.heard(*EVENTS),
        )
        self.assertEqual(2, len(set(self.places().values())))

    def test_a_spread_breaks_when_an_empty_host_comes_into_service(self):
        rig = self.start(hosts=b.hosts(8, 8, 8))
        self.nova.set_service("h3", disabled=True)
        rig.settle()
        rig.apply(app(4, b.rule("spread", "w")))
        rig.settle()

        for disabled, news in ((False, "violated"), (True, "restored")):
            self.nova.set_service("h3", disabled=disabled)
            rig.settle()
            self.assertEqual([f"rule.{news}"], self.heard("rule"))

    def test_an_exclusive_rule_holds_again_once_the_non_member_is_deleted(
        self,
    ):
        rig = self.start(
            app(1, b.rule("exclusive", "w")), servers=unmanaged("h4")
        )

        self.machine("s0").host = self.machine("w-0").host
        rig.settle()
        del self.nova.machines["s0"]
        rig.settle()

        self.assertEqual(
            ["rule.violated", "rule.restored"], self.heard("rule")
        )

    def test_in_a_large_cloud_even_a_swap_of_equals_is_found_in_turn(self):
        self.patch(dirty_set, "HOSTS_PER_CHECK", 1)
        rig = self.start(
            deployments=[app(2, APART)],
            servers=[
                b.server("app/w-0", "h1", "c2"),
                b.server("app/w-1", "h2", "c2"),
                *unmanaged("h1"),
            ],
        )

        self.machine("w-1").host, self.machine("s0").host = "h1", "h2"
        for _ in range(4):
            rig.notice()

        self.assertEqual(["rule.violated"], self.heard("rule"))

    def test_the_event_carries_the_id_of_nova_s_request(self):
        rig = self.start(app(2, APART))
        self.patch(rig.tracker, "cause_of_servers", lambda keys: "req-nova")

        self.break_it()

        self.heard("rule")
        self.assertEqual("req-nova", self.told["rule.violated"]["request_id"])

    def test_it_acts_no_more_often_than_its_limit(self):
        rig = self.start(
            app(2, APART), automation={"repair": "act", "repair_per_hour": 1}
        )
        self.break_it()
        self.heard()

        self.break_it()
        rig.restart()
        rig.settle()
        self.assertEqual(
            ["rule.violated", "automation.limited"], self.heard(*EVENTS)
        )
        rig.wait(3601)
        rig.settle()

        self.assertEqual(
            ["plan.completed", "rule.restored"], self.heard(*EVENTS)
        )

    def test_what_cannot_be_fixed_is_tried_again_ever_less_often(self):
        rig = self.start(
            app(2, APART), b.hosts(8, 8), automation={"repair": "act"}
        )
        self.nova.set_service(self.machine("w-1").host, disabled=True)
        self.break_it()

        tries = []
        for _ in range(7):
            tries.append(len(self.heard("plan.decided")))
            rig.wait(301)
            rig.settle()

        self.assertEqual([1, 1, 0, 1, 0, 0, 0], tries)


class OwnPlanTest(DayTwoCase):
    """The rule monitor checks after every step of these."""

    def watch(self, manifest):
        self.rig.begin(manifest)
        run = self.rig.finish(until=lambda: self.rig.rule_monitor.check())
        self.rig.settle()
        return run

    def test_a_rule_that_the_new_manifest_drops_is_not_broken_by_it(self):
        self.start(app(2, APART), b.hosts(8, 8))

        self.assert_ends("completed", self.watch(app(6)))

        self.assertEqual([], self.heard("rule"))

    def test_a_quorum_that_grows_may_put_more_on_a_host(self):
        quorum = b.rule("quorum", "w")
        self.start(app(3, quorum), b.hosts(8, 8, 8))

        self.assert_ends("completed", self.watch(app(7, quorum)))

        self.assertEqual([], self.heard("rule"))

    def test_a_resize_that_nova_sends_astray_is_put_right_in_silence(self):
        rig = self.start(
            hosts=b.hosts(8, 8, 16),
            deployments=[app(2, APART)],
            servers=[
                b.server("app/w-0", "h1", "c2"),
                b.server("app/w-1", "h2", "c2"),
                *unmanaged("h3", flavor="c8"),
            ],
        )
        self.nova.watch = lambda: (
            rig.tracker.sync(),
            rig.rule_monitor.check(),
        )

        self.watch(app(2, APART, flavor="c3"))

        self.assertIn("revertResize", str(self.nova.calls))
        self.assertEqual([], self.heard("rule"))

    def test_a_broken_rule_is_not_restored_by_a_plan_s_mere_start(self):
        together = b.rule("affinity", "w")
        rig = self.start(app(2, together))
        self.machine("w-1").host = "h4"
        rig.settle()
        self.assertEqual(["rule.violated"], self.heard("rule"))

        rig.begin(app(3, together))
        rig.notice()
        self.assertEqual([], self.heard("rule"))
        rig.settle()

        self.assertEqual(["rule.restored"], self.heard("rule"))

    def test_a_broken_rule_ends_with_its_deployment(self):
        self.start(app(2, APART))
        self.machine("w-1").host = self.machine("w-0").host
        self.rig.settle()

        self.watch(ABSENT)

        self.assertEqual(
            ["rule.violated", "rule.restored"], self.heard("rule")
        )

    def test_a_stack_that_loses_servers_is_given_time_to_lose_the_rest(self):
        stack = app(4, b.rule("spread", "w")) | {"name": "heat:s"}
        servers = [
            b.server(f"heat:s/w-{n}", f"h{n % 2 + 1}", "c2") for n in range(4)
        ]
        rig = self.start(
            hosts=b.hosts(8, 8), deployments=[stack], servers=servers
        )

        for name in ("w-0", "w-2"):
            del self.nova.machines[self.machine(name).id]
        rig.settle()
        self.assertEqual([], self.heard("rule"))
        rig.wait(31)
        rig.settle()

        self.assertEqual(["rule.violated"], self.heard("rule"))

    def test_a_server_that_awaits_its_move_has_no_licence_meanwhile(self):
        rig = self.start(app(2, APART))
        rig.begin_drain(self.machine("w-0").host)

        self.machine("w-1").host = self.machine("w-0").host
        rig.notice()

        self.assertEqual(["rule.violated"], self.heard("rule"))


class HostFailureTest(DayTwoCase):
    def start(self, *hosts, **automation):
        return super().start(
            app(2, APART),
            b.hosts(*[8] * 10),
            {"evacuate": "act"} | automation,
            servers=unmanaged(*hosts),
        )

    def test_a_silent_host_is_left_alone_until_it_is_forced_down(self):
        rig = self.start("h1")
        self.machine("s0").state = "stopped"
        self.assertIn(
            "h1", (self.machine("w-0").host, self.machine("w-1").host)
        )
        before, states = self.places(), self.states()

        self.nova.set_service("h1", alive=False)
        rig.settle()
        self.assertEqual(
            (["host.down"], before), (self.heard(*EVENTS), self.places())
        )
        self.nova.set_service("h1", forced_down=True)
        rig.settle()

        self.assertEqual(
            ["host.fenced", "plan.completed"], self.heard(*EVENTS)
        )
        self.assertNotIn("h1", self.places().values())
        self.assertNotEqual(self.machine("w-0").host, self.machine("w-1").host)
        self.assertEqual(states, self.states())

    def test_fencing_is_checked_again_just_before_each_evacuation(self):
        rig = self.start("h9")
        self.nova.set_service("h9", alive=False, forced_down=True)
        rig.notice()

        self.nova.set_service("h9", forced_down=False)
        rig.settle()

        self.assertEqual("h9", self.places()["s0"])

    def test_hosts_that_fail_within_the_delay_share_one_plan(self):
        rig = self.start("h8", "h9", delay=10)
        for host in ("h8", "h9"):
            self.nova.set_service(host, forced_down=True)
            rig.settle()
            rig.wait(6)

        rig.settle()

        self.assertEqual(["plan.decided"], self.heard("plan.decided"))
        self.assertEqual(
            ["h8", "h9"], self.told["plan.decided"]["plan"]["vacated"]
        )

    def test_when_many_fail_it_only_reports_and_proposes(self):
        for limits in (
            {"max_failed_share": 0.2},
            {"max_failed_hosts": 2, "max_failed_share": 1},
        ):
            rig = self.start("h7", "h8", "h9", **limits)
            before = self.places()

            for host in ("h7", "h8", "h9"):
                self.nova.set_service(host, forced_down=True)
            rig.settle()

            self.assertEqual(
                ["automation.suspended", "plan.proposed"],
                self.heard("automation", "plan.p"),
            )
            self.assertEqual(before, self.places())
            self.nova.set_service("h7", forced_down=False)
            rig.settle()
            self.assertEqual(
                ["host.up", "automation.resumed", "plan.completed"],
                self.heard(*EVENTS),
            )

    def test_a_disabled_host_is_drained_but_for_its_protected_servers(self):
        rig = DayTwoCase.start(
            self,
            app(1, protected=True),
            automation={"drain": "act"},
            servers=unmanaged("h1"),
        )
        self.assertEqual({"h1"}, set(self.places().values()))

        self.nova.set_service("h1", disabled=True)
        rig.settle()

        self.assertEqual(
            ["w-0"], [n for n, h in self.places().items() if h == "h1"]
        )

    def test_a_host_that_is_enabled_again_is_drained_no_further(self):
        rig = DayTwoCase.start(
            self, automation={"drain": "act"}, servers=unmanaged("h1", "h1")
        )
        self.nova.set_service("h1", disabled=True)
        rig.notice()

        self.nova.set_service("h1", disabled=False)
        rig.settle()

        self.assertEqual(([], {}), (self.nova.calls, rig.state.runs))


class VanishedServerTest(DayTwoCase):
    def lose(self, name):
        del self.nova.machines[self.machine(name).id]
        self.rig.settle()

    def images(self):
        return {m.name: m.image for m in self.nova.machines.values()}

    def test_it_is_made_again_and_nothing_else_is_put_right(self):
        self.start(app(3), automation={"recreate": "act"})
        self.machine("w-0").state, self.machine("w-2").flavor = "stopped", "c1"

        self.lose("w-1")

        self.assertEqual(
            [("w-0", "stopped"), ("w-1", "active"), ("w-2", "active")],
            self.states(),
        )
        self.assertEqual("c1", self.machine("w-2").flavor)

    def test_each_returns_as_it_was_and_not_as_a_newer_manifest_has_it(self):
        rig = self.start(app(2), automation={"recreate": "act"})
        rig.begin(app(2, image="two"))
        rig.finish(until=lambda: "rebuild w-0" in rig.done())
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.settle()

        for name in ("w-1", "w-0", "w-0"):
            self.lose(name)
            self.assertEqual({"w-0": "two", "w-1": "one"}, self.images())

    def test_a_proposal_changes_nothing_until_it_is_applied(self):
        rig, key = self.start(app(2)), DeploymentKey("default", "app")

        self.lose("w-0")
        self.assertEqual(
            (["plan.proposed"], 1), (self.heard(*EVENTS), len(self.images()))
        )
        rig.recreate_manager.recreate(rig.keyed_call(), key)
        rig.settle()

        self.assertEqual(2, len(self.images()))
        self.assertRaises(
            Conflict, rig.recreate_manager.recreate, rig.keyed_call(), key
        )

    def test_no_run_starts_if_nothing_could_be_booted(self):
        rig = self.start(app(2), automation={"recreate": "act"})
        rig.delegations.require = mock.Mock(side_effect=InvalidInput("x"))

        self.lose("w-0")

        self.assertEqual(([], 1), (self.heard(*EVENTS), len(self.images())))

    def test_what_a_cancelled_plan_deleted_has_not_vanished(self):
        chain = b.manifest(
            a=b.group(image="one"), z=b.group(image="one", depends_on="a")
        )
        rig = self.start(chain, automation={"recreate": "act"})
        rig.begin(ABSENT)
        rig.finish(until=lambda: "delete z-0" in rig.done())

        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.settle()

        self.assertEqual(["a-0"], list(self.images()))
        self.lose("a-0")
        self.assertEqual({}, self.images())

    def test_one_that_has_only_lost_its_mark_is_not_made_twice(self):
        rig = self.start(app(2), automation={"recreate": "act"})

        self.machine("w-0").metadata.clear()
        rig.settle()

        self.assertEqual(2, len(self.nova.machines))
