"""A drain's ways out are carried out, and undone when its hosts are back."""

import dataclasses
import itertools

from bayplan.executor.driver_api import NeedsReplan
from bayplan.model.awkward import Way
from bayplan.model.errors import Conflict
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose, RuleKey
from bayplan.planner.moves import move_requests
from bayplan.service.runs.preconditions import Preconditions
from tests.unit import builders as b
from tests.unit.executor.rig import PROJECT, Crash
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_campaigns import ALL, CampaignCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import app


class UndrainCase(DayTwoCase):
    def start(self, *args, **more):
        rig = super().start(*args, **more)
        self.nova.heartbeat = lambda host: rig.time.isoformat()
        return rig

    def drain(self, *choices, bend=(), status="completed"):
        request = MoveRequest(Purpose.DRAIN, MoveOptions(), ("h1",))
        cloud = self.rig.planner.cloud()
        self.rig.begin_move_request(
            move_requests.with_ways_out(cloud, request, choices, bend)
        )
        if status:
            self.assert_ends(status, self.rig.finish())

    def undrain(self, *hosts):
        request = MoveRequest(Purpose.UNDRAIN, hosts=hosts or ("h1",))
        answer = self.rig.begin_move_request(request)
        return answer["run"] and self.rig.finish()

    def states(self):
        return {m.name: (m.host, m.state) for m in self.nova.machines.values()}


class InPlaceTest(UndrainCase):
    def test_exactly_those_that_the_drain_stopped_are_started(self):
        rig = self.start(servers=unmanaged("h1", "h1", "h1", "h1"))
        self.machine("s1").state = "stopped"
        self.machine("s2").state = "paused"
        self.machine("s3").state = "suspended"
        rig.notice()
        before = self.states()

        self.drain(*(f"s{n}=stop" for n in range(4)))
        self.assertEqual(
            ["stopped", "stopped", "stopped", "suspended"],
            [state for _, state in self.states().values()],
        )
        rig.restart()
        self.assert_ends("completed", self.undrain())

        self.assertEqual(before, self.states())
        self.assertFalse(self.nova.compute["h1"].disabled)
        self.assertIsNone(self.undrain())
        self.assertEqual({}, rig.state.found("stopped"))

    def test_an_automatic_drain_leaves_them_in_place(self):
        rig = self.start(servers=unmanaged("h1"), automation={"drain": "act"})

        self.drain("s0=stop")
        rig.settle()

        self.assertEqual({"s0": ("h1", "stopped")}, self.states())

    def test_one_that_its_owner_has_stopped_since_stays_off(self):
        self.start(servers=unmanaged("h1"))
        self.drain("s0=stop")
        for action in ("start", "stop"):
            self.nova._log(self.machine("s0"), action, "its owner")

        self.assert_ends("completed", self.undrain())

        self.assertEqual({"s0": ("h1", "stopped")}, self.states())

    def test_a_host_that_is_not_back_stays_disabled_until_it_is(self):
        self.start(servers=unmanaged("h1"))
        self.drain("s0=stop")
        beating, self.nova.heartbeat = self.nova.heartbeat, lambda _: "old"

        self.assert_ends("failed", self.undrain())
        self.assertTrue(self.nova.compute["h1"].disabled)
        self.nova.heartbeat = beating
        self.assert_ends("completed", self.undrain())

        self.assertEqual({"s0": ("h1", "active")}, self.states())

    def test_a_host_that_somebody_else_disabled_stays_so(self):
        self.start()
        services = self.nova.compute
        services["h2"] = dataclasses.replace(services["h2"], disabled=True)
        self.drain()

        run = self.undrain("h1", "h2")

        self.assertEqual(
            (False, True), (services["h1"].disabled, services["h2"].disabled)
        )
        self.assertIn("Not in service: h2", run["remaining"][0])

    def test_a_host_is_not_given_back_while_it_is_being_drained(self):
        self.start(servers=unmanaged("h1"))
        self.drain(status=None)

        self.assertRaises(Conflict, self.undrain)


