"""Stories of campaigns that are carried out."""

import dataclasses
import datetime
import itertools
import random
import time

import testtools

from bayplan.formats.text import listings, runs
from bayplan.model import window
from bayplan.model.awkward import Way
from bayplan.model.campaign import Campaign
from bayplan.model.errors import Conflict, ConsentRequired, InvalidInput
from bayplan.model.flavor import Flavor
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose
from bayplan.service.notifications import events
from bayplan.service.scheduler.host_filter import HostFilter
from bayplan.service.scheduler.request_spec import RequestSpec
from tests.unit import builders as b
from tests.unit.executor.rig import Crash
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import app

ALL = "h1", "h2", "h3", "h4"


class CampaignCase(DayTwoCase):
    def begin(self, *hosts, servers=None, options=None, cloud=(), **campaign):
        servers = unmanaged(*ALL) if servers is None else servers
        rig = self.start(servers=servers, **dict(cloud))
        self.nova.heartbeat = lambda host: rig.time.isoformat()
        self.maintained = []
        self.request = MoveRequest(
            Purpose.MAINTAIN,
            MoveOptions(**options or {}),
            hosts or ALL,
            campaign=Campaign(**{"max_hosts": 2} | campaign),
        )
        rig.begin_move_request(self.request)
        return rig

    def waiting(self):
        """Go on until the operator is needed. Return the steps by host."""
        self.summary = self.rig.finish()
        steps = self.summary["waiting_steps"]
        return {s["host"]: s["id"] for s in steps if "deadline" in s}

    def answer(self, step, error=None):
        rig = self.rig
        with rig._surviving():
            rig.run_actions.acknowledge(rig.keyed_call(), rig.id, step, error)

    def ask(self, verb):
        getattr(self.rig.run_actions, verb)(self.rig.keyed_call(), self.rig.id)

    def carry_on(self):
        while waiting := self.waiting():
            self.assertLessEqual(set(waiting), self.disabled())
            self.assertFalse(set(waiting) & set(self.places().values()))
            self.maintained += waiting
            for step in waiting.values():
                self.answer(step)
        return self.summary

    def disabled(self):
        return {h for h, each in self.nova.compute.items() if each.disabled}

    def assert_all_done(self):
        self.assert_ends("completed", self.carry_on())
        self.assertEqual(set(), self.disabled())
        self.assertEqual(
            len(self.request.hosts), self.summary["campaign"]["hosts_done"]
        )


