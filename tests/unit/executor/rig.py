"""The engine's own parts over a fake Nova, with no bus, thread or clock."""

import contextlib
import datetime
import functools
import ipaddress
import itertools
import random
import time

from bayplan.formats import manifest as manifest_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.intent import Intent
from bayplan.openstack.acting.job import Limits
from bayplan.openstack.acting.performer import NovaPerformer
from bayplan.service import options
from bayplan.service.adviser import Adviser, Request
from bayplan.service.applier import Applier, Order
from bayplan.service.books import Books
from bayplan.service.committer import Committer, Ticket
from bayplan.service.conductor import Conductor
from bayplan.service.events import DATA, Announcer
from bayplan.service.keeper import Keeper
from bayplan.service.mover import Mover
from bayplan.service.recorder import Recorder
from bayplan.service.steering import Steering
from bayplan.service.stepper import Surroundings
from bayplan.store import database
from bayplan.store.records import Change, DeploymentRecord
from bayplan.store.region import RegionStore
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.support.fake_nova import FakeNova

PROJECT = "default"
LIMITS = Limits(600, 60, [ipaddress.ip_network("127.0.0.0/8")])
_regions = itertools.count()


class Crash(BaseException):
    """As kill -9: nothing may catch it."""


class _InProcess:
    def run(self, search, problem, budget, project=None):
        return search(problem, type(budget)(budget.left, time.monotonic))


@functools.cache
def _database():
    conf = options.new_conf()
    database.register_options(conf)
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    conf.set_override("connection", "sqlite://", "database")
    made = database.Database(conf)
    made.sync()
    return made


class Rig:
    """Steps that are under way together are performed in a random order."""

    def __init__(self, snapshot, seed=0, limits=LIMITS):
        self.cloud = snapshot_format.read(snapshot)
        self.nova = FakeNova(self.cloud)
        self.time = datetime.datetime(2026, 1, 31, tzinfo=datetime.UTC)
        self.on_commit = lambda commit: commit()
        self.on_pause = lambda: None
        self._region, self._limits = f"r{next(_regions)}", limits
        self._random, self._keys = random.Random(seed), itertools.count()
        self.restart()

    def restart(self):
        """Start a new engine, which has only the database and the cloud."""
        self.store = store = RegionStore(_database(), self._region)
        recorded = self.cloud.ledger.deployments.items()
        records = {
            k: DeploymentRecord(d, {}, managed=True, members=self._members(k))
            for k, d in recorded
        }
        store.take_over(Change(0, deployments=records))
        commit = store.commit
        store.commit = lambda change: self.on_commit(lambda: commit(change))
        self.tracker = tracker = Tracker(
            self.nova, TopologyRules({}, None, None)
        )
        tracker.sync()
        self.books = books = Books(store)
        announcer, now = Announcer(self._region), lambda: self.time
        self.keeper = keeper = Keeper(books, tracker, announcer, now)
        policy = self.cloud.policy
        self.performer = performer = NovaPerformer(
            self.nova.site, self._limits
        )
        self.adviser = adviser = Adviser(
            tracker, books, keeper, _InProcess(), policy, None, performer
        )
        self.committer = Committer(books, adviser, keeper, announcer, now)
        self.recorder = recorder = Recorder(books, announcer, now)
        self.applier = Applier(
            self.committer, recorder, adviser, tracker, performer
        )
        self.steering = Steering(
            self.committer, recorder, self.applier, tracker
        )
        around = Surroundings(
            recorder, adviser, tracker, performer, self._pause
        )
        self._jobs = []
        self.mover = Mover(self.committer, recorder, adviser, tracker)
        self.conductor = Conductor(
            around, self.mover, 8, 60, self._jobs.append
        )

    def request(self, manifest, project=PROJECT, **intent):
        deployment = manifest_format.read(manifest, project)
        return Request(deployment, time.monotonic() + 600, Intent(**intent))

    def ticket(self):
        return Ticket(PROJECT, f"key{next(self._keys)}", None, "req-1")

    def begin(self, manifest, saved=None, **intent):
        order = Order(self.request(manifest, **intent), saved=saved)
        self.answer = self.applier.apply(self.ticket(), order)
        self.id = self.answer["id"]
        return self.answer

    def apply(self, manifest, **intent):
        """Return the run's summary once nothing more happens by itself."""
        self.begin(manifest, **intent)
        return self.finish() if self.answer["run"] else None

    def roll_back(self, **intent):
        deadline = time.monotonic() + 600
        self.answer = self.steering.rollback(
            self.ticket(), self.id, deadline, Intent(**intent)
        )
        self.id = self.answer["id"]
        return self.finish()

    def finish(self, until=lambda: False):
        for _ in range(10_000):
            with self._surviving():
                if until() or not self._turn():
                    return self.books.summary(self.books.run(self.id))
        raise AssertionError("the run never ends")

    def wait(self, seconds):
        self.time += datetime.timedelta(seconds=seconds)

    def steps(self):
        entries = sorted(
            self.store.runs.changes(self.id), key=lambda e: e.step.id
        )
        return [entry for entry in entries if entry.step.action != "wait"]

    def done(self):
        return [
            f"{entry.step.action} {entry.step.server.partition('/')[2]}"
            for entry in self.steps()
            if entry.status == "done"
        ]

    def events(self, kind=""):
        found, _ = self.store.events(0, None, 10_000, 2**30)
        return [
            (name, event["payload"][DATA])
            for event in found
            if (
                name := event["event_type"].removeprefix("bayplan.")
            ).startswith(kind)
        ]

    def _members(self, key):
        servers = self.cloud.servers_of(key)
        return {s.key.replace("/", "."): s.member for s in servers}

    def _turn(self):
        moved = self.conductor.advance()
        if self._jobs:
            self._jobs.pop(self._random.randrange(len(self._jobs)))()
            self.keeper.settle()
            return True
        return moved

    def _pause(self, seconds):
        self.wait(seconds)
        self.on_pause()
        return False

    @contextlib.contextmanager
    def _surviving(self):
        try:
            yield
        except Crash:
            self.restart()