class SuspendedTest(UndrainCase):
    def test_it_is_resumed_moved_and_suspended_again(self):
        self.start(
            hosts=b.hosts(4, 4), servers=unmanaged("h1", state="suspended")
        )

        self.drain("resume")

        self.assertEqual({"s0": ("h2", "suspended")}, self.states())

    def test_it_is_suspended_again_if_it_cannot_be_moved(self):
        self.start(
            hosts=b.hosts(4, 4), servers=unmanaged("h1", state="suspended")
        )
        self.nova.rejecting.add("h2")

        self.drain("resume", status="failed")

        self.assertEqual({"s0": ("h1", "suspended")}, self.states())

    def test_and_if_nova_forbids_the_move(self):
        self.start(
            hosts=b.hosts(4, 4), servers=unmanaged("h1", state="suspended")
        )
        self.refusing(lambda method, path, body: "os-migrateLive" in body)

        self.drain("resume", status="failed")

        self.assertEqual({"s0": ("h1", "suspended")}, self.states())


class CrashTest(UndrainCase):
    def test_each_ends_as_it_began_whichever_commit_the_engine_dies_at(self):
        for fatal in itertools.count():
            rig = self.start(
                hosts=b.hosts(8, 8), servers=unmanaged("h1", "h1")
            )
            self.machine("s1").state = "suspended"
            rig.notice()
            self.drain("s0=stop", "resume", status=None)
            commits = itertools.count()

            def dying(commit, commits=commits, fatal=fatal):
                commit()
                if next(commits) == fatal:
                    raise Crash

            rig.on_commit = dying
            self.assert_ends("completed", rig.finish())
            rig.on_commit = lambda commit: commit()
            self.assert_ends("completed", self.undrain())

            self.assertEqual(
                {"s0": ("h1", "active"), "s1": ("h2", "suspended")},
                self.states(),
            )
            if next(commits) <= fatal:
                break


class BentRuleTest(UndrainCase):
    def test_it_is_left_broken_until_the_host_is_back_and_then_mended(self):
        manifest = app(2, b.rule("anti-affinity", "w", name="kept"))
        rig = self.start(manifest, b.hosts(8, 8), {"repair": "act"})

        self.drain(bend=["app/kept"])
        rig.restart()
        self.heard()
        rig.settle()

        self.assertEqual({"h2"}, set(self.places().values()))
        self.assertEqual([], self.heard("plan"))
        self.assert_ends("completed", self.undrain())
        self.assertEqual({"h1", "h2"}, set(self.places().values()))
        self.assertEqual({}, rig.state.found("bent"))


