"""Thread-safe access to the current cluster model."""

import logging
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from cachetools import FIFOCache

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import InvalidInput, Stale, Unavailable
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.tracker import notifications
from bayplan.tracker.backlog import ALL, Backlog, Kind
from bayplan.tracker.cluster_model import ClusterModel
from bayplan.tracker.failed_builds import FailedBuilds
from bayplan.tracker.freshness import Freshness
from bayplan.tracker.hardware.reads import HardwareReads
from bayplan.tracker.notifications import Event
from bayplan.tracker.payload import Malformed
from bayplan.tracker.projects import Projects
from bayplan.tracker.reads import Reads
from bayplan.tracker.request_ids import AGGREGATES, Causes
from bayplan.tracker.servers import MemberIds
from bayplan.tracker.source import CellSource, Service, Source
from bayplan.tracker.topology import Labeller, TopologyRules

LOG = logging.getLogger(__name__)

MESSAGE_IDS = 25_000
# Lists in the status are cut to this length, so that it stays small.
MOST_LISTED = 100

_OUTCOMES = ("applied", "duplicate", "stale", "ignored", "malformed")
_EVENT_TYPE = re.compile(r"[A-Za-z_]{1,32}(\.[a-z_]{1,32}){1,4}")


class Tracker:
    """Has no thread of its own: call `notify`, `refresh` and `sync`."""

    def __init__(
        self,
        source: Source,
        topology: TopologyRules,
        clock: Callable[[], float] = time.time,
        cells: CellSource | None = None,
    ) -> None:
        self._source = source
        self._clock = clock
        self._labeller = Labeller(topology)
        # Guards the model and the counts. Never held during I/O.
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._syncing = threading.Lock()
        self._refreshing = threading.Lock()
        # The count of refreshes, and the last one, by whether it was thorough.
        self._passes, self._last_pass = 0, {False: 0, True: 0}
        self._backlog = Backlog(clock, self._work.notify_all)
        self._model = ClusterModel(self._labeller, self._backlog)
        self._hardware = HardwareReads(
            source, cells, self._model, self._lock, clock
        )
        self._reads = Reads(source, self._model, self._lock, self._hardware)
        self._message_ids: FIFOCache[str, None] = FIFOCache(MESSAGE_IDS)
        self._causes, self._builds = Causes(), FailedBuilds()
        self._projects = Projects(source, clock)
        self._counts: Counter[str] = Counter()
        self._synced_at: float | None = None
        self._services_at: float | None = None
        self._notified_at: float | None = None
        self._freshness = Freshness(clock)
        # Whether the last sync found changes, and no notification had come.
        self._deaf = False
        self._file_error: str | None = None

    def notify(
        self,
        event_type: object,
        publisher_id: object,
        payload: object,
        metadata: object,
        request_id: object = None,
    ) -> None:
        """Apply one of Nova's notifications. Never raises; does no I/O."""
        try:
            message_id, sent = notifications.envelope(metadata)
            sent = sent or self._clock()
            event = notifications.read(event_type, publisher_id, payload, sent)
            with self._lock:
                self._notified_at, self._deaf = self._clock(), False
                outcome = self._apply(event, message_id, sent)
                self._counts[outcome] += 1
                if event and outcome == "applied":
                    self._causes.note(event, request_id, self._notified_at)
                if event and outcome != "duplicate":
                    names = str(event_type), str(publisher_id)
                    self._builds.note(*names, payload, self._notified_at)
        except Malformed as fault:
            self.reject(event_type, str(fault))
        except Exception as fault:
            # Its text could quote the payload, so only its kind is logged.
            self.reject(event_type, f"unexpected {type(fault).__name__}")

    def reject(self, event_type: object, reason: str) -> None:
        """Log and count a message that cannot be understood."""
        plain = type(event_type) is str and _EVENT_TYPE.fullmatch(event_type)
        name = event_type if plain else "unnamed"
        LOG.warning("Skipped a malformed %s notification: %s", name, reason)
        with self._lock:
            self._counts["malformed"] += 1

    def sync(self) -> None:
        """Read the whole cloud; or raise Unavailable, and keep the model."""
        with self._syncing:
            self._reload_file()
            began, first = self._clock(), self._synced_at is None
            if first or self._source.live:
                self._read_everything(began, first)
            with self._lock:
                if not self._source.live:
                    self._backlog.close()
                    self._freshness.listed(began)
                    self._freshness.read(began)
                self._synced_at = self._services_at = began
                self._counts["syncs"] += 1
                self._model.snapshot()
                self._work.notify_all()

    def refresh(self, thorough: bool = False) -> bool:
        """Make the pending reads, after any that are under way.

        Say whether there were any. Those that fail stay pending, and
        Unavailable is raised unless only some hosts or servers are at fault.
        `thorough`, for use before a refusal, also reads the hosts where Nova
        was about to free room a moment ago.
        """
        if self._synced_at is None:
            return False
        waited, asked = self._refreshing.locked(), self._passes
        with self._refreshing:
            # A pass that began after this call has read all that it wants.
            if self._last_pass[thorough] > asked:
                return True
            self._passes += 1
            if thorough:
                with self._lock:
                    self._backlog.expedite_rereads()
                    self._model.hardware.ask_unexplained()
            read = self._read_pending()
            self._last_pass[False] = self._last_pass[thorough] = self._passes
            return read or waited

    def reread(
        self, servers: Iterable[str], hosts: Iterable[str] = ()
    ) -> None:
        """Read these now, with the hosts' cells and devices."""
        with self._lock:
            for key in servers:
                self._backlog.ask(Kind.SERVERS, key)
            for host in hosts:
                self._backlog.ask(Kind.USAGE, host)
        self.refresh()

    @property
    def synced(self) -> bool:
        return self._synced_at is not None

    @property
    def stale(self) -> bool:
        with self._lock:
            return self._source.live and self._freshness.stale

    def trust_for(self, seconds: float) -> None:
        """Set how long after a full read the cluster model turns stale."""
        self._freshness.max_age = seconds

    def set_policy(self, policy: PlacementPolicy) -> None:
        """Set Nova's options, which decide how usage and quota are counted."""
        with self._lock:
            self._model.builder.set_policy(policy)
            self._projects.policy = policy

    def require_fresh(self) -> None:
        if self.stale:
            raise Stale(self._freshness.complaint)

    def has_failed_reads(self) -> bool:
        with self._lock:
            # A host whose hardware cannot be read counts as unknown.
            kinds = set(Kind) - {Kind.HARDWARE}
            return any(map(self._backlog.failed, kinds))

    def check_services(self) -> None:
        """Read the services alone: Nova never notifies a lost heartbeat.

        If notifications are being lost too, read everything.
        """
        if self._source.live and (self._deaf or self._backlog.overflowed):
            self.sync()
            return
        began = self._clock()
        if self._source.live:
            self._reads.some(Kind.SERVICES, {ALL})
        with self._lock:
            self._model.hardware.ask_unexplained()
            self._services_at = began

    def wait_for_work(self, timeout: float) -> bool:
        """Wait until `refresh` has something to do, and say if it has."""
        deadline = time.monotonic() + timeout
        with self._work:
            while True:
                pause = left = deadline - time.monotonic()
                if self._synced_at is not None:
                    if not (idle := self._backlog.seconds_to_work()):
                        return True
                    pause = min(left, idle)
                if left <= 0:
                    return False
                self._work.wait(pause)

    def snapshot(self) -> Cloud:
        with self._lock:
            if self._synced_at is None:
                error = self._freshness.sync_error
                cause = f": {error}" if error else ""
                raise Unavailable(f"the cloud has not been read yet{cause}")
            return self._model.snapshot()

    def project(self, name_or_id: str) -> str:
        return self._projects.project(name_or_id)

    def project_names(self, ids: Collection[str]) -> Mapping[str, str]:
        return self._projects.names(ids)

    def quota(self, project_id: str, fresh: bool = False) -> Amounts | None:
        return self._projects.quota(project_id, fresh)

    def set_members(
        self, deployment: DeploymentKey, member_ids: MemberIds
    ) -> None:
        """Say which servers are on record as a deployment's."""
        with self._lock:
            self._model.servers.set_members(deployment, member_ids)

    def require_member_records(self) -> None:
        """Stop trusting metadata for membership, unless it is a snapshot's."""
        if self._source.live:
            with self._lock:
                self._model.servers.require_member_records()

    def fenced(self) -> frozenset[str]:
        """Return the hosts that are forced down, not merely unresponsive."""
        return self._hosts_of(lambda service: service.forced_down)

    def disabled(self) -> frozenset[str]:
        """Return the hosts that are disabled, even those that are down."""
        return self._hosts_of(lambda service: service.disabled)

    def _hosts_of(self, wanted: Callable[[Service], bool]) -> frozenset[str]:
        with self._lock:
            hosts = self._model.hosts
            return frozenset(
                name
                for service in hosts.services.values()
                if wanted(service)
                for name in hosts.names(service.host)
            )

    def failing_hosts(self) -> tuple[str, ...]:
        """Return the hosts that have failed a build, the latest first."""
        with self._lock:
            places = self._builds.places(self._clock())
            names = (self._model.hosts.name(*place) for place in places)
            return tuple(dict.fromkeys(filter(None, names)))

    def cause_of_servers(self, keys: Iterable[str]) -> str | None:
        """Return the id of the request that just moved or relabelled any."""
        with self._lock:
            return self._causes.of([*keys, AGGREGATES], self._clock())

    def cause_of_host(self, name: str) -> str | None:
        with self._lock:
            service = self._model.hosts.service_of(name)
            subjects = [service.host] if service else []
            return self._causes.of(subjects, self._clock())

    def saw_deletion_of(self, server: str) -> bool:
        """Say whether a server is known to be deleted, not merely absent."""
        with self._lock:
            return server in self._model.servers.deleted

    def take_changed_deployments(self) -> set[DeploymentKey]:
        """Return the deployments whose servers changed since the last call."""
        with self._lock:
            servers = self._model.servers
            changed = servers.changed_deployments
            servers.changed_deployments = set()
            return changed

    def status(self) -> dict[str, Any]:
        """Describe the tracker's health in plain JSON, for an operator."""
        problems = [*self._source.problems(), self._file_error]
        stale, fresh = self.stale, self._freshness
        with self._lock:
            hosts, counts = self._model.hosts, self._counts
            hosts.fleet()
            unknown = list(self._hardware.problems())
            services = hosts.services.values()
            silent = sorted(s.host for s in services if not s.reachable)
            conflicts = hosts.conflicts[:MOST_LISTED]
            unread = self._backlog.failed(Kind.USAGE)
            return {
                "synced": self._synced_at is not None,
                "age": fresh.age and round(fresh.age, 3),
                "max_age": fresh.max_age if fresh.max_age < math.inf else None,
                "stale": stale,
                "deaf": self._deaf,
                "sync_age": self._age(self._synced_at),
                "services_age": self._age(self._services_at),
                "notification_age": self._age(self._notified_at),
                "syncs": counts["syncs"],
                "failed_syncs": counts["failed_syncs"],
                "sync_error": fresh.sync_error,
                "hosts": len(hosts.nodes),
                "servers": len(self._model.builder.servers),
                "notifications": {name: counts[name] for name in _OUTCOMES},
                "drift": {
                    "hosts": counts["drifted_hosts"],
                    "servers": counts["drifted_servers"],
                },
                "read_error": fresh.read_error,
                "pending_reads": len(self._backlog),
                "unconfirmed_servers": counts["unconfirmed_servers"],
                "unread_hosts": sorted(unread)[:MOST_LISTED],
                "unreachable_hosts": silent[:MOST_LISTED],
                "unknown_hardware": unknown[:MOST_LISTED],
                "conflicting_labels": list(map(str, conflicts)),
                "problems": [p for p in problems if p][:MOST_LISTED],
            }

    def _apply(
        self, event: Event | None, message_id: str | None, sent: float
    ) -> str:
        if message_id:
            if message_id in self._message_ids:
                return "duplicate"
            self._message_ids[message_id] = None
        if event is None:
            return "ignored"
        return "applied" if self._model.apply(event, sent) else "stale"

    def _read_everything(self, began: float, first: bool) -> None:
        with self._lock:
            overflowed = self._backlog.overflowed
            self._backlog.overflowed = False
        try:
            found = self._reads.everything()
        except Unavailable as fault:
            with self._lock:
                self._counts["failed_syncs"] += 1
                self._freshness.sync_error = str(fault)
                self._backlog.overflowed |= overflowed
            raise
        with self._lock:
            recent = (self._notified_at or -math.inf) >= self._model.listed_at
            self._deaf = bool(found.drifted_servers) and not (first or recent)
            self._model.listed_at = began
            self._freshness.listed(began)
            self._counts["unconfirmed_servers"] = found.unconfirmed_servers
            if not first:
                self._counts["drifted_hosts"] += found.drifted_hosts
                self._counts["drifted_servers"] += found.drifted_servers
        if self._deaf:
            LOG.warning(
                "Servers have changed and no notification has come, so plans "
                "are only as fresh as the last sync. Check that Nova sends "
                "notifications, and [tracker] transport_url, exchange and "
                "topics"
            )
        try:
            with self._refreshing:
                self._read_pending()
        except Unavailable as fault:
            LOG.warning("Some reads of the sync are still pending: %s", fault)

    def _read_pending(self) -> bool:
        listed_at = self._freshness.listed_at
        try:
            any_read = self._reads.pending()
        except Unavailable as fault:
            self._freshness.read_error = str(fault)
            raise
        with self._lock:
            self._freshness.read(listed_at)
        return any_read

    def _reload_file(self) -> None:
        try:
            file = self._labeller.read_file()
        except InvalidInput as fault:
            LOG.warning("Keeping the last good topology file: %s", fault)
            self._file_error = str(fault)
        else:
            self._file_error = None
            with self._lock:
                self._model.hosts.set_listed_labels(file.labels)
                self._hardware.set_file(file)

    def _age(self, moment: float | None) -> float | None:
        if moment is None:
            return None
        return round(max(0.0, self._clock() - moment), 3)
