"""Admission control: queues each RPC call, or refuses it at once as busy.

oslo.messaging's own server takes every call off the broker and queues it
without limit, in order of arrival, so one caller's flood would delay all.
"""

import enum
import functools
import math
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import oslo_messaging
from cachetools import FIFOCache
from oslo_config import cfg
from oslo_log import log

from bayplan import client
from bayplan.messaging import transports
from bayplan.messaging.servers import RPCServer, call_size
from bayplan.model.errors import BayplanError, Busy, TooLarge
from bayplan.service.periodic import PeriodicTask
from bayplan.service.rpc import arguments
from bayplan.service.rpc.endpoints.base import BaseEndpoint
from bayplan.service.rpc.fair_queue import (
    SWEEP,
    Bounds,
    FairQueue,
    Full,
    QueuedCall,
)

LOG = log.getLogger(__name__)

# How many calls may be on their way from the broker, and not yet seen.
PREFETCH = 32

# These calls free capacity or keep a boot waiting, and none searches long.
_URGENT = frozenset(
    [
        "release",
        "cancel",
        "pause",
        "acknowledge_drain",
        "end_stack",
        "filter_hosts",
        "get_stack_moves",
        "get_status",
        "start_stack_server",
    ]
)
_PROJECTS = 10_000
# A queue may hold this many times the size of the largest call.
_LARGEST_CALLS = 8
# In seconds.
_PENALTY = 0.5
_BETWEEN_WARNINGS = 10.0
# Beyond these limits a refused call gets no reply at all.
_REFUSALS = Bounds(2, 1024, 0, 8192, 0, 30.0)
_REFUSING_THREADS = 8
_REASONS = {
    Full.PROJECT: "too many of {whose} calls are waiting",
    Full.QUEUE: "too many calls are waiting",
    Full.OVERDUE: "the call has waited too long for its turn",
}


class Kind(enum.StrEnum):
    DECIDING = "deciding"
    READING = "reading"
    URGENT = "urgent"

    @classmethod
    def of(cls, method: str) -> "Kind":
        if method in _URGENT:
            return cls.URGENT
        reads = method.startswith(("get_", "list_"))
        return cls.READING if reads else cls.DECIDING


class _Call(NamedTuple):
    incoming: Any
    method: str
    # None for an operator.
    project: str | None
    came: float


class AdmissionControl:
    """Each kind of call has one queue for projects and one for operators."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        transport: oslo_messaging.Transport,
        endpoints: Sequence[BaseEndpoint],
    ) -> None:
        target = oslo_messaging.Target(
            exchange=client.EXCHANGE,
            topic=client.topic(conf.region),
            server=socket.gethostname(),
        )
        self._server = RPCServer(transport, target, endpoints, self._receive)
        self._options, self._endpoints = conf, endpoints
        many = transports.rpc_threads(conf)
        self._queues = {
            (kind, operators): FairQueue(
                f"bayplan-{kind}",
                many if kind is Kind.DECIDING else max(many // 4, 1),
            )
            for kind in Kind
            for operators in (False, True)
        }
        self._refusals = FairQueue("bayplan-refusal", _REFUSING_THREADS)
        # The rate limit: when each project's calls so far will have been paid
        # for.
        self._paid_at: FIFOCache[tuple[Kind, str], float] = FIFOCache(
            _PROJECTS
        )
        self._warned_at = -math.inf
        self._stopping = threading.Event()

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues.values()))

    def start(self) -> None:
        self._server.start()
        PeriodicTask(
            "sweep of calls", self._sweep, SWEEP, self._stopping
        ).start()

    def stop(self) -> None:
        # First, since the rest may wait for a dead broker for ever.
        self._stopping.set()
        self._server.stop()

    def wait(self) -> None:
        """Return once the calls that were let in have been answered."""
        self._server.wait()
        for queue in (*self._queues.values(), self._refusals):
            queue.close()

    def _receive(self, incoming: Any) -> None:
        """Admit or refuse a call. This must never block the reader."""
        method = self._method(incoming)
        call = _Call(
            incoming, method, self._project(incoming, method), time.monotonic()
        )
        kind, size = Kind.of(method), call_size(incoming)
        limits = self._options.limits
        if size > limits.max_call_size:
            error: BayplanError = TooLarge(
                f"the call is too large: it has {size:,} bytes, and "
                f"{limits.max_call_size:,} is the limit"
            )
            self._refuse(call, error)
        elif call.project is not None and not self._pay(kind, call.project):
            rate = f"{limits.project_rate:g} a second"
            self._busy(call, f"the project's calls come faster than {rate}")
        else:
            queue = self._queues[kind, call.project is None]
            job = QueuedCall(
                functools.partial(self._server.answer, incoming),
                functools.partial(self._no_room, call),
                size,
            )
            queue.add(call.project or "", job, self._bounds(call, queue))

    def _method(self, incoming: Any) -> str:
        """Return a known method's name, or "unknown": metrics are by name."""
        name = incoming.message.get("method")
        known = isinstance(name, str) and any(
            hasattr(getattr(endpoint, name, None), "exposed")
            for endpoint in self._endpoints
        )
        return str(name) if known else "unknown"

    def _project(self, incoming: Any, method: str) -> str | None:
        try:
            caller = self._endpoints[0].identify(incoming.ctxt)
            if not caller.spans_projects:
                return caller.project or ""
            if method != "reserve_stack":
                return None
            # Heat calls as a service, but on a tenant's behalf.
            project = incoming.message["args"]["project"]
            arguments.text("project", project)
            return str(project)
        except Exception:
            # The method will say what is wrong with the call.
            return ""

    def _pay(self, kind: Kind, project: str) -> bool:
        limits, now = self._options.limits, time.monotonic()
        paid_at = max(self._paid_at.get((kind, project)) or now, now)
        if (paid_at - now) * limits.project_rate > limits.project_burst - 1:
            return False
        self._paid_at[kind, project] = paid_at + 1 / limits.project_rate
        return True

    def _bounds(self, call: _Call, queue: FairQueue) -> Bounds:
        limits = self._options.limits
        most = limits.queued_calls, limits.max_call_size * _LARGEST_CALLS
        if call.project is None:
            return Bounds(queue.threads, *most, *most, limits.queue_time)
        return Bounds(
            limits.project_calls,
            limits.project_queued_calls,
            limits.max_call_size,
            *most,
            limits.queue_time,
            _PENALTY,
        )

    def _sweep(self) -> None:
        for queue in (*self._queues.values(), self._refusals):
            queue.sweep()

    def _no_room(self, call: _Call, full: Full) -> None:
        whose = "operators'" if call.project is None else "the project's"
        self._busy(call, _REASONS[full].format(whose=whose))

    def _busy(self, call: _Call, why: str) -> None:
        self._refuse(call, Busy(f"the engine is busy: {why}. Try again later"))

    def _refuse(self, call: _Call, error: BayplanError) -> None:
        now, kind = time.monotonic(), type(error)
        self._endpoints[0].observe(call.method, kind.__name__, now - call.came)
        if now > self._warned_at + _BETWEEN_WARNINGS:
            self._warned_at = now
            who = "an operator" if call.project is None else repr(call.project)
            LOG.warning("Turning %s away for %s: %s", call.method, who, error)
        # All that the reply needs is an address.
        call.incoming.message = call.incoming.ctxt = None
        reply = functools.partial(
            call.incoming.reply, failure=(kind, error, None)
        )
        job = QueuedCall(reply, lambda full: None)
        self._refusals.add(repr(call.project), job, _REFUSALS)
