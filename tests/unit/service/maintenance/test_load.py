"""Stories of balancing by load in the engine, with Prometheus stood in for."""

import threading
import time

from bayplan.model.errors import Conflict, Unavailable
from bayplan.model.load import HostLoad, Span, Usage
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose, RebalanceGoal
from bayplan.service.maintenance.load import LoadReader, clashes
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase, WatchfulRig
from tests.unit.service.maintenance.test_moves import unmanaged

BY_LOAD = MoveRequest(
    Purpose.REBALANCE, MoveOptions(per_host=1), goal=RebalanceGoal.REAL_LOAD
)
WINDOW, COOLDOWN = 1800, 6 * 3600


def usage(cpu):
    return Usage(Span(cpu, cpu), Span(100, 100))


class Meter:
    """Hosts of ten cores, each as busy as its servers and its own work."""

    timeout = 60

    def __init__(self):
        self.cpu, self.before = {}, lambda: None

    def read(self, cloud, window, deadline):
        self.before()
        hosts = {}
        for host in cloud.fleet.hosts:
            names = host.name, *cloud.residents.get(host.name, ())
            cpu = sum(self.cpu.get(name, 0) for name in names)
            hosts[host.name] = HostLoad((10, 10_000), usage(cpu))
        return hosts, {k: usage(self.cpu.get(k, 0)) for k in cloud.servers}


class MeteredRig(WatchfulRig):
    def __init__(self, snapshot, **automation):
        self.meter = Meter()
        super().__init__(snapshot, **automation)

    def _load_reader(self):
        return LoadReader(self.conf, self.region, self.tracker, self.meter)

    def check_load(self):
        self.automation_manager._next_load_check = 0
        self.automation_manager.check_load()
        self.settle()


class LoadCase(DayTwoCase):
    def start(self, *homes, mode="propose", **cpu):
        doc = b.snapshot(b.hosts(8, 8, 8), servers=unmanaged(*homes or ["h1"]))
        self.rig = rig = MeteredRig(doc, rebalance=mode, delay=10)
        self.nova, self.meter = rig.nova, rig.meter
        self.meter.cpu = cpu or {"h1": 5, "s0": 4, "h3": 1}
        rig.settle()
        self._heard = rig.state.sequence
        return rig

    def proposal(self):
        self.rig.check_load()
        self.assertEqual(["plan.proposed"], self.heard("plan.proposed"))
        return self.rig.store.plan(self.told["plan.proposed"]["plan_id"])

    def assert_stale(self, doc, why):
        carry_out, call = self.rig.move_manager.carry_out, self.rig.keyed_call
        error = self.assertRaises(Conflict, carry_out, call(), doc)
        self.assertIn(why, str(error))


class AutomationTest(LoadCase):
    def test_a_move_is_proposed_once_and_can_be_applied(self):
        rig = self.start()

        doc = self.proposal()
        rig.restart()
        rig.wait(WINDOW - 1)
        rig.check_load()

        self.assertEqual([], self.heard("plan"))
        rig.move_manager.carry_out(rig.keyed_call(), doc)
        rig.settle()
        self.assertNotEqual("h1", self.places()["s0"])

    def test_a_proposal_ends_with_its_load_or_its_window(self):
        rig = self.start()
        doc = self.proposal()

        self.meter.cpu["h1"] = 0
        self.assert_stale(doc, "h1 is not busy")
        self.meter.cpu["h1"] = 5
        rig.wait(WINDOW)
        self.assert_stale(doc, "measured too long ago")

        self.assertTrue(rig.move_manager.is_stale(doc))
        self.assertNotEqual(doc["id"], self.proposal()["id"])

    def test_nothing_is_stored_if_it_is_off_or_nothing_would_help(self):
        for mode, cpu in ("off", {}), ("act", {"h1": 9}):
            self.start(mode=mode, **cpu).check_load()

            self.assertEqual([], self.heard(""))

    def test_prometheus_is_asked_once_in_an_interval(self):
        rig, reads = self.start(h1=1), []
        self.meter.before = lambda: reads.append(1)

        for _ in range(3):
            rig.automation_manager.check_load()

        self.assertEqual([1], reads)

    def test_the_cooldown_outlasts_a_restart(self):
        rig = self.start(mode="act")
        rig.check_load()
        second = self.places()["s0"]
        self.meter.cpu = {second: 5, "s0": 4}

        rig.wait(COOLDOWN - 60)
        rig.restart()
        rig.check_load()
        self.assertEqual(second, self.places()["s0"])
        rig.wait(60)
        rig.check_load()

        self.assertNotEqual("h1", second)
        self.assertNotEqual(second, self.places()["s0"])

    def test_a_move_by_hand_makes_both_its_hosts_wait_for_a_window(self):
        rig = self.start("h1", "h2", mode="act")
        rig.move_manager.load.watch()
        self.machine("s1").host = "h1"
        rig.settle()

        rig.check_load()
        self.assertEqual("h1", self.places()["s0"])
        rig.wait(WINDOW)
        rig.check_load()

        self.assertNotEqual("h1", self.places()["s0"])

    def test_a_prometheus_that_hangs_is_given_up_and_not_flooded(self):
        rig, release = self.start(mode="act"), threading.Event()
        self.addCleanup(release.set)
        self.meter.timeout, self.meter.before = 0.01, release.wait

        for _ in range(4):
            rig.check_load()

        self.assertEqual([], self.heard(""))
        self.assertEqual(3, self.log.output.count("not answer within 0.01 s"))
        self.assertIn("has yet to answer earlier queries", self.log.output)


class RunTest(LoadCase):
    def test_a_rejected_server_is_tried_elsewhere_if_it_is_still_worth_it(
        self,
    ):
        for own, moves in (5, True), (0, False):
            rig = self.start()
            first = rig.begin_move_request(BY_LOAD)["steps"][0]["host"]
            self.nova.rejecting.add(first)
            self.meter.cpu["h1"] = own

            rig.finish()

            self.assertEqual(moves, self.places()["s0"] not in ("h1", first))

    def test_a_run_that_cannot_read_the_load_ends_and_frees_its_room(self):
        def fail():
            raise Unavailable("Prometheus is away")

        rig = self.start()
        first = rig.begin_move_request(BY_LOAD)["steps"][0]["host"]
        self.nova.rejecting.add(first)
        self.meter.before = fail

        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertIn("Prometheus is away", run["failure"]["message"])
        self.assertEqual({}, dict(rig.state.ledger.holds))

    def test_two_plans_never_count_on_one_target(self):
        rig = self.start("h1", "h2", h1=5, s0=4, h2=4, s1=4)

        first = rig.begin_move_request(BY_LOAD)
        second = rig.begin_move_request(BY_LOAD)

        self.assertEqual((1, 0), (first["moves"], second["moves"]))

    def test_a_plan_that_loses_a_race_for_its_target_is_not_committed(self):
        rig = self.start("h1", "h2", h1=5, s0=4, h2=4, s1=4)
        slower = rig.move_manager.plan(BY_LOAD, time.monotonic() + 60)
        self.assertEqual([], clashes(rig.state, slower, None))

        rig.begin_drain("h2")

        self.assertTrue(clashes(rig.state, slower, None))
