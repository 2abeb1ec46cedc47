"""Derives the ledger's hold and member records from a run's journal."""

import dataclasses
import ipaddress
from collections.abc import Collection, Iterable, Mapping

from bayplan.executor import handover
from bayplan.executor.driver_api import DYNAMIC_PORTS, MADE, RESERVED_PORTS
from bayplan.executor.journal import Journal
from bayplan.formats import project_resources
from bayplan.model.deployment import Member
from bayplan.model.ledger import Hold, MemberRecords, Slot
from bayplan.model.project_resources import NOTHING, MemberResources, Port
from bayplan.model.resources import Amounts
from bayplan.model.run import JournalEntry, Run, RunStatus, StepStatus
from bayplan.model.step import ON_MEMBER_RESOURCES, Action

_APPLYING_SPEC = (
    Action.CREATE,
    Action.ADOPT,
    Action.UPDATE,
    Action.REBUILD,
    Action.CONFIRM,
    Action.REVERT,
)
_RELEASING = (Action.DELETE, Action.DISOWN, Action.PURGE)
_BALANCING = (Action.JOIN, Action.LEAVE)
_RECORDED = _APPLYING_SPEC + _RELEASING + _BALANCING + ON_MEMBER_RESOURCES


def matters(entry: JournalEntry) -> bool:
    step = entry.step
    recorded = step.action in _RECORDED or step.action in handover.ACTIONS
    return bool(step.takes or step.frees) or recorded


class _Peak:
    """A run's peak use of some resources, and its current use."""

    def __init__(self) -> None:
        self._level: dict[str, int] = {}
        self._most: dict[str, int] = {}
        self._now: dict[str, int] = {}

    def add(self, amounts: Amounts, sign: int, happened: bool) -> None:
        for name, amount in amounts.items():
            level = self._level.get(name, 0) + sign * amount
            self._level[name] = level
            self._most[name] = max(self._most.get(name, 0), level)
            self._now[name] = self._now.get(name, 0) + sign * amount * happened

    @property
    def held(self) -> Amounts:
        unused = {n: most - self._now[n] for n, most in self._most.items()}
        return {name: amount for name, amount in unused.items() if amount > 0}


def hold(run: Run, journal: Journal) -> Hold:
    """Hold what the steps will take, and what a rollback would take back.

    Room counts as taken only once its step is done, and as freed from its
    step's start, so that it is never missing from both hold and tracker.
    Each guest that has yet to arrive has a slot of its own, with no amounts.
    """
    hosts: dict[str, tuple[Slot, _Peak]] = {}
    quota, guests = _Peak(), []
    for entry in journal.entries.values():
        step, status = entry.step, entry.status
        if status in (StepStatus.DROPPED, StepStatus.FAILED):
            continue
        if (new := step.takes) and new.guest and status is not StepStatus.DONE:
            guests.append(
                Slot(new.group, new.host, new.flavor, {}, {}, guest=new.guest)
            )
        for slot, sign, happened in (
            (step.takes, 1, status is StepStatus.DONE),
            (step.frees, -1, status is not StepStatus.PENDING),
        ):
            if slot is None:
                continue
            known, peak = hosts.get(slot.host) or (slot, _Peak())
            hosts[slot.host] = slot if sign > 0 else known, peak
            peak.add(slot.resources, sign, happened)
            quota.add(slot.charge, sign, happened)
    slots = [
        dataclasses.replace(
            slot, resources=held, charge={}, guest=None, claim=None
        )
        for slot, peak in hosts.values()
        if (held := peak.held)
    ]
    if slots:
        slots[0] = dataclasses.replace(slots[0], charge=quota.held)
    paused = run.status is RunStatus.PAUSED
    return Hold(
        run.id, run.deployment, (*slots, *guests), None, run.id, True, paused
    )


