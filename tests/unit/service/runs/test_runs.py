"""Stories of plans that are carried out."""

import fixtures
import testtools

from bayplan.executor.refused_hosts import MOST_FAILURES_IN_A_ROW
from bayplan.formats import plan as plan_format
from bayplan.formats import saved_plan
from bayplan.model.errors import Conflict, InvalidInput, Unavailable
from bayplan.openstack.api import Refused
from bayplan.service.deployments.apply import ApplyRequest
from tests.unit import builders as b
from tests.unit.executor.rig import LIMITS, Rig

APART = b.rule("anti-affinity", "w")
ABSENT = {"name": "app", "state": "absent"}


def app(count=3, *rules, flavor="c2", image="one", on_failure=None, **more):
    manifest = b.manifest(
        *rules, w=b.group(count, flavor, image=image, **more)
    )
    return manifest | ({"on_failure": on_failure} if on_failure else {})


class RunCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())

    def start(self, manifest=None, hosts=None, **sections):
        self.rig = Rig(b.snapshot(hosts or b.hosts(8, 8, 8, 8), **sections))
        self.nova = self.rig.nova
        self.nova.bad_images.add("bad")
        if manifest:
            self.assert_ends("completed", self.rig.apply(manifest))
        self.before = self.nova.summary()
        return self.rig

    def assert_ends(self, status, run):
        self.assertEqual(status, run["status"], self.log.output)
        self.assertNotIn("Traceback", self.log.output)

    def refusing(self, wanted, status=403):
        """Have Nova refuse each call that `wanted` picks."""

        def intercept(method, path, body, do):
            if wanted(method, path, body or {}):
                raise Refused("no", status, "Not allowed")
            return do()

        self.nova.intercept = intercept

    def relent(self):
        self.refusing(lambda *call: False)

    def refuse_to_create(self, name):
        self.refusing(
            lambda m, p, body: body.get("server", {}).get("name") == name
        )

    def states(self):
        return sorted((m.name, m.state) for m in self.nova.machines.values())


