"""What was agreed to also bounds a plan that is made again later."""

import time

from bayplan.model.errors import ConsentRequired
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose
from bayplan.service.deployments.apply import ApplyRequest
from bayplan.service.planning.calls import WaitOptions
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import ABSENT, app

NOTHING = frozenset()


class ConsentTest(DayTwoCase):
    def agree_to(self, manifest):
        needed = self.assertRaises(
            ConsentRequired, self.rig.begin, manifest, consent=NOTHING
        )
        return frozenset(each["id"] for each in needed.impacts)

    def test_a_surge_that_was_shown_does_not_become_a_delete_first(self):
        rig = self.start(app(1, flavor="c8"), b.hosts(8, 8))
        new = app(1, flavor="c8", user_data="new")
        agreed = self.agree_to(new)
        (spare,) = {"h1", "h2"} - {self.machine("w-0").host}
        self.nova.set_service(spare, disabled=True)
        rig.notice()

        needed = self.assertRaises(
            ConsentRequired, rig.begin, new, consent=agreed
        )

        self.assertEqual(
            ["delete-early"], [i["effect"] for i in needed.impacts]
        )

    def test_nor_when_it_is_planned_again_by_another_engine(self):
        rig = self.start(app(1, flavor="c8"), b.hosts(8, 8))
        before, new = self.nova.summary(), app(1, flavor="c8", user_data="new")
        (planned,) = rig.begin(new, consent=self.agree_to(new))["servers"]
        self.nova.rejecting.add(planned["host"])
        rig.restart()

        run = rig.finish()

        self.assert_ends("rolled-back", run)
        self.assertIn("nobody has agreed", run["failure"]["message"])
        self.assertEqual(before, self.nova.summary())

    def test_another_host_needs_no_new_consent(self):
        rig = self.start(app(2, flavor="c8"), b.hosts(8, 8, 8, 8, 8))
        new = app(2, flavor="c8", user_data="new")
        rig.begin(new, consent=self.agree_to(new))
        self.nova.rejecting.add(rig.answer["servers"][1]["host"])

        run = rig.finish()

        self.assertEqual(("completed", 1), (run["status"], run["replans"]))

    def test_a_queued_removal_says_that_it_takes_what_is_yet_to_come(self):
        rig = self.start(app(1))
        rig.begin(app(3))
        agreed = self.agree_to(ABSENT)
        self.assertIn("delete-all:app", agreed)

        self.assert_ends("completed", rig.apply(ABSENT, consent=agreed))

        self.assertEqual({}, self.nova.machines)

    def test_a_request_that_waited_for_room_destroys_nothing_unseen(self):
        rig = self.start(
            app(1), b.hosts(8, 2), servers=unmanaged("h1", flavor="c8")
        )
        original = self.machine("w-0").id
        request = rig.request(app(3, image="two"), consent=NOTHING)
        patience = WaitOptions(60, request.deployment, request.options)
        keyed_call = rig.keyed_call()._replace(wait=patience)
        waiting = rig.apply_manager.apply(keyed_call, ApplyRequest(request))

        del self.nova.machines["s0"]
        rig.settle()

        run = rig.region.run(waiting["id"])
        self.assertEqual("failed", run.status)
        self.assertIn("rebuilt with an empty root disk", run.failure.message)
        self.assertEqual(
            [(original, "one")],
            [(m.id, m.image) for m in self.nova.machines.values()],
        )

    def test_a_drain_evacuates_no_host_that_fails_on_the_way(self):
        rig = self.start(servers=unmanaged("h1"))
        move_request = MoveRequest(Purpose.DRAIN, hosts=("h1",))
        rig.id = rig.move_manager.decide(
            rig.keyed_call(),
            move_request,
            time.monotonic() + 60,
            True,
            NOTHING,
        )["id"]
        self.nova.set_service("h1", forced_down=True)
        rig.tracker.sync()

        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertIn("nobody has agreed", run["failure"]["message"])
        self.assertEqual({"s0": "h1"}, self.places())
