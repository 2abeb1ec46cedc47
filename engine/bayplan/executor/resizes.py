"""Derives from a run's journal which resizes and cold migrations are ours.

Nova chooses a request's id, so a step cannot note that before it sends. It
notes the id of the server's last request of that kind, and its own is the next
one, if Bayplan's user made it. A *mark* is that kind and id.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from bayplan.model.run import JournalEntry, StepStatus
from bayplan.model.step import Action

# Notes. A resize adds the number of its attempt to RESIZE.
MOVE = "move"
RESIZE = "resize"
LIVE = "live"

# Marks, by Server.key.
Resizes = Mapping[str, tuple[str, ...]]

_ENDING = (Action.CONFIRM, Action.REVERT, Action.MIGRATE, Action.DELETE)


def mark(kind: str, previous_request: object) -> str:
    return f"{kind} after {previous_request}"


def sent(notes: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the marks of what one step has asked for."""
    found = [
        mark("resize", request)
        for label, request in notes.items()
        if label.rstrip("0123456789") == RESIZE
    ]
    if MOVE in notes and LIVE not in notes:
        found.append(mark("migrate", notes[MOVE]))
    return tuple(found)


def unended(before: Resizes, entries: Iterable[JournalEntry]) -> Resizes:
    """Return those that may still await a confirmation."""
    found = dict(before)
    for entry in entries:
        if entry.status is StepStatus.DONE and entry.step.action in _ENDING:
            found.pop(entry.server or "", None)
        elif entry.server and (marks := sent(entry.notes)):
            found[entry.server] = marks
    return found