class DeclaringTest(RunCase):
    def test_a_refused_host_is_known_even_if_nova_is_slow_to_say_why(self):
        rig = self.start()
        rig.begin(app(1))
        self.nova.rejecting.add(rig.answer["servers"][0]["host"])
        self.nova.fault_lag = 3

        run = rig.finish()

        self.assert_ends("completed", run)
        self.assertEqual(1, run["replans"])

    def test_a_second_apply_changes_nothing(self):
        rig = self.start(app(3, APART))
        calls = len(self.nova.calls)

        again = rig.begin(app(3, APART))

        self.assertEqual(
            ("unchanged", False, None),
            (again["outcome"], again["changed"], again["run"]),
        )
        self.assertEqual(calls, len(self.nova.calls))

    def test_a_manifest_that_needs_no_step_is_recorded_all_the_same(self):
        rig = self.start(app(1))

        self.assertTrue(rig.begin(app(1, protected=True))["changed"])

        self.assertEqual("protected", rig.begin(ABSENT)["refusal"]["code"])

    def test_a_check_changes_and_stores_nothing(self):
        rig = self.start()

        answer = rig.apply_manager.check(ApplyRequest(rig.request(app())))

        self.assertEqual(
            ("planned", True), (answer["outcome"], answer["changed"])
        )
        self.assertEqual(([], []), (self.nova.calls, rig.events()))

    def test_absent_leaves_no_server_and_no_record(self):
        rig = self.start(app(user_data="secret"))

        self.assert_ends("completed", rig.apply(ABSENT))

        self.assertEqual(({}, {}), (self.nova.machines, rig.state.deployments))
        self.assertFalse(rig.begin(ABSENT)["changed"])

    def test_drift_is_put_right_though_no_notification_told_of_it(self):
        rig = self.start(app(4))
        gone, resized, broken, stopped = (
            self.nova.of(f"app/w-{n}")[0] for n in range(4)
        )
        del self.nova.machines[gone.id]
        resized.flavor, broken.state, stopped.state = "c1", "error", "stopped"

        self.assert_ends("completed", rig.apply(app(4)))

        self.assertEqual(
            [(f"w-{n}", "active") for n in range(4)], self.states()
        )
        self.assertEqual("c2", resized.flavor)
        self.assertEqual(
            {resized.id, broken.id, stopped.id},
            self.before.keys() & self.nova.machines.keys(),
        )

    def test_a_server_is_adopted_as_it_is_and_let_go_by_a_rollback(self):
        rig = self.start(servers=[b.server("pet", "h2", "c2")])
        adopting = {"servers": {0: {"adopt": "pet"}}, "tags": ["ours"]}
        failing = b.manifest(
            w=app(1, **adopting)["groups"]["w"],
            x=b.group(image="bad", depends_on=["w"]),
        )

        self.assert_ends("rolled-back", rig.apply(failing))
        self.assertEqual(self.before, self.nova.summary())
        self.assert_ends("completed", rig.apply(app(1, **adopting)))

        (pet,) = self.nova.of("app/w-0")
        self.assertEqual(("pet", "h2", ["ours"]), (pet.id, pet.host, pet.tags))
        self.assertFalse(rig.begin(app(1, **adopting))["changed"])

    def test_metadata_and_tags_that_others_set_are_left(self):
        rig = self.start(app(1, metadata={"a": "1", "b": "2"}, tags=["old"]))
        (server,) = self.nova.machines.values()
        server.metadata["theirs"], server.tags = "x", ["old", "theirs"]

        rig.apply(app(1, metadata={"b": "3"}, tags=["new"]))

        self.assertEqual(
            (
                {"b": "3", "theirs": "x", "bayplan:server": "app/w-0"},
                ["new", "theirs"],
            ),
            (server.metadata, server.tags),
        )

    def test_servers_are_stopped_detached_and_brought_back(self):
        rig = self.start(app(2))

        rig.apply(app(2, state="stopped", servers={1: {"state": "detached"}}))
        self.assertEqual([("w-0", "stopped")], self.states())
        rig.restart()
        plan = rig.begin(app(2))
        rig.finish()

        self.assertEqual([("w-0", "active"), ("w-1", "active")], self.states())
        self.assertEqual(
            "detached", plan["changes"][1]["differences"][0]["before"]
        )

    def test_what_would_fail_halfway_is_refused_before_any_step(self):
        rig = self.start(app(1))
        self.nova.of("app/w-0")[0].locked = True
        for manifest, words in [
            (app(1, image="typo"), "groups.w: no image 'typo'"),
            (app(2, key_name="mine"), "has no key pair 'mine'"),
            (app(2, networks=["lost"]), "no network 'lost'"),
            (app(1, user_data_sha256="0" * 64), "give user_data itself"),
            (b.manifest(x=b.group()), "an image is needed"),
            (ABSENT, "app/w-0 is locked"),
        ]:
            error = self.assertRaises(InvalidInput, rig.begin, manifest)
            self.assertIn(words, str(error))

        self.assertEqual(self.before, self.nova.summary())
        self.assert_ends("completed", rig.apply(ABSENT, force=True))

    def test_user_data_reaches_nova_and_no_plan_event_or_log(self):
        rig = self.start(app(1, user_data="hunter2"))

        self.assertEqual("aHVudGVyMg==", self.nova.of("app/w-0")[0].user_data)
        self.assertNotIn(
            "hunter2", f"{rig.answer}{rig.events()}{self.log.output}"
        )


