"""A drain ends well only if its hosts may be switched off."""

import dataclasses
import time

from bayplan.formats import move_plan, snapshot
from bayplan.formats.text import moves as text
from bayplan.model.errors import Conflict
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from bayplan.service.runs.preconditions import Preconditions
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import APART, app


def offline(doc, *hosts):
    cloud = snapshot.read(doc)
    return move_plan.write(
        moves.drain(cloud, hosts, Budget(60, time.monotonic))
    )


def codes(plan):
    return [(each["id"], each["code"]) for each in plan["dependents"]]


class OfflineTest(DayTwoCase):
    def drain(self, *others, hosts=None, **more):
        servers = [b.server("vm", "h2", also_on=["h1"], **more), *others]
        doc = b.snapshot(hosts or b.hosts(8, 8), servers=servers)
        return offline(doc, "h1")

    def test_an_unconfirmed_resize_away_from_the_host_keeps_it_in_use(self):
        plan = self.drain(state="resized")

        self.assertEqual("refused", plan["outcome"])
        self.assertEqual([("vm", "unconfirmed-resize")], codes(plan))
        self.assertIn("Still needed: vm has an", "\n".join(text.plan(plan)))

    def test_the_other_servers_leave_all_the_same(self):
        plan = self.drain(b.server("other", "h1"), state="resized")

        self.assertEqual(("partial", 1), (plan["outcome"], plan["moves"]))

    def test_so_does_a_server_that_is_on_its_way_there(self):
        self.assertEqual([("vm", "moving")], codes(self.drain()))

    def test_one_that_was_evacuated_from_it_does_not(self):
        hosts = b.hosts(8, 8)
        hosts["h1"]["state"] = "down"

        self.assertEqual("unchanged", self.drain(hosts=hosts)["outcome"])

    def test_a_snapshot_s_silent_host_is_not_evacuated(self):
        hosts = b.hosts(8, 8)
        hosts["h1"] |= {"state": "down", "silent": True}
        doc = b.snapshot(hosts, servers=[b.server("vm", "h1")])

        (stays,) = offline(doc, "h1")["stranded"]

        self.assertEqual("not-fenced", stays["code"])


class LiveTest(DayTwoCase):
    def resize_by_hand(self, name, host):
        server = self.machine(name)
        server.before = server.host, server.flavor, server.state
        server.host, server.state = host, "resized"

    def test_a_resize_by_hand_during_the_drain_is_found_at_its_end(self):
        rig = self.start(servers=unmanaged("h1", "h1"))
        rig.begin_drain("h1")
        # Bayplan hears nothing of it.
        self.resize_by_hand("s1", "h4")

        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertIn("not safe to switch off", run["failure"]["message"])
        self.assertRegex(run["remaining"][0], "^s1 has an unconfirmed resize")

        self.machine("s1").before, self.machine("s1").state = None, "active"
        rig.begin_drain("h1")
        self.assert_ends("completed", rig.finish())

    def test_a_proposal_goes_stale_when_something_comes_to_need_the_host(self):
        rig = self.start(servers=unmanaged("h1", "h2"))
        proposal = rig.begin_drain("h1", act=False)
        self.machine("s1").host = "h1"
        self.resize_by_hand("s1", "h4")
        rig.tracker.sync()

        self.assertRaisesRegex(
            Conflict,
            "s1 still depends on h1",
            rig.move_manager.carry_out,
            rig.keyed_call(),
            proposal,
        )

    def test_a_drain_that_leaves_a_server_behind_has_not_completed(self):
        servers = [*unmanaged("h1"), b.server("big", "h1", "c6")]
        rig = self.start(hosts=b.hosts(8, 4), servers=servers)

        rig.begin_drain("h1")

        self.assert_ends("failed", rig.finish())
        self.assertEqual([], rig.events("plan.completed"))


