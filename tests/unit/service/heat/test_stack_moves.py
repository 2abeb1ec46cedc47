"""A drain and a Heat update that concern the same server."""

import time
import uuid

from bayplan.model import stack_record
from bayplan.model.errors import Conflict
from bayplan.service.heat.manager import ReserveRequest, StackManager
from bayplan.service.heat.stack_records import ResourceList
from bayplan.service.heat.stack_search import StackRequest
from bayplan.service.planning.project_limits import ProjectLimits
from bayplan.service.state import stack_moves
from tests.unit import builders as b
from tests.unit.service.heat.test_stacks import rule, server, template
from tests.unit.service.maintenance.story import DayTwoCase

ONE = template(a=server(flavor="c2"))
TWO = template(
    a=server(flavor="c2"), b=server(flavor="c2"), r=rule("affinity", "a", "b")
)


class CollisionTest(DayTwoCase):
    def setUp(self):
        super().setUp()
        rig = self.start(
            hosts=b.hosts(4, 4), servers=[b.server("a", "h1", "c2")]
        )
        limits = ProjectLimits(rig.conf, rig.region, rig.planner, lambda: 0)
        self.stacks = StackManager(
            rig.region, rig.planner, limits, rig.tracker
        )
        (self.key,) = rig.tracker.snapshot().servers
        self.resources = ResourceList({"a": self.key})
        self.update(ONE)

    def update(self, bundle, **more):
        self.traversal, call = str(uuid.uuid4()), self.rig.keyed_call()
        key = stack_record.key_of(call.project, "shop")
        subject = StackRequest("id", key, bundle, ONE, self.resources)
        deadline = time.monotonic() + 60
        asking = ReserveRequest(
            subject, (self.traversal,), 60, deadline, **more
        )
        return self.stacks.reserve(call, asking)

    def end(self):
        self.stacks.end("id", "last", self.resources, True, False, False)

    def moving(self):
        return list(stack_moves.under_way(self.rig.state, "id"))

    def test_a_move_waits_for_the_update_and_says_so(self):
        self.rig.begin_drain("h1")

        (waiting,) = self.rig.finish()["waiting_steps"]
        self.assertEqual("Heat to update heat:shop", waiting["awaits"])
        self.assertEqual(({"a": "h1"}, []), (self.places(), self.moving()))

        self.end()
        self.assert_ends("completed", self.rig.finish())

    def test_but_no_longer_than_the_stacks_timeout(self):
        self.rig.begin_drain("h1")
        self.rig.wait(61)

        self.assert_ends("completed", self.rig.finish())

    def test_an_update_is_planned_for_after_the_move_that_it_waits_for(self):
        self.end()
        self.rig.begin_drain("h1")
        # Stop once the move has begun, and before it is made.
        while not self.moving():
            self.assertTrue(self.rig.conductor.advance() or self.rig._turn())

        plan = self.update(TWO)
        first = self.traversal

        self.assertTrue(plan["moving"])
        self.assertEqual(["h2", "h2"], [s["host"] for s in plan["servers"]])
        self.assert_ends("completed", self.rig.finish())
        self.assertFalse(self.update(TWO, replans=first)["moving"])
        # It cannot take the place of a later operation.
        self.assertRaises(Conflict, self.update, TWO, replans=first)
