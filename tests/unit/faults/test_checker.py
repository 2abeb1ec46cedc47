"""The checker passes a sound history, and names what is wrong with others."""

import ast
import collections
import random
from pathlib import Path

import testtools

from tests.faults import checker, faults, planted
from tests.unit.faults.story import Story, manifest

APART = {"type": "anti-affinity", "members": ["db"]}


class CheckerCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.story = Story()

    def finds(self, *expected, tidy=True, **final):
        if tidy:
            self.story.delete(*self.story.cloud["servers"])
        self.story.close(**final)
        found = checker.check(self.story.records)
        self.assertEqual(
            sorted(expected), sorted(f"{v.invariant}: {v.text}" for v in found)
        )


class RoomTest(CheckerCase):
    def test_holds_and_servers_may_fill_a_host(self):
        self.story.reserve("blog", "h1")
        self.story.apply(manifest("shop", APART), db_0="h1", db_1="h2")
        self.story.end_hold("blog")
        self.finds()

    def test_two_holds_on_the_same_room(self):
        self.story.reserve("blog", "h1", "h1")
        self.story.reserve("wiki", "h1")
        self.story.look()
        self.story.end_hold("blog")
        self.story.end_hold("wiki")
        self.finds(
            "overbooked: h1 has too little VCPU for its servers and blog, wiki"
        )

    def test_a_server_in_held_room(self):
        self.story.reserve("blog", "h1", "h1")
        self.story.apply(manifest(db=1), db_0="h1")
        self.story.end_hold("blog")
        self.finds(
            "overbooked: h1 has too little VCPU for its servers and blog"
        )

    def test_a_hold_on_room_that_a_running_plan_will_need(self):
        steps = self.story.begin(manifest(), "first", db_0="h1", db_1="h1")
        self.story.reserve("blog", "h1")
        self.story.look()
        self.story.end_hold("blog")
        for step in steps:
            self.story.create("first", step)
        self.story.end("first")
        self.finds(
            "overbooked: h1 has too little VCPU for its servers and blog, shop"
        )

    def test_room_is_free_once_its_hold_has_run_out(self):
        self.story.reserve("blog", "h1", "h1", ttl=1)
        self.story.apply(manifest(db=1), db_0="h1")
        self.story.end_hold("blog", "expired")
        self.finds()

    def test_a_server_in_its_own_slot_counts_once(self):
        self.story.reserve("blog", "h1", "h1")
        self.story.add("boot", hold="blog", host="h1", flavor="half")
        self.story.build("one", "blog/db-0", "h1")
        self.story.end_hold("blog")
        self.finds()

    def test_a_boot_that_nova_has_no_room_for(self):
        self.story.build("one", "shop/db-0", None, state="error")
        self.finds("overbooked: Nova found no room for shop/db-0, as one")


class RulesTest(CheckerCase):
    def test_a_rule_that_is_broken_only_for_a_while(self):
        self.story.apply(manifest("shop", APART), db_0="h1", db_1="h2")
        self.story.build("new", "shop/db-1", "h1")
        self.story.delete("new")
        self.finds("broken-rule: anti-affinity of shop is broken in h1")

    def test_a_replacement_may_join_its_original(self):
        self.story.apply(manifest("shop", APART), db_0="h1", db_1="h2")
        self.story.build("new", "shop/db-1", "h2")
        self.finds()

    def test_a_rule_of_racks(self):
        rule = APART | {"level": "rack"}
        self.story.apply(manifest("shop", rule), db_0="h1", db_1="h2")
        self.finds("broken-rule: anti-affinity of shop is broken in r1")

    def test_groups_that_are_not_apart(self):
        rule = {"type": "apart", "members": ["db", "web"]}
        shop = manifest("shop", rule, db=3, web=1)
        self.story.apply(shop, db_0="h1", db_1="h1", db_2="h2", web_0="h2")
        self.finds("broken-rule: apart of shop is broken in h2")

    def test_a_non_member_on_an_exclusive_host(self):
        rule = {"type": "exclusive", "members": ["db"]}
        self.story.apply(manifest("shop", rule, db=1), db_0="h1")
        self.story.apply(manifest("blog"), "second", db_0="h1", db_1="h2")
        self.finds("broken-rule: exclusive of shop is broken in h1")

    def test_affinity_binds_when_a_run_has_ended(self):
        rule = {"type": "affinity", "level": "rack", "members": ["db"]}
        self.story.apply(manifest("shop", rule), db_0="h1", db_1="h3")
        self.finds("broken-rule: affinity of shop is broken in r1, r2")

    def test_a_rule_that_it_cannot_judge_is_not_passed(self):
        rule = {"type": "quorum", "members": ["db"]}
        self.story.apply(manifest("shop", rule, db=1), db_0="h1")
        self.assertRaises(ValueError, self.finds)