class WaveTest(CampaignCase):
    def test_each_host_is_maintained_once_while_empty_and_disabled(self):
        rig = self.begin()
        most = []
        self.nova.watch = lambda: most.append(len(self.disabled()))

        self.assert_all_done()

        self.assertEqual((ALL, 2), (tuple(sorted(self.maintained)), max(most)))
        self.assertEqual(4, len(rig.events("step.maintain")))
        self.assertEqual(2, self.summary["campaign"]["waves_done"])

    def test_progress_tells_the_time_left_by_the_waves_so_far(self):
        rig = self.begin(max_hosts=1)
        (step,) = self.waiting().values()
        rig.wait(600)
        self.answer(step)

        hosts = list(self.waiting())

        progress = self.summary["campaign"]
        self.assertEqual(
            [4, 1, hosts],
            [progress[key] for key in ("waves", "hosts_done", "wave_hosts")],
        )
        self.assertAlmostEqual(1800, progress["seconds_left"], delta=10)

    def test_progress_accounts_for_a_host_that_is_in_no_wave(self):
        rig = self.begin(max_hosts=1)
        self.machine("s0").state = "rescued"
        rig.tracker.sync()

        self.waiting()

        self.assertIn(
            "4 hosts done, 1 host left out", runs.campaign(self.summary)
        )
        self.assertEqual(
            "3 of 3 waves and 3 of 4 hosts done, 1 host left out.",
            runs.campaign(self.carry_on()),
        )

    def test_a_server_that_arrives_late_is_moved_before_the_notice(self):
        rig = self.begin("h1")
        rig.finish(until=lambda: self.places()["s0"] != "h1")
        self.machine("s1").host = "h1"

        self.assert_all_done()

        self.assertEqual(["h1"], self.maintained)

    def test_a_host_stays_disabled_while_a_refused_move_is_planned_again(self):
        rig = self.begin("h1")
        rig.finish(until=self.disabled)
        self.nova.rejecting |= {
            e.step.host for e in rig.steps() if e.step.takes
        }

        self.assert_all_done()

        changes = [c for _, p, c in self.nova.calls if "os-services" in p]
        statuses = [change["status"] for change in changes]
        self.assertEqual(
            (1, "enabled"), (statuses.count("enabled"), statuses[-1])
        )

    def test_a_host_that_failed_a_move_is_avoided_only_in_that_wave(self):
        rig = self.begin(max_hosts=1)
        rig.finish(until=self.disabled)
        self.nova.rejecting |= {
            e.step.host for e in rig.steps() if e.step.takes
        }
        (step,) = self.waiting().values()
        self.assertEqual(
            self.nova.rejecting, rig.region.run(rig.id).options.avoid
        )
        self.nova.rejecting.clear()

        self.answer(step)
        self.waiting()

        self.assertEqual(set(), rig.region.run(rig.id).options.avoid)

    def test_the_last_host_waits_for_a_server_that_is_being_built(self):
        rig = self.begin("h1")
        self.machine("s0").state = "building"
        rig.tracker.sync()

        self.assertEqual(({}, set()), (self.waiting(), self.disabled()))
        self.assertRegex(self.summary["campaign"]["awaits"], "^Nova to finish")
        self.machine("s0").state = "active"
        rig.tracker.sync()
        rig.wait(5)
        self.assert_all_done()

    def test_a_host_whose_server_will_not_move_is_given_back(self):
        self.begin(max_hosts=1)
        self.nova.rejecting |= set(ALL)

        run = self.carry_on()

        self.assert_ends("failed", run)
        self.assertEqual(set(), self.disabled())
        self.assertEqual(
            "Not maintained: h1, h2, h3, h4.", run["remaining"][0]
        )

    def test_hosts_that_the_operator_disables_or_drains_stay_disabled(self):
        rig = self.begin(max_hosts=1, servers=unmanaged("h4"))
        self.nova.set_service("h1", disabled=True)
        rig.tracker.sync()
        while not (found := set(waiting := self.waiting()) - {"h1"}):
            self.answer(waiting["h1"])
        campaign = rig.id
        rig.begin_drain(*found)
        self.assert_ends("completed", rig.finish())
        rig.id = campaign

        self.assert_ends("completed", self.carry_on())

        self.assertEqual({"h1", *found}, self.disabled())

    def test_a_host_that_stays_disabled_reports_before_servers_start(self):
        hosts = b.hosts(8, 8, 8, 8)
        hosts["h1"]["state"] = "disabled"
        stop = {"chosen": frozenset([("s0", Way.STOP)])}
        rig = self.begin(
            "h1", servers=unmanaged("h1"), options=stop, cloud={"hosts": hosts}
        )
        self.nova.heartbeat = lambda host: "2020-01-01T00:00:00"

        self.answer(self.waiting()["h1"])

        self.assertEqual("paused", rig.finish()["status"])
        self.assertEqual("stopped", self.machine("s0").state)
        self.nova.heartbeat = lambda host: rig.time.isoformat()
        self.ask("resume")
        self.assert_ends("completed", rig.finish())
        self.assertEqual(
            ("active", {"h1"}), (self.machine("s0").state, self.disabled())
        )

    def test_a_shared_service_is_enabled_only_after_its_last_node(self):
        rig = self.begin("h1", "h2", servers=[])
        nodes = self.nova.nodes(())
        for at, node in enumerate(nodes[:2]):
            host = dataclasses.replace(node.host, service="h1")
            nodes[at] = dataclasses.replace(node, host=host, service="h1")
        self.nova.nodes = lambda services: nodes
        del self.nova.compute["h2"]
        rig.tracker.sync()
        self.answer(self.waiting()["h1"])

        self.assertEqual(["h2"], list(waiting := self.waiting()))
        self.assertEqual({"h1"}, self.disabled())
        self.answer(waiting["h2"])
        self.assert_all_done()

    def test_a_second_campaign_is_refused(self):
        rig = self.begin("h1")

        self.assertRaises(Conflict, rig.begin_move_request, self.request)

    def test_it_survives_a_crash_after_any_commit(self):
        for fatal in itertools.count(0, 3):
            rig, commits = (
                self.begin("h1", "h2", max_hosts=1),
                itertools.count(),
            )

            def commit(do, fatal=fatal, commits=commits):
                do()
                if next(commits) == fatal:
                    raise Crash

            rig.on_commit = commit
            self.assert_all_done()
            self.assertEqual(2, len(rig.events("step.maintain")))
            if next(commits) <= fatal:
                break

    def test_hosts_that_reboot_set_off_no_automation(self):
        automation = {"drain": "act", "evacuate": "act"}
        rig = self.begin(cloud={"automation": automation})
        rig.finish(until=self.disabled)
        rig.notice()
        for host in self.waiting():
            self.nova.set_service(host, forced_down=True)
        rig.notice()

        self.assertEqual([rig.id], list(rig.state.runs))
        self.assertEqual(2, len(rig.events("host.fenced")))
        self.assertEqual([], rig.events("automation"))


