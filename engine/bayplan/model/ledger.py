"""Bayplan's own records: deployments, their members and their holds."""

import dataclasses
import datetime
import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from bayplan.model.attachments import Attachments
from bayplan.model.deployment import Deployment, DeploymentKey, Group, Member
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.project_resources import MemberResources
from bayplan.model.resources import (
    GROUP_MEMBERS,
    INSTANCES,
    VCPU,
    VCPUS,
    Amounts,
    added,
)
from bayplan.model.rule import RuleType

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Slot:
    """Room on one host for any one server of a group."""

    group: str
    host: str
    flavor: str
    resources: Amounts
    charge: Amounts
    # The id of the Nova server group that the server will join.
    server_group: str | None = None
    # The cells and devices that the server asks for, and those that it gets.
    guest: Guest | None = None
    claim: Claim | None = None

    @property
    def members(self) -> int:
        """What it counts for against its server group's quota."""
        return self.charge.get(GROUP_MEMBERS, self.charge.get(INSTANCES, 0))


@dataclass(frozen=True, slots=True)
class Hold:
    id: str
    deployment: Deployment
    # The slots that no server has filled yet. On each host, those with a
    # guest are in their order of arrival.
    slots: tuple[Slot, ...]
    expires_at: datetime.datetime | None = None
    plan_id: str | None = None
    # Whether Bayplan itself is carrying the plan out. Then the slots follow
    # the plan's steps: they are any size, and no server fills them.
    running: bool = False
    # Whether that plan waits for somebody to resume it.
    paused: bool = False
    # The groups of the slots on hosts whose cells no longer take them all.
    unfit: tuple[str, ...] = ()

    @property
    def plan_status(self) -> str:
        """Name a running hold's plan, and say what would end it."""
        plan = f"plan {self.plan_id or self.id} for {self.deployment.name}"
        if self.paused:
            return f"{plan} is paused: resume it, roll it back or cancel it"
        return f"{plan} is being carried out: wait for it, or cancel it"


@dataclass(frozen=True, slots=True)
class Kept:
    """What remains of a detached server."""

    spec: Group
    # UUIDs; the ports in the order of the interfaces.
    ports: tuple[str, ...] = ()
    root_volume: str | None = None
    volumes: tuple[str, ...] = ()
    # The zone that it was in, if it has volumes.
    zone: str | None = None
    # Its root volume's delete_on_termination, which older records lack. It
    # is left out of the repr, which feeds the digests of saved plans.
    deletes_root: bool | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class MemberRecords:
    """What Bayplan knows of a deployment's servers, and Nova does not."""

    # The specification last applied to each server, by Server.key.
    applied: Mapping[str, Group] = field(default_factory=dict)
    detached: Mapping[Member, Kept] = field(default_factory=dict)
    member_resources: Mapping[Member, MemberResources] = field(
        default_factory=dict
    )
    # By Server.key: members that the load balancers must leave out for now.
    out: frozenset[str] = frozenset()
    # Attachments taken from a member's server, waiting for its replacement.
    attachments: Mapping[Member, Attachments] = field(default_factory=dict)
    # By Server.key: the UUIDs of the dynamic ports made for Bayplan. A server
    # of an older release, or one that Bayplan did not boot, has no entry.
    ports: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(getattr(self, f.name) for f in dataclasses.fields(self))

    def at_rest(self) -> Self:
        """Drop the records that are needless once a plan has completed."""
        return dataclasses.replace(self, applied={}, out=frozenset())