class RequestsTest(CheckerCase):
    def test_an_answer_that_is_not_on_record(self):
        self.story.answer("reserve", manifest(), "key", hold="hold")
        self.story.answer("release", "hold", "other", plan="hold")
        self.finds(
            "lost: the answer to reserve key is not on record",
            "lost: the answer to release other is not on record",
        )

    def test_a_run_that_never_ends(self):
        self.story.begin(manifest(), "first")
        self.finds("lost: plan first never ended")

    def test_an_update_that_is_said_to_be_done_and_is_not(self):
        self.story.apply(manifest(db=1), db_0="h1")
        self.story.apply(manifest(db=1, image="b"), "second")
        self.finds("lost: shop/db has 0 of 1 servers as asked for")

    def test_a_server_without_its_disk(self):
        self.story.apply(manifest(db=1, disk=1), db_0="h1")
        self.finds("lost: shop/db has 0 of 1 servers as asked for")

    def test_a_rollback_must_bring_back_what_was_there(self):
        self.story.apply(manifest(), db_0="h1", db_1="h2")
        self.story.begin(manifest(image="b"), "second")
        self.story.delete("first.1")
        self.story.end("second", "rolled-back")
        self.finds("lost: shop/db has 1 of 2 servers as asked for")

    def test_a_trial_that_stalls_does_not_pass(self):
        self.story.add("stall", what="waited in vain")
        found = [v.text for v in checker.check(self.story.records)]
        self.assertCountEqual(
            ["waited in vain", "the engine's records were never read"], found
        )

    def test_a_key_that_is_decided_twice(self):
        for plan in ("one", "two"):
            self.story.decide("shop", "key", plan)
            self.story.answer("apply", manifest(), "key", plan)
        self.finds(
            "twice: key has had two answers", "twice: key was decided twice"
        )

    def test_a_duplicate_may_live_until_its_step_is_done(self):
        (step,) = self.story.begin(manifest(db=1), "first", db_0="h1")
        self.story.build(
            "duplicate", "shop/db-0", "h1", mark="bayplan:first.1"
        )
        self.story.delete("duplicate")
        self.story.create("first", step)
        self.story.end("first")
        self.finds()

    def test_duplicates_that_outlive_a_failed_step(self):
        (step,) = self.story.begin(manifest(db=1), "first", db_0="h1")
        for uuid in ("one", "two"):
            self.story.build(uuid, "shop/db-0", "h2", mark="bayplan:first.1")
        self.story.event("step.failed", plan_id="first", step=step)
        self.story.end("first", "rolled-back")
        self.finds(
            "twice: step first.1 has built shop/db-0 a second time, as two",
            "leaked-server: shop/db has 2 servers, and not 0",
        )

    def test_a_duplicate_from_a_leader_that_wakes(self):
        self.story.apply(manifest(db=1), db_0="h1")
        self.story.build(
            "duplicate", "shop/db-0", "h1", mark="bayplan:first.1"
        )
        self.finds(
            "twice: step first.1 has built shop/db-0 a second time, "
            "as duplicate"
        )