class FailingTest(RunCase):
    def test_a_failed_canary_stops_the_rest_and_is_removed(self):
        rig = self.start(app(3, APART))

        run = rig.apply(app(3, APART, image="bad", update={"replace": True}))

        self.assert_ends("rolled-back", run)
        self.assertEqual(self.before, self.nova.summary())
        self.assertEqual(
            ("app/w-0", "the build ended in ERROR", []),
            (
                run["failure"]["server"],
                run["failure"]["message"],
                run["not_undone"],
            ),
        )
        self.assertEqual(
            ["decided", "started", "failed", "rolling_back", "rolled_back"],
            [name[5:] for name, _ in rig.events("plan.")[3:]],
        )

    def test_the_originals_return_with_their_uuids_after_a_late_failure(self):
        rig = self.start(app(3, APART))
        self.refuse_to_create("w-2")

        self.assert_ends(
            "rolled-back", rig.apply(app(3, APART, user_data="2"))
        )

        self.assertEqual(self.before, self.nova.summary())
        self.assertEqual(
            ["start w-1", "check w-1", "drain w-1", "delete w-1"],
            rig.done()[9:13],
        )
        self.assertFalse(rig.begin(app(3, APART))["changed"])

    def test_unconfirmed_resizes_are_reverted(self):
        rig = self.start(app(3))
        last = self.nova.of("app/w-2")[0].id
        self.refusing(lambda m, path, body: last in path)

        self.assert_ends("rolled-back", rig.apply(app(3, flavor="c3")))

        self.assertEqual(self.before, self.nova.summary())

    def test_on_full_hosts_it_says_which_originals_are_lost(self):
        rig = self.start(app(2, user_data="1"), b.hosts(2, 2))
        first = self.nova.of("app/w-0")[0]

        run = rig.apply(app(2, user_data="2", image="bad"))

        self.assert_ends("rolled-back", run)
        (anew,) = self.nova.of("app/w-0")
        self.assertEqual(
            [
                f"app/w-0: the server {first.id} was deleted, and is made "
                f"anew as {anew.id}, with empty disks"
            ],
            run["not_undone"],
        )
        self.assertCountEqual(
            self.before.values(), self.nova.summary().values()
        )

    def test_freed_room_is_held_until_the_plan_ends(self):
        rig = self.start(app(1), b.hosts(2))
        rig.begin(app(1, user_data="2"))
        rig.finish(until=lambda: not self.nova.machines)

        other = b.manifest(name="other", x=b.group())

        self.assertEqual(
            "refused", rig.planner.answer(rig.request(other)).plan.outcome
        )

    def test_an_original_that_will_not_start_keeps_its_replacement(self):
        rig = self.start(app(2))
        self.refusing(
            lambda m, p, body: (
                "os-start" in body
                or body.get("server", {}).get("name") == "w-1"
            )
        )

        run = rig.apply(app(2, user_data="2"))

        self.assert_ends("failed", run)
        self.assertEqual(
            [
                "app/w-0: the stop was not undone: the cloud answered HTTP "
                "403: Not allowed",
                "app/w-0: the create was not undone: a step that had to come "
                "first failed",
            ],
            run["not_undone"],
        )
        self.relent()
        self.assert_ends("rolled-back", rig.roll_back())
        self.assertEqual(self.before, self.nova.summary())

    def test_a_paused_plan_waits_and_can_go_on(self):
        rig = self.start(app(2))
        self.refuse_to_create("w-1")

        self.assert_ends(
            "paused", rig.apply(app(2, user_data="2", on_failure="pause"))
        )
        self.assertRaises(Conflict, rig.begin, app(5))
        self.relent()
        rig.restart()
        rig.run_actions.resume(rig.keyed_call(), rig.id)

        self.assert_ends("completed", rig.finish())
        self.assertEqual([("w-0", "active"), ("w-1", "active")], self.states())

    def test_two_forced_removals_cancel_a_paused_plan_once(self):
        rig = self.start(app(2))
        self.refuse_to_create("w-1")
        paused = rig.apply(app(2, user_data="2", on_failure="pause"))

        rig.begin(ABSENT, force=True)
        rig.begin(ABSENT, force=True, remove_storage=True)
        rig.finish()

        ids = [e["plan_id"] for _, e in rig.events("plan.cancelled")]
        self.assertEqual(1, ids.count(paused["id"]))

    def test_a_paused_plan_can_be_rolled_back(self):
        rig = self.start(app(2))
        self.refuse_to_create("w-1")
        rig.apply(app(2, user_data="2", on_failure="pause"))

        self.assert_ends("rolled-back", rig.roll_back())

        self.assertEqual(self.before, self.nova.summary())

    def test_an_api_that_stays_down_is_retried_less_and_less_often(self):
        rig, tries = self.start(), []

        def down(method, path, body, do):
            tries.append(rig.time.timestamp())
            raise Unavailable("cannot reach Nova at nova.internal")

        self.nova.intercept = down

        run = rig.apply(app(1))

        self.assertEqual(
            "the cloud's APIs did not answer", run["failure"]["message"]
        )
        self.assertGreaterEqual(tries[-1] - tries[0], LIMITS.retry_time)
        self.assertLess(tries[1] - tries[0], tries[-1] - tries[-2])

    def test_a_boot_that_lands_after_its_timeout_leaves_no_duplicate(self):
        rig, late = self.start(), []

        def slow(method, path, body, do):
            if method == "POST" and not late:
                late.append(do)
                raise Unavailable("timed out")
            if method == "POST":
                late[0]()
            return do()

        self.nova.intercept = slow

        self.assert_ends("completed", rig.apply(app(1)))
        self.assertEqual([("w-0", "active")], self.states())

    def test_force_deletes_past_a_server_that_will_not_go(self):
        both = b.manifest(
            db=b.group(image="one"),
            web=b.group(image="one", depends_on=["db"]),
        )
        rig = self.start(both)
        web = self.nova.of("app/web-0")[0].id
        self.refusing(lambda m, path, body: web in path)

        self.assert_ends("failed", rig.apply(ABSENT))
        self.assertEqual(2, len(self.nova.machines))
        self.assert_ends("failed", rig.apply(ABSENT, force=True))
        self.assertEqual([web], list(self.nova.machines))


