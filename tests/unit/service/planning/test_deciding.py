import collections
import threading
from unittest import mock

from bayplan.formats import plan as plan_format
from bayplan.formats import snapshot
from bayplan.formats.manifest import read as read_manifest
from bayplan.model import errors
from bayplan.model.plan import Outcome, Plan, UndecidedReason
from bayplan.planner import planning
from bayplan.planner.budget import Budget
from bayplan.service.rpc import paging
from tests.unit.service import story
from tests.unit.service.story import (
    ADMIN,
    ALPHA,
    BETA,
    cloud_doc,
    hosts_of,
    manifest,
)


class PlanTest(story.EngineTest):
    def test_a_plan_changes_and_stores_nothing(self):
        self.start()
        wish = manifest(count=8)
        for _ in range(2):
            self.assertEqual(
                "planned", self.client.plan(ALPHA, wish)["outcome"]
            )
        self.assertEqual([], list(self.client.list_plans(ADMIN)))
        self.assertEqual([], list(self.client.list_holds(ADMIN)))
        self.assertEqual([], self.history())

    def test_a_snapshot_in_many_pieces_plans_the_same_offline(self):
        self.patch(paging, "MAX_BYTES", 300)
        policy = {"fill": "spread", "standby": 0.25}
        quotas = {"alpha": {"VCPU": 20}}
        self.start(cloud_doc(room=4, policy=policy, quotas=quotas))
        self.reserve(manifest("first", 2, "exclusive"))
        self.boot("node3", project="beta")
        cloud = snapshot.read(self.client.get_snapshot(ADMIN, project="alpha"))
        outcomes = []
        for wish in manifest(count=3), manifest(count=4):
            deployment = read_manifest(wish, cloud.default_project)
            offline = planning.plan(cloud, deployment, Budget(1, lambda: 0))
            live = self.client.plan(ADMIN, wish, project="alpha")
            self.assertEqual(plan_format.write(offline), live)
            outcomes.append(live["outcome"])
        self.assertEqual(["planned", "refused"], outcomes)

    def test_pending_reads_finish_before_a_refusal(self):
        self.start(cloud_doc(hosts=1, room=1))
        server = self.boot("node0")
        gone = story.instance("node0", key=server, state="deleted")
        tracker = self.engine.tracker

        def refresh(thorough=False):
            if thorough:
                tracker.notify("instance.delete.end", "api:x", gone, {})

        self.patch(tracker, "refresh", refresh)
        plan = self.client.plan(ALPHA, manifest())
        self.assertEqual("planned", plan["outcome"])

    def test_no_refusal_is_given_while_reads_cannot_finish(self):
        self.start()
        broken = mock.Mock(side_effect=errors.Unavailable("no Placement"))
        self.patch(self.engine.tracker, "refresh", broken)
        self.assertRaises(errors.Unavailable, self.reserve, manifest(count=9))
        self.assertEqual([], self.history())
        self.assertEqual("planned", self.reserve()["outcome"])

    def test_a_refusal_says_if_something_could_not_be_read_again(self):
        self.start()
        self.patch(self.engine.tracker, "has_failed_reads", lambda: True)
        plan = self.client.plan(ALPHA, manifest(count=9))
        self.assertEqual("refused", plan["outcome"])
        self.assertIn("count as last known", plan["warnings"][-1])
        self.assertEqual([], self.client.plan(ALPHA, manifest())["warnings"])

    def test_a_quota_that_is_the_cause_is_read_again(self):
        quotas = {"alpha": {"VCPU": 4}}
        self.start(cloud_doc(quotas=quotas))
        wish = manifest(count=2)
        refusal = self.client.plan(ALPHA, wish)["refusal"]
        self.assertEqual("quota", refusal["code"])
        self.patch(
            self.engine.tracker,
            "quota",
            lambda project, fresh=False: {"VCPU": 8 if fresh else 4},
        )
        self.assertEqual("planned", self.client.plan(ALPHA, wish)["outcome"])

    def test_a_quota_that_cannot_be_read_stops_the_request(self):
        self.start()
        self.patch(self.engine.tracker, "quota", lambda project: None)
        error = self.assertRaises(errors.Unavailable, self.reserve)
        self.assertIn("quota cannot be read", str(error))
        self.assertEqual([], list(self.client.list_holds(ADMIN)))

    def test_a_snapshots_images_are_checked(self):
        self.start(cloud_doc(images=["debian"]))
        wish = manifest(image="debain")
        error = self.assertRaises(errors.InvalidInput, self.reserve, wish)
        self.assertIn("did you mean 'debian'", str(error))


