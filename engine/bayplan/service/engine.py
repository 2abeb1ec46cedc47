"""Wires one region's engine together, and starts and stops its threads."""

import contextlib
import datetime
import functools
import threading
import time
from collections.abc import Callable

import oslo_messaging
from oslo_config import cfg
from oslo_context.context import generate_request_id
from oslo_log import log

from bayplan.conf.limits import max_model_age
from bayplan.executor.driver_api import Driver
from bayplan.messaging import transports
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.openstack.delegates import Delegates
from bayplan.service import connections
from bayplan.service.deployments.apply import ApplyManager
from bayplan.service.deployments.balancer_monitor import BalancerMonitor
from bayplan.service.deployments.delegations import Delegations
from bayplan.service.deployments.duplicate_cleanup import DuplicateCleanup
from bayplan.service.deployments.holds import HoldManager
from bayplan.service.deployments.pending_queue import PendingQueue
from bayplan.service.heat import stack_sync
from bayplan.service.heat.manager import StackManager
from bayplan.service.heat.stack_sync import StackSync
from bayplan.service.maintenance import load
from bayplan.service.maintenance.aggregate_sync import AggregateSync
from bayplan.service.maintenance.automation import AutomationManager
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.maintenance.recreation import RecreateManager
from bayplan.service.maintenance.rule_monitor import RuleMonitor
from bayplan.service.notifications.nova_listener import NovaListener
from bayplan.service.notifications.outbox import Outbox
from bayplan.service.periodic import PeriodicTask
from bayplan.service.planning import project_limits
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.planning.project_limits import ProjectLimits
from bayplan.service.rpc import policy
from bayplan.service.rpc.admission import AdmissionControl
from bayplan.service.rpc.endpoints.moves import MoveEndpoint
from bayplan.service.rpc.endpoints.orphans import OrphanEndpoint
from bayplan.service.rpc.endpoints.plans import PlanEndpoint
from bayplan.service.rpc.endpoints.region import RegionEndpoint
from bayplan.service.rpc.endpoints.runs import RunEndpoint
from bayplan.service.rpc.endpoints.stacks import StackEndpoint
from bayplan.service.rpc.methods import Observer
from bayplan.service.rpc.paging import Downloads
from bayplan.service.runs.conductor import Conductor
from bayplan.service.runs.run_actions import RunActions
from bayplan.service.runs.step_runner import RunContext
from bayplan.service.scheduler.host_filter import HostFilter
from bayplan.service.state import db_purge
from bayplan.service.state.reconciler import Reconciler
from bayplan.service.state.region import Region
from bayplan.service.state.transaction import Clock
from bayplan.service.workers.pool import Workers
from bayplan.store.records import Change, DeploymentRecord, HoldRecord
from bayplan.store.region import RegionStore
from bayplan.tracker.source import StackSource
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# In seconds.
_TICK = 0.25
# Long enough for a burst of work to be done in one go.
_COALESCE = 0.05
_CHECK_INTERVAL = 0.5
_AGGREGATE_INTERVAL = 1.0
_SWEEP_INTERVAL = 5.0
_BROKER_TIMEOUT = 6.0
# How long RPC calls stay on the broker while the first sync runs.
_FIRST_SYNC_WAIT = 10.0

utc_now = functools.partial(datetime.datetime.now, datetime.UTC)


