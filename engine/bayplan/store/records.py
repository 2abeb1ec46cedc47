"""What the store keeps, and the change that one transaction makes."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayplan.model.deployment import Deployment, DeploymentKey, Member
from bayplan.model.ledger import Hold, MemberRecords
from bayplan.model.run import JournalEntry, Run
from bayplan.model.stack_record import StackRecord

Doc = dict[str, Any]
# The subject of a finding, such as a host or a rule.
Name = tuple[str, ...]


class StoredPlan(NamedTuple):
    sequence: int
    doc: Doc
    # None if it has not been carried out.
    run_status: str | None


class HoldState(enum.StrEnum):
    ACTIVE = "active"
    RELEASED = "released"
    EXPIRED = "expired"
    FILLED = "filled"


@dataclass(frozen=True, slots=True)
class HoldRecord:
    hold: Hold
    # The request id of the call that made the hold.
    request_id: str
    # Servers that fill no slot: they came before the hold, or filled one.
    counted: frozenset[str]
    state: HoldState = HoldState.ACTIVE


@dataclass(frozen=True, slots=True)
class DeploymentRecord:
    deployment: Deployment
    # The servers not known to be gone, and whether each was on a host.
    servers: Mapping[str, bool]
    # The records as they were before any run that is still in progress.
    member_records: MemberRecords = field(default_factory=MemberRecords)
    # Whether it was applied, and so stays on record even with no server.
    managed: bool = False
    # Findings by Server.key, for servers that were deleted outside a plan.
    vanished: Mapping[str, Doc] = field(default_factory=dict)
    # Which member each server is. None for one that an earlier release knew
    # only by its metadata, until it has been identified.
    members: Mapping[str, Member | None] = field(default_factory=dict)
    # Unidentified servers that share a member id, with no way to choose.
    contested: frozenset[str] = frozenset()
    # The members that Bayplan did not make.
    adopted: frozenset[str] = frozenset()
    # By Server.key: marks of the resizes that runs have left unconfirmed.
    resizes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def manifest(self) -> Deployment | None:
        """None until a first plan has been carried out in full."""
        return None if self.deployment.absent else self.deployment


class IdempotencyRecord(NamedTuple):
    """The record that a call with this idempotency key was answered."""

    project: str
    key: str
    fingerprint: str
    # The id of the plan or the hold.
    answer_id: str


class Event(NamedTuple):
    sequence: int
    project: str
    doc: Doc


@dataclass
class Change:
    # The sequence number of the last event, in this change or before it.
    sequence: int
    # By the sequence number of the event that announces each.
    plans: dict[int, Doc] = field(default_factory=dict)
    new_holds: list[HoldRecord] = field(default_factory=list)
    changed_holds: list[HoldRecord] = field(default_factory=list)
    # None deletes the deployment's record.
    deployments: dict[DeploymentKey, DeploymentRecord | None] = field(
        default_factory=dict
    )
    # Both by run id. A run's entries are by step id.
    runs: dict[str, Run] = field(default_factory=dict)
    entries: dict[str, dict[int, JournalEntry]] = field(default_factory=dict)
    # None deletes the stack's record.
    stacks: dict[DeploymentKey, StackRecord | None] = field(
        default_factory=dict
    )
    # The stacks whose templates are already stored.
    same_templates: set[DeploymentKey] = field(default_factory=set)
    # Findings by kind and subject. None deletes one.
    findings: dict[tuple[str, Name], Doc | None] = field(default_factory=dict)
    idempotency_record: IdempotencyRecord | None = None
    events: list[Event] = field(default_factory=list)

    @property
    def empty(self) -> bool:
        return self == Change(self.sequence)
