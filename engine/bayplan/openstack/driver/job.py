"""What all steps share: read the server, send an action once, and poll."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from bayplan.executor.driver_api import (
    FOUND,
    TO_RESTORE,
    Cancelled,
    StepFailed,
    Task,
)
from bayplan.executor.probes import Network
from bayplan.model.deployment import Group
from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Json, censored
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import image_lookup

HOST = "OS-EXT-SRV-ATTR:host"
TASK = "OS-EXT-STS:task_state"
# Seconds between polls, at first and at most.
_FIRST_POLL = 0.2
_LONGEST_POLL = 5.0
# Seconds for Placement to catch up with Nova. Then the step goes on anyway.
_RELEASE_TIMEOUT = 30.0
# Nova puts a server in ERROR first, and records why just after.
_FAULT_TIMEOUT = 5.0
# Seconds between checks of the hosts that a server's task depends on.
_HOST_CHECK_INTERVAL = 5.0
# Seconds for a host to come back after Nova has reported it down.
_HOST_DOWN_GRACE = 30.0

# The statuses of a migration that needs both of its hosts.
_IN_PROGRESS = (
    "accepted",
    "queued",
    "preparing",
    "pre-migrating",
    "migrating",
    "running",
    "post-migrating",
    "confirming",
    "reverting",
)

_T = TypeVar("_T")


class StepLimits(NamedTuple):
    step_timeout: float
    retry_time: float
    probe_networks: Sequence[Network] = ()


@dataclass(frozen=True)
class Job:
    task: Task
    clients: ProjectClients
    limits: StepLimits
    # The server's UUID.
    server: str

    @property
    def path(self) -> str:
        return f"/servers/{self.server}"

    @property
    def spec(self) -> Group:
        assert self.task.step.spec
        return self.task.step.spec

    @property
    def found(self) -> Json:
        """The state that the step saved, in this attempt or an earlier one."""
        return dict(self.task.context.notes.get(FOUND, {}))

    @property
    def to_restore(self) -> Json:
        """In a rollback, the state saved by the step that is being undone."""
        return dict(self.task.context.notes.get(TO_RESTORE, {}))

    def remember(self, **facts: object) -> None:
        """Save state for a rollback. A key keeps its first value."""
        if facts.keys() - self.found.keys():
            self.task.context.note(**{FOUND: facts | self.found})

    def image(self, word: str | None) -> str:
        """Return the id of an image that the caller may boot just now."""
        found = image_lookup.find(self.clients, word, self.task.withheld)
        return str(found["id"])

    def find(self) -> Json | None:
        if (found := self.clients.nova.find(self.path)) is None:
            return None
        server: Json = found["server"]
        if server["status"] == "UNKNOWN" and TASK not in server:
            raise InDownCell(f"the cell of server {self.server} is down")
        return server

    def get(self) -> Json:
        server = self.find()
        if server is None or server["status"] in ("DELETED", "SOFT_DELETED"):
            raise StepFailed("the server has been deleted")
        return server

    def wait_idle(self) -> Json:
        """Wait until Nova is doing nothing to the server, and return it."""
        return self.follow("Nova to finish with it", is_idle)

    def follow(self, what: str, done: Callable[[Json], bool]) -> Json:
        """Poll the server until `done`. Fail if Nova's task has stalled."""
        detector, server = StallDetector(self), Json()

        def probe() -> Json | None:
            nonlocal server
            if done(server := self.get()):
                return server
            detector.check(server)
            return None

        def awaits() -> str:
            return f"{what} ({_task_or_status(server)}){detector.wait_suffix}"

        return self.wait_for(awaits, probe)

    def service(self, host: str | None) -> Json:
        if not (rows := self.clients.compute_services(host=host)):
            raise StepFailed("Nova has no such compute service", host)
        return dict(rows[0])

    def latest_migration(self, **query: str) -> Json | None:
        rows: list[Json] = self.clients.nova.get(
            "/os-migrations", None, instance_uuid=self.server, **query
        )["migrations"]
        return max(rows, key=lambda row: row["id"], default=None)

    def wait_settled(self, doing: str) -> Json:
        """Wait until the server is idle, and fail if it is in ERROR."""
        server = self.wait_idle()
        if server["status"] == "ERROR":
            fault = self.fault(server)
            raise StepFailed(f"the {doing} left it in ERROR", fault)
        return server

    def fault(self, server: Json) -> str:
        """Return Nova's reason for a server's ERROR, if it gives one."""

        def reason() -> str:
            return _fault_of(self.find() or {})

        if _fault_of(server) or server["status"] != "ERROR":
            return _fault_of(server)
        try:
            return self.wait_for("Nova's reason", reason, _FAULT_TIMEOUT)
        except TimedOut:
            return ""

    def wait_for(
        self,
        what: str | Callable[[], str],
        probe: Callable[[], _T | None],
        seconds: float | None = None,
    ) -> _T:
        """Poll until `probe` is true. A tenant reads "waiting for `what`"."""
        context, pause = self.task.context, _FIRST_POLL
        seconds = seconds or self.limits.step_timeout
        deadline = context.now() + seconds
        while not (found := probe()):
            awaits = what if isinstance(what, str) else what()
            if context.now() >= deadline:
                raise TimedOut(f"waited {seconds:g} s for {awaits}")
            context.sleep(pause, awaits)
            pause = min(pause * 1.5, _LONGEST_POLL)
        return found

    def act(
        self,
        action: str,
        body: Json | None = None,
        microversion: str | None = None,
    ) -> None:
        path = f"{self.path}/action"
        self.clients.nova.send("POST", path, {action: body}, microversion)

    def act_once(
        self,
        label: str,
        kind: str,
        action: str,
        body: Json | None,
        microversion: str | None = None,
    ) -> None:
        """Send a server action, unless an earlier attempt has sent it.

        `kind` is its name in Nova's log of the server's actions.
        """
        if not self.has_acted(label, kind):
            self.act(action, body, microversion)

    def has_acted(self, label: str, kind: str) -> bool:
        """Say whether Nova has logged an action since this was first asked."""
        context = self.task.context
        log = self.clients.nova.get(f"{self.path}/os-instance-actions")
        rows = (r for r in log["instanceActions"] if r["action"] == kind)
        latest = next((row["request_id"] for row in rows), "")
        if label not in context.notes:
            context.note(**{label: latest})
        return bool(context.notes[label] != latest)

    def wait_for_release(self, consumer: str) -> None:
        """Wait for the allocations to go, just after Nova reports the end."""
        path = f"/allocations/{consumer}"
        with contextlib.suppress(TimedOut, Cancelled):
            self.wait_for(
                "Placement to free its room",
                lambda: not self.clients.placement.get(path)["allocations"],
                _RELEASE_TIMEOUT,
            )