class ReplanningTest(RunCase):
    def test_a_host_that_nova_turns_down_is_planned_around(self):
        rig = self.start()
        self.nova.rejecting.add("h2")

        run = rig.apply(app(3, APART))

        self.assert_ends("completed", run)
        self.assertEqual((1, None), (run["replans"], run["failure"]))
        self.assertCountEqual(
            ["h1", "h3", "h4"], [m.host for m in self.nova.machines.values()]
        )

    def test_the_originals_are_still_kept_and_nothing_is_recreated_twice(self):
        rig = self.start(app(3, APART))
        self.nova.rejecting.add(self.nova.of("app/w-1")[0].host)
        counts = []
        self.nova.watch = lambda: counts.append(len(self.nova.machines))

        self.assert_ends("completed", rig.apply(app(3, APART), recreate={"w"}))

        self.assertEqual((6, 3), (max(counts), counts[-1]))
        self.assertEqual(
            3, sum(each.startswith("create") for each in rig.done())
        )

    def test_a_rollback_undoes_both_plans(self):
        rig = self.start(app(3, APART))
        self.nova.rejecting.add(self.nova.of("app/w-1")[0].host)
        self.refuse_to_create("w-2")

        run = rig.apply(app(3, APART, user_data="2"))

        self.assertEqual(("rolled-back", 1), (run["status"], run["replans"]))
        self.assertEqual(self.before, self.nova.summary())

    def test_it_gives_up_on_a_cloud_that_turns_everything_down(self):
        rig = self.start(hosts=b.hosts(*[8] * 20))
        self.nova.rejecting.update(rig.cloud.fleet.position)

        run = rig.apply(app(1))

        self.assert_ends("rolled-back", run)
        self.assertEqual(
            (MOST_FAILURES_IN_A_ROW, {}),
            (self.nova.rejections, self.nova.machines),
        )

    def test_a_member_moved_by_hand_into_the_way_is_noticed_in_time(self):
        rig = self.start(app(1, APART))
        planned = rig.begin(app(2, APART))["steps"][0]["host"]
        self.nova.of("app/w-0")[0].host = planned
        rig.tracker.sync()

        self.assert_ends("completed", rig.finish())

        self.assertEqual(2, len({m.host for m in self.nova.machines.values()}))

    def test_nova_s_choice_for_a_resize_is_kept_if_the_rules_allow_it(self):
        rig = self.start(app(1), b.hosts(8, 3, 8))
        (server,) = self.nova.machines.values()
        planned = rig.begin(app(1, flavor="c3"))["steps"][1]["host"]
        self.nova.rejecting.add(planned)

        self.assert_ends("completed", rig.finish())

        self.assertEqual(
            ["resize", "confirmResize"],
            [a["action"] for a in server.actions[1:]],
        )
        self.assertEqual({server.host}, {e.step.host for e in rig.steps()[1:]})

    def test_if_they_do_not_it_is_reverted_and_in_the_end_moved(self):
        hosts = {
            n: b.host(zone=z)
            for n, z in (("a", "far"), ("b", "z"), ("c", "z"))
        }
        rig = self.start(app(1, zones=["z"]), hosts)
        (server,) = self.nova.machines.values()

        self.assert_ends(
            "completed", rig.apply(app(1, zones=["z"], flavor="c3"))
        )

        self.assertEqual(("c", "c3"), (server.host, server.flavor))
        self.assertEqual(
            [
                "resize",
                "revertResize",
                "resize",
                "confirmResize",
                "live-migration",
            ],
            [each["action"] for each in server.actions[1:]],
        )

    def test_nova_s_choice_may_not_put_two_members_of_a_rule_together(self):
        def both(flavor):
            apart = b.rule("anti-affinity", "w", "x")
            return b.manifest(apart, w=b.group(1, flavor), x=b.group())

        servers = [
            b.server("app/w-0", "h1", "c2"),
            b.server("app/x-0", "h2"),
            b.server("stranger", "h3", "c5"),
        ]
        rig = self.start(
            hosts=b.hosts(8, 8, 8),
            servers=servers,
            deployments=[both("c2")],
        )

        self.assert_ends("completed", rig.apply(both("c3")))

        self.assertEqual("h3", self.nova.of("app/w-0")[0].host)

    def test_a_server_that_is_yet_to_be_adopted_is_no_non_member(self):
        rig = self.start(hosts=b.hosts(8), servers=[b.server("pet", "h1")])
        manifest = b.manifest(
            b.rule("exclusive", "w", "x"),
            w=b.group(image="one"),
            x=b.group(servers={0: {"adopt": "pet"}}, depends_on=["w"]),
        )

        self.assert_ends("completed", rig.apply(manifest))