class ReserveTest(story.EngineTest):
    def test_held_room_counts_until_it_is_released(self):
        self.start()
        first = self.reserve(manifest("first", 8))
        self.assertEqual("refused", self.reserve(context=BETA)["outcome"])
        ended = self.client.release(ALPHA, first["hold"]["id"], key="back")
        self.assertEqual("released", ended["state"])
        self.assertEqual("planned", self.reserve(context=BETA)["outcome"])

    def test_a_refusal_is_stored_and_announced_and_holds_nothing(self):
        self.start()
        refused = self.reserve(manifest(count=9))
        self.assertIsNone(refused["hold"])
        self.assertEqual(refused, self.client.get_plan(ADMIN, refused["id"]))
        self.assertEqual(["plan.decided"], self.history())

    def test_fifty_at_once_get_the_twenty_places(self):
        self.start(cloud_doc(hosts=10))
        answers = story.at_once(50, lambda n: self.reserve(manifest(f"d{n}")))
        outcomes = collections.Counter(a["outcome"] for a in answers)
        self.assertEqual({"planned": 20, "refused": 30}, outcomes)

    def test_a_second_hold_for_a_deployment_names_the_first(self):
        self.start()
        hold = self.reserve()["hold"]["id"]
        error = self.assertRaises(errors.Conflict, self.reserve)
        self.assertIn(hold, str(error))
        self.assertEqual("planned", self.reserve(context=BETA)["outcome"])

    def test_a_key_gives_its_first_answer_for_ever(self):
        self.start()
        first = self.reserve(key="once")
        self.client.release(ADMIN, first["hold"]["id"], key="back")
        self.start()
        self.assertEqual(first, self.reserve(key="once"))
        self.assertEqual([], list(self.client.list_holds(ADMIN)))

    def test_overlapping_calls_with_one_key_share_one_answer(self):
        self.start()
        answers = story.at_once(10, lambda n: self.reserve(key="once"))
        self.assertEqual([answers[0]] * 10, answers)
        self.assertEqual(["plan.decided", "hold.created"], self.history())

    def test_a_key_belongs_to_one_body_and_one_project(self):
        self.start()
        hold = self.reserve(key="once")["hold"]["id"]
        for reuse in (
            lambda: self.reserve(manifest("other"), key="once"),
            lambda: self.reserve(key="once", ttl=5),
            lambda: self.client.release(ALPHA, hold, key="once"),
        ):
            error = self.assertRaises(errors.Conflict, reuse)
            self.assertIn("different request", str(error))
        other = self.reserve(context=BETA, key="once")
        self.assertEqual("beta", other["project"])

    def test_releasing_twice_ends_one_hold_once(self):
        self.start()
        hold = self.reserve()["hold"]["id"]
        first = self.client.release(ALPHA, hold, key="back")
        newer = self.reserve()
        for key in "back", "again":
            self.assertEqual(first, self.client.release(ALPHA, hold, key=key))
        self.assertEqual("active", self.hold(newer)["state"])
        self.assertEqual(1, self.history().count("hold.released"))


class RaceTest(story.EngineTest):
    """Something happens between a search and its commit."""

    def meanwhile(self, action, quick_search=planning.plan):
        real, first = planning.plan, threading.Semaphore(1)

        def search(cloud, deployment, budget, options):
            if budget.quick:
                return quick_search(cloud, deployment, budget)
            plan = real(cloud, deployment, budget, options)
            if first.acquire(blocking=False):
                action(plan)
            return plan

        self.patch(planning, "plan", search)

    def test_a_request_that_loses_its_room_gets_the_whole_explanation(self):
        self.start(cloud_doc(hosts=1, room=1))
        rivals = []
        self.meanwhile(
            lambda _: rivals.append(self.reserve(manifest("rival")))
        )
        fix, _ = self.reserve()["refusal"]["fixes"]
        self.assertEqual([{"hold": rivals[0]["hold"]["id"]}], fix["changes"])

    def test_a_plan_whose_host_was_taken_is_made_again(self):
        self.start(cloud_doc(hosts=2, room=1))
        rivals = []
        self.meanwhile(
            lambda _: rivals.append(self.reserve(manifest("rival")))
        )
        ours = self.reserve()
        taken = hosts_of(ours) + hosts_of(rivals[0])
        self.assertEqual(["node0", "node1"], sorted(taken))

    def test_the_whole_search_runs_if_the_quick_one_cannot_tell(self):
        self.start(cloud_doc(hosts=2, room=1))
        undecided = UndecidedReason("search", "too hard")
        self.meanwhile(
            lambda plan: self.boot(plan.servers[0].host),
            lambda *_: Plan(
                Outcome.UNDECIDED, "shop", "alpha", undecided=undecided
            ),
        )
        self.assertEqual("planned", self.reserve()["outcome"])

    def test_no_room_is_held_for_a_member_that_has_just_come(self):
        self.start()
        self.meanwhile(lambda plan: self.boot("node3", "shop/db-0"))
        decision = self.reserve(manifest(count=2))
        self.assertEqual(1, len(self.hold(decision)["slots"]))

    def test_a_rival_hold_for_the_same_deployment_wins(self):
        self.start()
        self.meanwhile(lambda plan: self.reserve())
        self.assertRaises(errors.Conflict, self.reserve)
        self.assertEqual(["plan.decided", "hold.created"], self.history())


class CommitTest(story.EngineTest):
    def fail_once(self, after_committing):
        store = self.engine.store
        real = store.commit

        def commit(change):
            store.commit = real
            if after_committing:
                real(change)
            raise errors.Unavailable("connection lost")

        store.commit = commit

    def test_a_failed_commit_holds_nothing_and_leaves_no_gap(self):
        self.start(cloud_doc(hosts=1, room=1))
        self.fail_once(after_committing=False)
        self.assertRaises(errors.Unavailable, self.reserve, key="once")
        self.assertEqual("planned", self.reserve(key="once")["outcome"])
        self.assertEqual([1, 2], [self.heard()[1]["sequence"] for _ in "12"])

    def test_a_commit_whose_answer_was_lost_still_counts(self):
        self.start(cloud_doc(hosts=1, room=1))
        self.fail_once(after_committing=True)
        self.assertRaises(errors.Unavailable, self.reserve, key="once")
        self.assertEqual("refused", self.reserve(context=BETA)["outcome"])
        self.assertEqual(
            "active", self.hold(self.reserve(key="once"))["state"]
        )
        numbers = [self.heard()[1]["sequence"] for _ in range(3)]
        self.assertEqual([1, 2, 3], numbers)
