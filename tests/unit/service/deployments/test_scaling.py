"""`scale`, and the groups whose count floats."""

import itertools

from bayplan.model import errors
from bayplan.service.planning.manager import PlanningManager
from bayplan.store import runs
from tests.unit.service.deployments.test_applying import READER, ApplyingCase
from tests.unit.service.story import ADMIN, ALPHA, BETA, eventually


def shop(**web):
    usual = {"flavor": "large", "image": "one", "min": 2, "max": 5}
    return {"name": "shop", "groups": {"web": usual | web}}


class ScalingCase(ApplyingCase):
    def setUp(self):
        super().setUp()
        self.keys = (f"key-{number}" for number in itertools.count())
        self.start_acting()

    def deploy(self, doc, key=None, **options):
        key = key or next(self.keys)
        return self.through(self.client.apply(ALPHA, doc, key=key, **options))

    def begin_scale(self, group="web", key=None, context=ALPHA, **how):
        key = key or next(self.keys)
        return self.client.scale(context, "shop", group, key=key, **how)

    def scale(self, **how):
        return self.through(self.begin_scale(**how))

    def through(self, answer):
        if answer["run"]:
            self.assertEqual("completed", self.ended(answer)["status"])
        return answer

    def assert_count(self, count):
        recorded = self.client.get_deployment(ALPHA, "shop")["manifest"]
        self.assertEqual(count, recorded["groups"]["web"]["count"])
        self.assertEqual(count, len(self.nova.machines))


class ScaleTest(ScalingCase):
    def test_to_a_count_and_by_a_number_but_never_past_the_limits(self):
        self.deploy(shop())

        self.assertFalse(self.scale(count=2)["changed"])
        self.assertEqual([], self.scale(by=1)["warnings"])
        self.assert_count(3)

        most = self.scale(count=7)
        self.assertEqual(
            {"group": "web", "before": 3, "requested": 7, "count": 5},
            most["scaling"],
        )
        self.assertIn("kept to its max of 5", most["warnings"][0])
        self.assert_count(5)

        self.assertIn("kept to its min of 2", self.scale(by=-9)["warnings"][0])
        self.assert_count(2)

    def test_a_check_changes_nothing_and_a_repeat_adds_no_more(self):
        self.deploy(shop(cooldown=60))

        checked = self.client.scale(ALPHA, "shop", "web", by=1, check=True)
        first, again = self.scale(by=1, key="k"), self.scale(by=1, key="k")

        self.assertEqual((True, None), (checked["changed"], checked["run"]))
        self.assertEqual(first["id"], again["id"])
        self.assertEqual(checked["scaling"], again["scaling"])
        self.assert_count(3)
        for other in {"by": 2}, {"by": 1, "remove_storage": True}:
            error = self.assertRaises(
                errors.Conflict, self.scale, key="k", **other
            )
            self.assertIn("different request", str(error))

    def test_the_cooldown_outlasts_other_plans_and_a_restart(self):
        self.patch(runs, "_HISTORY_BATCH", 1)
        self.deploy(shop(cooldown=60))
        self.scale(by=1)
        self.wait(20)
        self.deploy(shop(cooldown=60, image="two"))
        self.start(live=self.embedded._live)

        error = self.assertRaises(errors.Conflict, self.scale, by=1)

        self.assertIn("try again in 40 s", str(error))
        self.assertFalse(self.scale(count=3)["changed"])
        self.wait(40)
        self.scale(by=1)
        self.assert_count(4)

    def test_a_scale_that_fails_leaves_the_count_and_starts_no_cooldown(self):
        self.deploy(shop(cooldown=60))
        self.nova.bad_images.add("one")

        failed = self.ended(self.begin_scale(by=1))

        self.assertEqual("rolled-back", failed["status"])
        self.assert_count(2)
        self.nova.bad_images.clear()
        self.assertTrue(self.scale(by=1)["changed"])

    def test_a_rollback_returns_the_old_count(self):
        self.deploy(shop())
        scaled = self.scale(count=4)

        self.through(self.client.rollback(ALPHA, scaled["id"], key="back"))

        self.assert_count(2)

    def test_new_servers_get_the_user_data_and_user_of_the_manifest(self):
        doc = shop(user_data="hello")
        self.through(
            self.client.apply(ALPHA | {"user_id": "ann"}, doc, key="k")
        )

        scaled = self.scale(by=1, context=ALPHA | {"user_id": "robot"})

        self.assertEqual(
            {"aGVsbG8="}, {m.user_data for m in self.nova.machines.values()}
        )
        self.assertEqual("ann", self.engine.store.runs.get(scaled["id"]).user)

    def test_what_cannot_be_scaled_and_who_may_not(self):
        doc = shop(min=0, servers={0: {"state": "stopped"}})
        doc["groups"]["db"] = {"flavor": "large", "image": "one"}
        self.deploy(doc)

        for kind, words, how in (
            (errors.InvalidInput, "no limits", {"group": "db", "by": 1}),
            (errors.NotFound, "no group 'wbe'", {"group": "wbe", "by": 1}),
            (errors.InvalidInput, "either", {}),
            (errors.InvalidInput, "either", {"count": 1, "by": 1}),
            (errors.InvalidInput, "count: expected", {"count": -1}),
            (errors.InvalidInput, "lists 1, but count is 0", {"count": 0}),
            (errors.NotFound, "no manifest", {"by": 1, "context": BETA}),
            (errors.Forbidden, "scale", {"by": 1, "context": READER}),
        ):
            self.assertIn(
                words, str(self.assertRaises(kind, self.scale, **how))
            )