class CampaignTest(CampaignCase):
    def carry_on(self, check=lambda host: None):
        while waiting := self.waiting():
            for host, step in waiting.items():
                check(host)
                self.rig.restart()
                self.rig.notice()
                self.answer(step)
        return self.summary

    def test_a_server_is_off_only_while_its_host_is_maintained(self):
        chosen = frozenset([("s0", Way.STOP)])
        self.begin(options={"chosen": chosen}, max_hosts=1)
        states = {}

        run = self.carry_on(
            lambda host: states.update({host: self.machine("s0").state})
        )

        self.assert_ends("completed", run)
        self.assertEqual(
            dict.fromkeys(ALL, "active") | {"h1": "stopped"}, states
        )
        pet = self.machine("s0")
        self.assertEqual(("h1", "active"), (pet.host, pet.state))

    def until_stopped(self):
        chosen = frozenset([("s0", Way.STOP)])
        rig = self.begin("h1", options={"chosen": chosen})
        rig.finish(until=lambda: self.machine("s0").state == "stopped")
        self.assertEqual([], rig.events("step.maintain"))
        return rig

    def test_a_pause_before_the_notice_leaves_no_server_stopped(self):
        rig = self.until_stopped()

        self.ask("pause")

        self.assertEqual("paused", rig.finish()["status"])
        self.assertEqual("active", self.machine("s0").state)
        self.ask("resume")
        states = []
        run = self.carry_on(lambda _: states.append(self.machine("s0").state))
        self.assert_ends("completed", run)
        self.assertEqual(
            (["stopped"], "active"), (states, self.machine("s0").state)
        )

    def test_a_cancel_starts_a_server_whose_first_stop_was_put_off(self):
        chosen = frozenset([("s0", Way.STOP)])
        rig = self.begin("h1", options={"chosen": chosen})
        check, faults = Preconditions.check, [NeedsReplan("not now")]

        def once(checks, entry):
            if entry.step.key == "s0" and faults:
                raise faults.pop()
            check(checks, entry)

        self.patch(Preconditions, "check", once)
        rig.finish(until=lambda: self.machine("s0").state == "stopped")

        self.ask("cancel")

        self.assert_ends("cancelled", rig.finish())
        self.assertEqual(([], "active"), (faults, self.machine("s0").state))

    def test_no_notice_is_given_for_a_server_that_may_be_running(self):
        self.until_stopped()

        self.machine("s0").state = "error"

        self.assertEqual({}, self.waiting())

    def test_a_server_is_started_after_a_failed_hook_is_tried_again(self):
        rig = self.until_stopped()
        self.answer(self.waiting()["h1"], "no disk")
        self.assertEqual("paused", rig.finish()["status"])
        self.assertEqual("stopped", self.machine("s0").state)

        self.ask("resume")

        self.assert_ends("completed", self.carry_on())
        self.assertEqual("active", self.machine("s0").state)

    def test_so_it_is_if_another_server_has_to_leave_before_the_retry(self):
        rig = self.until_stopped()
        self.answer(self.waiting()["h1"], "no disk")
        rig.finish()
        self.machine("s1").host = "h1"
        rig.tracker.sync()

        self.ask("resume")

        there = []
        run = self.carry_on(lambda _: there.append(self.places()["s1"]))
        self.assert_ends("completed", run)
        self.assertNotEqual("h1", *there)
        pet = self.machine("s0")
        self.assertEqual(("h1", "active"), (pet.host, pet.state))

    def test_undrain_starts_a_server_whose_host_was_taken_out(self):
        rig = self.until_stopped()
        self.answer(self.waiting()["h1"], "no disk")
        rig.finish()
        rig.run_actions.resume(rig.keyed_call(), rig.id, without=["h1"])
        self.assertIn("may still be stopped", rig.finish()["remaining"][1])

        rig.begin_move_request(MoveRequest(Purpose.UNDRAIN, hosts=("h1",)))

        self.assert_ends("completed", rig.finish())
        self.assertEqual("active", self.machine("s0").state)

    def test_undrain_starts_what_a_cancelled_campaign_left_stopped(self):
        rig = self.begin(
            "h1", options={"chosen": frozenset([("s0", Way.STOP)])}
        )
        self.waiting()
        self.ask("cancel")
        self.assert_ends("cancelled", rig.finish())

        rig.begin_move_request(MoveRequest(Purpose.UNDRAIN, hosts=("h1",)))

        self.assert_ends("completed", rig.finish())
        self.assertEqual(
            ("active", set()), (self.machine("s0").state, self.disabled())
        )

    def test_a_bent_rule_is_left_to_the_campaign_which_mends_it(self):
        manifest = app(2, b.rule("anti-affinity", "w", name="kept"))
        bend = frozenset([RuleKey(PROJECT, "app", "kept")])
        cloud = {
            "manifest": manifest,
            "hosts": b.hosts(8, 8),
            "automation": {"repair": "act"},
        }
        rig = self.begin(
            "h1", "h2", servers=[], options={"bend": bend}, cloud=cloud
        )

        waves = self.waiting() and self.summary["campaign"]["waves"]
        self.assert_ends("completed", self.carry_on())

        self.assertEqual((2, 2), (waves, self.summary["campaign"]["waves"]))
        self.assertEqual({"h1", "h2"}, set(self.places().values()))
        self.assertEqual({}, rig.state.found("pace"))