class StoppingTest(CampaignCase):
    def test_a_failed_hook_pauses_it_and_a_resume_asks_again(self):
        self.begin()
        (bad, first), (_, second) = self.waiting().items()
        self.answer(first, "no disk")
        self.answer(second)

        self.assertEqual({}, self.waiting())
        self.assertEqual("paused", self.summary["status"])
        self.assertEqual({bad}, self.disabled())
        failure = self.summary["failure"]
        self.assertEqual(
            (bad, "no disk, so it stays disabled"),
            (failure["server"], failure["message"]),
        )
        self.ask("resume")
        self.assertEqual([bad], list(self.waiting()))
        self.assert_all_done()

    def test_a_late_answer_does_not_count_for_the_notice_of_a_resume(self):
        rig = self.begin("h1", hook_timeout=60)
        first = self.waiting()["h1"]
        rig.wait(60)
        self.assertEqual("paused", rig.finish()["status"])
        self.ask("resume")
        again = self.waiting()

        for error in (None, "no disk"):
            self.assertRaises(Conflict, self.answer, first, error)

        self.assertEqual((again, {"h1"}), (self.waiting(), self.disabled()))
        self.assert_all_done()

    def test_a_failed_host_that_the_operator_enables_is_done_anew(self):
        rig = self.begin("h1")
        self.answer(self.waiting()["h1"], "no disk")
        self.assertEqual("paused", rig.finish()["status"])
        self.nova.set_service("h1", disabled=False)
        self.machine("s0").host = "h1"
        rig.tracker.sync()

        self.ask("resume")

        self.assert_all_done()
        self.assertEqual(["h1"], self.maintained)

    def test_a_host_that_is_down_gets_no_notice_while_it_is_enabled(self):
        rig = self.begin("h1")
        self.answer(self.waiting()["h1"], "no disk")
        self.assertEqual("paused", rig.finish()["status"])
        self.nova.set_service("h1", disabled=False, alive=False)

        self.ask("resume")

        self.assertEqual({}, self.waiting())
        self.assertEqual(1, len(rig.events("step.maintain")))

    def test_a_failed_host_that_is_removed_is_left_out(self):
        rig = self.begin(max_hosts=1)
        ((host, step),) = self.waiting().items()
        self.answer(step, "it is dead")
        self.assertEqual("paused", rig.finish()["status"])
        del self.nova.compute[host]
        nodes = [n for n in self.nova.nodes(()) if n.host.name != host]
        self.nova.nodes = lambda services: nodes
        rig.tracker.sync()

        self.ask("resume")

        self.assert_ends("completed", self.carry_on())
        self.assertEqual(set(ALL) - {host}, set(self.maintained))

    def test_it_goes_on_without_a_host_that_does_not_return(self):
        for error in (None, "it is dead"):
            rig = self.begin(max_hosts=1, return_timeout=30)
            ((host, step),) = self.waiting().items()
            self.nova.set_service(host, alive=False)
            self.answer(step, error)
            self.assertEqual("paused", rig.finish()["status"])
            resume = rig.run_actions.resume
            self.assertRaises(
                InvalidInput, resume, rig.keyed_call(), rig.id, None, ["h9"]
            )

            resume(rig.keyed_call(), rig.id, without=[host])
            rig.restart()
            run = self.carry_on()

            self.assert_ends("failed", run)
            self.assertEqual(set(ALL) - {host}, set(self.maintained))
            self.assertEqual({host}, self.disabled())
            (left,) = run["remaining"]
            self.assertRegex(left, f"^{host} was taken out")

    def test_a_host_is_emptied_again_for_a_retry_before_any_other(self):
        rig = self.begin(max_hosts=1)
        ((host, step),) = self.waiting().items()
        self.answer(step, "no disk")
        self.assertEqual("paused", rig.finish()["status"])
        self.machine("s0").host = host
        rig.tracker.sync()
        most = []
        self.nova.watch = lambda: most.append(len(self.disabled()))

        self.ask("resume")

        self.assert_all_done()
        self.assertEqual((host, 1), (self.maintained[0], max(most)))

    def test_a_retry_pauses_while_its_host_cannot_be_emptied(self):
        rig = self.begin(max_hosts=1)
        ((host, step),) = self.waiting().items()
        self.answer(step, "no disk")
        rig.finish()
        self.machine("s0").host, self.machine("s0").state = host, "rescued"
        rig.tracker.sync()

        self.ask("resume")

        self.assertEqual(({}, {host}), (self.waiting(), self.disabled()))
        self.assertIn("is on it", self.summary["failure"]["message"])
        self.machine("s0").state = "active"
        rig.tracker.sync()
        self.ask("resume")
        self.assert_all_done()

    def test_so_does_a_notice_that_nobody_answers(self):
        rig = self.begin(hook_timeout=60)
        waiting = self.waiting()
        rig.wait(60)

        self.assertEqual("paused", rig.finish()["status"])
        self.assertEqual(set(waiting), self.disabled())
        self.assertRaises(Conflict, self.answer, min(waiting.values()))

    def test_so_does_a_host_that_is_up_only_by_an_old_heartbeat(self):
        self.begin("h1", return_timeout=30)
        beating, self.nova.heartbeat = self.nova.heartbeat, lambda host: "old"

        run = self.carry_on()

        self.assertIn("not seen up within 30 s", run["failure"]["message"])
        self.assertEqual({"h1"}, self.disabled())
        self.nova.heartbeat = beating
        self.ask("resume")
        self.assert_all_done()
        self.assertEqual(["h1"], self.maintained)

    def test_a_cancel_gives_back_only_hosts_that_nobody_has_touched(self):
        for paused in (False, True):
            rig = self.begin()
            rig.finish(until=lambda rig=rig: rig.events("step.maintain"))
            ((_, notice),) = rig.events("step.maintain")
            if paused:
                self.answer(notice["step"]["id"], "no disk")
                self.assertEqual("paused", rig.finish()["status"])
            self.assertEqual(2, len(self.disabled()))
            self.ask("cancel")

            run, host = rig.finish(), notice["step"]["host"]

            self.assert_ends("cancelled", run)
            self.assertEqual({host}, self.disabled())
            self.assertRegex(run["remaining"][0], f"^{host} stays disabled")

    def test_a_pause_lets_the_hosts_in_hand_return_and_takes_no_more(self):
        self.begin()
        self.waiting()
        self.ask("pause")

        self.assertEqual("paused", self.carry_on()["status"])
        self.assertEqual((2, set()), (len(self.maintained), self.disabled()))
        self.ask("resume")
        self.assert_all_done()

    def test_a_drain_and_an_apply_can_be_paused_too(self):
        rig = self.start(servers=unmanaged("h1", "h1"))
        for begin in (
            lambda: rig.begin_drain("h1"),
            lambda: rig.begin(app(1)),
        ):
            begin()
            calls = len(self.nova.calls)
            self.ask("pause")

            self.assertEqual("paused", rig.finish()["status"])
            self.assertEqual(calls, len(self.nova.calls))
            self.ask("resume")
            self.assert_ends("completed", rig.finish())
            self.assertRaises(Conflict, self.ask, "pause")

    def test_downtime_that_was_not_agreed_to_pauses_it_until_it_is(self):
        group = {"name": "pair", "policy": "affinity", "members": ["s0", "s1"]}
        rig = self.start(
            servers=unmanaged("h2", "h2"),
            server_groups=[group | {"project": "other"}],
        )
        self.nova.heartbeat = lambda host: rig.time.isoformat()
        options, self.maintained = MoveOptions(allow_downtime=True), []
        self.request = MoveRequest(
            Purpose.MAINTAIN, options, ("h1",), campaign=Campaign()
        )
        rig.id = rig.move_manager.decide(
            rig.keyed_call(),
            self.request,
            time.monotonic() + 60,
            True,
            frozenset(),
        )["id"]
        self.machine("s0").host = self.machine("s1").host = "h1"
        rig.tracker.sync()

        self.assertEqual(
            ("paused", []), (rig.finish()["status"], self.nova.calls)
        )
        resume = rig.run_actions.resume
        asked = self.assertRaises(
            ConsentRequired, resume, rig.keyed_call(), rig.id, frozenset()
        )
        resume(
            rig.keyed_call(), rig.id, frozenset(i["id"] for i in asked.impacts)
        )
        self.assert_all_done()


