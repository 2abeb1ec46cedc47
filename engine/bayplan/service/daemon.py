"""The engine's process: a leadership candidate per region, and monitoring."""

import functools
import socket
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from oslo_config import cfg
from oslo_log import log
from oslo_service import service

from bayplan.messaging import transports
from bayplan.model.errors import BayplanError, Unavailable
from bayplan.service import connections, runtime
from bayplan.service.engine import Engine
from bayplan.service.leadership.candidate import (
    TICK,
    Candidate,
    CandidateContext,
)
from bayplan.service.leadership.connectivity import PROBING, Connectivity
from bayplan.service.leadership.locks import Locks
from bayplan.service.monitoring import report, web
from bayplan.service.monitoring.metrics import Metrics
from bayplan.service.periodic import PeriodicTask
from bayplan.service.rpc.methods import Observer
from bayplan.store.database import Database
from bayplan.store.service_records import ServiceRecords

LOG = log.getLogger(__name__)

# In seconds, for a database that may be down.
_LEAVING = 5.0


class EngineFactory(Protocol):
    def __call__(self, follows: int, observe: Observer) -> Engine:
        """Make the engine that takes its region over from an epoch."""


class RegionConfig(NamedTuple):
    conf: cfg.ConfigOpts
    factory: EngineFactory
    # Raises Unavailable unless its APIs answer.
    probe: Callable[[], None]


class Daemon(service.ServiceBase):  # type: ignore[misc]
    """The oslo.service service. Creating it checks the configuration."""

    def __init__(
        self, conf: cfg.ConfigOpts, regions: Sequence[RegionConfig]
    ) -> None:
        # Unique, since a process that is frozen may yet wake up.
        self.name = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._conf = conf
        self._stopping = threading.Event()
        self._candidates: list[Candidate] = []
        self._loops: list[PeriodicTask] = []
        self._metrics = Metrics(self._candidates)
        _check(regions)
        for region in regions:
            self._enter(region)
        if conf.monitoring.port:
            web.serve(conf, web.Application(self._candidates, self._metrics))

    def launch(self) -> None:
        """Run until a signal ends the process."""
        runtime.tune()
        report.on_signal(self._conf, self._candidates)
        # Not forked: threads and connections are open already.
        service.launch(self._conf, self, restart_method="mutate", no_fork=True)

    def start(self) -> None:
        LOG.info("This engine is %s", self.name)
        for loop in self._loops:
            loop.start()

    def wait(self) -> None:
        # A signal that reaches another thread does not wake this one, which
        # alone can run its handler.
        while not self._stopping.wait(TICK):
            pass

    def stop(self) -> None:
        for candidate in self._candidates:
            candidate.resign()
        for candidate in self._candidates:
            # The candidate abandons a term that does not end in time.
            while (term := candidate.term) and term.is_alive():
                term.join(TICK)
        self._stopping.set()
        transports.within(_LEAVING, self._leave)

    def reset(self) -> None:
        """On SIGHUP, after oslo.service has read the main files again."""
        for candidate in self._candidates:
            if candidate.conf is not self._conf:
                candidate.conf.mutate_config_files()
            if leading := candidate.engine:
                leading.reload_policy()

    def _enter(self, region: RegionConfig) -> None:
        conf = region.conf
        observe = functools.partial(self._metrics.observe, conf.region)
        connectivity = Connectivity(conf, region.probe)
        context = CandidateContext(
            ServiceRecords(Database(conf, conf.coordination.lease)),
            Locks(conf, self.name),
            functools.partial(region.factory, observe=observe),
            connectivity,
        )
        candidate = Candidate(conf, self.name, context)
        self._candidates.append(candidate)
        for job, step, pause in (
            ("election", candidate.tick, TICK),
            ("check of the broker", connectivity.check_broker, TICK),
            ("check of the cloud", connectivity.check_cloud, PROBING),
        ):
            name = f"{job} of {conf.region}"
            self._loops.append(PeriodicTask(name, step, pause, self._stopping))

    def _leave(self) -> None:
        for candidate in self._candidates:
            candidate.leave()


def _check(regions: Sequence[RegionConfig]) -> None:
    """Raise at a mistake in any region, or if none of them can be served."""
    outages: list[BayplanError] = []
    for conf, *_ in regions:
        try:
            connections.check(conf)
        except BayplanError as error:
            if len(regions) == 1:
                raise
            error = type(error)(f"{conf.region}: {error}")
            if not isinstance(error, Unavailable):
                raise error from None
            LOG.warning("Starting all the same. %s", error)
            outages.append(error)
    if len(outages) == len(regions):
        raise outages[0]