class LeaksTest(CheckerCase):
    def test_a_hold_that_never_ends(self):
        self.story.reserve("blog", "h1")
        self.finds("leaked-hold: hold blog never ended")

    def test_room_that_the_engine_still_counts_as_held(self):
        self.finds("leaked-hold: room is still held on h1", held=1)

    def test_a_server_too_many_after_a_run(self):
        self.story.apply(manifest(db=1), db_0="h1", db_1="h2")
        self.finds("leaked-server: shop/db has 2 servers, and not 1")

    def test_what_is_left_at_the_end(self):
        self.story.cloud["volumes"]["disk"] = {"name": "x", "server": "one"}
        self.story.build("one", "shop/db-0", "h1")
        self.finds(
            "leaked-server: one (shop/db-0) is left",
            "leaked-server: Placement's usage is not what it was at first",
            "leaked-port: port-one () is left",
            "leaked-volume: disk (x) is left",
            tidy=False,
        )

    def test_an_orphan_may_stay_until_its_deployment_is_removed(self):
        orphan = {"name": "shop/db-1", "server": None, "orphan": 1}
        self.story.cloud["volumes"]["disk"] = orphan
        self.story.apply(manifest(db=1), db_0="h1")
        del self.story.cloud["volumes"]["disk"]
        self.finds()

    def test_member_resources_that_a_later_removal_would_hide(self):
        spare = {"name": "shop/db-0", "server": None}
        self.story.cloud["ports"]["port"] = spare
        self.story.cloud["volumes"]["disk"] = spare
        self.story.apply(manifest(db=1), db_0="h1")
        del self.story.cloud["ports"]["port"]
        del self.story.cloud["volumes"]["disk"]
        self.finds(
            "leaked-port: port (shop/db-0) is left",
            "leaked-volume: disk (shop/db-0) is left",
        )


class EventsTest(CheckerCase):
    def lose_one_in(self, fault):
        began = self.story.now
        self.story.event("host.down", heard=False)
        self.story.add("fault", name=fault, began=began)
        self.story.event("host.up")

    def test_a_number_that_is_skipped(self):
        self.story.event("host.down")
        self.story.sequence += 1
        self.story.event("host.up")
        self.finds("gap: event 3 follows 1")

    def test_an_event_that_was_sent_and_not_stored(self):
        self.story.event("host.down")
        self.story.add("heard", sequence=1, message_id="another")
        self.finds("gap: event 1 is not as stored")

    def test_a_classic_queue_goes_with_its_broker(self):
        self.lose_one_in("restart-broker")
        self.finds()

    def test_a_quorum_queue_does_not(self):
        self.story = Story("quorum")
        self.lose_one_in("restart-broker")
        self.finds("gap: event 1 was never heard")

    def test_no_other_fault_excuses_a_loss(self):
        self.lose_one_in("cut-broker")
        self.finds("gap: event 1 was never heard")

    def test_nor_does_a_restart_at_another_time(self):
        self.story.add("fault", name="restart-broker", began=0)
        self.lose_one_in("cut-broker")
        self.story.add("fault", name="restart-broker", began=self.story.now)
        self.finds("gap: event 1 was never heard")


class HarnessTest(testtools.TestCase):
    def test_the_checker_imports_nothing_of_bayplans(self):
        for path in Path(checker.__file__).parent.glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    line = ast.unparse(node)
                    self.assertNotRegex(
                        line, r"bayplan|tests(?!.faults.check)"
                    )

    def test_each_invariant_has_a_bug_that_can_be_planted(self):
        for bug in planted.BUGS.values():
            with bug.plant():
                self.assertLessEqual(set(bug.faults), set(faults.FAULTS))
        broken = {bug.breaks for bug in planted.BUGS.values()}
        self.assertEqual(set(checker.INVARIANTS), broken)

    def test_a_seed_deals_every_fault_evenly_and_always_alike(self):
        def deal():
            names = list(faults.FAULTS)
            return faults.rounds(random.Random(7), names, 3 * len(names))

        self.assertEqual(deal(), deal())
        dealt = collections.Counter(f.name for each in deal() for f in each)
        self.assertEqual(dict.fromkeys(faults.FAULTS, 3), dealt)
        for together in deal():
            self.assertEqual(len(together), len({f.target for f in together}))
