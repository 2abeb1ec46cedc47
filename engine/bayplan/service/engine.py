"""One region's engine: its parts, its threads, and their start and end."""

import datetime
import functools
import socket
import threading
from collections.abc import Callable

import oslo_messaging
from oslo_config import cfg
from oslo_context.context import generate_request_id
from oslo_log import log
from oslo_service import service

from bayplan import client
from bayplan.executor.task import Performer
from bayplan.formats import berths, loading
from bayplan.model.berths import StackPolicy
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT
from bayplan.model.policy import Fill
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.service import bus, options, policy, runtime
from bayplan.service.adviser import Adviser
from bayplan.service.applier import Applier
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
from bayplan.service.orphan_endpoint import OrphanEndpoint
from bayplan.service.outbox import Outbox
from bayplan.service.recorder import Recorder
from bayplan.service.reviver import Reviver
from bayplan.service.run_endpoint import RunEndpoint
from bayplan.service.sentry import Sentry
from bayplan.service.stack_book import StackBook
from bayplan.service.stack_endpoint import StackEndpoint
from bayplan.service.stacks import Stacks
from bayplan.service.steering import Steering
from bayplan.service.stepper import Surroundings
from bayplan.service.steward import Steward
from bayplan.service.waiting_room import WaitingRoom
from bayplan.service.workers import Workers
from bayplan.store.database import Database
from bayplan.store.records import Change, DeploymentRecord, HoldRecord
from bayplan.store.region import RegionStore
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# In seconds.
_TICK = 0.25
# Long enough for a burst of work to be done in one go.
_COALESCE = 0.05
_WATCH = 0.5
_EPOCH_INTERVAL = 2.0
_MIRROR_INTERVAL = 1.0
_BROKER_PATIENCE = 6.0

utc_now = functools.partial(datetime.datetime.now, datetime.UTC)