class TimingTest(CampaignCase):
    def test_no_wave_starts_outside_a_window(self):
        rig = self.begin(windows=("02:00-02:30",), time_zone="Europe/Paris")

        self.assertEqual(({}, set()), (self.waiting(), self.disabled()))
        rig.wait(3600)
        first = self.waiting()
        rig.wait(1800)
        self.carry_on()
        rig.restart()

        self.assertEqual(({}, set()), (self.waiting(), self.disabled()))
        self.assertEqual(list(first), self.maintained)
        self.assertRegex(
            self.summary["campaign"]["next_wave_at"], "02-01T01:00"
        )
        rig.wait(86400 - 1800)
        self.assert_all_done()

    def test_a_tenant_has_its_notice_before_its_server_is_stopped(self):
        group = {"name": "pair", "policy": "affinity", "members": ["s0", "s1"]}
        rig = self.begin(
            "h1",
            servers=unmanaged("h1", "h1"),
            cloud={"server_groups": [group | {"project": "other"}]},
            options={"allow_downtime": True},
            notice=7200,
        )

        self.assertEqual(({}, []), (self.waiting(), self.nova.calls))
        (event,), _ = rig.store.events(0, "other", 100, 2**20)
        seen = events.for_tenant(event)["payload"][events.DATA]
        self.assertEqual(2, len(seen["uuids"]))
        self.assertRegex(seen["not_before"], "01-31T02:00")
        self.assertNotIn("h1", str(seen))
        self.assertIn("2 servers, not before", listings.event(event))
        rig.wait(7200)
        self.assert_all_done()
        self.assertEqual(1, len(rig.events("downtime")))


