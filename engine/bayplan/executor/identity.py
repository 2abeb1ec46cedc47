"""Derives from a run's journal which servers belong to its deployment."""

from collections.abc import Iterable, Mapping

from bayplan.model.deployment import Member
from bayplan.model.run import JournalEntry, StepStatus
from bayplan.model.step import Action


def members(
    before: Mapping[str, Member | None], entries: Iterable[JournalEntry]
) -> dict[str, Member | None]:
    """Map UUIDs to members. A new server counts once Nova gives its UUID."""
    found = dict(before)
    for entry in entries:
        action, done = entry.step.action, entry.status is StepStatus.DONE
        if not (server := _server_of(entry)):
            continue
        if action is Action.CREATE or (done and action is Action.ADOPT):
            found[server] = Member.parse(entry.step.server or "")
        elif done and action in (Action.DELETE, Action.DISOWN):
            found.pop(server, None)
    return found


def adopted(entries: Iterable[JournalEntry]) -> set[str]:
    return {
        entry.server
        for entry in entries
        if entry.server
        and entry.step.action is Action.ADOPT
        and entry.status is StepStatus.DONE
    }


def recorded(entries: Iterable[JournalEntry], server: str) -> bool:
    """Say whether Nova gave a create this UUID."""
    return any(
        entry.step.action is Action.CREATE and server == _server_of(entry)
        for entry in entries
    )


def may_be_late(
    entries: Iterable[JournalEntry], step_id: str, server: str
) -> bool:
    """Say whether a create sent a boot that is not accounted for."""
    return any(
        str(entry.step.id) == step_id
        and entry.step.action is Action.CREATE
        and server != _server_of(entry)
        and entry.notes.get("asked", 0) > (1 if _server_of(entry) else 0)
        for entry in entries
    )


def _server_of(entry: JournalEntry) -> str | None:
    return entry.server or entry.notes.get("server")