class OwnPlansTest(DayTwoCase):
    def pause_after(self, manifest):
        """Carry a manifest out, until a last group fails to be built."""
        self.nova.bad_images.add("bad")
        manifest["groups"]["last"] = b.group(
            1, "c1", image="bad", depends_on=["w"]
        )
        self.assert_ends(
            "paused", self.rig.apply(manifest | {"on_failure": "pause"})
        )
        self.plan = self.rig.id

    def cancel_and_drain(self, host):
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.plan)
        self.rig.begin_drain(host)
        self.assert_ends("completed", self.rig.finish())
        self.rig.id = self.plan

    def pause_after_a_migration(self):
        self.start(app(2, b.rule("affinity", "w")))
        home = self.machine("w-0").host
        self.pause_after(app(2, APART))
        return home

    def test_a_paused_resize_keeps_the_host_that_it_left_in_use(self):
        rig = self.start(app(1))
        home = self.machine("w-0").host
        self.pause_after(app(1, flavor="c3"))

        plan = rig.begin_drain(home)

        self.assertEqual(("refused", None), (plan["outcome"], plan["run"]))
        self.assertIn(("app/w-0", "unconfirmed-resize"), codes(plan))

    def test_so_does_an_original_that_is_kept_for_a_rollback(self):
        rig = self.start(app(1))
        home = self.machine("w-0").host
        self.pause_after(app(1, user_data="2"))

        self.assertEqual("refused", rig.begin_drain(home)["outcome"])

    def test_and_a_migration_that_a_rollback_would_undo_also_offline(self):
        home = self.pause_after_a_migration()
        cloud = self.rig.planner.view("default", None).cloud

        for plan in (
            self.rig.begin_drain(home),
            offline(snapshot.write(cloud), home),
        ):
            self.assertEqual([("app", "plan")], codes(plan))
            self.assertEqual(self.plan, plan["dependents"][0]["plan_id"])

    def test_a_later_rollback_migrates_nobody_back_to_a_drained_host(self):
        home = self.pause_after_a_migration()
        self.cancel_and_drain(home)

        run = self.rig.roll_back()

        self.assert_ends("rolled-back", run)
        self.assertNotIn(home, self.places().values())
        self.assertIn("on another host", run["not_undone"][0])

    def test_a_step_that_keeps_losing_its_host_to_others_tries_again(self):
        home = self.pause_after_a_migration()
        self.cancel_and_drain(home)
        rivals = iter(range(1000, 1020))

        def other_arrivals(checks, state, step):
            number = next(rivals, None)
            return [dataclasses.replace(step, id=number)] if number else []

        self.patch(Preconditions, "other_arrivals", other_arrivals)

        self.assert_ends("rolled-back", self.rig.roll_back())

    def delete_an_original_early(self):
        """Return the host that it had, which is then disabled."""
        hosts = b.hosts(8, 8, 8, 8)
        hosts["h4"]["state"] = "disabled"
        rig = self.start(app(2, APART, flavor="c5"), hosts=hosts)
        self.pause_after(app(2, APART, flavor="c5", user_data="2"))
        (early,) = (e.step for e in rig.steps() if e.ended_at and e.step.frees)
        self.nova.set_service(early.host, disabled=True)
        return early.host

    def test_an_original_is_made_again_on_another_host(self):
        drained = self.delete_an_original_early()
        self.nova.set_service("h4", disabled=False)
        self.rig.tracker.sync()

        self.assert_ends("rolled-back", self.rig.roll_back())

        self.assertEqual(2, len(set(self.places().values()) - {drained}))

    def test_with_no_other_host_its_replacement_is_kept(self):
        self.delete_an_original_early()
        self.rig.tracker.sync()

        run = self.rig.roll_back()

        self.assert_ends("failed", run)
        self.assertIn("no other can take it", " ".join(run["not_undone"]))
        self.assertIn(("w-0", "active"), self.states())

    def test_a_server_whose_resize_is_reverted_leaves_a_disabled_host(self):
        rig = self.start(app(2, APART))
        home = self.machine("w-0").host
        self.pause_after(app(2, APART, flavor="c3"))
        self.nova.set_service(home, disabled=True)
        rig.tracker.sync()

        self.assert_ends("rolled-back", rig.roll_back())

        self.assertEqual(2, len(set(self.places().values()) - {home}))
        self.assertEqual("c2", self.machine("w-0").flavor)
