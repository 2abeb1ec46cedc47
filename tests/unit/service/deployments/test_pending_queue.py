"""Stories of requests that wait for room."""

from unittest import mock

from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.service.deployments.apply import ApplyRequest
from bayplan.service.planning import calls
from tests.unit import builders as b
from tests.unit.executor.rig import Crash
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import app


class WaitingTest(DayTwoCase):
    def setUp(self):
        super().setUp()
        self.fill()

    def fill(self):
        self.start(
            hosts=b.hosts(8), servers=unmanaged("h1", "h1", flavor="c4")
        )

    def ask(self, name, flavor="c4", ttl=None, **more):
        rig = self.rig
        request = rig.request(app(1, flavor=flavor, **more) | {"name": name})
        wait = calls.WaitOptions(600, request.deployment, ttl=ttl)
        keyed_call = rig.keyed_call()._replace(wait=wait)
        if ttl:
            return rig.holds.reserve(keyed_call, request, ttl)["id"]
        return rig.apply_manager.apply(keyed_call, ApplyRequest(request))["id"]

    def status(self, *ids):
        return [self.rig.region.run(each).status for each in ids]

    def free(self, name):
        del self.nova.machines[name]
        self.rig.settle()

    def built(self):
        return sorted(
            filter(None, (m.member for m in self.nova.machines.values()))
        )

    def test_the_oldest_that_fits_gets_the_room_also_after_a_restart(self):
        ids = (
            self.ask("huge", "c8"),
            self.ask("b", user_data="x"),
            self.ask("a"),
        )
        self.rig.settle()
        self.rig.restart()

        self.free("s0")

        self.assertEqual(["waiting", "placed", "waiting"], self.status(*ids))
        self.assertEqual(["b/w-0"], self.built())
        self.assertEqual(
            ["completed"], self.status(self.rig.region.run(ids[1]).placed_as)
        )

    def test_it_is_placed_once_whether_or_not_a_dying_engine_committed(self):
        for after in (False, True):
            self.fill()
            waiter = self.ask("a")
            self.nova.machines.clear()
            self.rig.on_commit = Fault(1, Crash(), after)

            self.assertRaises(Crash, self.rig.notice)
            self.rig.restart()
            self.rig.settle()

            self.assertEqual(
                (["placed"], ["a/w-0"]), (self.status(waiter), self.built())
            )
            self.assertEqual(["plan.placed"], self.heard("plan.placed"))

    def test_a_reservation_gets_its_hold_and_one_that_ends_frees_room(self):
        first, second = self.ask("a", ttl=60), self.ask("b", ttl=60)

        self.free("s0")
        self.assertEqual(["placed", "waiting"], self.status(first, second))
        self.rig.wait(61)
        self.rig.settle()

        self.assertEqual(["b"], [key.name for key in self.rig.state.holds])

    def test_room_that_was_held_only_during_its_try_is_not_missed(self):
        rig, waiter = self.rig, self.ask("a")
        del self.nova.machines["s0"]
        rig.tracker.sync()
        answer = rig.planner.answer

        def beside_a_passing_hold(request):
            rig.planner.answer = answer
            other = rig.request(app(1, flavor="c4"))
            rig.holds.reserve(rig.keyed_call(), other, 60)
            found = answer(request)
            (held,) = rig.state.holds.values()
            rig.holds.release(rig.keyed_call(), held.hold)
            return found

        rig.planner.answer = beside_a_passing_hold
        rig.settle()

        self.assertEqual(["placed"], self.status(waiter))

    def test_it_fails_at_once_if_nothing_could_be_booted(self):
        waiter = self.ask("a")
        self.rig.delegations.require = mock.Mock(side_effect=InvalidInput("x"))

        self.free("s0")

        self.assertEqual((["failed"], []), (self.status(waiter), self.built()))

    def test_past_its_deadline_it_is_never_placed(self):
        waiter = self.ask("a")
        self.rig.wait(601)

        self.free("s0")

        self.assertEqual(
            (["expired"], []), (self.status(waiter), self.built())
        )

    def test_it_ends_if_cancelled_or_if_a_newer_request_takes_its_place(self):
        ids = self.ask("a"), self.ask("b"), self.ask("b", "c2")
        self.rig.run_actions.cancel(self.rig.keyed_call(), ids[0])

        self.free("s0")

        self.assertEqual(
            ["cancelled", "cancelled", "placed"], self.status(*ids)
        )
        self.assertEqual("c2", self.machine("w-0").flavor)

    def test_one_that_no_room_could_help_does_not_wait(self):
        self.free("s0")
        self.ask("a", protected=True)
        self.rig.settle()

        refused = self.ask("a", protected=True, user_data="x")

        self.assertIsNone(self.rig.region.run(refused))

    def test_one_that_cannot_be_tried_loses_its_turn_the_second_time(self):
        ids, answer = (self.ask("a"), self.ask("b")), self.rig.planner.answer

        def faulty(request):
            if request.deployment.name == "a":
                raise Unavailable("its project cannot be read")
            return answer(request)

        self.rig.planner.answer = faulty

        self.assertRaises(Unavailable, self.free, "s0")
        self.assertEqual(["waiting", "waiting"], self.status(*ids))
        self.rig.settle()
        self.assertEqual(["waiting", "placed"], self.status(*ids))

    def test_a_busy_cloud_starves_nobody_and_gives_the_engine_rest(self):
        rig = self.start(
            hosts=b.hosts(8), servers=unmanaged(*["h1"] * 8, flavor="c1")
        )
        ids = self.ask("huge", "c8"), self.ask("b", "c1")
        answer, tries = rig.planner.answer, []

        def slowly(request):
            found = answer(request)
            if request.deployment.name == "huge":
                tries.append(self.nova.machines.pop(f"s{len(tries)}"))
                rig.wait(2)
                rig.tracker.sync()
            return found

        rig.planner.answer = slowly
        for pause in (0, 1, 8):
            rig.wait(pause)
            rig.pending_queue.serve()

        self.assertEqual(
            (["waiting", "placed"], 2), (self.status(*ids), len(tries))
        )