class SteeringTest(RunCase):
    def halfway(self, **more):
        rig = self.start(app(3))
        rig.begin(app(3, user_data="2", **more))
        rig.finish(until=lambda: ("w-0", "stopped") in self.states())
        return rig

    def test_one_plan_runs_at_a_time_and_the_same_one_is_joined(self):
        rig = self.halfway()
        running = rig.id

        error = self.assertRaises(Conflict, rig.begin, app(4))

        self.assertIn(running, str(error))
        self.assertEqual(running, rig.begin(app(3, user_data="2"))["id"])
        self.assertRaises(
            Conflict,
            rig.holds.reserve,
            rig.keyed_call(),
            rig.request(app(9)),
            60,
        )

    def test_deleting_what_is_being_built_waits_for_it(self):
        rig = self.start()
        building = rig.begin(app(3))["id"]

        self.assertEqual("queued", rig.begin(ABSENT)["run"]["status"])
        rig.restart()

        self.assert_ends("completed", rig.finish())
        self.assertEqual("completed", rig.region.run(building).status)
        self.assertEqual({}, self.nova.machines)

    def test_nor_does_it_wait_for_ever_behind_a_pause(self):
        rig = self.start()
        rig.begin(app(image="bad", on_failure="pause"))

        self.assert_ends("completed", rig.apply(ABSENT))

    def test_a_project_is_served_while_others_hold_every_thread(self):
        rig = self.start()
        rig.begin(app(8))
        rig.conductor.advance()
        order = ApplyRequest(rig.request(app(1), project="other"))

        other = rig.apply_manager.apply(rig.keyed_call(), order)["id"]
        rig.conductor.advance()

        self.assertEqual(1, rig.state.journal(other).progress()["started"])

    def test_an_original_outlives_an_unhealthy_duplicate_that_was_left(self):
        rig = self.start(app(1))
        never = {"probe": "tcp", "port": 9, "timeout": 1}
        self.nova.address = "192.0.2.1"
        manifest = app(1, user_data="2", health=never, on_failure="pause")
        rig.apply(manifest)
        rig.run_actions.cancel(rig.keyed_call(), rig.id)

        self.assert_ends("failed", rig.apply(manifest))

        self.assertLessEqual(self.before.items(), self.nova.summary().items())

    def test_a_cancelled_plan_is_finished_by_the_next(self):
        rig = self.halfway()
        (new,) = self.nova.machines.keys() - self.before.keys()

        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        self.assert_ends("cancelled", rig.finish())
        rig.restart()
        rig.apply(app(3, user_data="2"))

        self.assertIn(new, self.nova.machines)
        self.assertEqual(set(), self.before.keys() & self.nova.machines.keys())
        self.assertEqual(
            [(f"w-{n}", "active") for n in range(3)], self.states()
        )

    def test_a_cancelled_plan_can_still_be_rolled_back(self):
        rig = self.halfway()
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.finish()

        self.assert_ends("rolled-back", rig.roll_back())

        self.assertEqual(self.before, self.nova.summary())

    def test_a_completed_plan_is_rolled_back_by_a_plan_for_the_last_manifest(
        self,
    ):
        rig = self.start(app(2, user_data="1"))
        first = rig.id
        rig.apply(app(3, user_data="2"))

        self.assert_ends("completed", rig.roll_back())

        self.assertEqual(
            ["MQ=="] * 2, [m.user_data for m in self.nova.machines.values()]
        )
        rig.id = first
        self.assertRaises(Conflict, rig.roll_back)

    def test_a_drain_notice_is_awaited_until_it_is_answered_or_times_out(self):
        rig = self.start(app(2))

        rig.apply(app(2, update={"drain_timeout": 60}), restart={"w"})
        ((_, notice),) = rig.events("step.drain")
        self.assertEqual([], rig.done())
        self.assertEqual(self.nova.of("app/w-0")[0].id, notice["step"]["uuid"])

        rig.run_actions.acknowledge(
            rig.keyed_call(), rig.id, notice["step"]["id"]
        )
        rig.finish()
        self.assertEqual(["drain w-0", "restart w-0", "check w-0"], rig.done())

        rig.restart()
        rig.wait(59)
        self.assert_ends("running", rig.finish())
        rig.wait(1)
        self.assert_ends("completed", rig.finish())

    def test_a_reservation_is_taken_over(self):
        rig = self.start(hosts=b.hosts(6))
        rig.holds.reserve(rig.keyed_call(), rig.request(app(3)), 60)

        self.assert_ends("completed", rig.apply(app(3)))

        self.assertEqual({}, rig.state.ledger.holds)