@dataclass(frozen=True)
class Ledger:
    """Immutable records of deployments and holds. A change returns a copy.

    A hold counts until it is removed: the ledger does not check expiry.
    """

    # Manifests as last applied.
    deployments: Mapping[DeploymentKey, Deployment] = field(
        default_factory=dict
    )
    all_member_records: Mapping[DeploymentKey, MemberRecords] = field(
        default_factory=dict
    )
    # A deployment has at most one hold.
    holds: Mapping[DeploymentKey, Hold] = field(default_factory=dict)
    # Totals over the holds: by resource class and host, and by project.
    held: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    charged: Mapping[str, Amounts] = field(default_factory=dict)
    # Slots of no hold, of which only the guests count. Each list is in order.
    expected: tuple[Sequence[Slot], ...] = ()

    def with_deployments(self, *deployments: Deployment) -> Self:
        more = {deployment.key: deployment for deployment in deployments}
        merged = {**self.deployments, **more}
        return dataclasses.replace(self, deployments=merged)

    def without_deployment(self, key: DeploymentKey) -> Self:
        return dataclasses.replace(
            self,
            deployments=_without(self.deployments, key),
            all_member_records=_without(self.all_member_records, key),
        )

    def with_member_records(
        self, key: DeploymentKey, records: MemberRecords
    ) -> Self:
        rest = _without(self.all_member_records, key)
        if records:
            rest[key] = records
        return dataclasses.replace(self, all_member_records=rest)

    def member_records(self, key: DeploymentKey) -> MemberRecords:
        return self.all_member_records.get(key) or MemberRecords()

    def counted(self, deployment: Deployment) -> Deployment:
        """Fill in the current count of each scalable group that gives none."""
        recorded = self.deployments.get(deployment.key)
        had = recorded.groups if recorded and not recorded.absent else {}
        for name, group in deployment.groups.items():
            if group.scaling and group.scaling.floating:
                count = max(had.get(name, group).count, len(group.servers))
                count = group.scaling.within(count)
                deployment = deployment.with_count(name, count)
        return deployment

    def with_hold(self, hold: Hold) -> Self:
        """Add a hold, in place of any that its deployment has."""
        key = hold.deployment.key
        rest = self.without_hold(key)
        return rest._with_totals([hold], 1, {**rest.holds, key: hold})

    def held_of(self, name: str) -> Mapping[str, int]:
        """Return how much of a resource class is held on each host."""
        if name == VCPUS and name not in self.held:
            # These slots are from before it was counted.
            name = VCPU
        if name != INSTANCES:
            return self.held.get(name, {})
        # A slot from before Nova limited them states no INSTANCES.
        return Counter(
            slot.host
            for hold in self.holds.values()
            for slot in hold.slots
            for _ in range(slot.resources.get(name, not hold.running))
        )

    @functools.cached_property
    def held_guests(self) -> Mapping[str, Sequence[Sequence[Guest]]]:
        """By host: the guests that each hold has room for, in order."""
        found: dict[str, dict[int, list[Guest]]] = {}
        held = (hold.slots for hold in self.holds.values())
        for key, slots in enumerate((*held, *self.expected)):
            for slot in slots:
                if slot.guest:
                    of_host = found.setdefault(slot.host, {})
                    of_host.setdefault(key, []).append(slot.guest)
        return {host: list(each.values()) for host, each in found.items()}

    def without_hold(self, key: DeploymentKey) -> Self:
        if key not in self.holds:
            return self
        return self.without_holds([key])

    def without_holds(self, keys: Collection[DeploymentKey]) -> Self:
        rest = dict(self.holds)
        return self._with_totals([rest.pop(key) for key in keys], -1, rest)

    @functools.cached_property
    def with_exclusive_rules(self) -> tuple[Deployment, ...]:
        """The manifests, applied or held, whose rules bind other servers."""
        held = (hold.deployment for hold in self.holds.values())
        return tuple(
            deployment
            for deployment in (*self.deployments.values(), *held)
            if not deployment.absent
            and any(r.type is RuleType.EXCLUSIVE for r in deployment.rules)
        )

    def _with_totals(
        self,
        changed: Iterable[Hold],
        sign: int,
        holds: Mapping[DeploymentKey, Hold],
    ) -> Self:
        charged = dict(self.charged)
        change: dict[str, dict[str, int]] = {}
        slots = ((h.deployment.project, s) for h in changed for s in h.slots)
        for owner, slot in slots:
            charged[owner] = added(charged.get(owner, {}), slot.charge, sign)
            for name, amount in slot.resources.items():
                by_host = change.setdefault(name, {})
                by_host[slot.host] = by_host.get(slot.host, 0) + amount
        held = dict(self.held)
        for name, by_host in change.items():
            held[name] = added(held.get(name, {}), by_host, sign)
        return dataclasses.replace(
            self,
            holds=holds,
            held=_non_empty(held),
            charged=_non_empty(charged),
        )


def _without(items: Mapping[_Key, _Value], key: _Key) -> dict[_Key, _Value]:
    rest = dict(items)
    rest.pop(key, None)
    return rest


def _non_empty(items: Mapping[_Key, _Value]) -> dict[_Key, _Value]:
    return {key: value for key, value in items.items() if value}
