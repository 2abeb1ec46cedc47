"""A run: the carrying out of a plan, and its journal."""

import datetime
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from bayplan.model.campaign import Progress
from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.ledger import Kept
from bayplan.model.move_request import MoveRequest
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Step

# A note on a step that an older release began. Only its labels identify a port
# that it has made.
BY_LABELS = "by labels"
# A note on a maintain step that has given its notice: when the answer is due.
DEADLINE = "deadline"


class RunStatus(enum.StrEnum):
    # Waiting for the deployment's earlier plan to end.
    QUEUED = "queued"
    # Waiting for room. It ends as placed, expired or cancelled.
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    ROLLING_BACK = "rolling-back"
    COMPLETED = "completed"
    ROLLED_BACK = "rolled-back"
    CANCELLED = "cancelled"
    # Neither completed nor rolled back.
    FAILED = "failed"
    PLACED = "placed"
    EXPIRED = "expired"


class Stopping(enum.StrEnum):
    """What follows once the steps in progress end. Later values override."""

    REPLANNED = "replanned"
    PAUSED = "paused"
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"
    CANCELLED = "cancelled"


class StepStatus(enum.StrEnum):
    PENDING = "pending"
    # Recorded before it acts, so it may have done nothing, some or all.
    STARTED = "started"
    DONE = "done"
    FAILED = "failed"
    # Never started, and no longer part of the plan.
    DROPPED = "dropped"


_ENDED = (
    RunStatus.COMPLETED,
    RunStatus.ROLLED_BACK,
    RunStatus.CANCELLED,
    RunStatus.FAILED,
    RunStatus.PLACED,
    RunStatus.EXPIRED,
)


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """A step in the journal."""

    step: Step
    status: StepStatus = StepStatus.PENDING
    # In a rollback: the id of the step that it undoes, or goes with.
    undoes: int | None = None
    # The progress that the step has recorded so far, as plain JSON.
    notes: Mapping[str, Any] = field(default_factory=dict)
    # The UUID of the server that it acts on, or has made.
    server: str | None = None
    kept: Kept | None = None
    error: str | None = None
    # For operators: it may name hosts.
    detail: str | None = None
    # While it is in progress: what it is waiting for, if the wait is long.
    awaits: str | None = None
    started_at: datetime.datetime | None = None
    ended_at: datetime.datetime | None = None
    # Rises with each change to any entry of the run.
    revision: int = 0


@dataclass(frozen=True, slots=True)
class Failure:
    message: str
    at: datetime.datetime
    detail: str | None = None
    step: int | None = None
    action: str | None = None
    server: str | None = None

    @classmethod
    def of(cls, entry: JournalEntry) -> Self:
        assert entry.error and entry.ended_at
        step = entry.step
        return cls(
            entry.error,
            entry.ended_at,
            entry.detail,
            step.id,
            step.action.value,
            step.server,
        )


@dataclass(frozen=True, slots=True)
class Waiting:
    until: datetime.datetime
    # For a `reserve`: the seconds that its hold is to last.
    ttl: float | None = None


@dataclass(frozen=True, slots=True)
class Run:
    # These four are copied from the run's plan.
    id: str
    sequence: int
    request_id: str
    user: str | None
    # The new and the previous manifest, both with their user data.
    deployment: Deployment
    previous: Deployment | None
    options: PlanOptions
    on_failure: OnFailure
    status: RunStatus
    created_at: datetime.datetime
    updated_at: datetime.datetime
    stopping: Stopping | None = None
    # Whether it is to stop without waiting for any step to end.
    forced: bool = False
    failure: Failure | None = None
    not_undone: tuple[str, ...] = ()
    replans: int = 0
    # Steps before this belong to an earlier plan, or are being undone.
    first_step: int = 1
    # How many steps had each status, when this record was written.
    progress: Mapping[str, int] = field(default_factory=dict)
    # Set if the plan moves servers. `deployment` is then only a name.
    move_request: MoveRequest | None = None
    # What the run has left unchanged or unfinished, and why.
    remaining: tuple[str, ...] = ()
    # For a request that waits for room: its deadline, then its plan's id.
    waiting: Waiting | None = None
    placed_as: str | None = None
    campaign: Progress | None = None

    @property
    def ended(self) -> bool:
        return self.status in _ENDED
