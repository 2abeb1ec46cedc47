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
# Of a finding: what it is about, such as a host or a rule.
Name = tuple[str, ...]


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
    # As it was before any run that has yet to end.
    member_records: MemberRecords = field(default_factory=MemberRecords)
    # Whether it was applied, and so stays on record even with no server.
    managed: bool = False
    # By Server.key, as findings: those that were deleted, and not by a plan.
    vanished: Mapping[str, Doc] = field(default_factory=dict)
    # Which member each server is. None for one that an earlier release knew
    # only by its metadata, until it has been identified.
    members: Mapping[str, Member | None] = field(default_factory=dict)
    # Such servers that share an id, where nothing shows which is the member.
    contested: frozenset[str] = frozenset()
    # The members that Bayplan did not make.
    adopted: frozenset[str] = frozenset()

    @property
    def manifest(self) -> Deployment | None:
        """None until a first plan has been carried out in full."""
        return None if self.deployment.absent else self.deployment


class IdempotencyRecord(NamedTuple):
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
    # Both by the run's id, and the entries then by their steps'.
    runs: dict[str, Run] = field(default_factory=dict)
    entries: dict[str, dict[int, JournalEntry]] = field(default_factory=dict)
    # None forgets the stack.
    stacks: dict[DeploymentKey, StackRecord | None] = field(
        default_factory=dict
    )
    # Those of them whose templates are stored already.
    same_templates: set[DeploymentKey] = field(default_factory=set)
    # What the engine has noticed or tried, by kind and name. None forgets it.
    findings: dict[tuple[str, Name], Doc | None] = field(default_factory=dict)
    receipt: IdempotencyRecord | None = None
    events: list[Event] = field(default_factory=list)

    @property
    def empty(self) -> bool:
        return self == Change(self.sequence)
