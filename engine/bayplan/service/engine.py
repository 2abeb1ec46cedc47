"""One region's engine: its parts, its threads, and their start and end."""

import contextlib
import datetime
import functools
import threading
import time
from collections.abc import Callable, Iterator

import oslo_messaging
from oslo_config import cfg
from oslo_context.context import generate_request_id
from oslo_log import log

from bayplan.executor.task import Performer
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.service import (
    bus,
    janitor,
    options,
    plumbing,
    policy,
    warden,
)
from bayplan.service.adviser import Adviser
from bayplan.service.applier import Applier
from bayplan.service.balancer_watch import BalancerWatch
from bayplan.service.books import Books
from bayplan.service.committer import Committer
from bayplan.service.conductor import Conductor
from bayplan.service.endpoint import Endpoint
from bayplan.service.events import Announcer
from bayplan.service.gate import Gate
from bayplan.service.keeper import Clock, Keeper
from bayplan.service.listener import NovaListener
from bayplan.service.loop import Loop
from bayplan.service.mirror import Mirror
from bayplan.service.move_endpoint import MoveEndpoint
from bayplan.service.mover import Mover
from bayplan.service.options import limits
from bayplan.service.orphan_endpoint import OrphanEndpoint
from bayplan.service.outbox import Outbox
from bayplan.service.reception import Reception
from bayplan.service.recorder import Recorder
from bayplan.service.reviver import Reviver
from bayplan.service.rpc import Observer
from bayplan.service.run_endpoint import RunEndpoint
from bayplan.service.sentry import Sentry
from bayplan.service.stack_book import StackBook
from bayplan.service.stack_endpoint import StackEndpoint
from bayplan.service.stacks import Stacks
from bayplan.service.steering import Steering
from bayplan.service.stepper import Surroundings
from bayplan.service.steward import Steward
from bayplan.service.sweeper import Sweeper
from bayplan.service.waiting_room import WaitingRoom
from bayplan.service.workers import Workers
from bayplan.store.records import Change, DeploymentRecord, HoldRecord
from bayplan.store.region import RegionStore
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# In seconds.
_TICK = 0.25
# Long enough for a burst of work to be done in one go.
_COALESCE = 0.05
_WATCH = 0.5
_MIRROR_INTERVAL = 1.0
_SWEEP_INTERVAL = 5.0
_BROKER_PATIENCE = 6.0
# For the first sync. Calls wait in their queue meanwhile, and do not fail.
_HEAD_START = 10.0

utc_now = functools.partial(datetime.datetime.now, datetime.UTC)