class Engine:
    """Creating one opens its connections and takes the region over.

    `snapshot` is the cloud that the tracker reads, if that is not a live one.
    Without a `driver` it carries no plan out, and without `aggregates` it
    syncs no aggregates. Without `heat` it knows only the stacks that it is
    told of. Without `delegates` it needs a role in each project. Given
    `follows`, it takes over only from that epoch.
    """

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        tracker: Tracker,
        snapshot: Cloud | None = None,
        now: Clock = utc_now,
        driver: Driver | None = None,
        aggregates: NovaAggregates | None = None,
        follows: int | None = None,
        observe: Observer = lambda *_: None,
        heat: StackSource | None = None,
        delegates: Delegates | None = None,
    ) -> None:
        self.tracker = tracker
        self.synced = threading.Event()
        self._conf, self._now = conf, now
        self._stopping, self._stopped = threading.Event(), False
        self._loops: list[PeriodicTask] = []
        # The messaging servers that have been started.
        self._servers: list[oslo_messaging.MessageHandlingServer] = []
        self._tried_to_sync = threading.Event()
        self._taking_calls = threading.Event()

        enforcer = self._enforcer = policy.new_enforcer(conf)
        stack_policy = connections.stack_policy(conf, snapshot)
        placement_policy = connections.placement_policy(conf, snapshot)
        prometheus = connections.prometheus(conf)
        with contextlib.ExitStack() as undo:
            calls, nova, events, database = connections.connect(conf, undo)
            self.store = RegionStore(database, conf.region)
            seed = _seed(snapshot) if snapshot else None
            self.store.take_over(seed, follows)
            region = Region(self.store, tracker, now, stack_policy)
            delegations = Delegations(region, delegates)
            self.outbox = Outbox(self.store, events, conf.events.topics)
            self._undo = undo.pop_all()
        self.region = region
        self.listener = NovaListener(conf, nova, tracker)
        tracker.trust_for(max_model_age(conf))
        self.reconciler = Reconciler(region, tracker)
        # Hard searches may keep only half of the RPC threads waiting.
        callers = max(transports.rpc_threads(conf) // 2, 1)
        self.workers = Workers(
            conf.planning.workers, callers, lead=conf.limits.search_lead
        )
        planner = PlanningManager(
            tracker,
            region,
            self.reconciler,
            self.workers,
            placement_policy,
            snapshot.images if snapshot else None,
            driver,
            snapshot.networking if snapshot else None,
        )
        self.project_limits = limits = ProjectLimits(
            conf, region, planner, lambda: self.unsent_events
        )
        holds = HoldManager(region, planner, limits, self.reconciler)
        applies = ApplyManager(region, planner, limits, tracker, driver)
        self._load = load.LoadReader(
            conf,
            region,
            tracker,
            prometheus,
            snapshot.load if snapshot else None,
        )
        moves = MoveManager(region, planner, tracker, self._load)
        self.stacks = StackManager(region, planner, limits, tracker)
        pending = PendingQueue(region, planner, holds, applies, delegations)
        self._conductor, recreation = None, None
        service_interval = conf.tracker.service_interval
        # Periodic tasks and their intervals. They start after the first sync.
        self._tasks: list[tuple[str, Callable[[], object], float]] = [
            ("check of services", tracker.check_services, service_interval),
            ("pending queue", pending.serve, _CHECK_INTERVAL),
            ("check of project limits", limits.check, project_limits.INTERVAL),
        ]
        if driver:
            context = RunContext(
                region,
                planner,
                tracker,
                driver,
                self._stopping.wait,
                delegations.of,
            )
            time_limit = conf.planning.time_limit
            self._conductor = Conductor(
                context, moves, conf.executor.max_steps, time_limit
            )
            recreation = RecreateManager(
                region, planner, applies, delegations, time_limit
            )
            self._add_maintenance(context, moves, recreation)
        self.stack_sync = heat and StackSync(
            heat, region, planner, self.stacks
        )
        if self.stack_sync:
            step, pause = self.stack_sync.step, stack_sync.INTERVAL
            self._tasks.append(("sync of stacks", step, pause))
        if delegates:
            self._tasks.append(
                ("sweep of delegations", delegations.sweep, _CHECK_INTERVAL)
            )
        if aggregates:
            self._add_aggregate_sync(planner, aggregates)
        default_project = snapshot.default_project if snapshot else None
        base = conf, enforcer, tracker, region, planner, default_project
        self._downloads = Downloads()
        self.endpoints = [
            RegionEndpoint(
                *base, self.outbox, driver, self._downloads, self._load
            ),
            PlanEndpoint(*base, holds, moves),
            RunEndpoint(
                *base,
                applies,
                RunActions(region, applies, tracker),
                delegations,
            ),
            OrphanEndpoint(*base, driver),
            MoveEndpoint(*base, moves, recreation),
            StackEndpoint(*base, self.stacks, HostFilter(region, planner)),
        ]
        for each in self.endpoints:
            each.observe = observe
        self.admission = AdmissionControl(conf, calls, self.endpoints)

    @property
    def unsent_events(self) -> int:
        return max(self.region.last_known.sequence - self.outbox.sent, 0)

    def start(self, on_ready: Callable[[], object] = lambda: None) -> None:
        # Before the first sync, so that no change falls between the two.
        self.listener.server.listen()
        self._servers.append(self.listener.server)
        sync = functools.partial(self._sync, on_ready)
        self._run("sync", sync, self._conf.tracker.sync_interval)
        self._run("refresh", self._refresh, _COALESCE)
        self._run("upkeep of holds", self._upkeep, _TICK)
        self._run("sending of events", self._send_events, _COALESCE)
        self._run("purge", self._purge, db_purge.INTERVAL)
        if self._conductor:
            self._run("conducting of plans", self._conduct, 0)
        for name, step, pause in self._tasks:
            self._run(name, self._once_synced(step), pause)
        LOG.info(
            "Serving %s, in epoch %d", self.store.region, self.store.epoch
        )
        self._tried_to_sync.wait(_FIRST_SYNC_WAIT)
        self.admission.start()
        self._servers.insert(0, self.admission)
        self._taking_calls.set()

    def stop(self) -> None:
        """Answer the calls under way and send their events, then stop."""
        if self._stopped:
            return
        self._stopped = True
        if self.store.deposed.is_set():
            self.depose()
        timeout = self._conf.planning.max_time_limit + _BROKER_TIMEOUT
        for server in self._servers:
            if transports.within(_BROKER_TIMEOUT, server.stop):
                transports.within(timeout, server.wait)
        self._stopping.set()
        self.listener.server.close()
        self.workers.close()
        transports.within(_BROKER_TIMEOUT, self._finish)
        # A thread that is still stuck on an API must not act once it returns.
        self.depose()
        transports.within(_BROKER_TIMEOUT, self._undo.close)

    def depose(self) -> None:
        """Stop all commits and steps. Unlike `stop`, this never waits."""
        self.store.deposed.set()
        self._stopping.set()

    def reload_policy(self) -> None:
        policy.reload(self._enforcer)

    def _add_maintenance(
        self,
        context: RunContext,
        moves: MoveManager,
        recreation: RecreateManager,
    ) -> None:
        conf, region, tracker = self._conf, self.region, self.tracker
        planner, driver = context.planner, context.driver
        balancers = BalancerMonitor(
            region, planner, tracker, driver, conf.tracker.service_interval
        )
        self.listener.on_action = balancers.on_server_action
        cleanup = DuplicateCleanup(region, tracker, driver)
        rules = RuleMonitor(region, planner, tracker)
        automation = AutomationManager(
            conf, region, tracker, moves, recreation
        )
        self._tasks += [
            ("cleanup of duplicates", cleanup.sweep, _SWEEP_INTERVAL),
            ("check of balancers", balancers.check, _CHECK_INTERVAL),
            ("check of rules", rules.check, _CHECK_INTERVAL),
            ("automation", automation.check, _CHECK_INTERVAL),
        ]
        if conf.prometheus.url:
            self._tasks += [
                ("watch for moves", self._load.watch, load.WATCH_INTERVAL),
                ("check of load", automation.check_load, _CHECK_INTERVAL),
            ]

    def _add_aggregate_sync(
        self, planner: PlanningManager, aggregates: NovaAggregates
    ) -> None:
        sync = AggregateSync(
            self.store.region,
            aggregates,
            lambda: planner.cloud(DEFAULT_PROJECT),
            lambda *rule: self.region.snapshot().stacks.sharers(*rule),
        )

        def reconcile() -> None:
            if not self.tracker.stale:
                sync.reconcile()

        self._tasks.append(
            ("sync of aggregates", reconcile, _AGGREGATE_INTERVAL)
        )

    def _run(
        self, name: str, step: Callable[[], object], pause: float
    ) -> None:
        name = f"{name} of {self.store.region}"
        self._loops.append(PeriodicTask(name, step, pause, self._stopping))
        self._loops[-1].start()

    def _finish(self) -> None:
        for loop in self._loops:
            loop.join()
        # Wait for the answers to requests that have been sent to Nova.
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
            self._taking_calls.wait(_BROKER_TIMEOUT)
            hosts = len(self.tracker.snapshot().fleet)
            LOG.info("Ready, with %d hosts in %s", hosts, self.store.region)
            self.synced.set()
        self.reconciler.settle_all()
        self.stacks.settle(synced=True)
        if self.stack_sync:
            self.stack_sync.request()

    def _refresh(self) -> None:
        if self.tracker.wait_for_work(_TICK):
            self.tracker.refresh()

    def _once_synced(self, step: Callable[[], object]) -> Callable[[], object]:
        return lambda: self.synced.is_set() and step()

    def _upkeep(self) -> None:
        self._downloads.drop_abandoned()
        self.region.snapshot()
        if self.synced.is_set():
            self.reconciler.settle()
            self.stacks.settle()

    def _conduct(self) -> None:
        self.region.changed.wait(_TICK)
        self.region.changed.clear()
        if self._conductor and self.synced.is_set():
            self._conductor.advance()

    def _purge(self) -> None:
        db_purge.purge(self._conf, self.store, self._now, self._stopping.wait)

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
            key: DeploymentRecord(deployment, {}, ledger.member_records(key))
            for key, deployment in ledger.deployments.items()
        },
    )
