"""A run asks Nova for a host once, and says why Nova refused it."""

import datetime
import json

from bayplan.formats import run as run_format
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import DEFAULT_MOVE_OPTIONS, Purpose
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import APART, app

CAUSE = "No valid host was found; nova-scheduler's log names the filter"


class RefusedHostTest(DayTwoCase):
    def refuse(self, *hosts):
        self.nova.rejecting.update(hosts)
        self.nova.asked.clear()

    def test_a_create_asks_the_only_host_once(self):
        rig = self.start(hosts=b.hosts(8))
        self.refuse("h1")

        run = rig.apply(app(1))

        self.assert_ends("rolled-back", run)
        self.assertEqual([("w-0", "h1")], self.nova.asked)
        self.assertIn("No valid host", run["failure"]["detail"])

    def test_no_like_server_is_tried_there_in_its_place(self):
        rig = self.start(hosts=b.hosts(8, 8))
        self.refuse("h2")

        self.assert_ends("rolled-back", rig.apply(app(2, APART)))

        self.assertEqual(1, [host for _, host in self.nova.asked].count("h2"))

    def test_an_update_s_migration_asks_once_and_only_operators_read_why(self):
        rig = self.start(app(2), b.hosts(8, 8))
        (other,) = {"h1", "h2"} - set(self.places().values())
        self.refuse(other)

        run = rig.apply(app(2, APART))

        self.assert_ends("rolled-back", run)
        self.assertEqual([other], [host for _, host in self.nova.asked])
        self.assertIn(CAUSE, run["failure"]["detail"])
        self.assertNotIn(CAUSE, json.dumps(run_format.for_tenant(run)))

    def test_a_drain_asks_each_host_once_across_a_restart(self):
        rig = self.start(hosts=b.hosts(8, 8, 8), servers=unmanaged("h1"))
        self.refuse("h2", "h3")
        rig.begin_drain("h1")
        rig.finish(until=lambda: self.nova.asked)
        rig.restart()

        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertEqual([("s0", "h2"), ("s0", "h3")], sorted(self.nova.asked))
        (left,) = run["remaining"]
        self.assertIn(CAUSE, left)
        self.assertEqual("s0", run["failure"]["server"])

    def test_a_host_s_own_reason_comes_before_the_conductor_s(self):
        rig = self.start(hosts=b.hosts(8, 8), servers=unmanaged("h1"))
        self.refuse("h2")
        self.nova.failed_check = "Unacceptable CPU info"

        rig.begin_drain("h1")

        self.assertRegex(rig.finish()["failure"]["detail"], "^Unacceptable")

    def test_another_server_may_still_go_there(self):
        rig = self.start(hosts=b.hosts(8, 8), servers=unmanaged("h1", "h1"))
        self.refuse("h2")
        rig.begin_drain("h1", per_host=1)
        rig.finish(until=lambda: self.nova.rejections)
        self.nova.rejecting.clear()

        self.assert_ends("failed", rig.finish())

        (refused, _), (other, _) = self.nova.asked
        self.assertEqual({refused: "h1", other: "h2"}, self.places())

    def test_an_evacuation_asks_once(self):
        rig = self.start(hosts=b.hosts(8, 8), servers=unmanaged("h1"))
        self.nova.set_service("h1", forced_down=True, alive=False)
        rig.notice()
        self.refuse("h2")

        rig.begin_move_request(MoveRequest(Purpose.REPAIR))
        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertEqual([("s0", "h2")], self.nova.asked)
        self.assertIn(CAUSE, run["failure"]["detail"])

    def test_a_rule_s_repair_asks_once_for_each_member(self):
        rig = self.start(app(2, APART), b.hosts(8, 8))
        self.machine("w-0").host = self.machine("w-1").host = "h1"
        rig.notice()
        self.refuse("h2")

        rig.begin_move_request(MoveRequest(Purpose.REPAIR))

        self.assert_ends("failed", rig.finish())
        self.assertCountEqual([("w-0", "h2"), ("w-1", "h2")], self.nova.asked)

    def test_a_rebalance_that_is_refused_has_failed(self):
        rig = self.start(hosts=b.hosts(8, 8), servers=unmanaged("h1", "h2"))
        self.refuse("h1", "h2")

        rig.begin_move_request(MoveRequest(Purpose.REBALANCE))

        self.assert_ends("failed", rig.finish())
        self.assertCountEqual([("s0", "h2"), ("s1", "h1")], self.nova.asked)

    def test_moves_that_make_room_ask_once(self):
        rig = self.start(hosts=b.hosts(8, 8), servers=unmanaged("h1", "h2"))
        self.refuse("h1", "h2")

        run = rig.apply(app(1, flavor="c8"), make_room=DEFAULT_MOVE_OPTIONS)

        self.assert_ends("rolled-back", run)
        self.assertCountEqual([("s0", "h2"), ("s1", "h1")], self.nova.asked)

    def test_a_rollback_makes_a_server_again_on_another_host(self):
        update = {"strategy": "delete-first"}
        rig = self.start(app(1, update=update))
        old = self.places()["w-0"]
        self.nova.bad_images.add("bad")
        self.refuse(old)

        run = rig.apply(app(1, update=update, image="bad", user_data="2"))

        self.assert_ends("rolled-back", run)
        self.assertEqual([("w-0", "active")], self.states())
        self.assertNotEqual(old, self.places()["w-0"])
        self.assertIn("Nova turned its own down", " ".join(run["not_undone"]))

    def test_a_rollback_gives_up_when_every_host_has_refused(self):
        update = {"strategy": "delete-first"}
        rig = self.start(app(1, update=update), b.hosts(8, 8))
        self.refuse("h1", "h2")

        run = rig.apply(app(1, update=update, user_data="2"))

        self.assert_ends("failed", run)
        # Once each on the way there, and on the way back.
        self.assertCountEqual(
            [("w-0", "h1"), ("w-0", "h2")] * 2, self.nova.asked
        )


