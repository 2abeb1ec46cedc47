"""What the store keeps, and the change that one transaction makes."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.ledger import Hold

Doc = dict[str, Any]


class HoldState(enum.StrEnum):
    ACTIVE = "active"
    RELEASED = "released"
    EXPIRED = "expired"
    FILLED = "filled"


@dataclass(frozen=True, slots=True)
class HoldRecord:
    hold: Hold
    # Of the call that made it.
    request_id: str
    # Servers that fill no slot: they came before the hold, or filled one.
    counted: frozenset[str]
    state: HoldState = HoldState.ACTIVE


@dataclass(frozen=True, slots=True)
class DeploymentRecord:
    deployment: Deployment
    # The servers not known to be gone, and whether each was on a host.
    servers: Mapping[str, bool]


class Receipt(NamedTuple):
    """Proof that a call with this idempotency key was answered."""

    project: str
    key: str
    fingerprint: str
    # Of the plan or the hold.
    answer_id: str


class Event(NamedTuple):
    sequence: int
    project: str
    doc: Doc


@dataclass
class Change:
    # Of the last event, in this change or before it.
    sequence: int
    # By the sequence number of the event that announces each.
    plans: dict[int, Doc] = field(default_factory=dict)
    new_holds: list[HoldRecord] = field(default_factory=list)
    changed_holds: list[HoldRecord] = field(default_factory=list)
    # None forgets the deployment.
    deployments: dict[DeploymentKey, DeploymentRecord | None] = field(
        default_factory=dict
    )
    receipt: Receipt | None = None
    events: list[Event] = field(default_factory=list)


class Contents(NamedTuple):
    """All that an engine keeps in memory."""

    sequence: int
    holds: list[HoldRecord]
    deployments: list[DeploymentRecord]
