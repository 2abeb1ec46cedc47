"""Prometheus metrics. No label names a project or a host."""

from collections import Counter
from collections.abc import Iterator, Sequence

import prometheus_client as prometheus
from prometheus_client import core
from prometheus_client.registry import Collector

from bayplan.service.engine import Engine
from bayplan.service.leadership.candidate import Candidate
from bayplan.service.monitoring import health

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120)
_GAUGES = {
    "leader": "1 if this engine leads the region.",
    "healthy": "1 if the health check finds no problem.",
    "epoch": "The region's epoch, which rises with each change of leader.",
    "tracker_age_seconds": "How old the cluster model may be.",
    "tracker_stale": "1 if the cluster model is too old to decide on.",
    "tracker_sync_age_seconds": "Time since the last full read began.",
    "tracker_pending_reads": "Hosts and servers that wait to be read again.",
    "hosts": "Hosts in the cluster model.",
    "servers": "Servers in the cluster model.",
    "holds": "Active reservations.",
    "runs": "Plans that have not ended.",
    "queued_calls": "Calls that wait for a thread.",
    "outbox_backlog": "Events that the broker has not confirmed.",
}
_COUNTERS = {
    "tracker_drift": "Hosts and servers that a sync had to correct.",
    "tracker_syncs": "Full reads of the cloud.",
    "notifications": "Nova's notifications.",
}

_Sample = tuple[str, float | None, dict[str, str]]


class Metrics(Collector):
    """Counts calls itself, and reads all else from the engines on demand."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates = candidates
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(self)
        prometheus.ProcessCollector(registry=self.registry)
        self._calls = prometheus.Histogram(
            "bayplan_call_seconds",
            "Time to answer an RPC call.",
            ["region", "method", "outcome"],
            buckets=_BUCKETS,
            registry=self.registry,
        )

    def observe(
        self, region: str, method: str, outcome: str, seconds: float
    ) -> None:
        self._calls.labels(region, method, outcome).observe(seconds)

    def collect(self) -> Iterator[core.Metric]:
        families = {
            name: core.Metric(f"bayplan_{name}", text, kind)
            for kind, texts in (("gauge", _GAUGES), ("counter", _COUNTERS))
            for name, text in texts.items()
        }
        for candidate in self._candidates:
            for name, value, labels in _samples(candidate):
                family = families[name]
                suffix = "_total" if name in _COUNTERS else ""
                if value is not None:
                    labels = {"region": candidate.region, **labels}
                    family.add_sample(family.name + suffix, labels, value)
        return iter(families.values())


def _samples(candidate: Candidate) -> Iterator[_Sample]:
    engine = candidate.engine
    yield "leader", engine is not None, {}
    yield "healthy", not health.of(candidate)["troubles"], {}
    if engine:
        yield from _of_leader(engine)


def _of_leader(engine: Engine) -> Iterator[_Sample]:
    tracker = engine.tracker.status()
    yield "epoch", engine.store.epoch, {}
    for name in ("age", "sync_age"):
        yield f"tracker_{name}_seconds", tracker[name], {}
    for name in ("stale", "pending_reads"):
        yield f"tracker_{name}", tracker[name], {}
    for name in ("hosts", "servers"):
        yield name, tracker[name], {}
        yield "tracker_drift", tracker["drift"][name], {"kind": name}
    yield "tracker_syncs", tracker["syncs"], {"outcome": "ok"}
    yield "tracker_syncs", tracker["failed_syncs"], {"outcome": "failed"}
    for outcome, count in tracker["notifications"].items():
        yield "notifications", count, {"outcome": outcome}
    yield "holds", len(engine.region.last_known.holds), {}
    runs = Counter(
        run.status for run in engine.region.last_known.runs.values()
    )
    for status, count in runs.items():
        yield "runs", count, {"status": status.value}
    yield "queued_calls", engine.admission.queued, {}
    yield "outbox_backlog", engine.unsent_events, {}
