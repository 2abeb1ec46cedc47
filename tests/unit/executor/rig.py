"""The engine's own parts over a fake Nova, with no bus, thread or clock."""

import contextlib
import datetime
import functools
import ipaddress
import itertools
import random
import time

from bayplan.conf import opts
from bayplan.formats import manifest as manifest_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.plan_options import PlanOptions
from bayplan.model.stack_record import StackPolicy
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.openstack.driver.job import StepLimits
from bayplan.service.deployments.apply import ApplyManager, ApplyRequest
from bayplan.service.deployments.holds import HoldManager
from bayplan.service.maintenance.load import LoadReader
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.notifications.events import DATA
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.planning.manager import PlanningManager, Request
from bayplan.service.planning.project_limits import ProjectLimits
from bayplan.service.runs.conductor import Conductor
from bayplan.service.runs.run_actions import RunActions
from bayplan.service.runs.step_runner import RunContext
from bayplan.service.state.reconciler import Reconciler
from bayplan.service.state.region import Region
from bayplan.store import database
from bayplan.store.records import Change, DeploymentRecord
from bayplan.store.region import RegionStore
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.support import lock_guard
from tests.support.fake_hardware import PinningNova
from tests.support.fake_nova import FakeNova

PROJECT = "default"
LIMITS = StepLimits(600, 60, [ipaddress.ip_network("127.0.0.0/8")])
_regions = itertools.count()


class Crash(BaseException):
    """As kill -9: nothing may catch it."""


class _InProcess:
    def run(self, search, problem, budget, project=None):
        return search(problem, type(budget)(budget.left, time.monotonic))


@functools.cache
def _conf():
    conf = opts.new_conf()
    database.register_options(conf)
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    conf.set_override("connection", "sqlite://", "database")
    return conf


@functools.cache
def _database():
    made = database.Database(_conf())
    made.sync()
    return made


class Rig:
    """Steps that are under way together are performed in a random order."""

    def __init__(self, snapshot, seed=0, limits=LIMITS):
        lock_guard.install()
        self.cloud = snapshot_format.read(snapshot)
        self._pins = self.cloud.fleet.knows_hardware
        self.nova = (PinningNova if self._pins else FakeNova)(self.cloud)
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
            self.nova,
            TopologyRules({}, None, None),
            cells=self.nova if self._pins else None,
        )
        tracker.sync()
        self.region = region = Region(
            store, tracker, lambda: self.time, StackPolicy()
        )
        self.reconciler = reconciler = Reconciler(region, tracker)
        policy = self.cloud.policy
        self.driver = driver = OpenStackDriver(self.nova.clients, self._limits)
        self.planner = planner = PlanningManager(
            tracker, region, reconciler, _InProcess(), policy, None, driver
        )
        limits = ProjectLimits(_conf(), region, planner, lambda: 0)
        self.holds = HoldManager(region, planner, limits, reconciler)
        self.apply_manager = ApplyManager(
            region, planner, limits, tracker, driver
        )
        self.run_actions = RunActions(region, self.apply_manager, tracker)
        context = RunContext(region, planner, tracker, driver, self._pause)
        self._jobs = []
        self.move_manager = MoveManager(
            region, planner, tracker, self._load_reader()
        )
        self.conductor = Conductor(
            context, self.move_manager, 8, 60, self._jobs.append
        )

    @property
    def state(self):
        return self.region.snapshot()

    def request(self, manifest, project=PROJECT, **options):
        deployment = manifest_format.read(manifest, project)
        return Request(
            deployment, time.monotonic() + 600, PlanOptions(**options)
        )

    def keyed_call(self):
        return KeyedCall(PROJECT, f"key{next(self._keys)}", None, "req-1")

    def begin(self, manifest, saved=None, **options):
        order = ApplyRequest(self.request(manifest, **options), saved=saved)
        self.answer = self.apply_manager.apply(self.keyed_call(), order)
        self.id = self.answer["id"]
        return self.answer

    def apply(self, manifest, **options):
        """Return the run's summary once nothing more happens by itself."""
        self.begin(manifest, **options)
        return self.finish() if self.answer["run"] else None

    def roll_back(self, **options):
        deadline = time.monotonic() + 600
        self.answer = self.run_actions.rollback(
            self.keyed_call(), self.id, deadline, PlanOptions(**options)
        )
        self.id = self.answer["id"]
        return self.finish()

    def finish(self, until=lambda: False):
        for _ in range(10_000):
            with self._surviving():
                if until() or not self._turn():
                    return self.state.summary(self.region.run(self.id))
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

    def _load_reader(self):
        return LoadReader(_conf(), self.region, self.tracker, None)

    def _members(self, key):
        servers = self.cloud.servers_of(key)
        return {s.key.replace("/", "."): s.member for s in servers}

    def _turn(self):
        moved = self.conductor.advance()
        if self._jobs:
            self._jobs.pop(self._random.randrange(len(self._jobs)))()
            self.reconciler.settle()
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
