"""What every step does with a server: look at it, ask once, and wait."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from bayplan.executor.probes import Network
from bayplan.executor.task import (
    FOUND,
    TO_RESTORE,
    Cancelled,
    StepFailed,
    Task,
)
from bayplan.model.deployment import Group
from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Json, censored
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import image_lookup

HOST = "OS-EXT-SRV-ATTR:host"
TASK = "OS-EXT-STS:task_state"
# In seconds: between looks at a server, at first and at most.
_FIRST_POLL = 0.2
_LAST_POLL = 5.0
# For Placement to catch up with Nova. After that, the next step finds out.
_FREEING = 30.0
# Nova puts a server in ERROR first, and records why just after.
_EXPLAINING = 5.0
# Between looks at the hosts that Nova's work on a server depends on.
_WATCHING = 5.0
# For a silent host to come back, beyond the time that Nova has given it.
_SILENCE = 30.0

# The statuses of a migration that needs both of its hosts.
_UNDER_WAY = (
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
        """What the step has remembered, in this try or an earlier one."""
        return dict(self.task.context.notes.get(FOUND, {}))

    @property
    def to_restore(self) -> Json:
        """In a rollback: what the step that is being undone remembered."""
        return dict(self.task.context.notes.get(TO_RESTORE, {}))

    def remember(self, **facts: object) -> None:
        """Commit what a rollback must know. The first word on each stands."""
        if facts.keys() - self.found.keys():
            self.task.context.note(**{FOUND: facts | self.found})

    def image(self, word: str | None) -> str:
        """Return the id of an image that the caller may boot just now."""
        return str(
            image_lookup.find(self.clients, word, self.task.withheld)["id"]
        )

    def find(self) -> Json | None:
        if (found := self.clients.nova.find(self.path)) is None:
            return None
        server: Json = found["server"]
        if server["status"] == "UNKNOWN" and TASK not in server:
            raise InDownCell(f"the cell of server {self.server} is down")
        return server

    def look(self) -> Json:
        server = self.find()
        if server is None or server["status"] in ("DELETED", "SOFT_DELETED"):
            raise StepFailed("the server has been deleted")
        return server

    def idle(self) -> Json:
        """Wait until Nova is doing nothing to the server, and return it."""
        return self.follow("Nova to finish with it", is_idle)

    def follow(self, what: str, done: Callable[[Json], bool]) -> Json:
        """Wait for Nova's work on the server, unless that can never end."""
        watch, server = StallDetector(self), Json()

        def probe() -> Json | None:
            nonlocal server
            if done(server := self.look()):
                return server
            watch.check(server)
            return None

        def awaits() -> str:
            return f"{what} ({_doing(server)}){watch.remark}"

        return self.until(awaits, probe)

    def service(self, host: str | None) -> Json:
        rows = self.clients.nova.get(
            "/os-services", host=host, binary="nova-compute"
        )["services"]
        if not rows:
            raise StepFailed("Nova has no such compute service", host)
        return dict(rows[0])

    def latest_migration(self, **query: str) -> Json | None:
        rows: list[Json] = self.clients.nova.get(
            "/os-migrations", None, instance_uuid=self.server, **query
        )["migrations"]
        return max(rows, key=lambda row: row["id"], default=None)

    def settled(self, doing: str) -> Json:
        """The same, unless it ends in ERROR."""
        server = self.idle()
        if server["status"] == "ERROR":
            raise StepFailed(
                f"the {doing} left it in ERROR", self.fault(server)
            )
        return server

    def fault(self, server: Json) -> str:
        """Return Nova's reason for a server's ERROR, if it gives one."""

        def reason() -> str:
            return _fault_of(self.find() or {})

        if _fault_of(server) or server["status"] != "ERROR":
            return _fault_of(server)
        try:
            return self.until("Nova's reason", reason, _EXPLAINING)
        except TimedOut:
            return ""

    def until(
        self,
        what: str | Callable[[], str],
        probe: Callable[[], _T | None],
        seconds: float | None = None,
    ) -> _T:
        """`what` follows "waiting for", in words that a tenant may read."""
        context, pause = self.task.context, _FIRST_POLL
        seconds = seconds or self.limits.step_timeout
        deadline = context.now() + seconds
        while not (found := probe()):
            awaits = what if isinstance(what, str) else what()
            if context.now() >= deadline:
                raise TimedOut(f"waited {seconds:g} s for {awaits}")
            context.sleep(pause, awaits)
            pause = min(pause * 1.5, _LAST_POLL)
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
        """Ask for something that leaves no other trace of having been done.

        `kind` is its name in Nova's log of the server's actions.
        """
        context = self.task.context
        log = self.clients.nova.get(f"{self.path}/os-instance-actions")
        rows = (r for r in log["instanceActions"] if r["action"] == kind)
        latest = next((row["request_id"] for row in rows), "")
        if label not in context.notes:
            context.note(**{label: latest})
        if context.notes[label] == latest:
            self.act(action, body, microversion)

    def await_freeing(self, consumer: str) -> None:
        """Nova frees room in Placement just after it says that it is done."""
        path = f"/allocations/{consumer}"
        with contextlib.suppress(TimedOut, Cancelled):
            self.until(
                "Placement to free its room",
                lambda: not self.clients.placement.get(path)["allocations"],
                _FREEING,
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
        self._due = self._now() + _WATCHING
        self._broken = False
        self._silent_since: float | None = None

    @property
    def remark(self) -> str:
        """What to add to the words for what is awaited."""
        silent = self._silent_since is not None
        return ", on a host that is not answering" * silent

    def check(self, server: Json) -> None:
        if self._now() < self._due:
            return
        self._due = self._now() + _WATCHING
        task = _doing(server)
        # Nova begins no move from ERROR, so this one has broken off.
        broken = server["status"] == "ERROR" and task.startswith(
            ("resize", "migrating")
        )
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
            self._silent_since = None
            return
        if self._silent_since is None:
            # One look proves nothing: a move may have ended between reads.
            self._silent_since = self._now()
        elif self._now() - self._silent_since >= _SILENCE or any(
            services[host]["forced_down"] for host in down
        ):
            raise StepFailed(
                "a host is down, and Nova cannot finish with it "
                f"({_doing(server)})",
                f"Down: {', '.join(down)}",
            )

    def _hosts(self, server: Json) -> list[str]:
        hosts, move = {server[HOST]}, self._job.latest_migration()
        if move and move["status"] in _UNDER_WAY:
            source = move.get("source_compute")
            hosts |= {source, move.get("dest_compute")}
            if move.get("migration_type") == "evacuation":
                hosts.discard(source)
        return sorted(filter(None, hosts))


def is_idle(server: Json) -> bool:
    return not (server.get(TASK) or server["status"] in ("BUILD", "UNKNOWN"))


def is_down(service: Json) -> bool:
    return bool(service.get("forced_down") or service.get("state") == "down")


def _doing(server: Json) -> str:
    return str(server.get(TASK) or server["status"])


def _fault_of(server: Json) -> str:
    message = str(server.get("fault", {}).get("message", ""))
    return censored(message, server.get("OS-EXT-SRV-ATTR:user_data"))