def member_records(
    before: MemberRecords, entries: Collection[JournalEntry]
) -> MemberRecords:
    applied, detached = dict(before.applied), dict(before.detached)
    ports = dict(before.ports)
    for entry in entries:
        step, member = entry.step, Member.parse(entry.step.server or "")
        for server, ids in entry.notes.get(DYNAMIC_PORTS, {}).items():
            ports[server] = frozenset(ids)
        if entry.status is not StepStatus.DONE or member is None:
            continue
        # Until a resize is confirmed, the old spec stays on record.
        spec = step.was if step.action is Action.RESIZE else step.spec
        applies = step.action in (Action.RESIZE, *_APPLYING_SPEC)
        if entry.server and spec and applies:
            applied[entry.server] = spec
        elif step.action in _RELEASING:
            applied.pop(entry.server or "", None)
            ports.pop(entry.server or "", None)
        if step.action in (Action.CREATE, Action.PURGE):
            detached.pop(member, None)
        elif entry.kept:
            # An undone create gives back all that was there before it.
            earlier = before.detached.get(member) if entry.undoes else None
            detached[member] = earlier or entry.kept
    return MemberRecords(
        applied,
        detached,
        _member_resources(before, entries),
        _out(before, entries),
        handover.awaiting(before.attachments, entries),
        ports,
    )


def servers(
    before: Mapping[str, bool], entries: Iterable[JournalEntry]
) -> dict[str, bool]:
    """Return the servers whose disappearance would not be the run's doing."""
    found = dict(before)
    for entry in entries:
        action, done = entry.step.action, entry.status is StepStatus.DONE
        if entry.server and done and action in (Action.CREATE, Action.ADOPT):
            found[entry.server] = True
        elif entry.server and entry.started_at and action in _RELEASING:
            found.pop(entry.server, None)
    return found


def _member_resources(
    before: MemberRecords, entries: Iterable[JournalEntry]
) -> dict[Member, MemberResources]:
    found = dict(before.member_resources)
    for entry in entries:
        step, member = entry.step, Member.parse(entry.step.server or "")
        if member is None:
            continue
        done = entry.status is StepStatus.DONE
        if done and step.action in ON_MEMBER_RESOURCES:
            earlier = before.member_resources.get(member, NOTHING)
            found[member] = _after(entry, found.get(member, NOTHING), earlier)
        # A port is on record once it is made, however its step ends.
        for network, doc in entry.notes.get(RESERVED_PORTS, {}).items():
            addresses = tuple(map(ipaddress.ip_address, doc["addresses"]))
            port = Port(network, addresses, member, id=doc["id"])
            had = found.get(member, NOTHING)
            others = (
                each
                for each in had.ports
                if each.id != port.id and not each.overlaps(port)
            )
            found[member] = MemberResources((*others, port), had.volume)
    return {member: each for member, each in found.items() if each}


def _after(
    entry: JournalEntry, had: MemberResources, before_run: MemberResources
) -> MemberResources:
    wanted = entry.step.member_resources
    made = project_resources.parse_member_resources(entry.notes.get(MADE, {}))
    if wanted.volume:
        return MemberResources(had.ports, made.volume)
    ports = made.ports
    if entry.undoes:
        # A port may have been made again meanwhile.
        ids = {(p.network, p.addresses): p.id for p in had.ports}
        ports = tuple(
            dataclasses.replace(p, id=ids.get((p.network, p.addresses), p.id))
            for p in before_run.ports
            if _is_in(p, wanted)
        )
    others = (p for p in had.ports if not _is_in(p, wanted))
    return MemberResources((*others, *ports), had.volume)


def _is_in(port: Port, member_resources: MemberResources) -> bool:
    return any(
        each.overlaps(port)
        or (each.network == port.network and not each.addresses)
        for each in member_resources.ports
    )


def _out(
    before: MemberRecords, entries: Iterable[JournalEntry]
) -> frozenset[str]:
    """Return servers out of their pools. A started join or leave counts."""
    out = set(before.out)
    for entry in entries:
        action, done = entry.step.action, entry.status is StepStatus.DONE
        if not entry.server or not entry.started_at:
            continue
        if action is Action.JOIN and entry.status is not StepStatus.FAILED:
            out.discard(entry.server)
        elif action in _BALANCING or (
            action is Action.CREATE and entry.step.balanced
        ):
            out.add(entry.server)
        elif action in _RELEASING and done:
            out.discard(entry.server)
    return frozenset(out)