class FloatingTest(ScalingCase):
    def test_only_a_manifest_that_sets_a_count_undoes_a_scale(self):
        first = self.deploy(shop(), key="first")
        self.scale(count=4)

        self.assertEqual(first["id"], self.deploy(shop(), key="first")["id"])
        self.assertEqual(
            "unchanged", self.client.plan(ALPHA, shop())["outcome"]
        )
        self.assertFalse(self.deploy(shop())["changed"])
        self.assert_count(4)
        self.deploy(shop(max=3))
        self.assert_count(3)
        self.deploy(shop(count=2))
        self.assert_count(2)

    def test_a_repeated_reserve_matches_its_key_after_a_scale(self):
        self.deploy(shop())
        first = self.reserve(shop(), key="k")
        self.scale(by=1)

        self.assertEqual(first["id"], self.reserve(shop(), key="k")["id"])

    def test_while_a_scale_runs_only_the_same_wish_waits_for_it(self):
        slow = {"update": {"drain_timeout": 60}}
        self.deploy(shop(**slow, count=4))
        running = self.begin_scale(by=-1)

        same = self.client.apply(ALPHA, shop(**slow), key="same")

        self.assertEqual(running["id"], same["id"])
        self.assertEqual(running["id"], self.begin_scale(count=3)["id"])
        self.assertRaises(errors.Conflict, self.begin_scale, by=-1)
        self.assertRaises(errors.Conflict, self.deploy, shop(image="two"))
        eventually(lambda: "step.drain" in self.history())
        self.wait(60)
        self.through(running)
        self.assert_count(3)

    def test_a_scale_that_ends_while_another_call_plans_is_not_undone(self):
        self.deploy(shop())
        answer, meanwhile = PlanningManager.answer, []

        def overtaken(planner, request):
            found = answer(planner, request)
            if meanwhile:
                meanwhile.pop()()
            return found

        self.patch(PlanningManager, "answer", overtaken)
        meanwhile.append(
            lambda: self.scale(by=1, context=ADMIN, project="alpha")
        )
        self.deploy(shop(image="two"))
        self.assert_count(3)

        meanwhile.append(lambda: self.scale(by=1))
        self.scale(by=1)
        self.assert_count(5)