class MishapTest(CampaignCase):
    def test_whatever_happens_the_limit_holds_and_every_host_returns(self):
        for seed in range(5):
            self.stumble(random.Random(seed))

    def stumble(self, pick):
        servers = unmanaged(*pick.choices(ALL, k=6), flavor="c1")
        rig, out = self.begin(servers=servers, hook_timeout=60), []
        self.nova.watch = lambda: out.append(len(self.disabled()))

        def commit(do):
            do()
            if pick.random() < 0.03:
                raise Crash

        rig.on_commit = commit
        for _ in range(200):
            turns = iter(range(pick.randrange(6)))
            run = rig.finish(until=lambda t=turns: next(t, None) is None)
            if run["ended"]:
                break
            self.nova.rejecting = set(pick.sample(ALL, pick.random() < 0.1))
            with rig._surviving():
                if run["status"] == "paused":
                    self.ask("resume")
                elif pick.random() < 0.1:
                    self.ask("pause")
            for step in run["waiting_steps"]:
                if "deadline" in step and pick.random() < 0.7:
                    self.assertIn(step["host"], self.disabled())
                    self.assertNotIn(step["host"], self.places().values())
                    self.answer(step["id"], pick.choice([None, None, "no"]))
            rig.wait(pick.choice([1, 1, 1, 30]))

        self.assertTrue(run["ended"])
        self.assertLessEqual(max(out), 2)
        self.assertEqual(set(), self.disabled())
        if run["status"] != "completed":
            self.assertIn("Nova would not move it", str(run["remaining"]))


