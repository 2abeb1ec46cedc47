"""What every step does with a server: look at it, ask once, and wait."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from bayplan.executor.probes import Network
from bayplan.executor.task import FOUND, TO_RESTORE, StepFailed, Task
from bayplan.model.deployment import Group
from bayplan.openstack.acting import images
from bayplan.openstack.acting.site import Site
from bayplan.openstack.api import Json, censored

HOST = "OS-EXT-SRV-ATTR:host"
TASK = "OS-EXT-STS:task_state"
# In seconds: between looks at a server, at first and at most.
_FIRST_POLL = 0.2
_LAST_POLL = 5.0
# For Placement to catch up with Nova. After that, the next step finds out.
_FREEING = 30.0
# Nova puts a server in ERROR first, and records why just after.
_EXPLAINING = 5.0

_T = TypeVar("_T")


class Limits(NamedTuple):
    step_timeout: float
    retry_time: float
    probe_networks: Sequence[Network] = ()


@dataclass(frozen=True)
class Job:
    task: Task
    site: Site
    limits: Limits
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
        return dict(self.task.supervisor.notes.get(FOUND, {}))

    @property
    def to_restore(self) -> Json:
        """In a rollback: what the step that is being undone remembered."""
        return dict(self.task.supervisor.notes.get(TO_RESTORE, {}))

    def remember(self, **facts: object) -> None:
        """Commit what a rollback must know. The first word on each stands."""
        if facts.keys() - self.found.keys():
            self.task.supervisor.note(**{FOUND: facts | self.found})

    def image(self, word: str | None) -> str:
        """Return the id of an image that the caller may boot just now."""
        return str(images.find(self.site, word, self.task.withheld)["id"])

    def find(self) -> Json | None:
        found = self.site.nova.find(self.path)
        return found and found["server"]

    def look(self) -> Json:
        server = self.find()
        if server is None or server["status"] in ("DELETED", "SOFT_DELETED"):
            raise StepFailed("the server has been deleted")
        return server

    def idle(self) -> Json:
        """Wait until Nova is doing nothing to the server, and return it."""
        return self.until("Nova to finish with it", self._if_idle)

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
        what: str,
        probe: Callable[[], _T | None],
        seconds: float | None = None,
    ) -> _T:
        supervisor, pause = self.task.supervisor, _FIRST_POLL
        seconds = seconds or self.limits.step_timeout
        deadline = supervisor.now() + seconds
        while not (found := probe()):
            if supervisor.now() >= deadline:
                raise TimedOut(f"waited {seconds:g} s for {what}")
            supervisor.sleep(pause)
            pause = min(pause * 1.5, _LAST_POLL)
        return found

    def act(
        self,
        action: str,
        body: Json | None = None,
        microversion: str | None = None,
    ) -> None:
        path = f"{self.path}/action"
        self.site.nova.send("POST", path, {action: body}, microversion)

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
        supervisor = self.task.supervisor
        log = self.site.nova.get(f"{self.path}/os-instance-actions")
        rows = (r for r in log["instanceActions"] if r["action"] == kind)
        latest = next((row["request_id"] for row in rows), "")
        if label not in supervisor.notes:
            supervisor.note(**{label: latest})
        if supervisor.notes[label] == latest:
            self.act(action, body, microversion)

    def await_freeing(self, consumer: str) -> None:
        """Nova frees room in Placement just after it says that it is done."""
        path = f"/allocations/{consumer}"
        with contextlib.suppress(TimedOut):
            self.until(
                "Placement",
                lambda: not self.site.placement.get(path)["allocations"],
                _FREEING,
            )

    def _if_idle(self) -> Json | None:
        server = self.look()
        busy = server.get(TASK) or server["status"] in ("BUILD", "UNKNOWN")
        return None if busy else server


class TimedOut(StepFailed):
    pass


def _fault_of(server: Json) -> str:
    message = str(server.get("fault", {}).get("message", ""))
    return censored(message, server.get("OS-EXT-SRV-ATTR:user_data"))