class TimedOut(StepFailed):
    pass


class InDownCell(Unavailable):
    """Nova has only a partial record of the server, and cannot act on it."""


class StallDetector:
    """Notices when Nova will never finish what it is doing to a server.

    Nova leaves a task state as it is when the host at work on it dies.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._now = job, job.task.context.now
        self._due = self._now() + _HOST_CHECK_INTERVAL
        self._broken = False
        self._down_since: float | None = None

    @property
    def wait_suffix(self) -> str:
        """Text to append to the description of the wait."""
        down = self._down_since is not None
        return ", on a host that is not answering" * down

    def check(self, server: Json) -> None:
        if self._now() < self._due:
            return
        self._due = self._now() + _HOST_CHECK_INTERVAL
        task = _task_or_status(server)
        # Nova starts no move from ERROR, so this one has failed partway.
        moving = task.startswith(("resize", "migrating"))
        broken = moving and server["status"] == "ERROR"
        if broken and self._broken:
            raise StepFailed(
                f"Nova left it in ERROR, with the task {task} unfinished: an "
                "admin must reset its state, or it can be deleted",
                _fault_of(server),
            )
        self._broken = broken
        self._check_hosts(server)

    def _check_hosts(self, server: Json) -> None:
        services = {h: self._job.service(h) for h in self._hosts(server)}
        if not (down := [h for h in services if is_down(services[h])]):
            self._down_since = None
            return
        if self._down_since is None:
            # One check is not enough: a move may have ended between reads.
            self._down_since = self._now()
        elif self._now() - self._down_since >= _HOST_DOWN_GRACE or any(
            services[host]["forced_down"] for host in down
        ):
            raise StepFailed(
                "a host is down, and Nova cannot finish with it "
                f"({_task_or_status(server)})",
                f"Down: {', '.join(down)}",
            )

    def _hosts(self, server: Json) -> list[str]:
        hosts, move = {server[HOST]}, self._job.latest_migration()
        if move and move["status"] in _IN_PROGRESS:
            source = move.get("source_compute")
            hosts |= {source, move.get("dest_compute")}
            if move.get("migration_type") == "evacuation":
                hosts.discard(source)
        return sorted(filter(None, hosts))


def is_idle(server: Json) -> bool:
    return not (server.get(TASK) or server["status"] in ("BUILD", "UNKNOWN"))


def is_down(service: Json) -> bool:
    return bool(service.get("forced_down") or service.get("state") == "down")


def _task_or_status(server: Json) -> str:
    return str(server.get(TASK) or server["status"])


def _fault_of(server: Json) -> str:
    message = str(server.get("fault", {}).get("message", ""))
    return censored(message, server.get("OS-EXT-SRV-ATTR:user_data"))
