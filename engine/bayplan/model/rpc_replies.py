"""The types of the engine's RPC replies, which are plain JSON."""

import sys
from typing import Any, Literal, Optional, TypedDict

if sys.version_info >= (3, 11):
    from typing import NotRequired  # novermin
else:  # where nothing reads these types
    NotRequired = Optional

Doc = dict[str, Any]


class Plan(TypedDict):
    version: int
    outcome: str
    deployment: str
    project: str
    servers: list[Doc]
    steps: list[Doc]
    refusal: Optional[Doc]
    undecided: Optional[Doc]
    shortfalls: list[Doc]
    warnings: list[str]
    changes: list[Doc]
    basis: Optional[str]
    reservations: list[Doc]
    volumes: list[Doc]
    attachments: list[Doc]
    reach: list[Doc]
    drift: list[Doc]
    claimants: list[Doc]
    # Present if the cells or devices of any server could not be checked.
    unchecked: NotRequired[list[str]]


class Capacity(TypedDict):
    version: int
    project: str
    flavor: Optional[str]
    deployment: Optional[str]
    at_least: int
    at_most: int
    message: str
    limits: list[str]
    funnels: list[Doc]
    warnings: list[str]
    wanted: Optional[int]
    advice: Optional[str]
    fix: Optional[Doc]


class HoldReceipt(TypedDict):
    id: str
    expires_at: Optional[str]


class Decision(Plan):
    """A stored plan: the answer to a call that changes something."""

    id: str
    request_id: str
    created_at: str
    hold: Optional[HoldReceipt]
    # Present if the call was a `reserve` that may wait for room.
    run: NotRequired[Optional["RunSummary"]]


class RunSummary(TypedDict):
    # The id of the run's plan.
    id: str
    # A plan that moves servers has a purpose, but no deployment or project.
    deployment: Optional[str]
    project: Optional[str]
    purpose: Optional[str]
    request_id: str
    status: str
    # Whether the status is final.
    ended: bool
    # What follows once the steps in progress end: "cancelled", "paused",
    # "rolled-back", "replanned" or "failed".
    stopping: Optional[str]
    on_failure: str
    created_at: str
    updated_at: str
    # How many steps have each status, and their "total".
    progress: dict[str, int]
    replans: int
    # Has step, action, server, message, at and, for operators, detail.
    failure: Optional[Doc]
    not_undone: list[str]
    # What the run has left unchanged or unfinished, and why.
    remaining: list[str]
    # The steps under way that have been waiting; each has `awaits`.
    waiting_steps: list[Doc]
    # For a queued run: the id of the run that must end first.
    queued_behind: Optional[str]
    # For a request that waits for room: its deadline, then its plan's id.
    waits_until: Optional[str]
    placed_as: Optional[str]


class Run(RunSummary):
    # As in a plan, with status, undoes, started_at, ended_at, error and
    # revision, in the order of their latest change.
    steps: list[Doc]
    # Pass this as `after` to get only later changes.
    revision: int


class Applied(Plan):
    """The answer to `apply` and `rollback`. A check is not stored."""

    id: NotRequired[str]
    request_id: NotRequired[str]
    created_at: NotRequired[str]
    # Whether there are steps, or a manifest that differs from the last.
    changed: bool
    run: Optional[RunSummary]


class Filtered(TypedDict):
    # Positions in the list of hosts.
    allowed: list[int]
    # The cloud's topology levels above the host.
    levels: list[str]


class PlanSummary(TypedDict):
    id: str
    project: Optional[str]
    deployment: Optional[str]
    outcome: str
    created_at: str
    purpose: str
    # The automation that made it, if no caller asked.
    automation: Optional[str]
    # Its run's status or, for a proposal, "proposed" or "stale".
    status: Optional[str]


class Hold(TypedDict):
    id: str
    project: str
    deployment: str
    state: Literal["active", "released", "expired", "filled"]
    manifest: Doc
    slots: list[Doc]
    expires_at: Optional[str]
    plan_id: Optional[str]
    # Present if the cells of a host no longer take all its slots.
    unfit: NotRequired[list[str]]


class Host(TypedDict):
    name: str
    state: str
    topology: dict[str, str]
    capacity: dict[str, int]
    used: dict[str, int]
    held: dict[str, int]
    servers: int
    # Present if it is known to have NUMA cells or PCI devices.
    cells: NotRequired[list[Doc]]
    # Present if the engine's cluster model is too old to trust.
    stale: NotRequired[bool]
    # From get_host only.
    uuid: NotRequired[Optional[str]]
    traits: NotRequired[list[str]]
    aggregates: NotRequired[list[str]]
    consumers: NotRequired[list[Doc]]
    inferred: NotRequired[bool]


class Deployment(TypedDict):
    name: str
    project: str
    # None until a plan has completed, or a server has filled a held slot.
    manifest: Optional[Doc]
    hold: Optional[HoldReceipt]
    servers: list[Doc]
    detached: list[Doc]
    status: str
    health: str
    drift: list[Doc]
    claimants: list[Doc]
    # The plan that is being carried out, or else the last that was.
    run: Optional[RunSummary]
    # The keys of a run's failure, plus plan_id and not_undone.
    last_failure: Optional[Doc]
    stale: NotRequired[bool]


class Scaled(Applied):
    # Has group, before, requested and count. None if the call has joined a
    # plan of `apply` that was under way.
    scaling: Optional[Doc]


class Purged(TypedDict):
    # The volume's UUID.
    id: str
    project: str
    deployment: str
    # The member that the disk belonged to, such as shop/db-0.
    server: str


class Orphan(Purged):
    size_gb: int
    type: Optional[str]
    zone: Optional[str]


class ShownDeployment(Deployment):
    # Has servers and balancers. None if the cloud was not or cannot be read.
    outputs: Optional[Doc]


class Moves(TypedDict):
    """A plan of `drain`, `repair` or `rebalance`. Only some keys are here."""

    # Present if the plan was stored.
    id: NotRequired[str]
    outcome: str
    purpose: str
    steps: list[Doc]
    moves: int
    stranded: list[Doc]
    # What else still needs a drained host.
    dependents: list[Doc]
    downtime: list[Doc]
    awkward: list[Doc]
    bent: list[Doc]
    # For the aim room: how many of its flavor fit before and after.
    room: NotRequired[Optional[Doc]]
    unchecked: NotRequired[list[str]]
    changed: bool
    run: Optional[RunSummary]


class Audit(TypedDict):
    version: int
    violations: list[Doc]
    orphans: list[Doc]
    unlabelled: list[Doc]
    headroom: list[Doc]
    warnings: NotRequired[list[str]]


class Event(TypedDict):
    sequence: int
    message_id: str
    event_type: str
    publisher_id: str
    timestamp: str
    payload: Doc


class Status(TypedDict):
    region: str
    ready: bool
    stale: bool
    last_sequence: int
    # Only for callers that policy allows to see hosts.
    epoch: NotRequired[int]
    holds: NotRequired[int]
    unsent_events: NotRequired[int]
    tracker: NotRequired[Doc]
