"""Stops servers on a host that they cannot leave, and starts them again."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from bayplan.model.awkward import Way
from bayplan.model.cloud import Cloud
from bayplan.model.moves import Downtime, Move, Stranded
from bayplan.model.server import Server
from bayplan.model.step import Action, Step
from bayplan.planner.moves.task import RUNNING, Task

_WAS_STOPPED = "it was stopped in place"


def is_running(server: Server) -> bool:
    return server.state in RUNNING


def is_chosen(task: Task, key: str, for_room: bool = False) -> bool:
    """Say whether a server that does not move is to be stopped in place.

    One that only lacks room must be named, or a full cloud would stop many.
    """
    options = task.inputs.move_options
    wanted = task.is_kept_in_place(key) or (
        not for_room and options.allows(key, Way.STOP)
    )
    return wanted and task.can_stay_off(key)


def among(
    task: Task, staying: Sequence[Stranded], needed: Collection[str] = ()
) -> tuple[str, ...]:
    """Return those that stay in place. `needed` hosts have to stay on.

    No server is stopped on a host that could not be switched off even then.
    """
    chosen = {
        each.key
        for each in staying
        if is_chosen(task, each.key, each.code in ("capacity", "time-limit"))
    }
    kept_on = {s.host for s in staying if s.key not in chosen}.union(needed)
    return tuple(
        each.key
        for each in staying
        if each.key in chosen
        if each.host not in kept_on
        or not is_running(task.cloud.servers[each.key])
    )


def stops(
    cloud: Cloud, keys: Iterable[str], first: int, after: tuple[int, ...]
) -> list[Move]:
    """Return steps, numbered from `first`, that stop those that run."""
    running = filter(is_running, map(cloud.servers.__getitem__, keys))
    why = "it stays on its host, which is being switched off"
    return [
        _step(number, Action.STOP, server, after, why, server.state)
        for number, server in enumerate(running, first)
    ]


def starts(
    cloud: Cloud,
    states: Iterable[tuple[str, str]],
    first: int,
    after: tuple[int, ...],
) -> list[Move]:
    """Return steps that give some servers, by key, their vm_states back."""
    return [
        _step(
            number,
            Action.START,
            cloud.servers[key],
            after,
            _WAS_STOPPED,
            state,
        )
        for number, (key, state) in enumerate(states, first)
    ]


def start_of(stop: Move, number: int, after: tuple[int, ...]) -> Move:
    return dataclasses.replace(
        stop, id=number, action=Action.START, after=after, reason=_WAS_STOPPED
    )


def downtime(steps: Iterable[Move]) -> list[Downtime]:
    return [
        Downtime(
            None,
            (step.key or "",),
            f"{step.server} is stopped in place, and will be off until "
            f"{step.host} is given back.",
        )
        for step in steps
    ]


def last_of(steps: Sequence[Step]) -> tuple[int, ...]:
    """Return the steps that no other waits for."""
    awaited = {number for step in steps for number in step.after}
    return tuple(step.id for step in steps if step.id not in awaited)


def _step(
    number: int,
    action: Action,
    server: Server,
    after: tuple[int, ...],
    why: str,
    state: str,
) -> Move:
    return Move(
        number,
        action,
        server.label,
        server.host,
        after,
        why,
        key=server.key,
        source=server.host,
        project=server.project,
        name=server.name,
        state=state,
    )
