"""Candidates on a clock that moves only when told, with nothing real."""

import threading
import types

import fixtures
import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.errors import Unavailable
from bayplan.service.leadership.candidate import Candidate, CandidateContext
from bayplan.store.service_records import ServiceList, ServiceRecord

LEASE, HANDOVER = 8, 30


class World:
    def __init__(self, names="ab", regions="r"):
        self.now, self.records, self.epochs, self.locks = 0, {}, {}, {}
        self.hosts = {name: Host(self, name, regions) for name in names}

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            for host in self.hosts.values():
                for candidate in [] if host.frozen else host.candidates:
                    candidate.tick()

    def kill(self, name):
        del self.hosts[name]
        self.locks = {k: v for k, v in self.locks.items() if v != name}

    def leaders(self):
        return "".join(
            name
            for name, host in self.hosts.items()
            for candidate in host.candidates
            if candidate.engine and not host.frozen
        )


class Host:
    """One engine's process, and its way to the database."""

    def __init__(self, world, name, regions):
        self.world, self.name = world, name
        self.frozen = self.broken = self.stuck = False
        self.database = self.broker = self.cloud = self.tooz = True
        self.candidates = [self.candidate(region) for region in regions]

    def candidate(self, region):
        timing = types.SimpleNamespace(lease=LEASE, handover_delay=HANDOVER)
        conf = types.SimpleNamespace(region=region, coordination=timing)
        means = CandidateContext(
            self,
            Locks(self, region),
            None,
            self,
            lambda: self.world.now,
            lambda region, epoch, _: Term(self, region, epoch),
        )
        return Candidate(conf, self.name, means)

    def connected(self):
        if not self.database:
            raise Unavailable("no database")
        return self.world

    def list_all(self):
        world = self.connected()
        records = [
            ServiceRecord(*key, epoch, world.now - seen)
            for key, (epoch, seen) in world.records.items()
        ]
        return ServiceList(tuple(records), dict(world.epochs))

    def heartbeat(self, region, name, epoch):
        self.connected().records[region, name] = epoch, self.world.now

    def leave(self, region, name):
        self.connected().records.pop((region, name), None)


class Locks:
    def __init__(self, host, region):
        self.host, self.region = host, region

    def hold(self, epoch):
        locks, name = self.host.world.locks, self.host.name
        key = self.region, epoch
        return self.host.tooz and locks.setdefault(key, name) == name

    def is_free(self, epoch):
        taken = (self.region, epoch) in self.host.world.locks
        return self.host.tooz and not taken

    def release(self):
        for key, holder in list(self.host.world.locks.items()):
            if (key[0], holder) == (self.region, self.host.name):
                del self.host.world.locks[key]


class Term:
    age = 0

    def __init__(self, host, region, epoch):
        self.host, self.region, self.epoch = host, region, epoch
        self.ending, self.failed, self.engine = threading.Event(), False, None

    def start(self):
        if self.host.broken:
            self.failed = True
            self.ending.set()
        else:
            self.host.world.epochs[self.region] = self.epoch
            self.engine = types.SimpleNamespace(deposed=False)

    def end(self, reason):
        self.ending.set()

    def abandon(self, reason):
        self.end(reason)
        self.engine.deposed = True

    def is_alive(self):
        return self.host.stuck or not self.ending.is_set()


class ElectionTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.world = World()
        self.a, self.b = self.world.hosts.values()

    def after(self, seconds):
        self.world.wait(seconds)
        return self.world.leaders(), self.world.epochs["r"]

    def test_the_first_leads_for_as_long_as_it_lives(self):
        self.assertEqual(("a", 1), self.after(600))
        self.world.kill("a")
        self.assertEqual(("b", 2), self.after(3))

    def test_a_frozen_leader_has_its_lease_and_then_stands_by(self):
        self.after(1)
        self.a.frozen = True
        self.assertEqual(("", 1), self.after(LEASE - 1))
        self.assertEqual(("b", 2), self.after(1))
        engine, self.a.frozen = self.a.candidates[0].engine, False
        self.assertEqual(("b", 2), self.after(1))
        self.assertTrue(engine.deposed)

    def test_a_lost_lock_alone_deposes_nobody(self):
        self.after(1)
        self.a.tooz = False
        self.world.locks.clear()
        self.assertEqual(("a", 1), self.after(60))

    def test_without_tooz_a_dead_leader_is_still_succeeded(self):
        self.after(1)
        self.b.tooz = False
        self.world.kill("a")
        self.assertEqual(("b", 2), self.after(2 * LEASE))

    def test_after_an_outage_the_leader_gets_time_to_come_back(self):
        self.after(1)
        self.a.database = self.b.database = False
        self.world.locks.clear()
        self.after(60)
        self.b.database = True
        self.after(LEASE - 2)
        self.a.database = True
        self.assertEqual(("a", 1), self.after(60))

    def test_one_that_cannot_serve_lets_another_try(self):
        self.a.broken = True
        self.assertEqual(("b", 1), self.after(5))

    def test_one_that_loses_its_cloud_hands_over(self):
        self.after(2)
        self.a.cloud = False
        self.assertEqual(("a", 1), self.after(HANDOVER))
        self.assertEqual(("b", 2), self.after(600))

    def test_an_outage_of_the_cloud_changes_no_leader(self):
        self.after(2)
        self.a.cloud = self.b.cloud = False
        self.assertEqual(("a", 1), self.after(600))
        self.world.kill("a")
        self.assertEqual(("b", 2), self.after(3))

    def test_nor_does_one_of_the_broker(self):
        self.after(2)
        self.a.broker = self.b.broker = False
        self.assertEqual(("a", 1), self.after(600))

    def test_a_term_that_cannot_stop_keeps_no_successor_waiting(self):
        for part, seconds in ("broker", 5), ("cloud", HANDOVER + 35):
            self.world = World()
            self.after(2)
            self.world.hosts["a"].stuck = True
            setattr(self.world.hosts["a"], part, False)
            self.assertEqual(("b", 2), self.after(seconds))

    def test_a_standby_without_the_cloud_is_handed_no_region(self):
        world = World("ab", "rs")
        world.hosts["b"].cloud = False
        world.wait(600)
        self.assertEqual({"r": 1, "s": 1}, world.epochs)

    def test_one_that_keeps_failing_is_tried_ever_more_seldom(self):
        world = World("ab", "rs")
        world.hosts["b"].broken = True
        world.wait(3600)
        before = sum(world.epochs.values())
        world.wait(3600)
        self.assertLessEqual(sum(world.epochs.values()) - before, 2)

    def test_a_leader_that_leaves_is_succeeded_at_once(self):
        self.after(2)
        self.a.candidates[0].resign()
        self.a.candidates[0].leave()
        self.assertEqual(("b", 2), self.after(1))

    @given(
        st.lists(
            st.tuples(
                st.sampled_from("abc"),
                st.sampled_from(
                    ["frozen", "database", "broker", "cloud", "tooz"]
                ),
                st.integers(0, 12),
            ),
            max_size=12,
        )
    )
    def test_whatever_happens_it_settles_evenly_once_all_is_well(self, faults):
        world = World("abc", "rst")
        for name, part, seconds in faults:
            host = world.hosts[name]
            setattr(host, part, not getattr(host, part))
            world.wait(seconds)
        for host in world.hosts.values():
            host.frozen = False
            host.database = host.broker = host.cloud = host.tooz = True
        world.wait(3 * HANDOVER)
        epochs = dict(world.epochs)
        world.wait(2 * HANDOVER)
        self.assertEqual(("abc", epochs), (world.leaders(), world.epochs))