class LaggingSchedulerTest(DayTwoCase):
    """A member left h2 by live migration, and the scheduler has not heard."""

    def begin(self, *sizes, lag, behind=("h2",)):
        members = ["s0", "s1"]
        group = {"name": "g", "policy": "anti-affinity", "members": members}
        rig = self.start(
            hosts=b.hosts(*sizes),
            servers=unmanaged("h1", "h3"),
            server_groups=[group | {"project": "other"}],
        )
        left, get = rig.time, self.nova.get

        def answer(project, path, query):
            if path.startswith("/os-server-groups/"):
                return {"server_group": group}
            if query.get("source_compute") in behind:
                since = datetime.datetime.fromisoformat(query["changes-since"])
                rows = [{"instance_uuid": "s1"}] * (since <= left)
                return {"migrations": rows}
            return get(project, path, query)

        def catch_up():
            if (rig.time - left).total_seconds() >= lag:
                self.nova.rejecting.clear()

        self.nova.get, rig.on_pause = answer, catch_up
        self.nova.rejecting.update(behind)
        self.assertEqual("h2", rig.begin_drain("h1")["steps"][0]["host"])
        return rig

    def test_another_host_is_taken_at_once(self):
        run = self.begin(8, 4, 8, 8, lag=100).finish()

        self.assert_ends("completed", run)
        self.assertEqual([("s0", "h2"), ("s0", "h4")], self.nova.asked)
        (cause,) = filter(None, (e.detail for e in self.rig.steps()))
        self.assertIn("still counts s1 of its anti-affinity group", cause)

    def test_the_only_host_is_waited_for(self):
        self.assert_ends("completed", self.begin(8, 8, 8, lag=100).finish())

        self.assertEqual("h2", self.places()["s0"])

    def test_it_is_waited_for_however_many_hosts_it_is_behind_on(self):
        behind = "h2", "h4", "h5"

        run = self.begin(8, 4, 8, 8, 8, lag=100, behind=behind).finish()

        self.assert_ends("completed", run)
        self.assertIn(self.places()["s0"], behind)

    def test_but_no_longer_than_the_scheduler_can_be_behind(self):
        rig = self.begin(8, 8, 8, lag=200)

        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertIn(CAUSE, run["failure"]["detail"])


class OvercountedHostTest(DayTwoCase):
    """A server has left h2, which counts it until its next audit."""

    def drain(self, *filters):
        rig = self.start(
            hosts=b.hosts(8, 8),
            servers=unmanaged("h1"),
            policy={"filters": ["ComputeFilter", *filters]},
        )
        get = self.nova.get

        def answer(project, path, query):
            if path != "/os-hypervisors/detail":
                return get(project, path, query)
            row = {
                "hypervisor_hostname": "h2",
                "running_vms": 1,
                "servers": [],
            }
            return {"hypervisors": [row]}

        def audit():
            if (rig.time - left).total_seconds() >= 60:
                self.nova.rejecting.clear()

        left, self.nova.get, rig.on_pause = rig.time, answer, audit
        self.nova.rejecting.add("h2")
        rig.begin_drain("h1")
        return rig.finish()

    def test_it_is_waited_for_where_a_filter_counts_servers(self):
        self.assert_ends("completed", self.drain("NumInstancesFilter"))

        self.assertEqual("h2", self.places()["s0"])

    def test_elsewhere_its_refusal_stands(self):
        self.assert_ends("failed", self.drain())

        self.assertEqual([("s0", "h2")], self.nova.asked)
