"""Tracks attachments as they pass from a member's server to its next.

A step notes what it takes from a server before it takes it, and later what it
has given to one. The rest is on record, and awaits the member's next server.
"""

from collections.abc import Collection, Mapping

from bayplan.executor import attachment_notes
from bayplan.executor.driver_api import FOUND
from bayplan.executor.journal import Journal
from bayplan.model.attachments import (
    DEFAULT_GROUPS,
    Attachments,
    Handover,
    merged,
)
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Member
from bayplan.model.run import JournalEntry, Run, StepStatus
from bayplan.model.step import Action

ACTIONS = (Action.CREATE, Action.DELETE, Action.ATTACH, Action.DETACH)

_OPEN = (StepStatus.PENDING, StepStatus.STARTED)


def of(
    cloud: Cloud, run: Run, journal: Journal, entry: JournalEntry
) -> Handover:
    step, key = entry.step, run.deployment.key
    member = Member.parse(step.server or "")
    if member is None or step.action not in (*ACTIONS, Action.UPDATE):
        return Handover()
    others = [
        server
        for uuid in cloud.members.get(key, ())
        if (server := cloud.servers[uuid]).member == member
        and uuid not in (entry.server, entry.notes.get("server"))
    ]
    needed = others or step.action is Action.DETACH
    due = [
        each.step
        for each in (journal.entries.values() if needed else ())
        if each.step.server == step.server and each.status in _OPEN
    ]
    if step.action is not Action.CREATE:
        deleting = {each.key for each in due if each.action is Action.DELETE}
        others = [server for server in others if server.key not in deleting]
    peer = min(others, key=lambda server: server.key, default=None)
    groups = [
        manifest.groups[member.group]
        for manifest in (run.previous, run.deployment)
        if manifest and member.group in manifest.groups
    ]
    return Handover(
        cloud.ledger.member_records(key).attachments.get(member, ()),
        peer.key if peer else None,
        cloud.applied(peer) if peer else None,
        not entry.undoes and any(s.action is Action.CREATE for s in due),
        frozenset(
            word
            for group in groups
            for word in group.security_groups or DEFAULT_GROUPS
        ),
    )


def awaiting(
    before: Mapping[Member, Attachments], entries: Collection[JournalEntry]
) -> dict[Member, Attachments]:
    """Return what has been taken and not given, of members still wanted."""
    found, dropped = dict(before), set()
    for entry in entries:
        step, member = entry.step, Member.parse(entry.step.server or "")
        if member is None:
            continue
        notes = entry.notes.get(FOUND, {})
        if items := merged(
            found.get(member, ()), attachment_notes.taken(notes)
        ):
            found[member] = attachment_notes.ungiven(notes, items)
        if (
            step.action in (Action.DELETE, Action.PURGE)
            and entry.status is StepStatus.DONE
            and not (step.keeps or entry.undoes)
        ):
            dropped.add(member)
    returning = {
        e.step.server for e in entries if e.step.action is Action.CREATE
    }
    return {
        member: each
        for member, each in found.items()
        if each and (member not in dropped or str(member) in returning)
    }
