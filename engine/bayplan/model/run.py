"""How far the carrying out of a plan has come."""

import enum


class RunStatus(enum.StrEnum):
    # Waiting for the deployment's earlier plan to end.
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    ROLLING_BACK = "rolling-back"
    COMPLETED = "completed"
    ROLLED_BACK = "rolled-back"
    CANCELLED = "cancelled"
    # Neither there nor back.
    FAILED = "failed"


class StepStatus(enum.StrEnum):
    PENDING = "pending"
    # Its intent is on record. It may have done nothing, some or all.
    STARTED = "started"
    DONE = "done"
    FAILED = "failed"
    # Never started, and no longer part of the plan.
    DROPPED = "dropped"