class SavedPlanTest(RunCase):
    def save(self, manifest, view=lambda doc: doc):
        plan = self.rig.planner.answer(self.rig.request(manifest)).plan
        return saved_plan.read(view(plan_format.write(plan)))

    def non_member(self, host, flavor):
        self.rig.begin(
            b.manifest(name=f"on-{host}", x=b.group(1, flavor, image="one"))
        )
        self.rig.finish()
        self.nova.of(f"on-{host}/x-0")[0].host = host
        self.rig.tracker.sync()

    def test_its_own_hosts_are_used_though_others_would_be_chosen_now(self):
        rig = self.start()
        plan = self.save(app(1))
        self.non_member("h3", "c1")

        rig.begin(app(1), saved=plan)
        rig.finish()

        self.assertEqual("h1", self.nova.of("app/w-0")[0].host)

    def test_it_is_stale_once_its_room_is_gone(self):
        rig = self.start()
        plan = self.save(app(1))
        self.non_member("h1", "c8")

        error = self.assertRaises(Conflict, rig.begin, app(1), plan)

        self.assertIn("stale: h1 would be short of", str(error))

    def test_or_its_manifest_or_servers_have_changed(self):
        rig = self.start(app(2))
        plan = self.save(app(3), plan_format.for_tenant)

        self.assertRaises(Conflict, rig.begin, app(4), plan)
        self.nova.of("app/w-0")[0].state = "stopped"
        self.assertRaises(Conflict, rig.begin, app(3), plan)
        self.nova.of("app/w-0")[0].state = "active"
        self.assertEqual("planned", rig.begin(app(3), plan)["outcome"])