class Engine(service.ServiceBase):  # type: ignore[misc]
    """Making one checks its surroundings, and then takes the region over.

    `snapshot` is the cloud that the tracker reads, if that is not a live one.
    Without a `performer` it carries nothing out, and without `aggregates` it
    mirrors no exclusive hosts.
    """

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        tracker: Tracker,
        snapshot: Cloud | None = None,
        now: Clock = utc_now,
        performer: Performer | None = None,
        aggregates: NovaAggregates | None = None,
    ) -> None:
        self.tracker = tracker
        self.synced = threading.Event()
        self._conf = conf
        self._stopping = threading.Event()
        self._loops: list[Loop] = []
        self._owns_process = False

        enforcer = policy.new_enforcer(conf)
        stack_book = StackBook(_stack_policy(conf, snapshot))
        self._transports = calls, nova, events = (
            bus.rpc_transport(conf),
            bus.nova_transport(conf),
            bus.event_transport(conf),
        )
        self._database = Database(conf)
        self._database.require_current_schema()
        self.listener = NovaListener(conf, nova, tracker)
        bus.declare_queues(self.listener.server)

        self.store = RegionStore(self._database, conf.region)
        self.store.take_over(_seed(snapshot) if snapshot else None)
        self._books = Books(self.store, stack_book)
        self._outbox = Outbox(self.store, events, conf.events.topics)
        announcer = Announcer(conf.region)
        self.keeper = Keeper(self._books, tracker, announcer, now)
        # Hard searches may keep only half of the RPC threads waiting.
        callers = max(bus.rpc_threads(conf) // 2, 1)
        self.workers = Workers(conf.planning.workers, callers)
        adviser = Adviser(
            tracker,
            self._books,
            self.keeper,
            self.workers,
            snapshot.policy if snapshot else options.placement_policy(conf),
            snapshot.images if snapshot else None,
            performer,
        )
        committer = Committer(
            self._books, adviser, self.keeper, announcer, now
        )
        recorder = Recorder(self._books, announcer, now)
        default_project = snapshot.default_project if snapshot else None
        desk = conf, enforcer, tracker, self._books, adviser, default_project
        self.endpoint = Endpoint(*desk, committer, self._outbox, performer)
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
            Reviver(self._books, adviser, committer, applier, time_limit)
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
        self._sentry = Sentry(recorder, adviser, tracker)
        self._steward = reviver and Steward(
            conf, recorder, tracker, mover, reviver
        )
        self._waiting = WaitingRoom(recorder, adviser, committer, applier)
        self._rpc = oslo_messaging.get_rpc_server(
            calls,
            oslo_messaging.Target(
                exchange=client.EXCHANGE,
                topic=client.topic(conf.region),
                server=socket.gethostname(),
            ),
            [
                self.endpoint,
                RunEndpoint(*desk, applier, steering),
                OrphanEndpoint(*desk, committer, announcer, performer),
                MoveEndpoint(*desk, mover, reviver),
                StackEndpoint(*desk, self.stacks, gate),
            ],
            access_policy=oslo_messaging.ExplicitRPCAccessPolicy,
        )

    def launch(self) -> None:
        """Start and wait, with oslo.service handling the signals."""
        self._owns_process = True
        runtime.tune()
        # Not forked: a supervisor would restart an engine that was deposed.
        service.launch(self._conf, self, restart_method="mutate", no_fork=True)

    def start(self) -> None:
        service_interval = self._conf.tracker.service_interval
        # Before the first sync, so that no change falls between the two.
        self.listener.start()
        self._run("sync", self._sync, self._conf.tracker.sync_interval)
        self._run("refresh", self._refresh, _COALESCE)
        self._run("upkeep of holds", self._upkeep, _TICK)
        self._run("sending of events", self._send_events, _COALESCE)
        self._run(
            "check of the epoch", self.store.check_epoch, _EPOCH_INTERVAL
        )
        self._run(
            "check of services",
            self._once_synced(self.tracker.check_services),
            service_interval,
        )
        if self._conductor:
            self._run("conducting of plans", self._conduct, 0)
        if self._steward:
            self._run(
                "watch on rules", self._once_synced(self._sentry.look), _WATCH
            )
            self._run(
                "automation", self._once_synced(self._steward.tend), _WATCH
            )
        self._run(
            "waiting room", self._once_synced(self._waiting.serve), _WATCH
        )
        if self._mirror:
            self._run(
                "mirror of exclusive hosts",
                self._once_synced(self._mirror.reconcile),
                _MIRROR_INTERVAL,
            )
        self._rpc.start()
        LOG.info(
            "Serving %s, in epoch %d", self.store.region, self.store.epoch
        )

    def wait(self) -> None:
        """Return when stopped, or when a newer engine has taken over."""
        while not self._stopping.is_set():
            if self.store.deposed.wait(_TICK):
                return

    def stop(self) -> None:
        """Answer the calls under way and send their events, then stop."""
        if self._stopping.is_set():
            return
        for server in (self._rpc, self.listener.server):
            if bus.within(_BROKER_PATIENCE, server.stop):
                patience = self._conf.planning.max_time_limit
                bus.within(patience + _BROKER_PATIENCE, server.wait)
        self._stopping.set()
        self.listener.close()
        self.workers.close()
        bus.within(_BROKER_PATIENCE, self._finish)

    def reset(self) -> None:
        """On SIGHUP. Only logging can change, and oslo.log sees to that."""

    def _run(
        self, name: str, step: Callable[[], object], pause: float
    ) -> None:
        self._loops.append(Loop(name, step, pause, self._stopping))
        self._loops[-1].start()

    def _finish(self) -> None:
        for loop in self._loops:
            loop.join()
        try:
            if not self.store.deposed.is_set():
                self._outbox.flush()
        except Exception as error:
            LOG.warning("Events are left for the next engine: %s", error)
        for transport in self._transports:
            transport.cleanup()
        self._database.close()

    def _sync(self) -> None:
        self.tracker.sync()
        if not self.synced.is_set():
            if self._owns_process:
                runtime.keep_for_good()
            LOG.info(
                "Ready, with %d hosts", len(self.tracker.snapshot().fleet)
            )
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
        self._books.catch_up()
        if self.synced.is_set():
            self.keeper.settle()
            self.stacks.settle()

    def _conduct(self) -> None:
        self._books.changed.wait(_TICK)
        self._books.changed.clear()
        if self._conductor and self.synced.is_set():
            self._conductor.advance()

    def _send_events(self) -> None:
        if self._books.sequence > self._outbox.sent:
            self._outbox.flush()


def _stack_policy(conf: cfg.ConfigOpts, snapshot: Cloud | None) -> StackPolicy:
    if snapshot and snapshot.heat != StackPolicy():
        return snapshot.heat
    path = conf.heat.rules_file
    named = (
        berths.read_named_rules(loading.load_file(path), path) if path else {}
    )
    return StackPolicy(
        named, conf.heat.spread_server_groups, Fill(conf.heat.fill)
    )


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
