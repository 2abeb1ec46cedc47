"""Which servers a run's journal shows to be its deployment's."""

from collections.abc import Iterable, Mapping

from bayplan.model.deployment import Member
from bayplan.model.run import Entry, StepStatus
from bayplan.model.step import Action


def members(
    before: Mapping[str, Member | None], entries: Iterable[Entry]
) -> dict[str, Member | None]:
    """A new server counts as soon as Nova has given its UUID."""
    found = dict(before)
    for entry in entries:
        action, done = entry.step.action, entry.status is StepStatus.DONE
        if not (server := entry.server or entry.notes.get("server")):
            continue
        if action is Action.CREATE or (done and action is Action.ADOPT):
            found[server] = Member.parse(entry.step.server or "")
        elif done and action in (Action.DELETE, Action.DISOWN):
            found.pop(server, None)
    return found


def adopted(entries: Iterable[Entry]) -> set[str]:
    return {
        entry.server
        for entry in entries
        if entry.server
        and entry.step.action is Action.ADOPT
        and entry.status is StepStatus.DONE
    }


def made_another(entries: Iterable[Entry], step_id: str, server: str) -> bool:
    """Say whether the step that marked a server never knew of it."""
    return any(
        str(entry.step.id) == step_id
        and entry.step.action is Action.CREATE
        and server not in (entry.server, entry.notes.get("server"))
        for entry in entries
    )
