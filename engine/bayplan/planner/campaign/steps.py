"""Joins the waves' moves, and the steps of their hosts, into one graph."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from bayplan.model.campaign import Wave
from bayplan.model.fleet import Fleet, HostState
from bayplan.model.moves import Move, MovePlan, Purpose
from bayplan.model.plan import Outcome
from bayplan.model.step import Action, Step
from bayplan.planner.moves import in_place


def joined(
    fleet: Fleet, parts: Sequence[MovePlan], detours: Mapping[int, int]
) -> MovePlan:
    """Each part empties the hosts of one wave."""
    graph, waves = _Graph(fleet), []
    for number, part in enumerate(parts, 1):
        graph.add_wave(number, part)
        moves, spent = len(part.moves), detours.get(number - 1, 0)
        waves.append(Wave(part.vacated, moves, len(graph.steps), spent))
    servers = {}
    for part in parts:
        # Names are not unique, so a server's last move is found by its key.
        ends = {(server.id, server.host): server for server in part.servers}
        for move in part.moves:
            if end := ends.get((move.server or "", move.host or "")):
                servers[move.key] = end
    shortfalls = {s.rule: s for part in parts for s in part.shortfalls}
    return MovePlan(
        Outcome.PLANNED if parts else Outcome.UNCHANGED,
        deployment="",
        project="",
        servers=tuple(servers.values()),
        steps=tuple(graph.steps),
        shortfalls=tuple(shortfalls.values()),
        warnings=_distinct(w for part in parts for w in part.warnings),
        unchecked=_distinct(u for part in parts for u in part.unchecked),
        purpose=Purpose.MAINTAIN,
        downtime=tuple(each for part in parts for each in part.downtime),
        waves=tuple(waves),
        awkward=tuple({a.key: a for p in parts for a in p.awkward}.values()),
        in_place=_distinct(key for part in parts for key in part.in_place),
        bent=tuple({b.rule: b for p in parts for b in p.bent}.values()),
    )


def _distinct(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(words))


class _Graph:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.steps: list[Step] = []

    def add_wave(self, number: int, part: MovePlan) -> None:
        steps, first = self.steps, len(self.steps)
        start = (first,) if first else ()
        # A host that was disabled before is left so.
        disables = {
            host: self._add(Action.DISABLE, host, start, "it is being emptied")
            for host in part.vacated
            if self._fleet[host].state is HostState.UP
        }
        before = {
            host: [disables[host]] if host in disables else []
            for host in part.vacated
        }
        offset = len(steps)
        stops: dict[str | None, list[Move]] = {}
        for move in part.steps:
            assert isinstance(move, Move)
            after = [offset + each for each in move.after]
            if move.in_place:
                # It stops last, so as to be off for the least time.
                after = [*before[move.source or ""], *after]
                stops.setdefault(move.host, []).append(move)
            elif move.source in disables:
                after.insert(0, disables[move.source])
            steps.append(
                dataclasses.replace(
                    move, id=offset + move.id, after=tuple(after) or start
                )
            )
            if not move.in_place:
                before.get(move.source or "", []).append(offset + move.id)
        for host in part.vacated:
            own = stops.get(host, ())
            ready = (*before[host], *(offset + s.id for s in own)) or start
            back = self._add(Action.MAINTAIN, host, ready, "it is empty")
            if host in disables:
                back = self._add(
                    Action.ENABLE, host, (back,), "it is maintained"
                )
            for stop in own:
                steps.append(in_place.start_of(stop, len(steps) + 1, (back,)))
        awaited = {each for step in steps[first:] for each in step.after}
        ends = tuple(s.id for s in steps[first:] if s.id not in awaited)
        self._add(Action.WAIT, None, ends, f"wave {number} ends")

    def _add(
        self,
        action: Action,
        host: str | None,
        after: tuple[int, ...],
        reason: str,
    ) -> int:
        number = len(self.steps) + 1
        self.steps.append(Step(number, action, None, host, after, reason))
        return number