class Engine:
    """Making one checks its surroundings, and then takes the region over.

    `snapshot` is the cloud that the tracker reads, if that is not a live one.
    Without a `performer` it carries nothing out, and without `aggregates` it
    mirrors no exclusive hosts. Given `follows`, it takes over only from that
    epoch.
    """

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        tracker: Tracker,
        snapshot: Cloud | None = None,
        now: Clock = utc_now,
        performer: Performer | None = None,
        aggregates: NovaAggregates | None = None,
        follows: int | None = None,
        observe: Observer = lambda *_: None,
    ) -> None:
        self.tracker = tracker
        self.synced = threading.Event()
        self._conf, self._now = conf, now
        self._stopping, self._stopped = threading.Event(), False
        self._loops: list[Loop] = []
        # Those that have been started.
        self._servers: list[oslo_messaging.MessageHandlingServer] = []
        self._tried_to_sync = threading.Event()
        self._taking_calls = threading.Event()

        enforcer = self._enforcer = policy.new_enforcer(conf)
        stack_book = StackBook(plumbing.stack_policy(conf, snapshot))
        with contextlib.ExitStack() as undo:
            calls, nova, events, database = plumbing.connect(conf, undo)
            self.store = RegionStore(database, conf.region)
            self.store.take_over(
                _seed(snapshot) if snapshot else None, follows
            )
            self.books = Books(self.store, stack_book)
            self.outbox = Outbox(self.store, events, conf.events.topics)
            self._undo = undo.pop_all()
        self.listener = NovaListener(conf, nova, tracker)
        tracker.trust_for(limits.max_picture_age(conf))
        announcer = Announcer(conf.region)
        self.keeper = Keeper(self.books, tracker, announcer, now)
        # Hard searches may keep only half of the RPC threads waiting.
        callers = max(bus.rpc_threads(conf) // 2, 1)
        self.workers = Workers(
            conf.planning.workers, callers, lead=conf.limits.search_lead
        )
        adviser = Adviser(
            tracker,
            self.books,
            self.keeper,
            self.workers,
            snapshot.policy if snapshot else options.placement_policy(conf),
            snapshot.images if snapshot else None,
            performer,
        )
        recorder = Recorder(self.books, announcer, now)
        self.warden = warden.Warden(
            conf, recorder, adviser, lambda: self.unsent_events
        )
        committer = Committer(
            self.books, adviser, self.keeper, announcer, now, self.warden
        )
        default_project = snapshot.default_project if snapshot else None
        desk = conf, enforcer, tracker, self.books, adviser, default_project
        self.endpoint = Endpoint(*desk, committer, self.outbox, performer)
        applier = Applier(committer, recorder, adviser, tracker, performer)
        steering = Steering(committer, recorder, applier, tracker)
        self.stacks = Stacks(committer, recorder, adviser, tracker)
        self.stacks.enrol()
        gate = Gate(recorder, adviser, self.stacks)
        self._mirror = aggregates and Mirror(
            conf.region,
            aggregates,
            lambda: adviser.view(DEFAULT_PROJECT, None).cloud,
            stack_book.sharers,
        )
        time_limit = conf.planning.time_limit
        mover = Mover(committer, recorder, adviser, tracker)
        reviver = (
            Reviver(self.books, adviser, committer, applier, time_limit)
            if performer
            else None
        )
        self._conductor = performer and Conductor(
            Surroundings(
                recorder, adviser, tracker, performer, self._stopping.wait
            ),
            mover,
            conf.executor.max_steps,
            time_limit,
        )
        self._sweeper = performer and Sweeper(self.books, tracker, performer)
        self._balancers = performer and BalancerWatch(
            self.books,
            adviser,
            tracker,
            performer,
            conf.tracker.service_interval,
        )
        if self._balancers:
            self.listener.on_action = self._balancers.hear_of
        self._sentry = Sentry(recorder, adviser, tracker)
        self._steward = reviver and Steward(
            conf, recorder, tracker, mover, reviver
        )
        self._waiting = WaitingRoom(recorder, adviser, committer, applier)
        desks = [
            self.endpoint,
            RunEndpoint(*desk, applier, steering),
            OrphanEndpoint(*desk, committer, announcer, performer),
            MoveEndpoint(*desk, mover, reviver),
            StackEndpoint(*desk, self.stacks, gate),
        ]
        for each in desks:
            each.observe = observe
        self.reception = Reception(conf, calls, desks)

    @property
    def unsent_events(self) -> int:
        return max(self.books.sequence - self.outbox.sent, 0)

    def start(self, on_ready: Callable[[], object] = lambda: None) -> None:
        # Before the first sync, so that no change falls between the two.
        self.listener.start()
        self._servers.append(self.listener.server)
        sync = functools.partial(self._sync, on_ready)
        self._run("sync", sync, self._conf.tracker.sync_interval)
        self._run("refresh", self._refresh, _COALESCE)
        self._run("upkeep of holds", self._upkeep, _TICK)
        self._run("sending of events", self._send_events, _COALESCE)
        self._run("purge", self._purge, janitor.INTERVAL)
        if self._conductor:
            self._run("conducting of plans", self._conduct, 0)
        for name, step, pause in self._watches():
            self._run(name, self._once_synced(step), pause)
        LOG.info(
            "Serving %s, in epoch %d", self.store.region, self.store.epoch
        )
        self._tried_to_sync.wait(_HEAD_START)
        self.reception.start()
        self._servers.insert(0, self.reception)
        self._taking_calls.set()

    def stop(self) -> None:
        """Answer the calls under way and send their events, then stop."""
        if self._stopped:
            return
        self._stopped = True
        if self.store.deposed.is_set():
            self.depose()
        patience = self._conf.planning.max_time_limit + _BROKER_PATIENCE
        for server in self._servers:
            if bus.within(_BROKER_PATIENCE, server.stop):
                bus.within(patience, server.wait)
        self._stopping.set()
        self.listener.close()
        self.workers.close()
        bus.within(_BROKER_PATIENCE, self._finish)
        # Whatever is still stuck on an API must do nothing when it is freed.
        self.depose()
        bus.within(_BROKER_PATIENCE, self._undo.close)

    def depose(self) -> None:
        """Have it do nothing more. Unlike `stop`, this never waits."""
        self.store.deposed.set()
        self._stopping.set()

    def reload_policy(self) -> None:
        policy.reload(self._enforcer)

    def _watches(self) -> Iterator[tuple[str, Callable[[], object], float]]:
        """Yield the work that needs a picture, with the pause after each."""
        interval = self._conf.tracker.service_interval
        yield "check of services", self.tracker.check_services, interval
        yield "waiting room", self._waiting.serve, _WATCH
        yield "watch on holds", self.warden.tend, warden.INTERVAL
        if self._sweeper:
            yield "sweep for twins", self._sweeper.sweep, _SWEEP_INTERVAL
        if self._balancers:
            yield "watch on balancers", self._balancers.tend, _WATCH
        if self._steward:
            yield "watch on rules", self._sentry.look, _WATCH
            yield "automation", self._steward.tend, _WATCH
        if self._mirror:
            yield "mirror of hosts", self._reconcile, _MIRROR_INTERVAL

    def _run(
        self, name: str, step: Callable[[], object], pause: float
    ) -> None:
        name = f"{name} of {self.store.region}"
        self._loops.append(Loop(name, step, pause, self._stopping))
        self._loops[-1].start()

    def _finish(self) -> None:
        for loop in self._loops:
            loop.join()
        # A request that is on its way to Nova is best heard out.
        while self._conductor and not self._conductor.idle:
            time.sleep(_COALESCE)
        try:
            if not self.store.deposed.is_set():
                self.outbox.flush()
        except Exception as error:
            LOG.warning("Events are left for the next engine: %s", error)

    def _sync(self, on_ready: Callable[[], object]) -> None:
        try:
            self.tracker.sync()
        finally:
            self._tried_to_sync.set()
        if not self.synced.is_set():
            on_ready()
            self._taking_calls.wait(_BROKER_PATIENCE)
            hosts = len(self.tracker.snapshot().fleet)
            LOG.info("Ready, with %d hosts in %s", hosts, self.store.region)
            self.synced.set()
        self.keeper.settle_all()
        self.stacks.settle(synced=True)

    def _refresh(self) -> None:
        if self.tracker.wait_for_work(_TICK):
            self.tracker.refresh()

    def _once_synced(self, step: Callable[[], object]) -> Callable[[], object]:
        return lambda: self.synced.is_set() and step()

    def _upkeep(self) -> None:
        self.endpoint.downloads.drop_abandoned()
        self.books.catch_up()
        if self.synced.is_set():
            self.keeper.settle()
            self.stacks.settle()

    def _conduct(self) -> None:
        self.books.changed.wait(_TICK)
        self.books.changed.clear()
        if self._conductor and self.synced.is_set():
            self._conductor.advance()

    def _purge(self) -> None:
        janitor.purge(self._conf, self.store, self._now, self._stopping.wait)

    def _reconcile(self) -> None:
        if self._mirror and not self.tracker.stale:
            self._mirror.reconcile()

    def _send_events(self) -> None:
        if self.unsent_events:
            self.outbox.flush()


def _seed(cloud: Cloud) -> Change:
    ledger, request_id = cloud.ledger, generate_request_id()
    return Change(
        sequence=0,
        new_holds=[
            HoldRecord(hold, request_id, cloud.members.get(key, frozenset()))
            for key, hold in ledger.holds.items()
        ],
        deployments={
            key: DeploymentRecord(deployment, {}, ledger.roster(key))
            for key, deployment in ledger.deployments.items()
        },
    )
