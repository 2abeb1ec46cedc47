"""Why a server stays on a host that was to be emptied."""

import numpy as np

from bayplan.model.moves import Stranded
from bayplan.planner.placement.problem import Screen
from bayplan.planner.repair.board import Board
from bayplan.planner.repair.ground import NOWHERE


def explained(board: Board, key: str, proved: bool) -> Stranded:
    """Tell what is in its way once the plan's moves are made."""
    task, server = board.task, board.task.cloud.servers[key]
    name, (unit, ties) = server.label, board.unit(key)

    def told(code: str, why: str, *conflict: str) -> Stranded:
        verb = "cannot move" if proved else "stays, though a way may exist"
        return Stranded(
            name,
            key,
            server.project,
            server.host or "",
            code,
            f"{name} {verb}: {why}.",
            proved,
            conflict,
        )

    if pin := task.pin(key):
        return told(*pin)
    for member in unit:
        if pin := task.pin(member):
            mate = task.cloud.servers[member].label
            why = f"it shares a host with {mate}, which stays, as {pin.why}"
            return told(pin.code, why, *sorted(str(tie.key) for tie in ties))
    for tie in ties:
        if tie.cohort and not task.allowed(key).any():
            homes = {board.ground.home(k) for k in tie.sides} - {NOWHERE}
            if task.down[list(homes)].any():
                why = "Nova evacuates it only to a host that has a member of"
            elif not board.ground.terms.allow_downtime:
                why = "downtime is not allowed, and Nova has to shelve all of"
            else:
                break
            return told("nova-affinity", f"{why} {tie.key}", str(tie.key))

    fixed = [screen for member in unit for screen in task.screens(member)]
    rules = [screen for member in unit for screen in board.gates(member)]
    rules += board.bearings(key, ties)
    company = f" for the {len(unit)} that stay together" * (len(unit) > 1)
    room = [
        Screen(
            f"with too little {resource} free{company}", left >= 0, resource
        )
        for resource, left in board.left_after(unit).items()
    ]
    left, code = board.ground.everywhere.copy(), "rule"
    removed: dict[str, int] = {}
    conflict = sorted(str(tie.key) for tie in ties if len(unit) > 1)
    for kind, screens in (
        ("no-host", fixed),
        ("rule", rules),
        ("capacity", room),
    ):
        for screen in screens:
            if count := int(np.count_nonzero(left & ~screen.passes)):
                left &= screen.passes
                removed[screen.label] = removed.get(screen.label, 0) + count
                conflict += filter(None, [screen.cause])
                code = kind
    parts = [f"{count:,} {what}" for what, count in removed.items()]
    if rest := int(np.count_nonzero(left)):
        parts.append(f"{rest:,} left")
    return told(
        code,
        f"of {len(left):,} hosts, {', '.join(parts)}",
        *dict.fromkeys(conflict),
    )