class SteeringTest(CampaignCase):
    def preferred(self, vcpus):
        hosts = sorted(self.nova.compute)
        flavor = Flavor("any", vcpus, 512)
        spec = RequestSpec("new", "other", flavor, False, {}, False)
        found = HostFilter(self.rig.region, self.rig.planner).preferred(
            spec, hosts, hosts, range(len(hosts))
        )
        return {hosts[at] for at in found}

    def test_a_boot_prefers_finished_hosts_if_they_have_ample_room(self):
        self.begin(
            servers=[], max_hosts=3, cloud={"hosts": b.hosts(8, 8, 8, 8)}
        )
        first = self.waiting()
        self.assertEqual(set(), self.preferred(1))
        for step in first.values():
            self.answer(step)
        last = self.waiting()

        done = set(first)
        self.assertEqual(set(ALL), done | set(last))
        self.assertEqual(done if len(done) > 2 else set(), self.preferred(2))
        self.assertEqual(set(), self.preferred(4))

    def test_so_it_does_hosts_that_are_not_in_the_campaign(self):
        self.begin("h1", servers=[])

        self.assertEqual({"h2", "h3", "h4"}, self.preferred(2))

    def planned(self, manifest):
        plan = self.rig.planner.answer(self.rig.request(manifest)).plan
        self.assertTrue(plan.fits)
        return [server.host for server in plan.servers]

    def test_a_plan_prefers_them_only_if_that_costs_nothing(self):
        self.begin("h1", "h2", servers=[], windows=("02:00-02:30",))
        apart = {"type": "anti-affinity", "level": "host", "members": ["w"]}

        for manifest, others in (
            (app(4), 0),
            (app(9), 1),
            (app(3, apart), 1),
            (app(3, apart | {"soft": True}), 1),
        ):
            hosts = self.planned(manifest)
            self.assertEqual(others, sum(h in ("h1", "h2") for h in hosts))

    def test_it_moves_no_server_that_is_there_already(self):
        cloud = {"manifest": app(1)}
        rig = self.begin(
            "h1", "h2", servers=[], windows=("02:00-02:30",), cloud=cloud
        )
        (home,) = self.places().values()
        self.assertIn(home, ("h1", "h2"))

        plan = rig.planner.answer(rig.request(app(3))).plan

        built = [step.host for step in plan.steps if step.takes]
        self.assertEqual((2, set()), (len(built), {"h1", "h2"} & set(built)))
        # A resize has to change hosts anyway.
        self.assertIn(*self.planned(app(1, flavor="c4")), ("h3", "h4"))


class WindowTest(testtools.TestCase):
    def test_when_a_window_is_next_open(self):
        for text, zone, now, expected in (
            # 2026-01-31 is a Saturday.
            ("fri 22:00-05:00", "UTC", "01-31T04:59", "01-31T04:59"),
            ("fri 22:00-05:00", "UTC", "01-31T05:00", "02-06T22:00"),
            ("Sun-Tue,thu 00:00-00:00", "UTC", "01-31T12:00", "02-01T00:00"),
            ("09:00-10:00", "Asia/Tokyo", "01-31T01:00", "02-01T00:00"),
            ("04:00-05:00", "Europe/Paris", "03-28T12:00", "03-29T02:00"),
        ):
            at = datetime.datetime.fromisoformat(f"2026-{now}Z")
            found = window.next_open([text], zone, at)
            self.assertEqual(expected, f"{found:%m-%dT%H:%M}", text)

    def test_mistakes_are_named(self):
        now = datetime.datetime.now(datetime.UTC)
        for text, zone in (
            ("tonight", "UTC"),
            ("22:00-24:30", "UTC"),
            ("22:00-05:00", "Mars/Olympus"),
            ("22:00-05:00", "../x"),
        ):
            self.assertRaises(
                InvalidInput, window.next_open, [text], zone, now
            )
